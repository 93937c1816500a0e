package gateway

import (
	"cmp"
	"net"
	"net/http"
	"strconv"
	"time"

	"k8s.io/utils/ptr"
	v1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/fault"
	"cleat/internal/lb/l7"
	"cleat/internal/lb/model"
	"cleat/internal/responder"
)

const (
	schemeHTTP  = "http"
	schemeHTTPS = "https"
	portHTTP    = 80
	portHTTPS   = 443
)

// action is what becomes of the requests of a rule. It has either a pool or a redirect.
type action struct {
	poolKey  string
	redirect model.Redirect
}

func (b *builder) serverError() action { return action{poolKey: b.pools.Answer(responder.ServerError)} }

// actionOf reads one rule of a route, for the requests to one hostname. It fails if the rule cannot be served in full.
func (b *builder) actionOf(a *attachment, index int, host hostname) (action, error) {
	rule := a.route.httpRules[index]
	if err := checkRule(rule); err != nil {
		return action{}, err
	}
	if len(rule.Filters) > 0 {
		return b.redirectAction(*rule.Filters[0].RequestRedirect, a.listener, host)
	}

	key, err := b.pools.For(a.route.String(), model.HTTP, a.route.backends[index])
	return action{poolKey: key}, err
}

// checkRule passes a rule that has nothing but matches, and either backends or one redirect.
func checkRule(rule v1.HTTPRouteRule) error {
	unsupported := func(what string) error {
		return fault.Errorf("Octavia cannot serve %s", what).WithFix("remove it, and leave that work to the backend")
	}

	for i, filter := range rule.Filters {
		isRedirect := filter.Type == v1.HTTPRouteFilterRequestRedirect && filter.RequestRedirect != nil
		if !isRedirect || i > 0 {
			return unsupported("the filter " + string(filter.Type))
		}
	}
	for _, ref := range rule.BackendRefs {
		if len(ref.Filters) > 0 {
			return unsupported("a filter on the backend " + string(ref.Name))
		}
	}

	switch {
	case rule.Timeouts != nil && (limitsTime(rule.Timeouts.Request) || limitsTime(rule.Timeouts.BackendRequest)):
		return fault.Errorf("Octavia has no timeouts for a rule").WithFix("set those of the Gateway in its parameters")
	case rule.Retry != nil:
		return unsupported("retry")
	case rule.SessionPersistence != nil:
		return unsupported("sessionPersistence")
	default:
		return nil
	}
}

// limitsTime is false for a duration of zero, which asks for no limit.
func limitsTime(timeout *v1.Duration) bool {
	duration, err := time.ParseDuration(string(ptr.Deref(timeout, "0s")))
	return err != nil || duration != 0
}

// redirectAction uses Octavia's redirects, which name a fixed host. Only the responder can repeat the request's own.
func (b *builder) redirectAction(filter v1.HTTPRequestRedirectFilter, l *listener, host hostname) (action, error) {
	scheme, port := redirectSchemeAndPort(filter, l)
	if scheme != schemeHTTP && scheme != schemeHTTPS {
		return action{}, fault.Errorf("the redirect has the scheme %q", scheme).WithChoices(schemeHTTP, schemeHTTPS)
	}

	target := cmp.Or(hostname(ptr.Deref(filter.Hostname, "")), host)
	redirect := model.Redirect{Code: ptr.Deref(filter.StatusCode, http.StatusFound)}
	if !target.isExact() {
		isPlainUpgrade := scheme == schemeHTTPS && port == portHTTPS && filter.Path == nil
		if isPlainUpgrade && b.pools.HasResponder() {
			return b.upgradeAction(redirect.Code)
		}
		return action{}, fault.Errorf("Octavia redirects only to a host that is known beforehand").
			WithFix("set the hostname of the redirect, or give the route hostnames without a wildcard")
	}

	switch {
	case filter.Path == nil:
		redirect.Prefix = origin(scheme, target, port)
	case filter.Path.Type == v1.FullPathHTTPPathModifier:
		redirect.URL = origin(scheme, target, port) + rooted(ptr.Deref(filter.Path.ReplaceFullPath, ""))
	default:
		return action{}, fault.Errorf("Octavia cannot redirect with a path of the type %s", filter.Path.Type).
			WithFix("use ReplaceFullPath")
	}
	return action{redirect: redirect}, l7.CheckRedirect(redirect)
}

// upgradeAction has the responder redirect to HTTPS on the request's own host.
func (b *builder) upgradeAction(code int) (action, error) {
	switch code {
	case http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther,
		http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return action{poolKey: b.pools.Answer(responder.ToHTTPS(code))}, nil
	default:
		return action{}, fault.Errorf("the redirect has the status %d", code).WithChoices("301", "302", "303", "307", "308")
	}
}

// redirectSchemeAndPort fills in what a redirect leaves out. A scheme that it names brings its usual port along.
func redirectSchemeAndPort(filter v1.HTTPRequestRedirectFilter, l *listener) (string, v1.PortNumber) {
	switch {
	case filter.Scheme != nil:
		return *filter.Scheme, ptr.Deref(filter.Port, usualPort(*filter.Scheme))
	case l.Protocol == v1.HTTPSProtocolType:
		return schemeHTTPS, ptr.Deref(filter.Port, l.Port)
	default:
		return schemeHTTP, ptr.Deref(filter.Port, l.Port)
	}
}

func usualPort(scheme string) v1.PortNumber {
	if scheme == schemeHTTPS {
		return portHTTPS
	}
	return portHTTP
}

func origin(scheme string, host hostname, port v1.PortNumber) string {
	if port == usualPort(scheme) {
		return scheme + "://" + string(host)
	}
	return scheme + "://" + net.JoinHostPort(string(host), strconv.Itoa(int(port)))
}

// rooted starts a path with a slash, without which it would become a part of the host before it.
func rooted(path string) string {
	if path == "" || path[0] != '/' {
		return "/" + path
	}
	return path
}
