//go:build e2e

package e2e

import "slices"

// routedTree is what decides where a load balancer sends an HTTP request.
type routedTree struct {
	Listeners []routedListener
	Pools     []poolTree
	Secrets   []string
}

type routedListener struct {
	Assigned
	Protocol     string         `json:"protocol"`
	Port         int            `json:"protocol_port"`
	AllowedCIDRs []string       `json:"allowed_cidrs"`
	Certificate  string         `json:"default_tls_container_ref"`
	SNI          []string       `json:"sni_container_refs"`
	Policies     []routedPolicy `json:"-"`
}

type routedPolicy struct {
	Assigned
	Position    int          `json:"position"`
	Action      string       `json:"action"`
	Description string       `json:"description"`
	TargetID    string       `json:"redirect_pool_id"`
	Rules       []routedRule `json:"-"`
}

type routedRule struct {
	Assigned
	Type       string `json:"type"`
	Comparison string `json:"compare_type"`
	Value      string `json:"value"`
}

// routedTree reads the cluster's one load balancer, which must be ACTIVE.
func (s *routedSite) routedTree() routedTree {
	l, t := s.lab, s.t
	t.Helper()
	id := l.loadBalancers()[0].ID
	tree := routedTree{Secrets: s.storedSecrets(), Pools: l.poolsOf(id)}
	tree.Listeners = must(fetch[[]routedListener](l, l.octavia, "listeners", "lbaas", "listeners?load_balancer_id="+id))(t)
	for i, listener := range tree.Listeners {
		query := "l7policies?listener_id=" + listener.ID
		policies := must(fetch[[]routedPolicy](l, l.octavia, "l7policies", "lbaas", query))(t)
		for j, policy := range policies {
			policies[j].Rules = must(fetch[[]routedRule](l, l.octavia, "rules", "lbaas", "l7policies", policy.ID, "rules"))(t)
		}
		slices.SortFunc(policies, func(a, b routedPolicy) int { return a.Position - b.Position })
		tree.Listeners[i].Policies = policies
	}
	return tree
}

func (l *lab) poolsOf(loadBalancerID string) []poolTree {
	l.t.Helper()
	var pools []poolTree
	for _, pool := range l.poolIDsOf(loadBalancerID) {
		pools = append(pools, must(l.readPool(pool.ID))(l.t))
	}
	return pools
}

func (l *lab) poolIDsOf(loadBalancerID string) []Assigned {
	l.t.Helper()
	return must(fetch[[]Assigned](l, l.octavia, "pools", "lbaas", "pools?loadbalancer_id="+loadBalancerID))(l.t)
}
