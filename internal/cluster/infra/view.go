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

	networks      []openstack.Network
	subnets       []openstack.Subnet
	routers       []openstack.Router
	groups        []openstack.SecurityGroup
	floating      []openstack.FloatingIP
	ports         []openstack.Port // on the cluster's network
	loadBalancers []openstack.LoadBalancer
	branches      []openstack.ListenerTree // of the API's load balancer
	serverGroups  []openstack.ServerGroup
	instances     []openstack.Server
	keypairs      []string
	credentials   []openstack.AppCredential

	// loadBalancerService is where balancers was read, or "".
	loadBalancerService openstack.Service
	// portsNetworkID is where ports was read, or "" for the whole project.
	portsNetworkID string
	// built is set if the stored record has or had servers, so that its layout holds for good.
	built bool

	// lost are the keys of resources that were there and are proved gone.
	lost []string
	// twins are further results of creates that were repeated, by key.
	twins map[string][]string
	// recovered are the keys of resources that the stored record lacks, and joined the machines whose join it lacks.
	recovered, joined []string
	// lookalikes have the cluster's mark, but are not proved to be the cluster's.
	lookalikes []Change
	// problems keep any plan from running.
	problems []error

	// missing are the keys of recorded resources that their service denies, and doubts the answers that contradict
	// each other. A view that observe returns has neither.
	missing []string
	doubts  []error
}

func (p *Provisioner) newView() *view {
	record := p.cluster.Record()
	return &view{
		Provisioner: p, record: record, twins: map[string][]string{},
		loadBalancerService: openstack.Service(record.Layout.LoadBalancers),
		built:               record.Layout.SubnetID != "" && (record.Has(kindServer) || record.Initialised),
	}
}

// together runs reads at once and reports every failure.
func together(reads ...func() error) error {
	return errors.Join(inventory.Each(reads, func(read func() error) error { return read() })...)
}

func (v *view) readAll(ctx context.Context, kinds ...string) error {
	return errors.Join(inventory.Each(kinds, func(kind string) error { return v.read(ctx, kind) })...)
}

// projectPorts stands, among the kinds to read, for the ports of every network.
const projectPorts = "project's ports"

// read lists one kind of resource.
func (v *view) read(ctx context.Context, kind string) error {
	var err error
	switch kind {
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
		v.portsNetworkID = v.record.Layout.NetworkID
		return fetch(ctx, &v.ports, func(ctx context.Context) ([]openstack.Port, error) { return v.cloud.PortsOn(ctx, v.portsNetworkID) })
	case projectPorts:
		return fetch(ctx, &v.ports, v.cloud.ProjectPorts)
	case kindServer:
		return fetch(ctx, &v.instances, v.listServers)
	case kindServerGroup:
		err = fetch(ctx, &v.serverGroups, v.cloud.ServerGroups)
	case kindLoadBalancer:
		err = v.readLoadBalancers(ctx)
	case kindKeypair:
		err = fetch(ctx, &v.keypairs, v.cloud.KeypairNames)
	case kindCredential:
		err = fetch(ctx, &v.credentials, func(ctx context.Context) ([]openstack.AppCredential, error) {
			return v.cloud.AppCredentialsNamed(ctx, v.mark)
		})
	}

	// A cluster can do without these kinds, so a cloud may lack or forbid them.
	unavailable := openstack.Is(err, openstack.Denied) || openstack.Is(err, openstack.NotFound)
	if unavailable && !v.record.Has(kind) {
		return nil
	}
	return err
}

func (v *view) readLoadBalancers(ctx context.Context) (err error) {
	if v.loadBalancerService == "" {
		v.loadBalancerService, err = v.detectLoadBalancerService(ctx)
	}
	if err != nil || v.loadBalancerService == "" {
		return err
	}
	return fetch(ctx, &v.loadBalancers, v.cloud.LBaaS(v.loadBalancerService).LoadBalancers)
}

func (v *view) detectLoadBalancerService(ctx context.Context) (openstack.Service, error) {
	octavia, err := v.offers(ctx, openstack.Octavia)
	if err != nil || octavia {
		return openstack.Octavia, err
	}

	var extensions map[string]bool
	err = fetch(ctx, &extensions, v.cloud.NetworkExtensions)
	if extensions["lbaasv2"] {
		return openstack.Neutron, nil
	}
	return "", err
}

func (v *view) readBranches(ctx context.Context) error {
	loadBalancer, found := v.loadBalancer()
	if !found {
		return nil
	}
	err := fetch(ctx, &v.branches, func(ctx context.Context) ([]openstack.ListenerTree, error) {
		return v.lbaas(v.record.Layout).ListenerTrees(ctx, loadBalancer)
	})
	if err == nil && !complete(loadBalancer, v.branches) {
		v.doubts = append(v.doubts, fmt.Errorf("load balancer %s has a listener, pool or member that the cloud does not show: "+
			"run this command again, and tell the cloud's operator if it stays so", loadBalancer.ID))
	}
	return err
}

func (p *Provisioner) listServers(ctx context.Context) ([]openstack.Server, error) {
	short, _, _ := strings.Cut(p.cluster.Name, ".") // letters, digits and '-': nothing that a pattern reads
	return p.cloud.ServersNamed(ctx, "^"+short+"-", func(s openstack.Server) bool { return s.Metadata[clusterItem] == p.id })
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

func (v *view) loadBalancer() (openstack.LoadBalancer, bool) {
	return first(v.loadBalancers, func(b openstack.LoadBalancer) bool { return b.ID == v.idOf(kindLoadBalancer) })
}

func (v *view) server(machine string) (openstack.Server, bool) {
	id := ServerID(v.record, machine)
	return first(v.instances, func(s openstack.Server) bool { return s.ID == id })
}

func (v *view) port(id string) (openstack.Port, bool) {
	return first(v.ports, func(p openstack.Port) bool { return p.ID == id })
}

func (v *view) network() (openstack.Network, bool) {
	return first(v.networks, func(n openstack.Network) bool { return n.ID == v.record.Layout.NetworkID })
}

func (v *view) subnet() (openstack.Subnet, bool) {
	return first(v.subnets, func(s openstack.Subnet) bool { return s.ID == v.record.Layout.SubnetID })
}

// onControlPlane reports whether a machine's port is that of a control plane server.
func (v *view) onControlPlane(port openstack.Port) bool {
	return slices.Contains(port.SecurityGroups, v.idOf(controlPlaneGroup))
}

// frontMachine is the one that has the API's address where there is no load balancer.
func frontMachine(record *state.Record) (state.Machine, bool) {
	return first(record.Machines, func(m state.Machine) bool { return m.Role == spec.ControlPlane && !m.Stage.Reached(state.Leaving) })
}
