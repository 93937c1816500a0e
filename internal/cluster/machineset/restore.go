package machineset

import (
	"slices"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
)

// planRestore sees to it that there is one control plane machine, which founds the control plane anew. The former ones
// are Leaving already. The others of the group can join, and the workers can change, only once the API is back.
func (p *planner) planRestore() {
	g := p.in.Spec.ControlPlane()
	want := p.inputs(g, p.in.Restore.KubernetesVersion)
	p.addProtections(&want, g.Role)

	if len(p.out.Staying(g.Name)) == 0 {
		p.add(g, "")
	}
	founder := p.machine(p.out.Staying(g.Name)[0].Name)
	founder.First = true
	if p.needsServer(*founder) {
		founder.Inputs = want
		founder.Zone = p.zoneForRestore(g, founder.Zone)
	}
	p.checkAddressIsFree()
}

// zoneForRestore prefers the zone of the volume with the backups, which many clouds attach in no other.
func (p *planner) zoneForRestore(g spec.Group, chosen string) string {
	switch {
	case p.in.Restore.Zone != "":
		return p.in.Restore.Zone
	case slices.Contains(g.Zones, chosen):
		return chosen
	default:
		return p.zoneForNew(g, "")
	}
}

// checkAddressIsFree refuses to restore beside the server whose own address is the API's. If that server is gone, its
// port can go at once, so that the new one gets the address.
func (p *planner) checkAddressIsFree() {
	if !p.in.FixedAddress {
		return
	}
	for i, m := range p.out.Machines {
		switch {
		case !m.IsControlPlane() || m.Stage != state.Leaving:
		case p.in.Resources[m.Name].HasServer:
			p.addProblem(fault.
				Errorf("server %s has the API's fixed address %s, which the new server needs", m.Name, p.in.APIAddress).
				WithFix("take a snapshot of it if its data may matter, and delete it"))
		default:
			p.out.Machines[i].Stage = state.Released
		}
	}
}
