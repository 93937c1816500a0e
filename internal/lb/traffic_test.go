package lb

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"cleat/internal/lb/model"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/sim"
)

const (
	onOVN         = "lb-provider = ovn\n"
	forwardedHTTP = "x-forwarded-for=true"
)

// placePods puts a Service's pods on Nodes.
// A name that ends in ~ stands for a pod that is terminating, and still answers.
func (s *simCluster) placePods(service *corev1.Service, nodes ...string) {
	slice := &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{}}}
	for _, node := range nodes {
		name, terminating := strings.CutSuffix(node, "~")
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			NodeName: &name,
			Conditions: discoveryv1.EndpointConditions{
				Ready: new(!terminating), Serving: new(true), Terminating: &terminating,
			},
		})
	}

	if s.pods == nil {
		s.pods = map[string][]*discoveryv1.EndpointSlice{}
	}
	s.pods[service.Name] = []*discoveryv1.EndpointSlice{slice}
}

// backends names the Nodes that get the new connections to a port.
func (s *simCluster) backends(loadBalancerID string, port corev1.ServicePort) string {
	b := s.LoadBalancer(loadBalancerID)
	var names []string
	for _, l := range b.Listeners {
		if l.ProtocolPort != int(port.Port) || (l.Protocol == "UDP") != (port.Protocol == corev1.ProtocolUDP) {
			continue
		}
		for _, backend := range b.Backends(l) {
			address := netip.MustParseAddrPort(backend).Addr()
			i := slices.IndexFunc(s.nodes, func(node model.Node) bool { return slices.Contains(node.Addresses, address) })
			names = append(names, s.nodes[i].Name)
		}
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), " ")
}

func (s *simCluster) wantBackends(service *corev1.Service, want string) {
	s.Helper()
	for _, port := range service.Spec.Ports {
		if got := s.backends(service.Annotations[lbservice.IDAnnotation], port); got != want {
			s.Errorf("port %d/%s reaches %q, want %q:\n%s", port.Port, port.Protocol, got, want, s.view(service))
		}
	}
}

// watchBackends returns the backends that a port had, each second, while do ran.
func (s *simCluster) watchBackends(service *corev1.Service, port corev1.ServicePort, do func()) (seen []string) {
	id, done := service.Annotations[lbservice.IDAnnotation], make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for tick := time.Tick(time.Second); ; {
			select {
			case <-done:
				return
			case <-tick:
				seen = append(seen, s.backends(id, port))
			}
		}
	})

	defer watcher.Wait()
	defer close(done)
	do()
	return seen
}

// forEachProvider gives run a Service with a TCP and a UDP port.
func forEachProvider(t *testing.T, run func(s *simCluster, web *corev1.Service)) {
	for name, settings := range map[string]string{"amphora": "", "ovn": onOVN} {
		t.Run(name, func(t *testing.T) {
			simulate(t, sim.Options{}, settings, func(s *simCluster) {
				web := s.service("web")
				web.Spec.Ports = append(web.Spec.Ports, udp(53))
				run(s, web)
			})
		})
	}
}

func TestWithLocalOnlyNodesWithAReadyPodGetTraffic(t *testing.T) {
	forEachProvider(t, func(s *simCluster, web *corev1.Service) {
		makeLocal(web)
		s.placePods(web, "node-1")
		s.converge(web)
		s.wantBackends(web, "node-1")
		s.wantNoNotices()

		s.addNodes(1)
		s.converge(web)
		s.wantBackends(web, "node-1")

		for _, step := range []struct {
			pods []string
			want string
		}{
			{[]string{"node-1~"}, "node-1"},
			{[]string{"node-1~", "node-2"}, "node-2"},
			{[]string{"node-0", "node-2"}, "node-0 node-2"},
		} {
			s.placePods(web, step.pods...)
			seen := s.watchBackends(web, udp(53), func() { s.converge(web) })
			s.wantBackends(web, step.want)
			if slices.Contains(seen, "") {
				s.Errorf("on the way to %q the port reached nobody: %q", step.want, seen)
			}
		}
	})
}

func TestWithoutAnyPodNodesJoinOnlyWhereAMonitorFindsTheNextOne(t *testing.T) {
	forEachProvider(t, func(s *simCluster, web *corev1.Service) {
		want := func(onTCP, onUDP string) {
			s.Helper()
			s.converge(web)
			if s.settings != onOVN {
				onUDP = onTCP
			}
			id := s.loadBalancerOf(web).ID
			if got := [2]string{s.backends(id, tcp(80)), s.backends(id, udp(53))}; got != [2]string{onTCP, onUDP} {
				s.Errorf("TCP and UDP reach %q, want %q and %q", got, onTCP, onUDP)
			}
		}
		s.addNodes(1)
		makeLocal(web)
		s.placePods(web, "node-2")
		want("node-2", "node-2")

		s.placePods(web)
		want("node-0 node-1 node-2", "node-2")
		s.nodes = s.nodes[:2]
		want("node-0 node-1", "node-0 node-1")

		s.addNodes(1)
		s.podsErr = errors.New("the controller may not read EndpointSlices")
		want("node-0 node-1 node-3", "node-0 node-1 node-3")
	})
}

func TestARenamedPortKeepsItsMembersUntilTheEndpointSlicesFollow(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		makeLocal(web)
		s.placePods(web, "node-1")
		s.converge(web)

		web.Spec.Ports[0].Name = "http"
		s.wantWrites(s.converge(web))

		unnamed := s.pods["web"]
		s.placePods(web, "node-0")
		s.pods["web"][0].Ports[0].Name = new("http")
		s.pods["web"] = append(s.pods["web"], unnamed...)
		s.converge(web)
		s.wantBackends(web, "node-0")
	})
}

func TestAChangeToLocalTakesNodesWithoutAPodOutBeforeAnyMonitorIsMade(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		web.Spec.Ports = append(web.Spec.Ports, tcp(443))
		s.placePods(web, "node-1")
		s.converge(web)
		before := s.view(web)

		makeLocal(web)
		s.wantWrites(s.converge(web), "PUT members", "PUT members", "POST healthmonitors", "POST healthmonitors")
		s.wantBackends(web, "node-1")

		// The health check node port closes with this edit, so no monitor may wait for another port's members.
		web.Spec.ExternalTrafficPolicy, web.Spec.HealthCheckNodePort = "", 0
		s.wantWrites(s.converge(web), "DELETE healthmonitors", "DELETE healthmonitors", "PUT members", "PUT members")
		s.wantBackends(web, "node-0 node-1")
		if s.view(web) != before {
			s.Errorf("the way back ended in:\n%s", s.view(web))
		}
	})
}

func TestAnAmphoraFindsAPodThatMovesWhileTheControllerIsDown(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		makeLocal(web)
		s.placePods(web, "node-0")
		s.converge(web)

		members := s.loadBalancerOf(web).Pools[0].Members
		if members[1].Name != "cleat.v1.standby=node-1" {
			s.Errorf("the Node without a pod is the member %q", members[1].Name)
		}
		s.SetOperatingStatus(members[0].ID, "ERROR")
		s.wantBackends(web, "node-1")
	})
}

func TestALeavingNodeServesUntilItsOnlyPodHasMoved(t *testing.T) {
	forEachProvider(t, func(s *simCluster, web *corev1.Service) {
		makeLocal(web)
		s.placePods(web, "node-0")
		s.converge(web)

		s.nodes[0].Leaving = true
		s.wantWrites(s.converge(web))

		s.placePods(web, "node-0~", "node-1")
		s.converge(web)
		s.wantBackends(web, "node-1")

		time.Sleep(drainTime)
		s.converge(web)
		s.wantView(web, "53/UDP members on [<nodes>]", "!80/TCP members [node-0", "!53/UDP members [node-0")
	})
}

func TestWithoutTheRightToReadEndpointsAllNodesServeAndAnEventSaysWhatIsLost(t *testing.T) {
	simulate(t, sim.Options{}, onOVN, func(s *simCluster) {
		s.podsErr = errors.New("the controller may not read EndpointSlices")
		web := s.service("web")
		makeLocal(web)
		s.converge(web)
		s.wantNoNotices() // the monitor of a TCP port finds the pods

		web.Spec.Ports = append(web.Spec.Ports, udp(53))
		s.converge(web)
		s.wantBackends(web, "node-0 node-1")
		s.wantNotice(reasonEndpointsUnknown, "list and watch endpointslices")
	})
}

func TestATakeoverKeepsMembersWithoutAPodButAddsNone(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.addExisting(existingLB{})
		makeLocal(web)
		s.placePods(web, "node-1")
		s.wantWrites(s.converge(web), "PUT loadbalancers")

		s.addNodes(1)
		s.converge(web)
		s.wantBackends(web, "node-0 node-1")

		s.annotate(web, "apply-held-changes=true")
		s.converge(web)
		s.wantBackends(web, "node-1")
	})
}

func TestLocalPolicyGetsAMonitor(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		makeLocal(web)
		s.converge(web)
		s.wantView(web, "80/TCP monitor HTTP/healthz", "80/TCP members [node-0:30080?32000 node-1:30080?32000]")

		web.Spec.ExternalTrafficPolicy, web.Spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyCluster, 0
		s.wantWrites(s.converge(web), "DELETE healthmonitors", "PUT members")
		s.wantView(web, "80/TCP no monitor", "80/TCP members [node-0:30080 node-1:30080]")
	})
}
