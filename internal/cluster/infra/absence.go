package infra

import (
	"context"

	"cleat/internal/cluster/state"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// proveAbsence decides whether a recorded resource is gone, with the best cross-check that its kind has.
func (p *Provisioner) proveAbsence(ctx context.Context, record *state.Record, key string) (inventory.Verdict, error) {
	layout, kind, id := record.Layout, kindOf(key), record.Resources[key].ID
	lookup := inventory.ByID(p.cloud, p.collection(kind, layout), id)

	return retryRead(ctx, func(ctx context.Context) (inventory.Verdict, error) {
		switch kind {
		case kindServer:
			return inventory.ServerAbsence(ctx, p.cloud, id, machinePortID(record, machineOf(key)))
		case kindLoadBalancer:
			return inventory.LoadBalancerAbsence(ctx, p.cloud, p.lbaas(layout), id, layout.FrontPortID)
		case kindNetwork, kindSubnet, kindRouter, kindSecurityGroup, kindRouterInterface, kindPort, kindFloatingIP:
			// Neutron is its own cross-check here, so its 404 must also be repeated.
			verdict, err := inventory.Absence(ctx, lookup, nil)
			if !verdict.Gone {
				return verdict, err
			}
			return inventory.Absence(ctx, lookup, p.neutronCrossCheck(layout, kind, id))
		default:
			return inventory.Absence(ctx, lookup, nil)
		}
	})
}

// neutronCrossCheck looks for a port that depends on a resource, and for a sign that Neutron shows nothing at all.
func (p *Provisioner) neutronCrossCheck(layout state.Layout, kind, id string) inventory.CrossCheck {
	return func(ctx context.Context) (string, error) {
		ports, err := p.dependentPorts(ctx, layout, kind, id)
		if err != nil {
			return "", err
		}
		if len(ports) > 0 {
			return "Neutron still has port " + ports[0].ID + ", which uses it", nil
		}
		if layout.ExternalID == "" {
			return "", nil
		}

		networks, err := p.cloud.Networks(ctx)
		if err != nil || len(networks) > 0 {
			return "", err
		}
		return "Neutron lists no network at all, not even the external one", nil
	}
}

// dependentPorts returns the ports that could not exist without a resource.
func (p *Provisioner) dependentPorts(
	ctx context.Context, layout state.Layout, kind, id string,
) ([]openstack.Port, error) {
	switch kind {
	case kindNetwork:
		return p.cloud.PortsOn(ctx, id)
	case kindSubnet:
		ports, err := p.cloud.PortsOn(ctx, layout.NetworkID)
		return filter(ports, func(port openstack.Port) bool { return isOnSubnet(port, id) }), err
	case kindRouter:
		return p.cloud.PortsOfDevices(ctx, id)
	case kindSecurityGroup:
		return p.cloud.PortsInGroups(ctx, id)
	default:
		return nil, nil
	}
}
