package sim

import (
	"html"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// This file does what an amphora's HAProxy does with the configuration that Octavia writes for it.

// Routing is what becomes of an HTTP request.
type Routing struct {
	// Status is 200 if a member gets the request, 403 if it is rejected, 503 if there is no pool or no member,
	// or the code of a redirect. It is 0 if nothing listens on the port.
	Status int
	// Location is the target of a redirect.
	Location string
	// Policy is the one that decided, or nil if none matched.
	Policy *L7Policy
	// Pool is the one that was chosen, or nil. Its members have the weights.
	Pool *Pool
	// Backends are the members that may get the request, as ADDRESS:PORT and sorted.
	Backends []string
}

// RouteRequest says where a load balancer would send a request now. The host is the Host header as sent, with any
// port. The path is not decoded, and may have a query. It panics on a rule that looks ahead or behind.
func (c *Cloud) RouteRequest(loadBalancerID string, port int, host, path string, header http.Header) Routing {
	lb := c.LoadBalancer(loadBalancerID)
	return lb.RouteRequest(port, host, path, header)
}

// RouteRequest is Cloud.RouteRequest on a copy, which is quicker for many requests.
func (lb *LoadBalancer) RouteRequest(port int, host, path string, header http.Header) Routing {
	listener := lb.servingListener(port)
	if listener == nil {
		return Routing{}
	}

	pathAlone, _, _ := strings.Cut(path, "?")
	request := httpRequest{host: host, path: pathAlone, header: header}
	matching := where(listener.livePolicies(), func(p *L7Policy) bool { return p.matches(request) })

	// Whatever the positions, HAProxy tries all denials, then all redirects, and only then the pools.
	if policy := first(matching, func(p *L7Policy) bool { return p.Action == actionReject }); policy != nil {
		return Routing{Status: http.StatusForbidden, Policy: policy}
	}
	if policy := first(matching, func(p *L7Policy) bool { return p.Action != actionPool }); policy != nil {
		location, _ := configWord(policy.redirectTarget())
		if policy.Action == actionPrefix {
			location += path
		}
		return Routing{Status: policy.RedirectHTTPCode, Location: location, Policy: policy}
	}

	routing := Routing{Status: http.StatusServiceUnavailable, Pool: lb.Pool(listener.DefaultPoolID)}
	routing.Policy = first(matching, func(p *L7Policy) bool { return lb.Pool(p.RedirectPoolID).AdminStateUp })
	if routing.Policy != nil {
		routing.Pool = lb.Pool(routing.Policy.RedirectPoolID)
	}
	if routing.Pool != nil && routing.Pool.AdminStateUp {
		routing.Backends = lb.backendsIn(routing.Pool)
	}
	if len(routing.Backends) > 0 {
		routing.Status = http.StatusOK
	}
	return routing
}

// servingListener returns the listener that takes TCP connections on a port, or nil.
func (lb *LoadBalancer) servingListener(port int) *Listener {
	return first(lb.Listeners, func(l *Listener) bool {
		serves := l.AdminStateUp && l.ProvisioningStatus != pendingCreate && !l.LostCertificate
		return serves && l.ProtocolPort == port && transportOf(l.Protocol) == protocolTCP
	})
}

// livePolicies returns those in HAProxy's configuration. A policy is there from its first rule on.
func (l *Listener) livePolicies() []*L7Policy {
	return where(l.Policies, func(p *L7Policy) bool { return p.AdminStateUp && len(p.liveRules()) > 0 })
}

func (p *L7Policy) liveRules() []*L7Rule {
	return where(p.Rules, func(rule *L7Rule) bool { return rule.AdminStateUp && rule.ProvisioningStatus != pendingCreate })
}

func (p *L7Policy) redirectTarget() string { return p.RedirectURL + p.RedirectPrefix }

type httpRequest struct {
	host, path string
	header     http.Header
}

func (p *L7Policy) matches(request httpRequest) bool {
	if _, isCut := configWord(p.redirectTarget()); isCut { // the condition is on the same line, and so is lost
		return true
	}
	fails := func(rule *L7Rule) bool { return slices.ContainsFunc(rule.samples(request), rule.fits) == rule.Invert }
	return !slices.ContainsFunc(p.liveRules(), fails)
}

// samples returns the parts of a request that a rule looks at. It is enough that one of them fits.
func (rule *L7Rule) samples(request httpRequest) []string {
	switch {
	case rule.Type == ruleHost, rule.Type == ruleHeader && strings.EqualFold(rule.Key, "Host"):
		return splitAtCommas(request.host)
	case rule.Type == ruleHeader:
		var values []string
		for name, lines := range request.header {
			if strings.EqualFold(name, html.EscapeString(rule.Key)) {
				values = append(values, splitAtCommas(strings.Join(lines, ","))...)
			}
		}
		return values
	case rule.Type == ruleCookie:
		cookies := (&http.Request{Header: request.header}).CookiesNamed(rule.Key)
		return each(cookies, func(cookie *http.Cookie) string { return cookie.Value })
	default:
		return []string{request.path}
	}
}

// splitAtCommas splits a header at the commas that are not between double quotes.
func splitAtCommas(line string) []string {
	var values []string
	start, quoted := 0, false
	for i := 0; i < len(line); i++ {
		switch {
		case line[i] == '"':
			quoted = !quoted
		case line[i] == '\\' && quoted:
			i++
		case line[i] == ',' && !quoted:
			values = append(values, strings.Trim(line[start:i], " \t"))
			start = i + 1
		}
	}
	return append(values, strings.Trim(line[start:], " \t"))
}

func (rule *L7Rule) fits(sample string) bool {
	pattern, _ := configWord(rule.Value)
	if pattern == "" { // an ACL without a pattern never matches
		return false
	}
	if rule.CompareType == compareRegex {
		if rule.Type == ruleHost {
			pattern = "(?i)" + pattern
		}
		return regexp.MustCompile(bytesAsRunes(pattern)).MatchString(bytesAsRunes(sample))
	}

	if rule.Type == ruleHost {
		sample, pattern = strings.ToLower(sample), strings.ToLower(pattern)
	}
	switch rule.CompareType {
	case "STARTS_WITH":
		return strings.HasPrefix(sample, pattern)
	case "ENDS_WITH":
		return strings.HasSuffix(sample, pattern)
	case "CONTAINS":
		return strings.Contains(sample, pattern)
	default:
		return sample == pattern
	}
}

// bytesAsRunes lets Go's expressions match byte by byte, as HAProxy's do.
func bytesAsRunes(text string) string {
	return string(each([]byte(text), func(b byte) rune { return rune(b) }))
}

// configWord returns what HAProxy reads where Octavia has written a value, and whether the rest of the line is lost.
// Octavia's template escapes the value as if for HTML, which puts a # into each quote, and a # starts a comment.
func configWord(value string) (word string, isCut bool) {
	word, _, isCut = strings.Cut(html.EscapeString(value), "#")
	return word, isCut
}

// hasInvalidConfig reports whether HAProxy refuses the configuration. One value spoils it for all listeners.
func (lb *LoadBalancer) hasInvalidConfig() bool {
	isInvalid := func(rule *L7Rule) bool {
		_, keyIsCut := configWord(rule.Key)
		looksLikeFlag := strings.HasPrefix(rule.Value, "-")
		return rule.AdminStateUp && !isLeaving(rule) && (keyIsCut || looksLikeFlag)
	}
	return slices.ContainsFunc(lb.Policies(), func(policy *L7Policy) bool {
		isWritten := policy.AdminStateUp && !isLeaving(policy) && !isLeaving(policy.listener)
		return isWritten && slices.ContainsFunc(policy.Rules, isInvalid)
	})
}

func isLeaving(p part) bool { return p.provisioned().ProvisioningStatus == pendingDelete }
