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
	"cleat/internal/diff"
)

// InError is the reason for which a machine with a failed server is outdated.
const InError = "its server is in ERROR"

// The keys in state.Inputs.Settings that have rules of their own.
const (
	securityGroupsSetting = "securityGroups"
	sshKeySetting         = "ssh.publicKey"
	labelsSetting         = "labels"
	taintsSetting         = "taints"
)

// The fields of a machine's differences that have a wording of their own.
const (
	versionField = "kubernetesVersion"
	zoneField    = "zone"
)

// Outdated is a machine that a rolling update would replace.
type Outdated struct {
	Name    string    `json:"name"`
	Group   string    `json:"group"`
	Role    spec.Role `json:"role"`
	Reasons []string  `json:"reasons"`
	// Diff has what the server was made from, and what its successor would be. The Reasons say the same in words.
	Diff diff.Fields `json:"diff,omitempty"`
}

// whyOutdated returns the reasons for which a rolling update would replace a machine, if there are any.
func (p *planner) whyOutdated(g spec.Group, m state.Machine) []string {
	var reasons []string
	for _, field := range p.differencesFromSpec(g, m) {
		reasons = append(reasons, reasonOf(field))
	}
	reasons = append(reasons, p.missingProtections(m)...)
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

func (p *planner) differencesFromSpec(g spec.Group, m state.Machine) diff.Fields {
	return differences(m, g, p.inputs(g, p.in.Spec.KubernetesVersion))
}

// reasonOf words a difference as a reason to replace a machine.
func reasonOf(field diff.Field) string {
	switch {
	case field.Hidden:
		return field.Name + " changed"
	case field.Name == zoneField:
		return fmt.Sprintf("zone %q is not the group's", field.Old)
	case field.Name == versionField:
		field.Name = "Kubernetes"
	}
	return strings.Replace(field.String(), ": ", " ", 1)
}

// inputsForNew returns what a server of a group is to be made from if it is created now.
func (p *planner) inputsForNew(g spec.Group, isReplacement bool) state.Inputs {
	inputs := p.inputs(g, p.versionForNew(g.Role, isReplacement))
	p.addProtections(&inputs, g.Role)
	return inputs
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
		Baseline:          state.SecureBaseline,
	}

	p.hashSetting(&inputs, "bootstrap", p.in.Spec.Bootstrap)
	p.hashSetting(&inputs, sshKeySetting, p.in.Spec.SSH.WithoutComment())
	p.hashSetting(&inputs, labelsSetting, g.Labels)
	p.hashSetting(&inputs, taintsSetting, g.Taints)
	p.hashSetting(&inputs, securityGroupsSetting, g.SecurityGroups)
	p.hashSetting(&inputs, "placement", g.Placement)
	p.hashSetting(&inputs, "featureGates", p.in.Spec.FeatureGates)
	p.hashSetting(&inputs, "networks", g.Networks)
	p.hashSetting(&inputs, "kubelet", g.Kubelet)
	p.hashSetting(&inputs, "files", g.Files)
	p.hashSetting(&inputs, "packages", g.Packages)
	p.hashSetting(&inputs, "commands", g.Commands)
	if g.Role == spec.ControlPlane {
		p.hashSetting(&inputs, "api.extraNames", p.in.Spec.API.ExtraNames)
		p.hashSetting(&inputs, "apiServer", p.in.Spec.APIServer)
		p.hashSetting(&inputs, "controllerManager", p.in.Spec.ControllerManager)
		p.hashSetting(&inputs, "scheduler", p.in.Spec.Scheduler)
		p.hashSetting(&inputs, "etcd", p.in.Spec.Etcd)
		p.hashSetting(&inputs, "kubeadmPatches", p.in.Spec.KubeadmPatches)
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
func differences(m state.Machine, g spec.Group, want state.Inputs) (fields diff.Fields) {
	have := m.Inputs
	if have.Unknown {
		return nil
	}

	fields.Add(versionField, have.KubernetesVersion, want.KubernetesVersion)
	fields = append(fields, otherResource("image", have.Image, have.ImageID, want.Image, want.ImageID)...)
	fields = append(fields, otherResource("flavor", have.Flavor, have.FlavorID, want.Flavor, want.FlavorID)...)
	fields.Add("etcdVersion", have.EtcdVersion, want.EtcdVersion)
	fields.Add("rootVolume.sizeGB", have.RootVolume.SizeGB, want.RootVolume.SizeGB)
	fields.Add("rootVolume.type", have.RootVolume.Type, want.RootVolume.Type)
	if len(g.Zones) > 0 && !slices.Contains(g.Zones, m.Zone) {
		fields.Add(zoneField, m.Zone, "one of "+strings.Join(g.Zones, ", "))
	}

	// Of the other settings, the state has only hashes.
	names := slices.AppendSeq(slices.Collect(maps.Keys(have.Settings)), maps.Keys(want.Settings))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if have.Settings[name] != want.Settings[name] && needsNewServer(m, name) {
			fields.AddHidden(name)
		}
	}
	return fields
}

// needsNewServer reports whether another hash of a setting is a reason to replace a machine.
func needsNewServer(m state.Machine, setting string) bool {
	switch setting {
	case labelsSetting, taintsSetting:
		// A Node takes these in place. Until there is one, the kubelet would register it with those of its user-data.
		return !m.Stage.Reached(state.Joined)
	case sshKeySetting:
		// The stored hash of an earlier baseline covers the key's comment. Such a machine is outdated anyway.
		return m.Inputs.Baseline >= state.SecureBaseline
	default:
		return true
	}
}

// otherResource compares the image or the flavor that a machine was made from with the wanted one. Another name for
// the same resource is no reason to replace the machine, nor is it that the cloud has merely withdrawn the resource.
func otherResource(what, oldName, oldID, newName, newID string) diff.Fields {
	switch {
	case oldID == newID:
		return nil
	case oldName != newName:
		return diff.Of(what, oldName, newName)
	case newID != "":
		return diff.Of(what, oldName+" ("+oldID+")", newName+" ("+newID+")")
	default:
		return nil
	}
}
