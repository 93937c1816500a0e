package lb

import (
	"context"
	"errors"
	"fmt"

	"cleat/internal/fault"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// allocateFloatingIP takes a new floating IP from the cloud.
type allocateFloatingIP struct {
	request openstack.NewFloatingIP
	// subnetIDs are tried in turn, until one has an address left. With none, Neutron chooses.
	subnetIDs []string
	// attach puts the address on the load balancer in the same request.
	attach bool
}

func (a allocateFloatingIP) target() string {
	return fmt.Sprint(a.request.NetworkID, a.request.Address, a.attach)
}

func (a allocateFloatingIP) summary() Summary {
	name := "on network " + a.request.NetworkID
	if !a.attach {
		name = a.request.Address.String()
	}
	return Summary{Verb: verbCreate, Kind: kindFloatingIP, Name: name}
}

func (a allocateFloatingIP) apply(ctx context.Context, x *executor) error {
	request := a.request
	if a.attach {
		request.PortID = x.loadBalancer.FloatingPortID()
		request.FixedIP = x.loadBalancer.IPv4Address()
	}
	subnetIDs := a.subnetIDs
	if len(subnetIDs) == 0 {
		subnetIDs = []string{""}
	}

	var err error
	for _, subnetID := range subnetIDs {
		request.SubnetID = subnetID
		var created openstack.FloatingIP
		created, err = x.clients.api.CreateFloatingIP(ctx, request)
		if err == nil {
			x.memory.addressWrites.record(created)
			return nil
		}

		subnetMayBeFull := openstack.Is(err, openstack.Conflict) || openstack.Is(err, openstack.Invalid)
		if !subnetMayBeFull {
			break
		}
	}

	if request.Address.IsValid() && openstack.Is(err, openstack.Denied) {
		return fault.Wrap(err).
			WithFix("most clouds let only administrators choose an address, so name a floating IP that the project has")
	}
	x.memory.creates.recordIfUnanswered(x.owner.UID, err)
	return explainAttach(err)
}

func explainAttach(err error) error {
	failure, ok := errors.AsType[*openstack.Error](err)
	if !ok || failure.Type != "ExternalGatewayForFloatingIPNotFound" {
		return err
	}
	return fault.Wrap(err).WithFix("connect the load balancer's subnet to a router whose gateway is that network, " +
		"or set floating-network-id to another, or make the Service internal")
}

// attachFloatingIP puts a floating IP of the project on the load balancer.
type attachFloatingIP struct {
	floatingIP openstack.FloatingIP
}

func (a attachFloatingIP) target() string { return a.floatingIP.ID }

func (a attachFloatingIP) summary() Summary { return floatingIPUpdate(a.floatingIP, "attach") }

func (a attachFloatingIP) apply(ctx context.Context, x *executor) error {
	change := openstack.FloatingIPChange{PortID: x.loadBalancer.FloatingPortID(), FixedIP: x.loadBalancer.IPv4Address()}
	err := changeFloatingIP(ctx, x, a.floatingIP, change)
	return explainAttach(err)
}

// detachFloatingIP takes a floating IP off the load balancer.
type detachFloatingIP struct {
	floatingIP openstack.FloatingIP
	// decision says whether a later operation releases the address, and otherwise why it stays in the project.
	decision owner.Decision
}

func (a detachFloatingIP) target() string { return a.floatingIP.ID }

func (a detachFloatingIP) summary() Summary { return floatingIPUpdate(a.floatingIP, "detach") }

func (a detachFloatingIP) apply(ctx context.Context, x *executor) error {
	if err := changeFloatingIP(ctx, x, a.floatingIP, openstack.FloatingIPChange{}); err != nil {
		return err
	}
	if !a.decision.Release {
		x.notice(reasonAddressKept, "The floating IP %s is detached, and stays in the project: %s",
			a.floatingIP.Address, a.decision.Reason)
	}
	return nil
}

// markFloatingIPKept writes on a floating IP that it must never be released.
type markFloatingIPKept struct {
	floatingIP  openstack.FloatingIP
	description string
}

func (a markFloatingIPKept) target() string { return a.floatingIP.ID }

func (a markFloatingIPKept) summary() Summary { return floatingIPUpdate(a.floatingIP, "mark as kept") }

func (a markFloatingIPKept) apply(ctx context.Context, x *executor) error {
	f := x.latestOf(a.floatingIP)
	change := openstack.FloatingIPChange{PortID: f.PortID, FixedIP: f.FixedIP, Description: a.description}
	if err := changeFloatingIP(ctx, x, f, change); err != nil {
		return err
	}
	x.notice(reasonAddressKept, "The floating IP %s is marked as kept, and cleat will never release it", f.Address)
	return nil
}

// releaseFloatingIP gives an address back to the cloud for good, unless it has changed since the decision to do so.
// It is the only operation that does, and must follow from a decision of owner/release.go.
type releaseFloatingIP struct {
	floatingIP openstack.FloatingIP
	decision   owner.Decision
}

func (a releaseFloatingIP) target() string { return a.floatingIP.ID }

func (a releaseFloatingIP) summary() Summary {
	return Summary{Verb: verbDelete, Kind: kindFloatingIP, Name: a.floatingIP.Address.String()}
}

func (a releaseFloatingIP) apply(ctx context.Context, x *executor) error {
	f := x.latestOf(a.floatingIP)
	err := releaseIfUnchanged(ctx, x.clients.api, f)
	switch {
	case err == nil:
		x.notice(reasonAddressReleased, "Released the floating IP %s: %s, and nobody asked to keep it",
			f.Address, a.decision.Reason)
	case openstack.IsUncertain(err):
		x.notice(reasonAddressReleased, "Asked Neutron to release the floating IP %s, and got no clear answer", f.Address)
	}
	if err := x.reader.confirmDeleted(ctx, openstack.AllFloatingIPs(), f.ID, err); err != nil {
		return err
	}

	x.memory.addressWrites.recordGone(f)
	x.memory.sightings.update(x.owner.UID, func(seen *sighting) {
		seen.released = f.Address
		if seen.floatingID == f.ID {
			seen.floatingID = ""
		}
	})
	return nil
}

// releaseIfUnchanged has Neutron refuse the release if the address has a new revision. A mere change of status gives it
// one too, so after such a refusal the address is read again, and released if nothing that matters has changed.
func releaseIfUnchanged(ctx context.Context, api *openstack.Client, decided openstack.FloatingIP) error {
	releaseErr := api.ReleaseFloatingIP(ctx, decided)
	if !openstack.Is(releaseErr, openstack.Conflict) {
		return releaseErr
	}

	present, err := api.FloatingIP(ctx, decided.ID)
	if err != nil {
		return err
	}
	if !sameUse(present, decided) {
		return releaseErr
	}
	return api.ReleaseFloatingIP(ctx, present)
}

func floatingIPUpdate(f openstack.FloatingIP, detail string) Summary {
	return Summary{Verb: verbUpdate, Kind: kindFloatingIP, Name: f.Address.String(), Detail: detail}
}

func changeFloatingIP(
	ctx context.Context, x *executor, f openstack.FloatingIP, change openstack.FloatingIPChange,
) error {
	updated, err := x.clients.api.UpdateFloatingIP(ctx, x.latestOf(f), change)
	if err != nil {
		return err
	}
	x.memory.addressWrites.record(updated)
	x.floatingIPs[f.ID] = updated
	return nil
}

// latestOf returns a floating IP as the plan's earlier operations have left it.
func (x *executor) latestOf(f openstack.FloatingIP) openstack.FloatingIP {
	if updated, ok := x.floatingIPs[f.ID]; ok {
		return updated
	}
	return f
}
