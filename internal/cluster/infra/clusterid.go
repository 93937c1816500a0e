package infra

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

// ResolveClusterID returns the ID of a cluster whose state no longer says it. given is the user's word, or "", and
// secrets may be nil. A name is no proof, since a cluster in another store may have it too: without the user's word, a
// server must still carry the key that only this cluster's secrets give.
func ResolveClusterID(ctx context.Context, cloud *openstack.Client, name, given string, secrets *state.Secrets) (string, error) {
	found, servers, err := findClusters(ctx, cloud, name)
	if err != nil {
		return "", fmt.Errorf("look for cluster %s in the cloud: %w", name, err)
	}
	if found[given] {
		return given, nil
	}
	for _, server := range servers {
		id := server.Metadata[clusterItem]
		if given == "" && secrets != nil && found[id] && server.Metadata[bootstrap.KeyItem] == secrets.Key(server.Name) {
			return id, nil
		}
	}

	project := cloud.Login().ProjectName
	if len(found) == 0 {
		return "", fmt.Errorf("project %s has nothing of a cluster named %s: use the credentials and region that built it, "+
			"or delete only its state with --unregister", project, name)
	}
	var candidates []string
	for _, id := range slices.Sorted(maps.Keys(found)) {
		candidates = append(candidates, describeCluster(id, servers))
	}
	cause := "the state does not say the cluster's ID, and its name proves nothing"
	if given != "" {
		cause = fmt.Sprintf("--cluster-id is %q, which no cluster of that name has", given)
	}
	return "", fmt.Errorf("%s. Project %s has these clusters named %s: %s. Make sure which is yours, as by the name %s-ID in "+
		"the arguments of its controller, and give that ID with --cluster-id", cause, project, name, strings.Join(candidates, "; "), name)
}

// findClusters returns the IDs in the names of the resources of all clusters with a name, and the servers that may be theirs.
func findClusters(ctx context.Context, cloud *openstack.Client, name string) (ids map[string]bool, servers []openstack.Server, err error) {
	var networks []openstack.Network
	var groups []openstack.SecurityGroup
	short, _, _ := strings.Cut(name, ".")
	err = together(
		func() error { return fetch(ctx, &networks, cloud.Networks) },
		func() error { return fetch(ctx, &groups, cloud.SecurityGroups) },
		func() error {
			return fetch(ctx, &servers, func(ctx context.Context) ([]openstack.Server, error) {
				return cloud.ServersNamed(ctx, "^"+short+"-", nil)
			})
		},
	)

	ids = map[string]bool{}
	marked := regexp.MustCompile("^" + regexp.QuoteMeta(name) + "-([0-9a-f]{12})(-control-plane|-nodes)?$")
	note := func(resourceName string) {
		if match := marked.FindStringSubmatch(resourceName); match != nil {
			ids[match[1]] = true
		}
	}
	for _, network := range networks {
		note(network.Name)
	}
	for _, group := range groups {
		note(group.Name)
	}
	return ids, servers, err
}

func describeCluster(id string, servers []openstack.Server) string {
	own := slices.DeleteFunc(slices.Clone(servers), func(s openstack.Server) bool { return s.Metadata[clusterItem] != id })
	if len(own) == 0 {
		return id + ", with no servers"
	}
	example := slices.MinFunc(own, func(a, b openstack.Server) int { return strings.Compare(a.Name, b.Name) })
	return fmt.Sprintf("%s, with %d servers such as %s (%s)", id, len(own), example.Name, example.ID)
}
