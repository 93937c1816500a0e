package holdings

import (
	"context"
	"errors"
	"strings"

	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
	"cleat/internal/orphan"
)

// The kinds that only a provisioned cluster has. None of them is ever an orphan.
const (
	kindNetwork     orphan.Kind = "network"
	kindSubnet      orphan.Kind = "subnet"
	kindRouter      orphan.Kind = "router"
	kindServerGroup orphan.Kind = "server group"
)

func (h *Holdings) provisionedSource() source {
	kinds := []orphan.Kind{
		kindNetwork, kindSubnet, kindRouter, kindServerGroup, orphan.LoadBalancer, orphan.FloatingIP, orphan.SecurityGroup,
	}
	return source{kinds: kinds, read: h.readProvisioned}
}

// readProvisioned lists what "cleat update cluster" has built for the cluster itself. It goes by the names, which hold
// the cluster's random ID. That is enough for a list, and only the provisioner's state may say what to delete.
func (h *Holdings) readProvisioned(ctx context.Context) (*part, error) {
	found := &part{}
	if h.identity.provisionedID() == "" {
		return found, nil
	}

	mark := h.identity.name
	all, err := h.listInfrastructure(ctx)
	if err != nil {
		return nil, err
	}
	for _, resource := range all {
		if resource.Name == mark || strings.HasPrefix(resource.Name, mark+"-") {
			resource.Serves = []string{"the cluster itself"}
			found.resources = append(found.resources, resource)
		}
	}

	api, err := h.listAPIResources(ctx, mark+"-api")
	for _, resource := range api {
		resource.Serves = []string{"the Kubernetes API"}
		found.resources = append(found.resources, resource)
	}
	return found, err
}

// listInfrastructure returns the networks, subnets, routers, security groups and server groups that the project sees.
func (h *Holdings) listInfrastructure(ctx context.Context) ([]Resource, error) {
	cloud := h.options.Cloud
	networks, networksErr := cloud.Networks(ctx)
	subnets, subnetsErr := cloud.Subnets(ctx)
	routers, routersErr := cloud.Routers(ctx)
	groups, groupsErr := cloud.SecurityGroups(ctx)
	serverGroups, serverGroupsErr := cloud.ServerGroups(ctx)
	if err := errors.Join(networksErr, subnetsErr, routersErr, groupsErr, serverGroupsErr); err != nil {
		return nil, err
	}

	all := resourcesIn(owner.Project{Groups: groups})
	for _, network := range networks {
		all = append(all, Resource{Kind: kindNetwork, ID: network.ID, Name: network.Name})
	}
	for _, subnet := range subnets {
		all = append(all, Resource{Kind: kindSubnet, ID: subnet.ID, Name: subnet.Name, Detail: subnet.CIDR.String()})
	}
	for _, router := range routers {
		all = append(all, Resource{Kind: kindRouter, ID: router.ID, Name: router.Name})
	}
	for _, group := range serverGroups {
		all = append(all, Resource{Kind: kindServerGroup, ID: group.ID, Name: group.Name})
	}
	return all, nil
}

// listAPIResources returns the load balancer that has a name, and the floating IP that is on it or has that name in its
// description.
func (h *Holdings) listAPIResources(ctx context.Context, name string) ([]Resource, error) {
	loadBalancers, err := h.listAnyLoadBalancers(ctx)
	if err != nil {
		return nil, err
	}
	addresses, err := h.options.Cloud.FloatingIPs(ctx)
	if err != nil {
		return nil, err
	}

	var api owner.Project
	apiPorts := map[string]bool{}
	for _, b := range loadBalancers {
		if b.Name == name {
			api.LoadBalancers = append(api.LoadBalancers, b)
			apiPorts[b.FloatingPortID()] = true
		}
	}
	for _, address := range addresses {
		if apiPorts[address.PortID] || strings.Contains(address.Description, name) {
			api.FloatingIPs = append(api.FloatingIPs, address)
		}
	}
	return resourcesIn(api), nil
}

// listAnyLoadBalancers asks Neutron's own extension where the cloud has no Octavia, as the provisioner does.
func (h *Holdings) listAnyLoadBalancers(ctx context.Context) ([]openstack.LoadBalancer, error) {
	cloud := h.options.Cloud
	loadBalancers, err := cloud.LoadBalancers(ctx)
	if !errors.Is(err, openstack.ErrNoService) {
		return loadBalancers, err
	}

	extensions, err := cloud.NetworkExtensions(ctx)
	if err != nil || !extensions["lbaasv2"] {
		return nil, err
	}
	return cloud.LBaaS(openstack.Neutron).LoadBalancers(ctx)
}
