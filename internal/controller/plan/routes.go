package plan

import (
	"context"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"cleat/internal/controller/routes"
	"cleat/internal/diff"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
	"cleat/internal/route"
)

const kindRoute = "route"

func (p *planner) planRoutes(ctx context.Context, nodes []*v1.Node) error {
	p.report.Cluster.RouterID = p.options.Config.Route.RouterID
	table, err := route.NewTable(p.options.Cloud, p.report.Cluster.RouterID, p.options.RouteCIDRs)
	if err != nil {
		return err
	}
	steps, err := table.Preview(ctx, route.NodesOf(nodes))
	if err != nil {
		return err
	}

	network := inventory.NewNetwork(ctx, p.options.Cloud)
	manageGroups := p.options.Config.LoadBalancer.ManageSecurityGroups
	groups, err := route.NewGroups(table, network, manageGroups).Plan(ctx, steps, 0)
	if err != nil && !openstack.Is(err, openstack.Denied) { // routes do not need the right to read security groups
		return err
	}

	formerHops := removedHops(steps)
	routed := map[string]bool{}
	for _, step := range steps {
		p.report.Routes = append(p.report.Routes, routeOf(step, formerHops[step.Destination], groups))
		if step.Route == route.Leave {
			leftover := Leftover{Kind: kindRoute, ID: p.report.Cluster.RouterID, Name: routeName(step)}
			p.report.Leftovers = append(p.report.Leftovers, leftover)
		}

		allSoFar, seen := routed[step.Node]
		lacksAnother := seen && !allSoFar
		routed[step.Node] = step.Route != route.Blocked && !lacksAnother
	}

	slices.SortStableFunc(p.report.Routes, func(a, b Route) int { return a.Destination.Compare(b.Destination) })
	p.planConditions(nodes, routed)
	return nil
}

func routeName(step route.Step) string {
	return step.Destination.String() + " via " + step.NextHop.String()
}

// removedHops returns the next hops of the routes that are removed, by their destination.
func removedHops(steps []route.Step) map[netip.Prefix][]netip.Addr {
	hops := map[netip.Prefix][]netip.Addr{}
	for _, step := range steps {
		if step.Route == route.Remove {
			hops[step.Destination] = append(hops[step.Destination], step.NextHop)
		}
	}
	return hops
}

// routeOf returns the plan for one step, with the changes to its port. formerHops are the next hops that the step's
// destination loses.
func routeOf(step route.Step, formerHops []netip.Addr, groups route.GroupPlan) Route {
	actions := map[route.Action]Action{
		route.None:    Keep,
		route.Keep:    Keep,
		route.Add:     Create,
		route.Remove:  Delete,
		route.Leave:   Ignore,
		route.Blocked: Blocked,
	}
	r := Route{
		Destination: step.Destination,
		NextHop:     step.NextHop,
		Node:        step.Node,
		Verdict:     Verdict{Action: actions[step.Route], Reason: step.Reason},
	}

	const pair = "allowed address pair"
	destination := step.Destination.String()
	if step.Pair == route.Add {
		r.add(verbUpdate, "port", step.PortID, "add the "+pair, diff.Of(pair, "", destination)...)
	}
	if step.Pair == route.Remove {
		r.add(verbUpdate, "port", step.PortID, "remove the "+pair, diff.Of(pair, destination, "")...)
	}
	if step.Route == route.Add {
		var moved diff.Fields
		if len(formerHops) > 0 {
			moved.Add("next hop", diff.Set(formerHops), step.NextHop)
		}
		r.add(verbCreate, kindRoute, routeName(step), "", moved...)
	}
	if step.Route == route.Remove {
		r.add(verbDelete, kindRoute, routeName(step), "")
	}
	if step.Node != "" && slices.Contains(groups.Join, step.PortID) {
		r.add(verbUpdate, "port", step.PortID, "add the security group "+groups.GroupName)
	}
	if slices.Contains(groups.Leave, step.PortID) {
		r.add(verbUpdate, "port", step.PortID, "remove the security group "+groups.GroupName)
	}
	return r
}

// planConditions adds NetworkUnavailable to the plans of Nodes, since a Node with that condition takes no pods.
func (p *planner) planConditions(nodes []*v1.Node, routed map[string]bool) {
	plans := map[string]*Node{}
	for i := range p.report.Nodes {
		plans[p.report.Nodes[i].Name] = &p.report.Nodes[i]
	}
	for _, object := range nodes {
		isRouted, hasRange := routed[object.Name]
		if want, differs := routes.Condition(object, isRouted); hasRange && differs {
			fields := diff.Of("condition "+string(want.Type), conditionStatus(object, want.Type), want.Status)
			plans[object.Name].add(verbSet, "condition", string(want.Type)+"="+string(want.Status), want.Reason, fields...)
		}
	}
}

// conditionStatus returns "" if the Node lacks the condition.
func conditionStatus(object *v1.Node, kind v1.NodeConditionType) v1.ConditionStatus {
	for _, condition := range object.Status.Conditions {
		if condition.Type == kind {
			return condition.Status
		}
	}
	return ""
}
