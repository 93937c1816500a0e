package service

import (
	"math"
	"net/netip"
	"slices"

	"cleat/internal/config"
	"cleat/internal/lb/model"
)

// This file declares the annotations. The package comment, in build.go, lists the steps to add one.

// Prefix starts all annotations but the two that Kubernetes defines.
const Prefix = "loadbalancer.openstack.org/"

// The annotations that code names outside their declaration.
const (
	IDAnnotation        = Prefix + "load-balancer-id"
	AddressAnnotation   = Prefix + "load-balancer-address"
	ApplyHeldAnnotation = Prefix + "apply-held-changes"
	MonitorAnnotation   = Prefix + "enable-health-monitor"
	MethodAnnotation    = Prefix + "lb-method"
	TLSAnnotation       = Prefix + "default-tls-container-ref"
	SharedAnnotation    = Prefix + "shared-with-namespaces"
	ClassAnnotation     = Prefix + "class"
	InternalAnnotation  = "service.beta.kubernetes.io/openstack-internal-load-balancer"
	selectorAnnotation  = Prefix + "node-selector"
	keepAnnotation      = Prefix + "keep-floatingip"
	portAnnotation      = Prefix + "port-id"
	subnetAnnotation    = Prefix + "subnet-id"
	rangesAnnotation    = "service.beta.kubernetes.io/load-balancer-source-ranges"
)

// The limits of the annotations that may be longer than model.MaxValueBytes.
const (
	maxSelectorBytes   = 4 << 10
	maxNamespacesBytes = 8 << 10
	maxRangesBytes     = 128 << 10
)

// Annotation declares one annotation, for the parser, the spelling check and the reference page.
type Annotation struct {
	Key   string
	Value Value
	// Default names what applies without the annotation.
	Default string
	Meaning string
}

// annotationValues holds the value of each annotation. It starts with the defaults, which parsing overwrites.
type annotationValues struct {
	internal       bool
	loadBalancerID string
	sharedWith     model.Namespaces
	address        netip.Addr
	class          string
	// networks has the annotations that a [LoadBalancerClass] section can set too.
	networks  config.LoadBalancerClass
	portID    string
	keep      bool
	flavorID  string
	zone      string
	hostname  string
	applyHeld bool

	sourceRanges    string
	selector        string
	method          string
	connectionLimit int
	timeouts        model.Timeouts
	proxyProtocol   string
	forwardedFor    bool
	tlsRef          string

	monitor model.Monitor
}

// Annotations lists all that are understood.
func Annotations() []Annotation { return declare(&annotationValues{}) }

// declare binds each annotation to its field.
func declare(v *annotationValues) []Annotation {
	return slices.Concat(declareOwnership(v), declareNetworks(v), declareAddress(v), declareTraffic(v), declareMonitor(v))
}

// The usual texts of Annotation.Default.
const (
	fromKey        = "the key of this name"
	fromClassOrKey = "the class, then the key of this name"
)

func declareOwnership(v *annotationValues) []Annotation {
	return []Annotation{{
		Key:     InternalAnnotation,
		Value:   boolean(&v.internal),
		Default: "`false`",
		Meaning: "Use no floating IP. `internal-lb = true` forces this.",
	}, {
		Key:     IDAnnotation,
		Value:   identifier(&v.loadBalancerID),
		Meaning: "The load balancer to use or share. cleat writes it.",
	}, {
		Key:     SharedAnnotation,
		Value:   namespaces(&v.sharedWith).upTo(maxNamespacesBytes),
		Default: "none",
		Meaning: "The other namespaces whose Services may share this Service's load balancer.",
	}, {
		Key:     AddressAnnotation,
		Value:   address(&v.address),
		Meaning: "The floating IP, or else the VIP. cleat writes it.",
	}}
}

func declareNetworks(v *annotationValues) []Annotation {
	return []Annotation{{
		Key:   ClassAnnotation,
		Value: text(&v.class, "a name"),
		Meaning: "A `[LoadBalancerClass]` section. It beats the other annotations, except an internal Service's " +
			"`subnet-id` and `network-id`.",
	}, {
		Key:     subnetAnnotation,
		Value:   text(&v.networks.SubnetID, "an ID"),
		Default: fromClassOrKey + ", then the Nodes' subnet",
		Meaning: "The VIP's subnet. Fixed at creation.",
	}, {
		Key:     Prefix + "network-id",
		Value:   text(&v.networks.NetworkID, "an ID"),
		Default: fromClassOrKey,
		Meaning: "The VIP's network. Fixed at creation.",
	}, {
		Key:     portAnnotation,
		Value:   text(&v.portID, "an ID"),
		Meaning: "An existing port for the VIP. Fixed at creation.",
	}, {
		Key:     Prefix + "member-subnet-id",
		Value:   text(&v.networks.MemberSubnetID, "an ID"),
		Default: fromClassOrKey + ", then `subnet-id`, then the Nodes' subnet",
		Meaning: "The subnet of new members.",
	}}
}

func declareAddress(v *annotationValues) []Annotation {
	return []Annotation{{
		Key:     Prefix + "floating-network-id",
		Value:   text(&v.networks.FloatingNetworkID, "an ID").orEmpty(),
		Default: fromKey + ", then detection",
		Meaning: "The external network of a new floating IP.",
	}, {
		Key:     Prefix + "floating-subnet-id",
		Value:   text(&v.networks.FloatingSubnetID, "an ID"),
		Default: fromKey,
		Meaning: "The subnet of a new floating IP.",
	}, {
		Key:     Prefix + "floating-subnet",
		Value:   text(&v.networks.FloatingSubnet, "a glob, or ~ and a regular expression; ! in front negates"),
		Default: fromKey,
		Meaning: "The same, by the subnet's whole name.",
	}, {
		Key:     Prefix + "floating-subnet-tags",
		Value:   text(&v.networks.FloatingSubnetTags, "a,b (any), &a,b (all), !a,b (not all) or !&a,b (none)"),
		Default: fromKey,
		Meaning: "The same, by the subnet's tags.",
	}, {
		Key:     keepAnnotation,
		Value:   boolean(&v.keep),
		Default: "`false`",
		Meaning: "Leave the floating IP in the project when the Service no longer needs it.",
	}, {
		Key:     Prefix + "flavor-id",
		Value:   text(&v.flavorID, "an ID").orEmpty(),
		Default: fromKey,
		Meaning: "Octavia's flavor. Fixed at creation.",
	}, {
		Key:     Prefix + "availability-zone",
		Value:   text(&v.zone, "a name").orEmpty(),
		Default: fromKey,
		Meaning: "Octavia's zone. Fixed at creation.",
	}, {
		Key:     Prefix + "hostname",
		Value:   hostname(&v.hostname),
		Meaning: "Shown in the status in place of the address.",
	}, {
		Key:     ApplyHeldAnnotation,
		Value:   boolean(&v.applyHeld),
		Default: "`false`",
		Meaning: "Treat an adopted load balancer like one that cleat made, and adopt one whose members are no Nodes " +
			"of this cluster.",
	}}
}

func declareTraffic(v *annotationValues) []Annotation {
	return []Annotation{{
		Key:     rangesAnnotation,
		Value:   text(&v.sourceRanges, "CIDRs, separated by commas").upTo(maxRangesBytes),
		Default: "everyone",
		Meaning: "Who may connect, if `spec.loadBalancerSourceRanges` is empty.",
	}, {
		Key:     selectorAnnotation,
		Value:   text(&v.selector, "KEY=VALUE or KEY, separated by commas").orEmpty().upTo(maxSelectorBytes),
		Default: fromKey,
		Meaning: "Labels that a Node needs to be a member.",
	}, {
		Key:     MethodAnnotation,
		Value:   choice(&v.method, "ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT"),
		Default: fromKey,
		Meaning: "How connections are spread.",
	}, {
		Key:     Prefix + "connection-limit",
		Value:   integer(&v.connectionLimit, -1, math.MaxInt32),
		Default: "-1, for no limit",
		Meaning: "Connections per port.",
	}, {
		Key:     Prefix + "timeout-client-data",
		Value:   duration(&v.timeouts.ClientData),
		Default: "50000",
		Meaning: "Milliseconds that a client may be idle. TCP ports.",
	}, {
		Key:     Prefix + "timeout-member-data",
		Value:   duration(&v.timeouts.MemberData),
		Default: "50000",
		Meaning: "Milliseconds that a member may be idle. TCP ports.",
	}, {
		Key:     Prefix + "timeout-member-connect",
		Value:   duration(&v.timeouts.MemberConnect),
		Default: "5000",
		Meaning: "Milliseconds to connect to a member. TCP ports.",
	}, {
		Key:     Prefix + "timeout-tcp-inspect",
		Value:   duration(&v.timeouts.TCPInspect),
		Default: "0",
		Meaning: "Milliseconds to wait for content to inspect. TCP ports.",
	}, {
		Key:     Prefix + "proxy-protocol",
		Value:   choice(&v.proxyProtocol, "true", "v1", "v2", "false"),
		Default: "`false`",
		Meaning: "Send members a PROXY header; `true` is `v1`. TCP ports.",
	}, {
		Key:     Prefix + "x-forwarded-for",
		Value:   boolean(&v.forwardedFor),
		Default: "`false`",
		Meaning: "Speak HTTP and add that header. TCP ports; not with `proxy-protocol`.",
	}, {
		Key:     TLSAnnotation,
		Value:   text(&v.tlsRef, "a Barbican container or secret reference").orEmpty(),
		Default: fromKey,
		Meaning: "Terminate TLS with this certificate. TCP ports.",
	}}
}

func declareMonitor(v *annotationValues) []Annotation {
	const maxRetries = 10 // Octavia takes no more
	return []Annotation{{
		Key:     MonitorAnnotation,
		Value:   boolean(&v.monitor.Enabled),
		Default: "`create-monitor`, or on for `externalTrafficPolicy: Local`",
		Meaning: "Check the members' health.",
	}, {
		Key:     Prefix + "health-monitor-delay",
		Value:   duration(&v.monitor.Delay),
		Default: "`monitor-delay`",
		Meaning: "Seconds between checks.",
	}, {
		Key:     Prefix + "health-monitor-timeout",
		Value:   duration(&v.monitor.Timeout),
		Default: "`monitor-timeout`",
		Meaning: "Seconds to wait for an answer.",
	}, {
		Key:     Prefix + "health-monitor-max-retries",
		Value:   integer(&v.monitor.MaxRetries, 1, maxRetries),
		Default: "`monitor-max-retries`",
		Meaning: "Good checks before a member is used.",
	}, {
		Key:     Prefix + "health-monitor-max-retries-down",
		Value:   integer(&v.monitor.MaxRetriesDown, 1, maxRetries),
		Default: "`monitor-max-retries-down`",
		Meaning: "Failed checks before it is not.",
	}}
}
