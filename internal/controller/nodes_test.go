package controller_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudapi "k8s.io/cloud-provider/api"

	"cleat/internal/localkube/kubetest"
	"cleat/internal/node"
	"cleat/internal/sim"
)

func (s site) setReady(t *testing.T, name string, status v1.ConditionStatus) {
	t.Helper()
	patch := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": %q}]}}`, status)
	nodes := s.Client.CoreV1().Nodes()
	_, err := nodes.Patch(t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	if err != nil {
		t.Fatal(err)
	}
}

func (s site) testLifeOfANode(t *testing.T) {
	cloud, conf := serve(t, sim.Options{})
	stopped := cloud.AddServer(sim.ServerSpec{Name: "Server One", Zone: "az2", Status: "SHUTOFF"})
	s.register(t, "any-name", func(n *v1.Node) { n.Status.NodeInfo.SystemUUID = stopped.ID })
	deleted := cloud.AddServer(sim.ServerSpec{Name: "deleted"})
	cloud.DeleteServer(deleted.ID)
	s.register(t, "deleted", func(n *v1.Node) { n.Spec = v1.NodeSpec{ProviderID: "openstack:///" + deleted.ID} })
	s.register(t, "foreign", func(n *v1.Node) { n.Spec = v1.NodeSpec{ProviderID: "aws:///zone/i-1"} })
	s.register(t, "physical", func(n *v1.Node) { n.Labels = map[string]string{node.UnmanagedLabel: "true"} })
	s.register(t, "unmatched", nil)
	s.start(t, conf, []string{"OS_CCM_REGIONAL=true"},
		"--node-monitor-period=200ms", "--node-status-update-frequency=1s")

	got := s.awaitNode(t, "any-name", "is initialised and shut down", func(n *v1.Node) bool {
		return initialized(n) && hasTaint(n, cloudapi.TaintNodeShutdown)
	})
	facts := strings.Join([]string{
		got.Spec.ProviderID, got.Labels[v1.LabelTopologyRegion], got.Labels[v1.LabelTopologyZone],
		got.Labels[v1.LabelInstanceTypeStable], got.Status.Addresses[0].Address,
	}, " ")
	want := "openstack://RegionOne/" + stopped.ID + " RegionOne az2 m1.small " + stopped.FixedIPs[0]
	if facts != want {
		t.Errorf("the Node has %q, want %q", facts, want)
	}
	s.setReady(t, "any-name", v1.ConditionTrue)
	s.awaitNode(t, "any-name", "loses the taint", func(n *v1.Node) bool {
		return !hasTaint(n, cloudapi.TaintNodeShutdown)
	})

	kubetest.Eventually(t, "the Node without a server is removed", func(ctx context.Context) error {
		if _, err := s.Client.CoreV1().Nodes().Get(ctx, "deleted", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(err, errors.New("it is still there"))
		}
		return nil
	})
	s.awaitEvent(t, "unmatched", node.ReasonNoServer, "")
	for _, name := range []string{"foreign", "physical", "unmatched"} {
		s.awaitNode(t, name, "is untouched", func(n *v1.Node) bool {
			wasTainted := name != "foreign"
			return len(n.Status.Addresses) == 0 && hasTaint(n, cloudapi.TaintExternalCloudProvider) == wasTainted
		})
	}
}
