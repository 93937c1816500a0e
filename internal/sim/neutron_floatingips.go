package sim

import (
	"cmp"
	"net/http"
	"slices"
)

const ownerFloatingIP = "network:floatingip"

// FloatingIP is a Neutron floating IP.
type FloatingIP struct {
	Standard
	FloatingIPAddress string `json:"floating_ip_address" sim:"post"`
	FloatingNetworkID string `json:"floating_network_id" sim:"post,need,uuid"`
	SubnetID          string `json:"subnet_id" sim:"post,hide,uuid"`
	PortID            string `json:"port_id" sim:"post,put,null,uuid"`
	FixedIPAddress    string `json:"fixed_ip_address" sim:"post,put,null"`
	RouterID          string `json:"router_id" sim:"null"`
	Status            string `json:"status"`
}

// FloatingIPSpec describes a floating IP to add: by default any free address of the seeded public
// network, in the seeded project, on no port.
type FloatingIPSpec struct {
	ProjectID, NetworkID, SubnetID, Address, PortID, Description string
	Tags                                                         []string
}

// AddFloatingIP allocates a floating IP.
func (c *Cloud) AddFloatingIP(spec FloatingIPSpec) FloatingIP {
	defer c.lock()()
	r := c.callerIn(spec.ProjectID)
	r.token.admin = true // may choose the address
	ip := must(c.createFloatingIP(r, attributesOf(object{
		"floating_network_id": cmp.Or(spec.NetworkID, c.seed.PublicNetworkID), "subnet_id": spec.SubnetID,
		"floating_ip_address": spec.Address, "port_id": spec.PortID, "description": spec.Description,
	})))
	ip.Tags = slices.Clone(spec.Tags)
	return clone(*ip)
}

// FloatingIPs returns the floating IPs of all projects, oldest first.
func (c *Cloud) FloatingIPs() []FloatingIP {
	defer c.lock()()
	return c.neutron.floatingIPs.snapshot()
}

func (c *Cloud) floatingIPs() neutronCollection[FloatingIP, *FloatingIP] {
	return neutronCollection[FloatingIP, *FloatingIP]{
		cloud: c, name: "floatingip", table: &c.neutron.floatingIPs,
		notFoundType:   "FloatingIPNotFound",
		notFoundFormat: "Floating IP %s could not be found",
		quota:          func() int { return c.opts.Quotas.FloatingIPs },
		create:         c.createFloatingIP, update: c.updateFloatingIP, remove: c.removeFloatingIP,
	}
}

func (c *Cloud) floatingIPsOn(portID string) []*FloatingIP {
	return c.neutron.floatingIPs.where(func(f *FloatingIP) bool { return f.PortID == portID })
}

func (c *Cloud) createFloatingIP(r *call, attrs attributes) (*FloatingIP, error) {
	ip := &FloatingIP{}
	if err := c.floatingIPs().fill(r, ip, attrs); err != nil {
		return nil, err
	}
	if ip.FloatingIPAddress != "" && !r.token.admin && !c.opts.AllowFloatingIPAddress {
		return nil, disallowed("(rule:create_floatingip and rule:create_floatingip:floating_ip_address)")
	}

	network, err := c.externalNetwork(r, "floatingip", ip.FloatingNetworkID)
	if err != nil {
		return nil, err
	}
	if c.defaultAddresses(network, 4) == nil {
		return nil, badRequest("floatingip", "Network %s does not contain any IPv4 subnet", network.ID)
	}
	if err := c.associate(r, ip); err != nil {
		return nil, err
	}

	wanted := []FixedIP{{SubnetID: ip.SubnetID, IPAddress: ip.FloatingIPAddress, version: 4}}
	port, err := c.servicePort("", network.ID, ownerFloatingIP, ip.ID, wanted)
	if err != nil {
		return nil, err
	}
	ip.FloatingIPAddress, ip.SubnetID = port.FixedIPs[0].IPAddress, port.FixedIPs[0].SubnetID
	return c.neutron.floatingIPs.add(ip.ID, ip), nil
}

// updateFloatingIP moves an address that is in use without complaint, as Neutron does.
func (c *Cloud) updateFloatingIP(r *call, _, ip *FloatingIP, attrs attributes) error {
	if attrs.has("port_id") && !attrs.has("fixed_ip_address") {
		ip.FixedIPAddress = ""
	}
	if len(attrs) == 0 {
		ip.detach()
	}
	return c.associate(r, ip)
}

func (c *Cloud) removeFloatingIP(ip *FloatingIP) error {
	for _, port := range c.portsOf(ip.ID, ownerFloatingIP) {
		c.dropPort(port)
	}
	c.neutron.floatingIPs.remove(ip.ID)
	return nil
}

func (f *FloatingIP) detach() {
	f.PortID, f.FixedIPAddress, f.RouterID, f.Status = "", "", "", statusDown
}

// associate completes a floating IP from its PortID and FixedIPAddress.
func (c *Cloud) associate(r *call, ip *FloatingIP) error {
	if ip.PortID == "" {
		if ip.FixedIPAddress != "" {
			return badRequest("floatingip", "fixed_ip_address cannot be specified without a port_id")
		}
		ip.detach()
		return nil
	}

	port, err := c.ports().find(r, ip.PortID)
	if err != nil {
		return err
	}

	fixed, err := floatingTarget(port, ip.FixedIPAddress)
	if err != nil {
		return err
	}

	router := c.neutron.routers.first(func(router *Router) bool {
		return router.Gateway.network() == ip.FloatingNetworkID && c.interfaceOn(router, fixed.SubnetID) != nil
	})
	if router == nil {
		return refuseAs(http.StatusNotFound, "ExternalGatewayForFloatingIPNotFound",
			"External network %s is not reachable from subnet %s.  Therefore, cannot associate Port %s with a Floating IP.",
			ip.FloatingNetworkID, fixed.SubnetID, port.ID)
	}

	for _, other := range c.floatingIPsOn(port.ID) {
		sameMapping := other.FixedIPAddress == fixed.IPAddress && other.FloatingNetworkID == ip.FloatingNetworkID
		if other.ID != ip.ID && sameMapping {
			return refuseAs(http.StatusConflict, "FloatingIPPortAlreadyAssociated",
				"Cannot associate floating IP %s (%s) with port %s using fixed IP %s, "+
					"as that fixed IP already has a floating IP on external network %s.",
				ip.FloatingIPAddress, ip.ID, port.ID, fixed.IPAddress, ip.FloatingNetworkID)
		}
	}
	ip.FixedIPAddress, ip.RouterID, ip.Status = fixed.IPAddress, router.ID, statusActive
	return nil
}

// floatingTarget picks the address of a port that a floating IP leads to.
func floatingTarget(port *Port, wanted string) (FixedIP, error) {
	candidates := where(port.FixedIPs, func(ip FixedIP) bool {
		isWanted := wanted == "" || wanted == ip.IPAddress
		return isWanted && ipVersion(ip.IPAddress) == 4
	})
	switch {
	case len(candidates) == 1:
		return candidates[0], nil
	case wanted != "":
		return FixedIP{}, badRequest("floatingip", "Port %s does not have fixed ip %s", port.ID, wanted)
	case len(candidates) == 0:
		return FixedIP{}, badRequest("floatingip",
			"Cannot add floating IP to port %s that has no fixed IPv4 addresses", port.ID)
	}

	return FixedIP{}, badRequest("floatingip",
		"Port %s has multiple fixed IPv4 addresses.  Must provide a specific IPv4 address when assigning a floating IP",
		port.ID)
}
