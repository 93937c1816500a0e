// Package infra builds and deletes a cluster's cloud resources. It reads the cloud, makes a plan without I/O, and
// runs the plan as a graph. It records each create before sending it, forgets a resource only on proof that it is
// gone, records again what an older record lacks, and never needs the cluster's Kubernetes API.
package infra

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"cleat/internal/cluster/state"
	"cleat/internal/graph"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

const (
	// APIPort is the Kubernetes API's, on the load balancer and on the servers.
	APIPort = 6443
	// maxWriters is how many tasks may write to the cloud at once.
	maxWriters = 8
	// maxRounds bounds how often a run starts over because something vanished or appeared.
	maxRounds = 3
)

// The kinds of resource. A key in the record is a kind, or "kind/which". They are stored, as are the names below.
const (
	kindNetwork      = "network"
	kindSubnet       = "subnet"
	kindRouter       = "router"
	kindInterface    = "router-interface"
	kindGroup        = "security-group"
	kindServerGroup  = "server-group"
	kindKeypair      = "keypair"
	kindPort         = "port"
	kindLoadBalancer = "load-balancer"
	kindFloatingIP   = "floating-ip"
	kindServer       = "server"
	kindRootVolume   = "root-volume"
	kindCredential   = "application-credential" //nolint:gosec // not a secret

	clusterItem = "cleat.v1.cluster" // server metadata: the cluster's ID
	groupItem   = "cleat.v1.group"
)

func keyOf(kind string, which ...string) string {
	return strings.Join(append([]string{kind}, which...), "/")
}

func kindOf(key string) (kind, which string) {
	kind, which, _ = strings.Cut(key, "/")
	return kind, which
}

// Provisioner works on one cluster.
type Provisioner struct {
	cloud   *openstack.Client
	cluster *state.Cluster
	id      string
	mark    string
	region  string
	report  func(graph.Event)
	servers *inventory.Poller[openstack.Server]
}

// New returns a Provisioner whose shared waits run under ctx. It fails if the login is for another project or region
// than the cluster's, where every resource would seem to be gone.
func New(ctx context.Context, cloud *openstack.Client, region string, cluster *state.Cluster, report func(graph.Event)) (*Provisioner, error) {
	record := cluster.Record()
	placed := record.ProjectID != "" && (len(record.Resources) > 0 || record.Lost)
	elsewhere := record.ProjectID != cloud.ProjectID() || record.Region != region
	if placed && elsewhere {
		return nil, fmt.Errorf("cluster %s is in project %s, region %q, but this login is for project %s (%s), region %q: use the credentials and region that built it",
			cluster.Name, record.ProjectID, record.Region, cloud.ProjectID(), cloud.Login().ProjectName, region)
	}
	p := &Provisioner{cloud: cloud, cluster: cluster, id: record.ID, mark: cluster.Mark(), region: region, report: report}
	p.servers = inventory.NewPoller(ctx, p.readServers)
	return p, nil
}

// nameOf gives the name in the cloud of the resource with a key.
func (p *Provisioner) nameOf(key string) string {
	switch kind, which := kindOf(key); kind {
	case kindServer, kindRootVolume:
		return which
	case kindPort:
		return which + "-" + p.id
	case kindGroup, kindServerGroup:
		return p.mark + "-" + strings.ReplaceAll(which, "/", "-")
	case kindKeypair: // "keypair/USER/HASH"; an older Nova refuses dots
		_, hash := kindOf(which)
		return strings.ReplaceAll(p.mark, ".", "-") + "-" + hash
	case kindLoadBalancer, kindFloatingIP:
		return p.mark + "-api"
	default:
		return p.mark
	}
}

func (p *Provisioner) lbaas(layout state.Layout) openstack.LBaaS {
	return p.cloud.LBaaS(openstack.Service(layout.LoadBalancers))
}

func (p *Provisioner) collection(kind string, layout state.Layout) openstack.Collection {
	return map[string]openstack.Collection{
		kindNetwork: openstack.AllNetworks(), kindSubnet: openstack.AllSubnets(), kindRouter: openstack.AllRouters(),
		kindGroup: openstack.AllSecurityGroups(), kindServerGroup: openstack.AllServerGroups(), kindKeypair: openstack.AllKeypairs(),
		kindPort: openstack.AllPorts(), kindInterface: openstack.AllPorts(), kindFloatingIP: openstack.AllFloatingIPs(),
		kindServer: openstack.AllServers(), kindRootVolume: openstack.AllVolumes(),
		kindLoadBalancer: p.lbaas(layout).AllLoadBalancers(), kindCredential: p.cloud.AllAppCredentials(),
	}[kind]
}

// offers reports whether the catalog has a service.
func (p *Provisioner) offers(ctx context.Context, service openstack.Service) (bool, error) {
	_, err := p.cloud.Endpoint(ctx, service)
	if errors.Is(err, openstack.ErrNoService) {
		return false, nil
	}
	return err == nil, err
}

func ownsPort(record *state.Record, id string) bool {
	for key, entry := range record.Resources {
		if kind, _ := kindOf(key); kind == kindPort && entry.ID == id {
			return true
		}
	}
	return false
}

// ServerID returns the ID of a machine's server, or "".
func ServerID(record *state.Record, machine string) string {
	return record.Resources[keyOf(kindServer, machine)].ID
}
