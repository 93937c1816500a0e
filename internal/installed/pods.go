package installed

// PodCount is what a workload's status says of its pods.
type PodCount struct {
	// Known is false until kube-controller-manager has seen the workload.
	Known bool
	// Wanted is, for a DaemonSet, the number of Nodes that it fits.
	Wanted, Available int32
}

// replicasOf applies Kubernetes' default of one replica.
func replicasOf(replicas *int32) int32 {
	if replicas == nil {
		return 1
	}
	return *replicas
}
