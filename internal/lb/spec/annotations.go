package spec

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"cleat/internal/config"
)

// Prefix starts all annotations but the two that Kubernetes defines.
const Prefix = "loadbalancer.openstack.org/"

// The annotations that other packages name.
const (
	IDAnnotation        = Prefix + "load-balancer-id"
	AddressAnnotation   = Prefix + "load-balancer-address"
	ApplyHeldAnnotation = Prefix + "apply-held-changes"
	MonitorAnnotation   = Prefix + "enable-health-monitor"
	MethodAnnotation    = Prefix + "lb-method"
	TLSAnnotation       = Prefix + "default-tls-container-ref"
	SharedAnnotation    = Prefix + "shared-with-namespaces"
	InternalAnnotation  = "service.beta.kubernetes.io/openstack-internal-load-balancer"
	selectorAnnotation  = Prefix + "node-selector"
	keepAnnotation      = Prefix + "keep-floatingip"
	rangesAnnotation    = "service.beta.kubernetes.io/load-balancer-source-ranges"
)

// Annotation declares one annotation, for the parser and for the reference page.
type Annotation struct {
	Key string
	Value
	// Default names what applies without it.
	Default string
	Meaning string
}

// Value is the form of an annotation's text.
type Value struct {
	Accepts string
	// EmptyCounts is set if an empty text overrides the configuration; otherwise it is as good as absent.
	EmptyCounts bool
	// maxBytes is zero for the usual limit.
	maxBytes int
	parse    func(text string) bool
}

// MaxBytes is the length of the longest text that is accepted.
func (v Value) MaxBytes() int { return cmp.Or(v.maxBytes, maxValueBytes) }

// annotated holds the annotations that are resolved against classes and ports before they enter a Spec.
type annotated struct {
	config.LoadBalancerClass
	class, proxyProtocol, tlsRef, selector, ranges string
	forwardedFor                                   bool
}

// Annotations lists all that are understood.
func Annotations() []Annotation { return declare(&Spec{}, &annotated{}) }

func declare(s *Spec, a *annotated) []Annotation {
	return slices.Concat(declarePlacement(s, a), declareTraffic(s, a), declareMonitor(&s.Monitor))
}

func declarePlacement(s *Spec, a *annotated) []Annotation {
	const key, classOrKey = "the key of this name", "the class, then the key of this name"
	return []Annotation{
		{InternalAnnotation, boolean(&s.Internal), "`false`", "Use no floating IP. `internal-lb = true` forces this."},
		{IDAnnotation, identifier(&s.LoadBalancerID), "", "The load balancer to use or share. cleat writes it."},
		{SharedAnnotation, upTo(maxNamespacesBytes, namespaces(&s.SharedWith)), "none", "The other namespaces whose Services may share this Service's load balancer."},
		{AddressAnnotation, address(&s.Recorded), "", "The floating IP, or else the VIP. cleat writes it."},
		{Prefix + "class", text(&a.class, "a name"), "", "A `[LoadBalancerClass]` section. It beats the other annotations, except an internal Service's `subnet-id` and `network-id`."},
		{Prefix + "subnet-id", text(&a.SubnetID, "an ID"), classOrKey + ", then the Nodes' subnet", "The VIP's subnet. Fixed at creation."},
		{Prefix + "network-id", text(&a.NetworkID, "an ID"), classOrKey, "The VIP's network. Fixed at creation."},
		{Prefix + "port-id", text(&s.Placement.PortID, "an ID"), "", "An existing port for the VIP. Fixed at creation."},
		{Prefix + "member-subnet-id", text(&a.MemberSubnetID, "an ID"), classOrKey + ", then `subnet-id`, then the Nodes' subnet", "The subnet of new members."},
		{Prefix + "floating-network-id", overriding(text(&a.FloatingNetworkID, "an ID")), key + ", then detection", "The external network of a new floating IP."},
		{Prefix + "floating-subnet-id", text(&a.FloatingSubnetID, "an ID"), key, "The subnet of a new floating IP."},
		{Prefix + "floating-subnet", text(&a.FloatingSubnet, "a glob, or ~ and a regular expression; ! in front negates"), key, "The same, by the subnet's whole name."},
		{Prefix + "floating-subnet-tags", text(&a.FloatingSubnetTags, "a,b (any), &a,b (all), !a,b (not all) or !&a,b (none)"), key, "The same, by the subnet's tags."},
		{keepAnnotation, boolean(&s.Floating.Keep), "`false`", "Leave the floating IP in the project when the Service no longer needs it."},
		{Prefix + "flavor-id", overriding(text(&s.Placement.FlavorID, "an ID")), key, "Octavia's flavor. Fixed at creation."},
		{Prefix + "availability-zone", overriding(text(&s.Placement.Zone, "a name")), key, "Octavia's zone. Fixed at creation."},
		{Prefix + "hostname", hostname(&s.Hostname), "", "Shown in the status in place of the address."},
		{ApplyHeldAnnotation, boolean(&s.ApplyHeld), "`false`", "Treat an adopted load balancer like one that cleat made, and adopt one whose members are no Nodes of this cluster."},
	}
}

func declareTraffic(s *Spec, a *annotated) []Annotation {
	const key = "the key of this name"
	milliseconds := func(into *int) Value { return integer(into, 0, math.MaxInt32) }
	return []Annotation{
		{rangesAnnotation, upTo(maxRangesBytes, text(&a.ranges, "CIDRs, separated by commas")), "everyone", "Who may connect, if `spec.loadBalancerSourceRanges` is empty."},
		{selectorAnnotation, upTo(maxSelectorBytes, overriding(text(&a.selector, "KEY=VALUE or KEY, separated by commas"))), key, "Labels that a Node needs to be a member."},
		{MethodAnnotation, choice(&s.Method, "ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT"), key, "How connections are spread."},
		{Prefix + "connection-limit", integer(&s.ConnectionLimit, -1, math.MaxInt32), "-1, for no limit", "Connections per port."},
		{Prefix + "timeout-client-data", milliseconds(&s.Timeouts.ClientData), "50000", "Milliseconds that a client may be idle. TCP ports."},
		{Prefix + "timeout-member-data", milliseconds(&s.Timeouts.MemberData), "50000", "Milliseconds that a member may be idle. TCP ports."},
		{Prefix + "timeout-member-connect", milliseconds(&s.Timeouts.MemberConnect), "5000", "Milliseconds to connect to a member. TCP ports."},
		{Prefix + "timeout-tcp-inspect", milliseconds(&s.Timeouts.TCPInspect), "0", "Milliseconds to wait for content to inspect. TCP ports."},
		{Prefix + "proxy-protocol", choice(&a.proxyProtocol, "true", "v1", "v2", "false"), "`false`", "Send members a PROXY header; `true` is `v1`. TCP ports."},
		{Prefix + "x-forwarded-for", boolean(&a.forwardedFor), "`false`", "Speak HTTP and add that header. TCP ports; not with `proxy-protocol`."},
		{TLSAnnotation, overriding(text(&a.tlsRef, "a Barbican container or secret reference")), key, "Terminate TLS with this certificate. TCP ports."},
	}
}

func declareMonitor(m *Monitor) []Annotation {
	const maxRetries = 10 // Octavia's
	return []Annotation{
		{MonitorAnnotation, boolean(&m.Enabled), "`create-monitor`, or on for `externalTrafficPolicy: Local`", "Check the members' health."},
		{Prefix + "health-monitor-delay", integer(&m.Delay, 0, math.MaxInt32), "`monitor-delay`", "Seconds between checks."},
		{Prefix + "health-monitor-timeout", integer(&m.Timeout, 0, math.MaxInt32), "`monitor-timeout`", "Seconds to wait for an answer."},
		{Prefix + "health-monitor-max-retries", integer(&m.MaxRetries, 1, maxRetries), "`monitor-max-retries`", "Good checks before a member is used."},
		{Prefix + "health-monitor-max-retries-down", integer(&m.MaxRetriesDown, 1, maxRetries), "`monitor-max-retries-down`", "Failed checks before it is not."},
	}
}

func text(into *string, accepts string) Value {
	return Value{Accepts: accepts, parse: func(text string) bool { *into = text; return true }}
}

func upTo(maxBytes int, value Value) Value {
	value.maxBytes = maxBytes
	return value
}

func overriding(value Value) Value {
	value.EmptyCounts = true
	return value
}

// boolean takes only the two exact words. Any other spelling has had no effect so far, and must not gain one in a takeover.
func boolean(into *bool) Value {
	return Value{Accepts: "true or false", parse: func(text string) bool {
		ok := text == "true" || text == "false"
		if ok {
			*into = text == "true"
		}
		return ok
	}}
}

func integer(into *int, least, most int) Value {
	accepts := fmt.Sprintf("a whole number from %d to %d", least, most)
	return Value{Accepts: accepts, parse: func(text string) bool {
		number, err := strconv.Atoi(text)
		ok := err == nil && number >= least && number <= most
		if ok {
			*into = number
		}
		return ok
	}}
}

func choice(into *string, choices ...string) Value {
	last := len(choices) - 1
	return Value{Accepts: strings.Join(choices[:last], ", ") + " or " + choices[last], parse: func(text string) bool {
		ok := slices.Contains(choices, text)
		if ok {
			*into = text
		}
		return ok
	}}
}

func identifier(into *string) Value {
	return Value{Accepts: "an ID", parse: func(text string) bool {
		ok := len(validation.IsDNS1123Label(strings.ToLower(text))) == 0
		if ok {
			*into = strings.ToLower(text)
		}
		return ok
	}}
}

func hostname(into *string) Value {
	return Value{Accepts: "a DNS name in lower case", parse: func(text string) bool {
		_, notAddress := netip.ParseAddr(text)
		ok := notAddress != nil && len(validation.IsDNS1123Subdomain(text)) == 0
		if ok {
			*into = text
		}
		return ok
	}}
}

// address never fails: the annotation is an output, and a wrong one is simply written again.
func address(into *netip.Addr) Value {
	return Value{Accepts: "an IP address", parse: func(text string) bool { *into, _ = netip.ParseAddr(text); return true }}
}
