package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/checkup"
	"cleat/internal/installed"
	"cleat/internal/node/serving"
)

// checkKubeletCertificates finds kubelets that wait for a serving certificate. Without one, a kubelet serves neither
// kubectl logs and exec nor metrics.
func (c *cluster) checkKubeletCertificates(ctx context.Context, r *checkup.Result) {
	list, err := c.kube.CertificatesV1().CertificateSigningRequests().List(
		ctx, metav1.ListOptions{FieldSelector: serving.Selector})
	if err != nil {
		readFailed(r, err)
		return
	}
	nodes, err := c.nodes()
	if err != nil {
		readFailed(r, err)
		return
	}

	waiting := serving.Waiting(pointers(list.Items))
	for _, node := range nodes {
		if request := overdueRequest(node, waiting, time.Now()); request != nil {
			r.Warn(c.explainPendingRequest(node, request))
		}
	}
	r.Passf("no kubelet has waited for a serving certificate for over %.0f minutes", gracePeriod.Minutes())
}

// overdueRequest returns the oldest of a Node's waiting requests if that is older than the grace period, or nil.
func overdueRequest(
	node *corev1.Node, waiting []*certv1.CertificateSigningRequest, now time.Time,
) *certv1.CertificateSigningRequest {
	oldest := slices.IndexFunc(waiting, func(request *certv1.CertificateSigningRequest) bool {
		name, isKubelet := serving.NodeName(request)
		return isKubelet && name == node.Name
	})
	if oldest < 0 || now.Sub(waiting[oldest].CreationTimestamp.Time) < gracePeriod {
		return nil
	}
	return waiting[oldest]
}

func (c *cluster) explainPendingRequest(node *corev1.Node, request *certv1.CertificateSigningRequest) checkup.Finding {
	f := checkup.Finding{
		Object: "Node " + node.Name,
		Problem: fmt.Sprintf("its kubelet's request %s for a serving certificate has been pending since %s",
			request.Name, request.CreationTimestamp.UTC().Format(time.RFC3339)),
		Fix: "read the Event ServingCertificatePending in kubectl describe node " + node.Name +
			"; if there is none, read the cloud controller's log",
	}
	if warning := c.lastWarning(node); strings.Contains(warning, "serving certificate") {
		f.Problem += ": " + warning
	} else if !c.program(installed.Controller).ManagesCertificates() {
		f.Fix = "run the controller with --manage-certificates, as the chart's value controller.manageCertificates does; " +
			"or check the request yourself, and run kubectl certificate approve"
	}
	return f
}
