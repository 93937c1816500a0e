package lb

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/inventory"
	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// The ovn provider keeps one probe entry for each address and protocol of a load balancer, however many members have
// that address. It drops the entry with any of them, and a monitored member without one gets no traffic, for good.
// So a changed node port, a removed port or a Service that leaves would cut off the members that stay.
// This file takes their monitors away during such a removal. Making them again restores the entries.

// poolEdit is what a plan does to an existing pool.
type poolEdit struct {
	// dropped and remaining are the addresses of the members that go, and of those that it has afterwards.
	dropped, remaining []netip.Addr
	// hasMembers tells that remaining is filled in, and losesMonitor that the plan deletes the monitor.
	hasMembers, losesMonitor bool
}

func (p *planner) editOf(poolID string) *poolEdit {
	if p.poolEdits == nil {
		p.poolEdits = map[string]*poolEdit{}
	}
	if p.poolEdits[poolID] == nil {
		p.poolEdits[poolID] = &poolEdit{}
	}
	return p.poolEdits[poolID]
}

func (e *poolEdit) setMembers(dropped []openstack.Member, remaining []openstack.NewMember) {
	e.hasMembers, e.remaining = true, nil
	for _, m := range dropped {
		e.dropped = append(e.dropped, m.Address)
	}
	for _, m := range remaining {
		e.remaining = append(e.remaining, m.Address)
	}
}

// protectProbes must run when all steps are planned. It has monitors start only after the last member has gone.
func (p *planner) protectProbes() {
	first := slices.IndexFunc(p.Steps, func(step Step) bool { return step.dropsMembers })
	if p.loadBalancer.Provider != providerOVN || first < 0 {
		return
	}
	end := len(p.Steps)
	for !p.Steps[end-1].dropsMembers {
		end--
	}
	closes := slices.ContainsFunc(p.Steps, func(step Step) bool { return step.dropsMembers && step.closes })

	var pauses, resumes []Step
	paused := map[string]bool{}
	for _, pool := range p.poolsThatLoseProbes() {
		pause, resume := pauseMonitor(pool, closes)
		pauses, resumes = append(pauses, pause), append(resumes, resume)
		paused[pool.Monitor.ID] = true
	}

	var steps, starts []Step
	for i, step := range p.Steps {
		if i == first {
			steps = append(steps, pauses...)
		}
		switch {
		case paused[step.chain]: // an update of the monitor, which the next round applies to the new one
		case i < end && step.Kind == kindMonitor && step.Verb == verbCreate:
			starts = append(starts, step)
		default:
			steps = append(steps, step)
		}
		if i == end-1 {
			steps = slices.Concat(steps, resumes, starts)
		}
	}
	p.Steps = steps
}

// poolsThatLoseProbes returns the monitored pools, of any Service, that go on using an address which the plan drops.
func (p *planner) poolsThatLoseProbes() []inventory.PoolTree {
	type entry struct {
		protocol string
		address  netip.Addr
	}
	dropped := map[entry]bool{}
	for _, pool := range p.tree.Pools {
		for _, address := range p.editOf(pool.ID).dropped {
			dropped[entry{pool.Protocol, address}] = true
		}
	}

	var pools []inventory.PoolTree
	for _, pool := range p.tree.Pools {
		keepsMonitor := pool.Monitor != nil && !p.editOf(pool.ID).losesMonitor && pool.Status == openstack.ProvisioningActive
		isDropped := func(address netip.Addr) bool { return dropped[entry{pool.Protocol, address}] }
		if keepsMonitor && slices.ContainsFunc(p.remainingAddresses(pool), isDropped) {
			pools = append(pools, pool)
		}
	}
	return pools
}

// remainingAddresses expects of a pool that this plan leaves alone that it will lose the Nodes that are leaving.
// That is not certain beside a Local Service, which keeps a leaving Node that has its only pods.
func (p *planner) remainingAddresses(pool inventory.PoolTree) []netip.Addr {
	if edit := p.editOf(pool.ID); edit.hasMembers {
		return edit.remaining
	}

	dropsLeaving := !p.hasLocalUser()
	stays := map[netip.Addr]bool{}
	for _, node := range p.nodes {
		leaves := node.Leaving && dropsLeaving
		for _, address := range node.Addresses {
			stays[address] = !leaves && !node.ShutOff
		}
	}

	var addresses []netip.Addr
	for _, m := range pool.Members {
		if stays[m.Address] {
			addresses = append(addresses, m.Address)
		}
	}
	return addresses
}

// hasLocalUser reports whether a Service on the load balancer has externalTrafficPolicy Local.
func (p *planner) hasLocalUser() bool {
	return slices.ContainsFunc(p.services(), func(service *corev1.Service) bool {
		return spec.IsLocal(service) && strings.EqualFold(service.Annotations[spec.IDAnnotation], p.loadBalancer.ID)
	})
}

// pauseMonitor returns the steps that delete a pool's monitor, and that make it again as it was.
// The second is tried whatever has failed in between.
func pauseMonitor(pool inventory.PoolTree, closes bool) (pause, resume Step) {
	m, awaited := pool.Monitor, false
	pause = Step{
		Verb: verbDelete, Kind: kindMonitor, Name: m.ID, Detail: "while members are removed",
		chain: "pause of " + m.ID, closes: closes, pausesMonitor: true,
	}
	pause.do = func(ctx context.Context, x *executor) error {
		if err := x.cloud.DeleteMonitor(ctx, m.ID); err != nil {
			return err
		}
		x.paused = append(x.paused, pool)
		err := x.settled(ctx, nil, m.ID)
		awaited = err == nil
		return err
	}

	again := openstack.NewMonitor{MonitorSettings: m.MonitorSettings, PoolID: pool.ID, Name: m.Name, Type: m.Type, Tags: m.Tags, Enabled: m.Enabled}
	resume = Step{
		Verb: verbCreate, Kind: kindMonitor, Name: "of pool " + pool.ID, Detail: "in place of " + m.ID,
		chain: "resume of " + m.ID, closes: true,
	}
	resume.do = func(ctx context.Context, x *executor) error {
		i := slices.IndexFunc(x.paused, func(paused inventory.PoolTree) bool { return paused.ID == pool.ID })
		if i < 0 {
			return nil
		}
		if !awaited {
			_ = x.settled(ctx, nil, m.ID) // the create may succeed even if reads still fail
		}
		if err := x.cloud.CreateMonitor(ctx, again); err != nil {
			return err
		}
		x.paused = slices.Delete(x.paused, i, i+1)
		return x.settled(ctx, nil)
	}
	return pause, resume
}

// lostMonitors describes the monitors that were paused and not made again. No later pass knows of a hand-made one.
func (x *executor) lostMonitors() []error {
	var errs []error
	for _, pool := range x.paused {
		m := pool.Monitor
		errs = append(errs, fmt.Errorf("health monitor %s (name %q, type %s, delay %d, timeout %d, max retries %d) of pool %s "+
			"was deleted and could not be made again: if it was made by hand, create it again",
			m.ID, m.Name, m.Type, m.Delay, m.Timeout, m.MaxRetries, pool.ID))
	}
	return errs
}
