package route

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"cleat/internal/config"
	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// rig is a Table on a simulated cloud.
type rig struct {
	*testing.T
	*sim.Cloud
	client   *openstack.Client
	table    *Table
	routerID string
}

func without(aliases ...string) []string {
	return slices.DeleteFunc(sim.DefaultExtensions(), func(alias string) bool { return slices.Contains(aliases, alias) })
}

func runSim(t *testing.T, options sim.Options, run func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		s := &rig{T: t, Cloud: sim.New(options)}
		settings, err := config.Load(config.Source{Path: simtest.ConfigFile(t, s.CloudConf(sim.BaseURL))})
		s.check(err)
		s.client, err = openstack.Connect(t.Context(), settings, openstack.Options{Transport: s.Cloud})
		s.check(err)
		defer s.client.Close()
		s.routerID = s.Seed().RouterID
		s.restart()
		run(s)
	})
}

// runBothWays runs a test with and without the atomic extension.
func runBothWays(t *testing.T, options sim.Options, run func(*rig)) {
	t.Run("atomic", func(t *testing.T) { runSim(t, options, run) })
	options.Extensions = without(extensionAtomic)
	t.Run("replace", func(t *testing.T) { runSim(t, options, run) })
}

func (s *rig) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// restart drops all that the Table remembers.
func (s *rig) restart() {
	var err error
	s.table, err = NewTable(s.client, s.routerID, clusterCIDRs())
	s.check(err)
}

// boot makes a server and returns its Node, which has the nth pod range of IPv4.
func (s *rig) boot(n int) Node {
	server := s.AddServer(sim.ServerSpec{Name: "server"})
	return nodeWith("node-"+server.ID, server.ID, fmt.Sprintf("10.244.%d.0/24", n), server.FixedIPs[0])
}

func (s *rig) bootMany(count int) (nodes []Node) {
	for n := range count {
		nodes = append(nodes, s.boot(n))
	}
	return nodes
}

func (s *rig) bootDualStack(n int) Node {
	server := s.AddServer(sim.ServerSpec{Name: "server", Ports: []sim.PortSpec{
		{FixedIPs: []sim.FixedIP{{SubnetID: s.Seed().SubnetID}, {SubnetID: s.Seed().SubnetV6ID}}},
	}})
	podRanges := fmt.Sprintf("10.244.%d.0/24 fd00:244:0:%x::/64", n, n)
	return nodeWith("node-"+server.ID, server.ID, podRanges, strings.Join(server.FixedIPs, " "))
}

func (s *rig) portOf(node Node) sim.Port { return findPort(s.Ports(), node) }

func findPort(ports []sim.Port, node Node) sim.Port {
	return ports[slices.IndexFunc(ports, func(p sim.Port) bool { return p.DeviceID == node.ServerID })]
}

func (s *rig) pairsOf(node Node) []string { return pairsOn(s.portOf(node)) }

func pairsOn(port sim.Port) (pairs []string) {
	for _, pair := range port.AllowedAddressPairs {
		pairs = append(pairs, pair.IPAddress)
	}
	return pairs
}

func (s *rig) setPairs(node Node, addresses ...string) {
	pairs := make([]string, len(addresses))
	for i, address := range addresses {
		pairs[i] = fmt.Sprintf(`{"ip_address": %q}`, address)
	}
	simtest.ByHand(s, s.Cloud, sim.Neutron, http.MethodPut, "/v2.0/ports/"+s.portOf(node).ID,
		`{"port": {"allowed_address_pairs": [`+strings.Join(pairs, ",")+`]}}`)
}

func routesTo(nodes ...Node) (routes []sim.Route) {
	for _, node := range nodes {
		for _, podRange := range node.PodRanges {
			routes = append(routes, sim.Route{Destination: podRange.String(), NextHop: node.candidates(podRange)[0].String()})
		}
	}
	return routes
}

// routeByHand does for a Node what cloud-provider-openstack does.
func (s *rig) routeByHand(node Node) {
	s.AddRoutes(s.routerID, routesTo(node)...)
	s.setPairs(node, strings.Fields(strings.Trim(fmt.Sprint(node.PodRanges), "[]"))...)
}

// sync returns the errors of the outcomes.
func (s *rig) sync(nodes ...Node) (failures []string) {
	s.Helper()
	outcomes, _, err := s.table.Sync(s.Context(), nodes)
	s.check(err)
	for _, o := range outcomes {
		if o.Err != nil {
			failures = append(failures, o.Node+": "+o.Err.Error())
		}
	}
	return failures
}

// converge wants one pass to do all the work, and a further one to write nothing.
func (s *rig) converge(nodes ...Node) {
	s.Helper()
	if failures := s.sync(nodes...); len(failures) > 0 {
		s.Fatal(strings.Join(failures, "\n"))
	}
	writes := len(s.Requests().Writes())
	s.table.Recheck()
	s.sync(nodes...)
	if len(s.Requests().Writes()) > writes {
		s.Errorf("a further pass wrote:\n%s", s.Requests().Writes()[writes:])
	}
}

// wantRouted wants the router to have just the Nodes' routes and the others, and each Node its pairs.
func (s *rig) wantRouted(nodes []Node, others ...sim.Route) {
	s.Helper()
	anyOrder := cmpopts.SortSlices(func(a, b sim.Route) bool { return a.Destination+a.NextHop < b.Destination+b.NextHop })
	want, got := append(routesTo(nodes...), others...), s.Router(s.routerID).Routes
	if diff := cmp.Diff(want, got, anyOrder, cmpopts.EquateEmpty()); diff != "" {
		s.Errorf("routes (-want +got):\n%s", diff)
	}

	ports := s.Ports() // once, since each call copies all ports
	for _, node := range nodes {
		pairs := pairsOn(findPort(ports, node))
		for _, podRange := range node.PodRanges {
			if !slices.Contains(pairs, podRange.String()) {
				s.Errorf("the port of %s has the pairs %v, without %s", node.Name, pairs, podRange)
			}
		}
	}
}

func (s *rig) wantPairs(node Node, want ...string) {
	s.Helper()
	if got := s.pairsOf(node); !slices.Equal(slices.Sorted(slices.Values(got)), want) {
		s.Errorf("the port of %s has the pairs %v, want %v", node.Name, got, want)
	}
}

func (s *rig) wantFailures(failures []string, count int, part string) {
	s.Helper()
	lacksPart := func(text string) bool { return !strings.Contains(text, part) }
	if len(failures) != count || slices.ContainsFunc(failures, lacksPart) {
		s.Errorf("want %d failures with %q, got:\n%s", count, part, strings.Join(failures, "\n"))
	}
}

func (s *rig) wantAtMost(limit int, requests sim.Requests) {
	s.Helper()
	if len(requests) > limit {
		s.Errorf("want at most %d requests, got %d:\n%s", limit, len(requests), requests)
	}
}

func routerWrite(r sim.Request) bool { return r.IsWrite() && strings.Contains(r.Path, "/routers/") }
func portWrite(r sim.Request) bool   { return r.IsWrite() && strings.Contains(r.Path, "/ports/") }
