// Package infra builds and deletes a cluster's cloud resources. It never needs the cluster's Kubernetes API.
//
// Every run has three phases:
//
//  1. Observe (observe.go). It lists the project's resources and matches them with the record in state.json. A resource
//     leaves the record only on proof that it is gone (absence.go). One that the record lacks enters it only on proof
//     that it is the cluster's (ownership.go).
//  2. Plan, without writing (build.go for create and update, teardown_plan.go for delete). A plan is a list of steps
//     that name what they need. Package machineset decides which servers there are to be.
//  3. Run the steps as a graph (plan.go). A create is recorded before it is sent (create.go), and each step ends only
//     when reads show its result.
//
// Two words have a fixed meaning. The mark is the cluster's name with its random ID, which its resources carry in
// their names or descriptions. A resource is foreign if the cluster did not create it.
package infra

import (
	"context"
	"errors"
	"slices"

	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/graph"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// APIPort is the port of the Kubernetes API, on the load balancer and on the servers.
const APIPort = 6443

// Fixes that many errors share.
const (
	fixRunAgain    = "run this command again, and tell the cloud's operator if it stays so"
	fixAskOperator = "ask the cloud's operator to look at it, and then run this command again"
)

// Provisioner works on one cluster.
type Provisioner struct {
	cloud   *openstack.Client
	cluster *state.Cluster
	region  string
	report  func(graph.Event)

	clusterID string
	// mark is "NAME-ID".
	mark string
	// serverPoller shares one list of servers among all steps that wait for a server.
	serverPoller *inventory.Poller[openstack.Server]
}

// New returns a Provisioner whose shared waits run under ctx. It fails if the login is for another project or region
// than the cluster's, where every resource would seem to be gone.
func New(
	ctx context.Context, cloud *openstack.Client, region string, cluster *state.Cluster, report func(graph.Event),
) (*Provisioner, error) {
	record := cluster.Record()
	mayHaveResources := len(record.Resources) > 0 || record.Lost
	loginIsElsewhere := record.ProjectID != cloud.ProjectID() || record.Region != region
	if record.ProjectID != "" && mayHaveResources && loginIsElsewhere {
		return nil, fault.
			Errorf("cluster %s is in project %s, region %q, but this login is for project %s (%s), region %q",
				cluster.Name, record.ProjectID, record.Region, cloud.ProjectID(), cloud.Login().ProjectName, region).
			WithFix("use the credentials and region that built it")
	}

	p := &Provisioner{
		cloud:     cloud,
		cluster:   cluster,
		region:    region,
		report:    report,
		clusterID: record.ID,
		mark:      cluster.Mark(),
	}
	p.serverPoller = inventory.NewPoller(ctx, p.readServers)
	return p, nil
}

// storedID returns the ID that the stored record holds under a key at this moment, or "".
// Steps use it for what earlier steps have created.
func (p *Provisioner) storedID(key string) string {
	return p.cluster.Record().Resources[key].ID
}

// editResource changes one entry of the stored record.
func (p *Provisioner) editResource(ctx context.Context, key string, change func(*state.Resource)) error {
	return p.cluster.Change(ctx, func(r *state.Record) { r.Edit(key, change) })
}

// lbaas returns the API that has the cluster's load balancer: Octavia or Neutron LBaaS v2.
func (p *Provisioner) lbaas(layout state.Layout) openstack.LBaaS {
	return p.cloud.LBaaS(openstack.Service(layout.LoadBalancers))
}

// hasService reports whether Keystone's catalog has a service.
func (p *Provisioner) hasService(ctx context.Context, service openstack.Service) (bool, error) {
	_, err := p.cloud.Endpoint(ctx, service)
	if errors.Is(err, openstack.ErrNoService) {
		return false, nil
	}
	return err == nil, err
}

// inParallel runs reads at the same time, and reports every failure.
func inParallel(reads ...func() error) error {
	errs := inventory.Each(reads, func(read func() error) error { return read() })
	return errors.Join(errs...)
}

// find returns the first element that matches.
func find[T any](list []T, match func(T) bool) (found T, ok bool) {
	if i := slices.IndexFunc(list, match); i >= 0 {
		return list[i], true
	}
	return found, false
}

// filter returns the elements that match, in a new slice.
func filter[T any](list []T, match func(T) bool) []T {
	var matching []T
	for _, element := range list {
		if match(element) {
			matching = append(matching, element)
		}
	}
	return matching
}

// sortedSet returns the distinct strings of some lists, in order.
func sortedSet(lists ...[]string) []string {
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Compact(all)
}
