package infra

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

func memberAt(branch openstack.ListenerTree, address netip.Addr) (openstack.Member, bool) {
	return first(branch.Members, func(m openstack.Member) bool { return m.Address == address && m.Port == APIPort })
}

func (b *builder) planMembers(branch openstack.ListenerTree) {
	machines := slices.DeleteFunc(slices.Clone(b.record.Machines), func(m state.Machine) bool {
		return m.Role != spec.ControlPlane || m.Stage.Reached(state.Leaving)
	})
	for _, member := range branch.Members {
		if slices.ContainsFunc(machines, func(m state.Machine) bool { return m.Address == member.Address }) && member.Port == APIPort {
			continue
		}
		name := netip.AddrPortFrom(member.Address, uint16(member.Port)).String() //nolint:gosec // a port
		madeByCleat := member.Name == "" && member.Port == APIPort && b.layout.Subnet.Contains(member.Address)
		if !madeByCleat {
			b.Warnf("the API's load balancer has the member %s (%s), which cleat did not add and leaves alone", name, member.ID)
			continue
		}
		b.branchStep(Change{Delete, "member", name, member.ID, ""}, "old members", nil,
			func(ctx context.Context, record *state.Record, branch openstack.ListenerTree) func() error {
				if !slices.ContainsFunc(branch.Members, func(m openstack.Member) bool { return m.ID == member.ID }) {
					return nil
				}
				return func() error { return b.cloud.Delete(ctx, b.lbaas(record.Layout).AllMembers(branch.Pool.ID), member.ID) }
			})
	}
	// The monitor comes first, so that a member whose server is still booting gets no traffic.
	if b.layout.Unmonitored {
		b.Warnf("the load balancer's provider has no health monitors, so a control plane server that is down still gets its share of connections")
	} else if branch.Pool.MonitorID == "" {
		b.branchStep(Change{Create, "health monitor", b.nameOf(kindLoadBalancer), "", ""}, "monitor", []string{"pool"}, b.writeMonitor)
	}
	for _, m := range machines {
		member, found := memberAt(branch, m.Address)
		// In a cluster that is in use, a server gets traffic only once it has joined.
		if found && member.Status != openstack.ProvisioningError || b.record.Initialised && !m.Stage.Reached(state.Joined) && !m.First {
			continue
		}
		b.branchStep(Change{Create, "member", m.Name, "", ""}, keyOf("member", m.Name), []string{"pool", "old members", keyOf(kindPort, m.Name)}, b.writeMember(m.Name))
	}
}

func (b *builder) writeMember(machine string) branchWrite {
	return func(ctx context.Context, record *state.Record, branch openstack.ListenerTree) func() error {
		api, address := b.lbaas(record.Layout), record.Machine(machine).Address
		switch member, found := memberAt(branch, address); {
		case !address.IsValid(): // its server has failed meanwhile, and its port is gone
			return nil
		case !found:
			return func() error {
				return api.CreateMember(ctx, branch.Pool.ID, record.Layout.SubnetID, netip.AddrPortFrom(address, APIPort))
			}
		case member.Status == openstack.ProvisioningError:
			return func() error { return b.cloud.Delete(ctx, api.AllMembers(branch.Pool.ID), member.ID) }
		}
		return nil
	}
}

// AwaitMembers waits until the load balancer sends traffic to each of these control plane machines.
func (p *Provisioner) AwaitMembers(ctx context.Context, machines []state.Machine) error {
	if p.cluster.Record().Layout.Exposure == spec.None {
		return nil
	}
	for _, m := range machines {
		err := await(ctx, loadBalancerTime, fmt.Sprintf("%s (%s) to be a working member of the API's load balancer", m.Name, m.Address), func() (bool, error) {
			branch, err := p.settledBranch(ctx)
			member, found := memberAt(branch, m.Address)
			// Some clouds report no health at all. Where they do, the member must be seen to work.
			reported := slices.ContainsFunc(branch.Members, func(other openstack.Member) bool { return other.Health == "ONLINE" || other.Health == "ERROR" })
			return found && member.Status != openstack.ProvisioningError && (!reported || member.Health == "ONLINE"), err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
