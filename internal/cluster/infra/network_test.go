package infra

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestServersGetPortSecurityWhateverTheNetworksDefault(t *testing.T) {
	t.Parallel()
	forbidden := refusal(http.StatusForbidden,
		`{"NeutronError": {"type": "PolicyNotAuthorized", "message": "port_security_enabled is disallowed by policy"}}`)
	naming := func(path string) func(sim.Request) bool {
		return func(r sim.Request) bool {
			return simtest.Match(sim.Neutron, "", path)(r) && strings.Contains(r.Body, "port_security_enabled")
		}
	}
	off := sim.Options{PortSecurityOff: true}
	for name, test := range map[string]struct {
		cloud   sim.Options
		network spec.Network
		// refused is the path on which the cloud refuses the attribute.
		refused string
	}{
		"off, and refused on ports":    {cloud: off, refused: "/ports"},
		"off, and refused on networks": {cloud: off, refused: "/networks"},
		"off on the user's network":    {cloud: off, network: spec.Network{Subnet: "private-v4"}, refused: "/networks"},
		"on, and refused everywhere":   {refused: "/"},
		"no such extension": {
			cloud: sim.Options{Extensions: sim.ExtensionsWithout("port-security")}, refused: "/",
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, test.cloud, func(t *testing.T, s *scene) {
				s.cloud.SetHook(simtest.Always(naming(test.refused), forbidden))
				s.update()
				s.edit(func(c *spec.Cluster) { c.Groups[1].Count = 2 })
				s.update()
				same(t, "servers", len(s.serverNames()), 3)
				for _, server := range s.cloud.Servers() {
					if port := s.cloud.Port(server.PortIDs[0]); !port.PortSecurityEnabled || len(port.SecurityGroups) != 1 {
						t.Errorf("server %s has the port %+v", server.Name, port)
					}
				}
				s.delete()
			}, small, func(c *spec.Cluster) { c.Network = test.network })
		})
	}
	t.Run("off, and refused everywhere", func(t *testing.T) {
		play(t, off, func(t *testing.T, s *scene) {
			s.cloud.SetHook(simtest.Always(naming("/"), forbidden))
			s.fail("disallowed by policy", "--enable-port-security")
			same(t, "servers", s.serverNames(), nil)
		}, small)
	})
}

func TestThePlanWarnsOfASubnetWithoutResolversOnOVN(t *testing.T) {
	t.Parallel()
	neutronWith := func(aliases ...string) sim.Options {
		return sim.Options{Catalog: sim.Without(sim.Octavia), Extensions: append(sim.DefaultExtensions(), aliases...)}
	}
	for name, test := range map[string]struct {
		cloud   sim.Options
		network spec.Network
		fix     string
	}{
		"the ovn provider":    {sim.Options{DefaultProvider: "ovn"}, spec.Network{}, "set network.dnsServers"},
		"OVN without Octavia": {neutronWith("agent"), spec.Network{}, "set network.dnsServers"},
		"the user's subnet": {
			neutronWith("agent"), spec.Network{Subnet: "private-v4"}, "openstack subnet set --dns-nameserver",
		},
		"with resolvers": {neutronWith("agent"), spec.Network{DNSServers: []string{"192.0.2.53"}}, ""},
		"Open vSwitch":   {neutronWith("agent", "dvr"), spec.Network{}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, test.cloud, func(t *testing.T, s *scene) {
				warnings := fmt.Sprint(s.plan().Warnings)
				same(t, "a warning", strings.Contains(warnings, "loopback"), test.fix != "")
				wantWords(t, warnings, test.fix)
			}, small, func(c *spec.Cluster) { c.Network = test.network })
		})
	}
}

// isolate puts the cluster on a subnet with no router, in a project that sees no external network.
func (s *scene) isolate() {
	network := s.cloud.AddNetwork(sim.NetworkSpec{Name: "campus"})
	s.cloud.AddSubnet(sim.SubnetSpec{Name: "campus", NetworkID: network.ID, CIDR: "192.168.7.0/24"})
	s.baseline()
	s.cloud.SetHook(simtest.Always(simtest.Match(sim.Neutron, http.MethodGet, "/networks"), sim.Fault{
		Omit: []string{s.cloud.Seed().PublicNetworkID},
	}))
	s.edit(func(c *spec.Cluster) { c.Network.Subnet = "campus" })
}

// wantAPIAt checks that the record and every server have a server's address as the API's.
func (s *scene) wantAPIAt(name string) {
	s.t.Helper()
	address := s.server(name).FixedIPs[0] + ":6443"
	same(s.t, "the API's address", apiEndpoint(s.record().Layout).String(), address)
	same(s.t, "floating IPs", len(s.cloud.FloatingIPs()), 0)
	for _, server := range s.cloud.Servers() {
		files, err := bootstrap.Open(server.UserData, server.Metadata[bootstrap.KeyItem])
		s.ok(err)
		wantWords(s.t, files[bootstrap.KubeadmConfigPath], "Endpoint: "+address)
	}
}

func TestWithoutFloatingIPsAndLoadBalancersTheAPIIsAtTheServersAddress(t *testing.T) {
	t.Parallel()
	play(t, sim.NoLoadBalancers(), func(t *testing.T, s *scene) {
		s.isolate()
		backup := s.record()
		wantWords(t, s.plan().Warnings, "at the fixed address", "never be replaced")
		s.update()
		s.wantAPIAt("dev-control-plane-1")
		s.join()
		built := s.record().Layout

		wantWords(t, s.tryUpdate(t.Context(), "dev-control-plane-1"), "cannot be replaced", built.VIP.String())
		s.replaceServer("dev-nodes-1")
		same(t, "servers", s.serverNames(), []string{"dev-control-plane-1", "dev-nodes-2"})

		s.restore(backup)
		s.updateOnlyTheState()
		same(t, "the layout after a restore", fmt.Sprint(s.record().Layout), fmt.Sprint(built))

		s.cloud.SetHook(nil) // an external network appears
		s.updateOnlyTheState()
		wantWords(t, s.tryEdit(func(c *spec.Cluster) { c.API.FloatingIP = "198.18.0.9" }), "api.floatingIP cannot change")
		s.delete()
	}, small)
}

func TestWorkersFollowAFixedAddressThatMovesBeforeTheClusterIsFounded(t *testing.T) {
	t.Parallel()
	play(t, sim.NoLoadBalancers(), func(t *testing.T, s *scene) {
		s.isolate()
		s.update()
		old := s.record().Layout.VIP
		s.cloud.DeleteServer(s.server("dev-control-plane-1").ID)
		s.update()
		same(t, "servers", s.serverNames(), []string{"dev-control-plane-2", "dev-nodes-2"})
		same(t, "the address has moved", s.record().Layout.VIP != old, true)
		s.wantAPIAt("dev-control-plane-2")
		s.delete()
	}, small)
}

func TestAnInternalAPINeedsNoLoadBalancerForOneServer(t *testing.T) {
	t.Parallel()
	play(t, sim.NoLoadBalancers(), func(_ *testing.T, s *scene) {
		s.update()
		s.wantAPIAt("dev-control-plane-1")
		s.delete()
	}, small, func(c *spec.Cluster) { c.API.LoadBalancer = spec.Internal })
}

func TestWithoutFloatingIPsTheLoadBalancerIsInternalUnlessPublicIsAskedFor(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.isolate()
		s.edit(func(c *spec.Cluster) { c.API.LoadBalancer = spec.Public })
		wantWords(t, s.plan().Problems, "sees no external network", "api.loadBalancer to internal")

		s.edit(func(c *spec.Cluster) { c.API.LoadBalancer = spec.Auto })
		wantWords(t, s.plan().Warnings, "load balancer is internal")
		s.update()
		same(t, "the API's address", apiEndpoint(s.record().Layout).Addr().String(), s.cloud.LoadBalancers()[0].VIPAddress)
		same(t, "floating IPs", len(s.cloud.FloatingIPs()), 0)
		s.delete()
	}, small)
}

func TestARestoredServerGetsTheFixedAddressOnceTheOldOneIsGone(t *testing.T) {
	t.Parallel()
	play(t, sim.NoLoadBalancers(), func(t *testing.T, s *scene) {
		s.update()
		s.join()
		old := s.server("dev-control-plane-1")
		restore := func() error {
			return s.with(t.Context(), func(ctx context.Context, p *Provisioner) error {
				secrets, err := p.cluster.Secrets(ctx)
				s.ok(err)
				_, err = p.Converge(ctx, Request{Secrets: secrets, Restoring: true})
				return err
			})
		}
		s.ok(s.with(t.Context(), func(ctx context.Context, p *Provisioner) error {
			return p.cluster.Change(ctx, func(r *state.Record) {
				r.Restore = state.Restore{Backup: "one", KubernetesVersion: "1.34.3"}
				r.Machine(old.Name).Stage = state.Leaving
			})
		}))

		wantWords(t, restore(), "has the API's fixed address")
		s.cloud.DeleteServer(old.ID)
		s.ok(restore())
		same(t, "the new server's address", s.server("dev-control-plane-2").FixedIPs, old.FixedIPs)
	}, small, func(c *spec.Cluster) { c.API.LoadBalancer = spec.Internal })
}

func TestAGroupsServersGetPortsOnItsFurtherNetworksWhichGoWithThem(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		storage := s.cloud.AddNetwork(sim.NetworkSpec{Name: "storage"})
		s.edit(func(c *spec.Cluster) { c.Groups[1].Networks = []string{"storage", "storge"} })
		wantWords(t, s.plan().Problems, "network storage has no subnet", "groups[nodes].networks")

		clashing := s.cloud.AddNetwork(sim.NetworkSpec{Name: "clashing"})
		s.cloud.AddSubnet(sim.SubnetSpec{NetworkID: clashing.ID, CIDR: "10.244.1.0/24"})
		s.edit(func(c *spec.Cluster) { c.Groups[1].Networks = []string{"clashing"} })
		wantWords(t, s.plan().Problems, "10.244.1.0/24 of network clashing overlaps the cluster's 10.244.0.0/16")

		s.cloud.AddSubnet(sim.SubnetSpec{NetworkID: storage.ID, CIDR: "10.77.0.0/24"})
		s.baseline()
		s.edit(func(c *spec.Cluster) { c.Groups[1].Networks = []string{"storage"} })
		wantWords(t, s.plan().Warnings, "network storage has a gateway")
		s.update()
		further := filter(s.cloud.Ports(), func(p sim.Port) bool {
			return p.NetworkID == storage.ID && p.DeviceID == s.server("dev-nodes-1").ID
		})
		if len(further) != 1 {
			t.Fatalf("the worker has %d ports on the network", len(further))
		}
		same(t, "the port's groups", further[0].SecurityGroups, []string{s.record().Resources[nodeGroup].ID})
		s.delete()
	}, small)
}
