package route

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"cleat/internal/firewall"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// groupDescription marks the security group that admits the pods. It is stored, so it must not change.
const groupDescription = "Admits the routed pods of a Kubernetes cluster " + firewall.PodGroupMark

// Groups looks after the security groups of the ports that a Table's routes lead to. It is not safe for concurrent use.
type Groups struct {
	table   *Table
	network *inventory.Network
	// manage allows giving those ports a group that admits the pods.
	manage bool
	// created has the group that Neutron's lists may not show yet, with no ID if its create got no answer.
	created inventory.Recent
}

// NewGroups does not call the cloud.
func NewGroups(table *Table, network *inventory.Network, manage bool) *Groups {
	return &Groups{table: table, network: network, manage: manage}
}

// GroupPlan says where pod traffic is blocked, and what Apply would do about that.
type GroupPlan struct {
	// Blockages stay unless the operator acts. Fixable are those that Apply removes.
	Blockages, Fixable []Blockage
	// GroupName is that of the group which admits the pods.
	GroupName string
	// Join and Leave are the IDs of the ports that get and lose it.
	Join, Leave []string

	// group has no ID if it is yet to be created.
	group openstack.SecurityGroup
	// admits are the pod ranges that the group must have a rule for.
	admits []netip.Prefix
	// onPorts are the IDs of the groups that the Nodes' ports have.
	onPorts []string
}

// Plan takes the steps of the Table's last Sync or Preview, and security groups that are at most maxAge old.
func (g *Groups) Plan(ctx context.Context, steps []Step, maxAge time.Duration) (GroupPlan, error) {
	a := admission{clusterCIDRs: g.table.clusterCIDRs, pairsAreMembers: g.table.extensions[extensionDVR]}
	var ports, former []openstack.Port
	for _, step := range steps {
		port := g.table.holders[step.NextHop]
		switch {
		case port.ID == "":
		case step.needsRoute():
			a.routed = append(a.routed, routedRange{node: step.Node, pods: step.Destination, port: port})
			ports = append(ports, port)
		case step.Pair == Remove:
			former = append(former, port)
		}
	}

	var err error
	a.groups, err = g.network.SecurityGroupsOn(ctx, slices.Concat(ports, former), maxAge)
	if err != nil {
		return GroupPlan{}, fmt.Errorf("read the security groups of the Nodes: %w", err)
	}
	plan := GroupPlan{GroupName: fmt.Sprintf("k8s-pods-%s-%s", g.table.routerID, g.table.clusterCIDRs[0])}
	if !g.manage {
		plan.Blockages = a.blockages()
		return plan, nil
	}

	plan.planGroup(a, ports, former)
	return plan, nil
}

func (p *GroupPlan) isOwn(group openstack.SecurityGroup) bool {
	return group.Name == p.GroupName && group.Description == groupDescription
}

// planGroup gives the group only to the ports that keep pods out, so that nothing changes in a cluster that works.
// A port whose operator has chosen what the pods may reach stays as it is. The ports of former Nodes lose the group.
func (p *GroupPlan) planGroup(a admission, ports, former []openstack.Port) {
	p.group.Stateful = new(!firewall.WantsStateless(ports, a.groups))
	p.onPorts = slices.Sorted(maps.Keys(a.groups))
	for _, id := range p.onPorts {
		if p.isOwn(a.groups[id]) {
			p.group = a.groups[id]
			break
		}
	}

	for _, blockage := range a.blockages() {
		if blockage.verdict != firewall.Blocked || blockage.Limited {
			p.Blockages = append(p.Blockages, blockage)
			continue
		}
		p.Fixable = append(p.Fixable, blockage)
		p.Join = append(p.Join, blockage.portIDs...)
		p.admits = append(p.admits, blockage.podRange)
	}

	for _, port := range former {
		stillRouted := slices.ContainsFunc(ports, func(other openstack.Port) bool { return other.ID == port.ID })
		if !stillRouted && slices.Contains(port.SecurityGroups, p.group.ID) {
			p.Leave = append(p.Leave, port.ID)
		}
	}
}

// Apply carries out a plan that was made from a fresh read.
func (g *Groups) Apply(ctx context.Context, plan GroupPlan) error {
	portGroups := inventory.NewPortGroups(ctx, g.table.cloud)
	if err := portGroups.Remove(ctx, plan.group.ID, plan.Leave); err != nil {
		return fmt.Errorf("take security group %s from former Nodes: %w", plan.GroupName, err)
	}
	if len(plan.Join) == 0 {
		return nil
	}

	group, err := g.ensureGroup(ctx, plan)
	if err == nil {
		err = g.ensureRules(ctx, group, plan.admits)
	}
	if err == nil {
		err = portGroups.Add(ctx, group.ID, plan.Join)
	}
	if err != nil {
		return fmt.Errorf("admit the pods with security group %s: %w", plan.GroupName, err)
	}
	return nil
}

// ensureGroup returns the pods' group, and creates it unless it exists. It also finds a group that no port has, which
// a crash just after the create leaves behind.
func (g *Groups) ensureGroup(ctx context.Context, plan GroupPlan) (openstack.SecurityGroup, error) {
	if plan.group.ID != "" {
		return plan.group, nil
	}
	createdID, recent := g.created.Get(plan.GroupName)
	if createdID != "" {
		return g.table.cloud.SecurityGroup(ctx, createdID)
	}

	named, err := g.network.SecurityGroupsNamed(ctx, plan.GroupName, 0)
	if err != nil {
		return openstack.SecurityGroup{}, err
	}
	if i := slices.IndexFunc(named, plan.isOwn); i >= 0 {
		return named[i], nil
	}
	if recent {
		return openstack.SecurityGroup{}, fmt.Errorf(
			"its create got no answer less than %s ago, so Neutron may show it yet", inventory.MaxLag)
	}
	if len(named) == 0 {
		if err := g.network.CheckGroupAbsent(ctx, plan.GroupName, plan.onPorts); err != nil {
			return openstack.SecurityGroup{}, err
		}
	}

	wanted := openstack.NewSecurityGroup{
		Name:        plan.GroupName,
		Description: groupDescription,
		Stateless:   plan.group.Stateless(),
	}
	group, err := g.network.CreateSecurityGroup(ctx, wanted)
	if err == nil || openstack.IsUncertain(err) {
		g.created.Add(plan.GroupName, group.ID)
	}
	return group, err
}

// ensureRules admits the pod ranges. It also deletes Neutron's default rules, which would open all egress on Nodes
// whose operator has closed it.
func (g *Groups) ensureRules(ctx context.Context, group openstack.SecurityGroup, podRanges []netip.Prefix) error {
	admitted := map[netip.Prefix]bool{}
	for _, rule := range group.Rules {
		if rule.Direction == "egress" {
			if err := g.table.cloud.DeleteRule(ctx, rule.ID); err != nil {
				return err
			}
		} else if rule.Protocol == "" {
			admitted[firewall.RangeOf(rule)] = true
		}
	}

	var missing []openstack.Rule
	for _, pods := range podRanges {
		if !admitted[pods] {
			missing = append(missing, openstack.Rule{
				GroupID:   group.ID,
				Direction: "ingress",
				EtherType: firewall.EtherTypeOf(pods),
				Remote:    pods,
			})
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return g.table.cloud.CreateRules(ctx, missing)
}
