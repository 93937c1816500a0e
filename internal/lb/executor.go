package lb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"cleat/internal/inventory"
	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
	"cleat/internal/sleep"
)

// executor runs the steps of one plan.
type executor struct {
	*Manager
	names spec.Names
	// loadBalancer is the one that the steps write to. The step that creates it sets it.
	loadBalancer openstack.LoadBalancer
	// reread is set once balancer is as a wait has found it, after the last write.
	reread bool
	// updated holds the floating IPs as the steps so far have left them, by ID.
	updated map[string]openstack.FloatingIP
	// notices tell what the steps did.
	notices []Notice
	// paused holds the pools whose monitors the steps have deleted, and are yet to make again.
	paused []inventory.PoolTree
}

func (x *executor) notice(reason, format string, args ...any) {
	x.notices = append(x.notices, Notice{reason, fmt.Sprintf(format, args...)})
}

// apply goes forward as far as it can: a step that the cloud refuses stops only the steps that depend on it.
// After any other failure, only the steps that close something still run. If a monitor could not be paused,
// even those leave the members in place.
func (x *executor) apply(ctx context.Context, plan *Plan) error {
	var errs []error
	broken := map[string]bool{}
	halted, probesAtRisk := false, false
	for _, step := range plan.Steps {
		stopped := halted && !step.closes
		cutsOffOthers := probesAtRisk && step.dropsMembers
		if broken[step.chain] || stopped || cutsOffOthers {
			continue
		}
		err := step.do(ctx, x)
		if err == nil {
			x.log.Info("Changed the cloud for a Service", "service", x.names.Key(), "change", step.String())
			continue
		}
		errs = append(errs, fmt.Errorf("%s: %w", step, err))
		refused := slices.ContainsFunc([]openstack.Kind{openstack.Invalid, openstack.Quota, openstack.Denied, openstack.NotFound},
			func(kind openstack.Kind) bool { return openstack.Is(err, kind) })
		if refused && step.reason != "" {
			plan.Notices = append(plan.Notices, Notice{step.reason, "The cloud refuses to " + step.String()})
		}

		// No write can succeed while the load balancer is pending or in ERROR.
		unwritable := errors.Is(err, errWentToError) || errors.As(err, new(waitError)) && step.chain != addressChain
		if ctx.Err() != nil || unwritable {
			break
		}
		stopsOthers := step.chain == "" || !refused && step.chain != addressChain
		probesAtRisk = probesAtRisk || step.pausesMonitor
		halted = halted || stopsOthers || probesAtRisk
		broken[step.chain] = true
	}
	plan.Notices = append(plan.Notices, x.notices...)
	return errors.Join(append(errs, x.lostMonitors()...)...)
}

// settled takes the result of a write to Octavia, and waits until the load balancer accepts the next.
// deleted holds the IDs of the children that the write removes.
func (x *executor) settled(ctx context.Context, writeErr error, deleted ...string) error {
	if writeErr != nil {
		return writeErr
	}
	b, err := x.awaitWrite(ctx)
	if err != nil {
		return err
	}
	return x.resume(ctx, b, deleted...)
}

// resume goes on with the load balancer as a wait has found it, once its children are finished too.
func (x *executor) resume(ctx context.Context, b *openstack.LoadBalancer, deleted ...string) error {
	b, err := x.awaitChildren(ctx, b, deleted...)
	switch {
	case err != nil:
		return err
	case b == nil:
		return fmt.Errorf("load balancer %s was deleted meanwhile", x.loadBalancer.ID)
	case b.Status == openstack.ProvisioningError:
		return fmt.Errorf("load balancer %s %w", b.ID, errWentToError)
	}
	x.loadBalancer, x.reread = *b, true
	return nil
}

var errWentToError = errors.New("went to ERROR")

// awaitWrite is await for the result of a write. A read that is behind shows the load balancer as it was before, and
// the next plan would then undo or repeat the write.
//
// A write that ends in the same second as the one before it may leave no trace. But reads cannot be further behind
// than the state that they showed is old, so the wait is short then.
func (x *executor) awaitWrite(ctx context.Context) (*openstack.LoadBalancer, error) {
	before := x.loadBalancer
	var possibleLag time.Duration
	if changed := before.ChangedAt(); !changed.IsZero() {
		possibleLag = min(time.Since(changed), inventory.MaxLag)
	}
	deadline := time.Now().Add(possibleLag)

	for {
		b, err := x.await(ctx, before.ID)
		if err != nil || b == nil || differs(before, *b) || !time.Now().Before(deadline) {
			return b, err
		}
		if err := sleep.For(ctx, min(time.Until(deadline), time.Second)); err != nil {
			return nil, err
		}
	}
}

func differs(a, b openstack.LoadBalancer) bool {
	sameState := a.ChangedAt().Equal(b.ChangedAt()) && a.Status == b.Status
	sameMarks := a.Name == b.Name && a.Description == b.Description && sameSet(a.Tags, b.Tags)
	return !sameState || !sameMarks || !sameSet(a.Listeners, b.Listeners) || !sameSet(a.Pools, b.Pools)
}

// deleted takes the result of deleting the load balancer, and waits until it is gone.
func (x *executor) deleted(ctx context.Context, writeErr error) error {
	id := x.loadBalancer.ID
	x.reread = false
	x.loadBalancers.Forget(id)
	if openstack.Is(writeErr, openstack.NotFound) {
		return x.confirmLoadBalancerGone(ctx, x.names.UID, id, x.loadBalancer.PortID)
	}
	if writeErr != nil {
		return writeErr
	}

	b, err := x.awaitDeletion(ctx)
	if err != nil {
		return err
	}
	if b != nil {
		return fmt.Errorf("it is %s and not gone: if this repeats, ask the cloud's operator to look for its ID in Octavia's log", b.Status)
	}
	x.seen.dropLoadBalancer(x.names.UID, id)
	return nil
}

// create returns once Octavia shows the new load balancer, and has finished building it.
func (x *executor) create(ctx context.Context, request openstack.NewLoadBalancer) error {
	uid := x.names.UID
	if err := x.creates.check(uid); err != nil {
		return err
	}
	created, sent, err := x.creates.send(ctx, x.cloud, request)
	if err != nil {
		return x.createFailed(request, sent, err)
	}

	x.loadBalancer = created
	x.created.Add(uid, created.ID)
	x.seen.update(uid, func(seen *sighting) { seen.loadBalancerID, seen.vipPortID = created.ID, created.PortID })

	var b *openstack.LoadBalancer
	err = inventory.AwaitCreated(ctx, "load balancer "+created.ID, func(ctx context.Context) (shown bool, err error) {
		b, err = x.await(ctx, created.ID)
		return b != nil, err
	})
	if err != nil {
		return err
	}
	x.created.Forget(uid)
	return x.resume(ctx, b)
}

// createFailed remembers what a failed create may have left behind.
func (x *executor) createFailed(request openstack.NewLoadBalancer, sent time.Time, err error) error {
	uid := x.names.UID
	x.creates.record(uid, err)
	if openstack.IsUncertain(err) {
		x.seen.update(uid, func(seen *sighting) { seen.uncertainAt = time.Now() })
	}
	if refusesOwnPort(request, err) {
		return explainOwnPort(request, err)
	}
	if len(request.Listeners) == 0 || !x.creates.recordRefusal(uid, err) {
		return err
	}

	if request.PortID == "" {
		x.refused.add(newRefusedCreate(uid, request, sent, err))
	}
	return fmt.Errorf("%w; the next try creates the parts one by one", err)
}

func (x *executor) deleteRules(ctx context.Context, rules []openstack.Rule, match func(openstack.Rule) bool) error {
	for _, rule := range rules {
		if !match(rule) {
			continue
		}
		if err := x.cloud.DeleteRule(ctx, rule.ID); err != nil {
			return err
		}
	}
	return nil
}

// deleteGroup first takes the group off every port, with the tag that older controllers put beside it.
func (x *executor) deleteGroup(ctx context.Context, id string) error {
	ports, err := x.network.PortsInGroup(ctx, id)
	if err != nil {
		return err
	}
	var portIDs []string
	for _, port := range ports {
		portIDs = append(portIDs, port.ID)
		if slices.Contains(port.Tags, id) {
			if err := x.cloud.DeletePortTag(ctx, port.ID, id); err != nil {
				return err
			}
		}
	}
	if err := x.portGroups.Remove(ctx, id, portIDs); err != nil {
		return err
	}
	err = x.cloud.DeleteOrFail(ctx, openstack.AllSecurityGroups(), id)
	if err := x.confirmDeleted(ctx, openstack.AllSecurityGroups(), id, err); err != nil {
		return err
	}
	x.createdGroups.Forget(x.names.UID)
	return nil
}
