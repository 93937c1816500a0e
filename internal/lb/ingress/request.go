// Package ingress is the front end for Ingresses. It builds the model of an Ingress's own load balancer, or of the one
// that all Ingresses of a class share. It does no I/O.
package ingress

import (
	"fmt"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/clip"
	"cleat/internal/lb/frontend"
)

// The reasons of warnings.
const (
	ReasonNotServed          = "IngressNotServed"
	ReasonRuleIgnored        = "IngressRuleIgnored"
	ReasonBackendInvalid     = "IngressBackendInvalid"
	ReasonCertificateInvalid = "IngressCertificateInvalid"
	ReasonAnnotationIgnored  = "IngressAnnotationIgnored"
)

// Request is what one Ingress, or one shared IngressClass, asks for.
type Request struct {
	frontend.Request
	// Ingresses are those that get the load balancer's address.
	Ingresses []types.NamespacedName
	// Hosts is the value that a shared class should have for HostsAnnotation.
	Hosts string
	// Warnings become Events on their Ingresses.
	Warnings map[types.NamespacedName][]Warning
}

// Warning tells of a part of an Ingress that is not served as it asks.
type Warning struct {
	Reason  string
	Message string
}

// NeedsLoadBalancer is false for a shared class that has nothing to serve and no load balancer yet.
func (r *Request) NeedsLoadBalancer() bool {
	return len(r.Ingresses) > 0 || r.Model.Record.LoadBalancerID != ""
}

// warnings collects those of one Ingress.
type warnings []Warning

// add leaves out repeats, and all but the first few of a reason.
func (w *warnings) add(reason string, problems ...error) {
	for _, problem := range problems {
		warning := Warning{Reason: reason, Message: problem.Error()}
		if w.count(reason) >= clip.MaxListed {
			warning.Message = fmt.Sprintf("there are more than %d warnings of this kind", clip.MaxListed)
		}
		if !slices.Contains(*w, warning) {
			*w = append(*w, warning)
		}
	}
}

func (w *warnings) count(reason string) int {
	count := 0
	for _, warning := range *w {
		if warning.Reason == reason {
			count++
		}
	}
	return count
}

func nameOf(ingress *networkingv1.Ingress) types.NamespacedName {
	return types.NamespacedName{Namespace: ingress.Namespace, Name: ingress.Name}
}
