package infra

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func addPackage(c *spec.Cluster) { c.Groups[1].Packages = []string{"nfs-common"} }

func TestWorkersThatJoinedAfterTheBackupOutliveAnEditedSpec(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		backup := s.record()
		s.join()
		s.restore(backup)
		s.edit(addPackage)

		s.updateOnlyTheState()
		plan := s.plan()
		same(t, "servers to retire", plan.Retire, nil)
		same(t, "outdated servers", len(plan.Outdated), 3)
		same(t, "initialised", plan.Record.Initialised, true)
	})
}

func TestServersFromAfterTheBackupAreRecordedAgain(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.join()
		backup := s.record()
		s.edit(func(c *spec.Cluster) { c.Groups[1].Count = 3 })
		s.update()
		s.join()
		ids := s.recordedIDs()
		s.restore(backup)

		wantWords(t, lines(s.plan().Changes), "record server dev-nodes-2", "record server dev-nodes-3")
		s.updateOnlyTheState()
		same(t, "the record", s.recordedIDs(), ids)

		s.edit(func(c *spec.Cluster) { c.Groups[1].Count = 4 })
		s.update()
		same(t, "workers", s.serverNames()[1:], []string{"dev-nodes-1", "dev-nodes-2", "dev-nodes-3", "dev-nodes-4"})
		s.delete()
	}, small)
}

func TestAListThatHidesAnUnrecordedServerOrItsPortMakesNoSecond(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(_ *testing.T, s *scene) {
		s.update()
		s.join()
		backup := s.record()
		s.edit(func(c *spec.Cluster) { c.Groups[1].Count = 2 })
		s.update()
		worker := s.server("dev-nodes-2")
		s.restore(backup)

		for service, id := range map[sim.Service]string{sim.Neutron: worker.PortIDs[0], sim.Nova: worker.ID} {
			s.cloud.SetHook(hide(service, id, forever))
			s.cloud.ResetRequests()
			s.fail(worker.ID)
			s.wantNoWrites("an update in doubt")
		}
	}, small)
}

func TestASpecAsOldAsTheStateDoesNotScaleDown(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(_ *testing.T, s *scene) {
		s.update()
		s.join()
		backup := s.record()
		s.edit(func(c *spec.Cluster) { c.Groups[1].Count = 3 })
		s.update()
		s.join()
		s.restore(backup)
		s.edit(small)

		s.cloud.ResetRequests()
		s.fail(`group "nodes" has 3 servers`, "a count of 3")
		s.wantNoWrites("a refused update")
		s.delete()
	}, small)
}

func TestSuccessorsFromAfterTheBackupAreNotReplaced(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]sim.Options{"Octavia": {}, "no load balancers": sim.NoLoadBalancers()} {
		t.Run(name, func(t *testing.T) {
			play(t, options, func(t *testing.T, s *scene) {
				s.update()
				s.join()
				backup := s.record()
				s.replaceServer("dev-control-plane-1")
				s.replaceServer("dev-nodes-1")
				ids := s.recordedIDs()
				s.restore(backup)

				s.updateOnlyTheState()
				same(t, "the record", s.recordedIDs(), ids)
				plan := s.plan()
				same(t, "servers to retire", plan.Retire, []string{"dev-control-plane-1", "dev-nodes-1"})
				successor := plan.Record.Machine("dev-control-plane-2")
				for _, name := range plan.Retire {
					if plan.Record.Machine(name).Address == successor.Address {
						t.Errorf("%s, which is gone, has the address of %s", name, successor.Name)
					}
				}
				s.delete()
			}, small)
		})
	}
}

// Each state that a build stores could be a backup.
func TestABackupFromAnyMomentOfTheBuildIsMadeWhole(t *testing.T) {
	t.Parallel()
	for n, more := 1, true; more && !t.Failed(); n += 3 {
		play(t, sim.Options{}, func(t *testing.T, s *scene) {
			more = s.interrupt(n, true, false, func(ctx context.Context) error { return s.tryUpdate(ctx, "") })
			backup := s.record()
			s.update()
			s.join()
			ids := s.recordedIDs()
			s.restore(backup)

			s.updateOnlyTheState()
			same(t, fmt.Sprint("the record from write ", n), s.recordedIDs(), ids)
			s.delete()
		}, small, withEveryKind)
	}
}

func TestAStateFromBeforeTheBuildFindsTheWholeCluster(t *testing.T) {
	t.Parallel()
	supplied := func(network spec.Network) func(*spec.Cluster) { return func(c *spec.Cluster) { c.Network = network } }
	for name, test := range map[string]struct {
		cloud  sim.Options
		change func(*spec.Cluster)
	}{
		"Octavia":            {sim.Options{}, withEveryKind},
		"LBaaS":              {sim.LBaaS(), withEveryKind},
		"no load balancers":  {sim.NoLoadBalancers(), withEveryKind},
		"internal":           {sim.Options{}, func(c *spec.Cluster) { c.API.LoadBalancer = spec.Internal }},
		"the user's network": {sim.Options{}, supplied(spec.Network{Network: "private"})},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, test.cloud, func(t *testing.T, s *scene) {
				backup := s.record()
				s.update()
				s.join()
				built := s.record()
				ids := s.recordedIDs()

				s.restore(backup)
				s.updateOnlyTheState()
				same(t, "the record", s.recordedIDs(), ids)
				same(t, "the layout", fmt.Sprint(s.record().Layout), fmt.Sprint(built.Layout))

				s.restore(backup)
				s.delete()
			}, small, test.change)
		})
	}
}

func TestALostStateLeavesWhatTheUserSupplied(t *testing.T) {
	t.Parallel()
	for name, network := range map[string]func(sim.Seed) spec.Network{
		"subnet": func(seed sim.Seed) spec.Network { return spec.Network{Subnet: seed.SubnetID} },
		"network and router": func(seed sim.Seed) spec.Network {
			return spec.Network{Network: "private", Router: seed.RouterID}
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{}, func(t *testing.T, s *scene) {
				address := s.cloud.AddFloatingIP(sim.FloatingIPSpec{})
				s.baseline()
				s.edit(func(c *spec.Cluster) {
					c.Network, c.API.FloatingIP = network(s.cloud.Seed()), address.FloatingIPAddress
				})
				lost := s.record()
				lost.Lost = true
				s.update()
				s.ok(s.with(t.Context(), func(ctx context.Context, p *Provisioner) error {
					_, err := p.IssueCredential(ctx)
					return err
				}))

				s.restore(lost)
				s.delete()
			}, small)
		})
	}
}

func TestACopyOfAServerIsNeitherRecordedNorDeleted(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		backup := s.record()
		s.update()
		s.join()
		ids, original, built := s.recordedIDs(), s.server("dev-nodes-1"), s.cloud.Resources("")
		for _, name := range []string{"dev-nodes-1", "dev-nodes-2", "dev-nodes-1-restored"} {
			s.cloud.AddServer(sim.ServerSpec{Name: name, Metadata: original.Metadata})
		}
		s.expectToOutlast(built)

		// A create that was never answered lets the name count, as it did for the original.
		doubting := s.record()
		doubting.Edit("server/dev-nodes-1", func(r *state.Resource) { r.Unanswered = 1 })
		for _, record := range []*state.Record{doubting, backup} {
			s.restore(record)
			s.updateOnlyTheState()
			same(t, "the record", s.recordedIDs(), ids)
		}
		s.delete()
	}, small)
}

func TestAServerThatAUserPutOnAMachinesPortKeepsIt(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.join()
		original := s.server("dev-nodes-1")
		s.cloud.DeleteServer(original.ID)
		id := simtest.ByHand(t, s.cloud, sim.Nova, http.MethodPost, "/v2.1/servers", fmt.Sprintf(
			`{"server": {"name": %q, "flavorRef": "2", "imageRef": %q, "networks": [{"port": %q}], "metadata": {%q: %q}}}`,
			original.Name, original.ImageID, original.PortIDs[0], metadataClusterID, s.record().ID))

		s.cloud.ResetRequests()
		s.fail(id, "cleat did not create that server")
		s.wantNoWrites("a refused update")
	}, small)
}

func TestNoSecondFounderIsAddedToAClusterOfUnknownOrigin(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(_ *testing.T, s *scene) {
		backup := s.record()
		s.update()
		s.cloud.DeleteServer(s.server("dev-control-plane-1").ID)
		s.update()
		s.restore(backup)

		s.cloud.ResetRequests()
		s.fail("whether server dev-control-plane-2 founds the cluster")
		s.wantNoWrites("a refused update")
		s.delete()
	}, small)
}

func TestEveryCountGetsOneFounderAfterAFailedFirstBuild(t *testing.T) {
	t.Parallel()
	for _, count := range []int{1, 3, 5} {
		for _, failing := range []string{"", "dev-control-plane-2", "dev-control-plane-3"} {
			t.Run(fmt.Sprint(count, " without ", failing), func(t *testing.T) {
				play(t, sim.Options{}, func(t *testing.T, s *scene) {
					s.cloud.SetHook(func(r sim.Request) sim.Fault {
						if simtest.Match(sim.Nova, http.MethodPost, "/servers")(r) && strings.Contains(r.Body, `"name":"`+failing+`"`) {
							return sim.Fault{Status: http.StatusBadRequest}
						}
						return sim.Fault{}
					})
					same(t, "the build failed", s.tryUpdate(t.Context(), "") != nil, failing != "")
					s.cloud.SetHook(nil)
					s.cloud.DeleteServer(s.server("dev-control-plane-1").ID)
					s.edit(func(c *spec.Cluster) { c.Groups[0].Count = count })

					s.update()
					founders := slices.DeleteFunc(s.record().Machines, func(m state.Machine) bool { return !m.First })
					same(t, "founders", len(founders), 1)
					same(t, "servers", len(s.serverNames()), count)
				}, func(c *spec.Cluster) { c.Groups[1].Count = 0 })
			})
		}
	}
}
