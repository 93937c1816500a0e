package lb

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/openstack"
	"cleat/internal/sim"
)

const allNodePorts = `"protocol": "tcp", "port_range_min": 30000, "port_range_max": 32767`

func (s *simCluster) nodePort(node int) sim.Port {
	ports := s.Ports()
	return ports[slices.IndexFunc(ports, func(p sim.Port) bool { return p.DeviceID == s.nodes[node].ServerID })]
}

// giveGroup puts a new group with one ingress rule on the ports of some Nodes, and returns the rule's ID.
func (s *simCluster) giveGroup(name, ruleFields string, nodes ...int) string {
	s.ids[name] = s.byHand(sim.Neutron, http.MethodPost, "/security-groups", `{"security_group": {"name": "`+name+`"}}`)
	for _, node := range nodes {
		port := s.nodePort(node)
		groups := strings.Join(append(port.SecurityGroups, s.ids[name]), `", "`)
		s.byHand(sim.Neutron, http.MethodPut, "/ports/"+port.ID, `{"port": {"security_groups": ["`+groups+`"]}}`)
	}
	return s.byHand(sim.Neutron, http.MethodPost, "/security-group-rules",
		`{"security_group_rule": {"security_group_id": "<`+name+`>", "direction": "ingress", `+ruleFields+`}}`)
}

// knowPodRange restarts the Manager with a --cluster-cidr.
func (s *simCluster) knowPodRange(pods string) {
	s.podRanges = []netip.Prefix{netip.MustParsePrefix(pods)}
	s.restart()
}

func TestOnOVNAnotherGroupThatOpensTheNodePortsClosesARestrictedService(t *testing.T) {
	simulate(t, sim.Options{}, ovnWithGroups, func(s *simCluster) {
		published, fresh := s.service("published"), s.service("fresh")
		admitOnly(published, "192.0.2.0/24")
		admitOnly(fresh, "192.0.2.0/24")
		s.converge(published)

		rule := s.giveGroup("installer", allNodePorts, 0, 1)
		s.wantRefusal(fresh, "not published", `"installer"`, rule, "30080/tcp from 0.0.0.0/0")
		s.wantError(s.pass(published), "not published")
		s.wantNotice(reasonRangesIgnored, "rule "+rule+` of security group "installer"`)
		s.wantView(published, "!80/")

		s.byHand(sim.Neutron, http.MethodDelete, "/security-group-rules/"+rule, "")
		s.converge(published)
		s.wantView(published, "80/TCP members [node-0:30080 node-1:30080]", "status [FLOATING/VIP]")
	})
}

func TestWhichRulesDefeatSourceRanges(t *testing.T) {
	from := func(source string) string { return fmt.Sprintf(`%s, "remote_ip_prefix": %q`, allNodePorts, source) }
	for fields, defeats := range map[string]bool{
		`"protocol": null`:      true,
		`"protocol": "6"`:       true,
		from("198.51.100.7/32"): true,
		from("192.0.0.0/16"):    true,
		from("10.0.0.0/8"):      true,
		from("10.128.0.0/9"):    true,
		from("192.0.2.64/26"):   false,
		from("192.0.2.0/24"):    false,
		from("10.0.0.0/20"):     false,
		from("10.244.0.0/16"):   false,
		`"protocol": "udp"`:     false,
		`"ethertype": "IPv6"`:   false,
		`"protocol": "tcp", "port_range_min": 22, "port_range_max": 22`: false,
		`"remote_group_id": "<other>"`:                                  false,
	} {
		simulate(t, sim.Options{}, ovnWithGroups, func(s *simCluster) {
			s.nodes[0].PodRanges = []netip.Prefix{netip.MustParsePrefix("10.244.1.0/24")}
			s.knowPodRange("10.244.0.0/16")
			s.giveGroup("other", fields, 0)
			web := s.service("web")
			admitOnly(web, "192.0.2.128/25", "192.0.2.0/25")

			err := s.pass(web)
			if (err != nil) != defeats || (len(s.last.Notices) > 0) != defeats {
				s.Errorf("with a rule %s: %v, and the notices %q", fields, err, s.last.Notices)
			}
		})
	}
}

func TestAnInternalServiceIsToldThatItsSubnetPassesTheSourceRanges(t *testing.T) {
	simulate(t, sim.Options{}, ovnWithGroups, func(s *simCluster) {
		rule := s.giveGroup("nodes", allNodePorts+`, "remote_ip_prefix": "10.0.0.0/20"`, 0, 1)
		web := s.service("web", internal)
		admitOnly(web, "10.0.0.99/32")
		s.converge(web)
		s.wantNotice(reasonRangesIgnored, rule)
	})
}

func TestANodeOnWhichSourceRangesWouldNotHoldIsNoMember(t *testing.T) {
	simulate(t, sim.Options{}, ovnWithGroups, func(s *simCluster) {
		web := s.service("web")
		admitOnly(web, "192.0.2.0/24")
		s.converge(web)

		s.addNodes(1)
		rule := s.giveGroup("installer", allNodePorts, 1, 2)
		s.converge(web)
		s.wantView(web, "80/TCP members [node-0:30080]", "status [FLOATING/VIP]")
		s.wantNotice(reasonRangesIgnored, rule)

		last := s.nodePort(0).ID
		s.disablePortSecurity(last)
		s.wantError(s.pass(web), "not published")
		s.wantView(web, "!80/")
	})
}

func TestOnOVNAMonitorAdmitsNobodyBeyondTheSourceRanges(t *testing.T) {
	simulate(t, sim.Options{}, ovnWithGroups, func(s *simCluster) {
		web := s.service("web", monitored)
		makeLocal(web)
		admitOnly(web, "192.0.2.0/24")
		s.converge(web)
		if got := s.admitted(web); got != "192.0.2.0/24" {
			s.Errorf("the group admits %s", got)
		}

		s.byHand(sim.Neutron, http.MethodPost, "/security-group-rules",
			`{"security_group_rule": {"security_group_id": "`+s.SecurityGroups()[0].ID+
				`", "direction": "ingress", "protocol": "tcp", `+
				`"port_range_min": 30080, "port_range_max": 30080, "remote_ip_prefix": "10.0.0.0/20"}}`)
		s.wantWrites(s.converge(web), "DELETE security-group-rules")
	})
}

func TestARuleThatMayAdmitMoreThanPodsGetsANotice(t *testing.T) {
	simulate(t, sim.Options{}, ovnWithGroups, func(s *simCluster) {
		s.nodes[0].PodRanges = []netip.Prefix{netip.MustParsePrefix("172.20.1.0/24")}
		s.giveGroup("wide", `"remote_ip_prefix": "172.16.0.0/12"`, 0, 1)
		web := s.service("web")
		admitOnly(web, "192.0.2.0/24")
		s.converge(web)
		s.wantNotice(reasonRangesIgnored, "172.16.0.0/12, which may hold more than pods")

		s.knowPodRange("172.16.0.0/12")
		s.converge(web)
		s.wantNoNotices()
	})
}

func TestARemoteGroupPassesSourceRangesInSilenceOnlyIfANodeHasIt(t *testing.T) {
	simulate(t, sim.Options{}, ovnWithGroups, func(s *simCluster) {
		s.addNodes(1)
		s.nodes[2].Leaving = true
		s.giveGroup("control-plane", `"protocol": "icmp"`, 2)
		s.giveGroup("workers", `"remote_group_id": "<control-plane>"`, 0, 1)
		web := s.service("web")
		admitOnly(web, "192.0.2.0/24")
		s.converge(web)
		s.wantNoNotices()

		s.nodes = s.nodes[:2]
		s.converge(web)
		s.wantNotice(reasonRangesIgnored, s.ids["control-plane"]+", which no Node has")
	})
}

func TestDeletingARuleIsAdvisedLastAndWithWhatElseItOpens(t *testing.T) {
	for fields, want := range map[string]string{
		allNodePorts: "alone: add narrower rules for what else needs that one, " +
			"which opens the ports 30000 to 32767",
		`"protocol": null`:                      "every protocol and port",
		`"remote_ip_prefix": "198.51.100.0/24"`: "alone: add 198.51.100.0/24 to the source ranges",
	} {
		simulate(t, sim.Options{}, ovnWithGroups, func(s *simCluster) {
			rule, web := s.giveGroup("other", fields, 0, 1), s.service("web")
			admitOnly(web, "192.0.2.0/24")
			s.wantRefusal(web, want, "rule delete "+rule)
		})
	}
}

func TestSourceRangesInDoubtStopOnlyAFirstPublication(t *testing.T) {
	simulate(t, sim.Options{}, ovnWithGroups, func(s *simCluster) {
		published, fresh := s.service("published"), s.service("fresh")
		admitOnly(published, "192.0.2.0/24")
		admitOnly(fresh, "192.0.2.0/24")
		s.converge(published)

		for service, refused := range map[*corev1.Service]bool{published: false, fresh: true} {
			asker, err := s.manager.subjectOf(s.modelOf(service))
			s.check(err)
			checker := &rangeChecker{snap: s.manager.observer.newSnapshot(asker), noted: map[string]bool{}}
			s.check(checker.checkPort(openstack.Port{ID: "sriov", VNICType: "direct", SecurityGroups: []string{}}))
			if (checker.result.failure != nil) != refused || (len(checker.result.gaps) > 0) == refused {
				s.Errorf("%s: %+v", service.Name, checker.result)
			}
		}
	})
}

func TestSourceRangesAreEnforcedOrTheServiceIsNotPublished(t *testing.T) {
	simulate(t, sim.Options{}, "lb-provider = ovn\n", func(s *simCluster) {
		web, later := s.service("web"), s.service("later")
		web.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
		s.wantRefusal(web, "not published", "manage-security-groups")
		s.wantNotice(reasonRangesIgnored, "manage-security-groups")

		s.converge(later)
		address := addressOf(later)
		later.Spec.LoadBalancerSourceRanges = web.Spec.LoadBalancerSourceRanges
		s.wantError(s.pass(later), "not published")
		s.wantView(later, "!80/TCP", "status []")

		s.settings += managedGroups
		s.restart()
		s.converge(later)
		s.wantView(later, "rule ingress 30080/tcp from 192.0.2.0/24", "!rule ingress 30080/tcp from 0.0.0.0/0")
		s.wantAddress(later, address)
	})
}
