package doctor

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/checkup"
	"cleat/internal/localkube"
	"cleat/internal/localkube/kubetest"
)

// reportPods gives a DaemonSet the status that kube-controller-manager would.
func (s clusterRig) reportPods(name string, wanted, available int32) {
	s.t.Helper()
	sets := s.kube.Client.AppsV1().DaemonSets("kube-system")
	set, err := sets.Get(s.t.Context(), name, metav1.GetOptions{})
	ok(s.t, err)
	set.Status = appsv1.DaemonSetStatus{ObservedGeneration: 1, DesiredNumberScheduled: wanted, NumberAvailable: available}
	_, err = sets.UpdateStatus(s.t.Context(), set, metav1.UpdateOptions{})
	ok(s.t, err)
}

func (s clusterRig) testUnavailablePods() {
	controller := corev1.Container{Name: "main", Image: "cleat:1", Args: []string{"/bin/cleat", "controller"}}
	for _, name := range []string{"current", "successor"} {
		kubetest.AddUser(s.t, s.kube, name, localkube.ChartRules())
	}
	s.install("current", controller)
	s.run(s.conf).finds().says("cluster.workloads", checkup.Skipped, "has a status")

	s.reportPods("current", 2, 0)
	s.run(s.conf).finds("cluster.workloads failed DaemonSet kube-system/current … pods are 0 of 2 … logs --previous")
	s.reportPods("current", 2, 1)
	s.run(s.conf).finds("cluster.workloads warning DaemonSet kube-system/current … pods are 1 of 2")
	s.reportPods("current", 0, 0)
	s.run(s.conf).finds("cluster.workloads warning DaemonSet kube-system/current … fits no Node")

	s.install("successor", controller)
	s.reportPods("successor", 2, 2)
	s.run(s.conf).finds().says("cluster.workloads", checkup.OK, "every pod is available")
}

func (s clusterRig) testNodeSettings() {
	const (
		forNodes  = "[Metadata]\nsearch-order=configDrive\n[BlockStorage]\nnode-volume-attach-limit=20\n"
		forOthers = "[Metadata]\nrequest-timeout=30s\n[BlockStorage]\nignore-volume-az=true\n"
		defaults  = "[Metadata]\nsearch-order=configDrive,metadataService\n[BlockStorage]\nnode-volume-attach-limit=0\n"
	)
	for name, flags := range map[string][]string{"without-file": nil, "with-file": {"--cloud-config=/etc/node.conf"}} {
		args := append([]string{"/bin/cleat", "csi", "--provide-controller-service=false"}, flags...)
		s.install(name, corev1.Container{Name: "main", Image: "cleat:1", Args: args})
		s.reportPods(name, 1, 1)
	}

	s.run(s.conf + forOthers).finds()
	s.run(s.conf + defaults).finds()
	s.run(s.conf + forNodes).finds("cluster.workloads warning DaemonSet kube-system/without-file … " +
		"[BlockStorage] node-volume-attach-limit, [Metadata] search-order … csi.node.config")
}
