package routing

import (
	"context"
	"errors"

	"cleat/internal/lb/model"
	"cleat/internal/routed"
)

// pass is the state of one check or pass.
type pass struct {
	controller *Controller
	key        string
	// id has no UID.
	id     model.Owner
	memory *memory

	view     *recordingView
	snapshot *routed.Snapshot
	// keepReferences is set if nothing was built, so that those of the last build still hold.
	keepReferences bool

	// owner has no Object if there is none and none is remembered. isGone tells that it is only remembered.
	owner   routed.Owner
	isGone  bool
	request routed.Request
	// builtFrom is the version of the owner's object that request was built from.
	builtFrom routed.Object
}

// begin waits for the caches and for the owner's last pass. It returns nil if ctx ends, or if the key is malformed, as
// a user's reference to a class or a Gateway may make it.
func (c *Controller) begin(ctx context.Context, key string) (*pass, error) {
	id, ok := model.ParseKey(key)
	if !ok {
		return nil, nil
	}
	if err := c.caches.await(ctx, controllerOf(id.Kind)); err != nil {
		return nil, err
	}

	p := &pass{controller: c, key: key, id: id, memory: c.lock(key), view: c.newView(ctx, key)}
	p.snapshot = c.snapshot(p.view, controllerOf(id.Kind))
	return p, nil
}

func (p *pass) end() {
	if !p.keepReferences {
		p.view.close()
	}
	p.memory.mu.Unlock()
}

// decide finds the owner, and what is to become of its load balancer.
func (p *pass) decide() {
	m := p.memory
	object := p.controller.caches.find(p.id)
	if m.served != nil && !m.isGone(object) && isNewer(m.served, object) { // the cache lacks the controller's own write
		object = m.served
	}

	// A class that is deleted and made again takes its load balancer over, since its Ingresses have never left.
	if p.id.Kind == model.KindIngressClass && object != nil && m.isGone(object) {
		if p.snapshot.Decide(object).Wish == routed.Serve {
			m.dropLoadBalancer()
		}
	}

	switch {
	case m.isGone(object):
		p.isGone = true
		p.owner = p.decideForGone()
	case object == nil:
		p.owner = routed.Owner{Owner: p.id, Wish: routed.Ignore}
	case m.served != nil:
		p.owner = p.snapshot.DecideForServed(object)
	default:
		p.owner = p.snapshot.Decide(object)
	}
}

// decideForGone releases the load balancer of an owner that went without waiting for its finalizer, unless that is a
// class whose Ingresses still rely on it.
func (p *pass) decideForGone() routed.Owner {
	served := p.memory.served
	owner := routed.Owner{Owner: routed.Identify(served), Object: served, Wish: routed.Release}
	if owner.Kind == model.KindIngressClass && len(p.snapshot.SharersOf(owner.Name).Staying) > 0 {
		owner.Wish = routed.Hold
	}
	return owner
}

// build goes by what is known so far of the load balancer's provider.
func (p *pass) build() {
	p.snapshot = p.snapshot.WithLayer4Only(p.memory.isLayer4Only())
	p.request = p.snapshot.Build(p.owner)
	p.builtFrom = p.owner.Object
	p.controller.setSelector(p.memory, p.request.Model.Nodes.Selector)
}

// learnCapabilities asks the cloud what the owner's load balancer can do, unless that is known, and builds for that.
func (p *pass) learnCapabilities(ctx context.Context) error {
	m := p.memory
	want := p.request.Model
	if m.isLayer4Only() { // the provider may depend on listeners that such a build leaves out
		want = p.snapshot.WithLayer4Only(false).Build(p.owner).Model
	}
	if m.capabilities.holdFor(want) {
		return nil
	}

	answer, err := p.controller.manager.Capabilities(ctx, want)
	if err != nil {
		return err
	}
	m.capabilities = &capabilities{
		provider:       want.Placement.Provider,
		loadBalancerID: want.Record.LoadBalancerID,
		layer4Only:     !answer.Layer7,
	}
	if m.isLayer4Only() != p.snapshot.Env.Layer4Only {
		p.build()
	}
	return nil
}

// ensureNodePorts makes the Services that the request needs, and builds it again with their node ports. One that
// cannot be made leaves its pool without members: a quota in one namespace must not hold up the routes of the others.
func (p *pass) ensureNodePorts(ctx context.Context) error {
	nodePorts := p.controller.nodePorts
	nodePorts.claim(p.id, p.request.NodePortServices)

	var errs []error
	for _, want := range p.request.NodePortServices {
		have := p.view.Service(routed.NameOf(want))
		written, err := nodePorts.ensure(ctx, controllerOf(p.id.Kind), have, want)
		errs = append(errs, err)
		if err == nil && written != have {
			p.view.written[routed.NameOf(want)] = written
		}
	}

	if len(p.view.written) > 0 {
		p.build()
	}
	return errors.Join(errs...)
}
