package inventory

import (
	"context"
	"maps"
	"slices"
	"time"

	"cleat/internal/openstack"
)

// Interfaces are the ports of one server.
type Interfaces struct {
	Ports []openstack.Port
	// Subports holds the subports of its trunks, which Nova does not know of, by the name of their network.
	Subports map[string][]openstack.Port
}

// NewInterfaces returns a Batch that reads the Interfaces of servers, by server ID.
func NewInterfaces(ctx context.Context, cloud *openstack.Client) *Batch[string, map[string]Interfaces] {
	batch := NewBatch(ctx, func(ctx context.Context, serverIDs []string) (map[string]Interfaces, error) {
		ports, err := cloud.PortsOfDevices(ctx, serverIDs...)
		if err != nil {
			return nil, err
		}
		all := map[string]Interfaces{}
		serverOf := map[string]string{}
		for _, port := range ports {
			all[port.DeviceID] = Interfaces{
				Ports:    append(all[port.DeviceID].Ports, port),
				Subports: map[string][]openstack.Port{},
			}
			for _, subport := range port.Trunk.SubPorts {
				serverOf[subport.PortID] = port.DeviceID
			}
		}
		return all, addSubports(ctx, cloud, all, serverOf)
	})
	// Thousands of new Nodes arrive one by one, at the API server's rate. A second between reads lets them share.
	batch.pace.streamSpacing = time.Second
	return batch
}

// addSubports leaves out those on a network that the project cannot see. With no trunk it sends no request.
func addSubports(
	ctx context.Context, cloud *openstack.Client, all map[string]Interfaces, serverOf map[string]string,
) error {
	subports, err := cloud.PortsByID(ctx, slices.Collect(maps.Keys(serverOf))...)
	if err != nil {
		return err
	}
	var networkIDs []string
	for _, subport := range subports {
		networkIDs = append(networkIDs, subport.NetworkID)
	}
	networks, err := cloud.NetworksByID(ctx, networkIDs...)
	if err != nil {
		return err
	}
	for _, network := range networks {
		for _, subport := range subports {
			if subport.NetworkID == network.ID {
				byNetwork := all[serverOf[subport.ID]].Subports
				byNetwork[network.Name] = append(byNetwork[network.Name], subport)
			}
		}
	}
	return nil
}
