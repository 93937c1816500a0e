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
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// ResolveClusterID returns the ID of a cluster whose state has lost it. given is the value of --cluster-id, or "", and
// secrets may be nil. A name is no proof, since a cluster in another store may have it too. So if no ID is given, a
// server must still carry the boot key that only this cluster's secrets yield.
func ResolveClusterID(
	ctx context.Context, cloud *openstack.Client, name, given string, secrets *state.Secrets,
) (string, error) {
	ids, servers, err := findClusters(ctx, cloud, name)
	if err != nil {
		return "", fmt.Errorf("look for cluster %s in the cloud: %w", name, err)
	}
	if ids[given] {
		return given, nil
	}
	if given == "" && secrets != nil {
		hasOurKey := func(s openstack.Server) bool {
			return ids[s.Metadata[metadataClusterID]] && s.Metadata[bootstrap.KeyItem] == secrets.Key(s.Name)
		}
		if server, found := find(servers, hasOurKey); found {
			return server.Metadata[metadataClusterID], nil
		}
	}

	project := cloud.Login().ProjectName
	if len(ids) == 0 {
		return "", fault.
			Errorf("project %s has nothing of a cluster named %s", project, name).
			WithFix("use the credentials and region that built it, or delete only its state with --unregister")
	}

	var candidates []string
	for _, id := range slices.Sorted(maps.Keys(ids)) {
		candidates = append(candidates, describeCluster(id, servers))
	}
	cause := "the state does not say the cluster's ID, and its name proves nothing"
	if given != "" {
		cause = fmt.Sprintf("--cluster-id is %q, which no cluster of that name has", given)
	}
	return "", fault.
		Errorf("%s. Project %s has these clusters named %s: %s", cause, project, name, strings.Join(candidates, "; ")).
		WithSetting("--cluster-id").
		WithFix("make sure which is yours, as by the name %s-ID in the arguments of its controller, "+
			"and give that ID with --cluster-id", name)
}

// findClusters returns the IDs of all clusters with a name, from the names of their networks and security groups, and
// the servers that may be theirs.
func findClusters(
	ctx context.Context, cloud *openstack.Client, name string,
) (ids map[string]bool, servers []openstack.Server, err error) {
	var networks []openstack.Network
	var groups []openstack.SecurityGroup
	listServers := func(ctx context.Context) ([]openstack.Server, error) {
		return cloud.ServersNamed(ctx, "^"+shortName(name)+"-", nil)
	}
	err = inParallel(
		func() error { return readInto(ctx, &networks, cloud.Networks) },
		func() error { return readInto(ctx, &groups, cloud.SecurityGroups) },
		func() error { return readInto(ctx, &servers, listServers) },
	)

	ids = map[string]bool{}
	withID := regexp.MustCompile("^" + regexp.QuoteMeta(name) + "-([0-9a-f]{12})(-control-plane|-nodes)?$")
	addID := func(resourceName string) {
		if match := withID.FindStringSubmatch(resourceName); match != nil {
			ids[match[1]] = true
		}
	}
	for _, network := range networks {
		addID(network.Name)
	}
	for _, group := range groups {
		addID(group.Name)
	}
	return ids, servers, err
}

func describeCluster(id string, servers []openstack.Server) string {
	own := filter(servers, func(s openstack.Server) bool { return s.Metadata[metadataClusterID] == id })
	if len(own) == 0 {
		return id + ", with no servers"
	}
	example := slices.MinFunc(own, func(a, b openstack.Server) int { return strings.Compare(a.Name, b.Name) })
	return fmt.Sprintf("%s, with %d servers such as %s (%s)", id, len(own), example.Name, example.ID)
}
