package ingress

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/l7"
	"cleat/internal/lb/model"
	lbservice "cleat/internal/lb/service"
)

// predecessor describes the load balancer as octavia-ingress-controller builds it. If that controller comes back, it
// deletes every pool and policy that it would not have made, so all names and rules are its own, byte for byte.
func (s *site) predecessor(env frontend.Environment, timeouts *model.Timeouts) *model.Predecessor {
	layout := peerLayout{site: s, cluster: env.Cluster, pools: map[string]model.Pool{}}

	// The peer makes one of these, and does not change it when spec.tls comes or goes.
	plain := layout.listener(model.HTTP, httpPort, timeouts)
	secure := layout.listener(model.TerminatedHTTPS, httpsPort, timeouts)
	secure.Certificates = s.certificates

	predecessor := &model.Predecessor{
		Name:              fmt.Sprintf("kube_ingress_%s_%s_%s", env.ClusterName, s.ingress.Namespace, s.ingress.Name),
		Listeners:         []model.Listener{plain, secure},
		PolicyDescription: "Created by kubernetes ingress",
		Gains: "match paths by their pathType and length, serve wildcard hosts and ClusterIP Services, " +
			"send X-Forwarded-For, and open HTTP beside HTTPS",
	}
	for _, name := range slices.Sorted(maps.Keys(layout.pools)) {
		predecessor.Pools = append(predecessor.Pools, layout.pools[name])
	}
	return predecessor
}

// peerLayout collects the pools that the peer's listeners name.
type peerLayout struct {
	site    *site
	cluster frontend.Cluster
	pools   map[string]model.Pool
}

// listener leaves out the paths for which the peer has no working rule. They are served once the held changes apply.
func (l peerLayout) listener(protocol string, port int, timeouts *model.Timeouts) model.Listener {
	listener := model.Listener{Protocol: protocol, PortNumber: port, Timeouts: timeouts}
	if backend := l.site.ingress.Spec.DefaultBackend; backend != nil && backend.Service != nil {
		listener.PoolKey = l.pool(backend.Service)
	}

	conditions := map[string]bool{}
	for host, path := range pathsOf(l.site.ingress) {
		rules, err := l7.PeerRules(host, cmp.Or(path.Path, "/"), port)
		if err != nil || path.Backend.Service == nil || conditions[model.Condition(rules)] {
			continue
		}
		conditions[model.Condition(rules)] = true
		listener.Policies = append(listener.Policies,
			model.Policy{Label: l.site.label(), Rules: rules, PoolKey: l.pool(path.Backend.Service)})
	}
	return listener
}

// pool returns the key of a backend's pool, which has no members unless the Service has a node port of its own.
func (l peerLayout) pool(backend *networkingv1.IngressServiceBackend) string {
	hash := sha256.Sum256(fmt.Appendf(nil, "%s+&ServiceBackendPort{Name:%s,Number:%d,}",
		backend.Name, backend.Port.Name, backend.Port.Number))
	key := hex.EncodeToString(hash[:])
	if _, known := l.pools[key]; known {
		return key
	}

	service := types.NamespacedName{Namespace: l.site.ingress.Namespace, Name: backend.Name}
	nodePort := nodePortOf(l.cluster.Service(service), backend.Port)
	l.pools[key] = model.Pool{
		Key:       key,
		Protocol:  model.HTTP,
		Algorithm: "ROUND_ROBIN",
		OnNodes:   nodePort != 0,
		NodePort:  nodePort,
		Pods:      model.Pods{AnyReady: lbservice.AnyReady(l.cluster.EndpointSlices(service))},
	}
	return key
}

func nodePortOf(service *corev1.Service, wanted networkingv1.ServiceBackendPort) int {
	if service == nil {
		return 0
	}
	for _, port := range service.Spec.Ports {
		hasName := wanted.Name != "" && port.Name == wanted.Name
		isWanted := hasName || port.Port == wanted.Number
		if isWanted && cmp.Or(port.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP {
			return int(port.NodePort)
		}
	}
	return 0
}
