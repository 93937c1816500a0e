package ingress

import (
	"cmp"
	"net/netip"
	"strconv"
	"strings"

	"cleat/internal/fault"
	lbservice "cleat/internal/lb/service"
)

// nginxName returns the name of an annotation of ingress-nginx, which once had the shorter prefix.
func nginxName(key string) (string, bool) {
	return strings.CutPrefix(strings.TrimPrefix(key, "nginx."), "ingress.kubernetes.io/")
}

// readNginx honours an annotation of ingress-nginx, refuses the Ingress for it, or warns of it. It quotes no value that
// it does not understand, since a snippet or a URL may hold a secret.
func (a *annotations) readNginx(key, name, text string) {
	value, err := strconv.ParseBool(text)
	isOff := err == nil && !value

	switch {
	case name == "whitelist-source-range", name == "allowlist-source-range":
		a.readRanges(key, asRanges(lbservice.SplitRanges(text)))
	case name == "ssl-redirect":
		a.redirect = cmp.Or(a.redirect, a.boolean(key, text))
	case name == "backend-protocol" && strings.EqualFold(text, "HTTP"):
	case name == "backend-protocol":
		a.refuse(key, "asks for a protocol other than plain HTTP to the backends")
	case name == "ssl-passthrough" && !isOff:
		a.refuse(key, "leaves TLS to the backends")
	case name == "canary" && !isOff:
		a.isCanary = true
		a.refuse(key, "asks for only a part of the traffic")
	case mayRestrictAccess(name) && !isOff:
		a.refuse(key, "may restrict access")
	default:
		a.ignored = append(a.ignored,
			fault.Errorf("annotation %s is meant for ingress-nginx, and has no effect", key).WithFix("remove it"))
	}
}

func mayRestrictAccess(name string) bool {
	for _, word := range []string{"auth", "source-range", "snippet", "modsecurity", "owasp"} {
		if strings.Contains(name, word) {
			return true
		}
	}
	return false
}

func (a *annotations) refuse(key, effect string) {
	a.unmet = append(a.unmet, fault.Errorf("annotation %s %s, which Octavia cannot do", key, effect).
		WithFix("keep this Ingress on a controller that runs in the cluster, or remove the annotation"))
}

// asRanges turns the single addresses that ingress-nginx allows in a list into ranges.
func asRanges(items []string) []string {
	for i, item := range items {
		if address, err := netip.ParseAddr(item); err == nil {
			items[i] = netip.PrefixFrom(address, address.BitLen()).String()
		}
	}
	return items
}
