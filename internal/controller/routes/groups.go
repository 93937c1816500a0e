package routes

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"cleat/internal/openstack"
	"cleat/internal/route"
)

const (
	reasonBlocked  = "PodTrafficBlocked"
	reasonAdmitted = "PodTrafficAdmitted"

	// groupsMaxAge is how long a change to the rules of the Nodes' security groups can go unnoticed.
	groupsMaxAge = 15 * time.Minute
	// warningRepeat renews a warning that still holds before its Event expires, which by default takes an hour.
	warningRepeat = 45 * time.Minute
	// warnedNodes get an Event for one blockage. A large cluster has the same groups on thousands.
	warnedNodes = 10
)

// warning is an Event for a Node.
type warning struct{ node, message string }

// admitPods sees that the Nodes' security groups let the routed pods in, or tells why they do not.
func (c *Controller) admitPods(ctx context.Context, nodes []*v1.Node, outcomes []route.Outcome) error {
	var steps []route.Step
	for _, o := range outcomes {
		steps = append(steps, o.Step)
	}

	// An old read is good enough to do nothing. To write or to warn takes a new one.
	plan, err := c.groups.Plan(ctx, steps, groupsMaxAge)
	writes := len(plan.Join)+len(plan.Leave) > 0
	if err == nil && (writes || slices.ContainsFunc(warningsOf(plan.Blockages, nil), c.isDue)) {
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
		c.announceMended(nodes, plan)
	}
	if ctx.Err() == nil {
		c.warn(nodes, warnings)
	}
	return err
}

// announceMended records an Event on each Node whose port has been opened to the pods.
func (c *Controller) announceMended(nodes []*v1.Node, plan route.GroupPlan) {
	mended := map[string]bool{}
	for _, b := range plan.Fixable {
		for _, name := range b.Nodes {
			mended[name] = true
		}
	}

	for _, node := range nodes {
		if mended[node.Name] {
			c.events.Eventf(referenceTo(node), v1.EventTypeNormal, reasonAdmitted,
				"The Node's port got the security group %s, which admits all traffic from the pod range", plan.GroupName)
		}
	}
}

func warningsOf(blockages []route.Blockage, failure error) []warning {
	var warnings []warning
	for _, b := range blockages {
		message := fmt.Sprintf("Pods on other Nodes cannot reach those on this one: %s. To fix it, %s", b.Problem, b.Fix)
		if failure != nil {
			message += fmt.Sprintf(" (the controller could not %v)", failure)
		}
		for _, node := range b.Nodes[:min(len(b.Nodes), warnedNodes)] {
			warnings = append(warnings, warning{node, message})
		}
	}
	return warnings
}

func (c *Controller) isDue(w warning) bool {
	told, ok := c.warned[w]
	return !ok || time.Since(told) > warningRepeat
}

// warn records the warnings that are due, and forgets those that no longer hold.
func (c *Controller) warn(nodes []*v1.Node, warnings []warning) {
	warned := map[warning]time.Time{}
	for _, w := range warnings {
		warned[w] = c.warned[w]
		if !c.isDue(w) {
			continue
		}

		warned[w] = time.Now()
		node := nodes[slices.IndexFunc(nodes, func(n *v1.Node) bool { return n.Name == w.node })]
		c.events.Event(referenceTo(node), v1.EventTypeWarning, reasonBlocked, w.message)
	}
	c.warned = warned
}
