package kube

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"cleat/internal/fault"
)

// LossKind is a kind of thing that does not survive the removal of its Node.
type LossKind string

// The kinds, as a plan names them.
const (
	// UnmanagedPod is a pod that no controller would start again.
	UnmanagedPod LossKind = "pod"
	// PodData is what a pod keeps in emptyDir and hostPath volumes.
	PodData LossKind = "data of pod"
	// LocalVolume is the data of a PersistentVolume on the server's own disks.
	LocalVolume LossKind = "data of PersistentVolume"
)

// Loss is a pod or data that is lost when its Node is removed.
type Loss struct {
	Kind               LossKind
	Name, Node, Detail string
}

// Allow says which losses the operator has accepted. PodData needs no consent, since any eviction ends it.
type Allow struct {
	UnmanagedPods, LocalVolumes bool
}

// Check refuses a loss that was not accepted.
func (a Allow) Check(loss Loss) error {
	switch {
	case loss.Kind == UnmanagedPod && !a.UnmanagedPods:
		return fault.Errorf("pod %s on %s has no controller, so nothing would start it again", loss.Name, loss.Node).
			WithFix("move or delete it, or add --delete-unmanaged-pods")
	case loss.Kind == LocalVolume && !a.LocalVolumes:
		return fault.Errorf("the data of PersistentVolume %s (%s) is on server %s, and would be deleted with it",
			loss.Name, loss.Detail, loss.Node,
		).WithFix("move the data and delete the volume, or add --delete-local-volumes")
	}
	return nil
}

// checkPods refuses the first loss among these pods that was not accepted.
func (a Allow) checkPods(pods []corev1.Pod) error {
	for i := range pods {
		for _, loss := range podLosses(&pods[i]) {
			if err := a.Check(loss); err != nil {
				return err
			}
		}
	}
	return nil
}

// Losses returns what would be lost with these Nodes.
func (c *Client) Losses(ctx context.Context, nodes []*corev1.Node) ([]Loss, error) {
	if len(nodes) == 0 {
		return nil, nil
	}
	volumes, err := c.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the PersistentVolumes: %w", err)
	}

	var losses []Loss
	for _, node := range nodes {
		pods, err := c.podsOn(ctx, node.Name)
		if err != nil {
			return nil, err
		}
		for i := range pods {
			losses = append(losses, podLosses(&pods[i])...)
		}
		for i := range volumes.Items {
			volume := &volumes.Items[i]
			if claim := volume.Spec.ClaimRef; claim != nil && isStoredOn(volume, node, pods) {
				detail := "claim " + claim.Namespace + "/" + claim.Name
				losses = append(losses, Loss{Kind: LocalVolume, Name: volume.Name, Node: node.Name, Detail: detail})
			}
		}
	}
	return losses, nil
}

func podLosses(pod *corev1.Pod) (losses []Loss) {
	if isStatic(pod) || hasFinished(pod) || pod.DeletionTimestamp != nil {
		return nil
	}

	name, node := pod.Namespace+"/"+pod.Name, pod.Spec.NodeName
	if metav1.GetControllerOf(pod) == nil {
		losses = append(losses, Loss{Kind: UnmanagedPod, Name: name, Node: node, Detail: "it has no controller"})
	}
	if pod.Namespace == system && pod.Labels["app.kubernetes.io/name"] == "cleat" {
		return losses // the volume driver's emptyDir holds only its socket
	}

	var volumes []string
	for _, volume := range pod.Spec.Volumes {
		if volume.EmptyDir != nil {
			volumes = append(volumes, "emptyDir "+volume.Name)
		} else if volume.HostPath != nil && !isOfDaemonSet(pod) { // a DaemonSet's is about the server itself
			volumes = append(volumes, "hostPath "+volume.HostPath.Path)
		}
	}
	if len(volumes) > 0 {
		losses = append(losses, Loss{Kind: PodData, Name: name, Node: node, Detail: strings.Join(volumes, ", ")})
	}
	return losses
}

// isStoredOn reports whether a claimed volume's data is on a Node's own disks. pods are the Node's.
func isStoredOn(volume *corev1.PersistentVolume, node *corev1.Node, pods []corev1.Pod) bool {
	isPath := volume.Spec.Local != nil || volume.Spec.HostPath != nil
	affinity := volume.Spec.NodeAffinity
	if affinity == nil || affinity.Required == nil {
		return isPath && slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return usesClaim(&pod, volume.Spec.ClaimRef) })
	}

	matches, err := nodeaffinity.NewLazyErrorNodeSelector(affinity.Required).Match(node)
	mayMatch := matches || err != nil
	isLocal := isPath || namesNode(affinity.Required, node)
	return mayMatch && isLocal
}

func usesClaim(pod *corev1.Pod, claim *corev1.ObjectReference) bool {
	return pod.Namespace == claim.Namespace && slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim.Name
	})
}

// namesNode recognises the volumes of CSI drivers for local disks, which tie each to one Node under a key of their own.
func namesNode(selector *corev1.NodeSelector, node *corev1.Node) bool {
	for _, term := range selector.NodeSelectorTerms {
		for _, requirement := range slices.Concat(term.MatchExpressions, term.MatchFields) {
			if requirement.Operator != corev1.NodeSelectorOpIn || len(requirement.Values) != 1 {
				continue
			}
			if value := requirement.Values[0]; value == node.Name || value == node.Labels[corev1.LabelHostname] {
				return true
			}
		}
	}
	return false
}
