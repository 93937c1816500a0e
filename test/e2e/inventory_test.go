//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/backups"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/snapshots"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/routers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/sim/simtest"
)

const inventoryPodRange = "10.244.0.0/16"

// inventoryReport is the JSON of `cleat inventory`.
type inventoryReport struct {
	Resources []struct {
		Kind   string
		Serves []string
	}
	Orphans []struct{ Kind, ID, Name, Prune, Outcome string }
}

// kindsWith returns the kinds of the orphans that have an action or an outcome, each once.
func (r inventoryReport) kindsWith(verdict string) []string {
	var kinds []string
	for _, o := range r.Orphans {
		if (o.Prune == verdict || o.Outcome == verdict) && !slices.Contains(kinds, o.Kind) {
			kinds = append(kinds, o.Kind)
		}
	}
	return kinds
}

func (r inventoryReport) kindsServing(object string) []string {
	var kinds []string
	for _, resource := range r.Resources {
		if slices.Contains(resource.Serves, object) {
			kinds = append(kinds, resource.Kind)
		}
	}
	return kinds
}

// inventorySite is a cluster with orphans, beside a twin of the same name.
type inventorySite struct {
	*lab
	own    *cluster
	config string
	cinder *gophercloud.ServiceClient
}

func TestInventoryPrunesItsOrphansAndNothingOfATwin(t *testing.T) {
	t.Parallel()
	l, own, twin := newLab(t), newCluster(t), newCluster(t)
	l.useOwnRouter(l.useOwnNetwork(nodeRange))
	s := inventorySite{lab: l, own: own, config: l.configText + "manage-security-groups=true\n"}
	s.cinder = must(openstack.NewBlockStorageV3(l.provider, gophercloud.EndpointOpts{}))(t)
	s.cinder.Microversion = "3.51"

	servers := l.bootServers("own", "twin")
	own.addNode(initialisedNode(servers[0], "10.244.1.0/24"))
	twin.addNode(initialisedNode(servers[1], ""))
	controller := startController(l, own, s.config+l.routeSection(),
		"--controllers=service,route", "--cluster-cidr="+inventoryPodRange)
	twinController := startController(l, twin, s.config, "--controllers=service")

	// Any Service's UID will do for the tag. The port comes first, while it is the only VIP port on the network.
	s.plantPort(string(own.service("kubernetes").UID))
	own.addService(newService("web"))
	own.addService(newService("old"))
	twin.addService(newService("old")) // the twin goes on using a Service of the orphan's name
	data := s.plantData()
	shared := own.awaitPublished("web").Annotations[idAnnotation]
	guest := annotate(newService("guest"), "load-balancer-id", shared)
	guest.Spec.Ports[0].Port = 81
	own.addService(guest)
	own.awaitPublished("old")
	own.awaitPublished("guest")
	twinsID := twin.awaitPublished("old").Annotations[idAnnotation]
	controller.stop()
	twinController.stop()

	s.abandon("old", "guest")
	kept := s.plantKeptAddress()
	s.plantRoute()
	before := l.loadBalancerTrees()
	var preview inventoryReport
	eventually(t, "the port to be old enough to count", func(context.Context) error {
		preview = s.report(0, "--prune")
		if !slices.Contains(preview.kindsWith("delete"), "port") {
			return fmt.Errorf("the orphans are %+v", preview.Orphans)
		}
		return nil
	})
	t.Logf("the inventory:\n%s", s.run(0))
	wantEqual(t, "the load balancers after the preview", before, l.loadBalancerTrees())
	wantEqual(t, "what the Service has", []string{"load balancer", "floating IP", "security group"},
		preview.kindsServing("Service default/web"))
	wantEqual(t, "what the Node has", []string{"server", "port", "route", "allowed address pair"},
		preview.kindsServing("Node "+servers[0].name))
	wantEqual(t, "what must be named", []string{"floating IP"}, preview.kindsWith("if-named"))

	t.Log("beside the twin, what has only the cluster's name stays even if it is named")
	refused := s.report(1, "--prune", "--yes", "--include", twinsID, "--include", strings.Join(data, ","))
	wantEqual(t, "what stays", []string{"snapshot", "backup", "volume"}, refused.kindsWith("keep"))
	wantEqual(t, "what a refused prune has deleted", []string{}, refused.kindsWith("deleted"))
	pruned := s.report(0, "--prune", "--yes", "--include", kept)
	wantEqual(t, "the deleted kinds",
		[]string{"floating IP", "listener", "load balancer", "security group", "port", "route"}, pruned.kindsWith("deleted"))
	s.wantOnlyLive(before, shared, twinsID)

	t.Log("once the twin is gone, the volume, its snapshot and its backup go if they are named")
	startController(l, twin, s.config, "--controllers=service")
	twin.removeServices("old")
	t.Logf("the preview:\n%s", s.run(0, "--prune"))
	t.Logf("the prune:\n%s", s.run(0, "--prune", "--yes", "--include", strings.Join(data, ",")))
	for _, err := range []error{
		volumes.Get(t.Context(), s.cinder, data[0]).Err,
		snapshots.Get(t.Context(), s.cinder, data[1]).Err,
		backups.Get(t.Context(), s.cinder, data[2]).Err,
	} {
		if !gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
			t.Errorf("reading what was pruned gave %v", err)
		}
	}
	if last := s.report(0); len(last.Orphans) > 0 {
		t.Errorf("orphans are left: %+v", last.Orphans)
	}
}

// run runs `cleat inventory`, wants an exit status, and returns the standard output.
func (s inventorySite) run(status int, flags ...string) []byte {
	t := s.t
	t.Helper()
	cmd := exec.Command(labEnv(t, "CLEAT_BINARY"), append([]string{
		"inventory", "--cloud-config=" + simtest.ConfigFile(t, s.config+s.routeSection()),
		"--kubeconfig=" + s.own.admin.Kubeconfig, "--cluster-name=" + s.name, "--cluster-cidr=" + inventoryPodRange,
		"--min-age=0",
	}, flags...)...)
	var stderr bytes.Buffer
	cmd.Env, cmd.Stderr = []string{}, &stderr
	output, err := cmd.Output()
	if cmd.ProcessState.ExitCode() != status {
		t.Fatalf("%q ended with %v, want status %d:\n%s%s", flags, err, status, output, &stderr)
	}
	if stderr.Len() > 0 {
		t.Logf("%q:\n%s", flags, &stderr)
	}
	return output
}

func (s inventorySite) report(status int, flags ...string) (report inventoryReport) {
	s.t.Helper()
	if err := json.Unmarshal(s.run(status, append(flags, "-o", "json")...), &report); err != nil {
		s.t.Fatal(err)
	}
	return report
}

// abandon deletes Services without their finalizers, as an operator does to get a namespace unstuck.
func (s inventorySite) abandon(names ...string) {
	for _, name := range names {
		s.own.editService(name, func(service *corev1.Service) { service.Finalizers = nil })
	}
	s.own.removeServices(names...)
}

// plantPort has Octavia refuse a load balancer and keep its port, and tags that as a controller does before it stops.
func (s inventorySite) plantPort(serviceUID string) {
	t := s.t
	request := json.RawMessage(fmt.Sprintf(`{"loadbalancer": {"vip_subnet_id": %q, "listeners": [{"protocol_port": 443,
		"protocol": "TERMINATED_HTTPS", "default_tls_container_ref": "http://127.0.0.1:9311/v1/containers/%s"}]}}`,
		s.subnetID, newUUID()))
	url := s.octavia.ServiceURL("lbaas", "loadbalancers")
	_, err := s.octavia.Post(t.Context(), url, request, nil, nil) //nolint:bodyclose // Post closes it.
	if err == nil {
		t.Fatal("Octavia has taken a certificate that does not exist")
	}

	left := s.vipPorts()
	if len(left) != 1 {
		t.Fatalf("the refusal has left the ports %q, want one", left)
	}
	s.removeLater("port "+left[0], func(ctx context.Context) error { return ports.Delete(ctx, s.neutron, left[0]).Err })
	hash := sha256.Sum256([]byte(serviceUID))
	url = s.neutron.ServiceURL("ports", left[0], "tags", fmt.Sprintf("cleat.v1.refused=%x.1.2", hash[:4]))
	created := &gophercloud.RequestOpts{OkCodes: []int{http.StatusCreated}}
	must(s.neutron.Put(t.Context(), url, nil, nil, created))(t) //nolint:bodyclose // Put closes it.
}

// vipPorts returns the IDs of the VIP ports on the test's network.
func (s inventorySite) vipPorts() []string {
	var ids []string
	options := ports.ListOpts{NetworkID: s.networkID, DeviceOwner: "Octavia"}
	for _, port := range listAll(s.t, ports.List(s.neutron, options), ports.ExtractPorts) {
		ids = append(ids, port.ID)
	}
	return ids
}

// plantData returns the IDs of a volume, its snapshot and its backup, marked as the driver marks them.
func (s inventorySite) plantData() []string {
	const description, zone = "Created by OpenStack Cinder CSI driver", "az1" // the zone of the backup service
	t, marks := s.t, map[string]string{csiClusterKey: s.name}
	volume := must(volumes.Create(t.Context(), s.cinder, volumes.CreateOpts{
		Name: "pvc-" + newUUID(), Description: description, Size: 1, AvailabilityZone: zone, Metadata: marks,
	}, nil).Extract())(t).ID
	s.removeLater("volume "+volume, func(ctx context.Context) error {
		return volumes.Delete(ctx, s.cinder, volume, volumes.DeleteOpts{Cascade: true}).Err
	})
	awaitVolume := func() {
		eventually(t, "the volume to be available", func(ctx context.Context) error {
			if v, err := volumes.Get(ctx, s.cinder, volume).Extract(); err != nil || v.Status != "available" {
				return errors.Join(errors.New("it is not"), err)
			}
			return nil
		})
	}

	awaitVolume()
	snapshot := must(snapshots.Create(t.Context(), s.cinder, snapshots.CreateOpts{
		Name: "snapshot-" + newUUID(), Description: description, VolumeID: volume, Metadata: marks,
	}).Extract())(t).ID
	backup := must(backups.Create(t.Context(), s.cinder, backups.CreateOpts{
		Name: "snapshot-" + newUUID(), Description: description, VolumeID: volume, Metadata: marks,
	}).Extract())(t).ID
	s.removeLater("backup "+backup, func(ctx context.Context) error { return backups.Delete(ctx, s.cinder, backup).Err })
	awaitVolume()
	return []string{volume, snapshot, backup}
}

// plantKeptAddress returns a floating IP as a Service with keep-floatingip leaves it.
func (s inventorySite) plantKeptAddress() string {
	t := s.t
	clusterID := must(s.own.CoreV1().Namespaces().Get(t.Context(), metav1.NamespaceSystem, metav1.GetOptions{}))(t).UID
	return must(floatingips.Create(t.Context(), s.neutron, floatingips.CreateOpts{
		FloatingNetworkID: s.publicNetworkID,
		Description: fmt.Sprintf("Kept for Kubernetes Service default/mail from cluster %s [cleat.v1.keep %s/%s]",
			s.name, clusterID, newUUID()),
	}).Extract())(t).FloatingIP
}

// plantRoute adds a route as a Node leaves it whose server was deleted while no controller ran.
func (s inventorySite) plantRoute() {
	t := s.t
	dead := s.addPorts("dead", 1)[0]
	routes := must(routers.Get(t.Context(), s.neutron, s.routerID).Extract())(t).Routes
	routes = append(routes, routers.Route{DestinationCIDR: "10.244.9.0/24", NextHop: dead.address})
	must(routers.Update(t.Context(), s.neutron, s.routerID, routers.UpdateOpts{Routes: &routes}).Extract())(t)
	if err := ports.Delete(t.Context(), s.neutron, dead.portID).ExtractErr(); err != nil {
		t.Fatal(err)
	}
}

// wantOnlyLive wants the cloud to have only what the Service web and the twin use, and the twin's as it was.
func (s inventorySite) wantOnlyLive(before []loadBalancerTree, sharedID, twinsID string) {
	t, after := s.t, s.loadBalancerTrees()
	find := func(trees []loadBalancerTree, id string) loadBalancerTree {
		i := slices.IndexFunc(trees, func(b loadBalancerTree) bool { return b.ID == id })
		if i < 0 {
			t.Fatalf("load balancer %s is gone", id)
		}
		return trees[i]
	}

	wantEqual(t, "the twin's load balancer", find(before, twinsID), find(after, twinsID))
	wantEqual(t, "the shared load balancer's listeners", 1, len(find(after, sharedID).Listeners))
	wantEqual(t, "the load balancers", 2, len(after))
	wantEqual(t, "the VIP ports", 2, len(s.vipPorts()))
	wantEqual(t, "the floating IPs", 2, len(s.floatingIPs()))
	wantEqual(t, "the routes", 1, len(s.routes()))
	var names []string
	for _, group := range s.securityGroups() {
		names = append(names, group.Name[strings.LastIndex(group.Name, "-")+1:])
	}
	wantEqual(t, "the Services that have a security group", []string{"old", "web"}, names)
}
