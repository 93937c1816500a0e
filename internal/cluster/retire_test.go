package cluster_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/cluster"
	"cleat/internal/cluster/spec"
)

func scratchVolume() corev1.Volume {
	return corev1.Volume{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}
}

// managed is the metadata of a ReplicaSet's pod.
func managed(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: "default", Name: name, Labels: map[string]string{"app": name},
		OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name, UID: "1", Controller: new(true)},
		},
	}
}

func (s *scene) addLocalVolume(name, node string) {
	s.t.Helper()
	onNode := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
		{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}},
	}}
	must(s.client.CoreV1().PersistentVolumes().Create(s.t.Context(), &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
			AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/data"}},
			ClaimRef:               &corev1.ObjectReference{Namespace: "default", Name: "data", UID: "2"},
			NodeAffinity: &corev1.VolumeNodeAffinity{
				Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{onNode}},
			},
		},
	}, metav1.CreateOptions{}))(s.t)
}

// addBudget adds a PodDisruptionBudget that lets no pod of an app be evicted, and returns a function that deletes it.
func (s *scene) addBudget(app string) (remove func()) {
	s.t.Helper()
	budgets := s.client.PolicyV1().PodDisruptionBudgets("default")
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: managed(app).Labels}},
	}
	must(budgets.Create(s.t.Context(), budget, metav1.CreateOptions{}))(s.t)
	return func() { s.ok(budgets.Delete(s.t.Context(), app, metav1.DeleteOptions{})) }
}

func (s *scene) wantUndisturbed() {
	s.t.Helper()
	if evictions, closed := s.evictions.Load(), s.cordoned(); evictions > 0 || len(closed) > 0 {
		s.t.Errorf("there were %d evictions, and the Nodes %q are cordoned", evictions, closed)
	}
}

func TestScalingDownStopsBeforeWhatWouldBeLost(t *testing.T) {
	t.Parallel()
	s := newScene(t, 3).join()
	s.addPod("dev-nodes-3", managed("web"), scratchVolume())
	s.addPod("dev-nodes-2", metav1.ObjectMeta{Namespace: "default", Name: "notebook"}, scratchVolume())
	s.addLocalVolume("disk", "dev-nodes-2")
	s.addLocalVolume("elsewhere", "dev-nodes-1")
	s.scale(1)

	plan := s.plan()
	wantWords(t, plan.Changes, "default/web", "default/notebook", "emptyDir scratch")
	wantWords(t, plan.Problems, "2 problems", "pod default/notebook", "--delete-unmanaged-pods",
		"PersistentVolume disk", "default/data", "--delete-local-volumes")
	wantWords(t, s.update(), "default/notebook")
	s.wantWorkers(1, 2, 3)
	s.wantUndisturbed()

	allowPods := func(o *cluster.Options) { o.Allow.UnmanagedPods = true }
	allowVolumes := func(o *cluster.Options) { o.Allow.LocalVolumes = true }
	wantWords(t, s.update(allowPods), "PersistentVolume disk")
	wantWords(t, s.update(allowVolumes), "pod default/notebook")
	s.wantUndisturbed()
	s.ok(s.update(allowPods, allowVolumes))
	s.wantWorkers(1)
}

func TestAnUnmanagedPodStopsARollingUpdateAndAPlanThatMissedIt(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newMemoryScene(t, 3).join()
		s.addPod("dev-nodes-3", managed("web"))
		s.addPod("dev-nodes-1", metav1.ObjectMeta{Namespace: "default", Name: "shell"})
		s.ok(s.run(nil, func(ctx context.Context, run *cluster.Run) error {
			plan := must(run.PlanRolling(ctx, cluster.Rolling{Force: true}))(t)
			wantWords(t, plan.Problems, "pod default/shell", "--delete-unmanaged-pods")
			return nil
		}))

		s.scale(1)
		err := s.run(nil, func(ctx context.Context, run *cluster.Run) error {
			plan := must(run.Plan(ctx))(t)
			s.addPod("dev-nodes-2", metav1.ObjectMeta{Namespace: "default", Name: "late"})
			_, err := run.Update(ctx, plan)
			return err
		})
		wantWords(t, err, "pod default/late", "--delete-unmanaged-pods")
		s.wantWorkers(1, 2, 3)
		s.wantUndisturbed()
	})
}

func TestAllThatLeaveAreCordonedFirstAndUncordonedIfTheRunGivesUp(t *testing.T) {
	t.Parallel()
	s := newScene(t, 3).join()
	s.addPod("dev-nodes-3", managed("db"))
	s.addPod("dev-nodes-2", managed("web"))
	removeBudget := s.addBudget("db")
	s.leaving.Store(&[]string{"dev-nodes-2", "dev-nodes-3"})
	s.scale(1)

	err := s.update(func(o *cluster.Options) { o.DrainTime = time.Second })
	wantWords(t, err, "pod default/db cannot be evicted")
	if closed := s.cordoned(); len(closed) > 0 {
		t.Errorf("the Nodes %q stay cordoned", closed)
	}

	removeBudget()
	s.ok(s.update())
	s.wantWorkers(1)
	if early := s.openAtEviction.Load(); early > 0 {
		t.Errorf("%d evictions came while a Node that was to leave could take the pod", early)
	}
}

func TestADrainWaitsForADisruptionBudget(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newRunningCluster(t, 1, 2)
		s.addPod("dev-nodes-2", managed("db"))
		s.addPod("dev-nodes-2", managed("web"))
		removeBudget := s.addBudget("db")
		s.scale(1)

		wantWords(t, s.update(), "after 1m0s pod default/db cannot be evicted", "budget db", "--drain-timeout")
		s.events.wantExactly(t, "cordon nodes-2", "evict web", "pod web ends", "uncordon nodes-2")
		s.wantWorkers(1, 2)

		s.events.clear()
		time.AfterFunc(s.options.DrainTime/2, removeBudget)
		s.ok(s.update())
		s.events.wantExactly(t, "cordon nodes-2", "evict db", "pod db ends",
			"exclude nodes-2 from load balancers", "delete Node nodes-2", "delete server nodes-2")
		s.wantWorkers(1)
	})
}

func TestThePlanWarnsOfASmallerControlPlane(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newRunningCluster(t, 5, 1)
		s.scale(0)
		if warnings := fmt.Sprint(s.plan().Warnings); strings.Contains(warnings, "shrinks") {
			t.Errorf("only a worker leaves, and the warnings are %s", warnings)
		}

		s.edit(func(c *spec.Cluster) { c.Groups[0].Count = 3 })
		wantWords(t, s.plan().Warnings, "shrinks from 5 servers to 3", "the loss of only 1")
		s.edit(func(c *spec.Cluster) { c.Groups[0].Count = 1 })
		wantWords(t, s.plan().Warnings, "shrinks from 5 servers to 1", "only a backup")
		s.ok(s.run(nil, func(ctx context.Context, run *cluster.Run) error {
			wantWords(t, must(run.PlanRolling(ctx, cluster.Rolling{}))(t).Warnings, "shrinks from 5 servers to 1")
			return nil
		}))
	})
}

func TestServersThatNeverJoinedLeaveWithoutAWarningOfASmallerControlPlane(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newRunningCluster(t, 1, 0)
		s.edit(func(c *spec.Cluster) { c.Groups[0].Count = 3 })
		s.ok(s.update(infrastructureOnly))

		s.edit(func(c *spec.Cluster) { c.Groups[0].Count = 1 })
		plan := s.plan()
		wantWords(t, plan.Changes, "dev-control-plane-2", "dev-control-plane-3")
		if warnings := fmt.Sprint(plan.Warnings); strings.Contains(warnings, "shrinks") {
			t.Errorf("etcd keeps its one member, and the warnings are %s", warnings)
		}
	})
}

func TestADeadControlPlaneServerLeavesEtcdBeforeItsReplacementJoins(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newRunningCluster(t, 3, 0)
		s.cloud.DeleteServer(s.serverID("dev-control-plane-2"))
		s.etcd.setDown("dev-control-plane-2", true)
		s.setNotReady("dev-control-plane-2")

		s.ok(s.update())
		s.events.wantInOrder(t, "etcd removes control-plane-2", "delete Node control-plane-2",
			"create token control-plane-4", "etcd promotes control-plane-4")
		s.wantServers("control-plane-1", "control-plane-3", "control-plane-4")
		s.etcd.wantMembers(t, "control-plane-1", "control-plane-3", "control-plane-4")
	})
}
