package infra

import (
	"context"
	"errors"
	"maps"
	"slices"

	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// allProjectPorts stands, among the kinds to list, for the ports of every network. kindPort stands for those of the
// cluster's network.
const allProjectPorts = "project's ports"

// list reads the resources of some kinds into the observation, in parallel.
func (o *observation) list(ctx context.Context, kinds ...string) error {
	errs := inventory.Each(kinds, func(kind string) error { return o.listKind(ctx, kind) })
	return errors.Join(errs...)
}

func (o *observation) listKind(ctx context.Context, kind string) error {
	cloud := o.provisioner.cloud
	switch kind {
	case kindNetwork:
		return readInto(ctx, &o.networks, cloud.Networks)
	case kindSubnet:
		return readInto(ctx, &o.subnets, cloud.Subnets)
	case kindRouter:
		return readInto(ctx, &o.routers, cloud.Routers)
	case kindSecurityGroup:
		return readInto(ctx, &o.securityGroups, cloud.SecurityGroups)
	case kindFloatingIP:
		return readInto(ctx, &o.floatingIPs, cloud.FloatingIPs)
	case kindPort, kindRouterInterface:
		o.portsNetworkID = o.record.Layout.NetworkID
		return readInto(ctx, &o.ports, func(ctx context.Context) ([]openstack.Port, error) {
			return cloud.PortsOn(ctx, o.portsNetworkID)
		})
	case allProjectPorts:
		return readInto(ctx, &o.ports, cloud.ProjectPorts)
	case kindServer:
		return readInto(ctx, &o.servers, o.provisioner.listServers)
	default:
		return o.listOptionalKind(ctx, kind)
	}
}

// listOptionalKind lists a kind that a cluster can do without. A cloud may lack or forbid it, as long as the record has
// no resource of that kind.
func (o *observation) listOptionalKind(ctx context.Context, kind string) error {
	cloud := o.provisioner.cloud
	var err error
	switch kind {
	case kindServerGroup:
		err = readInto(ctx, &o.serverGroups, cloud.ServerGroups)
	case kindLoadBalancer:
		err = o.listLoadBalancers(ctx)
	case kindKeypair:
		err = readInto(ctx, &o.keypairs, cloud.KeypairNames)
	case kindCredential:
		err = readInto(ctx, &o.credentials, func(ctx context.Context) ([]openstack.AppCredential, error) {
			return cloud.AppCredentialsNamed(ctx, o.provisioner.mark)
		})
	}

	unavailable := openstack.Is(err, openstack.Denied) || openstack.Is(err, openstack.NotFound)
	if unavailable && !o.record.Has(kind) {
		return nil
	}
	return err
}

func (o *observation) listLoadBalancers(ctx context.Context) (err error) {
	if o.loadBalancerService == "" {
		o.loadBalancerService, err = o.provisioner.detectLoadBalancerService(ctx)
	}
	if err != nil || o.loadBalancerService == "" {
		return err
	}
	return readInto(ctx, &o.loadBalancers, o.provisioner.cloud.LBaaS(o.loadBalancerService).LoadBalancers)
}

// detectLoadBalancerService returns Octavia, Neutron for LBaaS v2, or "" if the cloud has neither.
func (p *Provisioner) detectLoadBalancerService(ctx context.Context) (openstack.Service, error) {
	hasOctavia, err := p.hasService(ctx, openstack.Octavia)
	if err != nil || hasOctavia {
		return openstack.Octavia, err
	}

	extensions, err := retryRead(ctx, p.cloud.NetworkExtensions)
	if extensions["lbaasv2"] {
		return openstack.Neutron, nil
	}
	return "", err
}

// listListeners reads the listeners, pools and members of the API's load balancer.
func (o *observation) listListeners(ctx context.Context) error {
	loadBalancer, found := o.apiLoadBalancer()
	if !found {
		return nil
	}
	err := readInto(ctx, &o.listeners, func(ctx context.Context) ([]openstack.ListenerTree, error) {
		return o.provisioner.lbaas(o.record.Layout).ListenerTrees(ctx, loadBalancer)
	})
	if err != nil {
		return err
	}

	if !showsAllChildren(loadBalancer, o.listeners) {
		o.contradictions = append(o.contradictions, fault.
			Errorf("load balancer %s has a listener, pool or member that the cloud does not show", loadBalancer.ID).
			WithFix(fixRunAgain))
	}
	return nil
}

// listServersWithPorts reads all that is needed to tell whose a server is.
func (o *observation) listServersWithPorts(ctx context.Context) error {
	if err := o.list(ctx, kindServer, kindPort); err != nil {
		return err
	}
	return o.readUnlistedPortOwners(ctx)
}

// readUnlistedPortOwners reads the unrecorded servers on the cluster's ports that Nova's list leaves out.
func (o *observation) readUnlistedPortOwners(ctx context.Context) error {
	for _, port := range o.ports {
		machine, hasMark := o.provisioner.machineInPortName(port)
		key := keyOf(kindServer, machine)
		if !hasMark || port.DeviceID == "" || port.DeviceID == o.idOf(key) || o.isListed(key, port.DeviceID) {
			continue
		}
		if _, err := o.readByID(ctx, key, port.DeviceID); err != nil {
			return err
		}
	}
	return nil
}

// readByID asks once whether a resource exists. It adds a server or the recorded load balancer to the observation's
// list: Nova's list rightly leaves out servers that are renamed or soft-deleted.
func (o *observation) readByID(ctx context.Context, key, id string) (exists bool, err error) {
	p := o.provisioner
	switch kind := kindOf(key); kind {
	case kindServer:
		found, err := retryRead(ctx, func(ctx context.Context) (map[string]openstack.Server, error) {
			return p.readServers(ctx, []string{id})
		})
		o.servers = slices.AppendSeq(o.servers, maps.Values(found))
		return len(found) > 0, err
	case kindLoadBalancer:
		found, err := retryRead(ctx, func(ctx context.Context) (*openstack.LoadBalancer, error) {
			return p.cloud.LBaaS(o.loadBalancerService).LoadBalancer(ctx, id)
		})
		if found != nil && id == o.idOf(key) {
			o.loadBalancers = append(o.loadBalancers, *found)
		}
		return found != nil, err
	default:
		return retryRead(ctx, func(ctx context.Context) (bool, error) {
			return p.cloud.Exists(ctx, p.collection(kind, o.record.Layout), id)
		})
	}
}

// listServers returns the servers whose names and metadata look like those of the cluster's.
func (p *Provisioner) listServers(ctx context.Context) ([]openstack.Server, error) {
	hasClusterID := func(s openstack.Server) bool { return s.Metadata[metadataClusterID] == p.clusterID }
	return p.cloud.ServersNamed(ctx, "^"+shortName(p.cluster.Name)+"-", hasClusterID)
}

// readServers returns servers by their IDs. It leaves out only those that Nova, asked by ID, says are gone.
func (p *Provisioner) readServers(ctx context.Context, ids []string) (map[string]openstack.Server, error) {
	found := map[string]openstack.Server{}
	if len(ids) > 1 {
		listed, err := p.listServers(ctx)
		if err != nil {
			return nil, err
		}
		for _, server := range listed {
			found[server.ID] = server
		}
	}

	type result struct {
		server openstack.Server
		err    error
	}
	unlisted := filter(ids, func(id string) bool { return found[id].ID == "" })
	results := inventory.Each(unlisted, func(id string) result {
		server, err := p.cloud.Server(ctx, id)
		return result{server: server, err: err}
	})

	var errs []error
	for _, r := range results {
		if !openstack.Is(r.err, openstack.NotFound) {
			errs = append(errs, r.err)
		}
		if r.server.ID != "" && r.server.Status != "DELETED" {
			found[r.server.ID] = r.server
		}
	}
	return found, errors.Join(errs...)
}
