package frontend

import (
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/fault"
	"cleat/internal/lb/model"
	lbservice "cleat/internal/lb/service"
)

// MaxLayer4NodePorts is the most node ports that one split takes on a provider without weights.
const MaxLayer4NodePorts = 10

// share is a backend with its weight.
type share struct {
	backend servicePort
	weight  int
}

// draft collects the members of a pool, each with its part of the traffic. Backends may have members in common.
type draft struct {
	// nodePorts holds the part that a node port gets on each Node.
	nodePorts map[int]float64
	members   map[netip.AddrPort]draftMember
	services  []*corev1.Service
	anyReady  bool
}

type draftMember struct {
	model.Member
	part float64
}

func newDraft() *draft {
	return &draft{nodePorts: map[int]float64{}, members: map[netip.AddrPort]draftMember{}}
}

func (d *draft) addMembers(members []model.Member, weight int) {
	for _, member := range members {
		part := d.members[member.Address].part + float64(weight)/float64(len(members))
		d.members[member.Address] = draftMember{Member: member, part: part}
	}
}

// addShare adds the members of a backend. It returns false if the backend has nothing that could take its share.
func (p *Pools) addShare(d *draft, s share) bool {
	p.noteReadiness(d, s)
	if p.members == Pods || !s.backend.hasSelector() {
		active, draining := p.endpointsOf(s.backend)
		d.addMembers(active, s.weight)
		if !p.env.Layer4Only {
			d.addMembers(draining, 0)
		}
		return len(active) > 0
	}

	// Octavia follows seconds behind, and kube-proxy at once. So node ports keep their weight while pods are merely
	// not ready, or each restart would outlast itself.
	if p.hasNoPods(s.backend) && !p.env.Layer4Only {
		p.addNodePort(d, share{backend: s.backend}, 0)
		return false
	}
	p.addNodePort(d, s, 0)
	return true
}

func (p *Pools) noteReadiness(d *draft, s share) {
	if s.weight > 0 && lbservice.AnyReady(p.env.Cluster.EndpointSlices(s.backend.name())) {
		d.anyReady = true
	}
}

func (p *Pools) addNodePort(d *draft, s share, index int) {
	number, service := p.nodePort(s.backend, index)
	if service != nil {
		d.services = append(d.services, service)
	}
	if number != 0 {
		d.nodePorts[number] += float64(s.weight) / float64(p.nodeCount)
	}
}

// addUnweighted serves a split on a provider that treats all members alike: 2 to 1 becomes two node ports and one.
func (p *Pools) addUnweighted(d *draft, shares []share) error {
	shares = reduce(shares)
	if len(shares) == 1 {
		p.addShare(d, shares[0])
		return nil
	}

	const fix = "or use the amphora provider"
	total := 0
	for _, s := range shares {
		if !s.backend.hasSelector() {
			return fault.Errorf("the provider has no weights, and the Service %s has no selector for node ports "+
				"that could stand in for them", s.backend.name()).WithFix("make it the only backend, " + fix)
		}
		total += s.weight
	}
	if total > MaxLayer4NodePorts {
		return fault.Errorf("the provider has no weights, so this ratio would take %d node ports, and the limit is %d",
			total, MaxLayer4NodePorts).WithFix("use a simpler ratio, such as 9 to 1, " + fix)
	}

	for _, s := range shares {
		p.noteReadiness(d, s)
		for index := range s.weight {
			p.addNodePort(d, s, index)
		}
	}
	return nil
}

// reduce returns each backend that has a weight once, and the weights in their lowest terms.
func reduce(shares []share) []share {
	var reduced []share
	for _, s := range shares {
		i := slices.IndexFunc(reduced, func(other share) bool { return other.backend.String() == s.backend.String() })
		if i >= 0 {
			reduced[i].weight += s.weight
		} else if s.weight > 0 {
			reduced = append(reduced, s)
		}
	}

	divisor := 0
	for _, s := range reduced {
		divisor = greatestCommonDivisor(divisor, s.weight)
	}
	for i := range reduced {
		reduced[i].weight /= divisor
	}
	return reduced
}

// fill gives a pool the members of a draft, in a fixed order.
func (p *Pools) fill(pool *model.Pool, d *draft) {
	counts := map[float64]int{}
	for _, part := range d.nodePorts {
		counts[part] += p.nodeCount
	}
	for _, member := range d.members {
		counts[member.part]++
	}
	weights := scaleWeights(counts)
	weightOf := func(part float64) *int {
		if p.env.Layer4Only {
			return nil
		}
		return new(weights[part])
	}

	for _, number := range slices.Sorted(maps.Keys(d.nodePorts)) {
		pool.Split = append(pool.Split, model.WeightedPort{Number: number, Weight: weightOf(d.nodePorts[number])})
	}
	for _, address := range slices.SortedFunc(maps.Keys(d.members), netip.AddrPort.Compare) {
		member := d.members[address]
		member.Weight = weightOf(member.part)
		pool.Members = append(pool.Members, member.Member)
	}
	pool.OnNodes = len(pool.Split) > 0
	pool.Pods.AnyReady = d.anyReady
}
