package holdings

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/checkup"
	"cleat/internal/firewall"
	"cleat/internal/lb"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/openstack"
	"cleat/internal/orphan"
)

func (h *Holdings) loadBalancerSource() source {
	kinds := []orphan.Kind{
		orphan.LoadBalancer, orphan.Listener, orphan.FloatingIP, orphan.SecurityGroup, orphan.Secret, orphan.Port,
	}
	return source{kinds: kinds, read: h.readLoadBalancers}
}

// readLoadBalancers reads what the Services, Gateways and Ingresses have, and what the Nodes have in Neutron.
func (h *Holdings) readLoadBalancers(ctx context.Context) (*part, error) {
	survey, err := h.loadBalancers.Survey(ctx, h.listLoadBalancerObjects)
	if err != nil {
		return nil, err
	}

	found := &part{doubts: survey.Doubts}
	if _, err := h.options.Cloud.Endpoint(ctx, openstack.Octavia); err != nil {
		found.addGap(err, orphan.LoadBalancer, orphan.Listener)
	}
	if survey.GroupsErr != nil {
		found.addGap(survey.GroupsErr, orphan.SecurityGroup)
	}
	if survey.SecretsErr != nil {
		found.addGap(survey.SecretsErr, orphan.Secret)
	}

	all := resourcesIn(survey.Project)
	takes := map[string]amounts{}
	for _, resource := range all {
		takes[resource.ID] = resource.takes
		for _, user := range survey.Leftovers.Users[resource.ID] {
			resource.Serves = append(resource.Serves, user.String())
		}
		if len(resource.Serves) > 0 {
			found.resources = append(found.resources, resource)
		}
	}
	addNodePorts(found, survey)

	for _, o := range survey.Orphans {
		c := candidate{
			Orphan:  o.Orphan,
			takes:   takes[o.ID],
			confirm: func(ctx context.Context) error { return h.confirmOwners(ctx, o.Owners, survey.Objects) },
			remove:  func(ctx context.Context) error { return h.loadBalancers.Prune(ctx, survey, o) },
		}
		switch o.Kind {
		case orphan.Port:
			c.takes = amounts{quotaPorts: 1}
		case orphan.Listener: // its load balancer counts it already
			c.unit = o.LoadBalancerID + "/" + o.Owners[0].Key()
		}
		found.orphans = append(found.orphans, c)
	}
	return found, nil
}

func (h *Holdings) listLoadBalancerObjects(ctx context.Context) (lb.Objects, error) {
	services, err := h.listServices(ctx)
	if err != nil {
		return lb.Objects{}, err
	}

	objects := lb.Objects{
		NodePorts: map[int]model.Owner{},
		Directory: lbservice.DirectoryOf(services, h.options.Wanted),
		Nodes:     h.nodesByServer(),
		Members:   lbservice.NewNodes(h.nodes),
	}
	for _, service := range services {
		objects.All = append(objects.All, lbservice.OwnerOf(service))
		if h.options.Wanted(service) || h.options.Unwanted(service) {
			objects.Wanted = append(objects.Wanted, lbservice.Read(service, h.options.Config).Model)
		}
		for _, port := range nodePortsOf(service) {
			objects.NodePorts[port] = lbservice.OwnerOf(service)
		}
	}
	err = h.addRouted(ctx, &objects)
	return objects, err
}

func nodePortsOf(service *corev1.Service) []int {
	ports := []int{int(service.Spec.HealthCheckNodePort)}
	for _, port := range service.Spec.Ports {
		ports = append(ports, int(port.NodePort))
	}
	return slices.DeleteFunc(ports, func(port int) bool { return port == 0 })
}

// resourcesIn describes all load balancers, floating IPs, groups and secrets of a project, without what they serve.
func resourcesIn(project owner.Project) []Resource {
	var all []Resource
	for _, b := range project.LoadBalancers {
		all = append(all, Resource{
			Kind: orphan.LoadBalancer, ID: b.ID, Name: b.Name,
			Detail: fmt.Sprintf("%s, %s, %s", b.Address, checkup.Count(len(b.Listeners), "listener"), b.Status),
			takes: amounts{
				quotaLoadBalancers: 1, quotaPorts: 1, quotaListeners: int64(len(b.Listeners)), quotaPools: int64(len(b.Pools)),
			},
		})
	}
	for _, address := range project.FloatingIPs {
		all = append(all, floatingIPResource(address))
	}
	for _, group := range project.Groups {
		all = append(all, groupResource(group))
	}
	for _, secret := range project.Secrets {
		all = append(all, Resource{Kind: orphan.Secret, ID: secret.ID(), Name: secret.Name})
	}
	return all
}

func floatingIPResource(address openstack.FloatingIP) Resource {
	resource := Resource{
		Kind: orphan.FloatingIP, ID: address.ID, Name: address.Address.String(), takes: amounts{quotaFloatingIPs: 1},
	}
	if owner.AllocationOf(address).Kept {
		resource.Detail = "kept"
	}
	return resource
}

func groupResource(group openstack.SecurityGroup) Resource {
	return Resource{
		Kind: orphan.SecurityGroup, ID: group.ID, Name: group.Name, Detail: checkup.Count(len(group.Rules), "rule"),
		takes: amounts{quotaGroups: 1, quotaRules: int64(len(group.Rules))},
	}
}

// addNodePorts adds the ports of the Nodes with their floating IPs, and the security group that admits routed pods.
func addNodePorts(found *part, survey *lb.Survey) {
	nodeOfPort := map[string][]string{}
	onNodes := map[string]bool{}
	for _, port := range survey.Ports {
		node, isNodes := survey.Nodes[port.DeviceID]
		if !isNodes {
			continue
		}
		nodeOfPort[port.ID] = []string{"Node " + node.Name}
		for _, id := range port.SecurityGroups {
			onNodes[id] = true
		}
		found.resources = append(found.resources, Resource{
			Kind: orphan.Port, ID: port.ID, Name: port.Name, Detail: addressesOf(port),
			Serves: nodeOfPort[port.ID], takes: amounts{quotaPorts: 1},
		})
	}
	if len(nodeOfPort) == 0 {
		found.doubts.Add(orphan.Doubts{All: "Neutron lists no port of any Node, so it cannot show what is in use"})
	}

	for _, address := range survey.Project.FloatingIPs {
		if nodeOfPort[address.PortID] != nil {
			resource := floatingIPResource(address)
			resource.Serves = nodeOfPort[address.PortID]
			found.resources = append(found.resources, resource)
		}
	}
	for _, group := range survey.Project.Groups {
		if onNodes[group.ID] && strings.HasSuffix(group.Description, firewall.PodGroupMark) {
			resource := groupResource(group)
			resource.Serves = []string{"the routed pods"}
			found.resources = append(found.resources, resource)
		}
	}
}

func addressesOf(port openstack.Port) string {
	var addresses []string
	for _, fixed := range port.FixedIPs {
		addresses = append(addresses, fixed.Address.String())
	}
	return strings.Join(addresses, ", ")
}
