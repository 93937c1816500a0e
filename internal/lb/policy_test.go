package lb

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"cleat/internal/lb/model"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const (
	notFoundPort = 30404
	shopHost     = "shop.example"
)

// route sends the requests for a path, and for those that start with it, to a node port.
type route struct {
	path     string
	nodePort int
}

// routed returns the model of a Gateway with one listener, whose policies each have a rule for shopHost and a path.
func (s *simCluster) routed(routes ...route) *model.LoadBalancer {
	want := &model.LoadBalancer{
		Owner:   model.Owner{Kind: model.KindGateway, Namespace: "shop", Name: "web", UID: "gateway-uid"},
		Address: model.Address{Families: []model.Family{model.IPv4}},
		Nodes:   model.Nodes{All: s.nodes},
	}
	setRoutes(want, routes...)
	return want
}

func setRoutes(want *model.LoadBalancer, routes ...route) {
	want.Pools = nil
	poolFor := func(nodePort int) string {
		key := fmt.Sprint("backend-", nodePort)
		if !slices.ContainsFunc(want.Pools, func(pool model.Pool) bool { return pool.Key == key }) {
			want.Pools = append(want.Pools, model.Pool{Key: key, Protocol: model.HTTP, OnNodes: true, NodePort: nodePort})
		}
		return key
	}

	listener := model.Listener{Protocol: model.HTTP, PortNumber: 80, PoolKey: poolFor(notFoundPort)}
	for _, r := range routes {
		listener.Policies = append(listener.Policies, model.Policy{
			Label: "HTTPRoute " + r.path, Rules: rulesForPath(r.path), PoolKey: poolFor(r.nodePort),
		})
	}
	want.Listeners = []model.Listener{listener}
}

func rulesForPath(path string) []model.Rule {
	return []model.Rule{
		{Type: model.RuleHost, Comparison: model.EqualTo, Value: shopHost},
		{Type: model.RulePath, Comparison: model.StartsWith, Value: path},
	}
}

// destinationOf returns the node port that gets a request for a path of shopHost, or else the status of the answer.
func (s *simCluster) destinationOf(want *model.LoadBalancer, path string) string {
	routing := s.RouteRequest(want.Record.LoadBalancerID, want.Listeners[0].PortNumber, shopHost, path, nil)
	if len(routing.Backends) == 0 {
		return fmt.Sprint(routing.Status)
	}
	_, port, _ := strings.Cut(routing.Backends[0], ":")
	return port
}

func (s *simCluster) wantDestination(want *model.LoadBalancer, path string, destination int) {
	s.Helper()
	if got := s.destinationOf(want, path); got != fmt.Sprint(destination) {
		s.Errorf("a request for %s gets %s, want %d", path, got, destination)
	}
}

func destinationIn(routes []route, path string) int {
	for _, r := range routes {
		if strings.HasPrefix(path, r.path) {
			return r.nodePort
		}
	}
	return notFoundPort
}

func nestedPaths() []string { return []string{"/a/b/c", "/a/b", "/a/x", "/b/a", "/a", "/b", "/"} }

// randomRoutes returns some of nestedPaths. As in any real table, a path stands before those that it starts with.
func randomRoutes(random *rand.Rand) []route {
	var routes []route
	for _, path := range nestedPaths() {
		if random.IntN(3) > 0 {
			routes = append(routes, route{path: path, nodePort: 30001 + random.IntN(4)})
		}
	}
	random.Shuffle(len(routes), func(i, j int) { routes[i], routes[j] = routes[j], routes[i] })
	slices.SortStableFunc(routes, func(a, b route) int { return len(b.path) - len(a.path) })
	return routes
}

func TestBetweenAnyTwoWritesARequestGoesWhereTheOldOrTheNewTableSendsIt(t *testing.T) {
	for seed := range uint64(10) {
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			random := rand.New(rand.NewPCG(seed, 0))
			before := randomRoutes(random)
			want := s.routed(before...)
			s.convergeModel(want)

			for range 6 {
				after := randomRoutes(random)
				setRoutes(want, after...)
				s.SetHook(s.watchTransition(want, before, after))
				s.convergeModel(want)
				s.SetHook(nil)

				for _, path := range nestedPaths() {
					s.wantDestination(want, path, destinationIn(after, path))
				}
				if b := s.LoadBalancer(want.Record.LoadBalancerID); len(b.Pools) != len(want.Pools) {
					s.Errorf("seed %d: %d pools are left, want %d", seed, len(b.Pools), len(want.Pools))
				}
				before = after
			}
		})
	}
}

// watchTransition checks all paths before each write.
func (s *simCluster) watchTransition(want *model.LoadBalancer, before, after []route) sim.Hook {
	return func(request sim.Request) sim.Fault {
		if request.Method == http.MethodGet {
			return sim.Fault{}
		}
		for _, path := range nestedPaths() {
			got := s.destinationOf(want, path)
			if got != fmt.Sprint(destinationIn(before, path)) && got != fmt.Sprint(destinationIn(after, path)) {
				s.Errorf("from %v to %v, before %s %s: %s goes to %s", before, after, request.Method, request.Path, path, got)
			}
		}
		if other := s.RouteRequest(want.Record.LoadBalancerID, 80, "other.example", "/a", nil); other.Policy != nil {
			s.Errorf("a half-built policy takes the requests of another host")
		}
		return sim.Fault{}
	}
}

func TestAChangeOfOneRouteAmongManyCostsRequestsForThatAlone(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		var routes []route
		for i := range 100 {
			routes = append(routes, route{path: fmt.Sprintf("/%03d", i), nodePort: 30001 + i%2})
		}
		want := s.routed(routes...)
		s.convergeModel(want)
		before := len(s.Requests())

		routes = slices.Insert(routes, 0, route{path: "/000/new", nodePort: 30002})
		setRoutes(want, routes...)
		s.wantWrites(s.convergeModel(want), "POST l7policies", "POST rules", "POST rules", "PUT l7policies")

		routes[50].nodePort = 30001
		setRoutes(want, routes...)
		s.wantWrites(s.convergeModel(want), "PUT l7policies")

		setRoutes(want, slices.Concat(routes[1:], routes[:1])...)
		s.wantWrites(s.convergeModel(want), "PUT l7policies")

		setRoutes(want, routes[2:]...)
		s.wantWrites(s.convergeModel(want), "DELETE l7policies", "DELETE l7policies")

		ruleReads := 0
		for _, request := range s.Requests()[before:] {
			if request.Method == http.MethodGet && strings.HasSuffix(request.Path, "/rules") {
				ruleReads++
			}
		}
		if ruleReads > 4 {
			s.Errorf("the rules of %d policies were read again", ruleReads)
		}
	})
}

func TestAFailureAtAnyWriteOfRoutesLeavesNoPolicyOrPoolBehind(t *testing.T) {
	before, after := []route{{"/a", 30001}, {"/", 30002}}, []route{{"/a/b", 30003}, {"/b", 30001}, {"/", 30003}}
	isWrite := func(request sim.Request) bool {
		return request.Service == sim.Octavia && request.Method != http.MethodGet
	}

	for _, fault := range []sim.Fault{{LoseReply: true}, {Status: http.StatusBadRequest}} {
		for n := 1; n <= 13; n++ {
			simulate(t, sim.Options{}, "", func(s *simCluster) {
				want := s.routed(before...)
				s.convergeModel(want)

				setRoutes(want, after...)
				s.SetHook(simtest.Nth(n, isWrite, fault))
				_, _ = s.manager.Ensure(s.Context(), want) // it may get over the fault by itself
				s.restart()
				s.convergeModel(want)

				for _, path := range nestedPaths() {
					s.wantDestination(want, path, destinationIn(after, path))
				}
				if b := s.LoadBalancer(want.Record.LoadBalancerID); len(b.Policies()) != 3 || len(b.Pools) != 3 {
					s.Errorf("after %+v at write %d: %d policies and %d pools", fault, n, len(b.Policies()), len(b.Pools))
				}
			})
		}
	}
}

func TestARefusedPolicyKeepsNeitherOthersFromTheirPlacesNorItsPredecessorFromServing(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		want := s.routed(route{"/a/old", 30001}, route{"/", 30002})
		s.convergeModel(want)

		setRoutes(want, route{"/a/new", 30001}, route{"/b", 30003}, route{"/", 30002})
		want.Listeners[0].Policies[0].Label = "HTTPRoute /a/old"
		s.SetHook(simtest.Nth(1, simtest.Match(sim.Octavia, http.MethodPost, "l7policies"),
			sim.Fault{Status: http.StatusBadRequest}))
		_, err := s.manager.Ensure(s.Context(), want)

		s.wantError(err, "create policy of HTTPRoute /a/old on port 80/TCP")
		s.wantDestination(want, "/a/old", 30001)
		s.wantDestination(want, "/b", 30003)
	})
}

func TestEditsOfRulesAreRepairedAndAPersonsPolicyStays(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		want := s.routed(route{"/a", 30001})
		s.convergeModel(want)
		listener := s.LoadBalancer(want.Record.LoadBalancerID).Listeners[0]
		ours := listener.Policies[0]

		edit := func(method, path, body string) string {
			_, err := s.manager.waiter.await(s.Context(), want.Record.LoadBalancerID)
			s.check(err)
			return s.byHand(sim.Octavia, method, path, body)
		}
		edit(http.MethodPut, "/l7policies/"+ours.ID+"/rules/"+ours.Rules[1].ID, `{"rule": {"value": "/"}}`)
		theirs := edit(http.MethodPost, "/l7policies", `{"l7policy": {"action": "REJECT", "listener_id": "`+listener.ID+`"}}`)
		edit(http.MethodPost, "/l7policies/"+theirs+"/rules",
			`{"rule": {"type": "PATH", "compare_type": "EQUAL_TO", "value": "/a/admin"}}`)
		s.convergeModel(want)

		s.wantDestination(want, "/a", 30001)
		s.wantDestination(want, "/b", notFoundPort)
		s.wantDestination(want, "/a/admin", http.StatusForbidden)
	})
}

func TestAPolicyTurnsFromAPoolToARedirectAndBack(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		want := s.routed(route{"/a", 30001}, route{"/b", 30001})
		s.convergeModel(want)

		policy := &want.Listeners[0].Policies[0]
		poolKey := policy.PoolKey
		policy.PoolKey, policy.Redirect = "", model.Redirect{Prefix: "https://" + shopHost, Code: 308}
		s.wantWrites(s.convergeModel(want), "PUT l7policies")
		s.wantDestination(want, "/a", http.StatusPermanentRedirect)

		policy.PoolKey, policy.Redirect = poolKey, model.Redirect{}
		s.wantWrites(s.convergeModel(want), "PUT l7policies")
		s.wantDestination(want, "/a", 30001)
	})
}

func TestAFaultyRequestClosesDroppedRoutesAndOpensNone(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		want := s.routed(route{"/a", 30001}, route{"/b", 30002})
		s.convergeModel(want)

		setRoutes(want, route{"/a", 30001}, route{"/c", 30001})
		want.Problems = []error{http.ErrNotSupported}
		_, err := s.manager.Ensure(s.Context(), want)

		s.wantError(err, http.ErrNotSupported.Error())
		s.wantDestination(want, "/a", 30001)
		s.wantDestination(want, "/b", notFoundPort)
		s.wantDestination(want, "/c", notFoundPort)

		want.Listeners[0].PoolKey = ""
		_, err = s.manager.Ensure(s.Context(), want)
		s.wantError(err, http.ErrNotSupported.Error())
		s.wantDestination(want, "/c", http.StatusServiceUnavailable)
	})
}

func TestAModelWithoutADefaultPoolOrWithoutListenersClosesThem(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		want := s.routed(route{"/a", 30001})
		s.convergeModel(want)

		want.Listeners[0].PoolKey, want.Pools = "", want.Pools[1:]
		s.convergeModel(want)
		s.wantDestination(want, "/a", 30001)
		s.wantDestination(want, "/b", http.StatusServiceUnavailable)

		want.Listeners, want.Pools = nil, nil
		s.convergeModel(want)
		if b := s.LoadBalancer(want.Record.LoadBalancerID); len(b.Listeners)+len(b.Pools) > 0 {
			s.Errorf("%d listeners and %d pools are left", len(b.Listeners), len(b.Pools))
		}
	})
}

func TestMovingAWeightIsOneWriteAndEachNodePortIsAdmitted(t *testing.T) {
	simulate(t, sim.Options{}, managedGroups+"cascade-delete = false\n", func(s *simCluster) {
		groups := len(s.SecurityGroups())
		want := s.routed(route{"/", 30001})
		split := func(first, second int) {
			want.Pools[1].NodePort = 0
			want.Pools[1].Split = []model.WeightedPort{{Number: 30001, Weight: &first}, {Number: 30002, Weight: &second}}
		}
		split(9, 1)
		s.convergeModel(want)
		split(0, 1)
		s.wantWrites(s.convergeModel(want), "PUT members")
		s.wantDestination(want, "/", 30002)

		result, err := s.manager.Ensure(s.Context(), want)
		s.check(err)
		diagnosis, err := s.manager.Diagnose(s.Context(), result.Observation)
		if err != nil || len(diagnosis.Obstacles) > 0 {
			s.Errorf("the diagnosis is %+v, %v", diagnosis, err)
		}

		s.deleteModel(want)
		s.wantCounts(0, 0, groups)
	})
}
