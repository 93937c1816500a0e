//go:build e2e

package e2e

import (
	"context"
	"path"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/keymanager/v1/containers"
	"github.com/gophercloud/gophercloud/v2/openstack/keymanager/v1/secrets"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"
)

// The Services of the takeover test. Each joins several features, because load balancers are slow to make.
const (
	ownerService    = "web"
	sharingService  = "secure" // shares the load balancer of ownerService
	proxiedService  = "edge"
	internalService = "inside"
	lateService     = "late" // made while cleat runs
)

// ownerOf names the Service whose load balancer a Service uses.
func ownerOf(service string) string {
	if service == sharingService {
		return ownerService
	}
	return service
}

func (l *lab) variedServices() (owners []*corev1.Service, guest *corev1.Service) {
	host := annotate(newService(ownerService), "enable-health-monitor", "true", "connection-limit", "500")
	host.Spec.Ports = append(host.Spec.Ports, corev1.ServicePort{Name: "dns", Port: 53, Protocol: corev1.ProtocolUDP})
	host.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24", "198.51.100.0/25"}
	host.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
	host.Spec.LoadBalancerIP = l.reserveFloatingIP()

	proxied := annotate(newService(proxiedService),
		"proxy-protocol", "true", "enable-health-monitor", "true", "timeout-client-data", "90000")
	proxied.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal

	// cleat would give a new one of these a monitor, and must not give one to this.
	internal := newService(internalService)
	internal.Annotations = map[string]string{internalAnnotation: "true"}
	internal.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	internal.Spec.LoadBalancerIP = "10.77.0.2"

	guest = annotate(newService(sharingService),
		"default-tls-container-ref", l.storeCertificate(), "x-forwarded-for", "true")
	guest.Spec.Ports[0].Port = 443
	return []*corev1.Service{internal, host, proxied}, guest
}

// reservation is the description of a floating IP that a user made.
func (l *lab) reservation() string { return "Reserved for " + l.name }

func (l *lab) reserveFloatingIP() string {
	l.t.Helper()
	options := floatingips.CreateOpts{FloatingNetworkID: l.publicNetworkID, Description: l.reservation()}
	return must(floatingips.Create(l.t.Context(), l.neutron, options).Extract())(l.t).FloatingIP
}

// storeCertificate returns the reference of a Barbican container with a new certificate and its key.
func (l *lab) storeCertificate() string {
	t := l.t
	t.Helper()
	barbican := must(openstack.NewKeyManagerV1(l.provider, gophercloud.EndpointOpts{}))(t)
	chain, key, err := cert.GenerateSelfSignedCertKey("secure.example.test", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	container := containers.CreateOpts{Name: l.name, Type: containers.CertificateContainer}
	for name, payload := range map[string][]byte{"certificate": chain, "private_key": key} {
		options := secrets.CreateOpts{Name: l.name, Payload: string(payload), PayloadContentType: "text/plain"}
		ref := must(secrets.Create(t.Context(), barbican, options).Extract())(t).SecretRef
		l.removeLater("secret "+ref, func(ctx context.Context) error {
			return secrets.Delete(ctx, barbican, path.Base(ref)).ExtractErr()
		})
		container.SecretRefs = append(container.SecretRefs, containers.SecretRef{Name: name, SecretRef: ref})
	}
	ref := must(containers.Create(t.Context(), barbican, container).Extract())(t).ContainerRef
	l.removeLater("container "+ref, func(ctx context.Context) error {
		return containers.Delete(ctx, barbican, path.Base(ref)).ExtractErr()
	})
	t.Cleanup(l.sweepLoadBalancers) // Octavia reads the certificate even to delete its listener
	return ref
}
