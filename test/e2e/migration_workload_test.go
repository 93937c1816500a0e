//go:build e2e

package e2e

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// writerScript appends 1, 2, 3 and so on to a file, and logs each number once it is on the disk.
	// It ends at the first write that fails, and its pod is not restarted.
	writerScript = `number=0
until [ -e /tmp/stop ]; do
	number=$((number + 1))
	echo $number | dd of=/data/numbers oflag=append conv=notrunc,fsync status=none
	echo $number
	sleep 0.25
done`
	// mountedScript fails unless /data is a disk that can be written, and then keeps it in use.
	mountedScript = `grep '^/dev/loop.* /data ext4 ' /proc/mounts; touch /data/file; echo written; sleep 86400`

	attachmentObject = `
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: csi-%x}
spec: {attacher: ` + csiDriverName + `, nodeName: %s, source: {persistentVolumeName: %s}}
`
)

func (w *wholeCluster) addClaim(name string) {
	w.t.Helper()
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}}
	claim.Spec = corev1.PersistentVolumeClaimSpec{
		StorageClassName: new(peerClass),
		AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:        corev1.VolumeResourceRequirements{Requests: size},
	}
	claims := w.cluster.CoreV1().PersistentVolumeClaims(metav1.NamespaceDefault)
	must(claims.Create(w.t.Context(), claim, metav1.CreateOptions{}))(w.t)
}

// attach waits for a claim's volume, and has the attacher attach it before any pod asks for it. The lab's disks
// appear a moment after Cinder reports them, and the peer's driver would ask the metadata address for a missing one.
func (w *wholeCluster) attach(claimName string) {
	t, core := w.t, w.cluster.CoreV1()
	t.Helper()
	var name string
	eventually(t, "claim "+claimName+" to be bound", func(ctx context.Context) error {
		found := must(core.PersistentVolumeClaims(metav1.NamespaceDefault).Get(ctx, claimName, metav1.GetOptions{}))(t)
		if name = found.Spec.VolumeName; name == "" {
			return fmt.Errorf("it is %s", found.Status.Phase)
		}
		return nil
	})
	id := must(core.PersistentVolumes().Get(t.Context(), name, metav1.GetOptions{}))(t).Spec.CSI.VolumeHandle
	// Kubernetes finds the attachment by this name, and deletes it after the pod.
	hash := sha256.Sum256([]byte(id + csiDriverName + w.node.name))
	w.kubectl(fmt.Sprintf(attachmentObject, hash, w.node.name, name), "create", "--filename=-")
	w.guest.awaitDevice(claim{Volume: &csi.Volume{VolumeId: id}})
}

// startPod runs a script once, with a claim's volume at /data.
func (w *wholeCluster) startPod(name, claimName, script string) {
	w.t.Helper()
	w.attach(claimName)
	containers := idleContainers()
	containers[0].Command = []string{"sh", "-ec", script}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{
		HostNetwork: true, RestartPolicy: corev1.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64(1)),
		Containers: containers,
		Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claimName},
		}}},
	}}
	must(w.cluster.CoreV1().Pods(metav1.NamespaceDefault).Create(w.t.Context(), pod, metav1.CreateOptions{}))(w.t)
}

// awaitOutput waits until a pod is in a phase and its log satisfies done, and returns the log.
func (w *wholeCluster) awaitOutput(name string, phase corev1.PodPhase, done func(log string) bool) (log string) {
	t, pods := w.t, w.cluster.CoreV1().Pods(metav1.NamespaceDefault)
	t.Helper()
	eventually(t, "the output of pod "+name, func(ctx context.Context) error {
		status := must(pods.Get(ctx, name, metav1.GetOptions{}))(t).Status
		text, err := pods.GetLogs(name, &corev1.PodLogOptions{}).DoRaw(ctx)
		log = string(text)
		if status.Phase == corev1.PodFailed {
			t.Fatalf("pod %s has failed: %s", name, log)
		}
		if err == nil && (status.Phase != phase || !done(log)) {
			return fmt.Errorf("it is %s, and has logged %q", status.Phase, log)
		}
		return err
	})
	return log
}

func anyOutput(string) bool { return true }

// awaitMoreWrites fails unless the writer is still writing.
func (w *wholeCluster) awaitMoreWrites() {
	w.t.Helper()
	before := w.awaitOutput("writer", corev1.PodRunning, anyOutput)
	w.awaitOutput("writer", corev1.PodRunning, func(log string) bool { return len(log) > len(before) })
}

// wantEveryWrite stops the writer, and has another pod read the volume after it was detached and attached again.
func (w *wholeCluster) wantEveryWrite() {
	t := w.t
	t.Helper()
	w.kubectl("", "exec", "writer", "--", "touch", "/tmp/stop")
	confirmed := strings.Fields(w.awaitOutput("writer", corev1.PodSucceeded, anyOutput))
	last := must(strconv.Atoi(confirmed[len(confirmed)-1]))(t)
	w.kubectl("", "delete", "pods", "--all", "--wait=false")
	w.awaitAttachments(0)

	w.startPod("reader", "writer", "cat /data/numbers")
	var want strings.Builder
	for number := range last {
		fmt.Fprintln(&want, number+1)
	}
	wantEqual(t, "the numbers on the volume", want.String(), w.awaitOutput("reader", corev1.PodSucceeded, anyOutput))
	t.Logf("%d writes were read back", last)
}

func (w *wholeCluster) awaitAttachments(want int) {
	w.t.Helper()
	eventually(w.t, "the number of VolumeAttachments", func(ctx context.Context) error {
		found := must(w.cluster.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{}))(w.t)
		return difference(want, len(found.Items))
	})
}
