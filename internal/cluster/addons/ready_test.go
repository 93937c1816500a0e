package addons_test

import (
	"path"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/cluster/addons"
	"cleat/internal/localkube/kubetest"
)

// No controller manager or kubelet runs here, so the test writes the statuses that they would.
func TestAnAddonThatIsNotRolledOutIsNamedWithItsReason(t *testing.T) {
	t.Parallel()
	cluster := kubetest.Start(t)
	r := newTestCluster(cluster)
	r.o.Volumes = false
	r.o.Addons.NetworkPolicy.Enabled = new(false)
	ctx, apps, pods, update := t.Context(), r.AppsV1(), r.CoreV1().Pods(addons.Namespace), metav1.UpdateOptions{}
	want := func(lines ...string) {
		t.Helper()
		if diff := cmp.Diff(lines, must(addons.Unready(ctx, r, r.o))(t)); diff != "" {
			t.Errorf("-want +got:\n%s", diff)
		}
	}
	want(flannel+": not installed", controller+": not installed")
	r.converge(t)
	want(flannel+": 0 of 1 pods are available", controller+": 0 of 1 pods are available")

	set := must(apps.DaemonSets(addons.Namespace).Get(ctx, path.Base(flannel), get))(t)
	set.Status = appsv1.DaemonSetStatus{
		ObservedGeneration:     set.Generation,
		DesiredNumberScheduled: 2, CurrentNumberScheduled: 2, UpdatedNumberScheduled: 2, NumberReady: 2, NumberAvailable: 2,
	}
	must(apps.DaemonSets(addons.Namespace).UpdateStatus(ctx, set, update))(t)

	d := r.deployment(t, controller)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "p", Labels: d.Spec.Template.Labels},
		Spec:       d.Spec.Template.Spec,
	}
	pod = must(pods.Create(ctx, pod, metav1.CreateOptions{}))(t)
	waiting := func(reason, message string, last *corev1.ContainerStateTerminated) corev1.PodStatus {
		state := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
		return corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{
			Name:                 "cleat",
			State:                state,
			LastTerminationState: corev1.ContainerState{Terminated: last},
		}}}
	}
	crash := &corev1.ContainerStateTerminated{ExitCode: 1, Message: "starting\ncleat: wrong region\n"}
	crashing := waiting("CrashLoopBackOff", "back-off 10s", crash)
	for reason, status := range map[string]corev1.PodStatus{
		"pod p: Unschedulable: no free ports": {Conditions: []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: "Unschedulable", Message: "no free\nports"},
		}},
		"pod p, container cleat: ContainerCreating":              waiting("ContainerCreating", "", nil),
		"pod p, container cleat: ImagePullBackOff: no such host": waiting("ImagePullBackOff", "no such host", nil),

		"pod p, container cleat: CrashLoopBackOff: exit status 1: cleat: wrong region": crashing,
	} {
		pod.Status = status
		pod = must(pods.UpdateStatus(ctx, pod, update))(t)
		want(controller + ": 0 of 1 pods are available: " + reason)
	}
	if err := pods.Delete(ctx, pod.Name, metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}

	report := func(total, updated int32) {
		d := r.deployment(t, controller)
		d.Status = appsv1.DeploymentStatus{
			ObservedGeneration: d.Generation, Replicas: total, UpdatedReplicas: updated, ReadyReplicas: 1, AvailableReplicas: 1,
		}
		must(apps.Deployments(addons.Namespace).UpdateStatus(ctx, d, update))(t)
	}
	report(1, 1)
	want()
	r.o.Image = "images.test/cleat:2"
	r.converge(t)
	want(controller + ": the last change is not yet rolled out")
	report(2, 1)
	want(controller + ": 1 of 2 pods are up to date")

	stranger := kubetest.AddUser(t, cluster, "stranger", nil)
	if lines, err := addons.Unready(ctx, stranger.Client, r.o); err == nil {
		t.Errorf("a failed read gave %q", lines)
	}
	if preview, err := addons.Outdated(ctx, stranger.Config, r.o); err == nil {
		t.Errorf("a failed read gave %v", preview)
	}
}
