package infra

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/diff"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// This file decides whose the API's floating IP is. A delete releases it only if the record holds it. One that the user
// supplies never enters the record, and one that the user comes to name in the spec is taken out.

// keptDescription is written on a floating IP that cleat allocated once the spec names it, so that a restored state
// cannot claim it again.
func (p *Provisioner) keptDescription() string { return p.nameOf(kindFloatingIP) + " (kept)" }

// isKept reports whether the spec names a floating IP, or ever did.
func (o *observation) isKept(f openstack.FloatingIP) bool {
	address := f.Address.String()
	namedNow := o.spec != nil && o.spec.API.FloatingIP == address
	namedAtLastUpdate := o.record.Layout.API.FloatingIP == address
	return namedNow || namedAtLastUpdate || f.Description == o.provisioner.keptDescription()
}

// forgetKeptFloatingIP takes such a floating IP out of the record, so that it is never released.
func (o *observation) forgetKeptFloatingIP() {
	if f, found := o.floatingIP(o.idOf(kindFloatingIP)); found && o.isKept(f) {
		delete(o.record.Resources, kindFloatingIP)
	}
}

// looksAllocated reports whether a floating IP looks like the one that cleat allocates for the API.
func (o *observation) looksAllocated(f openstack.FloatingIP) bool {
	// On a cloud that refuses descriptions, only the port that the create named can identify its result.
	portID := o.record.Layout.FrontPortID
	sentWithoutDescription := o.record.Resources[kindFloatingIP].Before != nil && portID != ""
	identifiedByPort := sentWithoutDescription && f.Description == "" && f.PortID == portID

	identified := f.Description == o.nameOf(kindFloatingIP) || identifiedByPort
	return identified && !o.isKept(f)
}

// isAPIPort reports whether a port is one that the API's floating IP belongs on, or did a moment ago.
func (o *observation) isAPIPort(portID string) bool {
	if portID == "" {
		return false
	}
	if loadBalancer, found := o.apiLoadBalancer(); found {
		return portID == loadBalancer.PortID
	}
	if portID == o.record.Layout.FrontPortID {
		return true
	}

	// A cluster that has had a load balancer never has its floating IP on a server.
	port, _ := o.port(portID)
	mayLackLoadBalancer := o.record.Layout.Exposure == spec.None || !o.layoutIsFinal
	return mayLackLoadBalancer && isMachinePort(o.record, portID) && o.isControlPlanePort(port)
}

// apiFloatingIP returns the floating IP that the API has, whether or not the cluster may release it.
func (o *observation) apiFloatingIP() (openstack.FloatingIP, bool) {
	layout := o.record.Layout
	recorded := func(f openstack.FloatingIP) bool { return f.ID == o.idOf(kindFloatingIP) }
	named := func(f openstack.FloatingIP) bool { return f.Address.String() == layout.API.FloatingIP }
	attached := func(f openstack.FloatingIP) bool { return o.isAPIPort(f.PortID) }
	former := func(f openstack.FloatingIP) bool {
		// Without a load balancer the servers depend on the address, so the operator may have given it back.
		mayBeGivenBack := layout.Exposure == spec.None && o.record.Has(kindServer)
		mayUse := mayBeGivenBack || o.isKept(f)
		return f.Address == layout.PublicAddress && f.PortID == "" && mayUse
	}

	for _, match := range []func(openstack.FloatingIP) bool{recorded, named, attached, former} {
		if address, found := find(o.floatingIPs, match); found {
			return address, true
		}
	}
	return openstack.FloatingIP{}, false
}

// checkUnprovenFloatingIPs fails if a create without a description may have left a floating IP. Nothing proves whose
// such a one is, so cleat neither uses nor releases it.
func checkUnprovenFloatingIPs(record *state.Record, floatingIPs []openstack.FloatingIP, fix string) error {
	before := record.Resources[kindFloatingIP].Before
	var unproven []string
	for _, f := range floatingIPs {
		appearedSince := before != nil && !slices.Contains(before, f.ID)
		if appearedSince && f.PortID == "" && f.Description == "" && f.NetworkID == record.Layout.ExternalID {
			unproven = append(unproven, fmt.Sprintf("%s (%s)", f.Address, f.ID))
		}
	}
	if len(unproven) == 0 {
		return nil
	}
	return fault.
		Errorf("floating IP %s appeared when a create of the cluster's failed, "+
			"but this cloud keeps no mark that proves whose it is", strings.Join(unproven, ", ")).
		WithFix("%s", fix)
}

// planKeptDescription marks a floating IP that cleat allocated and that the spec has come to name.
func (b *buildPlanner) planKeptDescription(f openstack.FloatingIP) {
	if f.Description != b.nameOf(kindFloatingIP) || !b.observed.isKept(f) {
		return
	}
	b.plan.add(step{
		Change: Change{
			Action: Update, Kind: "description of", Name: f.Address.String(), ID: f.ID, Detail: "it is never released",
			Diff: diff.Of("description", f.Description, b.provisioner.keptDescription()),
		},
		needs: []string{kindFloatingIP},
		run: func(ctx context.Context) error {
			return retryWrite(ctx, func() error { return b.provisioner.writeKeptDescription(ctx, f.ID) })
		},
	})
}

func (p *Provisioner) writeKeptDescription(ctx context.Context, id string) error {
	current, err := p.awaitFloatingIP(ctx, id, func(openstack.FloatingIP) bool { return true })
	if err != nil {
		return err
	}
	if err := p.cloud.DescribeFloatingIP(ctx, current, p.keptDescription()); err != nil {
		return err
	}
	_, err = p.awaitFloatingIP(ctx, id, func(f openstack.FloatingIP) bool { return f.Description == p.keptDescription() })
	return err
}
