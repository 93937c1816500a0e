package lb

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	lbservice "cleat/internal/lb/service"
	"cleat/internal/sim"
)

func TestAManagedGroupFollowsThePortsAndGoesWithTheSetting(t *testing.T) {
	simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
		unguarded := s.AddServer(sim.ServerSpec{Name: "unguarded", Ports: []sim.PortSpec{{NoPortSecurity: true}}})
		s.nodes = append(s.nodes, lbservice.NewNode(&corev1.Node{Status: corev1.NodeStatus{
			Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: unguarded.FixedIPs[0]}},
		}}))
		web := s.service("web")
		makeLocal(web)
		s.converge(web)
		s.wantView(web, "rule ingress 30080/tcp from 10.0.0.0/20", "rule ingress 32000/tcp from 10.0.0.0/20",
			"!rule egress", "group on [node-0 node-1]")

		web.Spec.Ports = []corev1.ServicePort{udp(53)}
		s.converge(web)
		s.wantView(web, "rule ingress 31053/udp from 10.0.0.0/20", "!rule ingress 30080")

		s.byHand(sim.Neutron, http.MethodDelete, "/security-group-rules/"+s.SecurityGroups()[0].Rules[0].ID, "")
		s.wantWrites(s.converge(web), "POST security-group-rules")

		s.settings = ""
		s.restart()
		s.converge(web)
		s.wantCounts(1, 1, 0)
		if len(s.Port(s.Servers()[0].PortIDs[0]).SecurityGroups) != 1 {
			s.Error("the Node did not keep just its own group")
		}
	})
}

func TestMembersKeepTheirRuleWhenTheSubnetSettingChanges(t *testing.T) {
	simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		s.annotate(web, "member-subnet-id=<side4>")
		s.converge(web)
		s.wantView(web, "rule ingress 30080/tcp from 10.0.0.0/20", "rule ingress 30080/tcp from 10.1.0.0/24")
		s.wantNotice(reasonImmutable, "some are on "+s.ids["nodes"])
	})
}

func TestAGroupFollowsTheNodeSelector(t *testing.T) {
	for _, filters := range []bool{true, false} {
		extensions := slices.DeleteFunc(sim.DefaultExtensions(), func(alias string) bool {
			return alias == "port-security-groups-filtering" && !filters
		})
		simulate(t, sim.Options{Extensions: extensions}, managedGroups, func(s *simCluster) {
			web := s.service("web")
			s.converge(web)
			s.annotate(web, "node-selector=side=left")
			s.converge(web)
			s.wantView(web, "group on [node-0 node-1]") // while it drains
			time.Sleep(drainTime)
			s.converge(web)
			s.wantView(web, "group on [node-0]")

			s.addNodes(2)
			s.ResetRequests()
			s.check(s.pass(web))
			s.wantView(web, "group on [node-0 node-2]")

			reads := s.Requests().Reads().Where(func(r sim.Request) bool { return strings.HasSuffix(r.Path, "/ports") })
			unselected := "ip_address=" + s.nodes[1].Addresses[0].String()
			unfilteredOrFailed := slices.ContainsFunc(reads, func(r sim.Request) bool {
				return len(r.Query) == 0 || r.Status != http.StatusOK
			})
			askedForUnselected := slices.ContainsFunc(reads, func(r sim.Request) bool {
				return slices.Contains(r.Query["fixed_ips"], unselected)
			})
			if unfilteredOrFailed || filters == askedForUnselected {
				s.Errorf("where the filter by group is offered: %t, the ports were read by:\n%s", filters, reads)
			}
			s.remove(web)
			s.wantCounts(0, 0, 0)
		})
	}
}

func TestWithoutThePortSecurityExtensionNodesGetTheGroup(t *testing.T) {
	extensions := sim.ExtensionsWithout("port-security", "stateful-security-group")
	simulate(t, sim.Options{Extensions: extensions}, ovnWithGroups, func(s *simCluster) {
		web := s.service("web")
		admitOnly(web, "192.0.2.0/24")
		s.converge(web)
		s.wantView(web, "group on [node-0 node-1]")
	})
}

func TestAServicesGroupIsOfTheKindThatTheNodesHave(t *testing.T) {
	for _, nodesStateless := range []bool{false, true} {
		simulate(t, sim.Options{StatelessGroups: nodesStateless}, managedGroups, func(s *simCluster) {
			s.Configure(func(o *sim.Options) { o.StatelessGroups = !nodesStateless })
			web, older := s.service("web"), s.service("older")
			s.converge(web)
			s.wantView(web, "group on [node-0 node-1]")

			name := s.cluster.Identify(s.modelOf(older)).Names.Group()
			s.byHand(sim.Neutron, http.MethodPost, "/security-groups", `{"security_group": {"name": "`+name+`"}}`)
			s.converge(older)
			s.wantView(older, "group on [node-0 node-1]")
		})
	}
}

func TestAStaleReadOfAPortRemovesNoOtherGroup(t *testing.T) {
	simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		port := s.Port(s.Servers()[0].PortIDs[0])
		theirs := s.byHand(sim.Neutron, http.MethodPost, "/security-groups", `{"security_group": {"name": "theirs"}}`)

		s.Configure(func(o *sim.Options) { o.ReadLag = map[sim.Service]time.Duration{sim.Neutron: 20 * time.Second} })
		groups := strings.Join(append(port.SecurityGroups, theirs), `", "`)
		s.byHand(sim.Neutron, http.MethodPut, "/ports/"+port.ID, `{"port": {"security_groups": ["`+groups+`"]}}`)
		s.retry(func() error { return s.tryRemove(s.Context(), web) })
		if got := s.Port(port.ID).SecurityGroups; !slices.Contains(got, theirs) || len(got) != 2 {
			s.Errorf("the port has the groups %q, want its own and %s", got, theirs)
		}
	})
}
