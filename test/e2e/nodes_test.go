//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/google/uuid"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudapi "k8s.io/cloud-provider/api"

	"cleat/internal/localkube"
	"cleat/internal/localkube/kubetest"
)

func TestNodesFollowTheirServers(t *testing.T) {
	t.Parallel()
	l, c := newLab(t), newCluster(t)
	booted := l.bootServers("Web_1", "stopped", "deleted")
	named, stopped, deleted := booted[0], booted[1], booted[2]
	startController(l, c, l.configText, "--node-monitor-period=1s")

	c.join("worker-1", stopped)
	byHostName := localkube.NewNode("web-1-"+l.name+".novalocal", "")
	bySwappedUUID := localkube.NewNode("swapped", swapByteOrder(named.id))
	byAddress := localkube.NewNode("addressed", "")
	byAddress.Annotations = map[string]string{cloudapi.AnnotationAlphaProvidedIPAddr: deleted.address}
	for node, s := range map[*corev1.Node]server{byHostName: named, bySwappedUUID: named, byAddress: deleted} {
		c.addNode(node)
		wantNodeOf(t, c.awaitInitialised(node.Name), s)
	}
	conflicting := localkube.NewNode(stopped.name, deleted.id)
	c.addNode(conflicting)
	c.awaitNodeEvent(conflicting.Name, "ServerEvidenceConflict")

	err := errors.Join(
		servers.Stop(t.Context(), l.nova, stopped.id).Err,
		servers.Delete(t.Context(), l.nova, deleted.id).Err,
	)
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"worker-1", byHostName.Name, byAddress.Name, conflicting.Name} {
		c.setNodeReady(name, corev1.ConditionUnknown)
	}
	c.awaitShutdownTaint("worker-1", true)
	c.awaitNodeRemoval(byAddress.Name)
	c.awaitShutdownTaint(byHostName.Name, false)
	must(c.CoreV1().Nodes().Get(t.Context(), conflicting.Name, metav1.GetOptions{}))(t)
	c.setNodeReady("worker-1", corev1.ConditionTrue)
	c.awaitShutdownTaint("worker-1", false)
}

// swapByteOrder gives a server's ID as an old SMBIOS reports it.
func swapByteOrder(serverID string) string {
	id := uuid.MustParse(serverID)
	for _, field := range [][]byte{id[0:4], id[4:6], id[6:8]} {
		slices.Reverse(field)
	}
	return id.String()
}

func (c *cluster) setNodeReady(name string, status corev1.ConditionStatus) {
	c.t.Helper()
	patch := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": %q}]}}`, status)
	must(c.CoreV1().Nodes().Patch(c.t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{}, "status"))(c.t)
}

func (c *cluster) awaitNodeEvent(name, reason string) {
	c.t.Helper()
	kubetest.Eventually(c.t, "the Event "+reason+" on Node "+name, func(ctx context.Context) error {
		options := metav1.ListOptions{FieldSelector: "involvedObject.name=" + name + ",reason=" + reason}
		events, err := c.CoreV1().Events("").List(ctx, options)
		if err == nil && len(events.Items) == 0 {
			return errors.New("there is none")
		}
		return err
	})
}

func (c *cluster) awaitShutdownTaint(name string, want bool) {
	c.t.Helper()
	isShutdown := func(taint corev1.Taint) bool { return taint.Key == cloudapi.TaintNodeShutdown }
	what := fmt.Sprintf("the shutdown taint of Node %s to be %t", name, want)
	kubetest.Eventually(c.t, what, func(ctx context.Context) error {
		node, err := c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err == nil && slices.ContainsFunc(node.Spec.Taints, isShutdown) != want {
			return fmt.Errorf("it has %v", node.Spec.Taints)
		}
		return err
	})
}

func (c *cluster) awaitNodeRemoval(name string) {
	c.t.Helper()
	kubetest.Eventually(c.t, "Node "+name+" to be removed", func(ctx context.Context) error {
		if _, err := c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("it is still there"), err)
		}
		return nil
	})
}
