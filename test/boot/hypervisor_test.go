//go:build e2e

package boot

import (
	"encoding/base64"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
)

// hypervisor runs a guest for each server of a project, and a TCP proxy for each listener of its load balancers.
// In the lab, both are only records. It enforces no security group.
type hypervisor struct {
	*project
	t      *testing.T
	image  string            // of the next server, whatever image Nova has for it
	guests map[string]*guest // by server ID

	mutex   sync.Mutex
	members map[netip.AddrPort][]netip.AddrPort // by the address that listens
}

func newHypervisor(t *testing.T) *hypervisor {
	return &hypervisor{
		project: newProject(t),
		t:       t,
		image:   stockImage,
		guests:  map[string]*guest{},
		members: map[netip.AddrPort][]netip.AddrPort{},
	}
}

func (h *hypervisor) follow() {
	h.followServers()
	h.followLoadBalancers()
}

func (h *hypervisor) followServers() {
	all := list(h.t, servers.List(h.nova, servers.ListOpts{AllTenants: true, TenantID: h.id}), servers.ExtractServers)
	for id, g := range h.guests {
		if !slices.ContainsFunc(all, func(s servers.Server) bool { return s.ID == id }) {
			g.powerOff()
			delete(h.guests, id)
		}
	}

	for _, s := range all {
		if g := h.guests[s.ID]; g != nil {
			g.metadata = s.Metadata
		} else if s.Status == "ACTIVE" && s.TaskState == "" {
			h.guests[s.ID] = h.boot(s)
		}
	}
}

func (h *hypervisor) boot(s servers.Server) *guest {
	plugged := list(h.t, ports.List(h.neutron, ports.ListOpts{DeviceID: s.ID}), ports.ExtractPorts)
	if !s.ConfigDrive || s.Userdata == nil || len(plugged) != 1 {
		h.t.Fatalf("server %s lacks a config drive, user-data or its one port", s.Name)
	}
	userData, err := base64.StdEncoding.DecodeString(*s.Userdata)
	must(h.t, err)
	address := netip.MustParseAddr(plugged[0].FixedIPs[0].IPAddress)
	g := &guest{name: s.Name, id: s.ID, image: h.image, address: address, userData: userData, metadata: s.Metadata}
	return g.create(h.t)
}

func (h *hypervisor) followLoadBalancers() {
	floatingPages := floatingips.List(h.neutron, floatingips.ListOpts{ProjectID: h.id})
	floating := list(h.t, floatingPages, floatingips.ExtractFloatingIPs)
	pages := loadbalancers.List(h.octavia, loadbalancers.ListOpts{ProjectID: h.id})
	for _, lb := range list(h.t, pages, loadbalancers.ExtractLoadBalancers) {
		addresses := []string{lb.VipAddress}
		for _, ip := range floating {
			if ip.PortID == lb.VipPortID {
				addresses = append(addresses, ip.FloatingIP)
			}
		}
		h.followListeners(lb.ID, addresses)
	}
}

// followListeners has each listener of a load balancer forward to its members, at all these addresses.
func (h *hypervisor) followListeners(loadBalancerID string, addresses []string) {
	pages := listeners.List(h.octavia, listeners.ListOpts{LoadbalancerID: loadBalancerID})
	for _, listener := range list(h.t, pages, listeners.ExtractListeners) {
		if listener.DefaultPoolID == "" {
			continue
		}
		members := h.servingMembers(listener.DefaultPoolID)
		for _, address := range addresses {
			h.setMembers(addressAndPort(address, listener.ProtocolPort), members)
		}
	}
}

func (h *hypervisor) servingMembers(poolID string) (members []netip.AddrPort) {
	for _, member := range list(h.t, pools.ListMembers(h.octavia, poolID, nil), pools.ExtractMembers) {
		// A real load balancer drops a member before Octavia forgets it.
		if member.Weight > 0 && member.AdminStateUp && member.ProvisioningStatus != "PENDING_DELETE" {
			members = append(members, addressAndPort(member.Address, member.ProtocolPort))
		}
	}
	return members
}

func addressAndPort(address string, port int) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(address), uint16(port))
}

func (h *hypervisor) setMembers(address netip.AddrPort, members []netip.AddrPort) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if _, listening := h.members[address]; !listening {
		balance(h.t, address, func() []netip.AddrPort {
			h.mutex.Lock()
			defer h.mutex.Unlock()
			return h.members[address]
		})
	}
	if !slices.Equal(h.members[address], members) {
		h.t.Logf("%s %s now leads to %s", time.Now().Format(time.TimeOnly), address, members)
	}
	h.members[address] = members
}
