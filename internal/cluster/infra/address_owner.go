package infra

import (
	"context"

	"cleat/internal/cluster/spec"
	"cleat/internal/openstack"
)

// The API's floating IP is released only while the record holds it. One that the user supplies or names never gets
// there, or is taken out.

// keptDescription is written on an address that cleat allocated once the spec names it, so that a restored state
// cannot claim it again.
func (p *Provisioner) keptDescription() string { return p.nameOf(kindFloatingIP) + " (kept)" }

// keepsAddress reports whether the spec names an address, or ever did.
func (v *view) keepsAddress(f openstack.FloatingIP) bool {
	address := f.Address.String()
	namedNow := v.cluster.Spec != nil && v.cluster.Spec.API.FloatingIP == address
	return namedNow || v.record.Layout.API.FloatingIP == address || f.Description == v.keptDescription()
}

// releaseClaimOnKeptAddress takes such an address out of the record.
func (v *view) releaseClaimOnKeptAddress() {
	for _, f := range v.floating {
		if f.ID == v.idOf(kindFloatingIP) && v.keepsAddress(f) {
			delete(v.record.Resources, kindFloatingIP)
		}
	}
}

// servesAPI reports whether a port is one that the API's floating IP belongs on, or did a moment ago.
func (v *view) servesAPI(portID string) bool {
	if portID == "" {
		return false
	}
	if loadBalancer, found := v.loadBalancer(); found {
		return portID == loadBalancer.PortID
	}
	if portID == v.record.Layout.FrontPortID {
		return true
	}

	// A cluster that has had a load balancer never has its address on a server.
	port, _ := v.port(portID)
	mayLackLoadBalancer := v.record.Layout.Exposure == spec.None || !v.built
	return mayLackLoadBalancer && ownsPort(v.record, portID) && v.onControlPlane(port)
}

// apiAddress returns the floating IP that the API has, whether or not the cluster may release it.
func (v *view) apiAddress() (openstack.FloatingIP, bool) {
	layout := v.record.Layout
	recorded := func(f openstack.FloatingIP) bool { return f.ID == v.idOf(kindFloatingIP) }
	named := func(f openstack.FloatingIP) bool { return f.Address.String() == layout.API.FloatingIP }
	attached := func(f openstack.FloatingIP) bool { return v.servesAPI(f.PortID) }
	// Without a load balancer the servers depend on the address, so the operator may have given it back to the project.
	former := func(f openstack.FloatingIP) bool {
		returned := layout.Exposure == spec.None && v.record.Has(kindServer)
		return f.Address == layout.PublicAddress && f.PortID == "" && (returned || v.keepsAddress(f))
	}

	for _, match := range []func(openstack.FloatingIP) bool{recorded, named, attached, former} {
		if address, found := first(v.floating, match); found {
			return address, true
		}
	}
	return openstack.FloatingIP{}, false
}

// planKeptDescription marks an address that cleat allocated and that the spec has come to name.
func (b *builder) planKeptDescription(address openstack.FloatingIP) {
	if address.Description != b.nameOf(kindFloatingIP) || !b.keepsAddress(address) {
		return
	}
	b.add(step{
		Change: Change{Update, "description of", address.Address.String(), address.ID, "it is never released"},
		needs:  []string{kindFloatingIP},
		run: func(ctx context.Context) error {
			return retry(ctx, contended, func() error {
				now, err := b.awaitAddress(ctx, address.ID, func(openstack.FloatingIP) bool { return true })
				if err != nil {
					return err
				}
				if err := b.cloud.DescribeFloatingIP(ctx, now, b.keptDescription()); err != nil {
					return err
				}
				_, err = b.awaitAddress(ctx, address.ID, func(f openstack.FloatingIP) bool { return f.Description == b.keptDescription() })
				return err
			})
		},
	})
}

// awaitAddress returns a floating IP once it is listed and accepted. After an error, it is as last seen.
func (p *Provisioner) awaitAddress(ctx context.Context, id string, accept func(openstack.FloatingIP) bool) (address openstack.FloatingIP, err error) {
	err = awaitShown(ctx, "floating IP "+id, func() (bool, error) {
		floating, err := p.cloud.FloatingIPs(ctx)
		listed, found := first(floating, func(f openstack.FloatingIP) bool { return f.ID == id })
		if !found {
			return false, err
		}
		address = listed
		return accept(address), nil
	})
	return address, err
}
