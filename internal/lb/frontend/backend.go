package frontend

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cleat/internal/clip"
	"cleat/internal/fault"
	"cleat/internal/lb/model"
)

// The reasons for which a backend cannot be used.
var (
	ErrNoService           = errors.New("does not exist")
	ErrNoPort              = errors.New("has no such port")
	ErrUnsupportedProtocol = errors.New("cannot be served")
)

// Backend is a port of a Service, as a route refers to it.
type Backend struct {
	Service types.NamespacedName
	// Port is the number or the name of one of the Service's ports.
	Port intstr.IntOrString
	// Weight is relative to those of the other backends of a rule. With zero, the backend gets nothing.
	Weight int
	// Invalid tells that the front end refuses the reference. Its share gets a 500, or a closed connection.
	Invalid bool
}

// servicePort is a backend that has been found.
type servicePort struct {
	service *corev1.Service
	port    corev1.ServicePort
}

func (s servicePort) name() types.NamespacedName {
	return types.NamespacedName{Namespace: s.service.Namespace, Name: s.service.Name}
}

// String is the same whether a route gives the port's name or its number.
func (s servicePort) String() string { return fmt.Sprintf("%s:%d", s.name(), s.port.Port) }

func (s servicePort) hasSelector() bool { return len(s.service.Spec.Selector) > 0 }

// Check says why a backend cannot take the protocol, which is model.HTTP, "TCP" or "UDP". The error wraps
// ErrNoService, ErrNoPort or ErrUnsupportedProtocol.
func (p *Pools) Check(backend Backend, protocol string) error {
	_, err := p.resolve(backend, protocol)
	return err
}

func (p *Pools) resolve(backend Backend, protocol string) (servicePort, error) {
	service := p.env.Cluster.Service(backend.Service)
	if service == nil {
		return servicePort{}, fault.Errorf("the Service %s %w", backend.Service, ErrNoService).
			WithFix("create it, or correct the name")
	}
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		return servicePort{}, fault.Errorf("the Service %s %w, since Octavia does not look up an ExternalName",
			backend.Service, ErrUnsupportedProtocol).WithFix("use a Service without a selector, and an EndpointSlice")
	}

	port, err := findPort(service, backend, corev1.Protocol(model.TransportOf(protocol)))
	if err != nil {
		return servicePort{}, err
	}
	appProtocol := valueOr(port.AppProtocol, "")
	if protocol == model.HTTP && excludesPlainHTTP(appProtocol) {
		return servicePort{}, fault.Errorf("port %d of the Service %s %w, since its appProtocol is %s", port.Port,
			backend.Service, ErrUnsupportedProtocol, appProtocol).WithFix("use a port that takes HTTP/1.1 without TLS")
	}
	return servicePort{service: service, port: port}, nil
}

func findPort(service *corev1.Service, backend Backend, transport corev1.Protocol) (corev1.ServicePort, error) {
	var otherTransport corev1.Protocol
	for _, port := range service.Spec.Ports {
		port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
		isNamed := backend.Port == intstr.FromInt32(port.Port) || backend.Port == intstr.FromString(port.Name)
		if !isNamed {
			continue
		}
		if port.Protocol == transport {
			return port, nil
		}
		otherTransport = port.Protocol
	}

	asked := clip.Quote(backend.Port.String())
	if otherTransport != "" {
		return corev1.ServicePort{}, fault.Errorf("port %s of the Service %s %w, since it is %s", asked,
			backend.Service, ErrUnsupportedProtocol, otherTransport).WithFix("use a %s port", transport)
	}
	return corev1.ServicePort{}, fault.Errorf("the Service %s %w as %q", backend.Service, ErrNoPort, asked).
		WithFix("use the port of one of its spec.ports, and not the targetPort")
}

// excludesPlainHTTP knows the values that ask for TLS or HTTP/2. Any other may be a mere label, such as "web".
func excludesPlainHTTP(appProtocol string) bool {
	switch strings.TrimPrefix(strings.ToLower(appProtocol), "kubernetes.io/") {
	case "h2c", "h2", "http2", "grpc", "grpcs", "https", "tls", "wss":
		return true
	default:
		return false
	}
}
