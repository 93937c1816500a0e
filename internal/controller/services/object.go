package services

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
)

const finalizer = servicehelpers.LoadBalancerCleanupFinalizer

// removingAnnotation holds the UID of a Service that stays while its load balancer is being removed. If it asks for
// one again meanwhile, the removal is finished first, or its annotations would name a load balancer that is gone.
const removingAnnotation = "cleat.v1.removing"

func isRemoving(service *corev1.Service) bool {
	return service != nil && service.UID != "" && service.Annotations[removingAnnotation] == string(service.UID)
}

func keyOf(service *corev1.Service) string { return service.Namespace + "/" + service.Name }

func hasAddress(service *corev1.Service) bool { return len(service.Status.LoadBalancer.Ingress) > 0 }

// Wanted reports whether a Service, which may be nil, asks this controller for a load balancer.
func Wanted(service *corev1.Service) bool {
	return service != nil && service.DeletionTimestamp == nil &&
		service.Spec.Type == corev1.ServiceTypeLoadBalancer && service.Spec.LoadBalancerClass == nil
}

// Unwanted reports whether a Service waits for its load balancer to be removed.
func Unwanted(service *corev1.Service) bool {
	noLongerAsks := service.DeletionTimestamp != nil || service.Spec.Type != corev1.ServiceTypeLoadBalancer
	return noLongerAsks && hasFinalizer(service)
}

func hasFinalizer(service *corev1.Service) bool {
	return slices.Contains(service.Finalizers, finalizer)
}

// sameRequest reports whether two versions of a Service ask for the same.
func sameRequest(a, b *corev1.Service) bool {
	return a != nil && b != nil && a.UID == b.UID && a.DeletionTimestamp.Equal(b.DeletionTimestamp) &&
		maps.Equal(a.Annotations, b.Annotations) && equality.Semantic.DeepEqual(a.Spec, b.Spec)
}

// sameState is sameRequest, and also compares what the controller writes.
func sameState(a, b *corev1.Service) bool {
	return sameRequest(a, b) && hasFinalizer(a) == hasFinalizer(b) &&
		equality.Semantic.DeepEqual(a.Status.LoadBalancer, b.Status.LoadBalancer)
}

// write applies edit to a Service, and fails with a conflict if someone else has changed it meanwhile: the result
// of a long pass must not overwrite a newer annotation. The status subresource takes metadata too, and is the
// one write that every role for a Service controller allows.
func (c *Controller) write(
	ctx context.Context, service *corev1.Service, edit func(*corev1.Service),
) (*corev1.Service, error) {
	next := service.DeepCopy()
	edit(next)
	if sameState(service, next) {
		return service, nil
	}

	patch, err := patchBetween(service, next)
	if err != nil {
		return nil, fmt.Errorf("update Service %s: %w", keyOf(service), err)
	}
	if err := c.writes.Acquire(ctx, 1); err != nil {
		return nil, fmt.Errorf("update Service %s: %w", keyOf(service), err)
	}
	defer c.writes.Release(1)

	c.expectWrite(next)
	written, err := c.options.Kube.CoreV1().Services(service.Namespace).Patch(
		ctx, service.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	if err != nil {
		return nil, fmt.Errorf("update Service %s: %w", keyOf(service), err)
	}
	c.latest.Mutation(written)
	return written, nil
}

func patchBetween(old, next *corev1.Service) ([]byte, error) {
	old = old.DeepCopy()
	old.ResourceVersion = "" // so that the patch holds it, as its precondition
	before, err := json.Marshal(old)
	if err != nil {
		return nil, err
	}
	after, err := json.Marshal(next)
	if err != nil {
		return nil, err
	}
	return strategicpatch.CreateTwoWayMergePatch(before, after, corev1.Service{})
}
