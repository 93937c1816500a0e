package infra

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

func (b *buildPlanner) planPool(tree openstack.ListenerTree) {
	if tree.Pool.ID != "" {
		return
	}
	b.quotaNeeded["pool"]++
	s := b.childStep(b.childChange(Create, "pool", "", ""), b.nextPoolWrite, listenerCreated)
	s.provides = poolCreated
	b.plan.add(s)
}

func (b *buildPlanner) nextPoolWrite(record *state.Record, tree openstack.ListenerTree) childWrite {
	if tree.Pool.ID != "" {
		return nil
	}
	algorithm := "ROUND_ROBIN"
	if record.Layout.Provider == providerOVN {
		algorithm = "SOURCE_IP_PORT"
	}
	return func(ctx context.Context) error {
		return b.provisioner.lbaas(record.Layout).CreateTCPPool(ctx, tree.Listener.ID, b.nameOf(kindLoadBalancer), algorithm)
	}
}

// planMembers gives the pool a member for each control plane machine, and a health monitor.
func (b *buildPlanner) planMembers(tree openstack.ListenerTree) {
	machines := filter(b.record.Machines, func(m state.Machine) bool {
		return m.Role == spec.ControlPlane && !m.Stage.Reached(state.Leaving)
	})
	for _, member := range tree.Members {
		b.planOldMember(member, machines)
	}
	// The monitor comes first, so that a member whose server is still booting gets no traffic.
	b.planMonitor(tree)

	for _, m := range machines {
		member, found := memberAt(tree, m.Address)
		hasMember := found && member.Status != openstack.ProvisioningError
		// In a cluster that is in use, a server gets traffic only once it has joined.
		mustJoinFirst := b.record.Initialised && !m.Stage.Reached(state.Joined) && !m.First
		if hasMember || mustJoinFirst {
			continue
		}
		change := Change{Action: Create, Kind: "member", Name: m.Name}
		b.plan.add(b.childStep(change, b.nextMemberWrite(m.Name), poolCreated, oldMembersDeleted, keyOf(kindPort, m.Name)))
	}
}

// planOldMember deletes a member that cleat has added, unless it is that of one of the machines.
func (b *buildPlanner) planOldMember(member openstack.Member, machines []state.Machine) {
	hasAddress := func(m state.Machine) bool { return m.Address == member.Address }
	isWanted := member.Port == APIPort && slices.ContainsFunc(machines, hasAddress)
	if isWanted {
		return
	}

	// A member that a user has added, such as a standby API server, would lose its traffic.
	addedByCleat := member.Name == "" && member.Port == APIPort && b.layout.Subnet.Contains(member.Address)
	name := netip.AddrPortFrom(member.Address, uint16(member.Port)).String() //nolint:gosec // a port
	if !addedByCleat {
		b.plan.Warnf("the API's load balancer has the member %s (%s), which cleat did not add and leaves alone",
			name, member.ID)
		return
	}

	next := func(record *state.Record, tree openstack.ListenerTree) childWrite {
		if !slices.Contains(memberIDs(tree), member.ID) {
			return nil
		}
		return b.deleteMemberWrite(record.Layout, tree.Pool.ID, member.ID)
	}
	s := b.childStep(Change{Action: Delete, Kind: "member", Name: name, ID: member.ID}, next)
	s.provides = oldMembersDeleted
	b.plan.add(s)
}

func (b *buildPlanner) deleteMemberWrite(layout state.Layout, poolID, memberID string) childWrite {
	p := b.provisioner
	return func(ctx context.Context) error {
		return p.cloud.Delete(ctx, p.lbaas(layout).AllMembers(poolID), memberID)
	}
}

func memberAt(tree openstack.ListenerTree, address netip.Addr) (openstack.Member, bool) {
	return find(tree.Members, func(m openstack.Member) bool { return m.Address == address && m.Port == APIPort })
}

// nextMemberWrite creates a machine's member. One in ERROR carries no traffic, and is deleted first.
func (b *buildPlanner) nextMemberWrite(machine string) nextChildWrite {
	return func(record *state.Record, tree openstack.ListenerTree) childWrite {
		layout, address := record.Layout, record.Machine(machine).Address
		switch member, found := memberAt(tree, address); {
		case !address.IsValid(): // Its server has failed meanwhile, and its port is gone.
			return nil
		case !found:
			return func(ctx context.Context) error {
				endpoint := netip.AddrPortFrom(address, APIPort)
				return b.provisioner.lbaas(layout).CreateMember(ctx, tree.Pool.ID, layout.SubnetID, endpoint)
			}
		case member.Status == openstack.ProvisioningError:
			return b.deleteMemberWrite(layout, tree.Pool.ID, member.ID)
		}
		return nil
	}
}

func (b *buildPlanner) planMonitor(tree openstack.ListenerTree) {
	if b.layout.Unmonitored {
		b.plan.Warnf("the load balancer's provider has no health monitors, " +
			"so a control plane server that is down still gets its share of connections")
	} else if tree.Pool.MonitorID == "" {
		b.plan.add(b.childStep(b.childChange(Create, "health monitor", "", ""), b.nextMonitorWrite, poolCreated))
	}
}

func (b *buildPlanner) nextMonitorWrite(record *state.Record, tree openstack.ListenerTree) childWrite {
	if tree.Pool.MonitorID != "" || record.Layout.Unmonitored {
		return nil
	}
	return func(ctx context.Context) error {
		err := b.provisioner.lbaas(record.Layout).CreateTCPMonitor(ctx, tree.Pool.ID)
		if failure, ok := errors.AsType[*openstack.Error](err); ok && failure.Status == http.StatusNotImplemented {
			return b.provisioner.cluster.Change(ctx, func(r *state.Record) { r.Layout.Unmonitored = true })
		}
		return err
	}
}

// AwaitMembers waits until the load balancer sends traffic to each of these control plane machines.
func (p *Provisioner) AwaitMembers(ctx context.Context, machines []state.Machine) error {
	if p.cluster.Record().Layout.Exposure == spec.None {
		return nil
	}
	for _, m := range machines {
		what := fmt.Sprintf("%s (%s) to be a working member of the API's load balancer", m.Name, m.Address)
		err := poll(ctx, loadBalancerTimeout, what, func() (bool, error) {
			tree, err := p.awaitIdleListener(ctx)
			return hasWorkingMember(tree, m.Address), err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func hasWorkingMember(tree openstack.ListenerTree, address netip.Addr) bool {
	member, found := memberAt(tree, address)
	if !found || member.Status == openstack.ProvisioningError {
		return false
	}
	// Some clouds report no health at all. Where they do, the member must be seen to work.
	reportsHealth := slices.ContainsFunc(tree.Members, func(m openstack.Member) bool {
		return m.Health == "ONLINE" || m.Health == "ERROR"
	})
	return !reportsHealth || member.Health == "ONLINE"
}
