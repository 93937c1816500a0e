//go:build e2e

package e2e

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/localkube"
	"cleat/internal/localkube/kubetest"
)

// newClusterForDoctor is newCluster, and also returns the flag that gives the doctor the administrator's view.
func newClusterForDoctor(t *testing.T) (c *cluster, kubeconfigFlag string) {
	started := kubetest.Start(t)
	account := kubetest.AddUser(t, started, "openstack-cloud-controller-manager", localkube.ChartRules())
	return &cluster{Interface: started.Client, t: t, kubeconfig: account.Kubeconfig}, "--kubeconfig=" + started.Kubeconfig
}

func TestDoctorFindsTheRegionAndTheNodeInOneRun(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c, kubeconfig := newClusterForDoctor(t)
	servers := l.bootServers("machine", "spare")
	c.addNode(localkube.NewNode("worker-1", servers[0].id))
	c.addNode(localkube.NewNode("worker-2", ""))
	diagnose(t, l.edited("region", "region=region"), kubeconfig, "--cluster-name="+l.name).want(t,
		[]string{
			"catalog.region failed", `region "region" is not in the catalog, which has "RegionOne"`,
			"7: region=region", `correct [Global] region to "RegionOne"`,
		},
		[]string{
			"cluster.nodes warning Node worker-1", "named unlike its server", servers[0].name,
			"--provider-id=openstack:///" + servers[0].id,
		},
		[]string{
			"cluster.nodes failed Node worker-2", "no server of the project fits", `name "worker-2"`,
			"spec.providerID", "openstack:///" + servers[1].id,
		},
		[]string{"cluster.initialisation failed Node worker-", "uninitialised", "no cloud controller seems to run"},
	)

	// After the fixes the controller initialises both Nodes. It logs the same problem and fix as the doctor reports
	// for the one mistake that is left.
	if _, err := c.CoreV1().Nodes().Patch(t.Context(), "worker-2", "application/merge-patch+json",
		[]byte(`{"spec": {"providerID": "openstack:///`+servers[1].id+`"}}`), metav1.PatchOptions{}); err != nil {
		t.Fatal(err)
	}
	leftOver := l.configText + "lb-provider=f5\n"
	ctl := startController(l, c, leftOver)
	c.awaitInitialised("worker-1")
	c.awaitInitialised("worker-2")
	eventually(t, "the controller's checks", func(context.Context) error {
		if !ctl.Logged("Checked the settings and the cloud") {
			return errors.New("its log does not mention them")
		}
		return nil
	})
	d := diagnose(t, leftOver, kubeconfig, "--cluster-name="+l.name)
	d.want(t, []string{"references.octavia failed"})
	for _, check := range d.Checks {
		for _, f := range check.Findings {
			if !ctl.Logged(strings.ReplaceAll(f.Problem, `"`, `\"`)) || !ctl.Logged(f.Fix) {
				t.Errorf("the controller's log lacks %q or %q", f.Problem, f.Fix)
			}
		}
	}
}

func TestDoctorOnServicesAndVolumes(t *testing.T) {
	t.Parallel()
	const driver = "cinder.csi.openstack.org"
	l := newLab(t)
	c, kubeconfig := newClusterForDoctor(t)
	node := localkube.NewNode("worker", "")
	node.Spec = corev1.NodeSpec{ProviderID: "openstack:///" + absentID}
	c.addNode(node)
	service := newService("web")
	service.Annotations = map[string]string{"loadbalancer.openstack.org/floating-network-id": l.networkID}
	must(c.CoreV1().Services("default").Create(t.Context(), service, metav1.CreateOptions{}))(t)
	for name, parameters := range map[string]map[string]string{
		"good": {"type": "fast", "availability": "az2"},
		"ssd":  {"type": "ssd"},
		"nova": {"availability": "nova"},
	} {
		class := &storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: driver, Parameters: parameters,
		}
		must(c.StorageV1().StorageClasses().Create(t.Context(), class, metav1.CreateOptions{}))(t)
	}

	cinder := must(openstack.NewBlockStorageV3(l.provider, gophercloud.EndpointOpts{}))(t)
	ids := map[string]string{"lost": absentID}
	for _, name := range []string{"used", "orphan"} {
		options := volumes.CreateOpts{
			Name: name + "-" + l.name, Size: 1, Metadata: map[string]string{driver + "/cluster": l.name},
		}
		id := must(volumes.Create(t.Context(), cinder, options, nil).Extract())(t).ID
		l.removeLater("volume "+id, func(ctx context.Context) error {
			return volumes.Delete(ctx, cinder, id, nil).ExtractErr()
		})
		ids[name] = id
	}
	for _, name := range []string{"used", "lost"} {
		source := &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: ids[name]}
		must(c.CoreV1().PersistentVolumes().Create(t.Context(), &corev1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec: corev1.PersistentVolumeSpec{
				AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
				PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: source},
			},
		}, metav1.CreateOptions{}))(t)
	}

	diagnose(t, l.configText, kubeconfig, "--cluster-name="+l.name).want(t,
		[]string{"cluster.nodes failed Node worker", "Nova does not have", "delete the Node"},
		[]string{"cluster.services failed Service default/web", "pending", "not an external network", l.publicNetworkID},
		[]string{"cluster.storage-classes failed StorageClass ssd", `no volume type "ssd"`, `"fast"`},
		[]string{"cluster.storage-classes failed StorageClass nova", `no zone "nova"`, "[az1 az2 az3]"},
		[]string{"cluster.volumes failed PersistentVolume lost", "Cinder has no volume " + absentID},
		[]string{"cluster.volumes warning volume " + ids["orphan"], "orphaned", "cleat inventory --prune --include"},
	)
}
