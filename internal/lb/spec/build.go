package spec

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/config"
)

// Build reads a Service. It does not fail: what cannot be met is listed in Problems, all of it at once.
func Build(service *corev1.Service, cluster string, settings *config.Config) *Spec {
	defaults := settings.LoadBalancer
	s := &Spec{
		Names:     Names{cluster, service.Namespace, service.Name, string(service.UID)},
		Families:  service.Spec.IPFamilies,
		Placement: Placement{FlavorID: defaults.FlavorID, Zone: defaults.AvailabilityZone},
		Method:    cmp.Or(defaults.Method, "ROUND_ROBIN"), ConnectionLimit: -1,
		Affinity: service.Spec.SessionAffinity == corev1.ServiceAffinityClientIP,
		Timeouts: Timeouts{ClientData: 50000, MemberData: 50000, MemberConnect: 5000},
		Monitor: Monitor{
			Enabled: defaults.CreateMonitor, Delay: int(defaults.MonitorDelay / time.Second), Timeout: int(defaults.MonitorTimeout / time.Second),
			MaxRetries: defaults.MonitorMaxRetries, MaxRetriesDown: defaults.MonitorMaxRetriesDown,
		},
		HealthCheckPort: int(service.Spec.HealthCheckNodePort),
	}
	a := &annotated{tlsRef: defaults.DefaultTLSContainerRef, selector: defaults.NodeSelector}
	a.FloatingNetworkID = defaults.FloatingNetworkID
	s.readAnnotations(service.Annotations, a)

	if len(s.Families) == 0 {
		s.Families = []corev1.IPFamily{corev1.IPv4Protocol}
	}
	s.Internal = s.Internal || defaults.Internal
	s.Monitor.Advised = service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal && !s.Given[MonitorAnnotation]
	var err error
	if s.Selector, err = parseSelector(a.selector); err != nil {
		s.problem("node-selector %q: %w", a.selector, err)
	}
	s.place(a, settings)
	s.readAddresses(service)
	s.readSourceRanges(service.Spec.LoadBalancerSourceRanges, a.ranges)
	s.readPorts(service.Spec.Ports, a)
	return s
}

func (s *Spec) problem(format string, args ...any) {
	s.Problems = append(s.Problems, fmt.Errorf(format, args...))
}

func (s *Spec) readAnnotations(annotations map[string]string, a *annotated) {
	s.Given = map[string]bool{}
	var known []string
	for _, declared := range declare(s, a) {
		known = append(known, strings.TrimPrefix(declared.Key, Prefix))
		value, ok := annotations[declared.Key]
		if !ok || value == "" && !declared.EmptyCounts {
			continue
		}
		s.Given[declared.Key] = true
		if !declared.parse(value) {
			s.problem("annotation %s is %q: use %s", declared.Key, Cut(value, 80), declared.Accepts)
			s.Floating.Keep = s.Floating.Keep || declared.Key == keepAnnotation // in doubt, the address stays
		}
	}
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if name, ours := strings.CutPrefix(key, Prefix); ours && !slices.Contains(known, name) {
			message := fmt.Sprintf("annotation %s is not known and has no effect", key)
			if near := config.Nearest(name, known); near != "" {
				message += fmt.Sprintf("; did you mean %q?", near)
			}
			s.Unknown = append(s.Unknown, message)
		}
	}
}

// place resolves each setting from the class, the annotations and the configuration.
func (s *Spec) place(a *annotated, settings *config.Config) {
	class, ok := settings.Classes[a.class]
	if !ok && a.class != "" {
		s.problem("annotation %sclass is %q, but the configuration has only the [LoadBalancerClass] sections %q",
			Prefix, a.class, slices.Sorted(maps.Keys(settings.Classes)))
	}
	own, defaults := a.LoadBalancerClass, settings.LoadBalancer.LoadBalancerClass
	first, second := class, own
	if s.Internal {
		first, second = own, class
	}
	s.Placement.SubnetID = cmp.Or(first.SubnetID, second.SubnetID, defaults.SubnetID)
	s.Placement.NetworkID = cmp.Or(first.NetworkID, second.NetworkID, defaults.NetworkID)
	s.Placement.MemberSubnetID = cmp.Or(own.MemberSubnetID, class.MemberSubnetID, defaults.MemberSubnetID,
		defaults.SubnetID, own.SubnetID, class.SubnetID)

	s.Floating.NetworkID = cmp.Or(class.FloatingNetworkID, own.FloatingNetworkID)
	for _, source := range []config.LoadBalancerClass{class, own, defaults} {
		if s.Floating.SubnetID = source.FloatingSubnetID; s.Floating.SubnetID != "" {
			return
		}
		var err error
		if s.Floating.Subnets, err = NewSubnetFilter(source.FloatingSubnet, source.FloatingSubnetTags); err != nil {
			s.problem("floating-subnet %q is neither a glob nor ~ and a regular expression: %w", source.FloatingSubnet, err)
		}
		if err != nil || s.Floating.Subnets.InUse() {
			return
		}
	}
}

func (s *Spec) readAddresses(service *corev1.Service) {
	s.HasStatus = len(service.Status.LoadBalancer.Ingress) > 0
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if address, err := netip.ParseAddr(ingress.IP); err == nil {
			s.Published = append(s.Published, address)
		}
	}
	requested := service.Spec.LoadBalancerIP
	if requested == "" {
		return
	}
	var err error
	if s.RequestedIP, err = netip.ParseAddr(requested); err != nil {
		s.problem("spec.loadBalancerIP is %q: use one IP address", Cut(requested, 80))
	} else if family := FamilyOf(s.RequestedIP); !slices.Contains(s.Families, family) {
		s.problem("spec.loadBalancerIP %s is %s, but spec.ipFamilies is %v: change one of them", requested, family, s.Families)
	}
}

func (s *Spec) readSourceRanges(field []string, annotation string) {
	source := "spec.loadBalancerSourceRanges"
	if len(field) == 0 {
		source = "annotation " + rangesAnnotation
		field = strings.FieldsFunc(annotation, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	}
	for _, item := range field {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(item))
		if err != nil {
			s.problem("%s holds %q: use CIDRs such as 192.0.2.0/24", source, Cut(item, 80))
			s.RangesBroken = true
			continue
		}
		s.SourceRanges = append(s.SourceRanges, prefix.Masked())
	}
	slices.SortFunc(s.SourceRanges, netip.Prefix.Compare)
	s.SourceRanges = slices.Compact(s.SourceRanges)
}

func (s *Spec) readPorts(ports []corev1.ServicePort, a *annotated) {
	proxy := map[string]string{"true": Proxy, "v1": Proxy, "v2": ProxyV2}[a.proxyProtocol]
	if proxy != "" && a.forwardedFor {
		s.problem("annotations %[1]sproxy-protocol and %[1]sx-forwarded-for exclude each other: remove one", Prefix)
	}
	if len(ports) == 0 {
		s.problem("the Service has no ports: add one to spec.ports")
	}
	for i, given := range ports {
		transport := cmp.Or(given.Protocol, corev1.ProtocolTCP)
		port := Port{
			Index: i, Transport: transport, Number: int(given.Port), NodePort: int(given.NodePort),
			ListenerProtocol: string(transport), PoolProtocol: string(transport),
		}
		if transport == corev1.ProtocolTCP {
			port.TLSRef, port.ForwardedFor = a.tlsRef, a.forwardedFor
			if port.TLSRef != "" {
				port.ListenerProtocol, port.PoolProtocol = TerminatedHTTPS, HTTP
			} else if port.ForwardedFor {
				port.ListenerProtocol, port.PoolProtocol = HTTP, HTTP
			}
			port.PoolProtocol = cmp.Or(proxy, port.PoolProtocol)
		}
		s.Ports = append(s.Ports, port)
	}
}
