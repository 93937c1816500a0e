package routing

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"cleat/internal/lb/model"
	"cleat/internal/routed"
)

// check brings up to date all that needs no cloud, and asks for a pass if that is not enough.
func (c *Controller) check(ctx context.Context, key string) (time.Duration, error) {
	p, err := c.begin(ctx, key)
	if p == nil {
		return 0, err
	}
	defer p.end()

	if p.id.Kind == routed.KindGatewayClass {
		c.forget(key, p.memory)
		err = p.syncGatewayClass(ctx)
	} else {
		err = p.check(ctx)
	}

	if ignoreStale(err) != nil && ctx.Err() == nil {
		c.logFailure(p.id, err)
	}
	return 0, err
}

func (p *pass) check(ctx context.Context) error {
	c, m := p.controller, p.memory
	p.decide()
	if p.needsPassAnyway() {
		p.keepReferences = true
		c.passes.Add(p.key)
		return nil
	}

	p.build()
	var nodePortErr error
	if m.capabilities != nil {
		nodePortErr = p.ensureNodePorts(ctx)
	}
	if !sameModel(m.last.want, p.request.Model) {
		c.passes.AddAfresh(p.key) // what has failed so far was another request
		return nil
	}

	// A status may change although the model does not, as when a route is refused.
	err := p.publish(ctx, *m.last)
	p.warnIngresses()
	return errors.Join(nodePortErr, err)
}

// needsPassAnyway is false after a pass that has failed, even before the finalizer. Its retry is scheduled, and the
// status that it has written must not bring that forward.
func (p *pass) needsPassAnyway() bool {
	last := p.memory.last
	if p.owner.Wish != routed.Serve || last == nil {
		return true
	}
	return last.err == nil && !routed.HasFinalizer(p.owner.Object)
}

// sameModel reports whether two models ask the cloud for the same.
func sameModel(a, b *model.LoadBalancer) bool {
	return reflect.DeepEqual(forComparison(a), forComparison(b))
}

// forComparison returns a model without its Record, which the controller writes itself, and without the functions that
// give private keys, which are never equal. A key cannot change without its certificate.
func forComparison(want *model.LoadBalancer) model.LoadBalancer {
	bare := *want
	bare.Record = model.Record{}
	bare.Listeners = withoutKeys(want.Listeners)
	if want.Predecessor != nil {
		predecessor := *want.Predecessor
		predecessor.Listeners = withoutKeys(predecessor.Listeners)
		bare.Predecessor = &predecessor
	}
	return bare
}

func withoutKeys(listeners []model.Listener) []model.Listener {
	listeners = slices.Clone(listeners)
	for i := range listeners {
		certificates := slices.Clone(listeners[i].Certificates)
		for j := range certificates {
			certificates[j].Key = nil
		}
		listeners[i].Certificates = certificates
	}
	return listeners
}
