package cluster

import (
	"context"
	"fmt"
	"time"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

const (
	// statusGone stands for Nova's status of a server that is proved to be gone.
	statusGone  = "DELETED"
	statusError = "ERROR"
	// statusMaxAge keeps a wait for the cluster, which looks each second, from asking Nova as often.
	statusMaxAge = 10 * time.Second
)

// serverStatuses returns Nova's status of each machine's server, by the machine's name. The status is empty for a
// server that Nova does not show, but that is not proved to be gone.
func (r *Run) serverStatuses(ctx context.Context) (map[string]string, error) {
	if time.Since(r.statusesRead) < statusMaxAge {
		return r.statuses, nil
	}

	cloud, err := r.loginToOwnProject(ctx)
	if err != nil {
		return nil, err
	}
	listed, err := r.listServers(ctx, cloud)
	if err != nil {
		return nil, err
	}

	record := r.cluster.Record()
	statuses := map[string]string{}
	for _, m := range record.Machines {
		id := infra.ServerID(record, m.Name)
		status := listed[id].Status
		if status == "" && id != "" {
			status, err = unlistedStatus(ctx, cloud, id)
		}
		if err != nil {
			return nil, err
		}
		statuses[m.Name] = status
	}
	r.statuses, r.statusesRead = statuses, time.Now()
	return statuses, nil
}

// loginToOwnProject fails for a login to another project, where all that the cluster has would seem to be gone.
func (r *Run) loginToOwnProject(ctx context.Context) (*openstack.Client, error) {
	cloud, err := r.login(ctx)
	if err != nil {
		return nil, err
	}
	if own := r.cluster.Record().ProjectID; cloud.ProjectID() != own {
		return nil, fmt.Errorf("the cluster is in project %s, but this login is for project %s", own, cloud.ProjectID())
	}
	return cloud, nil
}

// listServers returns the servers that are named like the cluster's, by their IDs.
func (r *Run) listServers(ctx context.Context, cloud *openstack.Client) (map[string]openstack.Server, error) {
	namePattern := "^" + r.cluster.Spec.ShortName() + "-"
	servers, err := cloud.ServersNamed(ctx, namePattern, func(openstack.Server) bool { return true })
	listed := map[string]openstack.Server{}
	for _, server := range servers {
		listed[server.ID] = server
	}
	return listed, err
}

// unlistedStatus asks for a server that the list has left out, as it does with one that was renamed or deleted.
func unlistedStatus(ctx context.Context, cloud *openstack.Client, id string) (string, error) {
	server, err := cloud.Server(ctx, id)
	if !openstack.Is(err, openstack.NotFound) {
		return server.Status, err
	}
	verdict, err := inventory.NodeServerAbsence(ctx, cloud, id)
	if verdict.Gone {
		return statusGone, nil
	}
	return "", err
}

// checkRunning says why a server with this status does not run, and what to do. It returns nil if the server may run,
// as one in ERROR does after a failed migration.
func checkRunning(name, id, status string) error {
	notRunning := fault.Errorf("server %s is %s", name, status)

	var verb string
	switch status {
	case statusGone, "SOFT_DELETED":
		return notRunning.WithFix("%s, which replaces it", runUpdate)
	case "SHUTOFF":
		verb = "start"
	case "PAUSED":
		verb = "unpause"
	case "SUSPENDED":
		verb = "resume"
	case "SHELVED", "SHELVED_OFFLOADED":
		verb = "unshelve"
	case "RESCUE":
		verb = "unrescue"
	default:
		return nil
	}
	return notRunning.WithFix(`run "openstack server %s %s"`, verb, id)
}

// stoppedServers returns a problem for each server that is to stay and does not run.
func stoppedServers(record *state.Record, statuses map[string]string) (problems spec.Problems) {
	for _, m := range record.Machines {
		if !m.Stage.Reached(state.Leaving) {
			problems.Add(checkRunning(m.Name, infra.ServerID(record, m.Name), statuses[m.Name]))
		}
	}
	return problems
}

// checkServersRun stands in for the validation in a run that keeps away from the Kubernetes API.
func (r *Run) checkServersRun(ctx context.Context) error {
	statuses, err := r.serverStatuses(ctx)
	if err != nil {
		return fmt.Errorf("read the servers: %w", err)
	}

	record := r.cluster.Record()
	problems := stoppedServers(record, statuses)
	for _, m := range record.Machines {
		if statuses[m.Name] == statusError && !m.Stage.Reached(state.Leaving) {
			problems.Addf("server %s is in ERROR: \"cleat rolling-update cluster\" replaces it", m.Name)
		}
	}
	return problems.Err()
}
