package lb

import (
	"maps"
	"net/netip"
	"sync"
	"time"

	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// sighting is what a Service was last seen to have. A list that lacks one of these is not believed without proof.
type sighting struct {
	loadBalancerID, vipPortID string
	floatingID                string
	// groupIDs has more than one item only until a twin is deleted.
	groupIDs []string
	// released is the floating IP that was last released for it, whose absence needs no proof.
	released netip.Addr
	// uncertainAt is when a create of its load balancer last failed in a way that may have taken effect.
	uncertainAt time.Time
	// predatesManager is set if an earlier controller may have worked on the Service.
	predatesManager bool
}

// sightings holds a sighting for each Service, by its UID. Its zero value is empty.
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

// dropLoadBalancer is for a load balancer that is gone.
func (s *sightings) dropLoadBalancer(uid, id string) {
	s.update(uid, func(seen *sighting) {
		if seen.loadBalancerID == id {
			seen.loadBalancerID, seen.vipPortID = "", ""
		}
	})
}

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

// addressWrites holds Neutron's answers to writes to floating IPs, until its lists have caught up with them.
// Its zero value is empty.
type addressWrites struct {
	mu        sync.Mutex
	byAddress map[netip.Addr]addressWrite
}

type addressWrite struct {
	result openstack.FloatingIP
	// gone is set for an address that was released, or proved absent.
	gone bool
	at   time.Time
}

func (w *addressWrites) record(f openstack.FloatingIP) { w.put(f.Address, addressWrite{result: f}) }

// recordGone takes the zero value but for the address if the floating IP was never seen.
func (w *addressWrites) recordGone(f openstack.FloatingIP) {
	w.put(f.Address, addressWrite{result: f, gone: true})
}

func (w *addressWrites) put(address netip.Addr, write addressWrite) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byAddress == nil {
		w.byAddress = map[netip.Addr]addressWrite{}
	}
	write.at = time.Now()
	w.byAddress[address] = write
}

func (w *addressWrites) isGone(address netip.Addr) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.byAddress[address].gone
}

// correct returns a list as it would be if it showed all recent writes. It does not change listed, which is shared.
func (w *addressWrites) correct(listed []openstack.FloatingIP) []openstack.FloatingIP {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.byAddress, func(_ netip.Addr, write addressWrite) bool { return time.Since(write.at) >= inventory.MaxLag })
	if len(w.byAddress) == 0 {
		return listed
	}

	corrected := make([]openstack.FloatingIP, 0, len(listed))
	for _, f := range listed {
		write, written := w.byAddress[f.Address]
		switch {
		case !written, write.gone && write.result.ID != f.ID:
			corrected = append(corrected, f)
		case !write.gone && write.shownBy(f):
			corrected = append(corrected, f)
			delete(w.byAddress, f.Address)
		}
	}
	for _, write := range w.byAddress {
		if !write.gone {
			corrected = append(corrected, write.result)
		}
	}
	return corrected
}

// shownBy also works where Neutron keeps no revisions.
func (w addressWrite) shownBy(listed openstack.FloatingIP) bool {
	if listed.ID != w.result.ID {
		return false
	}
	return listed.Revision > w.result.Revision || listed.Revision == w.result.Revision && sameUse(listed, w.result)
}
