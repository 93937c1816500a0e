package infra

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// This file refuses a group of the spec from which no working server could be made.

// What kubeadm demands of a control plane server.
const (
	controlPlaneCPUs  = 2
	controlPlaneRAMMB = 1700
)

// userDataMargin allows for real addresses that compress less well than those with which the size is estimated.
const userDataMargin = 64

// needsContainerd2 is the first minor version of Kubernetes that does not support containerd 1. agent.py has it too.
const needsContainerd2 = 38

var (
	// hasContainerd1 matches the releases whose package of containerd stays at version 1.
	hasContainerd1 = regexp.MustCompile(
		`(?i)debian\D{0,12}1[0-3](\D|$)|buster|bullseye|bookworm|trixie|ubuntu\D{0,12}(18|20)\.?04|bionic|focal`)
	// madeForKubernetes matches the name of an image that may bring a containerd of its own.
	madeForKubernetes = regexp.MustCompile(`(?i)kube|k8s|capi|containerd`)
)

// checkGroup checks what a group's next server would be made from. An image or a flavor that the cloud has withdrawn is
// no problem until a server needs it.
func (b *buildPlanner) checkGroup(g spec.Group) {
	staying := b.machines.Staying(g.Name)
	creating := slices.ContainsFunc(staying, b.needsServer)
	hasOtherImage := func(m state.Machine) bool { return !m.Inputs.Unknown && m.Inputs.Image != g.Image }
	hasOtherFlavor := func(m state.Machine) bool { return !m.Inputs.Unknown && m.Inputs.Flavor != g.Flavor }

	image, imageErr := b.capabilities.image(g)
	if creating || slices.ContainsFunc(staying, hasOtherImage) {
		b.plan.addProblem(imageErr)
	}
	flavor, flavorErr := b.capabilities.flavor(g)
	if creating || slices.ContainsFunc(staying, hasOtherFlavor) {
		b.plan.addProblem(flavorErr)
	}

	hasOutdated := slices.ContainsFunc(b.plan.Outdated, func(o Outdated) bool { return o.Group == g.Name })
	if !creating && !hasOutdated {
		return
	}
	if warning := b.capabilities.imageWarnings[image.ID]; warning != "" {
		b.plan.Warnf("%s", warning)
	}
	b.checkZones(g)
	if flavorErr == nil {
		b.checkFlavorFits(g, image, flavor)
	}
	b.checkContainerd(g, image)
	b.checkRootVolume(g)
	b.resolveSecurityGroups(g)
	b.resolveFurtherNetworks(g)
	b.checkPlacement(g)

	b.checkUserDataSize(g, false)
	if g.Role == spec.ControlPlane { // The user-data of the server that runs kubeadm init differs from the others'.
		b.checkUserDataSize(g, true)
	}
}

// refuseGroup adds a problem of a group.
func (b *buildPlanner) refuseGroup(g spec.Group, problem, fix string) {
	b.plan.addProblem(fault.Errorf("group %q: %s", g.Name, problem).WithFix("%s", fix))
}

func (b *buildPlanner) checkZones(g spec.Group) {
	for _, zone := range g.Zones {
		if !slices.Contains(b.capabilities.zones, zone) {
			problem := fault.Errorf("zones has %q, which Nova does not have", zone).WithSetting("zones")
			b.plan.addProblem(withSuggestion(problem, zone, b.capabilities.zones))
		}
	}
}

func (b *buildPlanner) checkPlacement(g spec.Group) {
	if strings.HasPrefix(g.Placement, "soft-") && !b.capabilities.hasSoftPolicies() {
		problem := fmt.Sprintf("the placement %s needs Nova 2.15, and this is %s", g.Placement, b.capabilities.nova)
		b.refuseGroup(g, problem, "choose another")
	}
}

func (b *buildPlanner) checkFlavorFits(g spec.Group, image openstack.Image, flavor openstack.FlavorDetail) {
	const gib = 1 << 30
	diskGB, neededGB := flavor.DiskGB, max(image.MinDiskGB, int((image.VirtualSize+gib-1)/gib))
	if g.RootVolume.SizeGB > 0 {
		diskGB = g.RootVolume.SizeGB
	}
	switch {
	case diskGB == 0:
		b.refuseGroup(g, "flavor "+flavor.Name+" has no disk", "boot from a volume, by setting rootVolume.sizeGB")
	case diskGB < neededGB:
		problem := fmt.Sprintf("image %s needs a disk of %d GB, but would get %d", image.Name, neededGB, diskGB)
		b.refuseGroup(g, problem, "choose a larger flavor, or set rootVolume.sizeGB")
	}

	if flavor.RAMMB < image.MinRAMMB {
		problem := fmt.Sprintf("image %s needs %d MB of memory, but flavor %s has %d",
			image.Name, image.MinRAMMB, flavor.Name, flavor.RAMMB)
		b.refuseGroup(g, problem, "choose a larger one")
	}

	tooSmallForKubeadm := flavor.VCPUs < controlPlaneCPUs || flavor.RAMMB < controlPlaneRAMMB
	if g.Role == spec.ControlPlane && tooSmallForKubeadm {
		b.plan.Warnf("kubeadm refuses a control plane server with less than %d CPUs or %d MB, and flavor %s has %d and %d: "+
			"choose a larger one", controlPlaneCPUs, controlPlaneRAMMB, flavor.Name, flavor.VCPUs, flavor.RAMMB)
	}
}

// checkContainerd goes by what Glance says of the image. Where that tells nothing, the server checks when it boots.
func (b *buildPlanner) checkContainerd(g spec.Group, image openstack.Image) {
	system := image.Name
	if image.Distribution != "" && image.Release != "" {
		system = image.Distribution + " " + image.Release
	}
	if spec.Minor(b.spec.KubernetesVersion) < needsContainerd2 || !hasContainerd1.MatchString(system) {
		return
	}

	problem := fmt.Sprintf("Kubernetes %s needs containerd 2, and the distribution of image %q has only containerd 1",
		b.spec.KubernetesVersion, image.Name)
	addsSource := slices.ContainsFunc(b.spec.Bootstrap.Files, func(f spec.File) bool {
		return strings.HasPrefix(f.Path, "/etc/apt/sources.list")
	})
	mayGetAnother := addsSource || b.spec.Bootstrap.PackageRepository != "" || madeForKubernetes.MatchString(image.Name)
	if mayGetAnother {
		b.plan.Warnf("group %q: %s: the servers will not join unless the image or your package sources have version 2",
			g.Name, problem)
		return
	}
	b.refuseGroup(g, problem, fmt.Sprintf(
		`use an image of Ubuntu 24.04 or later, one with containerd 2 and "containerd" in its name, or Kubernetes 1.%d`,
		needsContainerd2-1))
}

func (b *buildPlanner) checkRootVolume(g spec.Group) {
	switch nova := b.capabilities.nova; {
	case g.RootVolume.SizeGB == 0:
	case !b.capabilities.hasCinder:
		b.refuseGroup(g, "rootVolume needs Cinder, which the cloud lacks", "remove it")
	case g.RootVolume.Type == "":
	case !nova.AtLeast(2, 67):
		b.refuseGroup(g, "rootVolume.type needs Nova 2.67, and this is "+nova.String(), "remove it")
	default:
		_, err := b.capabilities.volumeType(spec.GroupField(g.Name, "rootVolume.type"), g.RootVolume.Type)
		b.plan.addProblem(err)
	}
}

// resolveSecurityGroups returns the IDs of the user's own security groups for a group's ports, and reports bad ones.
func (b *buildPlanner) resolveSecurityGroups(g spec.Group) (ids []string) {
	setting := spec.GroupField(g.Name, "securityGroups")
	for _, name := range g.SecurityGroups {
		group, err := resolve(setting, name, b.observed.securityGroups, securityGroupIDAndName)
		b.plan.addProblem(err)
		if group.Stateless() {
			problem := "security group " + name + " is stateless, and a port cannot have it beside the cluster's own, " +
				"which are stateful"
			b.refuseGroup(g, problem, "name a stateful one")
		}
		if !slices.Contains(ids, group.ID) {
			ids = append(ids, group.ID)
		}
	}
	return ids
}

// checkUserDataSize renders the user-data of a made-up machine with a long name and long addresses.
func (b *buildPlanner) checkUserDataSize(g spec.Group, runsInit bool) {
	long := netip.MustParseAddr("203.200.113.254")
	m := state.Machine{
		Name:    b.spec.ShortName() + "-" + g.Name + "-10000",
		Address: long,
		First:   runsInit,
		Inputs:  state.Inputs{KubernetesVersion: b.spec.KubernetesVersion},
	}
	var restore *bootstrap.Restore
	if runsInit { // A spec must not fit today, and be too large on the day of a restore.
		restore = &bootstrap.Restore{VolumeID: "0c9e4f3a-7b21-4d68-a5f0-93be17c2d846"}
	}
	layout := state.Layout{VIP: long.Prev(), PublicAddress: long.Next(), Subnet: b.layout.Subnet}
	userData, err := b.userData(g, m, layout, restore)
	b.plan.addProblem(err)

	if size := len(userData) + userDataMargin; size > bootstrap.MaxSize {
		problem := fmt.Sprintf("its user-data would be about %d kB, and Nova's limit is %d bytes",
			(size+999)/1000, bootstrap.MaxSize)
		b.refuseGroup(g, problem, "shorten bootstrap.files, bootstrap.extraCA or the group's files, or put them in the image")
	}
}
