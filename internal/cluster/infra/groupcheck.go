package infra

import (
	"fmt"
	"net/netip"
	"slices"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

// What kubeadm demands of a control plane server.
const (
	controlPlaneCPUs  = 2
	controlPlaneRAMMB = 1700
)

// sizeMargin allows for addresses that compress less well than those of the trial.
const sizeMargin = 64

// checkGroup resolves a group's names. An image that has been withdrawn is no problem until a server needs it.
func (b *builder) checkGroup(g spec.Group) {
	staying := b.staying(g)
	creating := slices.ContainsFunc(staying, b.needsServer)
	image, imageErr := b.offer.image(g)
	size, sizeErr := b.offer.size(g)
	if creating || slices.ContainsFunc(staying, func(m state.Machine) bool { return !m.Inputs.Unknown && m.Inputs.Image != g.Image }) {
		b.problem(imageErr)
	}
	if creating || slices.ContainsFunc(staying, func(m state.Machine) bool { return !m.Inputs.Unknown && m.Inputs.Flavor != g.Flavor }) {
		b.problem(sizeErr)
	}
	if !creating && !slices.ContainsFunc(b.Outdated, func(o Outdated) bool { return o.Group == g.Name }) {
		return
	}
	if warning := b.offer.imageWarnings[image.ID]; warning != "" {
		b.Warnf("%s", warning)
	}
	for _, zone := range g.Zones {
		if !slices.Contains(b.offer.zones, zone) {
			b.Problems.Addf("zones has %q, which Nova does not have: %s", zone, choices(zone, b.offer.zones))
		}
	}
	if sizeErr == nil {
		b.checkFit(g, image, size)
	}
	b.checkContainerd(g, image)
	b.checkRootVolume(g)
	b.extraGroups(g)
	if !b.offer.softPolicies() && (g.Placement == "soft-anti-affinity" || g.Placement == "soft-affinity") {
		b.Problems.Addf("group %q: the placement %s needs Nova 2.15, and this is %s: choose another", g.Name, g.Placement, b.offer.nova)
	}
	// The first control plane server's user-data differs from the others'.
	for _, first := range slices.Compact([]bool{false, g.Role == spec.ControlPlane}) {
		b.checkUserData(g, first)
	}
}

func (b *builder) checkFit(g spec.Group, image openstack.Image, size openstack.FlavorDetail) {
	disk, needed := size.DiskGB, max(image.MinDiskGB, int((image.VirtualSize+1<<30-1)>>30))
	if g.RootVolume.SizeGB > 0 {
		disk = g.RootVolume.SizeGB
	}
	switch {
	case disk == 0:
		b.Problems.Addf("group %q: flavor %s has no disk: boot from a volume, by setting rootVolume.sizeGB", g.Name, size.Name)
	case disk < needed:
		b.Problems.Addf("group %q: image %s needs a disk of %d GB, but would get %d: choose a larger flavor, or set rootVolume.sizeGB", g.Name, image.Name, needed, disk)
	}
	if size.RAMMB < image.MinRAMMB {
		b.Problems.Addf("group %q: image %s needs %d MB of memory, but flavor %s has %d: choose a larger one", g.Name, image.Name, image.MinRAMMB, size.Name, size.RAMMB)
	}
	if g.Role == spec.ControlPlane && (size.VCPUs < controlPlaneCPUs || size.RAMMB < controlPlaneRAMMB) {
		b.Warnf("kubeadm refuses a control plane server with less than %d CPUs or %d MB, and flavor %s has %d and %d: choose a larger one",
			controlPlaneCPUs, controlPlaneRAMMB, size.Name, size.VCPUs, size.RAMMB)
	}
}

func (b *builder) checkRootVolume(g spec.Group) {
	switch {
	case g.RootVolume.SizeGB == 0:
	case !b.offer.cinder:
		b.Problems.Addf("group %q: rootVolume needs Cinder, which the cloud lacks: remove it", g.Name)
	case g.RootVolume.Type == "":
	case !b.offer.nova.AtLeast(2, 67):
		b.Problems.Addf("group %q: rootVolume.type needs Nova 2.67, and this is %s: remove it", g.Name, b.offer.nova)
	default:
		_, err := b.offer.volumeType(fmt.Sprintf("rootVolume.type of group %q", g.Name), g.RootVolume.Type)
		b.problem(err)
	}
}

// extraGroups returns the IDs of the user's own security groups for a group's ports.
func (b *builder) extraGroups(g spec.Group) (ids []string) {
	for _, name := range g.SecurityGroups {
		group, err := resolve(fmt.Sprintf("a security group of group %q", g.Name), name, b.groups, func(g openstack.SecurityGroup) (string, string) { return g.ID, g.Name })
		b.problem(err)
		if group.Stateless() {
			b.Problems.Addf("group %q: security group %s is stateless, and a port cannot have it beside the cluster's own, which are stateful: name a stateful one", g.Name, name)
		}
		if !slices.Contains(ids, group.ID) {
			ids = append(ids, group.ID)
		}
	}
	return ids
}

func (b *builder) checkUserData(g spec.Group, first bool) {
	long := netip.AddrFrom4([4]byte{203, 200, 113, 254})
	m := state.Machine{Name: b.spec.ShortName() + "-" + g.Name + "-10000", Address: long, First: first, Inputs: state.Inputs{KubernetesVersion: b.spec.KubernetesVersion}}
	userData, err := b.userData(g, m, state.Layout{VIP: long.Prev(), PublicAddress: long.Next(), Subnet: b.layout.Subnet})
	if b.problem(err); len(userData)+sizeMargin > bootstrap.MaxSize {
		b.Problems.Addf("group %q: its user-data would be about %d kB, and Nova's limit is %d bytes: shorten bootstrap.files or bootstrap.extraCA, or put them in the image",
			g.Name, (len(userData)+sizeMargin+999)/1000, bootstrap.MaxSize)
	}
}
