package node

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	"cleat/internal/config"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
	"cleat/internal/sim"
)

// parseAddresses reads "I:10.0.0.1 E:198.18.0.1 H:name".
func parseAddresses(text string) (list []v1.NodeAddress) {
	types := map[string]v1.NodeAddressType{"I": v1.NodeInternalIP, "E": v1.NodeExternalIP, "H": v1.NodeHostName}
	for field := range strings.FieldsSeq(text) {
		kind, address, _ := strings.Cut(field, ":")
		list = append(list, v1.NodeAddress{Type: types[kind], Address: address})
	}
	return list
}

func TestAddresses(t *testing.T) {
	ip := netip.MustParseAddr
	fixed := func(text string) openstack.ServerAddress {
		return openstack.ServerAddress{Address: ip(text), Type: "fixed"}
	}
	server := openstack.Server{
		AccessIPv4: ip("192.0.2.1"), AccessIPv6: ip("2001:db8::1"), Metadata: map[string]string{"hostname": "web"},
		Addresses: map[string][]openstack.ServerAddress{
			"private": {{Address: ip("198.18.0.9"), Type: "floating"}, fixed("fd00::5"), fixed("10.0.0.5")},
			"storage": {fixed("10.1.0.5")},
			"down":    {fixed("10.2.0.5")},
		},
	}
	interfaces := inventory.Interfaces{Ports: []openstack.Port{
		{ID: "c", Status: "ACTIVE", FixedIPs: []openstack.FixedIP{{Address: ip("10.1.0.5")}}},
		{ID: "b", Status: "ACTIVE", FixedIPs: []openstack.FixedIP{{Address: ip("fd00::5")}, {Address: ip("10.0.0.5")}}},
		{ID: "a", Status: "DOWN", FixedIPs: []openstack.FixedIP{{Address: ip("10.2.0.5")}}},
	}}
	sortOrder := []netip.Prefix{netip.MustParsePrefix("198.18.0.0/16"), netip.MustParsePrefix("10.0.0.0/8")}
	for name, test := range map[string]struct {
		settings      config.Networking
		current, want string
	}{
		"default": {want: "I:10.0.0.5 I:fd00::5 I:10.1.0.5 E:192.0.2.1 E:2001:db8::1 H:web I:10.2.0.5 E:198.18.0.9"},
		"without IPv6": {
			settings: config.Networking{IPv6SupportDisabled: true},
			want:     "I:10.0.0.5 I:10.1.0.5 E:192.0.2.1 H:web I:10.2.0.5 E:198.18.0.9",
		},
		"public network": {
			settings: config.Networking{PublicNetworkNames: []string{"storage"}},
			want:     "I:10.0.0.5 I:fd00::5 E:192.0.2.1 E:2001:db8::1 H:web I:10.2.0.5 E:198.18.0.9 E:10.1.0.5",
		},
		"internal network": {
			settings: config.Networking{InternalNetworkNames: []string{"storage"}},
			want:     "I:10.1.0.5 E:192.0.2.1 E:2001:db8::1 H:web E:198.18.0.9",
		},
		"a takeover keeps the order within each type": {
			current: "I:10.9.9.9 I:10.1.0.5 E:198.18.0.9 I:10.0.0.5",
			want:    "I:10.1.0.5 I:10.0.0.5 I:fd00::5 E:198.18.0.9 E:192.0.2.1 H:web I:10.2.0.5 E:2001:db8::1",
		},
		"address-sort-order beats the present order": {
			settings: config.Networking{AddressSortOrder: sortOrder}, current: "I:10.2.0.5",
			want: "E:198.18.0.9 I:10.0.0.5 I:10.1.0.5 I:10.2.0.5 I:fd00::5 E:192.0.2.1 E:2001:db8::1 H:web",
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := addresses(server, interfaces, test.settings, parseAddresses(test.current))
			if diff := cmp.Diff(parseAddresses(test.want), got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			if diff := cmp.Diff(got, addresses(server, interfaces, test.settings, got)); diff != "" {
				t.Errorf("a second pass changes the list:\n%s", diff)
			}
		})
	}
}

// addTrunkedServer adds a server with three ports, one of which carries a subport on the network "cluster".
func (s *rig) addTrunkedServer() *v1.Node {
	port := func(name, cidr, address string) sim.PortSpec {
		subnet := s.sim.AddSubnet(sim.SubnetSpec{NetworkID: s.sim.AddNetwork(sim.NetworkSpec{Name: name}).ID, CIDR: cidr})
		return sim.PortSpec{FixedIPs: []sim.FixedIP{{SubnetID: subnet.ID, IPAddress: address}}}
	}
	server := s.sim.AddServer(sim.ServerSpec{Name: "web", Ports: []sim.PortSpec{
		port("storage", "10.1.0.0/24", "10.1.0.5"),
		port("backup", "10.2.0.0/24", "10.2.0.5"),
		{SubPorts: []sim.PortSpec{port("cluster", "10.3.0.0/24", "10.3.0.5")}},
	}})
	return knownNode("web", "openstack:///"+server.ID)
}

func TestAddressesNeitherShuffleNorGoMissing(t *testing.T) {
	refresh := func(t *testing.T, s *rig) []v1.NodeAddress {
		node := s.addTrunkedServer()
		first := s.metadata(node).NodeAddresses
		for range 30 {
			time.Sleep(5 * time.Minute)
			if diff := cmp.Diff(first, s.metadata(node).NodeAddresses); diff != "" {
				t.Fatalf("the addresses changed:\n%s", diff)
			}
		}
		return first
	}
	runSim(t, "all networks", sim.Options{Shuffle: true}, "", func(t *testing.T, s *rig) {
		if got := refresh(t, s); len(got) != 4 || !slices.Contains(got, parseAddresses("I:10.3.0.5")[0]) {
			t.Errorf("got %v, want three ports and the subport", got)
		}
	})
	internalNetwork := "[Networking]\ninternal-network-name=cluster\n"
	runSim(t, "internal network on a subport", sim.Options{Shuffle: true}, internalNetwork, func(t *testing.T, s *rig) {
		if diff := cmp.Diff(parseAddresses("I:10.3.0.5"), refresh(t, s)); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	})
	runSim(t, "a failed read is an error", sim.Options{}, "", func(t *testing.T, s *rig) {
		node := s.addTrunkedServer()
		for _, path := range []string{"/ports", "/networks", "/servers"} {
			time.Sleep(time.Minute)
			s.sim.SetHook(down("", path))
			if metadata, err := s.InstanceMetadata(t.Context(), node); err == nil {
				t.Errorf("without %s: got %v, want an error", path, metadata.NodeAddresses)
			}
		}
	})
}
