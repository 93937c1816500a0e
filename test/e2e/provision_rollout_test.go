//go:build e2e

package e2e

import (
	"context"
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/cluster/kube"
)

// reportRollouts writes the statuses that the controller manager would. No container runs on a stand-in, so a pod
// counts as available if there is a Ready Node for it.
func (f *fleet) reportRollouts(ctx context.Context) error {
	apps := f.client.AppsV1()
	nodes, nodesErr := f.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	sets, setsErr := apps.DaemonSets(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{})
	deployments, err := apps.Deployments(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{})
	if err = errors.Join(nodesErr, setsErr, err); err != nil {
		return err
	}
	var ready, readyControlPlane int32
	for _, node := range nodes.Items {
		if kube.NotReady(&node) != nil {
			continue
		}
		ready++
		if _, marked := node.Labels[kube.ControlPlaneLabel]; marked {
			readyControlPlane++
		}
	}

	for _, set := range sets.Items {
		all := int32(len(nodes.Items))
		status := appsv1.DaemonSetStatus{
			ObservedGeneration:     set.Generation,
			DesiredNumberScheduled: all, CurrentNumberScheduled: all, UpdatedNumberScheduled: all,
			NumberReady: ready, NumberAvailable: ready,
		}
		if !equality.Semantic.DeepEqual(set.Status, status) {
			set.Status = status
			err = errors.Join(err, errOf(apps.DaemonSets(set.Namespace).UpdateStatus(ctx, &set, metav1.UpdateOptions{})))
		}
	}
	for _, d := range deployments.Items {
		all, available := *d.Spec.Replicas, min(*d.Spec.Replicas, readyControlPlane)
		status := appsv1.DeploymentStatus{
			ObservedGeneration: d.Generation, Replicas: all, UpdatedReplicas: all,
			ReadyReplicas: available, AvailableReplicas: available,
		}
		if !equality.Semantic.DeepEqual(d.Status, status) {
			d.Status = status
			err = errors.Join(err, errOf(apps.Deployments(d.Namespace).UpdateStatus(ctx, &d, metav1.UpdateOptions{})))
		}
	}
	return err
}

// renewLease is the kubelet's heartbeat.
func (s *standIn) renewLease(ctx context.Context) error {
	leases := s.client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease, err := leases.Get(ctx, s.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: s.name}}
		return errOf(leases.Create(ctx, lease, metav1.CreateOptions{}))
	} else if err != nil {
		return err
	}
	lease.Spec.RenewTime = new(metav1.NowMicro())
	return errOf(leases.Update(ctx, lease, metav1.UpdateOptions{}))
}
