package infra

import (
	"context"
	"slices"
	"strings"

	"cleat/internal/cluster/spec"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// This file finds the parts of the network that the user supplies.

// reference is a setting of the spec that names a resource of the user's.
type reference struct {
	setting string
	// name is the setting's value, and recordedName its value at the last update.
	name, recordedName string
	// id is the field of the layout that holds the resource's ID.
	id *string
}

// resolveOnce resolves a name the first time. From then on the ID counts, whatever is renamed or named alike.
func resolveOnce[T any](b *buildPlanner, ref reference, list []T, idAndName func(T) (string, string)) (T, bool) {
	if *ref.id != "" && ref.name == ref.recordedName {
		found, ok := find(list, func(resource T) bool {
			id, _ := idAndName(resource)
			return id == *ref.id
		})
		if ok {
			return found, true
		}
		if b.record.Has(kindServer) {
			b.plan.addProblem(fault.
				Errorf("%s is %q, but that (%s) is gone, and cleat does not rebuild what it did not create",
					ref.setting, ref.name, *ref.id).
				WithFix("delete the cluster, or restore it"))
			return found, false
		}
	}

	found, err := resolve(ref.setting, ref.name, list, idAndName)
	b.plan.addProblem(err)
	*ref.id, _ = idAndName(found)
	return found, err == nil
}

// chooseNetwork notes the IDs of the network, the subnet and the router in the layout, as far as they exist.
func (b *buildPlanner) chooseNetwork() {
	want, was, layout := b.spec.Network, b.layout.Network, b.layout
	subnets := b.observed.subnets
	if want.Network != "" {
		ref := reference{
			setting: "network.network (--os-network)", name: want.Network, recordedName: was.Network, id: &layout.NetworkID,
		}
		resolveOnce(b, ref, b.observed.networks, networkIDAndName)
		subnets = filter(subnets, func(s openstack.Subnet) bool { return s.NetworkID == layout.NetworkID })
	}

	if want.Subnet != "" {
		b.chooseUsersSubnet(subnets)
	} else {
		b.chooseOwnSubnet(subnets)
	}

	if want.Router != "" {
		ref := reference{
			setting: "network.router (--os-router)", name: want.Router, recordedName: was.Router, id: &layout.RouterID,
		}
		resolveOnce(b, ref, b.observed.routers, routerIDAndName)
	} else {
		layout.RouterID = b.idOf(kindRouter)
	}
}

func (b *buildPlanner) chooseUsersSubnet(subnets []openstack.Subnet) {
	want, layout := b.spec.Network, b.layout
	ref := reference{
		setting: "network.subnet (--subnets)", name: want.Subnet, recordedName: layout.Network.Subnet, id: &layout.SubnetID,
	}
	subnet, ok := resolveOnce(b, ref, subnets, subnetIDAndName)
	if !ok {
		return
	}

	layout.NetworkID, layout.Subnet = subnet.NetworkID, subnet.CIDR
	want.CheckOverlap(&b.plan.Problems, subnet.CIDR)
	if !subnet.CIDR.Addr().Is4() {
		b.plan.addProblem(fault.
			Errorf("network.subnet is %q, whose range %s is IPv6", want.Subnet, subnet.CIDR).
			WithSetting("network.subnet").
			WithFix("name an IPv4 subnet"))
	}
}

// chooseOwnSubnet is for a subnet that the cluster creates. neighbours are those of the user's network, if any.
func (b *buildPlanner) chooseOwnSubnet(neighbours []openstack.Subnet) {
	want, layout := b.spec.Network, b.layout
	layout.SubnetID, layout.Subnet = b.idOf(kindSubnet), spec.Prefixes([]string{want.CIDR})[0]
	if want.Network == "" {
		layout.NetworkID = b.idOf(kindNetwork)
		return
	}

	other, overlaps := find(neighbours, func(s openstack.Subnet) bool { return s.CIDR.Overlaps(layout.Subnet) })
	if overlaps && layout.SubnetID == "" {
		b.plan.addProblem(fault.
			Errorf("network.cidr %s overlaps subnet %q (%s) of that network", want.CIDR, other.Name, other.CIDR).
			WithSetting("network.cidr").
			WithFix("choose another range, or use it with network.subnet"))
	}
}

// ownsRouter reports whether the cluster creates its router.
func (b *buildPlanner) ownsRouter() bool {
	return b.spec.Network.Router == "" && b.spec.Network.Subnet == ""
}

// chooseExternalNetwork decides where the router's gateway and the API's floating IP are.
func (b *buildPlanner) chooseExternalNetwork() {
	const setting = "network.external (--os-ext-net)"
	wanted, was := b.spec.Network.External, b.layout.Network.External
	external := filter(b.observed.networks, isExternal)
	router, _ := b.observed.clusterRouter()
	isNeeded := b.ownsRouter() || b.layout.HasFloatingIP()
	defaultIsInUse := b.layout.ExternalID != "" && was == "" && b.record.Has(kindRouter, kindFloatingIP, kindServer)

	switch {
	case wanted != "":
		ref := reference{setting: setting, name: wanted, recordedName: was, id: &b.layout.ExternalID}
		resolveOnce(b, ref, external, networkIDAndName)
	case defaultIsInUse:
		// It stays, even if the cloud has gained another external network.
	case router.Gateway.NetworkID != "":
		b.layout.ExternalID = router.Gateway.NetworkID
	case !isNeeded && b.observed.cannotHaveFloatingIPs():
		b.layout.ExternalID = ""
	case len(external) == 0 && b.ownsRouter():
		b.plan.addProblem(fault.
			Errorf("the project sees no external network for the gateway of a new router").
			WithFix("name an existing subnet in network.subnet (--subnets)"))
	case len(external) == 0 && b.layout.HasFloatingIP():
		b.plan.addProblem(fault.
			Errorf("the project sees no external network, so the API can get no floating IP").
			WithFix("set api.loadBalancer to internal, and remove api.floatingIP and api.floatingSubnet"))
	case len(external) == 1:
		b.layout.ExternalID = external[0].ID
	case isNeeded:
		var names []string
		for _, n := range external {
			names = append(names, n.Name)
		}
		problem := fault.Errorf("%s is not set, and the cloud has %d external networks", setting, len(external))
		b.plan.addProblem(withSuggestion(problem.WithSetting("network.external"), "", names))
	}
}

// resolveExternalSubnet returns the ID of a subnet of the external network. Members of a project often cannot read
// those subnets, but see their IDs.
func (b *buildPlanner) resolveExternalSubnet(setting, wanted string) string {
	network, found := b.observed.network(b.layout.ExternalID)
	if wanted == "" || !found || slices.Contains(network.SubnetIDs, wanted) {
		return wanted
	}

	visible := filter(b.observed.subnets, func(s openstack.Subnet) bool { return s.NetworkID == network.ID })
	if len(visible) == 0 {
		b.plan.addProblem(fault.
			Errorf("%s is %q, but the cloud hides the names of the subnets of %q", setting, wanted, network.Name).
			WithFix("give one of the IDs %s", strings.Join(network.SubnetIDs, ", ")))
		return ""
	}
	subnet, err := resolve(setting, wanted, visible, subnetIDAndName)
	b.plan.addProblem(err)
	return subnet.ID
}

// checkRouteToExternal refuses a subnet or a router of the user's through which no floating IP could work.
func (b *buildPlanner) checkRouteToExternal(ctx context.Context) error {
	needsFirstFloatingIP := b.layout.HasFloatingIP() && !b.layout.PublicAddress.IsValid()
	if b.ownsRouter() || !needsFirstFloatingIP || b.layout.ExternalID == "" {
		return nil
	}

	if router, found := b.observed.clusterRouter(); found {
		if router.Gateway.NetworkID != b.layout.ExternalID {
			b.plan.addProblem(fault.
				Errorf("router %q has no gateway on the external network %s, so the API could get no floating IP",
					router.Name, b.layout.ExternalID).
				WithFix("give it one, or name its network in network.external"))
		}
		return nil
	}
	if b.layout.SubnetID == "" || b.spec.Network.Router != "" {
		return nil // A name has not resolved, which is reported already.
	}

	hidden, err := b.provisioner.cloud.MayHaveHiddenRouter(ctx, b.layout.SubnetID)
	if err == nil && !hidden {
		b.plan.addProblem(fault.
			Errorf("subnet %q is on no router, so the API could get no floating IP", b.spec.Network.Subnet).
			WithFix("name one in network.router"))
	}
	return err
}
