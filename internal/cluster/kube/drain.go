package kube

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// detachTime is how long a drained Node's volumes get to detach. Deleting the server detaches the rest.
const detachTime = 2 * time.Minute

// Drain evicts the pods of a cordoned Node and waits until they are gone. It never deletes a pod in spite of a
// disruption budget. (kubectl's own package for this would bring kustomize into every cleat process.)
func (c *Client) Drain(ctx context.Context, name string, limit time.Duration, allow Allow) error {
	if err := RetryFor(ctx, limit, func() error { return c.evictAll(ctx, name, allow) }); err != nil {
		return err
	}

	// Volumes that stay attached do not fail the drain, so only an interruption is returned.
	_ = RetryFor(ctx, min(limit, detachTime), func() error { return c.checkDetached(ctx, name) })
	return context.Cause(ctx)
}

// checkDetached fails while a Node has volumes attached that its kubelet can still unmount.
func (c *Client) checkDetached(ctx context.Context, name string) error {
	node, err := c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return ignoreNotFound(err)
	}
	if len(node.Status.VolumesAttached) > 0 && NotReady(node) == nil {
		return errors.New("volumes are attached")
	}
	return nil
}

// evictAll asks once for the eviction of each pod of a Node, and fails while any pod is left.
func (c *Client) evictAll(ctx context.Context, name string, allow Allow) error {
	node, err := c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return ignoreNotFound(err)
	}
	pods, err := c.podsOn(ctx, name)
	if err != nil {
		return err
	}

	// A pod that names its Node starts there in spite of the cordon, so each pass looks for new losses.
	if err := allow.checkPods(pods); err != nil {
		return Permanent(err)
	}

	var left []string
	for _, pod := range pods {
		if staysOnNode(&pod) || isAbandoned(&pod, node) {
			continue
		}

		why := "is still shutting down"
		if pod.DeletionTimestamp == nil {
			if err := c.evict(ctx, &pod); err != nil {
				why = "cannot be evicted: " + withCauses(err)
			}
		}
		left = append(left, fmt.Sprintf("pod %s/%s %s", pod.Namespace, pod.Name, why))
	}
	if len(left) > 0 {
		return errors.New(strings.Join(left, "; "))
	}
	return nil
}

// isAbandoned reports whether a deleted pod's grace period is over on a Node whose kubelet will never confirm its end.
func isAbandoned(pod *corev1.Pod, node *corev1.Node) bool {
	return pod.DeletionTimestamp != nil && time.Now().After(pod.DeletionTimestamp.Time) && NotReady(node) != nil
}

func (c *Client) podsOn(ctx context.Context, node string) ([]corev1.Pod, error) {
	onNode := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()}
	pods, err := c.CoreV1().Pods(metav1.NamespaceAll).List(ctx, onNode)
	if err != nil {
		return nil, fmt.Errorf("list the pods of Node %s: %w", node, err)
	}
	return pods.Items, nil
}

func staysOnNode(pod *corev1.Pod) bool {
	return isStatic(pod) || isOfDaemonSet(pod) || hasFinished(pod)
}

func isStatic(pod *corev1.Pod) bool {
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return static
}

func isOfDaemonSet(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return owner != nil && owner.Kind == "DaemonSet"
}

func hasFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func (c *Client) evict(ctx context.Context, pod *corev1.Pod) error {
	eviction := &policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		// The UID spares a new pod of the same name, as a StatefulSet makes.
		DeleteOptions: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}},
	}

	// Without MaxRetries(0) the client would wait out a budget's Retry-After, and hold up the other pods.
	err := c.CoreV1().RESTClient().Post().
		Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		MaxRetries(0).Body(eviction).Do(ctx).Error()
	return ignoreNotFound(err)
}

// withCauses returns the message of a refused eviction with its causes, which name the disruption budget.
func withCauses(err error) string {
	text := strings.TrimSuffix(err.Error(), ".")
	if failure, ok := errors.AsType[*apierrors.StatusError](err); ok && failure.ErrStatus.Details != nil {
		for _, cause := range failure.ErrStatus.Details.Causes {
			text += " (" + cause.Message + ")"
		}
	}
	return text
}
