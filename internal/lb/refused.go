package lb

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"cleat/internal/inventory"
	"cleat/internal/openstack"
	"cleat/internal/sleep"
)

// Octavia makes a load balancer's VIP port before it checks the children of the request, and keeps the port when it
// refuses them. Its answer names neither the port nor the load balancer. This file finds that port and deletes it.

// refusedCreate is one request for a load balancer with its children that Octavia refused.
type refusedCreate struct {
	uid                 string
	subnetID, networkID string
	// from and until are the first and last second in which its port may have been made, by the cloud's clock.
	from, until int64
	answered    time.Time
	// taggedPortID is set for a request of an earlier controller, which is known from the tag on that port.
	taggedPortID string
	// done is set once its port is dealt with.
	done bool
}

// newRefusedCreate is for a refusal that has just arrived.
func newRefusedCreate(uid string, request openstack.NewLoadBalancer, sent time.Time, refusal error) refusedCreate {
	const clockSkew = 500 * time.Millisecond
	answered := time.Now()
	r := refusedCreate{
		uid: uid, subnetID: request.SubnetID, networkID: request.NetworkID,
		from: sent.Add(-clockSkew).Unix(), until: answered.Add(clockSkew).Unix(), answered: answered,
	}

	failure, ok := errors.AsType[*openstack.Error](refusal)
	clocksDiffer := ok && !failure.Date.IsZero() && !r.covers(failure.Date)
	if clocksDiffer {
		// Some servers give the second in which the request arrived, and others that of the answer.
		took := answered.Sub(sent)
		r.from, r.until = failure.Date.Add(-took).Unix(), failure.Date.Add(time.Second+took).Unix()
	}
	return r
}

func (r refusedCreate) covers(t time.Time) bool { return r.from <= t.Unix() && t.Unix() <= r.until }

// mayHaveMade reports whether a port was made where the request asked for one, while the request was under way.
func (r refusedCreate) mayHaveMade(port openstack.Port) bool {
	during := r.covers(port.CreatedAt.Time)
	if r.subnetID == "" {
		return during && port.NetworkID == r.networkID
	}
	return during && slices.ContainsFunc(port.FixedIPs, func(ip openstack.FixedIP) bool { return ip.SubnetID == r.subnetID })
}

// refusedCreates holds the recent ones, and those that are not done. Its zero value is empty.
type refusedCreates struct {
	mu   sync.Mutex
	list []refusedCreate
}

func (r *refusedCreates) add(refused refusedCreate) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.list = slices.DeleteFunc(r.list, func(old refusedCreate) bool { return old.done && time.Since(old.answered) > time.Hour })
	r.list = append(r.list, refused)
}

func (r *refusedCreates) where(match func(refusedCreate) bool) []refusedCreate {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.list), func(refused refusedCreate) bool { return !match(refused) })
}

func (r *refusedCreates) finish(refused refusedCreate) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.Index(r.list, refused); i >= 0 {
		r.list[i].done = true
	}
}

// pending returns those of a Service that are not done.
func (r *refusedCreates) pending(uid string) []refusedCreate {
	return r.where(func(refused refusedCreate) bool { return refused.uid == uid && !refused.done })
}

// accountFor reports whether there are as many requests that may have made the ports as there are ports.
func (r *refusedCreates) accountFor(ports []openstack.Port) bool {
	requests := r.where(func(refused refusedCreate) bool { return slices.ContainsFunc(ports, refused.mayHaveMade) })
	return len(ports) <= len(requests)
}

// tidyAfterRefusals is removeRefusedPorts for a Service that stays. Most refusals leave no port, and must be reported
// at once. So while Neutron shows none, the last look is left to a later pass.
func (m *Manager) tidyAfterRefusals(ctx context.Context, uid string, result *Result) error {
	var due []refusedCreate
	for _, refused := range m.refused.pending(uid) {
		ports, err := m.portsMadeDuring(ctx, refused)
		if err != nil {
			return fmt.Errorf("look for a port that Octavia kept from the refused request: %w", err)
		}

		lagLeft := time.Until(refused.answered.Add(inventory.MaxLag))
		if lagLeft > 0 && refused.taggedPortID == "" {
			m.tagPortsOf(ctx, refused, ports)
		}

		if len(ports) > 0 || lagLeft <= 0 {
			due = append(due, refused)
		} else if result.RecheckIn == 0 || lagLeft < result.RecheckIn {
			result.RecheckIn = lagLeft
		}
	}
	return m.removeRefusedPorts(ctx, due, result)
}

// removeRefusedPorts deletes the ports that Octavia has kept from refused creates.
func (m *Manager) removeRefusedPorts(ctx context.Context, refusals []refusedCreate, result *Result) error {
	for _, refused := range refusals {
		if err := m.removePortOf(ctx, refused, result); err != nil {
			return fmt.Errorf("remove the port that Octavia kept from the refused request: %w", err)
		}
		m.refused.finish(refused)
	}
	return nil
}

// removePortOf deletes ports only if this Manager's refused requests account for all that could be the request's.
func (m *Manager) removePortOf(ctx context.Context, refused refusedCreate, result *Result) error {
	orphans, err := m.orphanedPorts(ctx, refused)
	if err != nil {
		return err
	}

	if !m.refused.accountFor(orphans) {
		var ids []string
		for _, port := range orphans {
			ids = append(ids, port.ID)
		}
		result.note([]Notice{{reasonLeftAlone, "Octavia has kept a port from the refused request, but nothing shows which of " +
			strings.Join(ids, ", ") + " it is. None has a load balancer; delete them by hand"}})
		return nil
	}

	for _, port := range orphans {
		if err := m.deleteVIPPorts(ctx, port); err != nil {
			return err
		}
	}
	return nil
}

// deleteVIPPorts deletes the first port last, since that is the one that a later look would find.
func (m *Manager) deleteVIPPorts(ctx context.Context, first openstack.Port) error {
	second, err := m.cloud.SecondVIPPorts(ctx, first)
	if err != nil {
		return err
	}

	for _, port := range append(second, first) {
		err := m.cloud.DeleteOrFail(ctx, openstack.AllPorts(), port.ID)
		if err := m.confirmDeleted(ctx, openstack.AllPorts(), port.ID, err); err != nil {
			return err
		}
		m.log.Info("Deleted the port of a load balancer that Octavia refused", "port", port.ID, "name", port.Name)
	}
	return nil
}

// portsMadeDuring returns the idle VIP ports that a request may have made, by the ID of their load balancer.
func (m *Manager) portsMadeDuring(ctx context.Context, refused refusedCreate) (map[string]openstack.Port, error) {
	ports, err := m.cloud.VIPPorts(ctx)
	maps.DeleteFunc(ports, func(id string, port openstack.Port) bool {
		return !refused.mayHaveMade(port) || port.Status != "DOWN" || m.seen.hasLoadBalancer(id)
	})
	return ports, err
}

// orphanedPorts returns the unused VIP ports that a request may have made, and whose load balancer does not exist.
func (m *Manager) orphanedPorts(ctx context.Context, refused refusedCreate) ([]openstack.Port, error) {
	// Another's create may have been under way at the same time. By then its load balancer shows, and so do the ports.
	if err := sleep.For(ctx, time.Until(refused.answered.Add(inventory.MaxLag))); err != nil {
		return nil, err
	}

	ports, err := m.portsMadeDuring(ctx, refused)
	if err != nil || len(ports) == 0 {
		return nil, err
	}

	listed, err := m.loadBalancers.List(ctx)
	if err != nil {
		return nil, err
	}
	for _, b := range listed {
		delete(ports, b.ID)
	}
	floating, err := m.listFloatingIPs(ctx)
	if err != nil {
		return nil, err
	}

	var orphans []openstack.Port
	for _, id := range slices.Sorted(maps.Keys(ports)) {
		port := ports[id]
		if slices.ContainsFunc(floating, func(f openstack.FloatingIP) bool { return f.PortID == port.ID }) {
			continue
		}
		verdict, err := inventory.Absence(ctx, inventory.ByID(m.cloud, m.cloud.LBaaS(openstack.Octavia).AllLoadBalancers(), id), nil)
		if err != nil {
			return nil, err
		}
		if verdict.Gone {
			orphans = append(orphans, port)
		}
	}
	return orphans, nil
}
