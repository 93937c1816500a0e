package infra

import (
	"net/netip"
	"slices"
	"testing"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/firewall"
	"cleat/internal/openstack"
	"cleat/internal/sim"
)

func TestAHostInThePodRangeIsHeldToTheAccessLists(t *testing.T) {
	t.Parallel()
	cluster := &spec.Cluster{}
	cluster.Network.PodCIDR = "10.244.0.0/16"
	cluster.API.Access, cluster.SSH.Access = []string{"192.0.2.0/24"}, []string{"192.0.2.0/24"}
	layout := state.Layout{Subnet: netip.MustParsePrefix("10.16.0.0/20")}
	record := &state.Record{
		Resources: map[string]state.Resource{nodeGroup: {ID: "nodes"}, controlPlaneGroup: {ID: "control-plane"}},
	}

	for _, key := range []string{nodeGroup, controlPlaneGroup} {
		var group openstack.SecurityGroup
		for _, r := range wantedRules(key, cluster, layout) {
			group.Rules = append(group.Rules, r.request("", record))
		}
		filter := firewall.Filter{Groups: []openstack.SecurityGroup{group}}

		for _, port := range []int{sshPort, APIPort, 2379, 10250, 30000} {
			verdict := filter.Judge(firewall.Flow{Source: netip.MustParsePrefix("10.244.3.0/24"), Protocol: "tcp", Port: port})
			if verdict != firewall.Blocked {
				t.Errorf("%s: port %d is %s", key, port, verdict)
			}
		}
	}
}

func TestWorkersReachMetricsAndPodNetworksButNeverEtcd(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		protocol              string
		port                  int
		withFlannel, withNone bool
	}{
		{"tcp", 2379, false, false}, {"tcp", 2380, false, false}, {"tcp", 2381, false, false},
		{"tcp", 10257, true, true}, {"tcp", 10258, true, true}, {"tcp", 10259, true, true},
		{"tcp", 9810, true, true}, {"tcp", 9811, true, true}, {"udp", 8472, true, true},
		{"udp", 4789, false, true}, {"udp", 51871, false, true}, {"4", 0, false, true},
		{"tcp", 179, false, true}, {"tcp", 4240, false, true}, {"tcp", 5473, false, true},
	} {
		admits := func(r rule) bool {
			hasPort := r.high == 0 || (r.low <= test.port && test.port <= r.high)
			return r.from == nodeGroup && r.protocol == test.protocol && hasPort
		}
		wants := map[spec.Networking]bool{spec.Flannel: test.withFlannel, spec.NoNetworking: test.withNone}
		for networking, want := range wants {
			cluster := &spec.Cluster{Networking: networking}
			if got := slices.ContainsFunc(wantedRules(controlPlaneGroup, cluster, state.Layout{}), admits); got != want {
				t.Errorf("with %s, %s/%d is admitted: %t", networking, test.protocol, test.port, got)
			}
		}
	}
}

func TestTheRulesForAnotherPodNetworkConverge(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(_ *testing.T, s *scene) {
		s.update()
		s.wantNoWrites("a second update")
	}, small, func(c *spec.Cluster) { c.Networking = spec.NoNetworking })
}

func TestTheGroupsAreStatefulWhateverTheCloudsDefault(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{StatelessGroups: true}, func(t *testing.T, s *scene) {
		s.update()
		for _, key := range []string{nodeGroup, controlPlaneGroup} {
			isIt := func(group sim.SecurityGroup) bool { return group.ID == s.record().Resources[key].ID }
			groups := s.cloud.SecurityGroups()
			same(t, key+" is stateful", groups[slices.IndexFunc(groups, isIt)].Stateful, true)
		}
	}, small)
}
