package node

import (
	"testing"
	"time"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestAnEmptyListOfPortsDoesNotConfirmNovasDenial(t *testing.T) {
	runSim(t, "", sim.Options{}, "", func(_ *testing.T, s *rig) {
		nodes, _ := s.addKnown(2)
		s.sim.SetHook(simtest.Always(func(r sim.Request) bool { return r.Service != sim.Keystone }, sim.Fault{Deny: true}))
		s.wantKept(5*time.Minute, nodes...)
		s.wantEvent(reasonKept, "lists no port at all")
	})
}

func TestAnEmptyListOfPortsTakesNoAddressFromANode(t *testing.T) {
	runSim(t, "", sim.Options{}, "", func(t *testing.T, s *rig) {
		nodes, _ := s.addKnown(1)
		s.metadata(nodes[0])
		s.sim.SetHook(simtest.Always(simtest.Match(sim.Neutron, "", "/ports"), sim.Fault{EmptyList: true}))
		if got, err := s.InstanceMetadata(t.Context(), nodes[0]); err == nil {
			t.Errorf("got %v from Nova alone, which does not know the subports of trunks", got.NodeAddresses)
		}
		s.sim.SetHook(nil)
		s.metadata(nodes[0])
	})
}
