package serving

import (
	"slices"
	"time"

	certv1 "k8s.io/api/certificates/v1"
)

// Selector is the field selector for the requests of the kubelets' serving certificates.
const Selector = "spec.signerName=" + certv1.KubeletServingSignerName

// IsPending reports whether nobody has approved or denied a request.
func IsPending(request *certv1.CertificateSigningRequest) bool {
	return !has(request, certv1.CertificateApproved) && !has(request, certv1.CertificateDenied)
}

// Waiting returns the pending requests, oldest first. It leaves out one whose requester has had a later one approved:
// a kubelet abandons its request when its addresses change, and Kubernetes keeps that for a day.
func Waiting(requests []*certv1.CertificateSigningRequest) []*certv1.CertificateSigningRequest {
	lastApproved := map[string]time.Time{}
	for _, request := range requests {
		requester, created := request.Spec.Username, request.CreationTimestamp.Time
		if has(request, certv1.CertificateApproved) && created.After(lastApproved[requester]) {
			lastApproved[requester] = created
		}
	}

	var waiting []*certv1.CertificateSigningRequest
	for _, request := range requests {
		isAbandoned := request.CreationTimestamp.Time.Before(lastApproved[request.Spec.Username])
		if IsPending(request) && !isAbandoned {
			waiting = append(waiting, request)
		}
	}
	slices.SortStableFunc(waiting, func(a, b *certv1.CertificateSigningRequest) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
	return waiting
}

func has(request *certv1.CertificateSigningRequest, kind certv1.RequestConditionType) bool {
	return slices.ContainsFunc(request.Status.Conditions, func(c certv1.CertificateSigningRequestCondition) bool {
		return c.Type == kind
	})
}
