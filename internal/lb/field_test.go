package lb

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	lbservice "cleat/internal/lb/service"
	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func unavailable() sim.Fault { return sim.Fault{Status: http.StatusServiceUnavailable} }

func TestF1TwoClustersOfOneName(t *testing.T) {
	for _, version := range []string{"2.4", "2.26"} {
		play(t, sim.Options{OctaviaVersion: version}, managedGroups, func(s *scene) {
			other := s.neighbour()
			ours, theirs := s.service("web"), other.service("web")
			s.converge(ours)
			other.converge(theirs)
			s.wantCounts(2, 2, 2)
			s.wantWrites(s.converge(ours))
			before, id := other.view(theirs), theirs.Annotations[lbservice.IDAnnotation]

			s.annotate(ours, "load-balancer-id="+id)
			s.refuse(ours, "another cluster", "--cluster-id=cluster-b")
			if writes := s.writesOf(func() { s.remove(ours) }); strings.Contains(writes.String(), id) || other.view(theirs) != before {
				s.Errorf("the deletion touched the other cluster's load balancer:\n%s", writes)
			}
			s.wantNotice(reasonLeftAlone, id)
			s.wantCounts(1, 1, 1)
			other.wantAddress(theirs, addressOf(theirs))
		})
	}
}

func TestF1AnotherProjectThatTheCredentialCanList(t *testing.T) {
	play(t, sim.Options{IgnoreFilters: true}, "", func(s *scene) {
		project := s.AddProject("other")
		network := s.AddNetwork(sim.NetworkSpec{ProjectID: project.ID})
		subnet := s.AddSubnet(sim.SubnetSpec{NetworkID: network.ID, CIDR: "10.9.0.0/24"})
		s.Do(project.ID, sim.Octavia, http.MethodPost, "/v2/lbaas/loadbalancers", `{"loadbalancer": {"name": "kube_service_kubernetes_shop_web", `+
			`"tags": ["cleat.v1.created=cluster-a/shop/web/8a452e2e"], "vip_subnet_id": "`+subnet.ID+`"}}`)
		s.Settle()
		theirs := s.LoadBalancers()[0].ID
		s.AddUser(sim.User{Name: "root", Password: "secret", Admin: true, ProjectIDs: []string{s.Seed().ProjectID}})
		s.settings = "[Global]\nusername = root\npassword = secret\n"
		s.restart()

		web := s.service("web", "load-balancer-id="+theirs)
		s.refuse(web, "belongs to another project")
		s.annotate(web, "load-balancer-id")
		s.converge(web)
		s.wantCounts(2, 1, 0)
		s.remove(web)
		if left := s.LoadBalancers(); len(left) != 1 || left[0].ID != theirs || strings.Contains(s.Requests().Writes().String(), theirs) {
			s.Errorf("the other project's load balancer was touched:\n%s", s.Requests().Writes())
		}
	})
}

func TestF3AFloatingIPThatTheUserBrought(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		own := s.AddFloatingIP(sim.FloatingIPSpec{Description: "mine"})
		brought, automatic := s.service("brought"), s.service("automatic")
		brought.Spec.LoadBalancerIP = own.FloatingIPAddress
		s.converge(brought)
		s.converge(automatic)
		s.wantAddress(brought, own.FloatingIPAddress)
		s.remove(brought)
		s.remove(automatic)
		if left := s.FloatingIPs(); len(left) != 1 || left[0].ID != own.ID || left[0].PortID != "" || left[0].Description != "mine" {
			s.Errorf("want only the user's address, detached; got %+v", left)
		}
	})
}

func TestF7ALateStepFails(t *testing.T) {
	for name, match := range map[string]func(sim.Request) bool{
		"reads": simtest.Match(sim.Neutron, "", ""), "writes": simtest.Match(sim.Neutron, http.MethodPost, ""),
	} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{}, managedGroups, func(s *scene) {
				web := s.service("web")
				s.converge(web)
				address := addressOf(web)
				s.SetHook(simtest.Always(match, unavailable()))
				web.Spec.Ports = append(web.Spec.Ports, tcp(443))
				s.wantError(s.pass(web), "503")
				s.wantAddress(web, address)
				s.wantView(web, "80/TCP members [node-0:30080 node-1:30080]")
				s.SetHook(nil)
				s.converge(web)
				s.wantView(web, "443/TCP members [node-0:30443 node-1:30443]")
				if strings.Count(s.Requests().Writes().String(), "DELETE") != 2 { // the group's two egress rules
					s.Errorf("something was deleted:\n%s", s.Requests().Writes())
				}
			})
		})
	}
}

func TestF8NodesWithoutAddressesStayMembers(t *testing.T) {
	play(t, sim.Options{}, managedGroups, func(s *scene) {
		web := s.service("web")
		s.converge(web)
		known := slices.Clone(s.nodes)
		for i := range s.nodes {
			s.nodes[i].Addresses = nil
			s.wantWrites(s.converge(web))
		}
		s.nodes = nil
		s.wantWrites(s.converge(web))
		s.wantNotice(reasonNoMembers, "the members stay")

		s.nodes = known
		s.SetHook(simtest.Always(simtest.Match(sim.Octavia, http.MethodGet, "/members"), unavailable()))
		s.restart()
		s.refuse(web, "503")
	})
}

func TestF13FloatingIPsDoNotPileUp(t *testing.T) {
	for name, test := range map[string]struct {
		subnet, want string
		fault        sim.Fault
	}{
		"no router":  {subnet: "<island4>", want: "connect the load balancer's subnet to a router"},
		"lost reply": {subnet: "<nodes>", fault: sim.Fault{LoseReply: true}, want: "no answer"},
		"time-out":   {subnet: "<nodes>", fault: sim.Fault{DelayReply: time.Hour}, want: "no answer"},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{}, "", func(s *scene) {
				s.SetHook(simtest.Always(simtest.Match(sim.Neutron, http.MethodPost, "/floatingips"), test.fault))
				web := s.service("web", "subnet-id="+test.subnet)
				s.wantError(s.pass(web), test.want)
				for try := range 20 {
					if try == 10 {
						s.restart()
					}
					if err := s.pass(web); len(s.FloatingIPs()) > 1 {
						s.Fatalf("try %d ended with %v and holds %d addresses", try, err, len(s.FloatingIPs()))
					}
				}
				s.remove(web)
				s.wantCounts(0, 0, 0)
			})
		})
	}
}

func TestF14OctaviaAnswersLaterThanTheClientWaits(t *testing.T) {
	play(t, sim.Options{}, "[Metadata]\nrequest-timeout = 10s\n", func(s *scene) {
		s.SetHook(simtest.Always(func(r sim.Request) bool { return r.Service == sim.Octavia && r.IsWrite() }, sim.Fault{DelayReply: 11 * time.Second}))
		web := s.service("web")
		s.wantError(s.pass(web), "request-timeout")
		s.recover(web)
		s.join(158)
		s.wantError(s.pass(web), "request-timeout")
		s.recover(web)
		s.wantWrites(s.Requests().Writes().To(sim.Octavia), "POST loadbalancers", "PUT members")
		if s.wantCounts(1, 1, 0); len(s.loadBalancerOf(web).Pools[0].Members) != 160 {
			s.Error(s.view(web))
		}
	})
}

// A gateway gives up on the request, and Octavia carries it out half a minute later.
func TestF14ACreateThatShowsUpLate(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		play(t, sim.Options{}, "", func(s *scene) {
			s.SetHook(simtest.Nth(1, simtest.Match(sim.Octavia, http.MethodPost, ""), sim.Fault{Status: http.StatusGatewayTimeout}))
			web := s.service("web")
			s.wantError(s.pass(web), "504")
			late := s.Requests().Writes()[0]
			time.AfterFunc(30*time.Second, func() { s.Do("", late.Service, late.Method, late.Path, late.Body) })
			if deleted {
				s.retry(func() error { return s.tryRemove(s.Context(), web) })
				time.Sleep(time.Minute)
				s.wantCounts(0, 0, 0)
				return
			}
			s.recover(web)
			s.wantWrites(s.Requests().Writes(), "POST loadbalancers", "POST floatingips")
			s.byHand(sim.Octavia, late.Method, "/loadbalancers", late.Body) // a twin that no wait could prevent
			address := addressOf(web)
			s.converge(web)
			s.wantCounts(1, 1, 0)
			s.wantAddress(web, address)
		})
	}
}

func TestF16ErrorBeforeItServed(t *testing.T) {
	play(t, sim.Options{}, managedGroups, func(s *scene) {
		s.FailNext(sim.CreateLoadBalancer)
		web := s.service("web")
		s.wantError(s.pass(web), "went to ERROR before it ever served")
		if s.wantCounts(0, 0, 0); s.last.RecheckIn != 0 {
			s.Error("the next try does not back off")
		}
		s.converge(web)
		s.wantCounts(1, 1, 1)
	})
}

func TestF16ErrorAfterItServed(t *testing.T) {
	play(t, sim.Options{}, "cascade-delete = false\n"+managedGroups, func(s *scene) {
		web := s.service("web")
		s.converge(web)
		address, id := addressOf(web), s.loadBalancerOf(web).ID
		s.SetProvisioningStatus(id, "ERROR")
		s.refuse(web, id+" is in ERROR", "failover")
		s.wantAddress(web, address)

		s.byHand(sim.Octavia, http.MethodDelete, "/loadbalancers/"+id+"?cascade=true", "")
		s.converge(web)
		s.wantAddress(web, address)
		s.wantNotice(reasonReplaced, id)

		s.SetProvisioningStatus(s.loadBalancerOf(web).ID, "ERROR")
		s.FailNext(sim.DeleteLoadBalancer)
		s.wantError(s.tryRemove(s.Context(), web), "is ERROR and not gone")
		s.remove(web)
		s.wantCounts(0, 0, 0)
	})
}

func TestF16ChildrenInErrorAreRebuilt(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		web := s.service("web", monitored)
		s.converge(web)
		want := s.view(web)
		for _, child := range []func(*sim.LoadBalancer) string{
			func(b *sim.LoadBalancer) string { return b.Listeners[0].ID }, func(b *sim.LoadBalancer) string { return b.Pools[0].ID },
			func(b *sim.LoadBalancer) string { return b.Pools[0].Monitor.ID }, func(b *sim.LoadBalancer) string { return b.Pools[0].Members[0].ID },
		} {
			broken := child(s.loadBalancerOf(web))
			s.SetProvisioningStatus(broken, "ERROR")
			s.restart()
			s.converge(web)
			if got := s.view(web); got != want || !strings.Contains(s.Requests().Writes().String(), broken) {
				s.Errorf("%s was not rebuilt:\n%s", broken, got)
			}
		}
	})
}

func TestF17APoolStaysPending(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		web := s.service("web")
		web.Spec.Ports = append(web.Spec.Ports, tcp(443))
		s.converge(web)
		pool := s.loadBalancerOf(web).Listener("TCP", 80).DefaultPoolID
		s.SetProvisioningStatus(pool, "PENDING_UPDATE")
		time.Sleep(10 * time.Minute)
		s.join(1)
		s.wantError(s.pass(web), "pool "+pool+" has been PENDING_UPDATE for 10m")
		s.wantView(web, "443/TCP members [node-0:30443 node-1:30443 node-2:30443]")
		s.SetProvisioningStatus(pool, "ACTIVE")
		s.wantWrites(s.converge(web), "POST members")
	})
}

func TestF18AlreadyGone(t *testing.T) {
	play(t, sim.Options{}, managedGroups, func(s *scene) {
		web := s.service("web")
		s.converge(web)
		s.byHand(sim.Octavia, http.MethodDelete, "/loadbalancers/"+s.loadBalancerOf(web).ID+"?cascade=true", "")
		s.DeleteServer(s.nodes[0].ServerID)
		s.remove(web)
		s.wantCounts(0, 0, 0)
		s.wantNoWrites(func() { s.remove(web) })
	})
}

func TestAGatewaysNotFoundIsNoProof(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		web := s.service("web")
		s.converge(web)
		s.SetHook(simtest.Always(simtest.Match(sim.Octavia, "", "/lbaas"), sim.Fault{Status: http.StatusNotFound, Body: "<html>Not Found</html>"}))
		s.refuse(web, "404")
		s.wantNoWrites(func() { s.wantError(s.tryRemove(s.Context(), web), "404") })
	})
}

func TestF24SourceRangesAreEnforcedOrTheServiceIsNotPublished(t *testing.T) {
	play(t, sim.Options{}, "lb-provider = ovn\n", func(s *scene) {
		web, later := s.service("web"), s.service("later")
		web.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
		s.refuse(web, "not published", "manage-security-groups")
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

func TestF25LocalPolicyGetsAMonitor(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		web := s.service("web")
		makeLocal(web)
		s.converge(web)
		s.wantView(web, "80/TCP monitor HTTP/healthz", "80/TCP members [node-0:30080?32000 node-1:30080?32000]")
		web.Spec.ExternalTrafficPolicy, web.Spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyCluster, 0
		s.wantWrites(s.converge(web), "DELETE healthmonitors", "PUT members")
		s.wantView(web, "80/TCP no monitor", "80/TCP members [node-0:30080 node-1:30080]")
	})
}

func TestF26EditsAndDriftConverge(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		web := s.service("web")
		s.converge(web)
		s.annotate(web, "timeout-client-data=7", "lb-method=SOURCE_IP", internal)
		web.Spec.Ports, web.Spec.SessionAffinity = []corev1.ServicePort{tcp(443)}, corev1.ServiceAffinityClientIP
		s.converge(web)
		s.wantView(web, "443/TCP timeouts 7 50000 5000 0", "443/TCP pool TCP SOURCE_IP", "443/TCP sticky true", "!80/", "status [VIP/VIP]")
		s.wantCounts(1, 0, 0)

		want := s.view(web)
		for _, drift := range []func(*sim.LoadBalancer) (method, path, body string){
			func(b *sim.LoadBalancer) (_, _, _ string) { return http.MethodDelete, "/pools/" + b.Pools[0].ID, "" },
			func(b *sim.LoadBalancer) (_, _, _ string) {
				return http.MethodDelete, "/listeners/" + b.Listeners[0].ID, ""
			},
			func(b *sim.LoadBalancer) (_, _, _ string) {
				return http.MethodPut, "/pools/" + b.Pools[0].ID + "/members", `{"members": [{"address": "10.0.9.9", "protocol_port": 1}]}`
			},
			func(b *sim.LoadBalancer) (_, _, _ string) {
				return http.MethodPut, "/listeners/" + b.Listeners[0].ID, `{"listener": {"connection_limit": 1, "allowed_cidrs": ["10.0.0.0/8"]}}`
			},
			func(b *sim.LoadBalancer) (_, _, _ string) {
				return http.MethodDelete, "/loadbalancers/" + b.ID + "?cascade=true", ""
			},
		} {
			address := addressOf(web)
			method, path, body := drift(s.loadBalancerOf(web))
			s.byHand(sim.Octavia, method, path, body)
			s.converge(web)
			if s.wantAddress(web, address); s.view(web) != want {
				s.Errorf("after %s %s:\n%s", method, path, s.view(web))
			}
		}
	})
}

func TestRepairLeavesWhatOthersSet(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		web := s.service("web", "x-forwarded-for=true")
		s.converge(web)
		b := s.loadBalancerOf(web)
		pool := "/pools/" + b.Pools[0].ID
		s.byHand(sim.Octavia, http.MethodPut, "/listeners/"+b.Listeners[0].ID, `{"listener": {"insert_headers": {"X-Forwarded-Port": "true"}}}`)
		s.byHand(sim.Octavia, http.MethodPut, pool+"/members/"+b.Pools[0].Members[0].ID, `{"member": {"weight": 9}}`)
		s.byHand(sim.Octavia, http.MethodPost, "/healthmonitors",
			`{"healthmonitor": {"name": "mine", "pool_id": "`+b.Pools[0].ID+`", "type": "PING", "delay": 5, "timeout": 3, "max_retries": 1}}`)
		s.byHand(sim.Octavia, http.MethodPost, "/listeners", `{"listener": {"loadbalancer_id": "`+b.ID+`", "protocol": "TCP", "protocol_port": 22}}`)
		s.join(2)
		s.converge(web)
		s.wantView(web, "80/HTTP headers map[X-Forwarded-For:true X-Forwarded-Port:true]", "80/HTTP monitor PING", "22/TCP limit -1",
			"80/HTTP members [node-0:30080*9 node-1:30080 node-2:30080 node-3:30080]")
	})
}

func TestF27DualStack(t *testing.T) {
	play(t, sim.Options{}, managedGroups, func(s *scene) {
		web, six := s.service("web"), s.service("six")
		web.Spec.Ports = append(web.Spec.Ports, udp(53))
		makeDualStack(web)
		s.converge(web)
		s.wantView(web, "status [FLOATING/VIP VIP2/VIP]", "vip on <nodes6>", "80/TCP members [node-0:30080 node-1:30080]",
			"53/UDP members [node-0:31053 node-0~:31053 node-1:31053 node-1~:31053]", "rule ingress 31053/udp from fd00:10::/64")

		six.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv6Protocol}
		s.converge(six)
		s.wantView(six, "status [VIP/VIP]", "80/TCP members [node-0~:30080 node-1~:30080]", "80/TCP from []")
		s.wantNotice(reasonFloatingSkipped, "IPv6")
		s.wantCounts(2, 1, 2)

		six.Spec.IPFamilies = append(six.Spec.IPFamilies, corev1.IPv4Protocol)
		s.converge(six)
		s.wantNotice(reasonSingleStack, "fixes the addresses at creation")
	})
	play(t, sim.Options{OctaviaVersion: "2.25"}, "", func(s *scene) {
		web := s.service("web")
		makeDualStack(web)
		s.converge(web)
		s.wantView(web, "status [FLOATING/VIP]")
		s.wantNotice(reasonSingleStack, "needs Octavia 2.26")
	})
}

func TestF38ReplacingANode(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		s.join(98)
		web := s.service("web")
		for port := range int32(9) {
			web.Spec.Ports = append(web.Spec.Ports, tcp(81+port))
		}
		s.converge(web)
		stays := s.loadBalancerOf(web).Pools[0].Members[1].ID
		change := func(write string) {
			s.Helper()
			writes := s.converge(web)
			s.wantWrites(writes, slices.Repeat([]string{write}, 10)...)
			for i := 1; i < len(writes); i++ {
				if gap := writes[i].Time.Sub(writes[i-1].Time); gap > sim.LabDurations().LoadBalancerChange+time.Second {
					s.Errorf("write %d came %s after the last, by the simulated clock", i, gap)
				}
			}
		}
		s.join(1)
		change("POST members")
		s.nodes[0].Leaving = true
		change("PUT members")
		if !strings.Contains(s.view(web), "[node-0:30080*0 ") || s.last.RecheckIn <= 0 || s.last.RecheckIn > drainTime {
			s.Errorf("the Node is not drained, to be removed in %s:\n%s", s.last.RecheckIn, s.view(web))
		}
		s.restart()
		time.Sleep(drainTime)
		change("DELETE members")
		if members := s.loadBalancerOf(web).Pools[0].Members; len(members) != 100 || members[0].ID != stays {
			s.Error("other members were replaced")
		}
	})
}

func TestANodeThatReturnsOrMoves(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		web := s.service("web")
		s.converge(web)
		for _, s.nodes[0].Leaving = range []bool{true, false} {
			s.wantWrites(s.converge(web), "PUT members")
		}
		s.nodes[1].Addresses = []netip.Addr{netip.MustParseAddr("10.0.9.9")}
		s.wantWrites(s.converge(web), "PUT members")
		s.wantView(web, "80/TCP members [10.0.9.9:30080 node-0:30080]")
	})
}

func TestARefusedCreateLeavesNoPort(t *testing.T) {
	play(t, sim.Options{Quotas: sim.Quotas{Members: 1}}, "", func(s *scene) {
		ports := len(s.Ports())
		web := s.service("web")
		for range 5 {
			if err := s.pass(web); !openstack.Is(err, openstack.Quota) {
				s.Fatalf("want the quota's refusal, got %v", err)
			}
		}
		s.remove(web)
		if s.wantCounts(0, 0, 0); len(s.Ports()) > ports {
			s.Errorf("%d ports are left", len(s.Ports())-ports)
		}
	})
}
