package sim

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// Port is a Neutron port.
type Port struct {
	Standard
	Name                string        `json:"name" sim:"post,put"`
	NetworkID           string        `json:"network_id" sim:"post,need,uuid"`
	Status              string        `json:"status"`
	AdminStateUp        bool          `json:"admin_state_up" sim:"post,put"`
	MACAddress          string        `json:"mac_address"`
	FixedIPs            []FixedIP     `json:"fixed_ips" sim:"post,put"`
	DeviceID            string        `json:"device_id" sim:"post,put"`
	DeviceOwner         string        `json:"device_owner" sim:"post,put"`
	PortSecurityEnabled bool          `json:"port_security_enabled" sim:"post,put"`
	SecurityGroups      []string      `json:"security_groups" sim:"post,put"`
	AllowedAddressPairs []AddressPair `json:"allowed_address_pairs" sim:"post,put"`
	TrunkDetails        *TrunkDetails `json:"trunk_details" sim:"omit"`
}

// FixedIP is one address of a port. In a request, either field may be left out.
type FixedIP struct {
	SubnetID  string `json:"subnet_id"`
	IPAddress string `json:"ip_address"`

	version int // in a request for any address of one family
}

// AddressPair is an address or range that a port may also send from.
type AddressPair struct {
	IPAddress  string `json:"ip_address"`
	MACAddress string `json:"mac_address"`
}

// TrunkDetails lists the subports of a trunk's parent port.
type TrunkDetails struct {
	TrunkID  string    `json:"trunk_id"`
	SubPorts []SubPort `json:"sub_ports"`
}

// SubPort is a port that is carried by a trunk.
type SubPort struct {
	PortID           string `json:"port_id"`
	MACAddress       string `json:"mac_address"`
	SegmentationType string `json:"segmentation_type"`
	SegmentationID   int    `json:"segmentation_id"`
}

// PortSpec describes a port to add. The zero value asks for an address of the seeded IPv4 subnet.
type PortSpec struct {
	Name string
	// NetworkID is by default the network of the first subnet named, or else the seeded one.
	NetworkID string
	// FixedIPs is by default one address of the network's first subnet.
	FixedIPs []FixedIP
	// Status is by default ACTIVE on a server, and DOWN elsewhere.
	Status         string
	NoPortSecurity bool
	// SubPorts make the port the parent of a trunk.
	SubPorts []PortSpec
}

// AddPort adds a port that is not plugged in, to the seeded project.
func (c *Cloud) AddPort(spec PortSpec) Port {
	defer c.lock()()
	port := c.addPort("", spec)
	return clone(*port)
}

// Ports returns the ports of all projects, oldest first.
func (c *Cloud) Ports() []Port {
	defer c.lock()()
	return c.neutron.ports.snapshot()
}

// Port returns a port that must exist.
func (c *Cloud) Port(id string) Port {
	defer c.lock()()
	return clone(*c.neutron.ports.mustGet(id))
}

func (c *Cloud) addPort(projectID string, spec PortSpec) *Port {
	if spec.NetworkID == "" && len(spec.FixedIPs) > 0 && spec.FixedIPs[0].SubnetID != "" {
		spec.NetworkID = c.neutron.subnets.mustGet(spec.FixedIPs[0].SubnetID).NetworkID
	}
	network := c.neutron.networks.mustGet(cmp.Or(spec.NetworkID, c.seed.NetworkID))
	if spec.FixedIPs == nil {
		spec.FixedIPs = []FixedIP{{}}
	}

	r := c.callerIn(projectID)
	r.token.admin = true // any network will do
	port := must(c.createPort(r, attributesOf(object{
		"name":                  spec.Name,
		"network_id":            network.ID,
		"fixed_ips":             spec.FixedIPs,
		"port_security_enabled": !spec.NoPortSecurity,
	})))

	port.Status = cmp.Or(spec.Status, statusDown)
	if len(spec.SubPorts) > 0 {
		port.TrunkDetails = &TrunkDetails{TrunkID: c.newID()}
	}

	for i, subSpec := range spec.SubPorts {
		sub := c.addPort(projectID, subSpec)
		sub.DeviceID, sub.DeviceOwner = port.TrunkDetails.TrunkID, "trunk:subport"
		sub.Status = cmp.Or(subSpec.Status, statusActive)
		port.TrunkDetails.SubPorts = append(port.TrunkDetails.SubPorts, SubPort{
			PortID:           sub.ID,
			MACAddress:       sub.MACAddress,
			SegmentationType: "vlan",
			SegmentationID:   100 + i,
		})
	}
	return port
}

func (c *Cloud) ports() neutronCollection[Port, *Port] {
	return neutronCollection[Port, *Port]{
		cloud: c, name: "port", table: &c.neutron.ports,
		notFoundType:   "PortNotFound",
		notFoundFormat: "Port %s could not be found.",
		quota:          func() int { return c.opts.Quotas.Ports },
		filter:         portFilter, create: c.createPort, update: c.updatePort, remove: c.removePort,
	}
}

// portFilter handles fixed_ips=ip_address=A and its like. Values for one key are alternatives.
func portFilter(key string, values []string) func(*Port) bool {
	if key != "fixed_ips" {
		return nil
	}
	wanted := map[string][]string{}
	for _, value := range values {
		name, text, _ := strings.Cut(value, "=")
		wanted[name] = append(wanted[name], text)
	}

	matches := func(name string, test func(string) bool) bool {
		return wanted[name] == nil || slices.ContainsFunc(wanted[name], test)
	}
	return func(p *Port) bool {
		return slices.ContainsFunc(p.FixedIPs, func(ip FixedIP) bool {
			return matches("ip_address", func(s string) bool { return s == ip.IPAddress }) &&
				matches("ip_address_substr", func(s string) bool { return strings.Contains(ip.IPAddress, s) }) &&
				matches("subnet_id", func(s string) bool { return s == ip.SubnetID })
		})
	}
}

func (c *Cloud) newMAC() string {
	n := c.random.Uint32()
	return fmt.Sprintf("fa:16:3e:%02x:%02x:%02x", n>>16&0xff, n>>8&0xff, n&0xff)
}

func (c *Cloud) createPort(r *call, attrs attributes) (*Port, error) {
	port := &Port{Status: statusDown, AdminStateUp: true, MACAddress: c.newMAC()}
	if err := c.ports().fill(r, port, attrs); err != nil {
		return nil, err
	}

	network, err := c.networks().find(r, port.NetworkID)
	if err != nil {
		return nil, err
	}
	if !r.owns(network.ProjectID) && !network.Shared {
		return nil, disallowed("rule:create_port")
	}
	if !attrs.given("port_security_enabled") {
		port.PortSecurityEnabled = network.PortSecurityEnabled
	}
	if port.PortSecurityEnabled && !attrs.has("security_groups") {
		port.SecurityGroups = []string{c.defaultGroup(port.ProjectID).ID}
	}
	if err := c.checkPortSecurity(r, port, nil); err != nil {
		return nil, err
	}

	wanted := port.FixedIPs
	if !attrs.given("fixed_ips") {
		wanted = c.defaultAddresses(network, 4, 6)
	}
	return port, c.storePort(port, wanted)
}

func (c *Cloud) storePort(port *Port, wanted []FixedIP) error {
	port.FixedIPs = nil
	if err := c.setFixedIPs(port, wanted); err != nil {
		return err
	}
	c.neutron.ports.add(port.ID, port)
	return nil
}

// servicePort makes a port on behalf of a router, a floating IP or a load balancer.
func (c *Cloud) servicePort(projectID, networkID, owner, deviceID string, wanted []FixedIP) (*Port, error) {
	port := &Port{
		Standard: c.newStandard(projectID), NetworkID: networkID, Status: statusActive, AdminStateUp: true,
		MACAddress: c.newMAC(), DeviceOwner: owner, DeviceID: deviceID,
	}
	return port, c.storePort(port, wanted)
}

func (c *Cloud) updatePort(r *call, old, port *Port, attrs attributes) error {
	if err := c.checkPortSecurity(r, port, old.SecurityGroups); err != nil {
		return err
	}
	if !attrs.has("fixed_ips") {
		return nil
	}
	wanted := port.FixedIPs
	port.FixedIPs = old.FixedIPs
	return c.setFixedIPs(port, wanted)
}

// checkPortSecurity checks a port's groups and address pairs. It may keep the groups it had.
func (c *Cloud) checkPortSecurity(r *call, port *Port, had []string) error {
	port.SecurityGroups = slices.Compact(slices.Sorted(slices.Values(port.SecurityGroups)))
	for _, id := range port.SecurityGroups {
		if _, err := c.groups().find(r, id); err != nil && !slices.Contains(had, id) {
			return err
		}
	}

	if err := c.checkOneKindOfGroup(port); err != nil {
		return err
	}
	if err := c.checkAddressPairs(port); err != nil {
		return err
	}

	switch {
	case port.PortSecurityEnabled:
		return nil
	case len(port.AllowedAddressPairs) > 0:
		return refuseAs(http.StatusConflict, "AddressPairAndPortSecurityRequired",
			"Port Security must be enabled in order to have allowed address pairs on a port.")
	case len(port.SecurityGroups) > 0 && slices.Equal(port.SecurityGroups, had):
		return refuseAs(http.StatusConflict, "PortSecurityPortHasSecurityGroup",
			"Port has security group associated. Cannot disable port security or IP address until security group is removed.")
	case len(port.SecurityGroups) > 0:
		return refuseAs(http.StatusBadRequest, "PortSecurityAndIPRequiredForSecurityGroups",
			"Port security must be enabled and port must have an IP address in order to use security groups.")
	}
	return nil
}

// checkAddressPairs also gives the port's own MAC address to the pairs that name none.
func (c *Cloud) checkAddressPairs(port *Port) error {
	pairs := slices.Clone(port.AllowedAddressPairs)
	if limit := c.opts.Quotas.AddressPairs; exceeds(len(pairs), limit) {
		return refuseAs(http.StatusBadRequest, "AllowedAddressPairExhausted",
			"The number of allowed address pair exceeds the maximum %d.", limit)
	}

	for i, pair := range pairs {
		if pair.IPAddress == "" {
			return refuseAs(http.StatusBadRequest, "AllowedAddressPairsMissingIP", "AllowedAddressPair must contain ip_address")
		}
		if _, ok := parseRange(pair.IPAddress); !ok {
			return invalidFor("allowed_address_pairs", pair.IPAddress, "is not a valid IP address")
		}
		pairs[i].MACAddress = cmp.Or(pair.MACAddress, port.MACAddress)
	}

	if pair, twice := duplicate(pairs); twice {
		return refuseAs(http.StatusBadRequest, "DuplicateAddressPairInRequest",
			"Request contains duplicate address pair: mac_address %s ip_address %s.", pair.MACAddress, pair.IPAddress)
	}
	port.AllowedAddressPairs = pairs
	return nil
}

func (c *Cloud) removePort(port *Port) error {
	if strings.HasPrefix(port.DeviceOwner, "network:") || port.DeviceOwner == ownerLBaaS {
		return refuseAs(http.StatusConflict, "ServicePortInUse",
			"Port %s cannot be deleted directly via the port API: has device owner %s.", port.ID, port.DeviceOwner)
	}
	c.dropPort(port)
	return nil
}

func (c *Cloud) dropPort(port *Port) {
	for _, ip := range c.floatingIPsOn(port.ID) {
		ip.detach()
		c.bumpRevision(&ip.Standard)
	}
	c.markTaken(port.FixedIPs, false)
	c.neutron.ports.remove(port.ID)
}

func (c *Cloud) portsOf(deviceID, owner string) []*Port {
	return c.neutron.ports.where(func(p *Port) bool { return p.DeviceID == deviceID && p.DeviceOwner == owner })
}
