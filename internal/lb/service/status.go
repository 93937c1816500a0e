package service

import (
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/lb/model"
)

// Publish writes the outcome of a pass into the Service. A status that is nil leaves the Service as it is.
func (r *Request) Publish(service *corev1.Service, loadBalancerID string, status *model.Status) {
	if status == nil {
		return
	}

	service.Status.LoadBalancer.Ingress = r.Ingress(*status)
	if len(status.Addresses) > 0 {
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, IDAnnotation, loadBalancerID)
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, AddressAnnotation, status.Addresses[0].String())
	}
}

// Withdraw clears what Publish has written, since it would mislead a later change back to the type LoadBalancer.
// A Service that was only a guest keeps the ID of the load balancer, because its user has written that.
func Withdraw(service *corev1.Service, wasGuest bool) {
	if service.Spec.LoadBalancerClass == nil {
		service.Status.LoadBalancer = corev1.LoadBalancerStatus{}
	}
	delete(service.Annotations, AddressAnnotation)
	if !wasGuest {
		delete(service.Annotations, IDAnnotation)
	}
}

// Ingress returns a status in the form that the Service shows it.
func (r *Request) Ingress(status model.Status) []corev1.LoadBalancerIngress {
	if r.hostname != "" && len(status.Addresses) > 0 {
		return []corev1.LoadBalancerIngress{{Hostname: r.hostname}}
	}

	var ingresses []corev1.LoadBalancerIngress
	for _, published := range status.Addresses {
		ingresses = append(ingresses, r.ingressAt(published))
	}
	return ingresses
}

// ingressAt keeps kube-proxy from sending the cluster's own traffic past a load balancer that adds a PROXY header.
func (r *Request) ingressAt(published netip.Addr) corev1.LoadBalancerIngress {
	switch {
	case !r.usesProxyProtocol:
		return corev1.LoadBalancerIngress{IP: published.String(), IPMode: new(corev1.LoadBalancerIPModeVIP)}
	case r.settings.EnableIngressHostname:
		host := strings.ReplaceAll(published.StringExpanded(), ":", "-")
		return corev1.LoadBalancerIngress{Hostname: host + "." + r.settings.IngressHostnameSuffix}
	default:
		return corev1.LoadBalancerIngress{IP: published.String(), IPMode: new(corev1.LoadBalancerIPModeProxy)}
	}
}
