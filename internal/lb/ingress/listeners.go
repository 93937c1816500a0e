package ingress

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"cleat/internal/fault"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/l7"
	"cleat/internal/lb/model"
	"cleat/internal/responder"
)

const (
	httpPort      = 80
	httpsPort     = 443
	listenerCount = 2

	// acmePrefix starts the paths at which a certificate authority looks, over HTTP, before a certificate exists.
	acmePrefix = "/.well-known/acme-challenge/"
)

// table collects what the listeners of one load balancer serve.
type table struct {
	pools *frontend.Pools
	// defaultPoolKey gets the requests that match nothing.
	defaultPoolKey string
	timeouts       *model.Timeouts

	routes, fallbacks, redirects []l7.Entry
	certificates                 []model.Certificate
	// unblocked holds the routes of refused Ingresses that have no room for policies of their own.
	unblocked []l7.Entry
}

// add takes the sites oldest first, since age breaks a tie between two routes.
func (t *table) add(s *site, redirects []l7.Entry) {
	t.routes = append(t.routes, s.routes...)
	t.fallbacks = append(t.fallbacks, s.fallbacks...)
	t.redirects = append(t.redirects, redirects...)
	for _, certificate := range s.certificates {
		t.certificates = appendCertificate(t.certificates, certificate)
	}
}

// listeners returns the one for HTTP and, if there is a certificate, the one for HTTPS.
func (t *table) listeners() []model.Listener {
	routes := slices.Concat(byPrecedence(t.routes), byPrecedence(t.fallbacks))

	// A redirect covers the other routes of its host, which so get no policy on the plain listener.
	challenges := slices.DeleteFunc(slices.Clone(routes), func(route l7.Entry) bool {
		return !strings.HasPrefix(route.Match.Path.Value+"/", acmePrefix)
	})
	plain := t.listener(model.HTTP, httpPort, slices.Concat(challenges, byPrecedence(t.redirects), routes))
	if len(t.certificates) == 0 {
		return []model.Listener{plain}
	}

	for i, policy := range plain.Policies {
		plain.Policies[i].LeadsToTLS = slices.ContainsFunc(t.redirects, func(redirect l7.Entry) bool {
			return redirect.Label == policy.Label && redirect.PoolKey == policy.PoolKey
		})
	}
	secure := t.listener(model.TerminatedHTTPS, httpsPort, routes)
	secure.Certificates = t.certificates
	return []model.Listener{plain, secure}
}

func (t *table) listener(protocol string, port int, entries []l7.Entry) model.Listener {
	// All matches have passed l7.Check. Only a redirect with hundreds of challenges can be refused, and then fails.
	compiled := l7.Compile(entries, func() string { return t.pools.Answer(responder.ServerError) })
	return model.Listener{
		Protocol:       protocol,
		PortNumber:     port,
		PoolKey:        t.defaultPoolKey,
		Policies:       compiled.Policies,
		ForwardedFor:   true,
		ForwardedProto: true,
		Timeouts:       t.timeouts,
	}
}

func byPrecedence(entries []l7.Entry) []l7.Entry {
	return slices.SortedStableFunc(slices.Values(entries), func(a, b l7.Entry) int { return l7.Compare(a.Match, b.Match) })
}

// redirects returns the entries that send plain requests for some hosts to HTTPS. Octavia can do that only for a host
// that it is told, so any other takes the responder.
func (s *site) redirects(pools *frontend.Pools, hosts []l7.Host) []l7.Entry {
	if !s.annotations.redirectsToHTTPS() {
		return nil
	}

	var entries []l7.Entry
	for _, host := range hosts {
		entry := l7.Entry{Label: s.label(), Match: l7.Match{Host: host}}
		redirect := model.Redirect{Prefix: "https://" + host.Name, Code: http.StatusPermanentRedirect}
		if isExact(host) {
			entry.Redirect = redirect
		} else {
			entry.PoolKey = pools.Answer(responder.ToHTTPS(redirect.Code))
		}
		entries = append(entries, entry)

		if !isExact(host) && !pools.HasResponder() {
			s.warnings.add(ReasonRuleIgnored, fault.Errorf("plain HTTP for %s gets a 503, since only the responder can "+
				"redirect a host that no rule spells out", cmp.Or(host.Name, "any host")).
				WithFix("run the responder, or list each host in spec.tls"))
		}
	}
	return entries
}
