package inventory

import (
	"context"
	"maps"
	"net/netip"
	"sync"
	"time"

	"cleat/internal/openstack"
)

// recentPortsKept is how long the ports of an address are remembered that nobody asks for again.
const recentPortsKept = 10 * time.Minute

// recentPorts remembers which ports hold which addresses. Services have the same Nodes, but do not finish their
// passes at the same moment, so a Batch alone would read the same ports for each of them.
type recentPorts struct {
	cloud *openstack.Client
	batch *Batch[*portsWanted, struct{}]

	mu        sync.Mutex
	byAddress map[netip.Addr]addressPorts
}

type addressPorts struct {
	readAt time.Time
	ports  []openstack.Port
}

// portsWanted is one caller's question. No answer may come from a read that began before oldest.
type portsWanted struct {
	addresses []netip.Addr
	oldest    time.Time
}

func newRecentPorts(ctx context.Context, cloud *openstack.Client) *recentPorts {
	r := &recentPorts{cloud: cloud, byAddress: map[netip.Addr]addressPorts{}}
	r.batch = NewBatch(ctx, func(ctx context.Context, wanted []*portsWanted) (struct{}, error) {
		return struct{}{}, r.refresh(ctx, wanted)
	}).spaced()
	return r
}

// RecentPortsWithAddresses is PortsWithAddresses from reads that began at most maxAge ago.
func (n *Network) RecentPortsWithAddresses(
	ctx context.Context, addresses []netip.Addr, maxAge time.Duration,
) ([]openstack.Port, error) {
	r := n.recentPorts
	wanted := &portsWanted{addresses: addresses, oldest: time.Now().Add(-min(maxAge, recentPortsKept/2))}
	if len(r.outdated(wanted)) > 0 {
		if _, err := r.batch.Get(ctx, wanted); err != nil {
			return nil, err
		}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	var ports []openstack.Port
	for _, address := range addresses {
		ports = append(ports, r.byAddress[address].ports...)
	}
	return openstack.DistinctPorts(ports), nil
}

// outdated returns each address that must be read again, once.
func (r *recentPorts) outdated(wanted ...*portsWanted) []netip.Addr {
	r.mu.Lock()
	defer r.mu.Unlock()

	var addresses []netip.Addr
	seen := map[netip.Addr]bool{}
	for _, w := range wanted {
		for _, address := range w.addresses {
			if !seen[address] && r.byAddress[address].readAt.Before(w.oldest) {
				seen[address] = true
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}

func (r *recentPorts) refresh(ctx context.Context, wanted []*portsWanted) error {
	addresses, began := r.outdated(wanted...), time.Now()
	ports, err := r.cloud.PortsWithAddresses(ctx, addresses...)
	if err != nil {
		return err
	}
	found := map[netip.Addr][]openstack.Port{}
	for _, port := range ports {
		for _, fixed := range port.FixedIPs {
			found[fixed.Address] = append(found[fixed.Address], port)
		}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.byAddress, func(_ netip.Addr, known addressPorts) bool {
		return time.Since(known.readAt) > recentPortsKept
	})
	for _, address := range addresses {
		r.byAddress[address] = addressPorts{readAt: began, ports: found[address]}
	}
	return nil
}
