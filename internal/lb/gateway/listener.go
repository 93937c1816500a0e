package gateway

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/utils/ptr"
	v1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/fault"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/l7"
	"cleat/internal/lb/model"
)

// listener is one of spec.listeners, with all that was found out about it.
type listener struct {
	v1.Listener

	// host is empty for TCP and UDP.
	host hostname
	// kind is that of the routes that may attach. It is empty if none may.
	kind string
	// certificates are those that the Gateway may use, whether or not they can be read at present.
	certificates []model.Certificate
	// attachments has the oldest route first.
	attachments []*attachment

	refusal    *problem
	conflict   *problem
	unresolved *problem
	overlap    *problem
}

func isHTTP(protocol v1.ProtocolType) bool {
	return protocol == v1.HTTPProtocolType || protocol == v1.HTTPSProtocolType
}

// routeKindOf returns the kind of the routes for a protocol, or "" for an unknown one.
func routeKindOf(protocol v1.ProtocolType) string {
	switch protocol {
	case v1.HTTPProtocolType, v1.HTTPSProtocolType:
		return KindHTTPRoute
	case v1.TLSProtocolType:
		return KindTLSRoute
	case v1.TCPProtocolType:
		return KindTCPRoute
	case v1.UDPProtocolType:
		return KindUDPRoute
	default:
		return ""
	}
}

func (l *listener) port() model.Port { return model.PortOf(string(l.Protocol), int(l.Port)) }

func (l *listener) terminatesTLS() bool {
	return l.TLS != nil && ptr.Deref(l.TLS.Mode, v1.TLSModeTerminate) == v1.TLSModeTerminate
}

// isServed reports whether the listener belongs in the model. One whose Secrets cannot be read does, so that the load
// balancer goes on with the certificates that it has.
func (l *listener) isServed() bool {
	lacksCertificate := l.Protocol == v1.HTTPSProtocolType && len(l.certificates) == 0
	return l.refusal == nil && l.kind != "" && !lacksCertificate
}

// isUsable reports whether the listener could be set up anew.
func (l *listener) isUsable() bool {
	if l.Protocol == v1.HTTPSProtocolType && !slices.ContainsFunc(l.certificates, model.Certificate.IsReadable) {
		return false
	}
	return l.isServed()
}

func (b *builder) readListeners() {
	for _, spec := range b.gateway.Spec.Listeners {
		l := &listener{Listener: spec, host: hostname(ptr.Deref(spec.Hostname, ""))}
		b.listeners = append(b.listeners, l)

		if l.refusal = b.checkProtocol(l); l.refusal != nil {
			continue
		}
		l.readKinds()
		if l.Protocol == v1.HTTPSProtocolType {
			b.readCertificates(l)
		}
		if err := b.checkSettings(l); err != nil {
			l.refusal = newProblem(v1.ListenerReasonUnsupportedValue, err)
		}
	}

	for _, p := range portsOf(b.listeners) {
		p.findConflicts()
	}
}

func (b *builder) checkProtocol(l *listener) *problem {
	switch {
	case routeKindOf(l.Protocol) == "":
		return newProblem(v1.ListenerReasonUnsupportedProtocol,
			fault.Errorf("the protocol %s is unknown", l.Protocol).WithChoices("HTTP", "HTTPS", "TLS", "TCP", "UDP"))
	case isHTTP(l.Protocol) && b.env.Layer4Only:
		return newProblem(v1.ListenerReasonUnsupportedProtocol,
			fault.Errorf("the provider of this load balancer has no %s", l.Protocol).
				WithFix("move the listener to a Gateway whose parameters name the provider amphora"))
	case l.Protocol == v1.TLSProtocolType && l.terminatesTLS():
		return newProblem(v1.ListenerReasonUnsupportedValue,
			fault.Errorf("Octavia terminates TLS only for HTTP").WithFix("use the mode Passthrough, or the protocol HTTPS"))
	default:
		return nil
	}
}

// checkSettings refuses a listener that would be served with less care than it asks for.
func (b *builder) checkSettings(l *listener) error {
	isHTTPS := l.Protocol == v1.HTTPSProtocolType
	switch {
	case l.TLS != nil && len(l.TLS.Options) > 0:
		return fault.Errorf("tls.options are not supported").WithFix("remove them")
	case isHTTPS && (!l.terminatesTLS() || len(l.TLS.CertificateRefs) == 0):
		return fault.Errorf("HTTPS needs a certificate").WithFix("set tls.certificateRefs, with the mode Terminate")
	case isHTTPS && validatesClients(b.gateway.Spec.TLS, l.Port):
		return fault.Errorf("spec.tls.frontend asks to validate the certificates of clients, which is not supported").
			WithFix("let the backend do so behind a TLS listener with the mode Passthrough")
	case isHTTP(l.Protocol):
		return l7.Check(l7.Match{Host: l.host.host()})
	default:
		return nil
	}
}

func validatesClients(config *v1.GatewayTLSConfig, port v1.PortNumber) bool {
	if config == nil || config.Frontend == nil {
		return false
	}
	for _, perPort := range config.Frontend.PerPort {
		if perPort.Port == port {
			return perPort.TLS.Validation != nil
		}
	}
	return config.Frontend.Default.Validation != nil
}

func (l *listener) readKinds() {
	kind := routeKindOf(l.Protocol)
	if l.AllowedRoutes == nil || len(l.AllowedRoutes.Kinds) == 0 {
		l.kind = kind
		return
	}

	for _, allowed := range l.AllowedRoutes.Kinds {
		group := ptr.Deref(allowed.Group, v1.GroupName)
		if group == v1.GroupName && string(allowed.Kind) == kind {
			l.kind = kind
			continue
		}
		err := fault.Errorf("allowedRoutes.kinds has %s of the group %q, and %s takes only %s",
			allowed.Kind, group, l.Protocol, kind).WithFix("remove it")
		l.unresolved = cmp.Or(l.unresolved, newProblem(v1.ListenerReasonInvalidRouteKinds, err))
	}
}

func (b *builder) readCertificates(l *listener) {
	if l.TLS == nil {
		return
	}
	for _, ref := range l.TLS.CertificateRefs {
		certificate, p := b.readCertificate(ref)
		if certificate.Source != "" {
			l.certificates = append(l.certificates, certificate)
		}
		l.unresolved = cmp.Or(l.unresolved, p)
	}
}

// readCertificate gives a certificate without a Source if the Gateway may not use it, which ends its use at once.
func (b *builder) readCertificate(ref v1.SecretObjectReference) (model.Certificate, *problem) {
	group, kind := ptr.Deref(ref.Group, ""), ptr.Deref(ref.Kind, kindSecret)
	if group != "" || kind != kindSecret {
		err := fault.Errorf("tls.certificateRefs names a %s of the group %q", kind, group).WithFix("refer to a Secret")
		return model.Certificate{}, newProblem(v1.ListenerReasonInvalidCertificateRef, err)
	}

	secret := referredName(b.gateway.Namespace, ref.Namespace, ref.Name)
	ask := reference{fromKind: model.KindGateway, fromNamespace: b.gateway.Namespace, toKind: kindSecret, to: secret}
	if err := ask.check(b.objects.Grants); err != nil {
		return model.Certificate{}, newProblem(v1.ListenerReasonRefNotPermitted, err)
	}

	certificate, err := frontend.ReadCertificate(b.env.Cluster, secret)
	if err != nil {
		err = fmt.Errorf("%w (a certificate that is already served from this Secret stays in use)", err)
		return certificate, newProblem(v1.ListenerReasonInvalidCertificateRef, err)
	}
	return certificate, nil
}
