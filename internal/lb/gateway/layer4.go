package gateway

import (
	"slices"

	"cleat/internal/fault"
)

// layer4Pool gives a TCP, UDP or TLS port to its oldest route. Without a pool, the port serves no connection.
//
// A route that cannot be served still holds the port, so that a mistake in it does not hand its clients to another.
func (b *builder) layer4Pool(p *port) (key string) {
	var holder *route
	for _, r := range b.routes {
		attachments := slices.DeleteFunc(slices.Clone(r.attachments), func(a *attachment) bool {
			return a.listener.port() != p.Port
		})
		if len(attachments) == 0 {
			continue
		}

		err := checkSNI(p, r, holder, len(attachments))
		if err == nil && holder == nil {
			holder = r
			key, err = b.poolOf(r)
		}
		for _, a := range attachments {
			a.refusal = err
		}
	}
	return key
}

// checkSNI refuses a TLSRoute that would have to be told from others by the server name. It also keeps a route from
// getting the connections of a listener that it is not attached to.
func checkSNI(p *port, r, holder *route, attachedListeners int) error {
	switch {
	case r.Kind != KindTLSRoute:
		return nil
	case attachedListeners < len(p.listeners):
		return fault.Errorf("Octavia cannot choose by server name among the listeners of port %d", p.Number).
			WithFix("attach the route to all of them, or give each listener a port of its own")
	case holder != nil:
		return fault.Errorf("the older %s has port %d, and Octavia cannot choose by server name", holder, p.Number).
			WithFix("use another port or another Gateway")
	default:
		return nil
	}
}

func (b *builder) poolOf(r *route) (string, error) {
	if len(r.backends) != 1 {
		return "", fault.Errorf("the route has %d rules", len(r.backends)).WithFix("put all backends into one")
	}

	key, err := b.pools.For(r.String(), r.protocol(), r.backends[0])
	if err != nil {
		return "", err
	}
	return key, nil
}
