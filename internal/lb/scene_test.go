package lb

import (
	"context"
	"fmt"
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

// scene is one cluster on a simulated cloud. In settings, annotations and views, <name> stands for an ID.
type scene struct {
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
	gone      map[string]bool
	booted    *int
	// live holds the Services that have had a pass, and were not removed.
	live []*corev1.Service
	// pods holds the EndpointSlices of each Service by its name, unless podsErr is set.
	pods    map[string][]*discoveryv1.EndpointSlice
	podsErr error
	// last is the outcome of the last pass.
	last Result
}

// play gives run a cluster of two Nodes. settings continue the section [LoadBalancer].
func play(t *testing.T, options sim.Options, settings string, run func(*scene)) {
	synctest.Test(t, func(t *testing.T) {
		options.Durations = sim.LabDurations()
		cloud := sim.New(options)
		s := &scene{T: t, Cloud: cloud, ids: furnish(cloud), settings: settings, gone: map[string]bool{}, booted: new(0)}
		s.cluster = owner.Cluster{Name: "kubernetes", IDs: []string{"cluster-a"}}
		s.join(2)
		s.restart()
		run(s)
	})
}

// furnish adds a second of everything that a setting can choose.
func furnish(cloud *sim.Cloud) map[string]string {
	seed := cloud.Seed()
	ids := map[string]string{"private": seed.NetworkID, "nodes": seed.SubnetID, "nodes6": seed.SubnetV6ID, "public": seed.PublicNetworkID}
	ids["side"] = cloud.AddNetwork(sim.NetworkSpec{Name: "side"}).ID
	ids["side4"] = cloud.AddSubnet(sim.SubnetSpec{NetworkID: ids["side"], CIDR: "10.1.0.0/24", RouterID: seed.RouterID}).ID
	ids["spare"] = cloud.AddPort(sim.PortSpec{}).ID
	ids["gold"] = cloud.AddSubnet(sim.SubnetSpec{Name: "gold-1", NetworkID: ids["public"], CIDR: "203.0.113.0/24", Tags: []string{"fast", "dear"}}).ID
	ids["partner"] = cloud.AddNetwork(sim.NetworkSpec{Name: "partner", External: true}).ID
	cloud.AddSubnet(sim.SubnetSpec{NetworkID: ids["partner"], CIDR: "192.0.2.0/24"})
	router := cloud.AddRouter(sim.RouterSpec{ExternalNetworkID: ids["partner"]})
	ids["far4"] = cloud.AddSubnet(sim.SubnetSpec{NetworkID: cloud.AddNetwork(sim.NetworkSpec{}).ID, CIDR: "10.2.0.0/24", RouterID: router.ID}).ID
	ids["island4"] = cloud.AddSubnet(sim.SubnetSpec{NetworkID: cloud.AddNetwork(sim.NetworkSpec{}).ID, CIDR: "10.3.0.0/24"}).ID
	ids["large"] = cloud.AddLoadBalancerFlavor("large")
	cloud.AddLoadBalancerZone("north")
	ids["cert"] = cloud.AddContainer(sim.Secret{}).Ref(sim.BaseURL)
	ids["cert2"] = cloud.AddSecret(sim.Secret{}).Ref(sim.BaseURL)
	return ids
}

func (s *scene) expand(text string) string {
	for name, id := range s.ids {
		text = strings.ReplaceAll(text, "<"+name+">", id)
	}
	return text
}

func (s *scene) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// restart drops all that the Manager remembers, and reads the settings again.
func (s *scene) restart() {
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
func (s *scene) modelOf(service *corev1.Service) *model.LoadBalancer {
	return s.builder.Build(service, s.nodes).Model
}

// neighbour returns another cluster of the same name in the same project.
func (s *scene) neighbour() *scene {
	other := &scene{T: s.T, Cloud: s.Cloud, ids: s.ids, settings: s.settings, gone: map[string]bool{}, booted: s.booted}
	other.cluster = owner.Cluster{Name: s.cluster.Name, IDs: []string{"cluster-b"}}
	other.join(1)
	other.restart()
	return other
}

func (s *scene) join(count int) {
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
func (s *scene) service(name string, annotations ...string) *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(s.cluster.IDs[0] + "-" + name)},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{tcp(80)}},
	}
	s.annotate(service, annotations...)
	return service
}

// guest returns a Service that shares host's load balancer.
func (s *scene) guest(name string, host *corev1.Service, port int32) *corev1.Service {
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
func (s *scene) annotate(service *corev1.Service, annotations ...string) {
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
func (s *scene) pass(service *corev1.Service) error { return s.passUnder(s.Context(), service) }

func (s *scene) passUnder(ctx context.Context, service *corev1.Service) (err error) {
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
func (s *scene) converge(service *corev1.Service) sim.Requests {
	s.Helper()
	writes := s.writesOf(func() { s.check(s.pass(service)) })
	first := s.last
	s.wantNoWrites(func() { s.check(s.pass(service)) })
	s.last = first
	return writes
}

// retry runs passes as the controller would, until one succeeds.
func (s *scene) retry(pass func() error) {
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

func (s *scene) recover(service *corev1.Service) {
	s.Helper()
	s.retry(func() error { return s.pass(service) })
	s.wantNoWrites(func() { s.check(s.pass(service)) })
}

func (s *scene) tryRemove(ctx context.Context, service *corev1.Service) (err error) {
	s.gone[service.Namespace+"/"+service.Name] = true
	s.live = slices.DeleteFunc(s.live, func(other *corev1.Service) bool { return other == service })
	s.last, err = s.manager.Delete(ctx, s.modelOf(service))
	if err == nil {
		lbservice.Withdraw(service, s.last.WasGuest)
	}
	return err
}

func (s *scene) remove(service *corev1.Service) {
	s.Helper()
	s.check(s.tryRemove(s.Context(), service))
}

func (s *scene) byHand(service sim.Service, method, path, body string) string {
	s.Helper()
	time.Sleep(time.Second) // Octavia's clock counts seconds
	if service == sim.Octavia {
		path = "/v2/lbaas" + path
	} else {
		path = "/v2.0" + path
	}
	return simtest.ByHand(s, s.Cloud, service, method, path, s.expand(body))
}

func (s *scene) writesOf(do func()) sim.Requests {
	s.Helper()
	before := len(s.Requests().Writes())
	do()
	return s.Requests().Writes()[before:]
}

func (s *scene) wantNoWrites(do func()) {
	s.Helper()
	s.wantWrites(s.writesOf(do))
}

// wantWrites compares writes, each given as its method and the kind of resource.
func (s *scene) wantWrites(writes sim.Requests, want ...string) {
	s.Helper()
	var got []string
	for _, r := range writes {
		kinds := slices.DeleteFunc(strings.Split(r.Path, "/"), func(part string) bool { return len(part) > 30 })
		got = append(got, r.Method+" "+kinds[len(kinds)-1])
	}
	if !slices.Equal(got, want) {
		s.Errorf("want the writes %q, got:\n%s", want, writes)
	}
}

func (s *scene) wantError(err error, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), s.expand(part)) {
			s.Errorf("want an error with %q, got: %v", part, err)
		}
	}
}

// refuse wants a pass to fail and to write nothing.
func (s *scene) refuse(service *corev1.Service, parts ...string) {
	s.Helper()
	var err error
	s.wantNoWrites(func() { err = s.pass(service) })
	s.wantError(err, parts...)
}

func (s *scene) wantNotice(reason, part string) {
	s.Helper()
	if !slices.ContainsFunc(s.last.Notices, func(n Notice) bool { return n.Reason == reason && strings.Contains(n.Message, part) }) {
		s.Errorf("want the notice %s with %q, got %q", reason, part, s.last.Notices)
	}
}

func (s *scene) wantCounts(loadBalancers, floatingIPs, groups int) {
	s.Helper()
	got, want := [3]int{len(s.LoadBalancers()), len(s.FloatingIPs()), len(s.SecurityGroups())}, [3]int{loadBalancers, floatingIPs, groups}
	if got != want {
		s.Errorf("load balancers, floating IPs and security groups: got %v, want %v", got, want)
	}
}

func (s *scene) loadBalancerOf(service *corev1.Service) *sim.LoadBalancer {
	return new(s.LoadBalancer(service.Annotations[lbservice.IDAnnotation]))
}

func addressOf(service *corev1.Service) string {
	return service.Annotations[lbservice.AddressAnnotation]
}

func (s *scene) wantAddress(service *corev1.Service, want string) {
	s.Helper()
	if ingress := service.Status.LoadBalancer.Ingress; len(ingress) == 0 || ingress[0].IP != want {
		s.Errorf("the status is %v, want %s", ingress, want)
	}
	b := s.loadBalancerOf(service)
	if b.VIPAddress != want && !slices.ContainsFunc(s.FloatingIPs(), func(f sim.FloatingIP) bool { return f.FloatingIPAddress == want && f.PortID == b.VIPPortID }) {
		s.Errorf("%s does not lead to the load balancer", want)
	}
}
