package lb

import (
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/lb/spec"
)

// Result is the outcome of a pass. It is of use beside an error too.
type Result struct {
	LoadBalancerID string
	// Status is what the Service should show; nil leaves it as it is.
	Status  *Status
	Notices []Notice
	// Changed tells that the cloud was written to.
	Changed bool
	// RecheckIn, if set, is the latest time for the next pass.
	RecheckIn time.Duration
	// Observation is for Diagnose. It is nil unless the pass has left the load balancer with nothing more to write.
	Observation *Observation
}

// The reasons of the notices that tell what became of a floating IP.
const (
	reasonAddressReleased = "LoadBalancerAddressReleased"
	reasonAddressKept     = "LoadBalancerAddressKept"
	reasonStillPublic     = "LoadBalancerStillPublic"
)

// Routine reports whether a notice tells of something that went as asked, and so is no warning.
func (n Notice) Routine() bool {
	return n.Reason == reasonAddressReleased || n.Reason == reasonAddressKept
}

func (r *Result) note(notices []Notice) {
	for _, n := range notices {
		if !slices.Contains(r.Notices, n) {
			r.Notices = append(r.Notices, n)
		}
	}
}

func (r *Result) finish(err error) (Result, error) {
	if errors.As(err, new(waitError)) {
		r.RecheckIn = retryWait
	}
	return *r, err
}

// Publish writes the outcome of Ensure into the Service.
func (r *Result) Publish(service *corev1.Service) {
	if r.Status == nil {
		return
	}
	service.Status.LoadBalancer.Ingress = r.Status.Ingress
	if r.Status.Address != "" {
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, spec.IDAnnotation, r.LoadBalancerID)
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, spec.AddressAnnotation, r.Status.Address)
	}
}

// Withdraw clears, after Delete, what would mislead a later change back to the type LoadBalancer.
func (r *Result) Withdraw(service *corev1.Service) {
	if service.Spec.LoadBalancerClass == nil {
		service.Status.LoadBalancer = corev1.LoadBalancerStatus{}
	}
	delete(service.Annotations, spec.AddressAnnotation)
	if r.LoadBalancerID == "" {
		delete(service.Annotations, spec.IDAnnotation)
	}
}
