package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/clip"
	"cleat/internal/inventory"
	"cleat/internal/lb"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/gateway"
	"cleat/internal/lb/ingress"
	"cleat/internal/lb/model"
	"cleat/internal/routed"
)

// planRouted plans the Gateways and the Ingresses, as far as their controllers would run.
func (p *planner) planRouted(ctx context.Context, manager *lb.Manager, all owners) {
	plan := func(kinds ...string) []Owner {
		chosen := slices.DeleteFunc(all.routed.Owners(), func(o routed.Owner) bool { return !slices.Contains(kinds, o.Kind) })
		planned := inventory.Each(chosen, func(o routed.Owner) Owner { return planOwner(ctx, manager, all.routed, o) })
		return append([]Owner{}, planned...)
	}

	switch {
	case !p.options.Routed.Gateways:
		p.warnOfUnplanned(all.routed, "gateway", model.KindGateway)
	case !all.routed.KnowsGateways:
		p.noteUnknown("Gateways", all.routedErr)
	default:
		p.report.Gateways = plan(model.KindGateway)
	}

	switch {
	case !p.options.Routed.Ingresses:
		p.warnOfUnplanned(all.routed, "ingress", model.KindIngress, model.KindIngressClass)
	case !all.routed.KnowsIngresses:
		p.noteUnknown("Ingresses", all.routedErr)
	default:
		p.report.Ingresses = plan(model.KindIngress, model.KindIngressClass)
	}
}

// warnOfUnplanned says so if cleat has served objects of some kinds, and their controller is off.
func (p *planner) warnOfUnplanned(snapshot *routed.Snapshot, controller string, kinds ...string) {
	for _, owner := range snapshot.Owners() {
		if slices.Contains(kinds, owner.Kind) && routed.HasFinalizer(owner.Object) {
			p.report.Warnings = append(p.report.Warnings, fmt.Sprintf(
				"the plan leaves out %s and its like: add %s to --controllers", owner.Owner, controller))
			return
		}
	}
}

func planOwner(ctx context.Context, manager *lb.Manager, snapshot *routed.Snapshot, owner routed.Owner) Owner {
	o := Owner{Kind: owner.Kind, Namespace: owner.Namespace, Name: owner.Name, Verdict: Verdict{Action: Keep}}
	var err error
	switch owner.Wish {
	case routed.Serve:
		err = o.planToServe(ctx, manager, snapshot, owner)
	case routed.Release:
		err = o.planToRelease(ctx, manager, snapshot.Build(owner).Model)
	default:
		o.Action = Ignore
		o.Reason = "its load balancer stays as it is: " + cmp.Or(owner.Reason, "it serves until another is ready")
	}
	if err != nil {
		o.failToRead(err)
	}
	return o
}

func (o *Owner) planToRelease(ctx context.Context, manager *lb.Manager, want *model.LoadBalancer) error {
	o.Action = Delete
	plan, err := manager.PreviewDelete(ctx, want)
	if err != nil {
		return err
	}
	o.LoadBalancerID = plan.LoadBalancerID
	o.addPlan(plan)
	return nil
}

func (o *Owner) planToServe(
	ctx context.Context, manager *lb.Manager, snapshot *routed.Snapshot, owner routed.Owner,
) error {
	request := snapshot.Build(owner)
	if request.NeedsLoadBalancer() {
		capabilities, err := manager.Capabilities(ctx, request.Model)
		if err != nil {
			return err
		}
		if !capabilities.Layer7 {
			request = snapshot.WithLayer4Only(true).Build(owner)
		}
	}

	if request.Gateway != nil {
		o.addRefusals(request.Gateway)
	} else {
		o.addWarnings(request.Ingress)
	}
	if !request.NeedsLoadBalancer() {
		o.fail(Blocked, cmp.Or(errors.Join(request.Model.Problems...), errNothingToServe))
		return nil
	}

	plan, err := manager.Preview(ctx, request.Model)
	if err != nil {
		return err
	}
	o.LoadBalancerID = plan.LoadBalancerID
	if plan.LoadBalancerID == "" {
		o.Action = Create
	}
	o.addNodePorts(snapshot.Env.Cluster, request.Request)
	o.addPlan(plan)
	if plan.Status != nil && owner.Kind != model.KindIngressClass {
		o.addAddress("address", joinAddresses(routed.Addresses(owner.Object)), joinAddresses(plan.Status.Addresses))
	}
	return nil
}

var errNothingToServe = errors.New("nothing on it can be served, so it gets no load balancer")

func (o *Owner) addNodePorts(cluster frontend.Cluster, request frontend.Request) {
	for _, want := range request.NodePortServices {
		name := routed.NameOf(want)
		if have := cluster.Service(name); have == nil || !frontend.SameNodePortService(have, want) {
			o.add(verbSet, "Service", name.String(), "a node port for "+want.Labels[frontend.NodePortLabel])
		}
	}
}

// addRefusals records what the statuses of the listeners and routes would say against them.
func (o *Owner) addRefusals(request *gateway.Request) {
	add := func(subject string, conditions []metav1.Condition) {
		for _, condition := range conditions {
			refusal := clip.Middle(fmt.Sprintf("%s: %s: %s", subject, condition.Reason, condition.Message), clip.MaxEvent)
			if isRefusal(condition) && !slices.Contains(o.Refusals, refusal) {
				o.Refusals = append(o.Refusals, refusal)
			}
		}
	}

	for _, listener := range request.GatewayStatus(gateway.Outcome{Pending: true}).Listeners {
		add("listener "+string(listener.Name), listener.Conditions)
	}
	for _, key := range request.Routes() {
		for _, parent := range request.RouteStatus(key, gatewayv1.RouteStatus{}).Parents {
			add(key.Kind+" "+key.NamespacedName.String(), parent.Conditions)
		}
	}
}

func isRefusal(condition metav1.Condition) bool {
	switch gatewayv1.RouteConditionType(condition.Type) {
	case gatewayv1.RouteConditionAccepted, gatewayv1.RouteConditionResolvedRefs: // listeners have these two as well
		return condition.Status == metav1.ConditionFalse
	case gatewayv1.RouteConditionPartiallyInvalid:
		return condition.Status == metav1.ConditionTrue
	default:
		return false
	}
}

func (o *Owner) addWarnings(request *ingress.Request) {
	byText := func(a, b types.NamespacedName) int { return strings.Compare(a.String(), b.String()) }
	for _, name := range slices.SortedFunc(maps.Keys(request.Warnings), byText) {
		prefix := ""
		if o.Kind == model.KindIngressClass {
			prefix = "Ingress " + name.String() + ": "
		}
		for _, warning := range request.Warnings[name] {
			o.addEvent(warning.Reason, prefix+warning.Message)
		}
	}
}

func joinAddresses(addresses []netip.Addr) string {
	var words []string
	for _, address := range addresses {
		words = append(words, address.String())
	}
	return strings.Join(words, ", ")
}
