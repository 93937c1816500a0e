package routing

import (
	"context"
	"strings"

	"cleat/internal/clip"
	"cleat/internal/controller/reconcile"
	"cleat/internal/lb"
	"cleat/internal/lb/model"
	"cleat/internal/routed"
)

// The reasons of the controller's own Events. All but the last are those of Services.
const (
	reasonEnsured  = "EnsuredLoadBalancer"
	reasonUpdated  = "UpdatedLoadBalancer"
	reasonDeleting = "DeletingLoadBalancer"
	reasonDeleted  = "DeletedLoadBalancer"
	reasonFailed   = "SyncLoadBalancerFailed"
	reasonKept     = "LoadBalancerKept"
)

// maxLoggedError is in bytes. It is more than an Event holds, so that the log has the faults that the Event leaves out.
const maxLoggedError = 4096

func oneLine(err error) string { return strings.ReplaceAll(err.Error(), "\n", "; ") }

func (c *Controller) logFailure(id model.Owner, err error) {
	c.log.Error("Could not sync a Gateway or Ingress",
		"object", id.String(), "err", clip.Middle(oneLine(err), maxLoggedError))
}

// report counts and tells the failure of a pass, or its end.
func (p *pass) report(err error) {
	c, m := p.controller, p.memory
	if failing := err != nil; failing != m.failing {
		m.failing = failing
		c.metrics.countFailing(p.id.Kind, failing)
	}
	if err == nil {
		return
	}

	c.logFailure(p.id, err)
	if p.owner.Object == nil || !m.history.AllowFailure() {
		return
	}
	event := reconcile.Event{Warning: true, Reason: reasonFailed, Message: "Error syncing load balancer: " + oneLine(err)}
	c.events.Record(p.owner.Object, event)

	// Whoever waits for an Ingress's address does not look at its class.
	if p.id.Kind == model.KindIngressClass {
		for _, member := range p.snapshot.SharersOf(p.id.Name).Members {
			if routed.SharedBy(member) != p.id.Name {
				c.events.Record(member, event)
			}
		}
	}
}

// announce records an Event for each notice and warning that is due.
func (p *pass) announce(notices []lb.Notice, passFailed bool) {
	var events []reconcile.Event
	for _, notice := range notices {
		events = append(events, reconcile.Event{Warning: !notice.Routine(), Reason: notice.Reason, Message: notice.Message})
	}
	if reason := p.holdReason(); reason != "" {
		message := "The load balancer goes on serving, but is no longer updated: " + reason
		if p.owner.Wish != routed.Hold {
			message = "The shared load balancer goes on serving this Ingress: " + reason
		}
		events = append(events, reconcile.Event{Warning: true, Reason: reasonKept, Message: message})
	}

	for _, event := range p.memory.history.TakeDue(events, passFailed) {
		p.controller.events.Record(p.owner.Object, event)
	}
	p.warnIngresses()
}

// tell records the progress of a pass.
func (p *pass) tell(reason, message string) {
	p.controller.events.Record(p.owner.Object, reconcile.Event{Reason: reason, Message: message})
}

// diagnose adds to the result of a pass what keeps traffic from the owner, and sets its metric. It runs after the
// address is published, and cannot fail the pass, whatever is found.
func (p *pass) diagnose(ctx context.Context, result *lb.Result, ensureErr error) {
	c, m := p.controller, p.memory
	want := p.request.Model
	hasAddress := want.Record.HasStatus
	if m.shown != nil {
		hasAddress = len(m.shown.Addresses) > 0
	}
	if !hasAddress {
		c.metrics.forgetOwner(p.id)
		return
	}

	observation := result.Observation
	var err error
	if observation == nil && ensureErr != nil {
		observation, err = m.traffic.ObserveAfterFailure(ctx, c.manager, want)
	}
	if observation == nil {
		p.logUnchecked(ctx, err)
		return
	}

	finding, err := m.traffic.Diagnose(ctx, c.manager, observation)
	if err != nil {
		p.logUnchecked(ctx, err)
		return
	}
	if finding.RecheckIn > 0 {
		c.passes.AddAfter(p.key, finding.RecheckIn)
	}
	result.Notices = append(result.Notices, finding.Notices...)
	c.metrics.setUnreachable(p.id, finding.Unreachable)
}

func (p *pass) logUnchecked(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		p.controller.log.Warn("Could not check whether traffic reaches a load balancer", "object", p.id.String(), "err", err)
	}
}
