package routes

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"cleat/internal/controller/reconcile"
	"cleat/internal/openstack"
	"cleat/internal/route"
)

const (
	reasonBlocked  = "PodTrafficBlocked"
	reasonAdmitted = "PodTrafficAdmitted"

	// groupsMaxAge is how long a change to the rules of the Nodes' security groups can go unnoticed.
	groupsMaxAge = 15 * time.Minute
	// warnedNodes is how many Nodes get an Event for one blockage.
	// A large cluster has the same groups on thousands.
	warnedNodes = 10
)

// warning is an Event for a Node.
type warning struct {
	node  string
	event reconcile.Event
}

// admitPods sees that the Nodes' security groups let the routed pods in, or tells why they do not.
func (c *Controller) admitPods(ctx context.Context, nodes []*v1.Node, outcomes []route.Outcome) error {
	var steps []route.Step
	for _, o := range outcomes {
		steps = append(steps, o.Step)
	}

	// An old read is good enough to do nothing. To write or to warn takes a new one.
	plan, err := c.groups.Plan(ctx, steps, groupsMaxAge)
	writes := len(plan.Join)+len(plan.Leave) > 0
	warns := slices.ContainsFunc(warningsOf(plan.Blockages, nil), c.isDue)
	needsNewRead := writes || warns
	if err == nil && needsNewRead {
		plan, err = c.groups.Plan(ctx, steps, 0)
	}
	if openstack.Is(err, openstack.Denied) { // routes do not need the right to read security groups
		return nil
	}
	if err != nil {
		return err
	}

	warnings := warningsOf(plan.Blockages, nil)
	err = c.groups.Apply(ctx, plan)
	if err != nil {
		warnings = append(warnings, warningsOf(plan.Fixable, err)...)
	} else if len(plan.Join) > 0 {
		c.log.Info("Admitted the pods to the ports of Nodes", "securityGroup", plan.GroupName, "ports", len(plan.Join))
		c.announceAdmitted(nodes, plan)
	}
	if ctx.Err() == nil {
		c.warn(nodes, warnings)
	}
	return err
}

// announceAdmitted records an Event on each Node whose port has been opened to the pods.
func (c *Controller) announceAdmitted(nodes []*v1.Node, plan route.GroupPlan) {
	admitted := map[string]bool{}
	for _, b := range plan.Fixable {
		for _, name := range b.Nodes {
			admitted[name] = true
		}
	}

	for _, node := range nodes {
		if admitted[node.Name] {
			c.events.Eventf(referenceTo(node), v1.EventTypeNormal, reasonAdmitted,
				"The Node's port got the security group %s, which admits all traffic from the pod range", plan.GroupName)
		}
	}
}

// warningsOf returns the Events for blockages. failure, if not nil, is why the controller could not remove them.
func warningsOf(blockages []route.Blockage, failure error) []warning {
	var warnings []warning
	for _, b := range blockages {
		message := fmt.Sprintf("Pods on other Nodes cannot reach those on this one: %s. To fix it, %s",
			b.Problem, b.Fix)
		if failure != nil {
			message += fmt.Sprintf(" (the controller could not %v)", failure)
		}

		event := reconcile.Event{Warning: true, Reason: reasonBlocked, Message: message}
		for _, node := range b.Nodes[:min(len(b.Nodes), warnedNodes)] {
			warnings = append(warnings, warning{node: node, event: event})
		}
	}
	return warnings
}

func (c *Controller) isDue(w warning) bool {
	history := c.warned[w.node]
	return history == nil || history.IsDue(w.event)
}

// warn records the warnings that are due, and forgets those that no longer hold.
func (c *Controller) warn(nodes []*v1.Node, warnings []warning) {
	byNode := map[string][]reconcile.Event{}
	for _, w := range warnings {
		byNode[w.node] = append(byNode[w.node], w.event)
	}

	warned := map[string]*reconcile.History{}
	for _, node := range nodes {
		events := byNode[node.Name]
		if len(events) == 0 {
			continue
		}

		history := c.warned[node.Name]
		if history == nil {
			history = reconcile.NewHistory()
		}
		warned[node.Name] = history
		for _, event := range history.TakeDue(events, false) {
			c.events.Event(referenceTo(node), v1.EventTypeWarning, event.Reason, event.Message)
		}
	}
	c.warned = warned
}
