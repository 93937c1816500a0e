package node

import (
	"net/http"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudprovider "k8s.io/cloud-provider"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestNodesFromElsewhereAreLeftAlone(t *testing.T) {
	labelled := func(node *v1.Node, key, value string) *v1.Node {
		node.Labels[key] = value
		return node
	}
	for _, node := range []*v1.Node{
		knownNode("other-region", "openstack://RegionTwo/"+unknownUUID),
		knownNode("other-provider", "aws:///eu-west-1a/i-0123"),
		labelled(knownNode("unmanaged", "openstack:///"+unknownUUID), UnmanagedLabel, "true"),
		labelled(knownNode("physical", ""), UnmanagedLabel, "true"),
	} {
		runSim(t, node.Name, sim.Options{}, "", func(t *testing.T, s *rig) {
			s.sim.AddServer(sim.ServerSpec{Name: node.Name, Status: "SHUTOFF"})
			if got := s.monitor(time.Hour, node); len(got.removed)+len(got.shutDown) > 0 {
				t.Errorf("got %v, want no verdict", got)
			}
			if diff := cmp.Diff(&cloudprovider.InstanceMetadata{}, s.metadata(node)); diff != "" {
				t.Errorf("metadata (-want +got):\n%s", diff)
			}
			node.Spec.Taints = newNode("").Spec.Taints
			if got := s.metadata(node); got != nil {
				t.Errorf("a tainted Node got %v, which would initialise it", got)
			}
			if reads := s.sim.Requests().Reads(); len(reads) > 0 {
				t.Errorf("looked the Node up:\n%v", reads)
			}
		})
	}
	for event, node := range map[string]*v1.Node{
		"region=RegionTwo": labelled(knownNode("region-label", "openstack:///"+unknownUUID),
			v1.LabelTopologyRegion, "RegionTwo"),
		"not a UUID":        knownNode("ec2-style-id", "openstack:///i-0000002a"),
		"InvalidProviderID": knownNode("bare-id", unknownUUID),
	} {
		runSim(t, node.Name, sim.Options{}, "", func(_ *testing.T, s *rig) {
			s.wantKept(time.Hour, node)
			s.wantEvent(event)
		})
	}
}

func TestNodesSurviveABriefDenialOfTheirServers(t *testing.T) {
	gateway := func(service sim.Service, body string) sim.Hook {
		return simtest.Always(simtest.Match(service, "", ""), sim.Fault{Status: http.StatusNotFound, Body: body})
	}
	for name, incident := range map[string]sim.Hook{
		"Nova itself":          novaDenies,
		"a gateway's page":     gateway(sim.Nova, "<html><h1>404 Not Found</h1></html>"),
		"a gateway's JSON":     gateway(sim.Nova, `{"message": "no Route matched with those values"}`),
		"a gateway before all": gateway("", "404 page not found"),
		"Nova, with Neutron down": func(r sim.Request) sim.Fault {
			if r.Service == sim.Neutron {
				return sim.Fault{Status: http.StatusServiceUnavailable}
			}
			return novaDenies(r)
		},
	} {
		for size, count := range map[string]int{"few": 3, "many": 20} {
			runSim(t, name+"/"+size, sim.Options{}, "", func(t *testing.T, s *rig) {
				nodes, servers := s.addKnown(count)
				for range 6 { // together longer than the grace period
					s.sim.SetHook(incident)
					s.wantKept(2*time.Minute, nodes...)
					s.sim.SetHook(nil)
					s.wantKept(time.Minute, nodes...)
				}
				s.sim.DeleteServer(servers[0].ID)
				got := s.monitor(30*time.Second, nodes...)
				if _, removed := got.removed[nodes[0].Name]; !removed || len(got.removed) != 1 {
					t.Errorf("removed %v, want only %s", got.removed, nodes[0].Name)
				}
			})
		}
	}
	runSim(t, "a gateway's page is never believed", sim.Options{}, "", func(_ *testing.T, s *rig) {
		nodes, _ := s.addKnown(1)
		s.sim.SetHook(gateway(sim.Nova, "<html>Not Found</html>"))
		s.wantKept(time.Hour, nodes...)
	})
}

func TestRemovalGrace(t *testing.T) {
	runSim(t, "a port that stays bound delays removal", sim.Options{}, "", func(t *testing.T, s *rig) {
		nodes, _ := s.addKnown(1)
		s.sim.SetHook(novaDenies)
		after, removed := s.monitor(time.Hour, nodes...).removed[nodes[0].Name]
		if !removed || after < removalGrace || after > removalGrace+30*time.Second {
			t.Errorf("removed: %v, after %v; want after %v", removed, after, removalGrace)
		}
		s.wantEvent(reasonKept, "still has its port")
	})
	runSim(t, "it starts again after the Node was Ready", sim.Options{}, "", func(_ *testing.T, s *rig) {
		nodes, _ := s.addKnown(1)
		s.sim.SetHook(novaDenies)
		for range 3 {
			nodes[0].Status.Conditions = []v1.NodeCondition{
				{Type: v1.NodeReady, Status: v1.ConditionUnknown, LastTransitionTime: metav1.Now()},
			}
			s.wantKept(6*time.Minute, nodes...)
			time.Sleep(time.Minute)
		}
	})
	runSim(t, "an old denial is not enough", sim.Options{}, "", func(t *testing.T, s *rig) {
		server := s.sim.AddServer(sim.ServerSpec{Name: "web"})
		node := knownNode("web", "openstack:///"+server.ID)
		s.sim.SetHook(novaDenies)
		if _, err := s.Find(t.Context(), node); err == nil {
			t.Fatal("found a server that Nova denies")
		}
		noPorts := sim.Fault{Status: http.StatusOK, Body: `{"ports": []}`}
		s.sim.SetHook(simtest.Always(simtest.Match(sim.Neutron, "", "/ports"), noPorts))
		s.wantKept(time.Minute, node)
	})
}

func TestAStoppedServerIsNotADeletedServer(t *testing.T) {
	for _, status := range []string{
		"SHUTOFF", "PAUSED", "SUSPENDED", "SHELVED", "SHELVED_OFFLOADED", "RESIZE", "VERIFY_RESIZE", "ERROR",
	} {
		runSim(t, status, sim.Options{}, "", func(t *testing.T, s *rig) {
			server := s.sim.AddServer(sim.ServerSpec{Name: "Web.One", Status: status})
			nodes := []*v1.Node{
				knownNode("known", "openstack:///"+server.ID),
				newNode("web-one.novalocal"),
				knownNode("web.one", ""),
			}
			got, want := s.monitor(time.Hour, nodes...), 0
			if status == "SHUTOFF" {
				want = len(nodes)
			}
			if len(got.removed) > 0 || len(got.shutDown) != want {
				t.Errorf("got %v, want none removed and %d shut down", got, want)
			}
			s.sim.SetServerStatus(server.ID, "ACTIVE")
			time.Sleep(maxAge)
			if got := s.monitor(time.Minute, nodes...); len(got.shutDown) > 0 {
				t.Errorf("still shut down: %v", got.shutDown)
			}
		})
	}
	runSim(t, "no provider ID and no server", sim.Options{}, "", func(_ *testing.T, s *rig) {
		s.wantKept(time.Hour, newNode("web"))
		s.wantEvent(ReasonNoServer, "--provider-id")
	})
}
