package infra

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// deletePlan also checks that planning writes nothing.
func (s *scene) deletePlan(volumes bool) (plan *Plan) {
	s.t.Helper()
	s.cloud.ResetRequests()
	s.ok(s.with(s.t.Context(), func(ctx context.Context, p *Provisioner) (err error) {
		plan, err = p.PlanDelete(ctx, volumes)
		return err
	}))
	s.wantNoWrites("the plan of a delete")
	return plan
}

func (s *scene) holds(id string) bool {
	return slices.ContainsFunc(s.cloud.Resources(""), func(r sim.Resource) bool { return r.ID == id })
}

func (s *scene) wantKept(plan *Plan, ids ...string) {
	s.t.Helper()
	for _, id := range ids {
		if !slices.ContainsFunc(plan.Changes, func(c Change) bool { return c.Action == Keep && c.ID == id }) {
			s.t.Errorf("the plan does not say that %s stays: %v", id, plan.Changes)
		}
		if !s.holds(id) {
			s.t.Errorf("%s is gone", id)
		}
	}
}

func (s *scene) post(service sim.Service, path, body string, args ...any) string {
	s.t.Helper()
	return simtest.ByHand(s.t, s.cloud, service, http.MethodPost, path, fmt.Sprintf(body, args...))
}

func (s *scene) addListenerByHand(loadBalancerID string) string {
	return s.post(sim.Octavia, "/v2.0/lbaas/listeners",
		`{"listener": {"name": "ssh", "loadbalancer_id": %q, "protocol": "TCP", "protocol_port": 22}}`, loadBalancerID)
}

// foreign is something that a user adds to a cluster's resources.
type foreign struct {
	id string
	// needs is the resource of the cluster's without which it would be deleted or cut off.
	needs  string
	remove func()
}

func (s *scene) deleter(service sim.Service, path string) func() {
	return func() { simtest.ByHand(s.t, s.cloud, service, http.MethodDelete, path, "") }
}

func TestADeleteLeavesWhatIsAnothersAndNamesIt(t *testing.T) {
	t.Parallel()
	for name, add := range map[string]func(*scene, *state.Record) foreign{
		"an empty subnet on the network": func(s *scene, r *state.Record) foreign {
			id := s.cloud.AddSubnet(sim.SubnetSpec{Name: "spare", NetworkID: r.Layout.NetworkID, CIDR: "192.168.77.0/24"}).ID
			return foreign{id, r.Layout.NetworkID, s.deleter(sim.Neutron, "/v2.0/subnets/"+id)}
		},
		"an interface of the router": func(s *scene, r *state.Record) foreign {
			network := s.cloud.AddNetwork(sim.NetworkSpec{Name: "office"}).ID
			subnet := s.cloud.AddSubnet(sim.SubnetSpec{
				NetworkID: network, CIDR: "192.168.77.0/24", RouterID: r.Layout.RouterID,
			}).ID
			port, _ := find(s.cloud.Ports(), func(p sim.Port) bool {
				return p.NetworkID == network && p.DeviceID == r.Layout.RouterID
			})
			return foreign{port.ID, r.Layout.RouterID, func() {
				simtest.ByHand(s.t, s.cloud, sim.Neutron, http.MethodPut,
					"/v2.0/routers/"+r.Layout.RouterID+"/remove_router_interface", `{"subnet_id": "`+subnet+`"}`)
				s.deleter(sim.Neutron, "/v2.0/networks/"+network)()
			}}
		},
		"a route of the router": func(s *scene, r *state.Record) foreign {
			s.cloud.AddRoutes(r.Layout.RouterID, sim.Route{
				Destination: "192.168.77.0/24", NextHop: r.Machines[0].Address.String(),
			})
			return foreign{r.Layout.RouterID, r.Resources[kindRouterInterface].ID, func() {
				simtest.ByHand(s.t, s.cloud, sim.Neutron, http.MethodPut, "/v2.0/routers/"+r.Layout.RouterID,
					`{"router": {"routes": []}}`)
			}}
		},
		"a listener on the API's load balancer": func(s *scene, r *state.Record) foreign {
			id := s.addListenerByHand(r.Resources[kindLoadBalancer].ID)
			return foreign{id, r.Resources[kindFloatingIP].ID, s.deleter(sim.Octavia, "/v2.0/lbaas/listeners/"+id)}
		},
		"a port with a security group": func(s *scene, r *state.Record) foreign {
			group := r.Resources[nodeGroup].ID
			id := s.post(sim.Neutron, "/v2.0/ports", `{"port": {"network_id": %q, "security_groups": [%q]}}`,
				s.cloud.Seed().NetworkID, group)
			return foreign{id, group, s.deleter(sim.Neutron, "/v2.0/ports/"+id)}
		},
		"a rule that names a security group": func(s *scene, r *state.Record) foreign {
			group := s.post(sim.Neutron, "/v2.0/security-groups", `{"security_group": {"name": "database"}}`)
			id := s.post(sim.Neutron, "/v2.0/security-group-rules",
				`{"security_group_rule": {"security_group_id": %q, "direction": "ingress", "remote_group_id": %q}}`, group,
				r.Resources[nodeGroup].ID)
			return foreign{id, r.Resources[nodeGroup].ID, s.deleter(sim.Neutron, "/v2.0/security-groups/"+group)}
		},
		"a server in a server group": func(s *scene, _ *state.Record) foreign {
			group, seed := s.cloud.ServerGroups()[0].ID, s.cloud.Seed()
			id := s.post(sim.Nova, "/v2.1/servers",
				`{"server": {"name": "guest", "flavorRef": "2", "imageRef": %q, "networks": [{"uuid": %q}]}, `+
					`"os:scheduler_hints": {"group": %q}}`, seed.ImageID, seed.NetworkID, group)
			return foreign{id, group, func() { s.cloud.DeleteServer(id) }}
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{}, func(t *testing.T, s *scene) {
				s.update()
				theirs := add(s, s.record())
				plan := s.deletePlan(false)

				_, err := s.tryDelete(t.Context(), false)
				wantWords(t, err, theirs.id, "did not create", "--unregister")
				s.wantKept(plan, theirs.id, theirs.needs)
				if s.holds(ServerID(plan.Record, "dev-nodes-1")) {
					t.Error("the cluster's servers have stayed too")
				}
				if t.Failed() {
					return
				}

				theirs.remove()
				s.delete()
			}, small)
		})
	}
}

func TestASubnetThatIsAddedDuringADeleteStays(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		network := s.record().Layout.NetworkID
		var subnet sim.Subnet
		s.cloud.SetHook(once(simtest.Match(sim.Nova, http.MethodDelete, "/servers/"), func() {
			subnet = s.cloud.AddSubnet(sim.SubnetSpec{NetworkID: network, CIDR: "192.168.77.0/24"})
		}))
		_, err := s.tryDelete(t.Context(), false)
		wantWords(t, err, subnet.ID)
		same(t, "the subnet stays", s.holds(subnet.ID), true)
	}, small)
}

func TestAServicesLoadBalancerThatOthersUseStays(t *testing.T) {
	t.Parallel()
	for name, share := range map[string]func(s *scene, id string){
		"a listener made by hand": func(s *scene, id string) { s.addListenerByHand(id) },
		"a cluster that runs the peer": func(s *scene, id string) {
			const guest = "kube_service_other_default_shop"
			simtest.ByHand(s.t, s.cloud, sim.Octavia, http.MethodPut, "/v2.0/lbaas/loadbalancers/"+id,
				fmt.Sprintf(`{"loadbalancer": {"tags": [%q, %q]}}`, s.cloud.LoadBalancer(id).Tags[0], guest))
			s.post(sim.Octavia, "/v2.0/lbaas/listeners",
				`{"listener": {"name": "listener_0_%s", "tags": [%[1]q], "loadbalancer_id": %q, "protocol": "TCP", `+
					`"protocol_port": 81}}`, guest, id)
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{}, func(t *testing.T, s *scene) {
				s.update()
				record := s.record()
				id := s.addService(record.ID, record.Layout.SubnetID)
				share(s, id)
				address := s.cloud.FloatingIPs()[1]
				plan := s.deletePlan(false)

				_, err := s.tryDelete(t.Context(), false)
				wantWords(t, err, id)
				s.wantKept(plan, id, address.ID, record.Layout.SubnetID, record.Resources[kindRouterInterface].ID)
			}, small)
		})
	}
}

func TestAUsersAddressIsKeptAndListed(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		forAPI := s.cloud.AddFloatingIP(sim.FloatingIPSpec{})
		s.edit(func(c *spec.Cluster) { c.API.FloatingIP = forAPI.FloatingIPAddress })
		s.update()
		forSSH := s.cloud.AddFloatingIP(sim.FloatingIPSpec{PortID: s.server("dev-nodes-1").PortIDs[0]})
		plan := s.deletePlan(false)

		left, err := s.tryDelete(t.Context(), false)
		s.ok(err)
		s.wantKept(plan, forAPI.ID, forSSH.ID)
		s.wantKept(left, forAPI.ID, forSSH.ID)
	}, small)
}

func TestAVolumeThatNovaWouldDeleteKeepsItsServer(t *testing.T) {
	t.Parallel()
	for name, rootGB := range map[string]int{"local root disk": 0, "root volume": 10} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{}, func(t *testing.T, s *scene) {
				s.update()
				server, data := s.server("dev-nodes-1").ID, s.cloud.AddVolume(sim.Volume{Name: "data"}).ID
				s.cloud.AttachVolume(server, data)
				s.cloud.DeleteOnTermination(server, data)

				_, err := s.tryDelete(t.Context(), true)
				wantWords(t, err, data, "--preserve-on-termination")
				err = s.with(t.Context(), func(ctx context.Context, p *Provisioner) error {
					return p.deleteMachineResources(ctx, "dev-nodes-1")
				})
				wantWords(t, err, data)
				same(t, "the volume and the server stay", s.holds(data) && s.holds(server), true)
			}, small, func(c *spec.Cluster) { c.Groups[1].RootVolume.SizeGB = rootGB })
		})
	}
}

func TestARootVolumeWithASnapshotStays(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		root := s.cloud.Volumes()[0].ID
		s.post(sim.Cinder, "/v3/"+s.cloud.Seed().ProjectID+"/snapshots", `{"snapshot": {"volume_id": %q, "force": true}}`,
			root)
		plan := s.deletePlan(false)

		left, err := s.tryDelete(t.Context(), false)
		s.ok(err)
		s.wantKept(plan, root)
		s.wantKept(left, root)
		same(t, "what stays", s.resourceCounts(), map[string]int{"volume": 1, "snapshot": 1})
	}, small, func(c *spec.Cluster) { c.Groups[1].RootVolume.SizeGB = 10 })
}

func TestThePlanNamesAllThatADeleteRemoves(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.addService(s.record().ID, s.record().Layout.SubnetID)
		plan := s.deletePlan(false)

		// These are parts of a resource that the plan names.
		parts := []string{"security_group_rule", "listener", "pool", "member", "healthmonitor", "port"}
		for _, r := range s.cloud.Resources("") {
			named := slices.ContainsFunc(plan.Changes, func(c Change) bool { return c.Action == Delete && c.ID == r.ID })
			if !named && !slices.Contains(s.before, r) && !slices.Contains(parts, r.Kind) {
				t.Errorf("the plan lacks %+v", r)
			}
		}
		s.delete()
	}, small, func(c *spec.Cluster) { c.Groups[1].RootVolume.SizeGB = 10 })
}
