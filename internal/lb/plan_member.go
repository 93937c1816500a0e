package lb

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// wantedMembers returns a member for each chosen Node and family.
func (p *planner) wantedMembers(port spec.Port, monitorPort int) []openstack.NewMember {
	if port.NodePort == 0 {
		return nil
	}

	var members []openstack.NewMember
	seen := map[netip.Addr]bool{}
	for _, family := range p.memberFamilies(port) {
		chosen := p.chooseNodes(port, family)
		for i, node := range slices.Concat(chosen.active, chosen.standby) {
			m := openstack.NewMember{Name: node.Name, Address: p.memberAddress(node, family), Port: port.NodePort, MonitorPort: monitorPort}
			m.SubnetID = p.subnetToName(m.Address, family)
			switch {
			case i >= len(chosen.active):
				m.Name, m.Backup = standbyName(node), new(true)
			case p.settings.SerialAPICalls:
				m.Name = spec.Cut(fmt.Sprintf("member_%s_%s_%d", node.Name, m.Address, m.Port), spec.MaxText)
			}

			if !seen[m.Address] {
				seen[m.Address], members = true, append(members, m)
			}
		}
	}
	return members
}

func standbyName(node spec.Node) string { return spec.Cut(standbyPrefix+node.Name, spec.MaxText) }

func isStandby(m openstack.NewMember) bool { return strings.HasPrefix(m.Name, standbyPrefix) }

// anyNodeRuns reports whether a selected Node with an address of that family is not shut off.
func (p *planner) anyNodeRuns(family corev1.IPFamily) bool {
	return slices.ContainsFunc(p.selected, func(node spec.Node) bool { return !node.ShutOff && node.Address(family).IsValid() })
}

// memberChanges sorts a pool's members by their fate.
type memberChanges struct {
	keep, create   []openstack.NewMember
	update, remove []openstack.Member
}

// planMembers makes the smallest write: one member alone, and several in one batch.
func (p *planner) planMembers(port spec.Port, poolID *string, have []openstack.Member, monitorPort int) {
	want := p.wantedMembers(port, monitorPort)
	if len(want) == 0 && port.NodePort != 0 && (!p.anyEligibleNode() || len(p.selected) > 0) {
		return // Nodes or their addresses are missing; that is no reason to stop all traffic
	}
	c := p.compareMembers(port, want, p.rebuildMembers(port, poolID, want, have))
	all := slices.Concat(c.keep, c.create)
	for _, m := range c.update {
		all = append(all, m.NewMember)
	}
	p.editOf(*poolID).setMembers(c.remove, all)
	if len(c.create)+len(c.update)+len(c.remove) <= 1 || p.settings.SerialAPICalls {
		p.planMemberWrites(port, poolID, c)
		return
	}

	var deleted []string
	for _, m := range c.remove {
		deleted = append(deleted, m.ID)
	}
	detail := fmt.Sprintf("members: add %d, change %d, remove %d", len(c.create), len(c.update), len(c.remove))
	p.add(Step{
		Verb: verbUpdate, Kind: kindPool, Name: label(port), Detail: detail, chain: label(port), dropsMembers: len(deleted) > 0,
		do: func(ctx context.Context, x *executor) error {
			return x.membersSettled(ctx, *poolID, x.cloud.ReplaceMembers(ctx, *poolID, all), deleted...)
		},
	})
}

// membersSettled is settled for a write to a pool's members.
func (x *executor) membersSettled(ctx context.Context, poolID string, writeErr error, deleted ...string) error {
	x.loadBalancers.Forget(poolID)
	defer x.loadBalancers.Forget(poolID) // others may have read them during the wait
	return x.settled(ctx, writeErr, deleted...)
}

// rebuildMembers makes again those in ERROR or on a wrong subnet, which no update can mend. It takes one at a time,
// since they may still serve, and returns the pool's members after that.
func (p *planner) rebuildMembers(port spec.Port, poolID *string, want []openstack.NewMember, have []openstack.Member) []openstack.Member {
	have = slices.Clone(have)
	for i, m := range have {
		if m.Status != openstack.ProvisioningError && !p.namesWrongSubnet(m) {
			continue
		}
		j := slices.IndexFunc(want, func(w openstack.NewMember) bool { return w.Address == m.Address && w.Port == m.Port })
		if j < 0 || p.Err != nil {
			continue
		}

		if p.namesWrongSubnet(m) || p.mustRebuild(kindMember, m.Meta()) {
			p.add(deleteMember(port, poolID, m))
			p.planMemberWrites(port, poolID, memberChanges{create: want[j : j+1]})
			have[i] = openstack.Member{NewMember: want[j]}
		}
	}
	return have
}

func (p *planner) planMemberWrites(port spec.Port, poolID *string, c memberChanges) {
	for _, m := range c.create {
		p.add(memberStep(verbCreate, port, m, func(ctx context.Context, x *executor) error {
			return x.membersSettled(ctx, *poolID, x.cloud.CreateMember(ctx, *poolID, m))
		}))
	}
	for _, m := range c.update {
		p.add(memberStep(verbUpdate, port, m.NewMember, func(ctx context.Context, x *executor) error {
			return x.membersSettled(ctx, *poolID, x.cloud.UpdateMember(ctx, *poolID, m.ID, m.NewMember))
		}))
	}
	for _, m := range c.remove {
		step := deleteMember(port, poolID, m)
		step.dropsMembers = true
		p.add(step)
	}
}

func deleteMember(port spec.Port, poolID *string, m openstack.Member) Step {
	return memberStep(verbDelete, port, m.NewMember, func(ctx context.Context, x *executor) error {
		return x.membersSettled(ctx, *poolID, x.cloud.DeleteMember(ctx, *poolID, m.ID), m.ID)
	})
}

func memberStep(verb string, port spec.Port, m openstack.NewMember, do func(context.Context, *executor) error) Step {
	detail := "of port " + label(port)
	_, draining := drainingSince(m)
	switch {
	case verb == verbUpdate && draining:
		detail += ": drain"
	case verb != verbDelete && isStandby(m):
		detail += ": stand by"
	}

	name := netip.AddrPortFrom(m.Address, uint16(m.Port)).String() //nolint:gosec // a port number
	return Step{Verb: verb, Kind: kindMember, Name: name, Detail: detail, chain: label(port), do: do}
}

// compareMembers matches by address and port, as Octavia does; names and hand-set weights stay.
func (p *planner) compareMembers(port spec.Port, want []openstack.NewMember, have []openstack.Member) memberChanges {
	var c memberChanges
	missing := make(map[netip.Addr]openstack.NewMember, len(want))
	for _, m := range want {
		missing[m.Address] = m
	}
	for _, m := range have {
		next, stays := m, m.Port == port.NodePort
		if wanted, ok := missing[m.Address]; ok && stays {
			delete(missing, m.Address)
			next.NewMember = p.refreshed(m.NewMember, wanted)
		} else if stays {
			next.NewMember, stays = p.unwanted(m.NewMember)
		}
		switch {
		case !stays:
			c.remove = append(c.remove, m)
		case next.Name != m.Name || next.MonitorPort != m.MonitorPort:
			c.update = append(c.update, next)
		default:
			c.keep = append(c.keep, m.NewMember)
		}
	}
	c.create = slices.DeleteFunc(slices.Clone(want), func(m openstack.NewMember) bool { return !missing[m.Address].Address.IsValid() })
	return c
}

// refreshed returns an existing member as it should be.
func (p *planner) refreshed(m, want openstack.NewMember) openstack.NewMember {
	_, draining := drainingSince(m)
	if draining {
		m.Weight = new(1)
	}
	switch {
	case isStandby(want):
		m.Name, m.Backup = want.Name, want.Backup
	case isStandby(m) || draining && m.Backup != nil:
		m.Name, m.Backup = want.Name, new(false)
	case draining:
		m.Name = want.Name
	}

	// In serial mode, cloud-provider-openstack gives members no monitor port.
	if m.MonitorPort != want.MonitorPort && (!p.settings.SerialAPICalls ||
		!p.hold("monitor-port", strconv.Itoa(want.MonitorPort), "point the health monitor at the health check node port")) {
		m.MonitorPort = want.MonitorPort
	}
	return m
}

// unwanted decides on a member that no selected Node asks for. One whose Node is leaving first gets no new
// connections for the drain time. One whose Node has lost its addresses stays, since that is seldom true for long.
func (p *planner) unwanted(m openstack.NewMember) (next openstack.NewMember, stays bool) {
	for _, node := range p.nodes {
		selected := p.Selector.Selects(node)
		if selected && !node.Address(spec.FamilyOf(m.Address)).IsValid() && isNamedAfter(m, node) {
			return m, true
		}
		if selected || !slices.Contains(node.Addresses, m.Address) || !p.features.weights() || p.drainTime <= 0 {
			continue
		}
		since, draining := drainingSince(m)
		if !draining {
			since = p.now.Truncate(time.Second)
			m.Name, m.Weight = spec.Cut(fmt.Sprintf("%s%d/%s", drainingPrefix, since.Unix(), node.Name), spec.MaxText), new(0)
		}
		if left := since.Add(p.drainTime).Sub(p.now); left > 0 {
			p.recheckIn(left)
			return m, true
		}
	}
	return m, false
}

func isNamedAfter(m openstack.NewMember, node spec.Node) bool {
	return m.Name == node.Name || m.Name == standbyName(node) || strings.Contains(m.Name, "_"+node.Name+"_")
}

func drainingSince(m openstack.NewMember) (time.Time, bool) {
	value, ok := strings.CutPrefix(m.Name, drainingPrefix)
	seconds, _, _ := strings.Cut(value, "/")
	unix, err := strconv.ParseInt(seconds, 10, 64)
	return time.Unix(unix, 0), ok && err == nil
}
