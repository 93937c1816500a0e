package machineset

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
)

// InError is the reason for which a machine with a failed server is outdated.
const InError = "its server is in ERROR"

// securityGroupsSetting is the key in state.Inputs.Settings of the user's own security groups.
const securityGroupsSetting = "securityGroups"

// Outdated is a machine that a rolling update would replace.
type Outdated struct {
	Name    string    `json:"name"`
	Group   string    `json:"group"`
	Role    spec.Role `json:"role"`
	Reasons []string  `json:"reasons"`
}

// whyOutdated returns the reasons for which a rolling update would replace a machine, if there are any.
func (p *planner) whyOutdated(g spec.Group, m state.Machine) []string {
	reasons := differences(m, g, p.inputs(g, p.in.Spec.KubernetesVersion))
	if p.in.Resources[m.Name].ServerStatus == StatusError && m.Stage != state.Planned {
		reasons = append(reasons, InError)
	}
	if m.Inputs.Unknown {
		reasons = append(reasons, "the state does not say what it was made from")
	}
	if m.Forced {
		reasons = append(reasons, "--force")
	}
	return reasons
}

// inputsForNew returns what a server of a group is to be made from if it is created now.
func (p *planner) inputsForNew(g spec.Group, isReplacement bool) state.Inputs {
	return p.inputs(g, p.versionForNew(g.Role, isReplacement))
}

// inputs returns what the spec would make a server of a group from, at a version of Kubernetes.
func (p *planner) inputs(g spec.Group, kubernetesVersion string) state.Inputs {
	inputs := state.Inputs{
		KubernetesVersion: kubernetesVersion,
		Image:             g.Image,
		ImageID:           p.in.ImageIDs[g.Name],
		Flavor:            g.Flavor,
		FlavorID:          p.in.FlavorIDs[g.Name],
		RootVolume:        g.RootVolume,
	}

	p.hashSetting(&inputs, "bootstrap", p.in.Spec.Bootstrap)
	p.hashSetting(&inputs, "ssh.publicKey", strings.TrimSpace(p.in.Spec.SSH.PublicKey))
	p.hashSetting(&inputs, "labels", g.Labels)
	p.hashSetting(&inputs, "taints", g.Taints)
	p.hashSetting(&inputs, securityGroupsSetting, g.SecurityGroups)
	p.hashSetting(&inputs, "placement", g.Placement)
	if g.Role == spec.ControlPlane {
		p.hashSetting(&inputs, "api.extraNames", p.in.Spec.API.ExtraNames)
		inputs.EtcdVersion = p.etcdVersionFor(kubernetesVersion)
	}
	return inputs
}

// hashSetting stores the hash of a field of the spec in a machine's inputs. An empty field gets no hash, so that a
// field which a later cleat adds outdates no server. The names and the hashes are part of the stored state.
func (p *planner) hashSetting(inputs *state.Inputs, field string, value any) {
	text, _ := json.Marshal(value) // The spec is plain data, which always encodes.
	if slices.Contains([]string{`""`, "null", "[]", "{}"}, string(text)) {
		return
	}

	// The seed keeps a proxy's password from being guessed from its hash.
	sum := sha256.Sum256(append(text, p.in.Seed...))
	if inputs.Settings == nil {
		inputs.Settings = map[string]string{}
	}
	inputs.Settings[field] = hex.EncodeToString(sum[:6])
}

// differences says how a machine is known to differ from one that is made from want.
func differences(m state.Machine, g spec.Group, want state.Inputs) []string {
	have := m.Inputs
	if have.Unknown {
		return nil
	}

	var reasons []string
	if have.KubernetesVersion != want.KubernetesVersion {
		reasons = append(reasons, fmt.Sprintf("Kubernetes %s → %s", have.KubernetesVersion, want.KubernetesVersion))
	}
	if have.ImageID != want.ImageID {
		reasons = append(reasons, describeOtherID("image", have.Image, want.Image, want.ImageID)...)
	}
	if have.FlavorID != want.FlavorID {
		reasons = append(reasons, describeOtherID("flavor", have.Flavor, want.Flavor, want.FlavorID)...)
	}
	if have.EtcdVersion != want.EtcdVersion {
		reasons = append(reasons, "etcdVersion changed")
	}
	if have.RootVolume != want.RootVolume {
		reasons = append(reasons, "rootVolume changed")
	}
	if len(g.Zones) > 0 && !slices.Contains(g.Zones, m.Zone) {
		reasons = append(reasons, fmt.Sprintf("zone %q is not the group's", m.Zone))
	}
	return append(reasons, changedSettings(have.Settings, want.Settings)...)
}

// describeOtherID says why an image or a flavor has another ID than the one that a machine was made from.
// If the name is the same and the cloud has merely withdrawn it, that is no reason to replace the machine.
func describeOtherID(what, oldName, newName, newID string) []string {
	switch {
	case oldName != newName:
		return []string{fmt.Sprintf("%s %s → %s", what, oldName, newName)}
	case newID != "":
		return []string{fmt.Sprintf("%s %s is now %s", what, newName, newID)}
	default:
		return nil
	}
}

func changedSettings(have, want map[string]string) []string {
	fields := slices.AppendSeq(slices.Collect(maps.Keys(have)), maps.Keys(want))
	slices.Sort(fields)

	var reasons []string
	for _, field := range slices.Compact(fields) {
		if have[field] != want[field] {
			reasons = append(reasons, field+" changed")
		}
	}
	return reasons
}
