package lb

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/config"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const (
	managedGroups = "manage-security-groups = true\n"
	drainTime     = time.Minute
)

// simCluster is one cluster on a simulated cloud. In settings, annotations and views, <name> stands for ids[name].
type simCluster struct {
	*testing.T
	*sim.Cloud
	ids      map[string]string
	cluster  owner.Cluster
	settings string
	manager  *Manager
	builder  lbservice.Builder
	// podRanges are those of --cluster-cidr.
	podRanges []netip.Prefix
	nodes     []model.Node
	// gone holds the keys of the Services that were removed.
	gone map[string]bool
	// booted counts the servers of all clusters on the cloud, so that each has a name of its own.
	booted *int
	// live holds the Services that have had a pass, and were not removed.
	live []*corev1.Service
	// pods holds the EndpointSlices of each Service by its name, unless podsErr is set.
	pods    map[string][]*discoveryv1.EndpointSlice
	podsErr error
	// last is the outcome of the last pass.
	last Result
}

// simulate gives run a cluster of two Nodes. settings continue the section [LoadBalancer].
func simulate(t *testing.T, options sim.Options, settings string, run func(*simCluster)) {
	synctest.Test(t, func(t *testing.T) {
		options.Durations = sim.LabDurations()
		cloud := sim.New(options)
		s := &simCluster{
			T:        t,
			Cloud:    cloud,
			ids:      addAlternatives(cloud),
			settings: settings,
			gone:     map[string]bool{},
			booted:   new(0),
		}
		s.cluster = owner.Cluster{Name: "kubernetes", IDs: []string{"cluster-a"}}
		s.addNodes(2)
		s.restart()
		run(s)
	})
}

// addAlternatives adds a second network, subnet, flavor and so on for settings to choose, and returns the IDs by name.
func addAlternatives(cloud *sim.Cloud) map[string]string {
	seed := cloud.Seed()
	ids := map[string]string{
		"private": seed.NetworkID,
		"nodes":   seed.SubnetID,
		"nodes6":  seed.SubnetV6ID,
		"public":  seed.PublicNetworkID,
	}
	ids["side"] = cloud.AddNetwork(sim.NetworkSpec{Name: "side"}).ID
	ids["side4"] = cloud.AddSubnet(sim.SubnetSpec{NetworkID: ids["side"], CIDR: "10.1.0.0/24", RouterID: seed.RouterID}).ID
	ids["spare"] = cloud.AddPort(sim.PortSpec{}).ID
	ids["gold"] = cloud.AddSubnet(sim.SubnetSpec{
		Name: "gold-1", NetworkID: ids["public"], CIDR: "203.0.113.0/24", Tags: []string{"fast", "dear"},
	}).ID
	ids["partner"] = cloud.AddNetwork(sim.NetworkSpec{Name: "partner", External: true}).ID
	cloud.AddSubnet(sim.SubnetSpec{NetworkID: ids["partner"], CIDR: "192.0.2.0/24"})
	router := cloud.AddRouter(sim.RouterSpec{ExternalNetworkID: ids["partner"]})
	ids["far4"] = cloud.AddSubnet(sim.SubnetSpec{
		NetworkID: cloud.AddNetwork(sim.NetworkSpec{}).ID, CIDR: "10.2.0.0/24", RouterID: router.ID,
	}).ID
	ids["island4"] = cloud.AddSubnet(sim.SubnetSpec{
		NetworkID: cloud.AddNetwork(sim.NetworkSpec{}).ID, CIDR: "10.3.0.0/24",
	}).ID
	ids["large"] = cloud.AddLoadBalancerFlavor("large")
	cloud.AddLoadBalancerZone("north")
	ids["cert"] = cloud.AddContainer(sim.Secret{}).Ref(sim.BaseURL)
	ids["cert2"] = cloud.AddSecret(sim.Secret{}).Ref(sim.BaseURL)
	return ids
}

// expand replaces each <name> by its ID.
func (s *simCluster) expand(text string) string {
	for name, id := range s.ids {
		text = strings.ReplaceAll(text, "<"+name+">", id)
	}
	return text
}

func (s *simCluster) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// restart drops all that the Manager remembers, and reads the settings again.
func (s *simCluster) restart() {
	login, _, _ := strings.Cut(s.CloudConf(sim.BaseURL), "[LoadBalancer]")
	settings, err := config.Load(config.Source{Path: simtest.ConfigFile(s, login+"[LoadBalancer]\n"+s.expand(s.settings))})
	s.check(err)
	client, err := openstack.Connect(s.Context(), settings, openstack.Options{Transport: s.Cloud})
	s.check(err)
	s.Cleanup(client.Close)
	s.manager = NewManager(s.Context(), Options{
		Cloud: client, Config: settings, Cluster: s.cluster, PodRanges: s.podRanges, DrainTime: drainTime,
		Directory: lbservice.Directory{
			All:   func() []*corev1.Service { return s.live },
			Wants: func(key string) bool { return !s.gone[key] },
		},
	})
	s.builder = lbservice.Builder{
		Config: settings,
		EndpointSlices: func(service *corev1.Service) ([]*discoveryv1.EndpointSlice, error) {
			return s.pods[service.Name], s.podsErr
		},
	}
}

// modelOf returns what a Service asks for, with the cluster's present Nodes and pods.
func (s *simCluster) modelOf(service *corev1.Service) *model.LoadBalancer {
	return s.builder.Build(service, s.nodes).Model
}

// otherCluster returns another cluster of the same name in the same project.
func (s *simCluster) otherCluster() *simCluster {
	other := &simCluster{
		T:        s.T,
		Cloud:    s.Cloud,
		ids:      s.ids,
		settings: s.settings,
		gone:     map[string]bool{},
		booted:   s.booted,
	}
	other.cluster = owner.Cluster{Name: s.cluster.Name, IDs: []string{"cluster-b"}}
	other.addNodes(1)
	other.restart()
	return other
}

// addNodes boots servers and makes them Nodes. Their label "side" is left and right in turn.
func (s *simCluster) addNodes(count int) {
	for range count {
		n := *s.booted
		*s.booted++
		server := s.AddServer(sim.ServerSpec{Name: fmt.Sprint("node-", n), Ports: []sim.PortSpec{
			{FixedIPs: []sim.FixedIP{{SubnetID: s.ids["nodes"]}, {SubnetID: s.ids["nodes6"]}}},
		}})
		s.nodes = append(s.nodes, model.Node{
			Name: server.Name, ServerID: server.ID, Labels: map[string]string{"side": []string{"left", "right"}[n%2]},
			Addresses: []netip.Addr{netip.MustParseAddr(server.FixedIPs[0]), netip.MustParseAddr(server.FixedIPs[1])},
		})
	}
}

func tcp(port int32) corev1.ServicePort {
	return corev1.ServicePort{Protocol: corev1.ProtocolTCP, Port: port, NodePort: 30000 + port}
}

func udp(port int32) corev1.ServicePort {
	return corev1.ServicePort{Protocol: corev1.ProtocolUDP, Port: port, NodePort: 31000 + port}
}

// service returns shop/NAME with port 80.
func (s *simCluster) service(name string, annotations ...string) *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(s.cluster.IDs[0] + "-" + name)},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{tcp(80)}},
	}
	s.annotate(service, annotations...)
	return service
}

// guest returns a Service that shares host's load balancer.
func (s *simCluster) guest(name string, host *corev1.Service, port int32) *corev1.Service {
	service := s.service(name, "load-balancer-id="+host.Annotations[lbservice.IDAnnotation])
	service.Spec.Ports = []corev1.ServicePort{tcp(port)}
	return service
}

func annotationKey(short string) string {
	for _, a := range lbservice.Annotations() {
		if strings.HasSuffix(a.Key, "/"+short) {
			return a.Key
		}
	}
	return lbservice.Prefix + short
}

// annotate sets each NAME=VALUE and removes each bare NAME.
func (s *simCluster) annotate(service *corev1.Service, annotations ...string) {
	for _, annotation := range annotations {
		if name, value, set := strings.Cut(annotation, "="); set {
			metav1.SetMetaDataAnnotation(&service.ObjectMeta, annotationKey(name), s.expand(value))
		} else {
			delete(service.Annotations, annotationKey(name))
		}
	}
}

const internal = "openstack-internal-load-balancer=true"

func makeLocal(service *corev1.Service) {
	service.Spec.ExternalTrafficPolicy, service.Spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyLocal, 32000
}

func makeDualStack(service *corev1.Service) {
	service.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}
}

// pass runs Ensure once, and writes the outcome to the Service as the controller does.
func (s *simCluster) pass(service *corev1.Service) error { return s.passUnder(s.Context(), service) }

func (s *simCluster) passUnder(ctx context.Context, service *corev1.Service) (err error) {
	if !slices.Contains(s.live, service) {
		s.live = append(s.live, service)
	}
	request := s.builder.Build(service, s.nodes)
	s.last, err = s.manager.Ensure(ctx, request.Model)
	if ctx.Err() == nil {
		request.Publish(service, s.last.LoadBalancerID, s.last.Status)
	}
	return err
}

// converge wants one pass to do all the work, and a further one to write nothing. It returns the writes.
func (s *simCluster) converge(service *corev1.Service) sim.Requests {
	s.Helper()
	writes := s.writesOf(func() { s.check(s.pass(service)) })
	first := s.last
	s.wantNoWrites(func() { s.check(s.pass(service)) })

	s.last = first
	return writes
}

// retry runs passes as the controller would, until one succeeds.
func (s *simCluster) retry(pass func() error) {
	s.Helper()
	var err error
	for range 30 {
		if err = pass(); err == nil {
			return
		}
		time.Sleep(retryWait)
	}
	s.Fatalf("no pass succeeds: %v", err)
}

// convergeEventually is converge for a Service whose first passes may fail.
func (s *simCluster) convergeEventually(service *corev1.Service) {
	s.Helper()
	s.retry(func() error { return s.pass(service) })
	s.wantNoWrites(func() { s.check(s.pass(service)) })
}

func (s *simCluster) tryRemove(ctx context.Context, service *corev1.Service) (err error) {
	s.gone[service.Namespace+"/"+service.Name] = true
	s.live = slices.DeleteFunc(s.live, func(other *corev1.Service) bool { return other == service })
	s.last, err = s.manager.Delete(ctx, s.modelOf(service))
	if err == nil {
		lbservice.Withdraw(service, s.last.WasGuest)
	}
	return err
}

func (s *simCluster) remove(service *corev1.Service) {
	s.Helper()
	s.check(s.tryRemove(s.Context(), service))
}

// byHand makes a request as an operator would, and returns the ID of the resource in the answer.
func (s *simCluster) byHand(service sim.Service, method, path, body string) string {
	s.Helper()
	time.Sleep(time.Second) // Octavia's clock counts seconds
	if service == sim.Octavia {
		path = "/v2/lbaas" + path
	} else {
		path = "/v2.0" + path
	}
	return simtest.ByHand(s, s.Cloud, service, method, path, s.expand(body))
}

func (s *simCluster) loadBalancerOf(service *corev1.Service) *sim.LoadBalancer {
	return new(s.LoadBalancer(service.Annotations[lbservice.IDAnnotation]))
}

func addressOf(service *corev1.Service) string {
	return service.Annotations[lbservice.AddressAnnotation]
}

// failRequests has the cloud answer a kind of request with a status, from now on.
func (s *simCluster) failRequests(service sim.Service, method, pathPart string, status int) {
	s.SetHook(simtest.Always(simtest.Match(service, method, pathPart), sim.Fault{Status: status}))
}

func (s *simCluster) disablePortSecurity(portID string) {
	s.Helper()
	s.byHand(sim.Neutron, http.MethodPut, "/ports/"+portID,
		`{"port": {"port_security_enabled": false, "security_groups": []}}`)
}
