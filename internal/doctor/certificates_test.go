package doctor

import (
	"slices"
	"testing"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/checkup"
	"cleat/internal/expiry"
	"cleat/internal/localkube"
	"cleat/internal/localkube/kubetest"
	"cleat/internal/sim"
)

func (s clusterRig) testCertificates() {
	const day = 24 * time.Hour
	s.run(s.conf).finds().says("cluster.certificates", checkup.OK, "of 2 certificates")

	for name, left := range map[string]time.Duration{"a-sound": 61 * day, "b-soon": 59*day + time.Hour, "c-over": -day} {
		s.addNode(name, sim.ServerSpec{}, func(n *corev1.Node) {
			n.Annotations = map[string]string{expiry.Annotation: expiry.Format(time.Now().Add(left))}
		})
	}
	kubetest.AddUser(s.t, s.kube, "approver", localkube.ChartRules())
	s.install("approver", corev1.Container{
		Name: "main", Image: "cleat:1", Args: []string{"/bin/cleat", "controller", "--manage-certificates"},
	})
	s.run(s.conf).finds(
		"cluster.rbac failed DaemonSet kube-system/approver … approve signers.certificates.k8s.io … "+
			"list endpointslices … update certificatesigningrequests/approval",
		"cluster.certificates warning Node b-soon … in 59 days … cleat-renew-certificates … kubeadm certs renew all",
		"cluster.certificates failed Node c-over … expired at")
}

func TestARequestIsOverdueOnlyAfterTheGracePeriod(t *testing.T) {
	now := time.Now()
	request := func(nodeName string, age time.Duration) *certv1.CertificateSigningRequest {
		return &certv1.CertificateSigningRequest{
			ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(now.Add(-age))},
			Spec: certv1.CertificateSigningRequestSpec{
				Username: "system:node:" + nodeName, Groups: []string{"system:nodes"},
			},
		}
	}
	waiting := []*certv1.CertificateSigningRequest{
		request("stuck", 16*time.Minute), request("stuck", time.Minute), request("new", time.Minute),
	}
	for name, want := range map[string]int{"stuck": 0, "new": -1, "served": -1} {
		got := overdueRequest(&corev1.Node{ObjectMeta: named(name)}, waiting, now)
		if i := slices.Index(waiting, got); i != want {
			t.Errorf("Node %s: got the request at %d, want %d", name, i, want)
		}
	}
}
