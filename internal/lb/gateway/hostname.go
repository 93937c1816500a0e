package gateway

import (
	"strings"

	v1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/lb/l7"
)

// hostname is a name, a wildcard such as "*.example.com", or empty for any host. Two hostnames either share no host,
// or one covers the other.
type hostname string

func (h hostname) isExact() bool { return h != "" && !strings.HasPrefix(string(h), "*.") }

// covers reports whether every host of other is also one of h.
func (h hostname) covers(other hostname) bool { return h.host().Covers(other.host()) }

func (h hostname) overlaps(other hostname) bool { return h.covers(other) || other.covers(h) }

func (h hostname) host() l7.Host { return l7.Host{Name: string(h)} }

// compareHostnames puts the more specific one first.
func compareHostnames(a, b hostname) int {
	return l7.Compare(l7.Match{Host: a.host()}, l7.Match{Host: b.host()})
}

// routedHost is one hostname of a route, as it applies on one listener.
type routedHost struct {
	// matched holds the hosts that the route and the listener have in common.
	matched hostname
	// written decides the precedence among routes. It is the listener's hostname for a route that has none.
	written hostname
}

// intersect returns nothing if the route and the listener have no host in common.
func intersect(ofListener hostname, ofRoute []v1.Hostname) []routedHost {
	if len(ofRoute) == 0 {
		return []routedHost{{matched: ofListener, written: ofListener}}
	}

	var hosts []routedHost
	for _, name := range ofRoute {
		switch written := hostname(name); {
		case ofListener.covers(written):
			hosts = append(hosts, routedHost{matched: written, written: written})
		case written.covers(ofListener):
			hosts = append(hosts, routedHost{matched: ofListener, written: written})
		}
	}
	return hosts
}
