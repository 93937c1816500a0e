package holdings

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/fault"
	"cleat/internal/node"
	"cleat/internal/orphan"
	"cleat/internal/volume"
)

// This file reads Kubernetes. No list names a resource version, so each shows all that was written before it.

// liveFor is how old the last heartbeat in a live Node's status may be. A kubelet renews it every five minutes.
const liveFor = 15 * time.Minute

func pointersTo[T any](items []T) []*T {
	all := make([]*T, len(items))
	for i := range items {
		all[i] = &items[i]
	}
	return all
}

func (h *Holdings) listNodes(ctx context.Context) ([]*corev1.Node, error) {
	list, err := h.options.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list Nodes: %w", err)
	}
	return pointersTo(list.Items), nil
}

func (h *Holdings) refreshNodes(ctx context.Context) (err error) {
	h.nodes, err = h.listNodes(ctx)
	return err
}

// nodesByServer leaves out the Nodes that have no provider ID yet, and those of other providers.
func (h *Holdings) nodesByServer() orphan.Nodes {
	nodes := orphan.Nodes{}
	for _, object := range h.nodes {
		id, err := node.ParseProviderID(object.Spec.ProviderID)
		if err == nil && node.NotOpenStack(object) == "" {
			nodes[id.ServerID] = orphan.Node{Name: object.Name, Live: isLive(object)}
		}
	}
	return nodes
}

func isLive(object *corev1.Node) bool {
	return slices.ContainsFunc(object.Status.Conditions, func(c corev1.NodeCondition) bool {
		isReady := c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		return isReady && time.Since(c.LastHeartbeatTime.Time) < liveFor
	})
}

// listServices fails for a list that is seen to be incomplete, as that of a proxy which shows only some namespaces.
func (h *Holdings) listServices(ctx context.Context) ([]*corev1.Service, error) {
	list, err := h.options.Kube.CoreV1().Services(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list Services: %w", err)
	}

	isAPI := func(s corev1.Service) bool { return s.Namespace == metav1.NamespaceDefault && s.Name == "kubernetes" }
	if !slices.ContainsFunc(list.Items, isAPI) {
		return nil, fault.Wrap(errors.New("the list of Services lacks default/kubernetes, so it is incomplete")).
			WithFix("use a kubeconfig that sees all namespaces")
	}
	return pointersTo(list.Items), nil
}

// snapshotContent is the part of a VolumeSnapshotContent that is read.
type snapshotContent struct {
	Spec struct {
		Driver   string                 `json:"driver"`
		Snapshot corev1.ObjectReference `json:"volumeSnapshotRef"`
		Source   struct {
			Handle string `json:"snapshotHandle"`
		} `json:"source"`
	} `json:"spec"`
	Status struct {
		Handle string `json:"snapshotHandle"`
	} `json:"status"`
}

// listContents returns the driver's VolumeSnapshotContents. A cluster without their CustomResourceDefinition has none.
func (h *Holdings) listContents(ctx context.Context) ([]volume.Content, error) {
	const path = "/apis/snapshot.storage.k8s.io/v1/volumesnapshotcontents"
	result := h.options.Kube.Discovery().RESTClient().Get().AbsPath(path).Do(ctx)
	if apierrors.IsNotFound(result.Error()) {
		return nil, nil
	}
	if err := result.Error(); err != nil {
		return nil, fmt.Errorf("list VolumeSnapshotContents: %w", err)
	}

	body, _ := result.Raw() // its error is the one above
	var list struct {
		Items []snapshotContent `json:"items"`
	}
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, fmt.Errorf("list VolumeSnapshotContents: %w", err)
	}

	var contents []volume.Content
	for _, item := range list.Items {
		if snapshot := item.Spec.Snapshot; item.Spec.Driver == h.options.Driver {
			contents = append(contents, volume.Content{
				Handle:      cmp.Or(item.Status.Handle, item.Spec.Source.Handle),
				Snapshot:    snapshot.Namespace + "/" + snapshot.Name,
				SnapshotUID: string(snapshot.UID),
			})
		}
	}
	return contents, nil
}
