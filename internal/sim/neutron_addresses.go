package sim

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// ipVersion is 4 or 6, for a valid address or CIDR.
func ipVersion(s string) int {
	if strings.Contains(s, ":") {
		return 6
	}
	return 4
}

// parseRange reads a CIDR or a single address.
func parseRange(s string) (netip.Prefix, bool) {
	if address, err := netip.ParseAddr(s); err == nil {
		return netip.PrefixFrom(address, address.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(s)
	return prefix, err == nil
}

// layOut works out a new subnet's gateway and pool from its CIDR.
func (s *Subnet) layOut(gatewayGiven bool) error {
	prefix, err := netip.ParsePrefix(s.CIDR)
	switch {
	case err != nil:
		return invalidFor("cidr", s.CIDR, "is not a valid IP subnet")
	case ipVersion(s.CIDR) != s.IPVersion:
		return invalidInput("cidr '%s' does not match the ip_version '%d'", s.CIDR, s.IPVersion)
	case prefix.Addr().BitLen()-prefix.Bits() < 2:
		return invalidInput("Subnet has a prefix length that is incompatible with DHCP service enabled")
	}

	s.prefix, s.taken = prefix.Masked(), map[netip.Addr]bool{}
	s.CIDR, s.last = s.prefix.String(), s.prefix.Addr()
	start := s.prefix.Addr().Next()
	if !gatewayGiven {
		s.GatewayIP = map[int]netip.Addr{4: start, 6: s.prefix.Addr()}[s.IPVersion].String()
	}
	if s.GatewayIP == start.String() {
		start = start.Next()
	}
	s.AllocationPools = []AllocationPool{{Start: start.String(), End: s.highest().String()}}
	return nil
}

// highest is the last address that a port may have.
func (s *Subnet) highest() netip.Addr {
	octets := s.prefix.Addr().AsSlice()
	for bit := s.prefix.Bits(); bit < len(octets)*8; bit++ {
		octets[bit/8] |= 0x80 >> (bit % 8)
	}
	address, _ := netip.AddrFromSlice(octets)
	if address.Is4() {
		return address.Prev() // the broadcast address is nobody's
	}
	return address
}

// holds reports whether a port may have the address. The subnet's first address is only for an IPv6 gateway.
func (s *Subnet) holds(address netip.Addr) bool {
	isNetworkAddress := address == s.prefix.Addr() && address.String() != s.GatewayIP
	return s.prefix.Contains(address) && !isNetworkAddress && address.Compare(s.highest()) <= 0
}

// nextFree goes round the subnet, so that a released address does not come straight back: a client
// that loses an address must not get it again by luck.
func (s *Subnet) nextFree() (netip.Addr, bool) {
	for _, from := range []netip.Addr{s.last, s.prefix.Addr()} {
		for address := from.Next(); s.holds(address); address = address.Next() {
			if !s.taken[address] && address.String() != s.GatewayIP {
				s.last = address
				return address, true
			}
		}
	}
	return netip.Addr{}, false
}

// setFixedIPs gives a port the wanted addresses in place of those it has, or changes nothing.
func (c *Cloud) setFixedIPs(port *Port, wanted []FixedIP) error {
	network := c.neutron.networks.mustGet(port.NetworkID)
	c.markTaken(port.FixedIPs, false)
	var got []FixedIP
	for _, want := range wanted {
		ip, err := c.allocate(network, want)
		if err != nil {
			c.markTaken(got, false)
			c.markTaken(port.FixedIPs, true)
			return err
		}
		got = append(got, ip)
		c.markTaken([]FixedIP{ip}, true)
	}
	port.FixedIPs = got
	return nil
}

func (c *Cloud) markTaken(ips []FixedIP, taken bool) {
	for _, ip := range ips {
		subnet, address := c.neutron.subnets.mustGet(ip.SubnetID), netip.MustParseAddr(ip.IPAddress)
		if taken {
			subnet.taken[address] = true
		} else {
			delete(subnet.taken, address)
		}
	}
}

// defaultAddresses asks for one address of each of the families that the network has.
func (c *Cloud) defaultAddresses(network *Network, versions ...int) []FixedIP {
	var wanted []FixedIP
	for _, version := range versions {
		if slices.ContainsFunc(c.subnetsOf(network), func(s *Subnet) bool { return s.IPVersion == version }) {
			wanted = append(wanted, FixedIP{version: version})
		}
	}
	return wanted
}

func (c *Cloud) allocate(network *Network, want FixedIP) (FixedIP, error) {
	subnets := c.subnetsOf(network)
	if want.SubnetID != "" {
		switch subnet := c.neutron.subnets.get(want.SubnetID); {
		case subnet == nil:
			return want, c.subnets().notFound(want.SubnetID)
		case subnet.NetworkID != network.ID:
			return want, invalidInput("Failed to create port on network %s, because fixed_ips included invalid subnet %s",
				network.ID, subnet.ID)
		default:
			subnets = []*Subnet{subnet}
		}
	}
	if want.IPAddress != "" {
		return claim(subnets, want)
	}

	candidates := where(subnets, func(s *Subnet) bool { return want.version == 0 || s.IPVersion == want.version })
	for _, subnet := range candidates {
		address, ok := subnet.nextFree()
		if ok {
			return FixedIP{SubnetID: subnet.ID, IPAddress: address.String()}, nil
		}
	}
	return want, refuseAs(http.StatusConflict, "IpAddressGenerationFailure",
		"No more IP addresses available on network %s.", network.ID)
}

// claim checks that a chosen address is free in one of the subnets.
func claim(subnets []*Subnet, want FixedIP) (FixedIP, error) {
	address, err := netip.ParseAddr(want.IPAddress)
	if err != nil {
		return want, invalidFor("fixed_ips", want.IPAddress, "is not a valid IP address")
	}

	switch subnet := first(subnets, func(s *Subnet) bool { return s.holds(address) }); {
	case subnet == nil && want.SubnetID != "":
		return want, refuseAs(http.StatusBadRequest, "InvalidIpForSubnet",
			"IP address %s is not a valid IP for the specified subnet.", address)
	case subnet == nil:
		return want, refuseAs(http.StatusBadRequest, "InvalidIpForNetwork",
			"IP address %s is not a valid IP for any of the subnets on the specified network.", address)
	case subnet.taken[address]:
		return want, refuseAs(http.StatusConflict, "IpAddressAlreadyAllocated",
			"IP address %s already allocated in subnet %s", address, subnet.ID)
	default:
		return FixedIP{SubnetID: subnet.ID, IPAddress: address.String()}, nil
	}
}
