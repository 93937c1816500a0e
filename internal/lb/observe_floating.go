package lb

import (
	"context"
	"slices"

	"cleat/internal/fault"
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// observeFloatingSource finds where a floating IP can come from, if one may have to be allocated.
func (o *observer) observeFloatingSource(ctx context.Context, snap *snapshot) error {
	if !snap.wantsFloatingIP() || snap.relation.Role.Guest || snap.attachedFloatingIP() != nil {
		return nil
	}

	networkID := snap.want.Address.Floating.NetworkID
	networks, err := o.clients.network.ExternalNetworks(ctx, networkID)
	if err != nil {
		return err
	}
	subnets, err := o.clients.network.RecentSubnets(ctx)
	if err != nil {
		return err
	}

	if networkID == "" {
		networkID, err = o.detectFloatingNetwork(ctx, snap, networks, subnets)
		if err != nil || networkID == "" {
			return err
		}
	}
	snap.floatingSource.networkID = networkID

	problem := checkIsExternal(networkID, networks)
	if problem == nil {
		snap.floatingSource.subnetIDs, problem = chooseFloatingSubnets(snap.want.Address, networkID, subnets)
	}
	if problem != nil {
		snap.addProblem(problem)
	}
	return nil
}

func checkIsExternal(networkID string, external []openstack.Network) error {
	var choices []string
	for _, network := range external {
		if network.ID == networkID {
			return nil
		}
		choices = append(choices, network.ID+" ("+network.Name+")")
	}
	return fault.Errorf("floating-network-id %q is not an external network", networkID).
		WithSetting("floating-network-id").WithChoices(choices...).WithFix("use one of the external networks")
}

// detectFloatingNetwork takes the first external network with IPv4, but prefers one that the VIP is routed to.
// It returns "" if there is none.
func (o *observer) detectFloatingNetwork(
	ctx context.Context, snap *snapshot, networks []openstack.Network, subnets subnetList,
) (string, error) {
	wantedSubnet := subnets.byID(snap.want.Address.Floating.SubnetID)

	var ids []string
	for _, network := range networks {
		// Most clouds hide external subnets, and a hidden one may well be IPv4.
		mayHaveIPv4 := slices.ContainsFunc(network.SubnetIDs, func(id string) bool {
			return !subnets.byID(id).CIDR.Addr().Is6()
		})
		mayHaveWanted := wantedSubnet.ID == "" || slices.Contains(network.SubnetIDs, wantedSubnet.ID)
		if mayHaveIPv4 && mayHaveWanted {
			ids = append(ids, network.ID)
		}
	}
	switch len(ids) {
	case 0:
		return "", nil
	case 1:
		return ids[0], nil
	}

	v, _ := snap.vips.of(model.IPv4)
	routed, err := o.clients.network.GatewayNetworks(ctx, v.subnetID)
	if err != nil {
		return "", err
	}
	for _, id := range ids {
		if slices.Contains(routed, id) {
			return id, nil
		}
	}
	return ids[0], nil
}

// chooseFloatingSubnets returns the subnets to try, or none if Neutron may choose.
func chooseFloatingSubnets(want model.Address, networkID string, subnets subnetList) ([]string, error) {
	if id := want.Floating.SubnetID; id != "" {
		if subnet := subnets.byID(id); subnet.ID != "" && subnet.NetworkID != networkID {
			return nil, fault.Errorf("floating-subnet-id %s is not on the external network %s", id, networkID).
				WithFix("correct one of them")
		}
		return []string{id}, nil
	}

	filter := want.Floating.Subnets
	if !filter.InUse() || want.Requested.IsValid() {
		return nil, nil
	}

	var ids, names []string
	for _, subnet := range subnets {
		if subnet.NetworkID != networkID || !subnet.CIDR.Addr().Is4() {
			continue
		}
		names = append(names, subnet.Name)
		if filter.Matches(subnet.Name, subnet.Tags) {
			ids = append(ids, subnet.ID)
		}
	}
	if len(ids) == 0 {
		return nil, fault.Errorf("no subnet of the external network %s matches %s: "+
			"the project sees the IPv4 subnets %q there",
			networkID, filter, names).WithFix("correct the pattern or the tags")
	}
	return ids, nil
}
