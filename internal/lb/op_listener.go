package lb

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// createListener makes a listener, with a default pool if one is given.
type createListener struct {
	request openstack.NewListener
	pool    ref
	// secrets hold the certificates that cleat stores for the listener. The first is its default.
	secrets []ref
	// trialFor is set for a listener that only tests whether Octavia would take it on that port.
	trialFor model.Port
}

func (a createListener) port() model.Port { return model.PortOf(a.request.Protocol, a.request.Port) }

func (a createListener) target() string { return fmt.Sprint(a.port(), a.request.Protocol, a.trialFor) }

func (a createListener) summary() Summary {
	detail := a.request.Protocol
	if a.trialFor != (model.Port{}) {
		detail = "a trial of " + a.request.Protocol + " for port " + a.trialFor.String()
	}
	return Summary{Verb: verbCreate, Kind: kindListener, Name: a.port().String(), Detail: detail}
}

func (a createListener) apply(ctx context.Context, x *executor) error {
	a.request.LoadBalancerID = x.loadBalancer.ID
	a.request.PoolID = x.idOf(a.pool)
	if len(a.secrets) > 0 {
		a.request.SNIRefs = x.idsOf(a.secrets)
		a.request.TLSRef = a.request.SNIRefs[0]
	}

	id, err := x.clients.api.CreateListener(ctx, a.request)
	if err != nil {
		return err
	}
	x.recordID(id)
	return x.awaitWrite(ctx)
}

// deleteTrialListener deletes the listener that a trial has made.
type deleteTrialListener struct {
	trial    createListener
	listener ref
}

func (a deleteTrialListener) target() string { return a.trial.target() }

func (a deleteTrialListener) summary() Summary {
	s := a.trial.summary()
	s.Verb = verbDelete
	return s
}

func (a deleteTrialListener) apply(ctx context.Context, x *executor) error {
	return removeListener(ctx, x, x.idOf(a.listener))
}

// deleteListener deletes a listener, but not its pool.
type deleteListener struct {
	listener openstack.Listener
	reason   string
}

func (a deleteListener) target() string { return a.listener.ID }

func (a deleteListener) summary() Summary {
	return Summary{Verb: verbDelete, Kind: kindListener, Name: listenerLabel(a.listener), Detail: a.reason}
}

func (a deleteListener) apply(ctx context.Context, x *executor) error {
	return removeListener(ctx, x, a.listener.ID)
}

// listenerLabel names a listener by its port number and its own protocol, as in "443/TERMINATED_HTTPS".
func listenerLabel(l openstack.Listener) string { return fmt.Sprintf("%d/%s", l.Port, l.Protocol) }

func removeListener(ctx context.Context, x *executor, id string) error {
	if err := x.clients.api.DeleteListener(ctx, id); err != nil {
		return err
	}
	return x.awaitWrite(ctx, id)
}

// updateListener sets the fields of a listener that differ from the model.
type updateListener struct {
	id     string
	port   model.Port
	have   openstack.Listener
	change openstack.ListenerChange
}

func (a updateListener) fields() string {
	var fields []string
	add := func(name string, changes bool) {
		if changes {
			fields = append(fields, name)
		}
	}
	add("name", a.change.Name != nil)
	add("ownership tags", a.change.Tags != nil)
	add("connection limit", a.change.ConnectionLimit != nil)
	add("timeouts", a.change.Timeouts != nil)
	add("certificate", a.change.TLSRef != nil)
	add(forwardedFor, a.change.Headers != nil)
	add("source ranges", a.change.AllowedCIDRs != nil)
	return strings.Join(fields, ", ")
}

func (a updateListener) target() string { return a.id + a.fields() }

func (a updateListener) summary() Summary { return listenerUpdate(a.port, a.fields()) }

func (a updateListener) apply(ctx context.Context, x *executor) error {
	return changeListener(ctx, x, a.id, a.change)
}

// narrowListener sets a listener's allow list and nothing else, so that a refusal of another field cannot stop it.
type narrowListener struct {
	id            string
	port          model.Port
	allowedBefore []netip.Prefix
	allowed       []netip.Prefix
	admitsNobody  bool
}

func (a narrowListener) target() string { return fmt.Sprint(a.id, a.admitsNobody) }

func (a narrowListener) summary() Summary {
	if a.admitsNobody {
		return listenerUpdate(a.port, "admit nobody until the new source ranges can be applied")
	}
	return listenerUpdate(a.port, "narrow the source ranges")
}

func (a narrowListener) apply(ctx context.Context, x *executor) error {
	return changeListener(ctx, x, a.id, openstack.ListenerChange{AllowedCIDRs: &a.allowed})
}

// setDefaultPool sends a listener's connections to another pool, or to none if pool is the zero value.
type setDefaultPool struct {
	listener     ref
	port         model.Port
	pool         ref
	formerPoolID string
}

func (a setDefaultPool) target() string { return a.port.String() }

func (a setDefaultPool) summary() Summary {
	if a.pool == (ref{}) {
		return listenerUpdate(a.port, "use no default pool")
	}
	return listenerUpdate(a.port, "use the new pool")
}

func (a setDefaultPool) apply(ctx context.Context, x *executor) error {
	if a.pool != (ref{}) {
		return changeListener(ctx, x, x.idOf(a.listener), openstack.ListenerChange{PoolID: new(x.idOf(a.pool))})
	}
	if err := x.clients.api.UnsetDefaultPool(ctx, x.idOf(a.listener)); err != nil {
		return err
	}
	return x.awaitWrite(ctx)
}

// touchListener sends an empty update. After it has updated a monitor, the ovn provider leaves the listener pending
// until that is written to.
type touchListener struct {
	id   string
	port model.Port
}

func (a touchListener) target() string { return a.id }

func (a touchListener) summary() Summary { return listenerUpdate(a.port, "end its pending status") }

func (a touchListener) apply(ctx context.Context, x *executor) error {
	return changeListener(ctx, x, a.id, openstack.ListenerChange{})
}

func listenerUpdate(port model.Port, detail string) Summary {
	return Summary{Verb: verbUpdate, Kind: kindListener, Name: port.String(), Detail: detail}
}

func changeListener(ctx context.Context, x *executor, id string, change openstack.ListenerChange) error {
	if err := x.clients.api.UpdateListener(ctx, id, change); err != nil {
		return err
	}
	return x.awaitWrite(ctx)
}
