package lb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// Step is one write to the cloud.
type Step struct {
	Verb   string `json:"verb"`
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Detail string `json:"detail,omitempty"`

	// chain groups the steps that depend on each other; all depend on those without one.
	chain string
	// closes is set for a step that keeps clients out. It is tried even after another chain has failed in any way.
	closes bool
	// urgency orders the steps of different ports; those with the same keep their order.
	urgency urgency
	// dropsMembers is set for a step that removes members for good, alone or with their pool.
	dropsMembers bool
	// pausesMonitor is set for a step that must succeed before any that drops members may run.
	pausesMonitor bool
	// reason is that of an extra Event if the cloud refuses the step.
	reason string
	do     func(ctx context.Context, x *executor) error
}

type urgency int

const (
	// urgent is the removal of a monitor, which may be probing a port that has just closed.
	urgent urgency = iota - 1
	usual
	// deferrable is a new monitor for a pool that serves. The members of all ports matter more.
	deferrable
)

func (s Step) String() string {
	text := s.Verb + " " + s.Kind + " " + s.Name
	if s.Detail != "" {
		text += " (" + s.Detail + ")"
	}
	return text
}

// The verbs and kinds of steps.
const (
	verbCreate = "create"
	verbUpdate = "update"
	verbDelete = "delete"

	kindLoadBalancer = "load balancer"
	kindListener     = "listener"
	kindPool         = "pool"
	kindMember       = "member"
	kindMonitor      = "health monitor"
	kindFloatingIP   = "floating IP"
	kindGroup        = "security group"
	kindRule         = "security group rule"
	kindPort         = "port"
)

// Notice is something that the Service's owner must know, although the pass may succeed.
type Notice struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// The reasons of notices.
const (
	reasonForcedInternal   = "LoadBalancerForcedInternal"
	reasonSearchFailed     = "LoadBalancerExternalNetworkSearchFailed"
	reasonRangesIgnored    = "LoadBalancerSourceRangesIgnored"
	reasonZoneIgnored      = "LoadBalancerAvailabilityZonesIgnored"
	reasonFloatingSkipped  = "LoadBalancerFloatingIPSkipped"
	reasonRename           = "LoadBalancerRename"
	reasonMethodUnknown    = "LoadBalancerLbMethodUnknown"
	reasonNoMembers        = "UnAvailableLoadBalancer"
	reasonSettingIgnored   = "LoadBalancerSettingIgnored"
	reasonImmutable        = "LoadBalancerImmutableField"
	reasonSingleStack      = "LoadBalancerSingleStack"
	reasonHeld             = "LoadBalancerChangeHeld"
	reasonReplaced         = "LoadBalancerReplaced"
	reasonEndpointsUnknown = "LoadBalancerEndpointsUnknown"
	reasonLeftAlone        = "LoadBalancerLeftAlone"
)

// Plan is what one pass would do for a Service. It has no steps once the cloud is as it should be.
type Plan struct {
	// LoadBalancerID is empty if the Service has no load balancer yet.
	LoadBalancerID string
	Steps          []Step
	Notices        []Notice
	// Err is what stays wrong even after the steps.
	Err error
	// Status is what the Service should show; nil leaves it as it is.
	Status *Status
	// RecheckIn, if set, is when the Service needs another pass although nothing has changed.
	RecheckIn time.Duration

	childPending bool
}

// Status is the outcome that is written to the Service. Its zero value withdraws the address.
type Status struct {
	Address string
	Ingress []corev1.LoadBalancerIngress
}

// planner builds a Plan from a situation, without any I/O.
type planner struct {
	*situation
	Plan
	held      []string // the marks of the requests that are held back
	portIndex *portIndex
	poolEdits map[string]*poolEdit // by ID
}

func newPlan(sit *situation) *Plan {
	p := &planner{situation: sit}
	p.LoadBalancerID = sit.loadBalancer.ID
	for _, message := range p.Unknown {
		p.notice(reasonSettingIgnored, "%s", message)
	}
	if p.loadBalancer.Status == openstack.ProvisioningError {
		p.planFailed()
		if len(p.Steps) == 0 { // the address is Neutron's, and can be withdrawn all the same
			p.planWithdrawal()
		}
		return &p.Plan
	}

	p.Err = errors.Join(slices.Concat(p.Problems, p.problems, p.check())...)
	if err := p.unenforceableRanges(); err != nil {
		if !p.cautious() {
			p.planClosed(err)
			p.protectProbes()
			return &p.Plan
		}
		p.notice(reasonRangesIgnored, "The load balancer is open to everyone, as it was before the takeover: %v", err)
	}

	addressIsPublic := p.planWithdrawal()
	switch {
	case p.Err != nil:
		p.planWithoutOpening()
	case addressIsPublic || len(p.tooWideRules()) > 0:
		p.planWithoutOpening()
		p.planFirstClaim()
	default:
		p.planAll()
	}
	p.protectProbes()
	return &p.Plan
}

// planFirstClaim claims a load balancer in a round that opens nothing. The claim must name all held requests.
func (p *planner) planFirstClaim() {
	if p.tree == nil || p.claimed {
		return
	}

	whole := &planner{situation: p.situation}
	whole.planAll()
	p.held = whole.held
	p.planClaim()
}

// planAll narrows source ranges first. Then groups admit new ports, and the ports that are no longer wanted go last.
func (p *planner) planAll() {
	p.noteLimits()
	for _, l := range p.ownListeners() {
		p.narrowListener(l, !p.lacksTLS(l))
	}

	populated := p.tree == nil && p.createsInOneRequest()
	if p.tree == nil {
		p.planCreate(populated)
	}
	if p.tree == nil && p.mayBeOVN {
		return // the next round sees which provider Octavia has chosen
	}
	if p.Internal {
		p.planAddress()
	}
	p.planGroup()

	kept := map[string]bool{}
	if !populated {
		first := len(p.Steps)
		p.planSparePools()
		for _, port := range p.Ports {
			kept[p.planPort(port)] = true
		}
		slices.SortStableFunc(p.Steps[first:], func(a, b Step) int { return cmp.Compare(a.urgency, b.urgency) })
	}
	if !p.Internal && !p.mustCloseFirst() {
		p.planAddress()
	}

	p.removeListeners(func(l openstack.Listener) bool { return !kept[l.ID] })
	p.planGroupCleanup()
	if p.tree != nil {
		p.planClaim()
	}
}

// planClosed keeps a Service whose source ranges cannot be enforced from being open to everyone.
func (p *planner) planClosed(cause error) {
	p.notice(reasonRangesIgnored, "The Service is not published: %v", cause)
	p.Err = errors.Join(p.Err, fmt.Errorf("the Service is not published: %w", cause))

	for _, l := range p.ownListeners() {
		p.removeListener(l.ID, l, "its source ranges cannot be enforced")
	}
	p.closeFrom(0)
	p.planWithdrawal()
	p.Status = &Status{}
}

// planFailed handles a load balancer in ERROR, which Octavia lets a project only delete.
func (p *planner) planFailed() {
	id := p.loadBalancer.ID
	served := p.Served() && !p.lost && (id == p.Spec.LoadBalancerID || p.pointed || len(p.Published) == 0)
	if served || p.role != (role{}) || len(p.otherUsers(p.Spec)) > 0 {
		p.Err = fmt.Errorf("load balancer %s is in ERROR, and is left as it is because it may still carry traffic: ask the cloud's operator for "+
			"\"openstack loadbalancer failover %[1]s\", or delete it with --cascade to have it rebuilt on the same address", id)
		return
	}
	p.Err = fmt.Errorf("load balancer %s went to ERROR before it ever served, and is built again after a pause: "+
		"if this repeats, ask the cloud's operator to look for its ID in Octavia's log", id)
	p.add(Step{Verb: verbDelete, Kind: kindLoadBalancer, Name: id, Detail: "it is in ERROR and never served", do: func(ctx context.Context, x *executor) error {
		return x.deleted(ctx, x.cloud.DeleteLoadBalancerCascade(ctx, id))
	}})
}

func (p *planner) add(step Step) { p.Steps = append(p.Steps, step) }

func (p *planner) recheckIn(delay time.Duration) {
	if p.RecheckIn == 0 || delay < p.RecheckIn {
		p.RecheckIn = delay
	}
}

// hold reports whether a change must wait, because the request was already unmet at the takeover and meeting it
// would change traffic. It waits until the request, given as value, is edited, or the owner opts in.
func (p *planner) hold(topic, value, change string) bool {
	mark := heldMark(p.Names, topic, value)
	if !p.cautious() || p.claimed && !slices.Contains(marksOn(p.loadBalancer), mark) {
		return false
	}
	if !slices.Contains(p.held, mark) {
		p.held = append(p.held, mark)
	}
	p.offer(change)
	return true
}

func (p *planner) offer(change string) {
	p.notice(reasonHeld, "A takeover changes no traffic. To %s, set the annotation %s to \"true\"", change, spec.ApplyHeldAnnotation)
}

// stuck describes a resource that Octavia has not finished with.
func stuck(kind string, meta openstack.OctaviaMeta, now time.Time) error {
	since := ""
	if changed := meta.ChangedAt(); !changed.IsZero() {
		since = " for " + max(now.Sub(changed), 0).Round(time.Second).String()
	}
	return fmt.Errorf("%s %s has been %s%s: work goes on by itself once that ends, and only the cloud's operator can end it sooner",
		kind, meta.ID, meta.Status, since)
}
