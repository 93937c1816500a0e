package frontend

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cleat/internal/fault"
	"cleat/internal/lb/model"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/responder"
)

// Pools makes the pools of one owner, during one build.
type Pools struct {
	env     Environment
	owner   model.Owner
	members Members
	family  model.Family
	nodes   []model.Node
	// nodeCount is how many members a node port stands for. It is at least one.
	nodeCount int

	pools map[string]builtPool
	// ratios holds, for the backends of a route, the different lists of weights with which they have been asked for.
	ratios map[string][]string
}

// builtPool is a pool with the Services that give it node ports.
type builtPool struct {
	pool     model.Pool
	services []*corev1.Service
}

// NewPools starts with no pools. Their members will have addresses of the family.
func NewPools(env Environment, owner model.Owner, spec ParametersSpec, family model.Family) *Pools {
	p := &Pools{
		env:     env,
		owner:   owner,
		members: spec.Members,
		family:  family,
		nodes:   env.Cluster.Nodes(),
		pools:   map[string]builtPool{},
		ratios:  map[string][]string{},
	}
	selector := lbservice.Defaults(env.Config).Nodes.Selector
	for _, node := range p.nodes {
		if selector.Selects(node) && node.Address(family).IsValid() {
			p.nodeCount++
		}
	}
	p.nodeCount = max(p.nodeCount, 1)
	return p
}

// For returns the key of the pool that spreads the traffic of a route's rule over its backends. A backend that fails
// Check counts as Invalid. The error tells that the rule cannot be served at all.
func (p *Pools) For(route, protocol string, backends []Backend) (string, error) {
	if protocol == model.HTTP && p.env.Layer4Only {
		return "", fault.Errorf("the provider has no HTTP").WithFix("use the amphora provider")
	}

	var shares []share
	invalidWeight := 0
	for _, backend := range backends {
		weight := max(backend.Weight, 0)
		found, err := p.resolve(backend, protocol)
		if backend.Invalid || err != nil {
			invalidWeight += weight
			continue
		}
		shares = append(shares, share{backend: found, weight: weight})
	}

	anyServes := slices.ContainsFunc(shares, func(s share) bool { return s.weight > 0 })
	switch {
	case !anyServes && protocol == model.HTTP:
		return p.Answer(responder.ServerError), nil
	case !anyServes && protocol == string(model.TCP) && p.env.Layer4Only:
		return p.Answer(responder.Refuse), nil // with an empty pool, ovn leaves the client waiting
	case !anyServes:
		return p.empty(protocol), nil
	case len(backends) == 1:
		return p.single(protocol, shares[0].backend), nil
	}

	if failure, ok := p.standIn(responder.ServerError, protocol); ok && invalidWeight > 0 {
		shares = append(shares, share{backend: failure, weight: invalidWeight})
	}
	return p.split(p.splitKey(route, protocol, backends), protocol, shares)
}

// Answer returns the key of the pool that gives an answer. Without a responder the pool is empty, which gives a 503.
func (p *Pools) Answer(answer responder.Answer) string {
	protocol := model.HTTP
	switch answer {
	case responder.Refuse:
		protocol = string(model.TCP)
	case responder.RefuseUDP:
		protocol = string(model.UDP)
	}

	backend, ok := p.responderPort(answer, protocol)
	if !ok {
		return p.empty(protocol)
	}

	key := p.single(protocol, backend)
	built := p.pools[key]
	built.pool.Refuses = answer == responder.ServerError || answer == responder.Refuse
	p.pools[key] = built
	return key
}

// HasResponder reports whether the responder's Service exists.
func (p *Pools) HasResponder() bool {
	return p.env.Responder.Name != "" && p.env.Cluster.Service(p.env.Responder) != nil
}

// Finish gives want the pools that its listeners and policies name.
func (p *Pools) Finish(want *model.LoadBalancer) Request {
	used := map[string]bool{}
	for _, listener := range want.Listeners {
		used[listener.PoolKey] = true
		for _, policy := range listener.Policies {
			used[policy.PoolKey] = true
		}
	}

	want.Pools = nil
	services := map[string]*corev1.Service{}
	for _, key := range slices.Sorted(maps.Keys(p.pools)) {
		if !used[key] {
			continue
		}
		want.Pools = append(want.Pools, p.pools[key].pool)
		for _, service := range p.pools[key].services {
			services[service.Namespace+"/"+service.Name] = service
		}
	}

	request := Request{Model: want}
	for _, name := range slices.Sorted(maps.Keys(services)) {
		request.NodePortServices = append(request.NodePortServices, services[name])
	}
	return request
}

func (p *Pools) responderPort(answer responder.Answer, protocol string) (servicePort, bool) {
	if !p.HasResponder() {
		return servicePort{}, false
	}
	found, err := p.resolve(Backend{Service: p.env.Responder, Port: intstr.FromString(string(answer))}, protocol)
	return found, err == nil
}

// standIn returns the responder's port that takes the share of a backend. Only HTTP can tell one failure from another.
func (p *Pools) standIn(answer responder.Answer, protocol string) (servicePort, bool) {
	switch model.Transport(protocol) {
	case model.TCP:
		answer = responder.Refuse
	case model.UDP:
		answer = responder.RefuseUDP
	}
	return p.responderPort(answer, protocol)
}

// empty returns the key of a pool without members.
func (p *Pools) empty(protocol string) string {
	pool := p.newPool(protocol+" no backend", protocol)
	pool.Monitor = model.Monitor{}
	pool.Refuses = true
	p.pools[pool.Key] = builtPool{pool: pool}
	return pool.Key
}

// single returns the key of a backend's own pool, which all routes share. With no pod it needs no responder, since
// Octavia answers 503 for a pool in which no member has a weight.
func (p *Pools) single(protocol string, backend servicePort) string {
	key := protocol + " " + backend.String()
	if _, built := p.pools[key]; built {
		return key
	}

	d := newDraft()
	p.addShare(d, share{backend: backend, weight: 1})
	pool := p.newPool(key, protocol)
	pool.Affinity = backend.service.Spec.SessionAffinity == corev1.ServiceAffinityClientIP
	p.keep(pool, d)
	return key
}

// splitKey leaves the weights out, so that moving one changes only members. If a route has the same backends in
// several ratios, those after the first are numbered.
func (p *Pools) splitKey(route, protocol string, backends []Backend) string {
	var names, ratio []string
	for _, backend := range backends {
		name := fmt.Sprintf("%s:%s", backend.Service, backend.Port.String())
		names = append(names, name)
		ratio = append(ratio, fmt.Sprint(name, " ", backend.Weight, " ", backend.Invalid))
	}
	slices.Sort(names)
	slices.Sort(ratio)
	key := fmt.Sprintf("%s %s to %s", protocol, route, strings.Join(names, ", "))

	text := strings.Join(ratio, ", ")
	if !slices.Contains(p.ratios[key], text) {
		p.ratios[key] = append(p.ratios[key], text)
	}
	if index := slices.Index(p.ratios[key], text); index > 0 {
		return fmt.Sprintf("%s (%d)", key, index+1)
	}
	return key
}

func (p *Pools) split(key, protocol string, shares []share) (string, error) {
	if _, built := p.pools[key]; built {
		return key, nil
	}

	d := newDraft()
	if !p.env.Layer4Only {
		p.addWeighted(d, protocol, shares)
	} else if err := p.addUnweighted(d, shares); err != nil {
		return "", err
	}
	p.keep(p.newPool(key, protocol), d)
	return key, nil
}

// addWeighted gives the shares of backends without pods to the responder, so that the others are not flooded.
func (p *Pools) addWeighted(d *draft, protocol string, shares []share) {
	unserved := 0
	for _, s := range shares {
		served := p.addShare(d, s)
		if !served {
			unserved += s.weight
		}
	}
	if unavailable, ok := p.standIn(responder.Unavailable, protocol); ok && unserved > 0 {
		p.addShare(d, share{backend: unavailable, weight: unserved})
	}
}

func (p *Pools) keep(pool model.Pool, d *draft) {
	p.fill(&pool, d)
	p.pools[pool.Key] = builtPool{pool: pool, services: d.services}
}

// newPool leaves out the settings that the provider lacks, since the configuration may be written for another.
func (p *Pools) newPool(key, protocol string) model.Pool {
	pool := lbservice.DefaultPool(p.env.Config)
	pool.Key = key
	pool.Protocol = protocol

	lacksAlgorithm := pool.Algorithm == "SOURCE_IP_PORT"
	if p.env.Layer4Only {
		lacksAlgorithm = pool.Algorithm == "LEAST_CONNECTIONS"
		pool.Monitor = model.Monitor{}
	}
	if lacksAlgorithm {
		pool.Algorithm = ""
	}
	return pool
}
