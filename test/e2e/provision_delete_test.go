//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// deleteReport is what the tests read of the JSON of a delete.
type deleteReport struct {
	Applied        bool
	Problems, Done []string
	Changes, Kept  []struct{ Action, Kind, Name, ID, Detail string }
}

func (o *operator) tryDelete(flags ...string) (report deleteReport, err error) {
	o.t.Helper()
	out, err := o.try(append([]string{"delete", "cluster", "--yes", "-o", "json"}, flags...)...)
	if decodeErr := json.Unmarshal([]byte(out), &report); decodeErr != nil {
		o.t.Fatalf("%v after %v", decodeErr, err)
	}
	return report, err
}

// addClaimsVolume makes a volume as the cluster's driver would, with a PersistentVolume unless policy is empty.
func (o *operator) addClaimsVolume(
	name, claim string, policy corev1.PersistentVolumeReclaimPolicy, extra map[string]string,
) string {
	t := o.t
	metadata := map[string]string{
		csiDriverName + "/cluster":   o.clusterID(),
		"csi.storage.k8s.io/pv/name": "pvc-" + claim,
	}
	maps.Copy(metadata, extra)
	cinder := must(openstack.NewBlockStorageV3(o.provider, gophercloud.EndpointOpts{}))(t)
	options := volumes.CreateOpts{Name: name, Size: 1, Metadata: metadata}
	id := must(volumes.Create(t.Context(), cinder, options, nil).Extract())(t).ID
	o.removeLater("volume "+id, func(ctx context.Context) error {
		return volumes.Delete(ctx, cinder, id, nil).ExtractErr()
	})
	if policy == "" {
		return id
	}

	must(o.admin().CoreV1().PersistentVolumes().Create(t.Context(), &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:    corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, PersistentVolumeReclaimPolicy: policy,
			ClaimRef: &corev1.ObjectReference{Namespace: "shop", Name: claim},
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: csiDriverName, VolumeHandle: id},
			},
		},
	}, metav1.CreateOptions{}))(t)
	return id
}

// clusterID reads the cluster's ID from the name of its network.
func (o *operator) clusterID() string {
	return strings.TrimPrefix(o.addedSince(o.before)["networks"][0], provisionedName+"-")
}

func TestDeleteClusterKeepsWhatItsAPIAsksToKeep(t *testing.T) {
	t.Parallel()
	o := newOperator(t, "")
	startFleet(o)
	o.create("--node-count 1")
	o.run(updateCluster)

	admin := o.admin()
	addressOf := func(name string) string { return admin.expose(newService(name)).Status.LoadBalancer.Ingress[0].IP }
	kept, pinned := addressOf("keeps"), addressOf("pins")
	addressOf("plain")
	o.addClaimsVolume("pvc-orders", "orders", corev1.PersistentVolumeReclaimRetain, nil)
	o.addClaimsVolume("pvc-cache", "cache", corev1.PersistentVolumeReclaimDelete, nil)
	o.addClaimsVolume("restored", "cache", "", map[string]string{"src_backup_id": absentID})
	network := o.list(o.neutron, "networks?name="+o.addedSince(o.before)["networks"][0], "networks")[0].ID
	options := subnets.CreateOpts{NetworkID: network, CIDR: "192.168.77.0/24", IPVersion: 4}
	spare := must(subnets.Create(t.Context(), o.neutron, options).Extract())(t).ID
	services := admin.CoreV1().Services(metav1.NamespaceDefault)
	for name, patch := range map[string]string{
		"keeps": `{"metadata": {"annotations": {"loadbalancer.openstack.org/keep-floatingip": "true"}}}`,
		"pins":  `{"spec": {"loadBalancerIP": "` + pinned + `"}}`,
	} {
		must(services.Patch(t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))(t)
	}

	// The user's subnet makes the first delete fail after the servers are gone, so the second has no API server to ask.
	blocked, err := o.tryDelete()
	namesSubnet := strings.Contains(strings.Join(blocked.Problems, ""), spare)
	if err == nil || !namesSubnet || !slices.Contains(blocked.Done, "delete server dev-control-plane-1") {
		t.Fatalf("the delete ended with %v and %+v", err, blocked)
	}
	if err := subnets.Delete(t.Context(), o.neutron, spare).ExtractErr(); err != nil {
		t.Fatal(err)
	}
	report := must(o.tryDelete("--delete-volumes"))(t)

	var listed, addresses []string
	for _, change := range report.Kept {
		listed = append(listed, change.Name)
	}
	for _, address := range listAll(t, floatingips.List(o.neutron, nil), floatingips.ExtractFloatingIPs) {
		addresses = append(addresses, address.FloatingIP)
		o.removeLater("floating IP "+address.ID, func(ctx context.Context) error {
			return floatingips.Delete(ctx, o.neutron, address.ID).ExtractErr()
		})
	}
	wantEqual(t, "what is listed as kept", []string{kept, pinned, "pvc-orders", "restored"}, listed)
	wantEqual(t, "the project's addresses", []string{kept, pinned}, addresses)
	staying := map[string][]string{"floatingips": {"", ""}, "volumes": {"pvc-orders", "restored"}}
	wantEqual(t, "what stays", staying, o.addedSince(o.before))
}

func TestDeleteClusterFailsWhileNovaDeniesItsServers(t *testing.T) {
	t.Parallel()
	o, proxy := newOperatorBehindProxy(t, "")
	o.create("--node-count 1 --control-plane-volume-size 1")
	o.run(buildInfrastructure)

	for name, fromFirstDelete := range map[string]bool{"from the start": false, "once the plan is made": true} {
		denying := !fromFirstDelete
		proxy.setRule(func(r *http.Request) proxyFault {
			if !strings.HasPrefix(r.URL.Path, "/v2.1/servers") {
				return proxyFault{}
			}
			denying = denying || r.Method == http.MethodDelete
			isList := strings.HasSuffix(r.URL.Path, "/detail") || strings.HasSuffix(r.URL.Path, "/servers")
			return proxyFault{deny: denying && !isList, emptyList: denying && isList}
		})

		report, err := o.tryDelete()
		if err == nil || report.Applied || len(report.Problems) == 0 || proxy.faults() == 0 {
			t.Fatalf("denied %s, the delete ended with %v and %+v", name, err, report)
		}
		must(os.Stat(filepath.Join(o.store, provisionedName, "state.json")))(t)
		wantEqual(t, "servers", []string{"dev-control-plane-1", "dev-nodes-1"}, o.addedSince(o.before)["servers"])
	}

	proxy.setRule(nil)
	o.deleteCluster()
}

func TestDeleteClusterWithAStateFromBeforeTheBuild(t *testing.T) {
	t.Parallel()
	o := newOperator(t, "")
	o.create("--node-count 1")
	backup := filepath.Join(o.home, "backup")
	if err := os.CopyFS(backup, os.DirFS(o.store)); err != nil {
		t.Fatal(err)
	}
	o.run(buildInfrastructure)
	if err := errors.Join(os.RemoveAll(o.store), os.Rename(backup, o.store)); err != nil {
		t.Fatal(err)
	}

	must(o.tryDelete())(t)
	wantEqual(t, "the project after the delete", o.before, o.resources())
}
