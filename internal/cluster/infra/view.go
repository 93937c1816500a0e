package infra

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// view is the cloud at one time, with a copy of the record that has been brought into line with it.
type view struct {
	*Provisioner
	record *state.Record

	networks     []openstack.Net
	subnets      []openstack.Subnet
	routers      []openstack.Router
	groups       []openstack.SecurityGroup
	floating     []openstack.FloatingIP
	ports        []openstack.Port // on the cluster's network
	balancers    []openstack.Balancer
	branches     []openstack.Branch // of the API's load balancer
	serverGroups []openstack.ServerGroup
	instances    []openstack.Server
	keypairs     []string
	credentials  []openstack.AppCredential

	// lost are the keys of resources that were there and are gone.
	lost []string
	// twins are further results of creates that were repeated, by key.
	twins map[string][]string
}

// together runs reads at once and reports every failure.
func together(reads ...func() error) error {
	return errors.Join(inventory.Each(reads, func(read func() error) error { return read() })...)
}

func (v *view) readAll(ctx context.Context, kinds ...string) error {
	return errors.Join(inventory.Each(kinds, func(kind string) error { return v.read(ctx, kind) })...)
}

// observe reads what the cluster may have.
func (p *Provisioner) observe(ctx context.Context) (*view, error) {
	v := &view{Provisioner: p, record: p.cluster.Record(), twins: map[string][]string{}}
	early := []string{kindNetwork, kindSubnet, kindRouter, kindGroup, kindServerGroup, kindKeypair, kindCredential, kindBalancer, kindServer}
	if err := v.readAll(ctx, early...); err != nil {
		return nil, err
	}
	if err := v.settleAll(ctx, early...); err != nil {
		return nil, err
	}
	layout := &v.record.Layout
	for key, id := range map[string]*string{kindNetwork: &layout.NetworkID, kindSubnet: &layout.SubnetID, kindRouter: &layout.RouterID} {
		if own := v.idOf(key); own != "" || slices.Contains(v.lost, key) {
			*id = own
		}
	}
	err := together(func() error { return v.readAll(ctx, kindPort, kindFloatingIP) }, func() error {
		b, found := v.balancer()
		if !found {
			return nil
		}
		return fetch(ctx, &v.branches, func(ctx context.Context) ([]openstack.Branch, error) { return v.lbaas(*layout).Branches(ctx, b) })
	})
	if err == nil {
		err = v.settleAll(ctx, kindPort, kindInterface)
	}
	if err == nil {
		err = v.settleAll(ctx, kindFloatingIP, kindRootVolume)
	}
	return v, err
}

func (v *view) read(ctx context.Context, kind string) error {
	switch layout := v.record.Layout; kind {
	case kindNetwork:
		return fetch(ctx, &v.networks, v.cloud.Networks)
	case kindSubnet:
		return fetch(ctx, &v.subnets, v.cloud.Subnets)
	case kindRouter:
		return fetch(ctx, &v.routers, v.cloud.Routers)
	case kindGroup:
		return fetch(ctx, &v.groups, v.cloud.SecurityGroups)
	case kindFloatingIP:
		return fetch(ctx, &v.floating, v.cloud.FloatingIPs)
	case kindPort, kindInterface:
		return fetch(ctx, &v.ports, func(ctx context.Context) ([]openstack.Port, error) { return v.cloud.PortsOn(ctx, layout.NetworkID) })
	}
	if !v.record.Has(kind) {
		return nil
	}
	switch kind {
	case kindServerGroup:
		return fetch(ctx, &v.serverGroups, v.cloud.ServerGroups)
	case kindBalancer:
		return fetch(ctx, &v.balancers, v.lbaas(v.record.Layout).Balancers)
	case kindServer:
		return fetch(ctx, &v.instances, v.listServers)
	case kindKeypair:
		return fetch(ctx, &v.keypairs, v.listKeypairs)
	default:
		return fetch(ctx, &v.credentials, func(ctx context.Context) ([]openstack.AppCredential, error) {
			return v.cloud.AppCredentialsNamed(ctx, v.mark)
		})
	}
}

func (p *Provisioner) listServers(ctx context.Context) ([]openstack.Server, error) {
	short, _, _ := strings.Cut(p.cluster.Name, ".") // letters, digits and '-': nothing that a pattern reads
	return p.cloud.ServersNamed(ctx, "^"+short+"-", func(s openstack.Server) bool { return s.Metadata[clusterItem] == p.id })
}

func (v *view) listKeypairs(ctx context.Context) (names []string, err error) {
	for _, key := range v.keys(kindKeypair) {
		if found, err := v.cloud.Exists(ctx, openstack.AllKeypairs(), v.nameOf(key)); err != nil {
			return nil, err
		} else if found {
			names = append(names, v.nameOf(key))
		}
	}
	return names, nil
}

// keys lists the record's keys of some kinds, without those that belong to another user.
func (v *view) keys(kinds ...string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.record.Resources)), func(key string) bool {
		kind, _ := kindOf(key)
		return !slices.Contains(kinds, kind) || v.otherUser(key) != ""
	})
}

// otherUser returns the owner of a keypair or an application credential, unless that is who is logged in.
func (p *Provisioner) otherUser(key string) string {
	kind, which := kindOf(key)
	if owner, _ := kindOf(which); (kind == kindKeypair || kind == kindCredential) && owner != p.cloud.Login().UserID {
		return owner
	}
	return ""
}

func (v *view) idOf(key string) string { return v.record.Resources[key].ID }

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
			return item{f.ID, f.Description == name || f.Description == "" && port != "" && f.PortID == port}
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

func noun(kind string) string { return strings.NewReplacer("-ip", " IP", "-", " ").Replace(kind) }

func first[T any](list []T, match func(T) bool) (found T, ok bool) {
	if i := slices.IndexFunc(list, match); i >= 0 {
		return list[i], true
	}
	return found, false
}

func (v *view) balancer() (openstack.Balancer, bool) {
	return first(v.balancers, func(b openstack.Balancer) bool { return b.ID == v.idOf(kindBalancer) })
}

func (v *view) server(machine string) (openstack.Server, bool) {
	return first(v.instances, func(s openstack.Server) bool { return s.ID == ServerID(v.record, machine) })
}

func (v *view) port(id string) (openstack.Port, bool) {
	return first(v.ports, func(p openstack.Port) bool { return p.ID == id })
}

func (v *view) subnet() (openstack.Subnet, bool) {
	return first(v.subnets, func(s openstack.Subnet) bool { return s.ID == v.record.Layout.SubnetID })
}

// frontMachine is the one that has the floating IP where there is no load balancer.
func frontMachine(record *state.Record) (state.Machine, bool) {
	return first(record.Machines, func(m state.Machine) bool { return m.Role == spec.ControlPlane && !m.Stage.Reached(state.Leaving) })
}
