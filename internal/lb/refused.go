package lb

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"cleat/internal/inventory"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
	"cleat/internal/sleep"
)

// refusedPorts removes the ports that refused creates leave behind.
//
// Octavia makes a load balancer's VIP port before it checks the children in the request, and keeps the port when it
// refuses them. Its answer names neither the port nor the load balancer, so the port is found by its time and place.
type refusedPorts struct {
	clients clients
	memory  *memory
	reader  *reader
	log     *slog.Logger
}

// removeDue is removeAll for an owner that stays. Most refusals leave no port, and the user must hear of them at once.
// So while Neutron shows no port, the pass does not wait for its reads to catch up, and a later pass looks again.
func (r *refusedPorts) removeDue(ctx context.Context, uid string, result *Result) error {
	var due []refusedCreate
	for _, refused := range r.memory.refusals.pending(uid) {
		ports, err := r.portsMadeDuring(ctx, refused)
		if err != nil {
			return fmt.Errorf("look for a port that Octavia kept from the refused request: %w", err)
		}

		lagLeft := time.Until(refused.answered.Add(inventory.MaxLag))
		if lagLeft > 0 && refused.taggedPortID == "" {
			r.tagPorts(ctx, refused, ports)
		}

		if len(ports) > 0 || lagLeft <= 0 {
			due = append(due, refused)
		} else {
			result.RecheckIn = sooner(result.RecheckIn, lagLeft)
		}
	}
	return r.remove(ctx, due, result)
}

// removeAll deletes the ports that Octavia has kept from an owner's refused creates.
func (r *refusedPorts) removeAll(ctx context.Context, uid string, result *Result) error {
	return r.remove(ctx, r.memory.refusals.pending(uid), result)
}

func (r *refusedPorts) remove(ctx context.Context, refusals []refusedCreate, result *Result) error {
	for _, refused := range refusals {
		if err := r.removePortOf(ctx, refused, result); err != nil {
			return fmt.Errorf("remove the port that Octavia kept from the refused request: %w", err)
		}
		r.memory.refusals.finish(refused)
	}
	return nil
}

func (r *refusedPorts) removePortOf(ctx context.Context, refused refusedCreate, result *Result) error {
	orphans, err := r.orphanedPorts(ctx, refused)
	if err != nil {
		return err
	}

	// If there are more ports than refused requests of this Manager, some port is someone else's.
	allAreOurs := r.memory.refusals.accountFor(orphans)
	if !allAreOurs {
		var ids []string
		for _, port := range orphans {
			ids = append(ids, port.ID)
		}
		message := "Octavia has kept a port from the refused request, but nothing shows which of " +
			strings.Join(ids, ", ") + " it is. None has a load balancer; delete them by hand"
		result.addNotices([]Notice{{Reason: reasonLeftAlone, Message: message}})
		return nil
	}

	for _, port := range orphans {
		if err := r.deleteVIPPorts(ctx, port); err != nil {
			return err
		}
	}
	return nil
}

// deleteVIPPorts deletes the ports of additional VIPs, and then the first port. A later look finds only the first, so
// that must stay until the others are gone.
func (r *refusedPorts) deleteVIPPorts(ctx context.Context, first openstack.Port) error {
	additional, err := r.clients.api.SecondVIPPorts(ctx, first)
	if err != nil {
		return err
	}

	for _, port := range append(additional, first) {
		deleteErr := r.clients.api.DeleteOrFail(ctx, openstack.AllPorts(), port.ID)
		if err := r.reader.confirmDeleted(ctx, openstack.AllPorts(), port.ID, deleteErr); err != nil {
			return err
		}
		r.log.Info("Deleted the port of a load balancer that Octavia refused", "port", port.ID, "name", port.Name)
	}
	return nil
}

// portsMadeDuring returns the idle VIP ports that a request may have made, by the ID of their load balancer.
func (r *refusedPorts) portsMadeDuring(ctx context.Context, refused refusedCreate) (map[string]openstack.Port, error) {
	ports, err := r.clients.api.VIPPorts(ctx)
	maps.DeleteFunc(ports, func(loadBalancerID string, port openstack.Port) bool {
		inUse := port.Status != "DOWN" || r.memory.sightings.hasLoadBalancer(loadBalancerID)
		return inUse || !refused.mayHaveMade(port)
	})
	return ports, err
}

// orphanedPorts returns the idle VIP ports that a request may have made, and whose load balancer does not exist.
func (r *refusedPorts) orphanedPorts(ctx context.Context, refused refusedCreate) ([]openstack.Port, error) {
	// Someone else's create may have been under way at the same time. After this pause, reads show its load balancer.
	if err := sleep.For(ctx, time.Until(refused.answered.Add(inventory.MaxLag))); err != nil {
		return nil, err
	}

	ports, err := r.portsMadeDuring(ctx, refused)
	if err != nil || len(ports) == 0 {
		return nil, err
	}
	listed, err := r.clients.loadBalancers.List(ctx)
	if err != nil {
		return nil, err
	}
	for _, b := range listed {
		delete(ports, b.ID)
	}
	floating, err := r.reader.listFloatingIPs(ctx)
	if err != nil {
		return nil, err
	}

	var orphans []openstack.Port
	collection := r.clients.api.LBaaS(openstack.Octavia).AllLoadBalancers()
	for _, loadBalancerID := range slices.Sorted(maps.Keys(ports)) {
		port := ports[loadBalancerID]
		hasFloatingIP := slices.ContainsFunc(floating, func(f openstack.FloatingIP) bool { return f.PortID == port.ID })
		if hasFloatingIP {
			continue
		}

		verdict, err := inventory.Absence(ctx, inventory.ByID(r.clients.api, collection, loadBalancerID), nil)
		if err != nil {
			return nil, err
		}
		if verdict.Gone {
			orphans = append(orphans, port)
		}
	}
	return orphans, nil
}

// tagPorts records a refused request on the ports that seem to be its own. They are deleted only after a pause, and
// the tag lets the next controller finish that work. A failure is only logged, since it matters only if this one stops.
func (r *refusedPorts) tagPorts(ctx context.Context, refused refusedCreate, ports map[string]openstack.Port) {
	var unused []openstack.Port
	for loadBalancerID, port := range ports {
		b, err := r.clients.api.LoadBalancer(ctx, loadBalancerID)
		if b == nil && err == nil {
			unused = append(unused, port)
		}
	}
	if !r.memory.refusals.accountFor(unused) {
		return
	}

	tag := owner.RefusalTag(refused.uid, refused.from, refused.until)
	for _, port := range unused {
		if slices.ContainsFunc(port.Tags, owner.IsMark) {
			continue
		}
		if err := r.clients.api.AddPortTag(ctx, port.ID, tag); err != nil {
			r.log.Warn("Could not tag the port of a load balancer that Octavia refused", "port", port.ID, "err", err)
		}
	}
}
