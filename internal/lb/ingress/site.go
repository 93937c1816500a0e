package ingress

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"cleat/internal/clip"
	"cleat/internal/fault"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/l7"
	"cleat/internal/lb/model"
	"cleat/internal/responder"
)

// MaxItems is the most paths, items of spec.tls and hosts of those that one Ingress may have in all.
const MaxItems = 4 * l7.MaxPolicies

// site is what one Ingress puts on a load balancer.
type site struct {
	ingress     *networkingv1.Ingress
	annotations *annotations
	warnings    warnings

	// routes has an entry for each path.
	routes []l7.Entry
	// meant holds what the paths that cannot be matched as they are written are probably meant for.
	meant []l7.Match
	// fallbacks get what no route of any Ingress matches. They are the default backend on a shared load balancer.
	fallbacks []l7.Entry
	// tlsHosts are the hosts of spec.tls. An item that lists none stands for any host.
	tlsHosts     []l7.Host
	certificates []model.Certificate
}

// readSite reads all but the default backend.
func readSite(cluster frontend.Cluster, pools *frontend.Pools, ingress *networkingv1.Ingress, a *annotations) *site {
	s := &site{ingress: ingress, annotations: a}
	s.warnings.add(ReasonAnnotationIgnored, a.ignored...)

	for host, path := range pathsOf(ingress) {
		s.readPath(pools, hostNamed(host), path)
	}
	for _, tls := range ingress.Spec.TLS {
		s.readTLSHosts(tls.Hosts)
	}
	s.tlsHosts = distinct(s.tlsHosts)

	if count := len(s.routes) + len(ingress.Spec.TLS) + len(s.tlsHosts); count > MaxItems {
		a.unmet = append(a.unmet, fault.Errorf("the Ingress has %d paths, TLS items and TLS hosts, and the limit is %d",
			count, MaxItems).WithFix("split it"))
		return s
	}
	for _, tls := range ingress.Spec.TLS {
		s.readCertificate(cluster, tls.SecretName)
	}
	return s
}

func (s *site) readPath(pools *frontend.Pools, host l7.Host, path networkingv1.HTTPIngressPath) {
	pathType := ptr.Deref(path.PathType, networkingv1.PathTypeImplementationSpecific)
	match := l7.Match{Host: host, Path: l7.Path{Value: path.Path, Exact: pathType == networkingv1.PathTypeExact}}
	if err := l7.Check(match); err != nil {
		s.warnings.add(ReasonRuleIgnored, err)
		s.noteMeant(host, path.Path)
		return
	}
	s.routes = append(s.routes, l7.Entry{Label: s.label(), Match: match, PoolKey: s.poolOf(pools, path.Backend)})

	if !match.Path.Exact && strings.ContainsAny(path.Path, patternMarks) {
		s.warnings.add(ReasonRuleIgnored, fault.Errorf("the path %q looks like a pattern, but is matched as plain text",
			clip.Quote(path.Path)).WithFix("write a prefix, such as / in place of /*"))
		s.noteMeant(host, path.Path)
	}
}

// patternMarks are the characters by which other controllers' globs and regular expressions are recognised.
const patternMarks = `*([|?$\`

// noteMeant takes the start of a path that is plain text, or as many of its segments as fit in a rule.
func (s *site) noteMeant(host l7.Host, text string) {
	text = text[:min(len(text), model.MaxRuleBytes)]
	if i := strings.IndexAny(text, patternMarks); i >= 0 {
		text = strings.TrimSuffix(text[:i], ".")
	}
	for text != "" && l7.Check(l7.Match{Path: l7.Path{Value: text}}) != nil {
		text = text[:max(strings.LastIndex(text, "/"), 0)]
	}
	if match := (l7.Match{Host: host, Path: l7.Path{Value: text}}); l7.Check(match) == nil {
		s.meant = append(s.meant, match)
	}
}

// pathsOf yields each path of an Ingress with its host.
func pathsOf(ingress *networkingv1.Ingress) iter.Seq2[string, networkingv1.HTTPIngressPath] {
	return func(yield func(string, networkingv1.HTTPIngressPath) bool) {
		for _, rule := range ingress.Spec.Rules {
			if rule.HTTP == nil {
				continue
			}
			for _, path := range rule.HTTP.Paths {
				if !yield(rule.Host, path) {
					return
				}
			}
		}
	}
}

func hostNamed(name string) l7.Host { return l7.Host{Name: name, OneLabel: true} }

func isExact(host l7.Host) bool { return host.Name != "" && host.Name[0] != '*' }

func (s *site) label() string { return "Ingress " + nameOf(s.ingress).String() }

// poolOf returns the pool of a backend, or the one that answers 500 if the backend cannot be used.
func (s *site) poolOf(pools *frontend.Pools, backend networkingv1.IngressBackend) string {
	key, err := s.servicePool(pools, backend.Service)
	if err != nil {
		s.warnings.add(ReasonBackendInvalid, err)
		return pools.Answer(responder.ServerError)
	}
	return key
}

func (s *site) servicePool(pools *frontend.Pools, service *networkingv1.IngressServiceBackend) (string, error) {
	if service == nil {
		return "", fault.Errorf("a backend is a resource, which Octavia cannot serve").WithFix("use a Service")
	}

	backend := frontend.Backend{
		Service: types.NamespacedName{Namespace: s.ingress.Namespace, Name: service.Name},
		Port:    intstr.FromInt32(service.Port.Number),
		Weight:  1,
	}
	if service.Port.Name != "" {
		backend.Port = intstr.FromString(service.Port.Name)
	}
	if err := pools.Check(backend, model.HTTP); err != nil {
		return "", err
	}
	return pools.For(s.label(), model.HTTP, []frontend.Backend{backend})
}

func (s *site) readTLSHosts(names []string) {
	if len(names) == 0 {
		names = []string{""}
	}
	for _, name := range names {
		if err := l7.Check(l7.Match{Host: hostNamed(name)}); err != nil {
			s.warnings.add(ReasonRuleIgnored, fmt.Errorf("spec.tls: %w", err))
			continue
		}
		s.tlsHosts = append(s.tlsHosts, hostNamed(name))
	}
}

// readCertificate keeps one that cannot be read too, so that the listener goes on presenting what it has.
func (s *site) readCertificate(cluster frontend.Cluster, secretName string) {
	if secretName == "" {
		s.warnings.add(ReasonCertificateInvalid,
			fault.Errorf("an item of spec.tls has no secretName, and there is no default certificate").WithFix("name one"))
		return
	}

	secret := types.NamespacedName{Namespace: s.ingress.Namespace, Name: secretName}
	certificate, err := frontend.ReadCertificate(cluster, secret)
	if err != nil {
		s.warnings.add(ReasonCertificateInvalid, err)
	}
	s.certificates = appendCertificate(s.certificates, certificate)
}

// ruleHosts returns the hosts that the rules name, with those of rules that have no paths.
func (s *site) ruleHosts() []l7.Host {
	var hosts []l7.Host
	for _, rule := range s.ingress.Spec.Rules {
		host := hostNamed(rule.Host)
		if rule.Host != "" && l7.Check(l7.Match{Host: host}) == nil {
			hosts = append(hosts, host)
		}
	}
	return distinct(hosts)
}

// namedTLSHosts returns the exact TLS hosts, and in place of a wildcard the hosts of the rules that it covers.
func (s *site) namedTLSHosts() []l7.Host {
	hosts := slices.DeleteFunc(slices.Clone(s.tlsHosts), func(host l7.Host) bool { return !isExact(host) })
	listed := sets.New(s.tlsHosts...)
	for _, host := range s.ruleHosts() {
		if listed.HasAny(host, wildcardOver(host), hostNamed("")) {
			hosts = append(hosts, host)
		}
	}
	return distinct(hosts)
}

// wildcardOver returns the one wildcard that covers a host. For a wildcard, that is itself.
func wildcardOver(host l7.Host) l7.Host {
	_, parent, _ := strings.Cut(host.Name, ".")
	return hostNamed("*." + parent)
}

// distinct removes the repeats, and keeps the order.
func distinct(hosts []l7.Host) []l7.Host {
	seen := sets.New[l7.Host]()
	return slices.DeleteFunc(hosts, func(host l7.Host) bool {
		isRepeat := seen.Has(host)
		seen.Insert(host)
		return isRepeat
	})
}

func appendCertificate(certificates []model.Certificate, certificate model.Certificate) []model.Certificate {
	hasSameSource := func(other model.Certificate) bool { return other.Source == certificate.Source }
	if slices.ContainsFunc(certificates, hasSameSource) {
		return certificates
	}
	return append(certificates, certificate)
}
