package addons

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
)

// rollout is how far a Deployment or DaemonSet has come.
type rollout struct {
	// observed is set if the counts are of the present spec.
	observed                          bool
	wanted, total, updated, available int32
	selector                          *metav1.LabelSelector
	// failure is why pods cannot be created.
	failure string
}

// Unready returns a line for each add-on workload that is not fully available in its present version, with the
// reason that one of its pods gives.
func Unready(ctx context.Context, client kubernetes.Interface, o Options) ([]string, error) {
	objects, err := render(o)
	if err != nil {
		return nil, err
	}
	ofKubeadm, err := kubeadmWorkloads(ctx, client)
	if err != nil {
		return nil, err
	}

	var lines []string
	for _, object := range slices.Concat(workloads(objects), ofKubeadm) {
		var name string
		var state rollout
		switch object := object.(type) {
		case *appsv1.Deployment:
			name = "Deployment/" + object.Name
			state, err = deploymentRollout(ctx, client, object.Name)
		case *appsv1.DaemonSet:
			name = "DaemonSet/" + object.Name
			state, err = daemonSetRollout(ctx, client, object.Name)
		default:
			continue
		}
		problem := "not installed"
		if err == nil {
			problem, err = state.problem(ctx, client)
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("read add-on %s: %w", name, err)
		}
		if problem != "" {
			lines = append(lines, name+": "+problem)
		}
	}
	return lines, nil
}

func workloads(objects []object) (found []runtime.Object) {
	for _, object := range objects {
		if object.isWorkload() {
			found = append(found, object.Object)
		}
	}
	return found
}

// kubeadmWorkloads names kube-proxy and CoreDNS. Some clusters replace them with other programs, so each is expected
// only while the ConfigMap that kubeadm made for it is there.
func kubeadmWorkloads(ctx context.Context, client kubernetes.Interface) ([]runtime.Object, error) {
	var expected []runtime.Object
	for _, workload := range []runtime.Object{
		&appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: "kube-proxy"}},
		&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "coredns"}},
	} {
		name := workload.(metav1.Object).GetName()
		_, err := client.CoreV1().ConfigMaps(Namespace).Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			expected = append(expected, workload)
		} else if !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("read ConfigMap/%s: %w", name, err)
		}
	}
	return expected, nil
}

func deploymentRollout(ctx context.Context, client kubernetes.Interface, name string) (rollout, error) {
	d, err := client.AppsV1().Deployments(Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return rollout{}, err
	}
	state := rollout{
		observed:  d.Status.ObservedGeneration >= d.Generation,
		selector:  d.Spec.Selector,
		wanted:    max(1, *cmp.Or(d.Spec.Replicas, new(int32))), // one that was scaled to nothing does not serve
		total:     d.Status.Replicas,
		updated:   d.Status.UpdatedReplicas,
		available: d.Status.AvailableReplicas,
	}
	for _, condition := range d.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			state.failure = condition.Message
		}
	}
	return state, nil
}

func daemonSetRollout(ctx context.Context, client kubernetes.Interface, name string) (rollout, error) {
	d, err := client.AppsV1().DaemonSets(Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return rollout{}, err
	}
	return rollout{
		observed:  d.Status.ObservedGeneration >= d.Generation,
		selector:  d.Spec.Selector,
		wanted:    max(1, d.Status.DesiredNumberScheduled),
		total:     d.Status.CurrentNumberScheduled,
		updated:   d.Status.UpdatedNumberScheduled,
		available: d.Status.NumberAvailable,
	}, nil
}

// problem says what a rollout still lacks, and why. It returns "" once the rollout is complete.
func (r rollout) problem(ctx context.Context, client kubernetes.Interface) (string, error) {
	var line string
	switch {
	case r.available < r.wanted:
		line = fmt.Sprintf("%d of %d pods are available", r.available, r.wanted)
	case !r.observed:
		line = "the last change is not yet rolled out"
	case r.updated < max(r.wanted, r.total):
		line = fmt.Sprintf("%d of %d pods are up to date", r.updated, max(r.wanted, r.total))
	default:
		return "", nil
	}

	ownPods := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(r.selector)}
	pods, err := client.CoreV1().Pods(Namespace).List(ctx, ownPods)
	if err != nil {
		return "", err
	}
	if reason := cmp.Or(r.failure, podsReason(pods.Items)); reason != "" {
		line += ": " + strings.Join(strings.Fields(reason), " ")
	}
	return line, nil
}

// podsReason says why pods are not ready. It prefers a container that has failed to a pod that is only waiting.
func podsReason(pods []corev1.Pod) string {
	var waiting string
	for _, pod := range pods {
		for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			reason, failed := containerReason(status)
			line := fmt.Sprintf("pod %s, container %s: %s", pod.Name, status.Name, reason)
			if failed {
				return line
			} else if reason != "" {
				waiting = cmp.Or(waiting, line)
			}
		}
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
				waiting = cmp.Or(waiting, fmt.Sprintf("pod %s: %s: %s", pod.Name, condition.Reason, condition.Message))
			}
		}
	}
	return waiting
}

// containerReason says why a container is not ready, and whether that is a failure rather than a slow start.
func containerReason(status corev1.ContainerStatus) (reason string, failed bool) {
	waiting, ended := status.State.Waiting, status.State.Terminated
	switch {
	case status.Ready:
		return "", false
	case ended != nil:
		return exitReason(ended), ended.ExitCode != 0
	case waiting == nil:
		return "running, but not ready", false
	case waiting.Reason == "CrashLoopBackOff" && status.LastTerminationState.Terminated != nil:
		return waiting.Reason + ": " + exitReason(status.LastTerminationState.Terminated), true
	}
	starting := waiting.Reason == "ContainerCreating" || waiting.Reason == "PodInitializing"
	return strings.TrimSuffix(waiting.Reason+": "+waiting.Message, ": "), !starting
}

// exitReason ends with the last line of the container's log, which the manifests make its termination message.
func exitReason(ended *corev1.ContainerStateTerminated) string {
	message := strings.TrimSpace(ended.Message)
	last := cmp.Or(message[strings.LastIndex(message, "\n")+1:], ended.Reason)
	return strings.TrimSuffix(fmt.Sprintf("exit status %d: %s", ended.ExitCode, last), ": ")
}
