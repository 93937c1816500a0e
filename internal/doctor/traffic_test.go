package doctor

import (
	"net"
	"net/http"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/checkup"
	"cleat/internal/config"
	"cleat/internal/lb"
	"cleat/internal/lb/owner"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const noLoadBalancer = "cluster.traffic warning … no load balancer of this cluster … --cluster-id"

func (s clusterRig) addService(name string, ports ...corev1.ServicePort) *corev1.Service {
	return create(s, s.kube.Client.CoreV1().Services("default"), &corev1.Service{
		ObjectMeta: named(name), Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: ports},
	})
}

func (s clusterRig) addEndpoint(service string) {
	create(s, s.kube.Client.DiscoveryV1().EndpointSlices("default"), &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: service, Labels: map[string]string{discoveryv1.LabelServiceName: service}},
		AddressType: discoveryv1.AddressTypeIPv4, Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"10.244.1.5"}}},
	})
}

func (s clusterRig) updateStatus(service *corev1.Service) {
	_, err := s.kube.Client.CoreV1().Services("default").UpdateStatus(s.t.Context(), service, metav1.UpdateOptions{})
	ok(s.t, err)
}

// serve does for a Service what the controller does.
func (s clusterRig) serve(service *corev1.Service, conf string) {
	ctx := s.t.Context()
	settings, err := config.Load(config.Source{Path: simtest.ConfigFile(s.t, conf)})
	ok(s.t, err)
	client, err := openstack.Connect(ctx, settings, s.options.Cloud)
	ok(s.t, err)
	s.t.Cleanup(client.Close)
	nodes, err := s.kube.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	ok(s.t, err)

	s.options.Cluster.ID = "cluster-a"
	own := owner.Cluster{Name: defaultClusterName, IDs: []string{"cluster-a"}}
	manager := lb.NewManager(ctx, lb.Options{Cloud: client, Config: settings, Cluster: own})
	request := lbservice.Builder{Config: settings}.Build(service, lbservice.NewNodes(pointers(nodes.Items)))
	result, err := manager.Ensure(ctx, request.Model)
	ok(s.t, err)
	request.Publish(service, result.LoadBalancerID, result.Status)
	s.updateStatus(service)
}

func (s clusterRig) addRule(server sim.Server, fields string) string {
	return simtest.ByHand(s.t, s.Cloud, sim.Neutron, http.MethodPost, "/v2.0/security-group-rules",
		`{"security_group_rule": {"security_group_id": "`+s.Port(server.PortIDs[0]).SecurityGroups[0]+
			`", "direction": "ingress", `+fields+`}}`)
}

func (s clusterRig) testTraffic() {
	server := s.addNode("worker", sim.ServerSpec{}, nil)
	conf := s.conf + "create-monitor=true\n"
	s.serve(s.addService("web", corev1.ServicePort{Port: 80, NodePort: 30080}), conf)
	s.run(conf).finds(
		`cluster.traffic failed Service default/web … ("default") … do not admit 30080/tcp from 10.0.0.0/20 … ` +
			"--dst-port 30080 --remote-ip 10.0.0.0/20 " + s.Port(server.PortIDs[0]).SecurityGroups[0])

	s.addRule(server, `"protocol": "tcp"`)
	s.SetOperatingStatus(s.LoadBalancers()[0].Pools[0].Members[0].ID, "ERROR")
	s.run(conf).finds().says("cluster.traffic", checkup.OK, "1 Service")
	s.addEndpoint("web")
	s.run(conf).finds(
		"cluster.traffic warning Service default/web … operating status ERROR … have just changed … kube-proxy")
}

func (s clusterRig) testOpenRanges() {
	server := s.addNode("worker", sim.ServerSpec{}, nil)
	conf := s.conf + "lb-provider=ovn\nmanage-security-groups=true\n"
	service := create(s, s.kube.Client.CoreV1().Services("default"),
		&corev1.Service{ObjectMeta: named("web"), Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 80}},
			LoadBalancerSourceRanges: []string{"192.0.2.0/24"},
		}})
	s.serve(service, conf)
	s.run(conf).finds()

	bastion := simtest.ByHand(s.t, s.Cloud, sim.Neutron, http.MethodPost, "/v2.0/security-groups",
		`{"security_group": {"name": "bastion"}}`)
	s.addRule(server, `"remote_group_id": "`+bastion+`"`)
	const gap = "cluster.traffic warning Service default/web … which no Node has |  | check that those senders"
	s.run(conf).finds(gap)

	rule := s.addRule(server, `"protocol": "tcp"`)
	s.run(conf).finds(
		gap, "cluster.traffic failed Service default/web … source ranges are not enforced … rule delete "+rule)
}

func (s clusterRig) testRoutes() {
	withPods := func(pods string) func(*corev1.Node) {
		return func(n *corev1.Node) { n.Spec.PodCIDRs = []string{pods} }
	}
	server := s.addNode("a", sim.ServerSpec{}, withPods("10.244.1.0/24"))
	s.addNode("b", sim.ServerSpec{}, withPods("10.244.2.0/24"))
	conf := s.conf + "[Route]\nrouter-id=" + s.seed.RouterID + "\n"
	s.run(conf).finds("cluster.routes failed Node a and 1 more … --remote-ip 10.244.0.0/22")

	s.options.Cluster.PodRanges = []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}
	s.run(conf).finds("cluster.routes failed … --remote-ip 10.244.0.0/16")
	s.addRule(server, `"protocol": "udp", "remote_ip_prefix": "10.244.0.0/16"`)
	s.run(conf).finds("cluster.routes warning … only a part of the pods' traffic")
	s.addRule(server, `"remote_ip_prefix": "10.244.0.0/16"`)
	s.run(conf).finds()
}

// listen opens a port on the loopback interface, and hands each connection to serve.
func listen(t *testing.T, serve func(net.Conn)) (net.Listener, corev1.ServicePort) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	ok(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go serve(conn)
		}
	}()
	return listener, corev1.ServicePort{Name: "tcp", Port: int32(netip.MustParseAddrPort(listener.Addr().String()).Port())}
}

func (s clusterRig) testProbe() {
	publish := func(service *corev1.Service) {
		service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "127.0.0.1"}}
		s.updateStatus(service)
		s.addEndpoint(service.Name)
	}
	listener, silent := listen(s.t, func(conn net.Conn) {
		defer conn.Close()
		if n, _ := conn.Read(make([]byte, 1)); n > 0 {
			s.t.Error("the probe sent data")
		}
	})
	_, curt := listen(s.t, func(conn net.Conn) { conn.Close() })
	publish(s.addService("a-web", silent,
		corev1.ServicePort{Name: "udp", Port: silent.Port, Protocol: corev1.ProtocolUDP}))
	publish(s.addService("b-no-members", curt))
	s.run(s.conf).finds(noLoadBalancer, noLoadBalancer)

	s.options.Cluster.Probe = true
	const hungUp = "cluster.probe warning Service default/b-no-members … closes it at once"
	s.run(s.conf).finds(noLoadBalancer, noLoadBalancer, hungUp)
	ok(s.t, listener.Close())
	s.run(s.conf).finds(noLoadBalancer, noLoadBalancer,
		"cluster.probe failed Service default/a-web … "+listener.Addr().String()+" does not answer … refused", hungUp)
	s.run(s.conf+"internal-lb=true").finds(
		noLoadBalancer, noLoadBalancer, "cluster.probe warning Service default/a-web … the Service is internal", hungUp)
}

func TestAnObstacleThatMayPassFailsOnlyOnceItHasLasted(t *testing.T) {
	found := traffic{diagnosis: lb.Diagnosis{Obstacles: []lb.Obstacle{{MayPass: true}}, SettleTime: time.Minute}}
	for unchangedFor, want := range map[time.Duration]checkup.Status{
		time.Second: checkup.Warning, time.Hour: checkup.Failed,
	} {
		var r checkup.Result
		found.report(&r, "Service default/web", unchangedFor)
		if r.Status != want {
			t.Errorf("after %s: %s, want %s", unchangedFor, r.Status, want)
		}
	}
}

func TestAProbeOnlyWarnsIfThisMachineLacksTheFamily(t *testing.T) {
	c := &cluster{
		cloud:     &checkup.Cloud{Config: &config.Config{}},
		endpoints: func() (map[string][]*discoveryv1.EndpointSlice, error) { return nil, os.ErrPermission },
	}
	for errno, want := range map[syscall.Errno]checkup.Status{
		syscall.ENETUNREACH: checkup.Warning, syscall.EADDRNOTAVAIL: checkup.Warning, syscall.ECONNREFUSED: checkup.Failed,
	} {
		failure := &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", errno)}
		if got, _ := c.explainProbe(target{service: &corev1.Service{}, address: "[2001:db8::1]:80"}, failure); got != want {
			t.Errorf("%v: %s, want %s", errno, got, want)
		}
	}
}
