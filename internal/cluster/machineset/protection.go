package machineset

import (
	"slices"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
)

// Two of an API server's protections depend on the other servers. A cluster whose servers lack state.SecureBaseline
// therefore gets them in a second round, once the first has replaced those servers.

// anyStaying reports whether a machine that has not begun to leave matches.
func (p *planner) anyStaying(match func(state.Machine) bool) bool {
	return slices.ContainsFunc(p.out.Machines, func(m state.Machine) bool {
		return !m.Stage.Reached(state.Leaving) && match(m)
	})
}

func lacksBaseline(m state.Machine) bool { return m.Inputs.Baseline < state.SecureBaseline }

// canEncryptSecrets reports whether every API server could read a Secret that another has encrypted.
func (p *planner) canEncryptSecrets() bool {
	hasBegun := p.anyStaying(func(m state.Machine) bool { return m.Inputs.EncryptsSecrets })
	return hasBegun || !p.anyStaying(func(m state.Machine) bool { return m.IsControlPlane() && lacksBaseline(m) })
}

// canVerifyKubelets reports whether every kubelet has a serving certificate of the cluster's CA.
func (p *planner) canVerifyKubelets() bool { return !p.anyStaying(lacksBaseline) }

// addProtections gives the inputs of a new server those that the cluster is ready for.
func (p *planner) addProtections(inputs *state.Inputs, role spec.Role) {
	if role == spec.ControlPlane {
		inputs.EncryptsSecrets, inputs.VerifiesKubelets = p.canEncryptSecrets(), p.canVerifyKubelets()
	}
}

// missingProtections words what a machine lacks that its successor would have.
func (p *planner) missingProtections(m state.Machine) (reasons []string) {
	switch {
	case m.Inputs.Unknown:
		return nil
	case lacksBaseline(m):
		return []string{"it lacks the secure defaults"}
	case !m.IsControlPlane():
		return nil
	}

	if !m.Inputs.EncryptsSecrets && p.canEncryptSecrets() {
		reasons = append(reasons, "it does not encrypt Secrets yet")
	}
	if !m.Inputs.VerifiesKubelets && p.canVerifyKubelets() {
		reasons = append(reasons, "it does not verify the kubelets yet")
	}
	return reasons
}
