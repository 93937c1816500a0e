package holdings

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"cleat/internal/fault"
	"cleat/internal/openstack"
	"cleat/internal/orphan"
)

const (
	serversPerPage = 1000
	// clusterItem is the item of a server's metadata in which the provisioner stores the cluster's ID.
	clusterItem = "cleat.v1.cluster"
)

var errOtherProject = errors.New("none of the cluster's Nodes has its server in the project")

func (h *Holdings) serverSource() source {
	return source{kinds: []orphan.Kind{orphan.Server}, read: h.readServers}
}

// readServers lists the servers of the Nodes. They also show that the kubeconfig and the credential are for the same
// cluster: with those of two clusters, all that the second owns would look orphaned.
func (h *Holdings) readServers(ctx context.Context) (*part, error) {
	cloud := h.options.Cloud
	var servers []openstack.Server
	err := cloud.ServerPages(ctx, serversPerPage, func(page []openstack.Server) bool {
		servers = append(servers, page...)
		return true
	})
	if err != nil {
		return nil, err
	}

	found := &part{}
	flavors := h.readFlavors(ctx, found)
	nodes := h.nodesByServer()
	unlisted := maps.Clone(nodes)
	anyLive := false
	for _, server := range servers {
		size, takes := sizeOf(server, flavors)
		if node, isNode := nodes[server.ID]; isNode {
			delete(unlisted, server.ID)
			anyLive = anyLive || node.Live
			found.resources = append(found.resources, Resource{
				Kind: orphan.Server, ID: server.ID, Name: server.Name, Detail: size + server.Status,
				Serves: []string{"Node " + node.Name}, takes: takes,
			})
		} else if id := h.identity.provisionedID(); id != "" && server.Metadata[clusterItem] == id {
			found.orphans = append(found.orphans, candidate{Orphan: serverWithoutNode(server), takes: takes})
		}
	}

	unlistedIDs := slices.Sorted(maps.Keys(unlisted))
	if len(nodes) > 0 && len(unlisted) == len(nodes) {
		return nil, h.explainNoServer(ctx, unlistedIDs[0], unlisted[unlistedIDs[0]].Name)
	}
	for _, id := range unlistedIDs {
		found.warnings = append(found.warnings, fmt.Sprintf("Nova does not list server %s of Node %s", id, nodes[id].Name))
	}
	if !anyLive {
		found.doubts.All = "no Node with a server in this project is Ready, " +
			"so nothing shows that this is the running cluster and not a copy of it"
	}
	return found, nil
}

func serverWithoutNode(server openstack.Server) orphan.Orphan {
	return orphan.Orphan{
		Kind: orphan.Server, ID: server.ID, Name: server.Name, Proof: orphan.ByID,
		Why:      "it has the cluster's ID, and no Node",
		Obstacle: `only "cleat update cluster" and "cleat delete cluster" delete servers`,
	}
}

// explainNoServer tells a wrong project from a list that is wrongly empty.
func (h *Holdings) explainNoServer(ctx context.Context, serverID, nodeName string) error {
	cloud := h.options.Cloud
	server, err := cloud.Server(ctx, serverID)
	switch {
	case err == nil && server.ProjectID == cloud.ProjectID():
		return fmt.Errorf("the list of servers lacks %s, which Nova has", serverID)
	case err != nil && !openstack.Is(err, openstack.NotFound) && !openstack.Is(err, openstack.Denied):
		return err
	}
	return fault.Errorf("%w %s, such as Node %s with the server %s",
		errOtherProject, cloud.ProjectID(), nodeName, serverID).
		WithFix("use the kubeconfig and the cloud configuration of the same cluster, and check its region")
}

// readFlavors returns them by ID. Without them only the sizes of the servers are unknown.
func (h *Holdings) readFlavors(ctx context.Context, found *part) map[string]openstack.FlavorDetail {
	list, err := h.options.Cloud.Flavors(ctx)
	if err != nil {
		found.warnings = append(found.warnings, "the sizes of the servers are unknown: "+err.Error())
	}
	flavors := map[string]openstack.FlavorDetail{}
	for _, flavor := range list {
		flavors[flavor.ID] = flavor
	}
	return flavors
}

// sizeOf gives the start of a server's Detail, and what the server takes of the quotas.
func sizeOf(server openstack.Server, flavors map[string]openstack.FlavorDetail) (string, amounts) {
	flavor, known := flavors[server.Flavor.ID]
	if !known { // the flavor was deleted, or is no longer offered to the project
		return "", amounts{quotaServers: 1, quotaCores: unknownAmount, quotaMemory: unknownAmount}
	}
	return flavor.Name + ", ", amounts{quotaServers: 1, quotaCores: int64(flavor.VCPUs), quotaMemory: int64(flavor.RAMMB)}
}
