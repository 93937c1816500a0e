package sim

import (
	"cmp"
	"errors"
	"net/http"
	"net/netip"
	"slices"
)

// AdditionalVIP is a further address of a load balancer. With ovn it has a port of its own.
type AdditionalVIP struct {
	SubnetID  string `json:"subnet_id"`
	IPAddress string `json:"ip_address"`
	// PortID is not shown by the API.
	PortID string `json:"port_id" sim:"hide"`
}

// missingSubresource is 400, not 404: it is the request that is at fault.
func missingSubresource(kind, id string) error {
	return refuse(http.StatusBadRequest, "%s %s not found.", kind, id)
}

// allocateVIP completes a load balancer's VIP attributes, and makes its port unless one was named.
func (c *Cloud) allocateVIP(r *call, lb *LoadBalancer) error {
	if err := c.locateVIP(r, lb); err != nil {
		return err
	}
	wanted := []FixedIP{{SubnetID: lb.VIPSubnetID, IPAddress: lb.VIPAddress}}
	for _, vip := range lb.AdditionalVIPs {
		switch subnet := c.neutron.subnets.get(vip.SubnetID); {
		case subnet == nil:
			return missingSubresource("Subnet", vip.SubnetID)
		case slices.ContainsFunc(wanted, func(ip FixedIP) bool { return ip.SubnetID == subnet.ID }):
			return validationFailure("Duplicate VIP subnet(s) specified. Only one IP can be bound per subnet.")
		case subnet.NetworkID != lb.VIPNetworkID:
			return validationFailure("All VIP subnets must belong to the same network.")
		}
		wanted = append(wanted, FixedIP{SubnetID: vip.SubnetID, IPAddress: vip.IPAddress})
	}

	allocate := c.allocateSharedPort
	if lb.Provider == providerOVN {
		allocate = c.allocateOVNPorts
	}

	err := allocate(lb, wanted)
	if neutron, refused := errors.AsType[*refusal](err); refused {
		return refuse(http.StatusInternalServerError, "Provider '%s' reports error: %s", lb.Provider, neutron.message)
	}
	return err
}

// allocateSharedPort puts all VIPs on one port.
func (c *Cloud) allocateSharedPort(lb *LoadBalancer, wanted []FixedIP) error {
	port := c.neutron.ports.get(lb.VIPPortID)
	if port == nil {
		var err error
		port, err = c.newVIPPort(lb, "Octavia", "lb-"+lb.ID, wanted)
		if err != nil {
			return err
		}
		port.Name, lb.ownsPort = "octavia-lb-"+lb.ID, true
	}

	lb.VIPPortID, lb.VIPAddress = port.ID, cmp.Or(lb.VIPAddress, port.FixedIPs[0].IPAddress)
	lb.AdditionalVIPs = nil
	for _, ip := range port.FixedIPs {
		if ip.SubnetID != lb.VIPSubnetID {
			lb.AdditionalVIPs = append(lb.AdditionalVIPs, AdditionalVIP{
				SubnetID:  ip.SubnetID,
				IPAddress: ip.IPAddress,
				PortID:    port.ID,
			})
		}
	}
	return nil
}

func (c *Cloud) newVIPPort(lb *LoadBalancer, owner, deviceID string, wanted []FixedIP) (*Port, error) {
	if err := c.ports().checkQuota(lb.ProjectID, 1); err != nil {
		return nil, err
	}
	port, err := c.servicePort(lb.ProjectID, lb.VIPNetworkID, owner, deviceID, wanted)
	if err != nil {
		return nil, err
	}
	port.Status, port.AdminStateUp, port.PortSecurityEnabled = statusDown, false, true
	return port, nil
}

// releaseVIP leaves a floating IP allocated, and a port that the user brought in place.
func (c *Cloud) releaseVIP(lb *LoadBalancer) {
	portIDs := each(lb.AdditionalVIPs, func(vip AdditionalVIP) string { return vip.PortID })
	for _, id := range append(portIDs, lb.VIPPortID) {
		if port := c.neutron.ports.get(id); port != nil && lb.ownsPort {
			c.dropPort(port)
		}
	}
}

// locateVIP works out the VIP's network and subnet from the port, else the network, else the subnet.
func (c *Cloud) locateVIP(r *call, lb *LoadBalancer) error {
	if lb.VIPAddress != "" {
		address, err := parseAddress("vip_address", lb.VIPAddress)
		if err != nil {
			return err
		}
		lb.VIPAddress = address.String()
	}

	switch {
	case lb.VIPPortID != "":
		return c.locateByPort(r, lb)
	case lb.VIPNetworkID != "":
		return c.locateByNetwork(r, lb)
	case lb.VIPSubnetID == "":
		return validationFailure("VIP must contain one of: vip_port_id, vip_network_id, vip_subnet_id.")
	}

	subnet, err := c.subnets().find(r, lb.VIPSubnetID)
	if err != nil {
		return missingSubresource("Subnet", lb.VIPSubnetID)
	}
	lb.VIPNetworkID = subnet.NetworkID
	return nil
}

func parseAddress(attribute, text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(text)
	if err != nil {
		return address, invalidValue(attribute, text, "Value should be IPv4 or IPv6 format")
	}
	return address, nil
}

func (c *Cloud) locateByPort(r *call, lb *LoadBalancer) error {
	port, err := c.ports().find(r, lb.VIPPortID)
	if err != nil {
		return missingSubresource("Port", lb.VIPPortID)
	}

	ips := where(port.FixedIPs, func(ip FixedIP) bool {
		if lb.VIPSubnetID != "" {
			return ip.SubnetID == lb.VIPSubnetID
		}
		return lb.VIPAddress == "" || lb.VIPAddress == ip.IPAddress
	})

	switch {
	case port.DeviceID != "":
		return validationFailure("Port %s is already used by device %s ", port.ID, port.DeviceID)
	case lb.VIPSubnetID != "" && ips == nil:
		return validationFailure("No VIP address found on the specified VIP port within the specified subnet.")
	case lb.VIPAddress != "" && ips == nil:
		return validationFailure("Specified VIP address not found on the specified VIP port.")
	case lb.VIPSubnetID == "" && len(ips) != 1:
		return validationFailure("VIP port's subnet could not be determined. Please specify either a VIP subnet or address.")
	}
	lb.VIPNetworkID, lb.VIPSubnetID, lb.VIPAddress = port.NetworkID, ips[0].SubnetID, ips[0].IPAddress
	return nil
}

func (c *Cloud) locateByNetwork(r *call, lb *LoadBalancer) error {
	network, err := c.networks().find(r, lb.VIPNetworkID)
	if err != nil {
		return missingSubresource("Network", lb.VIPNetworkID)
	}

	subnets := c.subnetsOf(network)
	switch {
	case lb.VIPSubnetID != "" && !slices.Contains(network.SubnetIDs, lb.VIPSubnetID):
		return missingSubresource("Subnet", lb.VIPSubnetID)
	case lb.VIPSubnetID != "":
	case lb.VIPAddress != "":
		subnet := first(subnets, func(s *Subnet) bool { return s.prefix.Contains(netip.MustParseAddr(lb.VIPAddress)) })
		if subnet == nil {
			return validationFailure("Supplied network does not contain a subnet for VIP address specified.")
		}
		lb.VIPSubnetID = subnet.ID
	case subnets == nil:
		return validationFailure("Supplied network does not contain a subnet.")
	default:
		lb.VIPSubnetID = cmp.Or(first(subnets, func(s *Subnet) bool { return s.IPVersion == 4 }), subnets[0]).ID
	}
	return nil
}
