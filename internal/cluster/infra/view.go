package infra

import (
	"context"
	"errors"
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
