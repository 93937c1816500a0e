package lb

import (
	"fmt"
	"slices"

	"cleat/internal/inventory"
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// A takeover from cloud-provider-openstack changes no traffic. So on an adopted load balancer, cleat's better defaults
// are only offered, and so are the requests that the other controller had left unmet. This file holds that mechanism.
// Each place where it applies asks holdsChanges or holds.hold.

// holdsChanges reports whether the load balancer was adopted, and its owner has not yet asked for the held changes.
func (s *snapshot) holdsChanges() bool { return s.relation.Role.Adopted && !s.want.ApplyHeld }

// inheritedChildren returns the listeners and pools in the form of the model's predecessor, and whether that applies.
// It no longer does once the load balancer has a pool of cleat's own form, so that no change is ever taken back.
func (s *snapshot) inheritedChildren(tree *inventory.Tree) (wanted wantedChildren, applies bool) {
	predecessor := s.relation.Predecessor()
	hasOwnPool := slices.ContainsFunc(tree.Pools, func(pool inventory.PoolTree) bool {
		return s.relation.IsNamedByKey(pool.Name)
	})
	if predecessor == nil || !s.holdsChanges() || hasOwnPool {
		return wantedChildren{}, false
	}

	listeners := slices.DeleteFunc(slices.Clone(predecessor.Listeners), func(want model.Listener) bool {
		return !slices.ContainsFunc(tree.Listeners, func(have openstack.Listener) bool {
			return have.Name == predecessor.Name && have.Protocol == want.Protocol && have.Port == want.PortNumber
		})
	})
	wanted = newWantedChildren(listeners, predecessor.Pools, s.identity.Names)
	wanted.inherited = true
	for _, listener := range wanted.listeners {
		listener.name = predecessor.Name
	}
	for _, pool := range wanted.pools {
		pool.name = pool.Key
	}
	return wanted, len(listeners) > 0
}

// holds gathers the requests that one plan holds back.
type holds struct {
	snap *snapshot
	plan *Plan
	// marks record those requests. They are written on the load balancer with its claim.
	marks []string
}

// hold holds a change back if the request was already unmet at the takeover, and reports whether it has. topic names
// the request, and value is what it asks for: once that is edited, the change is made. change describes it to the user.
func (h *holds) hold(topic, value, change string) (held bool) {
	snap := h.snap
	if !snap.holdsChanges() {
		return false
	}
	mark := snap.identity.HeldMark(topic, value)
	askedSinceTakeover := snap.relation.Claimed && !snap.relation.HasMark(mark)
	if askedSinceTakeover {
		return false
	}

	if !slices.Contains(h.marks, mark) {
		h.marks = append(h.marks, mark)
	}
	h.offer(change)
	return true
}

// offer tells the user of a change that waits for their consent.
func (h *holds) offer(change string) {
	h.plan.notice(reasonHeld, `A takeover changes no traffic. To %s, set the annotation %s to "true"`,
		change, h.snap.want.SettingNames.ApplyHeld)
}

// decideRebuild reports whether a child is in ERROR and may be made again. One that was in ERROR at the takeover may
// still serve, so it records a hold for that instead.
func (h *holds) decideRebuild(kind string, child openstack.OctaviaMeta) bool {
	if child.Status != openstack.ProvisioningError {
		return false
	}
	held := h.hold("error", "", fmt.Sprintf("rebuild the %s %s, which is in ERROR", kind, child.ID))
	return !held
}

// listenerWithWrongTransport returns the HTTP or TLS listener that cloud-provider-openstack makes even for a UDP or
// SCTP port, or nil.
func listenerWithWrongTransport(snap *snapshot, number int) *openstack.Listener {
	overTCP := model.Port{Transport: model.TCP, Number: number}
	l := snap.children.ownByPort[overTCP]
	if l == nil || snap.wanted.byPort[overTCP] != nil {
		return nil
	}
	if l.Protocol != model.HTTP && l.Protocol != model.TerminatedHTTPS {
		return nil
	}
	return l
}
