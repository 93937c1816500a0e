package openstack

import (
	"context"
	"fmt"
	"regexp"
	"slices"
)

// vipPortName gives a load balancer's ID from the name that a provider gives its port.
// A port that a user supplied keeps its own name.
var vipPortName = regexp.MustCompile(`^(?:octavia-lb-|ovn-lb-vip-)([0-9a-f]{8}-[0-9a-f-]{27})$`)

// VIPPorts returns the ports that Octavia has made in the project, by the ID of their load balancer.
// The ovn provider gives them neither an owner nor a device up to 2026.1.
func (c *Client) VIPPorts(ctx context.Context) (map[string]Port, error) {
	owners := []string{"Octavia", "ovn-lb:vip", ""}
	query := c.inProject()
	query["device_owner"] = owners
	all, err := ports().list(ctx, c, query, func(p Port) bool { return slices.Contains(owners, p.DeviceOwner) })

	byLoadBalancer := map[string]Port{}
	for _, port := range all {
		match := vipPortName.FindStringSubmatch(port.Name)
		if match == nil {
			continue
		}
		if id := match[1]; port.DeviceID == "" || port.DeviceID == "lb-"+id {
			byLoadBalancer[id] = port
		}
	}
	return byLoadBalancer, err
}

// additionalPortName is what the ovn provider calls the port of an additional VIP. It counts them from 1.
func additionalPortName(loadBalancerID string, number int) string {
	return fmt.Sprintf("ovn-lb-vip-additional-%d-%s", number, loadBalancerID)
}

func (c *Client) portsNamed(ctx context.Context, names ...string) ([]Port, error) {
	return ports().listAny(ctx, c, c.inProject(), "name", names, func(p Port) string { return p.Name })
}

// SecondVIPPorts returns the port that the ovn provider has made beside one of VIPPorts for a second address, if any.
func (c *Client) SecondVIPPorts(ctx context.Context, first Port) ([]Port, error) {
	match := vipPortName.FindStringSubmatch(first.Name)
	if match == nil || first.DeviceOwner == "Octavia" {
		return nil, nil
	}

	named, err := c.portsNamed(ctx, additionalPortName(match[1], 1))
	return slices.DeleteFunc(named, func(p Port) bool { return p.DeviceID != first.DeviceID }), err
}

// findFloatingPorts fills in the port of an additional VIP that can take a floating IP. The ovn provider gives each
// VIP a port of its own, and Octavia shows only the first.
func (c *Client) findFloatingPorts(ctx context.Context, list []LoadBalancer) error {
	vips := map[string]*VIP{}
	var names []string
	for _, b := range list {
		i := slices.IndexFunc(b.AdditionalVIPs, func(v VIP) bool { return v.Address.Is4() })
		if b.Provider == "ovn" && b.Address.Is6() && i >= 0 {
			name := additionalPortName(b.ID, i+1)
			vips[name] = &b.AdditionalVIPs[i]
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil
	}

	named, err := c.portsNamed(ctx, names...)
	for _, port := range named {
		if v := vips[port.Name]; v != nil && port.SubnetOf(v.Address) == v.SubnetID {
			v.PortID = port.ID
		}
	}
	return err
}
