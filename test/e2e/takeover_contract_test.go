//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// This file says what cloud-provider-openstack makes for the Nodes and Services of the takeover test.
// With CLEAT_PEER_BINARY set, the test holds it to what that program really makes.

const cleanupFinalizer = "service.kubernetes.io/load-balancer-cleanup"

// footprint is all that a cluster has in the cloud.
type footprint struct {
	LoadBalancers []loadBalancerTree
	Groups        []groupTree
	// Routes and Pairs are in the form of lab.routes.
	Routes, Pairs []string
}

func (l *lab) footprint() footprint {
	l.t.Helper()
	return footprint{
		LoadBalancers: l.loadBalancerTrees(), Groups: l.groupTrees(), Routes: l.routes(), Pairs: l.addressPairs(),
	}
}

// contract predicts a footprint.
type contract struct {
	*lab
	lbProvider string
	// machines are the Nodes' servers; the position of each gives its pod range.
	machines []server
	// ownService names the Service whose load balancer cleat made. Its members do not name the VIP's subnet,
	// and its listener has no allowed_cidrs until peerIsBack.
	ownService string
	peerIsBack bool
}

func podRangeAt(i int) string { return fmt.Sprintf("10.244.%d.0/24", i) }

func (k contract) footprintOf(services []corev1.Service) footprint {
	var f footprint
	for i, s := range k.machines {
		f.Routes = append(f.Routes, podRangeAt(i)+" via "+s.address)
	}
	f.Pairs = f.Routes
	for _, service := range services {
		f.Groups = append(f.Groups, k.group(&service))
		if service.Name != sharingService {
			f.LoadBalancers = append(f.LoadBalancers, k.loadBalancer(&service, services))
		}
	}
	return f
}

func (k contract) nameOf(service string) string {
	return "kube_service_" + k.name + "_default_" + service
}

func (k contract) loadBalancer(owner *corev1.Service, all []corev1.Service) loadBalancerTree {
	about := "Kubernetes external service default/" + owner.Name + " from cluster " + k.name
	b := loadBalancerTree{
		Name: k.nameOf(owner.Name), Description: about, Provider: k.lbProvider, Up: true, SubnetID: k.subnetID,
	}
	switch {
	case owner.Annotations[internalAnnotation] == "true":
		b.VIP = owner.Spec.LoadBalancerIP
	case owner.Spec.LoadBalancerIP != "":
		b.Floating, b.FloatingDescription = owner.Spec.LoadBalancerIP, k.reservation()
	default:
		b.FloatingDescription = "Floating IP for " + about
	}
	for _, user := range all {
		if ownerOf(user.Name) != owner.Name {
			continue
		}
		b.Tags = append(b.Tags, k.nameOf(user.Name))
		for i := range user.Spec.Ports {
			b.Listeners = append(b.Listeners, k.listener(&user, i))
		}
	}
	return b
}

func (k contract) listener(service *corev1.Service, i int) listenerTree {
	port, suffix := service.Spec.Ports[i], fmt.Sprintf("_%d_%s", i, k.nameOf(service.Name))
	listener := listenerTree{
		Name: "listener" + suffix, Protocol: string(port.Protocol), Port: port.Port, Tags: []string{k.nameOf(service.Name)},
		ConnectionLimit: numberIn(service, "connection-limit", -1),
		ClientTimeout:   numberIn(service, "timeout-client-data", 50000),
		MemberTimeout:   50000, ConnectTimeout: 5000, AllowedCIDRs: []string{"0.0.0.0/0"},
		Certificate: service.Annotations[annotationPrefix+"default-tls-container-ref"],
		Pool:        k.pool(service, port, suffix),
	}
	if ranges := service.Spec.LoadBalancerSourceRanges; len(ranges) > 0 {
		listener.AllowedCIDRs = ranges
	} else if service.Name == k.ownService && !k.peerIsBack {
		listener.AllowedCIDRs = nil
	}
	if k.lbProvider == ovn {
		listener.AllowedCIDRs, listener.Pool.Algorithm = nil, "SOURCE_IP_PORT"
	}
	if listener.Certificate != "" {
		listener.Protocol, listener.Pool.Protocol = "TERMINATED_HTTPS", "HTTP"
	}
	if isOn(service, "x-forwarded-for") {
		listener.Headers = map[string]string{"X-Forwarded-For": "true"}
	}
	return listener
}

func (k contract) pool(service *corev1.Service, port corev1.ServicePort, suffix string) poolTree {
	pool := poolTree{Name: "pool" + suffix, Protocol: string(port.Protocol), Algorithm: "ROUND_ROBIN"}
	if isOn(service, "proxy-protocol") {
		pool.Protocol = "PROXY"
	}
	if service.Spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		pool.Persistence.Type = "SOURCE_IP"
	}
	var monitorPort int32
	if isOn(service, "enable-health-monitor") {
		m := healthMonitor{
			Name: "monitor" + suffix, Type: string(port.Protocol), Delay: 5, Timeout: 3, Retries: 1, RetriesDown: 3,
		}
		if monitorPort = service.Spec.HealthCheckNodePort; monitorPort != 0 {
			m.Type, m.Method, m.Path, m.Codes = "HTTP", "GET", "/healthz", "200"
		} else if port.Protocol == corev1.ProtocolUDP {
			m.Type = "UDP-CONNECT"
		}
		pool.Monitor = m
	}
	subnetID := k.subnetID
	if service.Name == k.ownService {
		subnetID = ""
	}
	for _, s := range k.machines {
		pool.Members = append(pool.Members, poolMember{
			Name: s.name, Address: s.address, Port: port.NodePort, MonitorPort: monitorPort, SubnetID: subnetID, Weight: 1,
		})
	}
	return pool
}

func (k contract) group(service *corev1.Service) groupTree {
	group := groupTree{
		Name:        fmt.Sprintf("lb-sg-%s-default-%s", service.UID, service.Name),
		Description: fmt.Sprintf("Security Group for default/%s Service LoadBalancer in cluster %s", service.Name, k.name),
	}
	source := nodeRange
	if k.lbProvider == ovn { // members see the clients' own addresses
		source = "0.0.0.0/0"
	}
	healthCheck := corev1.ServicePort{Protocol: corev1.ProtocolTCP, NodePort: service.Spec.HealthCheckNodePort}
	for _, port := range append(slices.Clone(service.Spec.Ports), healthCheck) {
		if port.NodePort != 0 {
			group.Rules = append(group.Rules, groupRule{
				Direction: "ingress", EtherType: "IPv4", Protocol: strings.ToLower(string(port.Protocol)),
				From: source, PortMin: port.NodePort, PortMax: port.NodePort,
			})
		}
	}
	for _, s := range k.machines {
		group.PortIDs = append(group.PortIDs, s.portID)
	}
	return group
}

// node returns the Node of the machine at i, once it has its route.
func (k contract) node(i int) *corev1.Node {
	node := initialisedNode(k.machines[i], podRangeAt(i))
	for value, labels := range map[string][]string{
		labFlavor:                     {corev1.LabelInstanceTypeStable, corev1.LabelInstanceType},
		labZone:                       {corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone},
		labEnv(k.t, "OS_REGION_NAME"): {corev1.LabelTopologyRegion, corev1.LabelFailureDomainBetaRegion},
	} {
		node.Labels[labels[0]], node.Labels[labels[1]] = value, value
	}
	node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
		Type: corev1.NodeNetworkUnavailable, Status: corev1.ConditionFalse,
		Reason: "RouteCreated", Message: "RouteController created a route",
	})
	return node
}

// served returns a Service as the controller leaves it, given the cluster's load balancers.
func (k contract) served(service *corev1.Service, loadBalancers []loadBalancerTree) *corev1.Service {
	name := k.nameOf(ownerOf(service.Name))
	b := loadBalancers[slices.IndexFunc(loadBalancers, func(b loadBalancerTree) bool { return b.Name == name })]
	ingress := corev1.LoadBalancerIngress{IP: b.Floating, IPMode: new(corev1.LoadBalancerIPModeVIP)}
	if service.Annotations[internalAnnotation] == "true" {
		ingress.IP = service.Spec.LoadBalancerIP
	}
	if isOn(service, "proxy-protocol") {
		ingress.IPMode = new(corev1.LoadBalancerIPModeProxy)
	}
	served := annotate(service.DeepCopy(), "load-balancer-id", b.ID, "load-balancer-address", ingress.IP)
	served.Finalizers = []string{cleanupFinalizer}
	served.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{ingress}
	return served
}

func isOn(service *corev1.Service, annotation string) bool {
	return service.Annotations[annotationPrefix+annotation] == "true"
}

func numberIn(service *corev1.Service, annotation string, fallback int) int {
	if number, err := strconv.Atoi(service.Annotations[annotationPrefix+annotation]); err == nil {
		return number
	}
	return fallback
}
