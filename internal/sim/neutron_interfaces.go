package sim

import (
	"encoding/json"
	"net/http"
	"net/netip"
	"slices"
)

// interfaceOn returns nil if the router has no interface on the subnet.
func (c *Cloud) interfaceOn(router *Router, subnetID string) *Port {
	return first(c.portsOf(router.ID, ownerRouterInterface), func(p *Port) bool {
		return slices.ContainsFunc(p.FixedIPs, func(ip FixedIP) bool { return ip.SubnetID == subnetID })
	})
}

// checkInterface refuses a subnet that the router has already, or one that overlaps such a subnet.
func (c *Cloud) checkInterface(router *Router, subnet *Subnet) error {
	if c.interfaceOn(router, subnet.ID) != nil {
		return badRequest("router", "Router already has a port on subnet %s", subnet.ID)
	}
	other := c.neutron.subnets.first(func(s *Subnet) bool {
		return s.prefix.Overlaps(subnet.prefix) && c.interfaceOn(router, s.ID) != nil
	})
	if other != nil {
		return badRequest("router",
			"Cidr %s of subnet %s overlaps with cidr %s of subnet %s", subnet.CIDR, subnet.ID, other.CIDR, other.ID)
	}
	return nil
}

func (c *Cloud) connect(router *Router, subnet *Subnet) (*Port, error) {
	if subnet.GatewayIP == "" {
		return nil, badRequest("router", "Subnet for router interface must have a gateway IP")
	}
	if err := c.checkInterface(router, subnet); err != nil {
		return nil, err
	}
	return c.servicePort(router.ProjectID, subnet.NetworkID, ownerRouterInterface, router.ID,
		[]FixedIP{{SubnetID: subnet.ID, IPAddress: subnet.GatewayIP}})
}

// interfaceRequest names an interface to add or remove.
type interfaceRequest struct {
	SubnetID string `json:"subnet_id"`
	PortID   string `json:"port_id"`
}

func readInterfaceRequest(r *call) (interfaceRequest, error) {
	var request interfaceRequest
	if json.Unmarshal(r.body, &request) != nil || request == (interfaceRequest{}) {
		return request, badRequest("router", "Either subnet_id or port_id must be specified")
	}
	return request, nil
}

func showInterface(router *Router, port *Port, subnet *Subnet) (reply, error) {
	return okay(object{
		"id": router.ID, "tenant_id": router.ProjectID, "port_id": port.ID,
		"network_id": subnet.NetworkID, "subnet_id": subnet.ID, "subnet_ids": []string{subnet.ID},
	})
}

func (c *Cloud) addInterface(r *call, router *Router) (reply, error) {
	request, err := readInterfaceRequest(r)
	switch {
	case err != nil:
		return reply{}, err
	case request.PortID != "" && request.SubnetID != "":
		return reply{}, badRequest("router", "Cannot specify both subnet-id and port-id")
	case request.PortID != "":
		return c.addInterfaceByPort(r, router, request.PortID)
	}

	subnet, err := c.subnets().find(r, request.SubnetID)
	if err != nil {
		return reply{}, err
	}

	port, err := c.connect(router, subnet)
	if err != nil {
		return reply{}, err
	}
	return showInterface(router, port, subnet)
}

func (c *Cloud) addInterfaceByPort(r *call, router *Router, portID string) (reply, error) {
	port, err := c.ports().find(r, portID)
	switch {
	case err != nil:
		return reply{}, err
	case port.DeviceID != "":
		return reply{}, refuseAs(http.StatusConflict, "PortInUse",
			"Unable to complete operation on port %s for network %s. Port already has an attached device %s.",
			port.ID, port.NetworkID, port.DeviceID)
	case len(port.FixedIPs) == 0:
		return reply{}, badRequest("router", "Router port must have at least one fixed IP")
	}

	subnet := c.neutron.subnets.mustGet(port.FixedIPs[0].SubnetID)
	if err := c.checkInterface(router, subnet); err != nil {
		return reply{}, err
	}

	port.DeviceID, port.DeviceOwner, port.Status = router.ID, ownerRouterInterface, statusActive
	c.bumpRevision(&port.Standard)
	return showInterface(router, port, subnet)
}

// interfaceSubnet finds the subnet of the interface to remove.
func (c *Cloud) interfaceSubnet(r *call, router *Router) (*Subnet, error) {
	request, err := readInterfaceRequest(r)
	switch {
	case err != nil:
		return nil, err
	case request.PortID == "":
		return c.subnets().find(r, request.SubnetID)
	}

	port := first(c.portsOf(router.ID, ownerRouterInterface), func(p *Port) bool {
		return p.ID == request.PortID && len(p.FixedIPs) > 0
	})
	switch {
	case port == nil:
		return nil, refuseAs(http.StatusNotFound, "RouterInterfaceNotFound",
			"Router %s does not have an interface with id %s", router.ID, request.PortID)
	case request.SubnetID != "" && request.SubnetID != port.FixedIPs[0].SubnetID:
		return nil, refuseAs(http.StatusBadRequest, "SubnetMismatchForPort",
			"Subnet on port %s does not match the requested subnet %s.", port.ID, request.SubnetID)
	}
	return c.neutron.subnets.mustGet(port.FixedIPs[0].SubnetID), nil
}

// removeInterface deletes the port, even one that the user made.
func (c *Cloud) removeInterface(r *call, router *Router) (reply, error) {
	subnet, err := c.interfaceSubnet(r, router)
	if err != nil {
		return reply{}, err
	}

	port := c.interfaceOn(router, subnet.ID)
	inside := func(address string) bool { return subnet.prefix.Contains(netip.MustParseAddr(address)) }
	needsInterface := func(f *FloatingIP) bool { return f.RouterID == router.ID && inside(f.FixedIPAddress) }
	const inUse = "Router interface for subnet %s on router %s cannot be deleted, as it is required by one or more %s."
	switch {
	case port == nil:
		return reply{}, refuseAs(http.StatusNotFound, "RouterInterfaceNotFoundForSubnet",
			"Router %s has no interface on subnet %s", router.ID, subnet.ID)
	case c.neutron.floatingIPs.first(needsInterface) != nil:
		return reply{}, refuseAs(http.StatusConflict, "RouterInterfaceInUseByFloatingIP",
			inUse, subnet.ID, router.ID, "floating IPs")
	case slices.ContainsFunc(router.Routes, func(route Route) bool { return inside(route.NextHop) }):
		return reply{}, refuseAs(http.StatusConflict, "RouterInterfaceInUseByRoute", inUse, subnet.ID, router.ID, "routes")
	}
	c.dropPort(port)
	return showInterface(router, port, subnet)
}
