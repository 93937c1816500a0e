package infra

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

type item struct {
	id string
	// marked is set if it looks like the result of creating the key in question.
	marked bool
}

func items[T any](list []T, describe func(T) item) []item {
	all := make([]item, len(list))
	for i, value := range list {
		all[i] = describe(value)
	}
	return all
}

func (v *view) items(key string) []item {
	kind, _ := kindOf(key)
	name, layout := v.nameOf(key), v.record.Layout
	switch kind {
	case kindNetwork:
		return items(v.networks, func(n openstack.Net) item { return item{n.ID, n.Name == name} })
	case kindSubnet:
		return items(v.subnets, func(s openstack.Subnet) item { return item{s.ID, s.Name == name} })
	case kindRouter:
		return items(v.routers, func(r openstack.Router) item { return item{r.ID, r.Name == name} })
	case kindGroup:
		return items(v.groups, func(g openstack.SecurityGroup) item { return item{g.ID, g.Name == name} })
	case kindServerGroup:
		return items(v.serverGroups, func(g openstack.ServerGroup) item { return item{g.ID, g.Name == name} })
	case kindKeypair:
		return items(v.keypairs, func(found string) item { return item{found, found == name} })
	case kindCredential:
		return items(v.credentials, func(c openstack.AppCredential) item { return item{c.ID, c.Name == name} })
	case kindBalancer:
		return items(v.balancers, func(b openstack.Balancer) item { return item{b.ID, b.Name == name} })
	case kindServer:
		return items(v.instances, func(s openstack.Server) item { return item{s.ID, s.Name == name} })
	case kindPort:
		return items(v.ports, func(p openstack.Port) item { return item{p.ID, p.Name == name} })
	case kindInterface:
		return items(v.ports, func(p openstack.Port) item { return item{p.ID, connects(p, layout.RouterID, layout.SubnetID)} })
	case kindFloatingIP: // where a description is refused, the port that the create named is the mark
		port := layout.FrontPortID
		return items(v.floating, func(f openstack.FloatingIP) item {
			supplied := f.Address.String() == layout.API.FloatingIP
			return item{f.ID, !supplied && (f.Description == name || f.Description == "" && port != "" && f.PortID == port)}
		})
	}
	return nil
}

func connects(port openstack.Port, routerID, subnetID string) bool {
	return routerID != "" && port.DeviceID == routerID && onSubnet(port, subnetID)
}

func onSubnet(port openstack.Port, subnetID string) bool {
	return slices.ContainsFunc(port.FixedIPs, func(f openstack.FixedIP) bool { return f.SubnetID == subnetID })
}

func (v *view) candidates(key string) (ids []string) {
	for _, found := range v.items(key) {
		if found.marked {
			ids = append(ids, found.id)
		}
	}
	slices.Sort(ids)
	return ids
}

func (v *view) settleAll(ctx context.Context, kinds ...string) error {
	for _, key := range v.keys(kinds...) {
		if err := v.settle(ctx, key); err != nil {
			return err
		}
	}
	return nil
}

// settle drops an ID that is gone, and takes up the result of a create that was not answered.
func (v *view) settle(ctx context.Context, key string) error {
	entry := v.record.Resources[key]
	if entry.ID != "" && !slices.ContainsFunc(v.items(key), func(found item) bool { return found.id == entry.ID }) {
		exists, err := v.confirm(ctx, key, entry.ID)
		if err != nil {
			return err
		}
		if !exists {
			entry.ID, entry.Rules = "", nil
			v.lost = append(v.lost, key)
		}
	}
	others := slices.DeleteFunc(v.candidates(key), func(id string) bool { return id == entry.ID })
	if entry.ID == "" && entry.Unanswered > 0 && len(others) > 0 {
		entry.ID, entry.Unanswered, entry.Before, others = others[0], entry.Unanswered-1, nil, others[1:]
	}
	if kind, _ := kindOf(key); entry.Unanswered > 0 && len(others) > 0 && kind != kindInterface {
		v.twins[key] = others
	}
	v.record.Edit(key, func(r *state.Resource) { *r = entry })
	return nil
}

// confirm asks for a resource that a list left out, since only the service's own "not found" means gone.
func (v *view) confirm(ctx context.Context, key, id string) (exists bool, err error) {
	kind, _ := kindOf(key)
	switch kind {
	case kindServer: // it may be renamed, or soft-deleted
		var found map[string]openstack.Server
		err = fetch(ctx, &found, func(ctx context.Context) (map[string]openstack.Server, error) {
			return v.readServers(ctx, []string{id})
		})
		v.instances = slices.AppendSeq(v.instances, maps.Values(found))
		return len(found) > 0, err
	case kindBalancer:
		var found *openstack.Balancer
		err = fetch(ctx, &found, func(ctx context.Context) (*openstack.Balancer, error) {
			return v.lbaas(v.record.Layout).Balancer(ctx, id)
		})
		if found != nil {
			v.balancers = append(v.balancers, *found)
		}
		return found != nil, err
	}
	err = fetch(ctx, &exists, func(ctx context.Context) (bool, error) {
		return v.cloud.Exists(ctx, v.collection(kind, v.record.Layout), id)
	})
	if exists && kind != kindRootVolume {
		return true, fmt.Errorf("%s %s exists, but the cloud's list leaves it out: run this command again, and tell the cloud's operator if it stays so", noun(kind), id)
	}
	return exists, err
}
