package openstack

import (
	"net/netip"
	"slices"
)

// IPv4Address returns the load balancer's first IPv4 VIP. The result is not valid if it has none.
func (b LoadBalancer) IPv4Address() netip.Addr {
	for _, vip := range b.VIPs() {
		if vip.Address.Is4() {
			return vip.Address
		}
	}
	return netip.Addr{}
}

// Carries reports whether a floating IP is attached to the load balancer.
func (b LoadBalancer) Carries(f FloatingIP) bool {
	return f.PortID != "" && f.PortID == b.FloatingPortID()
}

// FloatingIPAmong returns the floating IP of the list that is attached to the load balancer, or nil.
func (b LoadBalancer) FloatingIPAmong(floating []FloatingIP) *FloatingIP {
	portID := b.FloatingPortID()
	i := slices.IndexFunc(floating, func(f FloatingIP) bool { return f.PortID != "" && f.PortID == portID })
	if i < 0 {
		return nil
	}
	return &floating[i]
}

// SubnetOf returns the ID of the subnet from which the load balancer reaches a member. That is the subnet which the
// member names, or else the VIP's if both are of one family.
func (b LoadBalancer) SubnetOf(m Member) string {
	if m.SubnetID == "" && m.Address.Is4() == b.Address.Is4() {
		return b.SubnetID
	}
	return m.SubnetID
}
