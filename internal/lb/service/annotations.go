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
	fromKey        = "as in cloud.conf"
	fromClassOrKey = "as in the class, else as in cloud.conf"
)

func declareOwnership(v *annotationValues) []Annotation {
	return []Annotation{{
		Key:     InternalAnnotation,
		Value:   boolean(&v.internal),
		Default: "`false`",
		Meaning: "Makes the Service internal: it gets no floating IP. With `internal-lb = true` in cloud.conf, " +
			"every Service is internal.",
	}, {
		Key:   IDAnnotation,
		Value: identifier(&v.loadBalancerID),
		Meaning: "The Service's load balancer. cleat writes this. Set it yourself to [share a load " +
			"balancer](../guides/share-a-load-balancer.md).",
	}, {
		Key:     SharedAnnotation,
		Value:   namespaces(&v.sharedWith).upTo(maxNamespacesBytes),
		Default: "none",
		Meaning: "The other namespaces whose Services may share this Service's load balancer.",
	}, {
		Key:   AddressAnnotation,
		Value: address(&v.address),
		Meaning: "The floating IP, or else the VIP. cleat writes this. To choose an address, use " +
			"`spec.loadBalancerIP`.",
	}}
}

func declareNetworks(v *annotationValues) []Annotation {
	return []Annotation{{
		Key:   ClassAnnotation,
		Value: text(&v.class, "a name"),
		Meaning: "Takes the networks from the section `[LoadBalancerClass \"NAME\"]` of cloud.conf. The class " +
			"overrides the network annotations, except `member-subnet-id` and an internal Service's " +
			"`subnet-id` and `network-id`.",
	}, {
		Key:     subnetAnnotation,
		Value:   text(&v.networks.SubnetID, "an ID"),
		Default: fromClassOrKey + ", else the Nodes' subnet",
		Meaning: "The subnet of the VIP, which is the load balancer's own address. It is fixed at creation.",
	}, {
		Key:     Prefix + "network-id",
		Value:   text(&v.networks.NetworkID, "an ID"),
		Default: fromClassOrKey,
		Meaning: "The network of the VIP. It is fixed at creation.",
	}, {
		Key:     portAnnotation,
		Value:   text(&v.portID, "an ID"),
		Meaning: "An existing Neutron port to use for the VIP. It is fixed at creation.",
	}, {
		Key:     Prefix + "member-subnet-id",
		Value:   text(&v.networks.MemberSubnetID, "an ID"),
		Default: fromClassOrKey + ", else `subnet-id`, else the Nodes' subnet",
		Meaning: "The subnet on which the load balancer reaches the Nodes.",
	}}
}

func declareAddress(v *annotationValues) []Annotation {
	return []Annotation{{
		Key:     Prefix + "floating-network-id",
		Value:   text(&v.networks.FloatingNetworkID, "an ID").orEmpty(),
		Default: fromKey + ", else the one that the VIP is routed to",
		Meaning: "The external network from which a new floating IP is allocated.",
	}, {
		Key:     Prefix + "floating-subnet-id",
		Value:   text(&v.networks.FloatingSubnetID, "an ID"),
		Default: fromKey,
		Meaning: "The external subnet from which a new floating IP is allocated.",
	}, {
		Key:     Prefix + "floating-subnet",
		Value:   text(&v.networks.FloatingSubnet, "a glob, or ~ and a regular expression; ! in front negates"),
		Default: fromKey,
		Meaning: "Chooses the subnet of a new floating IP by a pattern, which must match its whole name.",
	}, {
		Key:     Prefix + "floating-subnet-tags",
		Value:   text(&v.networks.FloatingSubnetTags, "a,b (any), &a,b (all), !a,b (not all) or !&a,b (none)"),
		Default: fromKey,
		Meaning: "Chooses the subnet of a new floating IP by its tags.",
	}, {
		Key:     keepAnnotation,
		Value:   boolean(&v.keep),
		Default: "`false`",
		Meaning: "[Keeps the floating IP](../guides/keep-or-move-a-floating-ip.md) in the project when the " +
			"Service no longer needs it.",
	}, {
		Key:     Prefix + "flavor-id",
		Value:   text(&v.flavorID, "an ID").orEmpty(),
		Default: fromKey,
		Meaning: "The Octavia flavor of the load balancer. It is fixed at creation.",
	}, {
		Key:     Prefix + "availability-zone",
		Value:   text(&v.zone, "a name").orEmpty(),
		Default: fromKey,
		Meaning: "The Octavia availability zone of the load balancer. It is fixed at creation.",
	}, {
		Key:     Prefix + "hostname",
		Value:   hostname(&v.hostname),
		Meaning: "The Service's status shows this name in place of the address. cleat creates no DNS record.",
	}, {
		Key:     ApplyHeldAnnotation,
		Value:   boolean(&v.applyHeld),
		Default: "`false`",
		Meaning: "Applies the [changes that were held back](differences.md#held-changes) when cleat took " +
			"the load balancer over. It also lets cleat adopt a load balancer none of whose members is a " +
			"Node of this cluster.",
	}}
}

func declareTraffic(v *annotationValues) []Annotation {
	return []Annotation{{
		Key:     rangesAnnotation,
		Value:   text(&v.sourceRanges, "CIDRs, separated by commas").upTo(maxRangesBytes),
		Default: "everyone",
		Meaning: "The clients that may connect. It counts only if `spec.loadBalancerSourceRanges` is empty.",
	}, {
		Key:     selectorAnnotation,
		Value:   text(&v.selector, "KEY=VALUE or KEY, separated by commas").orEmpty().upTo(maxSelectorBytes),
		Default: fromKey,
		Meaning: "Only the Nodes with all these labels get traffic from the load balancer.",
	}, {
		Key:     MethodAnnotation,
		Value:   choice(&v.method, "ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT"),
		Default: fromKey,
		Meaning: "The algorithm that spreads connections over the Nodes.",
	}, {
		Key:     Prefix + "connection-limit",
		Value:   integer(&v.connectionLimit, -1, math.MaxInt32),
		Default: "-1, for no limit",
		Meaning: "How many connections each port accepts at the same time.",
	}, {
		Key:     Prefix + "timeout-client-data",
		Value:   duration(&v.timeouts.ClientData),
		Default: "50000",
		Meaning: "The idle timeout on the client's side of a TCP connection, in milliseconds.",
	}, {
		Key:     Prefix + "timeout-member-data",
		Value:   duration(&v.timeouts.MemberData),
		Default: "50000",
		Meaning: "The idle timeout on the Node's side of a TCP connection, in milliseconds.",
	}, {
		Key:     Prefix + "timeout-member-connect",
		Value:   duration(&v.timeouts.MemberConnect),
		Default: "5000",
		Meaning: "The timeout for opening a TCP connection to a Node, in milliseconds.",
	}, {
		Key:     Prefix + "timeout-tcp-inspect",
		Value:   duration(&v.timeouts.TCPInspect),
		Default: "0",
		Meaning: "How long a TCP port waits for more packets in order to inspect their content, in milliseconds.",
	}, {
		Key:     Prefix + "proxy-protocol",
		Value:   choice(&v.proxyProtocol, "true", "v1", "v2", "false"),
		Default: "`false`",
		Meaning: "Tells the pods the client's IP address with the PROXY protocol, on all TCP ports. `true` means " +
			"`v1`. The Service's status then has `ipMode: Proxy`.",
	}, {
		Key:     Prefix + "x-forwarded-for",
		Value:   boolean(&v.forwardedFor),
		Default: "`false`",
		Meaning: "Treats all TCP ports as HTTP, and adds the header `X-Forwarded-For` with the client's IP " +
			"address. It cannot be combined with `proxy-protocol`.",
	}, {
		Key:     TLSAnnotation,
		Value:   text(&v.tlsRef, "a Barbican container or secret reference").orEmpty(),
		Default: fromKey,
		Meaning: "[Terminates TLS](../guides/terminate-tls.md) with this certificate, on all TCP ports.",
	}}
}

func declareMonitor(v *annotationValues) []Annotation {
	const maxRetries = 10 // Octavia takes no more
	return []Annotation{{
		Key:     MonitorAnnotation,
		Value:   boolean(&v.monitor.Enabled),
		Default: "`true` for `externalTrafficPolicy: Local`, else `create-monitor` in cloud.conf",
		Meaning: "Adds a health monitor, which keeps traffic away from Nodes that fail its checks.",
	}, {
		Key:     Prefix + "health-monitor-delay",
		Value:   duration(&v.monitor.Delay),
		Default: "`monitor-delay` in cloud.conf",
		Meaning: "The time between health checks, in seconds.",
	}, {
		Key:     Prefix + "health-monitor-timeout",
		Value:   duration(&v.monitor.Timeout),
		Default: "`monitor-timeout` in cloud.conf",
		Meaning: "How long a health check waits for its answer, in seconds.",
	}, {
		Key:     Prefix + "health-monitor-max-retries",
		Value:   integer(&v.monitor.MaxRetries, 1, maxRetries),
		Default: "`monitor-max-retries` in cloud.conf",
		Meaning: "How many health checks a Node must pass before it gets traffic again.",
	}, {
		Key:     Prefix + "health-monitor-max-retries-down",
		Value:   integer(&v.monitor.MaxRetriesDown, 1, maxRetries),
		Default: "`monitor-max-retries-down` in cloud.conf",
		Meaning: "How many health checks a Node must fail before it gets no more traffic.",
	}}
}
