package lb

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"cleat/internal/openstack"
)

// allocate takes a floating IP from the first of the subnets that has one left; with none, Neutron chooses.
func (x *executor) allocate(ctx context.Context, request openstack.NewFloatingIP, subnetIDs []string) error {
	if len(subnetIDs) == 0 {
		subnetIDs = []string{""}
	}

	var err error
	for _, request.SubnetID = range subnetIDs {
		var created openstack.FloatingIP
		created, err = x.cloud.CreateFloatingIP(ctx, request)
		if err == nil {
			x.addressWrites.record(created)
			return nil
		}
		if !openstack.Is(err, openstack.Conflict) && !openstack.Is(err, openstack.Invalid) {
			break
		}
	}

	if request.Address.IsValid() && openstack.Is(err, openstack.Denied) {
		return fmt.Errorf("%w; most clouds let only administrators choose an address, so name a floating IP that the project has", err)
	}
	x.creates.record(x.names.UID, err)
	return explainAttach(err)
}

func explainAttach(err error) error {
	if failure, ok := errors.AsType[*openstack.Error](err); ok && failure.Type == "ExternalGatewayForFloatingIPNotFound" {
		return fmt.Errorf("%w; connect the load balancer's subnet to a router whose gateway is that network, "+
			"or set floating-network-id to another, or make the Service internal", err)
	}
	return err
}

// updateAddress starts from the result of an earlier step on the same address, if there was one.
func (x *executor) updateAddress(ctx context.Context, f openstack.FloatingIP, change openstack.FloatingIPChange) error {
	updated, err := x.cloud.UpdateFloatingIP(ctx, x.latest(f), change)
	if err != nil {
		return err
	}
	x.addressWrites.record(updated)
	if x.updated == nil {
		x.updated = map[string]openstack.FloatingIP{}
	}
	x.updated[f.ID] = updated
	return nil
}

func (x *executor) latest(f openstack.FloatingIP) openstack.FloatingIP {
	if updated, ok := x.updated[f.ID]; ok {
		return updated
	}
	return f
}

func (x *executor) attach(ctx context.Context, f openstack.FloatingIP) error {
	change := openstack.FloatingIPChange{PortID: x.loadBalancer.FloatingPortID(), FixedIP: ipv4VIP(x.loadBalancer)}
	return explainAttach(x.updateAddress(ctx, f, change))
}

func (x *executor) detach(ctx context.Context, f openstack.FloatingIP, whyKept string) error {
	if err := x.updateAddress(ctx, f, openstack.FloatingIPChange{}); err != nil {
		return err
	}
	if whyKept != "" {
		x.notice(reasonAddressKept, "The floating IP %s is detached, and stays in the project: %s", f.Address, whyKept)
	}
	return nil
}

func (x *executor) markKept(ctx context.Context, f openstack.FloatingIP, description string) error {
	f = x.latest(f)
	change := openstack.FloatingIPChange{PortID: f.PortID, FixedIP: f.FixedIP, Description: description}
	if err := x.updateAddress(ctx, f, change); err != nil {
		return err
	}
	x.notice(reasonAddressKept, "The floating IP %s is marked as kept, and cleat will never release it", f.Address)
	return nil
}

// release gives an address back, unless it has changed since the decision to do so.
func (x *executor) release(ctx context.Context, f openstack.FloatingIP, reason string) error {
	f = x.latest(f)
	err := x.cloud.ReleaseFloatingIP(ctx, f)
	if openstack.Is(err, openstack.Conflict) {
		err = x.releaseIfUnchanged(ctx, f, err)
	}

	switch {
	case err == nil:
		x.notice(reasonAddressReleased, "Released the floating IP %s: %s, and nobody asked to keep it", f.Address, reason)
	case openstack.IsUncertain(err):
		x.notice(reasonAddressReleased, "Asked Neutron to release the floating IP %s, and got no clear answer", f.Address)
	}

	if err := x.confirmDeleted(ctx, openstack.AllFloatingIPs(), f.ID, err); err != nil {
		return err
	}
	x.addressWrites.recordGone(f)
	x.seen.update(x.names.UID, func(seen *sighting) {
		seen.released = f.Address
		if seen.floatingID == f.ID {
			seen.floatingID = ""
		}
	})
	return nil
}

// releaseIfUnchanged tries once more after a conflict, since Neutron also counts a change of status as a revision.
func (x *executor) releaseIfUnchanged(ctx context.Context, decided openstack.FloatingIP, conflict error) error {
	present, err := x.cloud.FloatingIP(ctx, decided.ID)
	if err != nil {
		return err
	}
	if !sameUse(present, decided) {
		return conflict
	}
	return x.cloud.ReleaseFloatingIP(ctx, present)
}

// sameUse compares what a decision on an address depends on.
func sameUse(a, b openstack.FloatingIP) bool {
	return a.PortID == b.PortID && a.Description == b.Description
}

func ipv4VIP(b openstack.LoadBalancer) netip.Addr {
	for _, v := range b.VIPs() {
		if v.Address.Is4() {
			return v.Address
		}
	}
	return netip.Addr{}
}
