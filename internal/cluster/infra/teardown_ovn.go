package infra

import (
	"context"
	"slices"
	"strings"

	"cleat/internal/openstack"
)

// isMonitorPort reports whether a port is the one from which the ovn provider checks all members on a subnet.
func isMonitorPort(port openstack.Port, subnetID string) bool {
	return strings.HasPrefix(port.DeviceOwner, "ovn-lb-hm:") && port.Name == "ovn-lb-hm-"+subnetID
}

// isOVNAddressPort reports whether a port holds an address of an ovn load balancer. Each additional one has a port of its own.
func isOVNAddressPort(port openstack.Port, b openstack.LoadBalancer) bool {
	return b.Provider == providerOVN && strings.HasPrefix(port.Name, "ovn-lb-vip-") && strings.HasSuffix(port.Name, "-"+b.ID)
}

// removeSubnet deletes the cluster's subnet, on which no member is left. The ovn provider removes its port with the
// subnet's last monitor, but can leave it behind, and Neutron then keeps the subnet.
func (d *deletePlanner) removeSubnet(ctx context.Context, id string) error {
	var ports []openstack.Port
	err := fetch(ctx, &ports, func(ctx context.Context) ([]openstack.Port, error) {
		return d.cloud.PortsOn(ctx, d.record.Layout.NetworkID)
	})
	if err != nil {
		return err
	}
	for _, port := range slices.DeleteFunc(ports, func(p openstack.Port) bool { return !isMonitorPort(p, id) }) {
		if err := allowVanished(d.delete(ctx, openstack.AllPorts(), port.ID)); err != nil {
			return err
		}
	}
	return d.removeFromCloud(ctx, kindSubnet, id)
}
