//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// runLabel marks the Nodes of one test on the lab's cluster.
	runLabel      = "lab.test/run"
	snapshotKinds = "testdata/snapshot-kinds.yaml"
)

// livenessStandIn answers the chart's probe at the address of its last argument, --http-endpoint=:PORT.
const livenessStandIn = `#!/bin/sh
for argument; do :; done
exec httpd -f -h /bin -p "${argument##*:}"
`

const snapshotContentObject = `
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotContent
metadata: {name: %[1]s}
spec:
  driver: ` + csiDriverName + `
  deletionPolicy: Retain
  source: {snapshotHandle: %[2]s}
  volumeSnapshotRef: {name: %[1]s, namespace: %[1]s, uid: %[3]q}
status: {snapshotHandle: %[2]s, readyToUse: true}
`

const snapshotObject = `
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata: {name: %[1]s}
spec: {source: {volumeSnapshotContentName: %[1]s}}
status: {boundVolumeSnapshotContentName: %[1]s, readyToUse: true, restoreSize: 1Gi}
`

// The chart runs with its defaults, and with the real provisioner and attacher under its role. The test does the work
// of the snapshotter and the registrar. It is not parallel: its controller would initialise other tests' Nodes.
func TestSidecarsServeAClaimAndItsCopiesInTwoZones(t *testing.T) {
	l, c := newLab(t), labCluster(t)
	machines := []server{l.bootServersIn("az1", "home")[0], l.bootServersIn("az2", "away")[0]}
	s := startStorage(l)
	var kubelets []*volumeKubelet
	for _, machine := range machines {
		k := startVolumeKubelet(c, startGuest(t, machine), machine.name, runLabel+"="+l.name)
		k.startDriver()
		k.register()
		kubelets = append(kubelets, k)
	}
	home, away := kubelets[0], kubelets[1]
	labKube(t, "exec", "kubectl", "apply", "-f", snapshotKinds)
	t.Cleanup(func() { labKube(t, "exec", "kubectl", "delete", "--wait=false", "-f", snapshotKinds) })
	r := installChart(l, c, home.name, l.configText, addSidecarImages(c, l.name)...)
	for _, k := range kubelets {
		c.awaitInitialised(k.name)
	}

	t.Log("a new claim gets a volume in its pod's zone")
	r.addClaimWithPod("original", nil, home)
	volume := r.awaitPodOn(home, "original")
	sum := r.inPod("original", "head -c 4000000 /dev/urandom >/data/file && sync /data/file /data && sha256sum /data/file")

	snapshot := must(s.CreateSnapshot(t.Context(), &csi.CreateSnapshotRequest{
		Name: l.name, SourceVolumeId: volume.VolumeId, Parameters: map[string]string{"force-create": "true"},
	}))(t).GetSnapshot()
	r.addSnapshot(snapshot.GetSnapshotId())
	for name, source := range map[string]*corev1.TypedLocalObjectReference{
		"restored": {APIGroup: new("snapshot.storage.k8s.io"), Kind: "VolumeSnapshot", Name: l.name},
		"cloned":   {Kind: "PersistentVolumeClaim", Name: "original"},
	} {
		t.Logf("the pod of the %s claim runs in the source's zone, although the scheduler prefers the other", name)
		r.addClaimWithPod(name, source, away)
		r.awaitPodOn(home, name)
		wantEqual(t, "the file in the "+name+" volume", sum, r.inPod(name, "sha256sum /data/file"))
	}

	t.Log("the volumes are detached and deleted with their claims")
	r.kubectl("", "delete", "pod,pvc", "restored", "cloned", "--grace-period=1", "--wait=false")
	s.awaitVolumeCount(1)
	must(s.DeleteSnapshot(t.Context(), &csi.DeleteSnapshotRequest{SnapshotId: snapshot.GetSnapshotId()}))(t)
	r.kubectl("", "delete", "pod,pvc", "original", "--grace-period=1", "--wait=false")
	s.awaitVolumeCount(0)
	eventually(t, "the PersistentVolumes to go", func(context.Context) error {
		if listed := r.kubectl("", "get", "pv"); strings.Contains(listed, l.name+"/") {
			return errors.New(listed)
		}
		return nil
	})

	driver := must(r.pod(t.Context(), "csi-controller"))(t)
	for _, container := range []string{"cleat", "csi-provisioner", "csi-attacher"} {
		if log := r.kubectl("", "logs", driver.Name, "--container="+container); strings.Contains(log, "forbidden") {
			t.Errorf("the chart's role lacks a right of %s:\n%s", container, log)
		}
	}
}

// addSidecarImages returns the flags that make helm use them.
func addSidecarImages(c *cluster, tag string) []string {
	t := c.t
	t.Helper()
	standIn, answer := filepath.Join(t.TempDir(), "liveness"), filepath.Join(t.TempDir(), "healthz")
	err := errors.Join(os.WriteFile(standIn, []byte(livenessStandIn), 0o700), os.WriteFile(answer, nil, 0o600))
	if err != nil {
		t.Fatal(err)
	}
	flags := []string{"--set=csi.sidecars.registry=lab.test"}
	for sidecar, files := range map[string][]string{
		"provisioner": {filepath.Join(labEnv(t, "CLEAT_SIDECARS"), "csi-provisioner")},
		"attacher":    {filepath.Join(labEnv(t, "CLEAT_SIDECARS"), "csi-attacher")},
		"liveness":    {standIn, answer},
	} {
		c.addImage("lab.test/"+sidecar+":"+tag, files...)
		flags = append(flags, fmt.Sprintf("--set=csi.sidecars.%[1]s.image=%[1]s:%[2]s", sidecar, tag))
	}
	return flags
}

// addClaimWithPod gives both the same name. The pod may run on any of the test's Nodes.
func (r *release) addClaimWithPod(name string, source *corev1.TypedLocalObjectReference, preferred *volumeKubelet) {
	t, meta := r.l.t, metav1.ObjectMeta{Name: name}
	t.Helper()
	claims := r.c.CoreV1().PersistentVolumeClaims(r.l.name)
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	must(claims.Create(t.Context(), &corev1.PersistentVolumeClaim{ObjectMeta: meta, Spec: corev1.PersistentVolumeClaimSpec{
		StorageClassName: new("cinder"),
		DataSource:       source,
		AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:        corev1.VolumeResourceRequirements{Requests: size},
	}}, metav1.CreateOptions{}))(t)

	onPreferred := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
		{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{preferred.name}},
	}}
	preference := corev1.PreferredSchedulingTerm{Weight: 100, Preference: onPreferred}
	must(r.c.CoreV1().Pods(r.l.name).Create(t.Context(), &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
		HostNetwork: true, NodeSelector: map[string]string{runLabel: r.l.name},
		Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{preference},
		}},
		Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		Containers:  idleContainers(),
		Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name},
		}}},
	}}, metav1.CreateOptions{}))(t)
}

// awaitPodOn waits until the claim is bound, its volume is attached to the kubelet's server, and its pod runs.
func (r *release) awaitPodOn(k *volumeKubelet, name string) (volume claim) {
	t := r.l.t
	t.Helper()
	eventually(t, "claim "+name+" to be bound", func(ctx context.Context) error {
		found := must(r.c.CoreV1().PersistentVolumeClaims(r.l.name).Get(ctx, name, metav1.GetOptions{}))(t)
		if found.Spec.VolumeName == "" {
			return errors.New(r.kubectl("", "describe", "pvc", name))
		}
		bound := must(r.c.CoreV1().PersistentVolumes().Get(ctx, found.Spec.VolumeName, metav1.GetOptions{}))(t)
		volume.Volume = &csi.Volume{VolumeId: bound.Spec.CSI.VolumeHandle}
		return nil
	})
	k.plug(k.guest.awaitDevice(volume))
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: r.l.name, Name: name}}
	r.c.awaitPod(pod, corev1.PodReady, corev1.ConditionTrue)
	return volume
}

func (r *release) inPod(name, script string) string {
	r.l.t.Helper()
	return r.kubectl("", "exec", name, "--", "sh", "-c", script)
}

// addSnapshot makes the objects that the snapshotter would. They have the lab's name.
func (r *release) addSnapshot(id string) {
	r.l.t.Helper()
	uid := r.kubectl(fmt.Sprintf(snapshotObject, r.l.name), "create", "-f", "-", "--output=jsonpath={.metadata.uid}")
	r.kubectl(fmt.Sprintf(snapshotContentObject, r.l.name, id, uid), "create", "-f", "-")
}

func (s *storage) awaitVolumeCount(want int) {
	s.t.Helper()
	awaitEqual(s.t, "the number of volumes in Cinder", want, func() int {
		left, _ := s.leftovers()
		return len(left)
	})
}
