//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

const (
	kubeletDir = "/var/lib/kubelet"
	pluginDir  = kubeletDir + "/plugins/" + csiDriverName
)

// The test does the sidecars' work, which spares their build.
func TestVolumeReachesPodThroughRealKubeletAndSurvivesDriverRestart(t *testing.T) {
	t.Parallel()
	l, c := newLab(t), labCluster(t)
	machine := l.bootServers("machine")[0]
	s := startStorage(l)
	k := startVolumeKubelet(c, startGuest(t, machine), "volumes-"+l.name, "node.openstack.org/unmanaged=true")
	killDriver := k.startDriver()
	k.register()

	volume := s.provision("claim", oneGiB, access("ext4"), nil)
	k.bind(volume)
	writer := k.addPod("writer", false)
	k.approveAttachment(s, volume)
	c.awaitPod(writer, corev1.PodReady, corev1.ConditionTrue)
	sum := k.exec(writer, "head -c 4000000 /dev/urandom >/data/file && sync /data/file && sha256sum /data/file")

	killDriver()
	if got := k.exec(writer, "echo meanwhile >/data/note && sha256sum /data/file"); got != sum {
		t.Errorf("without a driver the pod reads %s, want %s", got, sum)
	}
	k.startDriver()
	reader := k.addPod("reader", true)
	c.awaitPod(reader, corev1.PodReady, corev1.ConditionTrue)
	got := k.exec(reader, "cat /data/note; touch /data/new 2>/dev/null || echo read-only; sha256sum /data/file")
	if want := "meanwhile\nread-only\n" + sum; got != want {
		t.Errorf("after the restart a new pod reads %q, want %q", got, want)
	}

	// The new driver undoes what the old one mounted, and then Kubernetes asks for the detach.
	for _, pod := range []*corev1.Pod{writer, reader} {
		if err := c.CoreV1().Pods(pod.Namespace).Delete(t.Context(), pod.Name, *metav1.NewDeleteOptions(1)); err != nil {
			t.Fatal(err)
		}
	}
	eventually(t, "the VolumeAttachment to go", func(ctx context.Context) error {
		if attachments, err := k.attachments(ctx); err != nil || len(attachments) > 0 {
			return errors.Join(errors.New("it is still there"), err)
		}
		return nil
	})
	table := labKube(t, "node-exec", k.name, "cat", "/proc/self/mountinfo")
	if strings.Contains(table, "kubernetes.io/csi") || strings.Contains(table, "kubernetes.io~csi") {
		t.Errorf("the volume is still mounted:\n%s", table)
	}
	s.detach(volume, machine.id)
}

// volumeKubelet is a real kubelet whose driver sees the disks of a guest.
type volumeKubelet struct {
	*cluster
	guest *guest
	// name is the Node's, and that of the claim and its PersistentVolume.
	name string
	// root leads from the test into the node's mounts.
	root string
	pid  string
}

func startVolumeKubelet(c *cluster, g *guest, name, label string) *volumeKubelet {
	t := c.t
	t.Helper()
	t.Cleanup(func() { labKube(t, "node-down", name) })
	startNode(t, name, "--node-labels="+label)
	// The lab notes the parent of the node's first process, and both have the node's mounts.
	pidFile := filepath.Join(filepath.Dir(c.kubeconfig), "run", "node."+name+".pid")
	k := &volumeKubelet{cluster: c, guest: g, name: name, pid: strings.Fields(string(must(os.ReadFile(pidFile))(t)))[0]}
	k.root = "/proc/" + k.pid + "/root"
	// The driver's /dev is a folder of the node, to which plug adds the guest's disks.
	labKube(t, "node-exec", name, "sh", "-ec",
		`mkdir -p "$0" /run/guest-dev/disk/by-id /run/guest-dev/disk/by-label; `+
			`cp -a /dev/null /dev/urandom /run/guest-dev`, pluginDir)
	k.plug("/dev/disk/by-label/config-2")
	return k
}

// withCgroups goes before a command that must run among the mounts of `make e2e`. The test itself runs under
// `ip netns exec`, whose /sys lacks the cgroups that a kubelet needs to see.
func withCgroups() []string {
	return []string{"nsenter", "--target", fmt.Sprint(os.Getppid()), "--mount", "--"}
}

func startNode(t *testing.T, name string, flags ...string) {
	t.Helper()
	words := slices.Concat(withCgroups(), []string{must(filepath.Abs("../lab/kube"))(t), "node-up", name}, flags)
	if output, err := exec.CommandContext(t.Context(), words[0], words[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

// plug shows the driver one of the guest's loop devices.
func (k *volumeKubelet) plug(link string) {
	k.t.Helper()
	target := must(os.Readlink(k.guest.inside(link)))(k.t)
	number := must(os.Stat(k.guest.inside(link)))(k.t).Sys().(*syscall.Stat_t).Rdev
	dev := k.root + "/run/guest-dev"
	if err := errors.Join(
		syscall.Mknod(filepath.Join(dev, filepath.Base(target)), syscall.S_IFBLK|0o600, int(number)),
		os.Symlink(target, dev+strings.TrimPrefix(link, "/dev")),
	); err != nil {
		k.t.Fatal(err)
	}
}

// startDriver runs the node service as a container would: in a mount namespace of its own, from
// which mounts spread to the node. It sees none of the machine's disks. The result kills it.
func (k *volumeKubelet) startDriver() (kill func()) {
	k.t.Helper()
	// The node's /proc is that of another process namespace, so the driver mounts its own.
	const isolate = `for path in /dev /sys /proc; do mount -n --make-rslave $path; done
		mount -n -t proc proc /proc; mount --bind /run/guest-dev /dev; mount -o remount,bind,ro /sys; exec "$@"`
	prefix := []string{
		"nsenter", "--target", k.pid, "--mount", "--",
		"unshare", "--mount", "--propagation", "unchanged", "sh", "-ec", isolate, "sh",
	}
	socket := filepath.Join(filepath.Dir(k.kubeconfig), "nodes", k.name, "kubelet/plugins", csiDriverName, "csi.sock")
	return startCSI(k.t, prefix, socket, "--provide-controller-service=false").Kill
}

// registrar stands in for node-driver-registrar.
type registrar struct {
	registration.UnimplementedRegistrationServer
	t *testing.T
}

func (registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{
		Type: registration.CSIPlugin, Name: csiDriverName, Endpoint: pluginDir + "/csi.sock",
		SupportedVersions: []string{"1.0.0"},
	}, nil
}

func (r registrar) NotifyRegistrationStatus(
	_ context.Context, status *registration.RegistrationStatus,
) (*registration.RegistrationStatusResponse, error) {
	if !status.GetPluginRegistered() {
		r.t.Errorf("the kubelet refused the driver: %s", status.GetError())
	}
	return &registration.RegistrationStatusResponse{}, nil
}

func (k *volumeKubelet) register() {
	k.t.Helper()
	server := grpc.NewServer()
	registration.RegisterRegistrationServer(server, registrar{t: k.t})
	listener := must(net.Listen("unix", k.root+kubeletDir+"/plugins_registry/cinder-reg.sock"))(k.t)
	go server.Serve(listener) //nolint:errcheck // A failure shows as a driver that is never registered.
	k.t.Cleanup(server.GracefulStop)
	eventually(k.t, "the kubelet to register the driver", func(ctx context.Context) error {
		node, err := k.StorageV1().CSINodes().Get(ctx, k.name, metav1.GetOptions{})
		if err != nil || len(node.Spec.Drivers) == 0 {
			return errors.Join(errors.New("the CSINode has no driver"), err)
		}
		d := node.Spec.Drivers[0]
		if d.NodeID != k.guest.id || !slices.Equal(d.TopologyKeys, []string{csiZoneKey}) || d.Allocatable == nil {
			k.t.Fatalf("the CSINode has %+v, want server %s, its zone and a limit", d, k.guest.id)
		}
		return nil
	})
}

// bind does what the provisioner does after CreateVolume.
func (k *volumeKubelet) bind(volume claim) {
	t := k.t
	t.Helper()
	size := corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(volume.CapacityBytes, resource.BinarySI)}
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	zone := corev1.NodeSelectorRequirement{
		Key: csiZoneKey, Operator: corev1.NodeSelectorOpIn,
		Values: []string{volume.AccessibleTopology[0].GetSegments()[csiZoneKey]},
	}
	volumes, claims := k.CoreV1().PersistentVolumes(), k.CoreV1().PersistentVolumeClaims(metav1.NamespaceDefault)
	meta := metav1.ObjectMeta{Name: k.name}
	must(volumes.Create(t.Context(), &corev1.PersistentVolume{ObjectMeta: meta, Spec: corev1.PersistentVolumeSpec{
		Capacity: size, AccessModes: modes,
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
			Driver: csiDriverName, VolumeHandle: volume.VolumeId, FSType: "ext4", VolumeAttributes: volume.VolumeContext,
		}},
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{zone}}},
		}},
	}}, metav1.CreateOptions{}))(t)
	k.deleteLater(k.name, volumes.Delete)

	must(claims.Create(t.Context(), &corev1.PersistentVolumeClaim{ObjectMeta: meta, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: modes, VolumeName: k.name, StorageClassName: new(""),
		Resources: corev1.VolumeResourceRequirements{Requests: size},
	}}, metav1.CreateOptions{}))(t)
	k.deleteLater(k.name, claims.Delete)
}

func (k *volumeKubelet) deleteLater(name string, remove func(context.Context, string, metav1.DeleteOptions) error) {
	k.t.Cleanup(func() {
		err := remove(context.Background(), name, *metav1.NewDeleteOptions(0))
		if err != nil && !apierrors.IsNotFound(err) {
			k.t.Errorf("delete %s: %v", name, err)
		}
	})
}

// idleContainers are those of a pod that only holds its volume "data", at /data.
func idleContainers() []corev1.Container {
	mounts := []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
	return []corev1.Container{{Name: "idle", Image: "lab.test/busybox:1", VolumeMounts: mounts}}
}

func (k *volumeKubelet) addPod(role string, readOnly bool) *corev1.Pod {
	k.t.Helper()
	pods := k.CoreV1().Pods(metav1.NamespaceDefault)
	meta := metav1.ObjectMeta{Name: role + "-" + k.name}
	pod := must(pods.Create(k.t.Context(), &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
		HostNetwork: true, NodeSelector: map[string]string{corev1.LabelHostname: k.name},
		Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		Containers:  idleContainers(),
		Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: k.name, ReadOnly: readOnly},
		}}},
	}}, metav1.CreateOptions{}))(k.t)
	k.deleteLater(pod.Name, pods.Delete)
	return pod
}

func (k *volumeKubelet) attachments(ctx context.Context) ([]storagev1.VolumeAttachment, error) {
	list, err := k.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(a storagev1.VolumeAttachment) bool { return a.Spec.NodeName != k.name }), nil
}

// approveAttachment does what the attacher does when Kubernetes asks for a volume on the node.
func (k *volumeKubelet) approveAttachment(s *storage, volume claim) {
	k.t.Helper()
	var attachment storagev1.VolumeAttachment
	eventually(k.t, "a VolumeAttachment", func(ctx context.Context) error {
		found, err := k.attachments(ctx)
		if len(found) != 1 {
			return errors.Join(fmt.Errorf("there are %d", len(found)), err)
		}
		attachment = found[0]
		return nil
	})
	k.deleteLater(attachment.Name, k.StorageV1().VolumeAttachments().Delete)
	publishContext := s.attach(volume, k.guest.id)
	attachment.Status = storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: publishContext}
	k.plug(k.guest.awaitDevice(volume))
	must(k.StorageV1().VolumeAttachments().UpdateStatus(k.t.Context(), &attachment, metav1.UpdateOptions{}))(k.t)
}

func (k *volumeKubelet) exec(pod *corev1.Pod, script string) string {
	k.t.Helper()
	return labKube(k.t, "exec", "kubectl", "exec", pod.Name, "--", "sh", "-c", script)
}
