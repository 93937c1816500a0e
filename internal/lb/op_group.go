package lb

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/openstack"
)

// createGroup makes the owner's security group, unless that may exist already.
type createGroup struct {
	request openstack.NewSecurityGroup
	// idsOnPorts are the groups that the Nodes' ports have. One of them may be the owner's, if a list has left it out.
	idsOnPorts []string
}

func (a createGroup) target() string { return a.request.Name }

func (a createGroup) summary() Summary {
	return Summary{Verb: verbCreate, Kind: kindGroup, Name: a.request.Name}
}

func (a createGroup) apply(ctx context.Context, x *executor) error {
	uid := x.owner.UID
	if err := x.reader.confirmGroupAbsent(ctx, uid, a.request.Name, a.idsOnPorts); err != nil {
		return err
	}

	group, err := x.clients.network.CreateSecurityGroup(ctx, a.request)
	if err == nil || openstack.IsUncertain(err) {
		x.memory.newGroups.Add(uid, group.ID)
	}
	if err != nil {
		return err
	}

	x.memory.sightings.update(uid, func(seen *sighting) { seen.groupIDs = []string{group.ID} })
	x.recordID(group.ID)
	x.newGroupRules = group.Rules
	return nil
}

// setGroupStateful makes a security group stateful or stateless.
type setGroupStateful struct {
	id       string
	name     string
	stateful bool
}

func (a setGroupStateful) target() string { return fmt.Sprint(a.id, a.stateful) }

func (a setGroupStateful) summary() Summary {
	detail := fmt.Sprintf("stateful: %t, as the Nodes' groups", a.stateful)
	return Summary{Verb: verbUpdate, Kind: kindGroup, Name: a.name, Detail: detail}
}

func (a setGroupStateful) apply(ctx context.Context, x *executor) error {
	return x.clients.api.SetGroupStateful(ctx, a.id, a.stateful)
}

// deleteGroup takes a security group off every port, and deletes it.
type deleteGroup struct {
	id   string
	name string
}

func (a deleteGroup) target() string { return a.id }

func (a deleteGroup) summary() Summary {
	return Summary{Verb: verbDelete, Kind: kindGroup, Name: a.name, Detail: a.id}
}

func (a deleteGroup) apply(ctx context.Context, x *executor) error {
	ports, err := x.clients.network.PortsInGroup(ctx, a.id)
	if err != nil {
		return err
	}
	return a.applyTo(ctx, x, ports)
}

// applyTo takes the group off these ports only. Neutron refuses to delete it if another port has it too.
func (a deleteGroup) applyTo(ctx context.Context, x *executor, ports []openstack.Port) error {
	var portIDs []string
	for _, port := range ports {
		portIDs = append(portIDs, port.ID)
		if !slices.Contains(port.Tags, a.id) { // old releases of cloud-provider-openstack tag a port with its group's ID
			continue
		}
		if err := x.clients.api.DeletePortTag(ctx, port.ID, a.id); err != nil {
			return err
		}
	}
	if err := x.clients.portGroups.Remove(ctx, a.id, portIDs); err != nil {
		return err
	}

	deleteErr := x.clients.api.DeleteOrFail(ctx, openstack.AllSecurityGroups(), a.id)
	if err := x.reader.confirmDeleted(ctx, openstack.AllSecurityGroups(), a.id, deleteErr); err != nil {
		return err
	}
	x.memory.newGroups.Forget(x.owner.UID)
	return nil
}

// createRules adds rules to a security group.
type createRules struct {
	group ref
	rules []openstack.Rule
	// wider are the rules that these replace, and that a later operation deletes so that no wanted client is cut off
	// in between. If Neutron refuses the new rules, as with a full quota, the wider ones are deleted first.
	wider []openstack.Rule
}

func (a createRules) target() string { return fmt.Sprint(a.rules) }

func (a createRules) summary() Summary {
	return Summary{Verb: verbCreate, Kind: kindRule, Name: describeRules(a.rules)}
}

func (a createRules) apply(ctx context.Context, x *executor) error {
	rules := slices.Clone(a.rules)
	for i := range rules {
		rules[i].GroupID = x.idOf(a.group)
	}

	err := x.clients.api.CreateRules(ctx, rules)
	refused := openstack.Is(err, openstack.Quota) || openstack.Is(err, openstack.Denied) ||
		openstack.Is(err, openstack.Invalid)
	if !refused || len(a.wider) == 0 {
		return err
	}

	if err := removeRules(ctx, x, a.wider); err != nil {
		return err
	}
	return x.clients.api.CreateRules(ctx, rules)
}

// deleteRules deletes rules of security groups.
type deleteRules struct {
	rules []openstack.Rule
}

func (a deleteRules) target() string { return fmt.Sprint(a.rules) }

func (a deleteRules) summary() Summary {
	return Summary{Verb: verbDelete, Kind: kindRule, Name: describeRules(a.rules)}
}

func (a deleteRules) apply(ctx context.Context, x *executor) error {
	return removeRules(ctx, x, a.rules)
}

// deleteEgressRules deletes those of the owner's security group. Neutron gives each new group some, which would open
// all egress on Nodes whose operator has closed it.
type deleteEgressRules struct {
	// rules are all that the group has. They are not known yet for a group that the plan creates.
	rules []openstack.Rule
}

func (deleteEgressRules) target() string { return "" }

func (deleteEgressRules) summary() Summary {
	return Summary{Verb: verbDelete, Kind: kindRule, Name: "egress"}
}

func (a deleteEgressRules) apply(ctx context.Context, x *executor) error {
	all := slices.Concat(a.rules, x.newGroupRules)
	return removeRules(ctx, x, slices.DeleteFunc(all, func(rule openstack.Rule) bool { return !isEgress(rule) }))
}

func removeRules(ctx context.Context, x *executor, rules []openstack.Rule) error {
	for _, rule := range rules {
		if err := x.clients.api.DeleteRule(ctx, rule.ID); err != nil {
			return err
		}
	}
	return nil
}

// describeRules names the first few, and counts the rest.
func describeRules(rules []openstack.Rule) string {
	const named = 10

	var parts []string
	for _, rule := range rules[:min(len(rules), named)] {
		parts = append(parts, fmt.Sprintf("%d/%s from %s", rule.PortMin, rule.Protocol, comparableRule(rule).Remote))
	}
	if len(rules) > named {
		parts = append(parts, fmt.Sprintf("and %d more", len(rules)-named))
	}
	return strings.Join(parts, ", ")
}

// addGroupToPorts gives Nodes the owner's security group.
type addGroupToPorts struct {
	group   ref
	portIDs []string
}

func (a addGroupToPorts) target() string { return strings.Join(a.portIDs, " ") }

func (a addGroupToPorts) summary() Summary { return portsUpdate(a.portIDs, "add the security group") }

func (a addGroupToPorts) apply(ctx context.Context, x *executor) error {
	return x.clients.portGroups.Add(ctx, x.idOf(a.group), a.portIDs)
}

// removeGroupFromPorts takes the owner's security group from Nodes that are no members any more.
type removeGroupFromPorts struct {
	groupID string
	portIDs []string
}

func (a removeGroupFromPorts) target() string { return strings.Join(a.portIDs, " ") }

func (a removeGroupFromPorts) summary() Summary {
	return portsUpdate(a.portIDs, "remove the security group")
}

func (a removeGroupFromPorts) apply(ctx context.Context, x *executor) error {
	return x.clients.portGroups.Remove(ctx, a.groupID, a.portIDs)
}

func portsUpdate(ids []string, detail string) Summary {
	name := ids[0]
	if len(ids) > 1 {
		name = fmt.Sprintf("%s and %d more", ids[0], len(ids)-1)
	}
	return Summary{Verb: verbUpdate, Kind: kindPort, Name: name, Detail: detail}
}
