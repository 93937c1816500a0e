package route

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sync/errgroup"

	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

const (
	// portWrites bounds the concurrent writes to ports, so that the other controllers' requests still get through.
	portWrites = 8
	// conflictAttempts bounds the tries of a conditional write that other writers keep overtaking.
	conflictAttempts = 5
)

// apply carries out the steps and returns the routes that the router has afterwards, sorted.
// Pairs are written before routes. So after a crash, a Node that has its route also has its pair, and a pair that is
// still to be removed has a route that leads the next pass to it.
func (t *Table) apply(ctx context.Context, s state, steps []Step) ([]Outcome, []openstack.Route) {
	outcomes := make([]Outcome, len(steps))
	for i, step := range steps {
		outcomes[i] = Outcome{Step: step, Err: step.Obstacle}
	}
	t.writePairs(ctx, s, outcomes)

	remove, add := routeChanges(outcomes)
	w := routeWriter{cloud: t.cloud, atomic: t.extensions[extensionAtomic], router: s.router}
	w.write(ctx, remove, add)

	routes := slices.SortedFunc(slices.Values(w.router.Routes), compareRoutes)
	for i := range outcomes {
		o := &outcomes[i]
		_, found := slices.BinarySearchFunc(routes, o.route(), compareRoutes)
		o.Present = found && o.Route != Blocked
		if o.Route == Add && o.Err == nil && !found {
			o.Err = fault.Errorf("router %s lacks the route although Neutron accepted it", s.router.ID).
				WithFix("check for another writer of its routes")
		}
	}
	return outcomes, routes
}

// routeChanges returns the routes to write, once the address pairs have been. A route whose pair failed waits for the
// next pass, unless it is to be removed and a Node needs its range: a former Node's port must not hold up a live one.
func routeChanges(outcomes []Outcome) (remove, add []*Outcome) {
	neededRanges := map[netip.Prefix]bool{}
	for _, o := range outcomes {
		if o.needsRoute() {
			neededRanges[o.Destination] = true
		}
	}

	for i := range outcomes {
		o := &outcomes[i]
		pairDone := o.Err == nil
		mayRemove := pairDone || neededRanges[o.Destination]
		switch {
		case o.Route == Remove && mayRemove:
			remove = append(remove, o)
		case o.Route == Add && pairDone:
			add = append(add, o)
		}
	}
	return remove, add
}

// writePairs sends one write to each port that needs any.
func (t *Table) writePairs(ctx context.Context, s state, outcomes []Outcome) {
	byPort := map[string][]*Outcome{}
	for i := range outcomes {
		if o := &outcomes[i]; o.Pair == Add || o.Pair == Remove {
			byPort[o.PortID] = append(byPort[o.PortID], o)
		}
	}

	var group errgroup.Group
	group.SetLimit(portWrites)
	for _, changes := range byPort {
		group.Go(func() error {
			if err := t.writePort(ctx, s.holders[changes[0].NextHop], changes); err != nil {
				fail(changes, fmt.Errorf("set the allowed address pairs: %w", err))
			}
			return nil
		})
	}
	_ = group.Wait() // failures are in the outcomes
}

// writePort writes the port's pairs on condition that it has not changed, and reads it again if it has.
func (t *Table) writePort(ctx context.Context, port openstack.Port, changes []*Outcome) error {
	onlyRemoves := !slices.ContainsFunc(changes, func(o *Outcome) bool { return o.Pair == Add })

	for attempt := 1; ; attempt++ {
		pairs := editPairs(port.AddressPairs, changes)
		_, err := t.cloud.UpdatePort(ctx, port, openstack.PortChange{AddressPairs: &pairs})
		if openstack.Is(err, openstack.NotFound) && onlyRemoves {
			return t.confirmPortGone(ctx, port.ID, err)
		}
		if !openstack.Is(err, openstack.Conflict) || attempt == conflictAttempts {
			return err
		}

		fresh, readErr := t.cloud.PortsByID(ctx, port.ID)
		if readErr != nil {
			return readErr
		}
		// If the port is now another server's, the plan no longer holds. If it is unchanged, a retry would fail too.
		if len(fresh) != 1 || fresh[0].DeviceID != port.DeviceID || fresh[0].Revision == port.Revision {
			return err
		}
		port = fresh[0]
	}
}

// confirmPortGone returns nil if the pairs that were to be removed went with their port, and otherwise the 404.
func (t *Table) confirmPortGone(ctx context.Context, portID string, notFound error) error {
	verdict, err := inventory.Absence(ctx, inventory.ByID(t.cloud, openstack.AllPorts(), portID), nil)
	if verdict.Gone {
		return nil
	}
	return errors.Join(notFound, err)
}

// editPairs returns the pairs after the changes. The result is never nil, which would be sent as null.
func editPairs(pairs []openstack.AddressPair, changes []*Outcome) []openstack.AddressPair {
	edited := append([]openstack.AddressPair{}, pairs...)
	for _, change := range changes {
		if matches := isPairFor(change.Destination); change.Pair == Remove {
			edited = slices.DeleteFunc(edited, matches)
		} else if !slices.ContainsFunc(edited, matches) {
			edited = append(edited, openstack.AddressPair{Address: change.Destination.String()})
		}
	}
	return edited
}

func fail(outcomes []*Outcome, err error) {
	for _, o := range outcomes {
		o.Err = err
	}
}
