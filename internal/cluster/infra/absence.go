package infra

import (
	"context"
	"slices"

	"cleat/internal/cluster/state"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// absence applies the proof of absence to the resource with a key, with the best witness that its kind has.
func (p *Provisioner) absence(ctx context.Context, record *state.Record, key, id string) (verdict inventory.Verdict, err error) {
	layout := record.Layout
	kind, machine := kindOf(key)
	lookup := inventory.ByID(p.cloud, p.collection(kind, layout), id)

	err = fetch(ctx, &verdict, func(ctx context.Context) (inventory.Verdict, error) {
		switch kind {
		case kindServer:
			return inventory.ServerAbsence(ctx, p.cloud, id, record.Resources[keyOf(kindPort, machine)].ID)
		case kindLoadBalancer:
			return inventory.LoadBalancerAbsence(ctx, p.cloud, p.lbaas(layout), id, layout.FrontPortID)
		case kindNetwork, kindSubnet, kindRouter, kindGroup, kindInterface, kindPort, kindFloatingIP:
			denied, err := inventory.Absence(ctx, lookup, nil)
			if !denied.Gone {
				return denied, err
			}
			return inventory.Absence(ctx, lookup, p.neutronWitness(layout, kind, id))
		}
		return inventory.Absence(ctx, lookup, nil)
	})
	return verdict, err
}

// neutronWitness looks for a port that depends on a resource, and for a sign that Neutron denies everything.
func (p *Provisioner) neutronWitness(layout state.Layout, kind, id string) inventory.CrossCheck {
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
func (p *Provisioner) dependentPorts(ctx context.Context, layout state.Layout, kind, id string) ([]openstack.Port, error) {
	switch kind {
	case kindNetwork:
		return p.cloud.PortsOn(ctx, id)
	case kindSubnet:
		ports, err := p.cloud.PortsOn(ctx, layout.NetworkID)
		return slices.DeleteFunc(ports, func(port openstack.Port) bool { return !onSubnet(port, id) }), err
	case kindRouter:
		return p.cloud.PortsOfDevices(ctx, id)
	case kindGroup:
		return p.cloud.PortsInGroups(ctx, id)
	}
	return nil, nil
}
