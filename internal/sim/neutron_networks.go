package sim

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// Network is a Neutron network.
type Network struct {
	Standard
	Name                string   `json:"name" sim:"post,put"`
	Status              string   `json:"status"`
	AdminStateUp        bool     `json:"admin_state_up" sim:"post,put"`
	External            bool     `json:"router:external" sim:"post"`
	Shared              bool     `json:"shared" sim:"post"`
	PortSecurityEnabled bool     `json:"port_security_enabled" sim:"post,put"`
	MTU                 int      `json:"mtu" sim:"post,put"`
	SubnetIDs           []string `json:"subnets"`
}

// Subnet is a Neutron subnet.
type Subnet struct {
	Standard
	Name            string           `json:"name" sim:"post,put"`
	NetworkID       string           `json:"network_id" sim:"post,need,uuid"`
	IPVersion       int              `json:"ip_version" sim:"post,need"`
	CIDR            string           `json:"cidr" sim:"post,need"`
	GatewayIP       string           `json:"gateway_ip" sim:"post,null"`
	EnableDHCP      bool             `json:"enable_dhcp" sim:"post,put"`
	DNSNameservers  []string         `json:"dns_nameservers" sim:"post,put"`
	AllocationPools []AllocationPool `json:"allocation_pools"`

	prefix  netip.Prefix
	taken   map[netip.Addr]bool
	last    netip.Addr // the address given out most recently
	written uint64     // the cloud's count of writes when it was made
}

// AllocationPool is a range of addresses that Neutron gives out.
type AllocationPool struct {
	Start string `json:"start"`
	End   string `json:"end"`
}

// NetworkSpec describes a network to add, by default to the seeded project.
type NetworkSpec struct {
	Name, ProjectID  string
	External, Shared bool
	Tags             []string
}

// SubnetSpec describes a subnet to add. It belongs to its network's project.
type SubnetSpec struct {
	Name, NetworkID, CIDR string
	Tags                  []string
	// RouterID, if set, is a router to give an interface on the subnet.
	RouterID string
}

// AddNetwork adds a network.
func (c *Cloud) AddNetwork(spec NetworkSpec) Network {
	defer c.lock()()
	attrs := attributesOf(object{"name": spec.Name})
	network := must(c.createNetwork(c.callerIn(spec.ProjectID), attrs))
	network.External, network.Shared, network.Tags = spec.External, spec.Shared, slices.Clone(spec.Tags)
	return clone(*network)
}

// AddSubnet adds a subnet.
func (c *Cloud) AddSubnet(spec SubnetSpec) Subnet {
	defer c.lock()()
	r := c.callerIn(c.neutron.networks.mustGet(spec.NetworkID).ProjectID)
	subnet := must(c.createSubnet(r, attributesOf(object{
		"name": spec.Name, "network_id": spec.NetworkID, "cidr": spec.CIDR, "ip_version": ipVersion(spec.CIDR),
	})))
	subnet.Tags = slices.Clone(spec.Tags)
	if spec.RouterID != "" {
		must(c.connect(c.neutron.routers.mustGet(spec.RouterID), subnet))
	}
	return clone(*subnet)
}

func (c *Cloud) networks() neutronCollection[Network, *Network] {
	return neutronCollection[Network, *Network]{
		cloud: c, name: "network", table: &c.neutron.networks,
		notFoundType:   "NetworkNotFound",
		notFoundFormat: "Network %s could not be found.",
		shared:         func(n *Network) bool { return n.Shared || n.External },
		quota:          func() int { return c.opts.Quotas.Networks },
		create:         c.createNetwork, remove: c.removeNetwork,
	}
}

func (c *Cloud) subnets() neutronCollection[Subnet, *Subnet] {
	return neutronCollection[Subnet, *Subnet]{
		cloud: c, name: "subnet", table: &c.neutron.subnets,
		notFoundType:   "SubnetNotFound",
		notFoundFormat: "Subnet %s could not be found.",
		shared: func(s *Subnet) bool {
			network := c.neutron.networks.mustGet(s.NetworkID)
			shownAsExternal := network.External && c.opts.ShowExternalSubnets
			return network.Shared || shownAsExternal
		},
		quota:  func() int { return c.opts.Quotas.Subnets },
		create: c.createSubnet, remove: c.removeSubnet,
		update: func(_ *call, _, subnet *Subnet, _ attributes) error { return subnet.checkNameservers() },
	}
}

func (c *Cloud) createNetwork(r *call, attrs attributes) (*Network, error) {
	network := &Network{Status: statusActive, AdminStateUp: true, PortSecurityEnabled: !c.opts.PortSecurityOff, MTU: 1450}
	if err := c.networks().fill(r, network, attrs); err != nil {
		return nil, err
	}
	needsAdmin := network.External || network.Shared
	if needsAdmin && !r.token.admin {
		return nil, disallowed("rule:create_network")
	}
	return c.neutron.networks.add(network.ID, network), nil
}

func (c *Cloud) removeNetwork(network *Network) error {
	if c.neutron.ports.first(func(p *Port) bool { return p.NetworkID == network.ID }) != nil {
		return refuseAs(http.StatusConflict, "NetworkInUse",
			"Unable to complete operation on network %s. There are one or more ports still in use on the network.", network.ID)
	}
	for _, id := range network.SubnetIDs {
		c.neutron.subnets.remove(id)
	}
	c.neutron.networks.remove(network.ID)
	return nil
}

func (c *Cloud) subnetsOf(network *Network) []*Subnet {
	return each(network.SubnetIDs, c.neutron.subnets.mustGet)
}

func (c *Cloud) createSubnet(r *call, attrs attributes) (*Subnet, error) {
	subnet := &Subnet{EnableDHCP: true}
	if err := c.subnets().fill(r, subnet, attrs); err != nil {
		return nil, err
	}

	network, err := c.networks().find(r, subnet.NetworkID)
	if err != nil {
		return nil, err
	}
	if !r.owns(network.ProjectID) {
		return nil, disallowed("rule:create_subnet")
	}
	if err := subnet.checkNameservers(); err != nil {
		return nil, err
	}
	if err := subnet.layOut(attrs.has("gateway_ip")); err != nil {
		return nil, err
	}
	if first(c.subnetsOf(network), func(s *Subnet) bool { return s.prefix.Overlaps(subnet.prefix) }) != nil {
		return nil, invalidInput("Requested subnet with cidr: %s for network: %s overlaps with another subnet",
			subnet.CIDR, network.ID)
	}

	c.loseOverlappedSubnets(r, network, subnet)
	network.SubnetIDs = append(network.SubnetIDs, subnet.ID)
	return c.neutron.subnets.add(subnet.ID, subnet), nil
}

func (s *Subnet) checkNameservers() error {
	const most = 5
	for _, server := range s.DNSNameservers {
		if _, err := netip.ParseAddr(server); err != nil {
			return invalidFor("dns_nameservers", server, "is not a valid nameserver")
		}
	}

	if _, twice := duplicate(s.DNSNameservers); twice {
		return refuse(http.StatusBadRequest,
			"Invalid input for dns_nameservers. Reason: Duplicate nameserver '%s'.", strings.Join(s.DNSNameservers, ", "))
	}
	if len(s.DNSNameservers) > most {
		return refuseAs(http.StatusBadRequest, "DNSNameServersExhausted",
			"Unable to complete operation for new subnet. The number of DNS nameservers exceeds the limit %d.", most)
	}
	return nil
}

func (c *Cloud) removeSubnet(subnet *Subnet) error {
	if len(subnet.taken) > 0 {
		return refuseAs(http.StatusConflict, "SubnetInUse",
			"Unable to complete operation on subnet %s: One or more ports have an IP allocation from this subnet.", subnet.ID)
	}
	network := c.neutron.networks.mustGet(subnet.NetworkID)
	network.SubnetIDs = where(network.SubnetIDs, func(id string) bool { return id != subnet.ID })
	c.neutron.subnets.remove(subnet.ID)
	return nil
}
