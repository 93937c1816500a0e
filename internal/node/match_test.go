package node

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	cloudapi "k8s.io/cloud-provider/api"

	"cleat/internal/fault"
	"cleat/internal/openstack"
	"cleat/internal/sim"
)

const (
	alphaID      = "11223344-5566-4788-99aa-bbccddeeff00"
	alphaSwapped = "44332211-6655-8847-99aa-bbccddeeff00"
)

func (s *rig) addServersToMatch() {
	for i, name := range []string{"alpha", "Beta_1.example.org", "twin", "twin", "Case", "case", "Pair", "PAIR"} {
		ports := []sim.PortSpec{{FixedIPs: []sim.FixedIP{{IPAddress: fmt.Sprint("10.0.1.", i)}}}}
		spec := sim.ServerSpec{Name: name, Ports: ports}
		if i == 0 {
			spec.ID = alphaID
		}
		s.sim.AddServer(spec)
	}
	s.sim.AddPort(sim.PortSpec{FixedIPs: []sim.FixedIP{{IPAddress: "10.0.2.1"}}})
}

func TestANodeMayHaveAnyName(t *testing.T) {
	tests := []struct {
		name, node, uuid, nodeIP, statusIP string
		server                             int    // index among addServersToMatch
		reason                             string // if there is no match
	}{
		{name: "system UUID", node: "other", uuid: strings.ToUpper(alphaID)},
		{name: "swapped system UUID", node: "other", uuid: alphaSwapped},
		{name: "name", node: "alpha"},
		{name: "name, with a system UUID of something else", node: "alpha", uuid: unknownUUID},
		{name: "host name", node: "beta-1-example-org.novalocal", server: 1},
		{name: "short host name", node: "beta-1", server: 1},
		{name: "node IP", node: "other", nodeIP: "10.0.1.1,fd00::1", server: 1},
		{name: "address in the status", node: "other", statusIP: "10.0.1.1", server: 1},
		{name: "node IP beats the status", node: "other", nodeIP: "10.0.1.1", statusIP: "10.0.1.0", server: 1},
		{name: "address tells twins apart", node: "twin", nodeIP: "10.0.1.3", server: 3},
		{name: "exact name breaks a tie", node: "case", server: 5},
		{name: "address beats the exact name", node: "case", nodeIP: "10.0.1.4", server: 4},
		{name: "twins", node: "twin", reason: ReasonAmbiguous},
		{name: "twins but for case", node: "pair", reason: ReasonAmbiguous},
		{name: "UUID against name", node: "beta-1", uuid: alphaID, reason: ReasonConflict},
		{name: "UUID against name and address", node: "beta-1", uuid: alphaID, nodeIP: "10.0.1.1", reason: ReasonConflict},
		{name: "name against address", node: "alpha", nodeIP: "10.0.1.1", reason: ReasonConflict},
		{name: "nothing fits", node: "alph", uuid: unknownUUID, nodeIP: "10.0.2.1", reason: ReasonNoServer},
		{name: "nonsense", node: "other", uuid: "../flavors", nodeIP: "a&b", reason: ReasonNoServer},
	}
	for _, mode := range []string{"singly", "from a list", "with filters ignored"} {
		for _, test := range tests {
			options := sim.Options{IgnoreFilters: mode == "with filters ignored", PageSize: 3}
			runSim(t, mode+"/"+test.name, options, "", func(t *testing.T, s *rig) {
				s.addServersToMatch()
				if mode == "from a list" {
					s.expectManyNodes()
				}
				node := newNode(test.node)
				node.Status.NodeInfo.SystemUUID = test.uuid
				node.Annotations[cloudapi.AnnotationAlphaProvidedIPAddr] = test.nodeIP
				node.Status.Addresses = parseAddresses("I:" + test.statusIP)
				if test.reason != "" {
					s.wantMismatch(node, test.reason)
					return
				}
				want := "openstack:///" + s.sim.Servers()[test.server].ID
				if got := s.metadata(node).ProviderID; got != want {
					t.Errorf("got %s, want %s", got, want)
				}
			})
		}
	}
}

// wantMismatch wants the Node to get no server, and an Event that says what was tried and what to do.
func (s *rig) wantMismatch(node *v1.Node, reason string) {
	s.t.Helper()
	metadata, err := s.InstanceMetadata(s.t.Context(), node)
	if mismatch, ok := errors.AsType[*MatchError](err); !ok || mismatch.Reason != reason {
		s.t.Fatalf("got %v, %v; want %s", metadata, err, reason)
	}
	s.wantEvent("Warning "+reason, "system UUID", `name "`+node.Name, "fixed IP", "--provider-id", UnmanagedLabel)

	if problem, ok := errors.AsType[*fault.Error](err); !ok || !strings.Contains(problem.Fix, "--provider-id") {
		s.t.Errorf("%v does not carry its fix as data", err)
	}
}

func TestMatchingNeedsAllItsReads(t *testing.T) {
	for _, path := range []string{"/ports", "/servers/detail", "/servers/" + unknownUUID} {
		runSim(t, path, sim.Options{}, "", func(t *testing.T, s *rig) {
			s.addServersToMatch()
			node := newNode("alpha")
			node.Status.NodeInfo.SystemUUID = unknownUUID
			node.Status.Addresses = parseAddresses("I:10.0.1.0")
			s.sim.SetHook(down("", path))
			if server, err := s.Find(t.Context(), node); !openstack.Is(err, openstack.Unavailable) {
				t.Errorf("got %q, %v; want the failure", server.Name, err)
			}
		})
	}
	runSim(t, "a list omits the server", sim.Options{}, "", func(t *testing.T, s *rig) {
		s.addServersToMatch()
		s.expectManyNodes()
		s.sim.SetHook(func(r sim.Request) sim.Fault {
			if strings.HasSuffix(r.Path, "/detail") {
				return sim.Fault{Status: http.StatusOK, Body: `{"servers": [{"id": "` + unknownUUID + `", "name": "namesake"}]}`}
			}
			return sim.Fault{}
		})
		node := newNode("namesake")
		node.Status.NodeInfo.SystemUUID = alphaID
		_, err := s.Find(t.Context(), node)
		if mismatch, ok := errors.AsType[*MatchError](err); !ok || mismatch.Reason != ReasonConflict {
			t.Errorf("got %v, want a conflict", err)
		}
	})
}

func TestAFailedMatchIsRememberedBriefly(t *testing.T) {
	runSim(t, "until the server appears", sim.Options{}, "", func(t *testing.T, s *rig) {
		node := newNode("late")
		s.wantKept(9*time.Minute, node)
		s.wantRequests(15)
		if got := len(s.events.Events); got != 1 {
			t.Errorf("%d Events, want 1", got)
		}
		s.sim.AddServer(sim.ServerSpec{Name: "late"})
		time.Sleep(maxMismatchMemory)
		s.metadata(node)
	})
	runSim(t, "until the Node tells more", sim.Options{}, "", func(t *testing.T, s *rig) {
		node, server := newNode("other"), s.sim.AddServer(sim.ServerSpec{Name: "web"})
		if _, err := s.InstanceMetadata(t.Context(), node); err == nil {
			t.Fatal("matched without evidence")
		}
		node.Status.NodeInfo.SystemUUID = server.ID
		s.metadata(node)
	})
}

func TestADeletedNodeIsForgotten(t *testing.T) {
	runSim(t, "with its match and its warning", sim.Options{}, "", func(t *testing.T, s *rig) {
		unmatched, lost := newNode("unmatched"), knownNode("lost", "openstack:///"+unknownUUID)
		s.wantKept(time.Second, unmatched)
		if _, err := s.InstanceExists(t.Context(), lost); err != nil {
			t.Fatal(err)
		}
		sizes := func() []int {
			return []int{len(s.firstSeen.entries), len(s.matches.entries), len(s.absences.entries), len(s.warnings.entries)}
		}
		before := sizes()
		s.Forget(unmatched)
		s.Forget(lost)
		if slices.Min(before) == 0 || slices.Max(sizes()) > 0 {
			t.Errorf("the memories held %v entries, and then %v", before, sizes())
		}
	})
}

func TestMetadata(t *testing.T) {
	runSim(t, "whole", sim.Options{}, "", func(t *testing.T, s *rig) {
		server := s.sim.AddServer(sim.ServerSpec{Name: "web", Zone: "az2"})
		floating := s.sim.AddFloatingIP(sim.FloatingIPSpec{PortID: server.PortIDs[0]})
		want := &cloudprovider.InstanceMetadata{
			ProviderID: "openstack:///" + server.ID, InstanceType: "m1.small", Zone: "az2", Region: "RegionOne",
			NodeAddresses: parseAddresses("I:" + server.FixedIPs[0] + " E:" + floating.FloatingIPAddress),
		}
		if diff := cmp.Diff(want, s.metadata(newNode("web"))); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
		s.options.Regional = true
		for node, want := range map[*v1.Node]string{
			newNode("web"):                  "openstack://RegionOne/" + server.ID,
			knownNode("web", "/"+server.ID): "/" + server.ID,
		} {
			if got := s.metadata(node).ProviderID; got != want {
				t.Errorf("provider ID %q, want %q", got, want)
			}
		}
	})
	runSim(t, "flavors", sim.Options{}, "", func(t *testing.T, s *rig) {
		odd := s.sim.AddFlavor(sim.Flavor{ID: "odd", Name: "2 CPUs, 4 GB"})
		s.sim.AddServer(sim.ServerSpec{Name: "odd", FlavorID: odd.ID})
		s.sim.AddServer(sim.ServerSpec{Name: "retired", FlavorID: s.sim.AddFlavor(sim.Flavor{ID: "retired", Name: "old"}).ID})
		s.sim.DeleteFlavor("retired")
		for _, name := range []string{"odd", "retired"} {
			if got := s.metadata(newNode(name)).InstanceType; got != name {
				t.Errorf("instance type %q, want the flavor's ID %q", got, name)
			}
		}
	})
	runSim(t, "without Neutron", sim.Options{Catalog: sim.Without(sim.Neutron)}, "", func(t *testing.T, s *rig) {
		server, node := s.sim.AddServer(sim.ServerSpec{Name: "web"}), newNode("web")
		node.Status.Addresses = parseAddresses("I:" + server.FixedIPs[0])
		if diff := cmp.Diff(node.Status.Addresses, s.metadata(node).NodeAddresses); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	})
}
