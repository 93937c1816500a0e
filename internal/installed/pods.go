package installed

import (
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// PodCount is what a workload's status says of its pods.
type PodCount struct {
	// Known is false until kube-controller-manager has seen the workload.
	Known bool
	// Wanted is, for a DaemonSet, the number of Nodes that it fits.
	Wanted, Available int32
}

func podCountOf(object runtime.Object) PodCount {
	switch w := object.(type) {
	case *appsv1.Deployment:
		return PodCount{w.Status.ObservedGeneration > 0, replicasOf(w.Spec.Replicas), w.Status.AvailableReplicas}
	case *appsv1.StatefulSet:
		return PodCount{w.Status.ObservedGeneration > 0, replicasOf(w.Spec.Replicas), w.Status.AvailableReplicas}
	case *appsv1.DaemonSet:
		return PodCount{w.Status.ObservedGeneration > 0, w.Status.DesiredNumberScheduled, w.Status.NumberAvailable}
	default:
		return PodCount{}
	}
}

// replicasOf applies Kubernetes' default of one replica.
func replicasOf(replicas *int32) int32 {
	if replicas == nil {
		return 1
	}
	return *replicas
}
