package routing

import (
	"context"
	"errors"
	"time"

	networkingv1 "k8s.io/api/networking/v1"

	"cleat/internal/controller/reconcile"
	"cleat/internal/lb"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/ingress"
	"cleat/internal/lb/model"
	"cleat/internal/routed"
)

// passStep is how long one pass writes routes. Members and certificates wait no longer than that for a long change.
const passStep = 20 * time.Second

// sync runs one pass for an owner, and reports its outcome.
func (c *Controller) sync(ctx context.Context, key string) (recheckIn time.Duration, err error) {
	p, err := c.begin(ctx, key)
	if p == nil {
		return 0, err
	}
	defer p.end()
	if p.id.Kind == routed.KindGatewayClass { // a resync has met its check
		p.keepReferences = true
		c.forget(key, p.memory)
		return 0, nil
	}

	p.decide()
	var result lb.Result
	switch p.owner.Wish {
	case routed.Serve:
		result, err = p.ensure(ctx)
	case routed.Release:
		result, err = p.release(ctx)
	case routed.Hold:
		p.memory.last = nil
	case routed.Ignore:
		err = p.leaveRoutes(ctx)
	}
	if ctx.Err() != nil {
		return 0, ctx.Err()
	}

	p.announce(result.Notices, err != nil)
	if !reconcile.IsStale(err) {
		p.report(err)
	}
	if err == nil && !p.isWorthRemembering() {
		c.forget(key, p.memory)
		c.metrics.forgetOwner(p.id)
		clear(p.view.seen)
	}
	return result.RecheckIn, err
}

func (p *pass) isWorthRemembering() bool {
	return p.owner.Wish == routed.Serve || p.owner.Wish == routed.Hold || p.holdReason() != ""
}

// holdReason says why an owner's load balancer, or an Ingress's place on a shared one, is left as it is.
func (p *pass) holdReason() string {
	object, isIngress := p.owner.Object.(*networkingv1.Ingress)
	staysOnShared := isIngress && routed.SharedBy(object) != ""
	if p.owner.Wish == routed.Hold || staysOnShared {
		return p.owner.Reason
	}
	return ""
}

// ensure gives an owner its finalizer, its node ports, its load balancer and its status, in that order.
func (p *pass) ensure(ctx context.Context) (result lb.Result, err error) {
	c, m := p.controller, p.memory
	defer func(start time.Time) { c.metrics.observe(p.id.Kind, "ensure", start, err) }(time.Now())

	p.build()
	if m.isLayer4Only() || p.request.NeedsLoadBalancer() {
		if err := p.learnCapabilities(ctx); err != nil {
			m.last = &attempt{want: p.request.Model, err: err}
			publishErr := p.publish(ctx, *m.last)
			return result, errors.Join(err, publishErr)
		}
	}
	if !p.request.NeedsLoadBalancer() {
		m.last = nil
		c.settleNodePorts(p.id, nil)
		return result, p.publish(ctx, attempt{})
	}

	if err := p.addFinalizer(ctx); err != nil {
		return result, err
	}
	if err := p.recordHosts(ctx); err != nil { // before they are served, so that no crash leaves one to be taken
		return result, err
	}
	nodePortErr := p.ensureNodePorts(ctx)
	earlyErr := p.publishEarly(ctx)
	result, err = p.converge(ctx, nodePortErr == nil)
	return result, errors.Join(err, nodePortErr, earlyErr)
}

func (p *pass) addFinalizer(ctx context.Context) error {
	err := p.updateOwner(ctx, func(object routed.Object) { setFinalizer(object, frontend.Finalizer, true) })
	if err != nil {
		return err
	}
	p.memory.served = p.owner.Object
	return nil
}

// converge hands the model to lb, and publishes the outcome.
func (p *pass) converge(ctx context.Context, hasNodePorts bool) (lb.Result, error) {
	c, m := p.controller, p.memory
	want := p.request.Model
	wasConverged := m.last != nil && m.last.err == nil

	building, stop := c.untilDeleted(ctx, m, p.owner.Object)
	defer stop()
	result, ensureErr := c.manager.EnsureInSteps(building, want, passStep)
	if building.Err() != nil { // the deletion has queued a check
		m.last = nil
		return lb.Result{}, ctx.Err()
	}
	if result.Unfinished && ensureErr == nil { // the next pass goes on, with the Nodes and pods of that moment
		m.last = nil
		return result, nil
	}
	if result.Status != nil {
		m.shown = result.Status
	}
	m.last = &attempt{
		want:   want,
		result: lb.Result{LoadBalancerID: result.LoadBalancerID, Status: result.Status},
		err:    ensureErr,

		lacksNodePorts: !hasNodePorts,
	}

	publishErr := p.publish(ctx, *m.last)
	m.served = p.owner.Object
	p.diagnose(ctx, &result, ensureErr)
	if ensureErr != nil {
		return result, errors.Join(ensureErr, publishErr)
	}

	// Members that drain still use their node ports, and a pass that leaves such members asks for another.
	if result.RecheckIn == 0 {
		c.settleNodePorts(p.id, p.request.NodePortServices)
	}
	switch {
	case result.Changed && wasConverged:
		p.tell(reasonUpdated, "Updated load balancer")
	case !wasConverged:
		p.tell(reasonEnsured, "Ensured load balancer")
	}
	return result, publishErr
}

// publish writes the outcome of a pass into the owner, and into its routes or Ingresses.
func (p *pass) publish(ctx context.Context, outcome attempt) error {
	var recordErr error
	if id := outcome.result.LoadBalancerID; id != "" && outcome.result.Status != nil {
		recordErr = p.updateOwner(ctx, func(object routed.Object) {
			setAnnotation(object, frontend.RecordAnnotation, frontend.Record(p.owner.Owner, id))
		})
	}

	var err error
	switch p.id.Kind {
	case model.KindGateway:
		err = p.publishGateway(ctx, outcome)
	case model.KindIngress:
		err = p.publishIngress(ctx, outcome)
	case model.KindIngressClass:
		err = p.publishShared(ctx, outcome)
	}
	return errors.Join(ignoreStale(recordErr), ignoreStale(err))
}

// release removes an owner's resources from the cloud, and then what the controller has written into Kubernetes.
func (p *pass) release(ctx context.Context) (result lb.Result, err error) {
	c, m := p.controller, p.memory
	defer func(start time.Time) { c.metrics.observe(p.id.Kind, "delete", start, err) }(time.Now())
	if !m.failing {
		p.tell(reasonDeleting, "Deleting load balancer")
	}

	m.last = nil
	snapshot := c.snapshot(plainView{c.caches}, controllerOf(p.id.Kind))
	result, err = c.manager.Delete(ctx, snapshot.Build(p.owner).Model)
	if err != nil {
		return result, err
	}
	if !result.LeftBehind() {
		c.settleNodePorts(p.id, nil)
		p.tell(reasonDeleted, "Deleted load balancer")
	}

	if err := p.withdraw(ctx); err != nil {
		return result, err
	}
	m.dropLoadBalancer()
	c.addressFreed(p.key)
	c.checkSoon(p.key) // a new object may have its name, and its routes may have changed meanwhile
	return result, nil
}

func (p *pass) withdraw(ctx context.Context) error {
	if err := p.leaveRoutes(ctx); err != nil {
		return err
	}
	if p.id.Kind == model.KindIngressClass {
		if err := p.dismiss(ctx, p.snapshot.SharersOf(p.id.Name).Left); err != nil {
			return err
		}
	}
	if p.isGone {
		return nil
	}

	if err := p.withdrawAddress(ctx, p.id.Kind, p.owner.Object); err != nil {
		return err
	}
	return p.updateOwner(ctx, func(object routed.Object) {
		setFinalizer(object, frontend.Finalizer, false)
		setAnnotation(object, frontend.RecordAnnotation, "")
		setAnnotation(object, ingress.HostsAnnotation, "")
	})
}
