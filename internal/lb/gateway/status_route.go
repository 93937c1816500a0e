package gateway

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	v1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/lb/frontend"
)

// RouteStatus returns the status that a route should have. It changes only cleat's entries for this Gateway, and
// those that stay keep their places.
func (r *Request) RouteStatus(key RouteKey, present v1.RouteStatus) v1.RouteStatus {
	i := slices.IndexFunc(r.routes, func(candidate *route) bool { return candidate.RouteKey == key })
	if i < 0 {
		return WithoutParent(present, key.Namespace, r.name())
	}
	route := r.routes[i]

	status := withoutEntries(present, func(entry v1.RouteParentStatus) bool {
		isWanted := slices.ContainsFunc(route.parents, func(p parent) bool { return p.owns(entry) })
		return isOurEntry(entry, key.Namespace, r.name()) && !isWanted
	})
	for _, p := range route.parents {
		at := slices.IndexFunc(status.Parents, p.owns)
		if at < 0 {
			at = len(status.Parents)
			status.Parents = append(status.Parents,
				v1.RouteParentStatus{ParentRef: *p.ref.DeepCopy(), ControllerName: frontend.GatewayController})
		}

		refusal, partial := p.verdict()
		c := editConditions(status.Parents[at].Conditions, route.generation)
		c.report(string(v1.RouteConditionAccepted), refusal)
		c.report(string(v1.RouteConditionResolvedRefs), route.whyUnresolved())
		c.flag(string(v1.RouteConditionPartiallyInvalid), partial)
		status.Parents[at].Conditions = c.list
	}
	return status
}

// WithoutParent returns a route's status without cleat's entries for a Gateway.
func WithoutParent(present v1.RouteStatus, routeNamespace string, gateway types.NamespacedName) v1.RouteStatus {
	return withoutEntries(present, func(entry v1.RouteParentStatus) bool {
		return isOurEntry(entry, routeNamespace, gateway)
	})
}

// withoutEntries returns a copy. Its list is never nil, which the API server would refuse.
func withoutEntries(present v1.RouteStatus, goes func(v1.RouteParentStatus) bool) v1.RouteStatus {
	status := v1.RouteStatus{Parents: []v1.RouteParentStatus{}}
	for _, entry := range present.Parents {
		if !goes(entry) {
			status.Parents = append(status.Parents, *entry.DeepCopy())
		}
	}
	return status
}

func isOurEntry(entry v1.RouteParentStatus, routeNamespace string, gateway types.NamespacedName) bool {
	return entry.ControllerName == frontend.GatewayController && namesGateway(entry.ParentRef, routeNamespace, gateway)
}

func (p parent) owns(entry v1.RouteParentStatus) bool {
	return entry.ControllerName == frontend.GatewayController && reflect.DeepEqual(entry.ParentRef, p.ref)
}

// verdict says why nothing of the route is served for this parent, or else which parts are not.
func (p parent) verdict() (refusal, partial *problem) {
	if p.refusal != nil {
		return p.refusal, nil
	}

	var whole error
	dropped := map[int]error{}
	for _, a := range p.attachments {
		whole = cmp.Or(whole, a.refusal)
		maps.Copy(dropped, a.dropped)
	}

	isAccepted := slices.ContainsFunc(p.attachments, (*attachment).isAccepted)
	switch {
	case !isAccepted && whole != nil:
		return newProblem(v1.RouteReasonUnsupportedValue, whole), nil
	case !isAccepted:
		return newProblem(v1.RouteReasonUnsupportedValue, droppedRules(dropped)), nil
	case whole != nil:
		return nil, newProblem(v1.RouteReasonUnsupportedValue, fmt.Errorf("%s on one listener: %w", droppedRule, whole))
	case len(dropped) > 0:
		return nil, newProblem(v1.RouteReasonUnsupportedValue, droppedRules(dropped))
	default:
		return nil, nil
	}
}

// droppedRule is how the specification has the message of PartiallyInvalid start.
const droppedRule = "Dropped Rule"

func droppedRules(dropped map[int]error) error {
	var parts []string
	for _, index := range slices.Sorted(maps.Keys(dropped)) {
		parts = append(parts, fmt.Sprintf("spec.rules[%d]: %v", index, dropped[index]))
	}
	return fmt.Errorf("%s %s", droppedRule, strings.Join(parts, ". "+droppedRule+" "))
}
