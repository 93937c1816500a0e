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
	_ = RetryFor(ctx, min(limit, detachTime), func() error {
		node, err := c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err == nil && len(node.Status.VolumesAttached) > 0 && NotReady(node) == nil {
			return errors.New("volumes are attached")
		}
		return ignoreNotFound(err)
	})
	return context.Cause(ctx)
}

// evictAll makes one pass, and fails while any pod is left.
func (c *Client) evictAll(ctx context.Context, name string, allow Allow) error {
	node, err := c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return ignoreNotFound(err)
	}
	pods, err := c.podsOn(ctx, name)
	if err != nil {
		return err
	}
	for i := range pods { // a pod that names its Node starts there in spite of the cordon
		for _, loss := range podLosses(&pods[i]) {
			if err := allow.Check(loss); err != nil {
				return Permanent(err)
			}
		}
	}

	var left []string
	for _, pod := range pods {
		why := "is still shutting down"
		switch {
		case staysOnNode(&pod):
			continue
		case pod.DeletionTimestamp == nil:
			if err := c.evict(ctx, &pod); err != nil {
				why = "cannot be evicted: " + explain(err)
			}
		case NotReady(node) != nil && time.Now().After(pod.DeletionTimestamp.Time):
			continue // its time is up, and no kubelet will confirm its end
		}
		left = append(left, fmt.Sprintf("pod %s/%s %s", pod.Namespace, pod.Name, why))
	}
	if len(left) > 0 {
		return errors.New(strings.Join(left, "; "))
	}
	return nil
}

func (c *Client) podsOn(ctx context.Context, node string) ([]corev1.Pod, error) {
	pods, err := c.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()})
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
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}}, // its successor may have its name
	}
	// The client would otherwise sit out each Retry-After, with the other pods waiting.
	err := c.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		MaxRetries(0).Body(eviction).Do(ctx).Error()
	return ignoreNotFound(err)
}

// explain adds the causes, which name the disruption budget.
func explain(err error) string {
	text := strings.TrimSuffix(err.Error(), ".")
	if failure, ok := errors.AsType[*apierrors.StatusError](err); ok && failure.ErrStatus.Details != nil {
		for _, cause := range failure.ErrStatus.Details.Causes {
			text += " (" + cause.Message + ")"
		}
	}
	return text
}
