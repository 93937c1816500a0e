package infra

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func clouds() map[string]sim.Options {
	return map[string]sim.Options{
		"amphora":         {Durations: sim.LabDurations()},
		"ovn":             {DefaultProvider: "ovn"},
		"LBaaS":           sim.LBaaS(),
		"early LBaaS":     sim.EarlyLBaaS(),
		"Contrail":        sim.Contrail(),
		"ignored filters": {IgnoreFilters: true, Shuffle: true, PageSize: 2},
		"old and bare": {
			OctaviaVersion: "2.0", SerialProvider: true, Nova: sim.NovaOptions{Microversion: 12, SoftDelete: true},
			Extensions: sim.ExtensionsWithout("standard-attr-tag", "standard-attr-description"),
			Catalog:    sim.Without(sim.Cinder),
		},
	}
}

// These include the kinds of cloud on which kops fails.
func TestEveryKindOfCloudIsBuiltOnAndLeftClean(t *testing.T) {
	t.Parallel()
	for name, options := range clouds() {
		t.Run(name, func(t *testing.T) {
			play(t, options, func(t *testing.T, s *scene) {
				s.cloud.AddServer(sim.ServerSpec{Name: "dev-nodes-1"}) // another's, with a name of ours
				s.baseline()
				s.update()
				got := s.resourceCounts()
				maps.DeleteFunc(got, func(kind string, _ int) bool { return strings.Contains(kind, "group") || kind == "port" })
				same(t, "resources", got, map[string]int{
					"network": 1, "subnet": 1, "router": 1, "floatingip": 1, "keypair": 1, "server": 6,
					"loadbalancer": 1, "listener": 1, "pool": 1, "member": 3, "healthmonitor": 1,
				})
				var zones, members []string
				for _, name := range []string{"dev-control-plane-1", "dev-control-plane-2", "dev-control-plane-3"} {
					zones, members = append(zones, s.server(name).Zone), append(members, s.server(name).FixedIPs[0])
				}
				same(t, "zones", zones, s.spec.Zones)
				loadBalancer := s.cloud.LoadBalancers()[0]
				for _, member := range loadBalancer.Pool(loadBalancer.Listener("TCP", APIPort).DefaultPoolID).Members {
					members = slices.DeleteFunc(members, func(address string) bool { return address == member.Address })
				}
				same(t, "control plane servers that are no members", members, nil)
				same(t, "the floating IP's port", s.cloud.FloatingIPs()[0].PortID, loadBalancer.VIPPortID)
				same(t, "the nodes' rules", len(s.rules("-nodes")), 3)
				s.delete()
			}, func(c *spec.Cluster) { c.SSH.PublicKey = testKey })
		})
	}
}

func TestWithoutALoadBalancerServiceTheAPIIsOnOneServersFloatingIP(t *testing.T) {
	t.Parallel()
	play(t, sim.NoLoadBalancers(), func(t *testing.T, s *scene) {
		wantWords(t, s.plan().Problems, "no load balancer service", "one control plane server with a floating IP")
		s.edit(func(c *spec.Cluster) { c.Groups[0].Count, c.API.Access = 1, []string{"192.0.2.0/24"} })
		wantWords(t, s.plan().Warnings, "no load balancer service")
		s.update()
		address := s.cloud.FloatingIPs()[0]
		same(t, "the floating IP's port", address.PortID, s.server("dev-control-plane-1").PortIDs[0])
		gateway := s.cloud.Router(s.record().Layout.RouterID).Gateway.ExternalFixedIPs[0].IPAddress
		wantWords(t, s.rules("-control-plane"), "6443 192.0.2.0/24", "6443 "+gateway+"/32",
			"6443 "+address.FloatingIPAddress+"/32")
		s.edit(func(c *spec.Cluster) { c.Groups[0].Count = 3 })
		wantWords(t, s.plan().Problems, "built without a load balancer")
		s.delete()
	})
}

func TestALostSubnetIsRebuiltOrNamed(t *testing.T) {
	t.Parallel()
	connecting := simtest.Match(sim.Neutron, http.MethodPut, "add_router_interface")
	subnetOf := func(s *scene) string {
		found, _ := find(s.cloud.Resources(""), func(r sim.Resource) bool {
			return r.Kind == "subnet" && strings.HasPrefix(r.Name, "dev")
		})
		return found.ID
	}
	t.Run("the cluster's own", func(t *testing.T) {
		play(t, sim.Contrail(), func(t *testing.T, s *scene) {
			var lost string
			lose := once(func(r sim.Request) bool {
				return r.Service == sim.Neutron && r.IsWrite() && subnetOf(s) != ""
			}, func() {
				lost = subnetOf(s)
				simtest.ByHand(t, s.cloud, sim.Neutron, http.MethodDelete, "/v2.0/subnets/"+lost, "")
			})
			s.cloud.SetHook(lose)
			s.update()
			if now := s.record().Layout.SubnetID; lost == "" || now == lost || s.resourceCounts()["server"] != 6 {
				t.Errorf("subnet %q was lost, and the cluster has %q and %v", lost, now, s.resourceCounts())
			}
			s.delete()
		})
	})
	t.Run("the user's router", func(t *testing.T) {
		play(t, sim.Options{}, func(t *testing.T, s *scene) {
			router := s.cloud.AddRouter(sim.RouterSpec{Name: "edge", ExternalNetworkID: s.cloud.Seed().PublicNetworkID})
			s.edit(func(c *spec.Cluster) { c.Network.Router = "edge" })
			s.cloud.SetHook(once(connecting, func() {
				simtest.ByHand(t, s.cloud, sim.Neutron, http.MethodDelete, "/v2.0/routers/"+router.ID, "")
			}))
			if took := s.fail("Router "+router.ID+" could not be found",
				`network.router (--os-router) is "edge"`); took > 10*time.Second {
				t.Errorf("it took %s", took)
			}
			s.delete()
		})
	})
}

func TestQuotaShortfallsAreInThePlan(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{Quotas: sim.Quotas{Instances: 7, Cores: 100}}, func(t *testing.T, s *scene) {
		s.update()
		s.edit(func(c *spec.Cluster) { c.Groups[1].Count = 4 })
		same(t, "problems with room for one more", s.plan().Problems, nil)
		s.edit(func(c *spec.Cluster) { c.Groups[1].Count = 5 })
		s.cloud.ResetRequests()
		s.fail(`the quota "instances" is too small: this needs 2 more, and 1 of 7 are free`)
		s.wantNoWrites("an update beyond the quota")
	})
}

func TestAHopelessRequestIsSentOnce(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		match   func(sim.Request) bool
		status  int
		task    string
		servers int
	}{
		"unknown attribute": {simtest.Match(sim.Octavia, http.MethodPost, "/pools"), 400, "create pool", 6},
		"not implemented":   {simtest.Match(sim.Octavia, http.MethodPost, "/listeners"), 501, "create listener", 6},
		"policy":            {simtest.Match(sim.Neutron, http.MethodPost, "/floatingips"), 403, "create floating IP", 5},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{}, func(t *testing.T, s *scene) {
				s.cloud.SetHook(simtest.Always(test.match, sim.Fault{
					Status: test.status, Body: `{"faultstring": "the cloud's words"}`,
					Header: http.Header{"Content-Type": {"application/json"}, "X-Openstack-Request-Id": {"req-7"}},
				}))
				if took := s.fail(test.task, "the cloud's words", "req-7"); took > 5*time.Second {
					t.Errorf("it took %s", took)
				}
				same(t, "tries", len(s.cloud.Requests().Where(test.match)), 1)
				same(t, "servers, which did not need it", s.resourceCounts()["server"], test.servers)
				s.cloud.SetHook(nil)
				s.update()
				same(t, "servers after a second run", s.resourceCounts()["server"], 6)
				s.delete()
			})
		})
	}
}

func TestTheAPIGetsOneFloatingIPWhateverHappens(t *testing.T) {
	t.Parallel()
	allocating := simtest.Match(sim.Neutron, http.MethodPost, "/floatingips")
	for name, options := range map[string]sim.Options{"with a description": {}, "without": sim.Contrail()} {
		for how, fault := range map[string]sim.Fault{
			"lost": {LoseReply: true}, "late": {DelayReply: time.Hour}, "dropped": {Drop: true},
		} {
			t.Run(name+", answer "+how, func(t *testing.T) {
				play(t, options, func(t *testing.T, s *scene) {
					accepted := func(r sim.Request) bool {
						return allocating(r) && (!options.ContrailPlugin || !strings.Contains(r.Body, "description"))
					}
					s.cloud.SetHook(simtest.Nth(1, accepted, fault))
					s.update()
					same(t, "addresses", len(s.cloud.FloatingIPs()), 1)
					s.delete()
				}, small)
			})
		}
	}
	t.Run("no route", func(t *testing.T) {
		play(t, sim.Options{}, func(t *testing.T, s *scene) {
			s.cloud.SetHook(simtest.Always(allocating, sim.Fault{Status: 404, Header: http.Header{
				"Content-Type": {"application/json"},
			},
				Body: `{"NeutronError": {"type": "ExternalGatewayForFloatingIPNotFound", ` +
					`"message": "External network is not reachable from subnet"}}`}))
			for range 2 {
				s.fail("not reachable from subnet", "gateway on network.external")
			}
			same(t, "addresses", len(s.cloud.FloatingIPs()), 0)
			s.delete()
		}, small)
	})
	t.Run("load balancer in ERROR", func(t *testing.T) {
		play(t, sim.Options{}, func(t *testing.T, s *scene) {
			s.cloud.FailNext(sim.CreateLoadBalancer)
			s.fail("is in ERROR")
			vip := s.record().Layout.VIP
			s.update()
			same(t, "addresses", len(s.cloud.FloatingIPs()), 1)
			same(t, "the address that the servers call", s.cloud.LoadBalancers()[0].VIPAddress, vip.String())
			same(t, "the floating IP's port", s.cloud.FloatingIPs()[0].PortID, s.cloud.LoadBalancers()[0].VIPPortID)
			s.delete()
		}, small)
	})
}

func TestTheLoadBalancerGetsOneChangeAtATime(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{Durations: sim.LabDurations()}, func(t *testing.T, s *scene) {
		s.ok(s.tryUpdate(t.Context(), ""))
		refused := s.cloud.Requests().Where(func(r sim.Request) bool { return r.Status == http.StatusConflict })
		same(t, "conflicts", refused.String(), sim.Requests{}.String())

		s.serve()
		loadBalancer := s.cloud.LoadBalancers()[0]
		member := loadBalancer.Pools[0].Members[0]
		s.cloud.SetProvisioningStatus(member.ID, "PENDING_UPDATE")
		s.edit(func(c *spec.Cluster) { c.API.Access = []string{"192.0.2.0/24"} })
		free := time.Now().Add(time.Minute)
		time.AfterFunc(time.Minute, func() { s.cloud.SetProvisioningStatus(member.ID, "ACTIVE") })
		s.cloud.ResetRequests()
		s.ok(s.tryUpdate(t.Context(), ""))
		if writes := s.cloud.Requests().To(sim.Octavia).Writes(); len(writes) != 1 || writes[0].Time.Before(free) {
			t.Errorf("with a member pending until %s, it wrote:\n%s", free, writes)
		}
	})
}

func TestAServerThatIsNoWorkingMemberIsAwaited(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.serve()
		machines := s.record().Machines[:3]
		wait := func() error {
			return s.with(t.Context(), func(ctx context.Context, p *Provisioner) error { return p.AwaitMembers(ctx, machines) })
		}
		s.ok(wait())
		s.cloud.SetProvisioningStatus(s.cloud.LoadBalancers()[0].Pools[0].Members[1].ID, "ERROR")
		wantWords(t, wait(), "to be a working member")
		s.update() // which makes the member anew
		s.ok(wait())
	})
}

func TestAccessIsLimitedWhereTheProviderCan(t *testing.T) {
	t.Parallel()
	for provider, want := range map[string]struct {
		method string
		ranges []string
	}{"ovn": {"SOURCE_IP_PORT", nil}, "amphora": {"ROUND_ROBIN", []string{"10.16.0.0/20", "192.0.2.0/24"}}} {
		t.Run(provider, func(t *testing.T) {
			play(t, sim.Options{DefaultProvider: provider}, func(t *testing.T, s *scene) {
				s.update()
				loadBalancer := s.cloud.LoadBalancers()[0]
				same(t, "method", loadBalancer.Pools[0].Algorithm, want.method)
				same(t, "allowed_cidrs", loadBalancer.Listeners[0].AllowedCIDRs, want.ranges)
				nodePorts := []string{"tcp 30000-32767 10.16.0.0/20", "udp 30000-32767 10.16.0.0/20"}
				same(t, "rules", s.rules("-control-plane"), []string{
					nodePorts[0], "tcp 6443-6443 10.16.0.0/20", "tcp 6443-6443 192.0.2.0/24", nodePorts[1],
				})

				group := s.record().Resources[controlPlaneGroup].ID
				simtest.ByHand(t, s.cloud, sim.Neutron, http.MethodPost, "/v2.0/security-group-rules",
					`{"security_group_rule": {"security_group_id": "`+group+
						`", "direction": "ingress", "protocol": "tcp", "port_range_min": 80, "port_range_max": 80}}`)
				s.edit(func(c *spec.Cluster) { c.API.Access = []string{"0.0.0.0/0"} })
				s.update()
				same(t, "rules, with another's", s.rules("-control-plane"), []string{
					nodePorts[0], "tcp 6443-6443", "tcp 80-80", nodePorts[1],
				})
				same(t, "allowed_cidrs when open", s.cloud.LoadBalancers()[0].Listeners[0].AllowedCIDRs, nil)
			}, small, func(c *spec.Cluster) { c.API.Access = []string{"192.0.2.0/24"} })
		})
	}
}

func TestAServerThatFindsNoHostIsDeletedAndExplained(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{Nova: sim.NovaOptions{HostsPerZone: 2}}, func(t *testing.T, s *scene) {
		s.fail("No valid host", "the likely cause is the placement anti-affinity", "soft-anti-affinity")
		same(t, "creates", len(s.cloud.Requests().Where(simtest.Match(sim.Nova, http.MethodPost, "/servers"))), 6)
		same(t, "servers", s.resourceCounts()["server"], 5)
		same(t, "ports without a server",
			slices.DeleteFunc(s.cloud.Ports(), func(p sim.Port) bool { return p.DeviceOwner != "" }), nil)
		s.edit(func(c *spec.Cluster) { c.Groups[1].Placement = "soft-anti-affinity" })
		s.update()
		same(t, "servers", s.resourceCounts()["server"], 6)
		s.delete()
	}, func(c *spec.Cluster) { c.Groups[1].Placement, c.Groups[1].Zones = "anti-affinity", []string{"az1"} })
}

func TestASuccessorNeedsNothingOfItsPredecessor(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{Durations: sim.Durations{ServerDelete: 5 * time.Minute}}, func(t *testing.T, s *scene) {
		s.update()
		s.serve()
		old, loadBalancer := s.server("dev-control-plane-2"), s.cloud.LoadBalancers()[0]
		member, _ := find(loadBalancer.Pools[0].Members, func(m *sim.Member) bool { return m.Address == old.FixedIPs[0] })
		s.cloud.Do("", sim.Nova, http.MethodDelete, "/v2.1/servers/"+old.ID, "")
		s.ok(s.tryUpdate(t.Context(), old.Name))
		if successor := s.server("dev-control-plane-4"); successor.Zone != old.Zone ||
			successor.PortIDs[0] == old.PortIDs[0] || s.server(old.Name).TaskState != "deleting" {
			t.Errorf("%+v succeeds %+v", successor, s.server(old.Name))
		}
		s.ok(s.with(t.Context(), func(ctx context.Context, p *Provisioner) error {
			return p.cluster.Change(ctx, func(r *state.Record) { r.Machine(old.Name).Stage = state.Released })
		}))
		s.cloud.SetHook(once(simtest.Match(sim.Octavia, http.MethodDelete, member.ID), func() {
			simtest.ByHand(t, s.cloud, sim.Octavia, http.MethodDelete,
				"/v2.0/lbaas/pools/"+loadBalancer.Pools[0].ID+"/members/"+member.ID, "")
		}))
		s.update()
		same(t, "servers", s.serverNames()[:3], []string{"dev-control-plane-1", "dev-control-plane-3", "dev-control-plane-4"})
		s.delete()
	})
}

func TestAllProblemsComeTogetherBeforeAnyWrite(t *testing.T) {
	t.Parallel()
	var noise strings.Builder
	for i := range 10000 {
		noise.WriteString(shortHash([]byte{byte(i), byte(i >> 8)}))
	}
	play(t, sim.Options{Quotas: sim.Quotas{Networks: 1}}, func(_ *testing.T, s *scene) {
		s.cloud.ResetRequests()
		s.fail("its user-data would be about", "limit is 49149 bytes", `did you mean "m1.small"?`, `did you mean "public"?`,
			`zones has "nowhere"`, `image is "windows"`, `the quota "network"`, `"f5"`, `storage.volumeType is "gold"`)
		s.wantNoWrites("an update with problems")
	}, func(c *spec.Cluster) {
		c.Bootstrap.Files = []spec.File{{Path: "/etc/big", Content: noise.String()}}
		c.Groups[0].Image, c.Groups[1].Flavor, c.Network.External, c.Zones = "windows", "m1.smal", "pubic", []string{"az1",
			"nowhere"}
		c.API.Provider, c.Storage.VolumeType = "f5", "gold"
	})
}

func TestWhatVanishesIsRebuilt(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.serve()
		record, resourceCounts := s.record(), s.resourceCounts()
		simtest.ByHand(t, s.cloud, sim.Octavia, http.MethodDelete,
			"/v2.0/lbaas/loadbalancers/"+record.Resources[kindLoadBalancer].ID+"?cascade=true", "")
		s.cloud.DeleteServer(s.server("dev-nodes-2").ID)
		wantWords(t, s.plan().Changes, "it has vanished")
		s.update()
		same(t, "resources, but for the port of the server that has a Node to delete", s.resourceCounts()["port"],
			resourceCounts["port"]+1)
		same(t, "servers", s.serverNames()[3:], []string{"dev-nodes-1", "dev-nodes-3", "dev-nodes-4"})
		if now := s.record().Layout; now.VIP != record.Layout.VIP || now.PublicAddress != record.Layout.PublicAddress ||
			s.resourceCounts()["member"] != 3 {
			t.Errorf("the API moved from %+v to %+v; %v", record.Layout, now, s.resourceCounts())
		}
		s.delete()
	})
}

func TestACloudThatCannotBeReadChangesNothing(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		for _, service := range []sim.Service{sim.Nova, sim.Neutron, sim.Octavia} {
			s.cloud.SetHook(simtest.Always(simtest.Match(service, "", ""), sim.Fault{
				Status: 404, Body: "<html>no such route</html>",
			}))
			s.cloud.ResetRequests()
			s.fail("read the cloud")
			_, err := s.tryDelete(t.Context(), true)
			wantWords(t, err, "read the cloud")
			s.wantNoWrites("a run behind a broken gateway")
		}
	}, small)
}

// Clusters that exist are found by these, so they must never change.
func TestTheDescriptionsOfRulesAndOfAKeptAddressDoNotChange(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.edit(func(c *spec.Cluster) { c.API.FloatingIP = s.cloud.FloatingIPs()[0].FloatingIPAddress })
		s.update()

		mark := "dev.k8s.local-" + s.record().ID
		same(t, "the kept address's description", s.cloud.FloatingIPs()[0].Description, mark+"-api (kept)")
		descriptions := map[string]bool{}
		for _, group := range s.cloud.SecurityGroups() {
			for _, r := range group.Rules {
				if r.Direction == "ingress" {
					descriptions[r.Description] = true
				}
			}
		}
		same(t, "the descriptions of ingress rules", descriptions, map[string]bool{mark: true})
	}, small)
}

func TestStoredNamesAndKeysDoNotChange(t *testing.T) {
	t.Parallel()
	play(t, sim.LBaaS(), func(t *testing.T, s *scene) {
		s.update()
		record := s.record()
		anonymous, got := strings.NewReplacer(record.ID, "ID", s.cloud.Seed().UserID, "USER"), map[string]string{}
		for key, entry := range record.Resources {
			found, _ := find(s.cloud.Resources(""), func(r sim.Resource) bool { return r.ID == entry.ID })
			got[anonymous.Replace(key)] = anonymous.Replace(found.Name)
		}
		const mark = "dev.k8s.local-ID"
		same(t, "names by key", got, map[string]string{
			"network": mark, "subnet": mark, "router": mark, "router-interface": "", "load-balancer": mark + "-api",
			"floating-ip":                  "",
			"security-group/control-plane": mark + "-control-plane", "security-group/nodes": mark + "-nodes",
			"security-group/api":                            mark + "-api",
			"server-group/control-plane/soft-anti-affinity": mark + "-control-plane-soft-anti-affinity",
			"server-group/nodes/soft-anti-affinity":         mark + "-nodes-soft-anti-affinity",
			"keypair/USER/05442980a2cd":                     "dev-k8s-local-ID-05442980a2cd",
			"port/dev-control-plane-1":                      "dev-control-plane-1-ID", "port/dev-nodes-1": "dev-nodes-1-ID",
			"server/dev-control-plane-1": "dev-control-plane-1", "server/dev-nodes-1": "dev-nodes-1",
		})
		same(t, "the floating IP's description", anonymous.Replace(s.cloud.FloatingIPs()[0].Description), mark+"-api")
		metadata := s.server("dev-nodes-1").Metadata
		same(t, "metadata", metadata, map[string]string{
			"cleat.v1.cluster": record.ID, "cleat.v1.group": "nodes", "cleat.v1.key": metadata["cleat.v1.key"],
		})
		same(t, "rules", record.Resources["security-group/api"].Rules, []string{"in tcp 6443-6443 "})
	}, small, func(c *spec.Cluster) { c.SSH.PublicKey = testKey })
}
