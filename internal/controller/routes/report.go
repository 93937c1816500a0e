package routes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"cleat/internal/route"
)

// conditionWrites is how many Nodes' conditions are written at once.
const conditionWrites = 8

// report turns the outcomes of a pass into log lines, Events and the state that the conditions follow.
func (c *Controller) report(nodes []*v1.Node, outcomes []route.Outcome) {
	byName := make(map[string]*v1.Node, len(nodes))
	for _, node := range nodes {
		byName[node.Name] = node
	}

	routed := map[string]bool{}
	left := map[route.Step]bool{}
	for _, o := range outcomes {
		if o.Node != "" {
			allSoFar, seen := routed[o.Node]
			lacksAnother := seen && !allSoFar
			routed[o.Node] = o.Present && !lacksAnother
		}
		if o.Err == nil && o.Route == route.Leave {
			left[o.Step] = true
		}

		if o.Err != nil && o.Node != "" {
			c.reportFailure(byName[o.Node], o)
		} else {
			c.logOutcome(o)
		}
	}
	c.routed, c.left = routed, left
}

func (c *Controller) logOutcome(o route.Outcome) {
	log := c.log.With("destination", o.Destination, "nextHop", o.NextHop)
	switch {
	case o.Err != nil:
		log.Error("Could not remove a route", "error", o.Err)
	case o.Route == route.Leave:
		if !c.left[o.Step] {
			log.Warn("Leaving a route inside the cluster CIDR that no Node accounts for", "reason", o.Reason)
		}
	case o.Route == route.Add:
		log.Info("Added a route", "node", o.Node)
	case o.Route == route.Remove:
		log.Info("Removed a route", "reason", o.Reason)
	case o.Pair == route.Add:
		log.Info("Restored an allowed address pair", "node", o.Node, "port", o.PortID)
	case o.Pair == route.Remove:
		log.Info("Removed an allowed address pair", "port", o.PortID)
	}
}

func (c *Controller) reportFailure(node *v1.Node, o route.Outcome) {
	uninitialized := slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool {
		return t.Key == cloudapi.TaintExternalCloudProvider
	})
	if o.Route == route.Blocked && uninitialized {
		return // it is still waiting for its addresses
	}

	c.log.Error("Could not create a route", "destination", o.Destination, "node", node.Name, "error", o.Err)
	c.events.Eventf(referenceTo(node), v1.EventTypeWarning, "FailedToCreateRoute",
		"Could not create route %s for node %s: %v", o.Destination, node.Name, o.Err)
}

func referenceTo(node *v1.Node) *v1.ObjectReference {
	return &v1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}
}

// setConditions corrects NetworkUnavailable on each Node that has a pod range.
func (c *Controller) setConditions(ctx context.Context, nodes []*v1.Node) error {
	failures := make([]error, len(nodes))
	var group errgroup.Group
	group.SetLimit(conditionWrites)
	for i, node := range nodes {
		routed, hasRange := c.routed[node.Name]
		want, differs := Condition(node, routed)
		if !hasRange || !differs {
			continue
		}
		group.Go(func() error {
			if err := c.patchCondition(ctx, node.Name, want); err != nil && !apierrors.IsNotFound(err) {
				failures[i] = fmt.Errorf("set the condition %s of Node %s: %w", want.Type, node.Name, err)
			}
			return nil
		})
	}
	_ = group.Wait() // one Node's failure must not hide another's
	return errors.Join(failures...)
}

// Condition returns the NetworkUnavailable that a Node with a pod range should have, and whether it has another.
// The reasons and messages are those of Kubernetes' route controller, so that either can follow the other.
func Condition(node *v1.Node, routed bool) (want v1.NodeCondition, differs bool) {
	now := metav1.Now()
	want = v1.NodeCondition{
		Type:               v1.NodeNetworkUnavailable,
		Status:             v1.ConditionTrue,
		Reason:             "NoRouteCreated",
		Message:            "RouteController failed to create a route",
		LastHeartbeatTime:  now,
		LastTransitionTime: now,
	}
	if routed {
		want.Status, want.Reason, want.Message = v1.ConditionFalse, "RouteCreated", "RouteController created a route"
	}

	hasIt := slices.ContainsFunc(node.Status.Conditions, func(have v1.NodeCondition) bool {
		return have.Type == want.Type && have.Status == want.Status && have.Reason == want.Reason
	})
	return want, !hasIt
}

// patchCondition does what nodeutil.SetNodeCondition does, which cannot be cancelled.
func (c *Controller) patchCondition(ctx context.Context, name string, condition v1.NodeCondition) error {
	var patch struct {
		Status struct {
			Conditions []v1.NodeCondition `json:"conditions"`
		} `json:"status"`
	}
	patch.Status.Conditions = []v1.NodeCondition{condition}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	_, err = c.kube.CoreV1().Nodes().PatchStatus(ctx, name, body)
	return err
}
