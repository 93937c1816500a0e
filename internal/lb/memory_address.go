package lb

import (
	"maps"
	"net/netip"
	"sync"
	"time"

	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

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

func (w *addressWrites) record(f openstack.FloatingIP) { w.put(addressWrite{result: f}) }

// recordGone notes that a floating IP no longer exists. Of one that was never seen, only the Address is set.
func (w *addressWrites) recordGone(f openstack.FloatingIP) {
	w.put(addressWrite{result: f, gone: true})
}

func (w *addressWrites) put(write addressWrite) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byAddress == nil {
		w.byAddress = map[netip.Addr]addressWrite{}
	}

	write.at = time.Now()
	w.byAddress[write.result.Address] = write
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

	maps.DeleteFunc(w.byAddress, func(_ netip.Addr, write addressWrite) bool {
		return time.Since(write.at) >= inventory.MaxLag
	})
	if len(w.byAddress) == 0 {
		return listed
	}

	corrected := make([]openstack.FloatingIP, 0, len(listed))
	for _, f := range listed {
		write, written := w.byAddress[f.Address]
		allocatedAnew := write.gone && write.result.ID != f.ID
		switch {
		case !written || allocatedAnew:
			corrected = append(corrected, f)
		case !write.gone && write.isShownBy(f):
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

// isShownBy reports whether a listed floating IP is at least as new as the write. Where Neutron keeps no revisions,
// both are zero, and the contents decide.
func (w addressWrite) isShownBy(listed openstack.FloatingIP) bool {
	switch {
	case listed.ID != w.result.ID:
		return false
	case listed.Revision == w.result.Revision:
		return sameUse(listed, w.result)
	default:
		return listed.Revision > w.result.Revision
	}
}

// sameUse compares the fields on which a decision about a floating IP depends.
func sameUse(a, b openstack.FloatingIP) bool {
	return a.PortID == b.PortID && a.Description == b.Description
}
