package cluster

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
)

// snapshotContentsPath exists only in a cluster that has the snapshot controller's resources.
const snapshotContentsPath = "/apis/snapshot.storage.k8s.io/v1/volumesnapshotcontents"

// snapshotContent is the part of a VolumeSnapshotContent that says whether its snapshot is retained.
type snapshotContent struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		DeletionPolicy string          `json:"deletionPolicy"`
		Source         snapshotPointer `json:"source"`
	} `json:"spec"`
	Status snapshotPointer `json:"status"`
}

type snapshotPointer struct {
	Handle string `json:"snapshotHandle"`
}

// readWhatToKeep lists the Services, the claims of the volumes, and the volumes and snapshots that are retained.
func readWhatToKeep(ctx context.Context, client *kube.Client) (infra.APIAnswer, error) {
	answer := infra.APIAnswer{Claims: map[string]string{}, Retained: map[string]string{}}
	services, err := client.CoreV1().Services(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return answer, fmt.Errorf("list the Services: %w", err)
	}
	for i := range services.Items {
		answer.Services = append(answer.Services, &services.Items[i])
	}

	volumes, err := client.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return answer, fmt.Errorf("list the PersistentVolumes: %w", err)
	}
	for i := range volumes.Items {
		noteVolume(answer, &volumes.Items[i])
	}

	contents, err := listSnapshotContents(ctx, client)
	if err != nil {
		return answer, fmt.Errorf("list the VolumeSnapshotContents: %w", err)
	}
	for _, content := range contents {
		for _, id := range []string{content.Spec.Source.Handle, content.Status.Handle} {
			if id != "" && content.Spec.DeletionPolicy != "Delete" {
				answer.Retained[id] = "VolumeSnapshotContent " + content.Name + " says Retain"
			}
		}
	}
	return answer, nil
}

// noteVolume adds a PersistentVolume to the answer, if it is one of Cinder's.
func noteVolume(answer infra.APIAnswer, volume *corev1.PersistentVolume) {
	var id string
	switch source := volume.Spec; {
	case source.CSI != nil && source.CSI.Driver == cinderDriver:
		id = source.CSI.VolumeHandle
	case source.Cinder != nil:
		id = source.Cinder.VolumeID
	default:
		return
	}

	answer.Claims[id] = ""
	if claim := volume.Spec.ClaimRef; claim != nil {
		answer.Claims[id] = claim.Namespace + "/" + claim.Name
	}
	if policy := volume.Spec.PersistentVolumeReclaimPolicy; policy != corev1.PersistentVolumeReclaimDelete {
		answer.Retained[id] = fmt.Sprintf("PersistentVolume %s says %s", volume.Name, policy)
	}
}

// cinderDriver is the name under which the cluster's volume driver is installed.
const cinderDriver = "cinder.csi.openstack.org"

func listSnapshotContents(ctx context.Context, client *kube.Client) ([]snapshotContent, error) {
	request := client.CoreV1().RESTClient().Get().AbsPath(snapshotContentsPath).SetHeader("Accept", "application/json")
	body, err := request.DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}

	var list struct {
		Items []snapshotContent `json:"items"`
	}
	err = json.Unmarshal(body, &list)
	return list.Items, err
}
