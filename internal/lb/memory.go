package lb

import (
	"net/netip"
	"sync"
	"time"

	"cleat/internal/inventory"
	"cleat/internal/lb/model"
)

// memory is what a Manager remembers of its own writes and earlier reads. It guards against reads that are behind or
// incomplete, and nothing in it is needed after a restart.
type memory struct {
	started time.Time

	sightings sightings
	// newLoadBalancers holds the IDs of those that Octavia has not shown yet, by their owner's UID.
	newLoadBalancers inventory.Recent
	// newGroups holds those of security groups that reads may still lack. The ID is empty if the create got no answer.
	newGroups     inventory.Recent
	addressWrites addressWrites
	creates       *creates
	refusals      refusedCreates
}

func newMemory() *memory {
	return &memory{started: time.Now(), creates: newCreates()}
}

// noteAge notes an owner that is older than the Manager, since an earlier controller may have worked for it.
func (m *memory) noteAge(want *model.LoadBalancer) {
	created := want.OwnerCreatedAt
	if !created.IsZero() && created.Before(m.started) {
		m.sightings.update(want.Owner.UID, func(seen *sighting) { seen.predatesManager = true })
	}
}

// remember notes the load balancer that an owner has claimed, and the floating IP on it.
func (m *memory) remember(snap *snapshot) {
	if !snap.relation.Claimed {
		return
	}
	uid := snap.want.Owner.UID

	var floatingID string
	if f := snap.attachedFloatingIP(); f != nil {
		floatingID = f.ID
	}
	m.newLoadBalancers.Forget(uid)
	m.sightings.update(uid, func(seen *sighting) {
		seen.loadBalancerID = snap.loadBalancer.ID
		seen.vipPortID = snap.loadBalancer.PortID
		seen.floatingID = floatingID
	})
}

// unknownCreateUntil returns the last time at which a load balancer may have been created for an owner without this
// Manager learning its ID. The result is zero if there is no such time.
func (m *memory) unknownCreateUntil(uid string) time.Time {
	seen := m.sightings.of(uid)
	switch {
	case !seen.uncertainAt.IsZero():
		return seen.uncertainAt
	case seen.predatesManager:
		return m.started
	default:
		return time.Time{}
	}
}

// sighting is what an owner was last seen to have. A list that lacks one of these is not believed without proof.
type sighting struct {
	loadBalancerID string
	vipPortID      string
	floatingID     string
	// groupIDs has more than one item only until a twin is deleted.
	groupIDs []string
	// released is the floating IP that was last released for the owner. Its absence needs no proof.
	released netip.Addr
	// uncertainAt is when a create of the load balancer last failed in a way that may have taken effect.
	uncertainAt time.Time
	// predatesManager is set if an earlier controller may have worked for the owner.
	predatesManager bool
}

// sightings holds a sighting for each owner, by its UID. Its zero value is empty.
type sightings struct {
	mu    sync.Mutex
	byUID map[string]sighting
}

func (s *sightings) of(uid string) sighting {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byUID[uid]
}

func (s *sightings) update(uid string, edit func(*sighting)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byUID == nil {
		s.byUID = map[string]sighting{}
	}

	seen := s.byUID[uid]
	edit(&seen)
	s.byUID[uid] = seen
}

// dropLoadBalancer forgets a load balancer that is proved to be gone.
func (s *sightings) dropLoadBalancer(uid, id string) {
	s.update(uid, func(seen *sighting) {
		if seen.loadBalancerID == id {
			seen.loadBalancerID, seen.vipPortID = "", ""
		}
	})
}

// hasLoadBalancer reports whether any owner was seen to have a load balancer.
func (s *sightings) hasLoadBalancer(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, seen := range s.byUID {
		if seen.loadBalancerID == id {
			return true
		}
	}
	return false
}

func (s *sightings) forget(uid string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byUID, uid)
}
