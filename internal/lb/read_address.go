package lb

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// listFloatingIPs returns the project's floating IPs, as this Manager's own writes have left them.
func (r *reader) listFloatingIPs(ctx context.Context) ([]openstack.FloatingIP, error) {
	listed, err := r.clients.network.FloatingIPs(ctx)
	if err != nil {
		return nil, err
	}
	return r.memory.addressWrites.correct(listed), nil
}

// floatingIPs returns the project's floating IPs. The owner's is among them, unless it is proved to be gone.
func (r *reader) floatingIPs(
	ctx context.Context, s subject, loadBalancers ...openstack.LoadBalancer,
) ([]openstack.FloatingIP, error) {
	listed, err := r.listFloatingIPs(ctx)
	if err != nil {
		return nil, err
	}
	return r.completeFloatingIPs(ctx, s, loadBalancers, listed)
}

// completeFloatingIPs is the part of floatingIPs that follows the first list.
func (r *reader) completeFloatingIPs(
	ctx context.Context, s subject, loadBalancers []openstack.LoadBalancer, listed []openstack.FloatingIP,
) ([]openstack.FloatingIP, error) {
	seen := r.memory.sightings.of(s.uid())
	id := seen.floatingID
	address := shownFloatingIP(s.want, loadBalancers...)

	knownToBeGone := address == seen.released || r.memory.addressWrites.isGone(address)
	expectsAddress := address.IsValid() && !knownToBeGone
	if id == "" && !expectsAddress {
		return listed, nil
	}
	isExpected := func(f openstack.FloatingIP) bool {
		if id != "" {
			return f.ID == id
		}
		return f.Address == address
	}
	if slices.ContainsFunc(listed, isExpected) {
		return listed, nil
	}

	verdict, err := inventory.Absence(ctx, func(ctx context.Context) (found bool, err error) {
		listed, err = r.listFloatingIPsWith(ctx, id)
		return slices.ContainsFunc(listed, isExpected), err
	}, nil)
	if err != nil || !verdict.Gone {
		return listed, err
	}
	if err := r.confirmFloatingIPCount(ctx, len(listed)); err != nil {
		return nil, err
	}

	r.memory.sightings.update(s.uid(), func(seen *sighting) { seen.floatingID = "" })
	if id == "" {
		r.memory.addressWrites.recordGone(openstack.FloatingIP{Address: address})
	}
	return listed, nil
}

// shownFloatingIP returns the IPv4 address that an owner was given, unless that is a VIP of one of the load balancers.
func shownFloatingIP(want *model.LoadBalancer, loadBalancers ...openstack.LoadBalancer) netip.Addr {
	record := want.Record
	mayBeCopied := !record.HasStatus && record.LoadBalancerID == "" // the annotation alone comes with any manifest
	mayBeVIP := want.Address.Internal && len(loadBalancers) == 0
	if mayBeCopied || mayBeVIP {
		return netip.Addr{}
	}

	for _, address := range record.Addresses() {
		isVIP := slices.ContainsFunc(loadBalancers, func(b openstack.LoadBalancer) bool { return b.IPv4Address() == address })
		if address.Is4() && !isVIP {
			return address
		}
	}
	return netip.Addr{}
}

// listFloatingIPsWith is listFloatingIPs, and also asks for one by its ID if that is given and the list lacks it.
func (r *reader) listFloatingIPsWith(ctx context.Context, id string) ([]openstack.FloatingIP, error) {
	listed, err := r.listFloatingIPs(ctx)
	if err != nil || id == "" || slices.ContainsFunc(listed, func(f openstack.FloatingIP) bool { return f.ID == id }) {
		return listed, err
	}

	f, err := r.clients.api.FloatingIP(ctx, id)
	if openstack.Is(err, openstack.NotFound) {
		return listed, nil
	}
	if err != nil {
		return nil, err
	}
	return append(slices.Clone(listed), f), nil
}

// confirmFloatingIPCount compares the length of a list with Neutron's count for the quota, where the cloud shows that.
func (r *reader) confirmFloatingIPCount(ctx context.Context, listed int) error {
	usage, err := r.clients.api.NetworkUsage(ctx)
	if openstack.Is(err, openstack.Denied) || openstack.Is(err, openstack.NotFound) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("confirm that the floating IP is gone: %w", err)
	}

	if used := usage["floatingip"].Used; used > int64(listed) {
		return fault.Errorf("the project's quota counts %d floating IPs, but Neutron lists %d, without the Service's, "+
			"so nothing is changed", used, listed).WithFix("if that lasts, tell the cloud's operator")
	}
	return nil
}
