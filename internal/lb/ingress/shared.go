package ingress

import (
	"net/netip"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/fault"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/l7"
	"cleat/internal/lb/model"
	"cleat/internal/responder"
)

// MaxCertificates is the most that a shared load balancer presents. Octavia fetches them all at every change.
const MaxCertificates = 100

// BuildShared returns the request for the load balancer that the Ingresses of a class share. No fault of one Ingress
// holds up the others. The model is Retired if the class is being deleted, or is not a shared class of cleat's.
func BuildShared(env frontend.Environment, objects Objects, class *networkingv1.IngressClass) *Request {
	spec, classErr := parametersOf(env, class)
	// The status of an Ingress is no evidence here: it may still show the address of the controller that it came from.
	want := newModel(env, model.KindIngressClass, class, nil, spec)
	want.Record.HasStatus = want.Record.LoadBalancerID != ""
	want.Retired = want.Retired || !IsShared(env, class)

	// Without its parameters, the load balancer may be open to everyone.
	exposure := exposure{internal: want.Address.Internal && classErr == nil, ranges: want.Firewall.SourceRanges}
	if classErr != nil {
		want.Problems = append(want.Problems, classErr)
		holdAddress(env, want)
	}

	pools := frontend.NewPools(env, want.Owner, spec, model.IPv4)
	request := &Request{Warnings: map[types.NamespacedName][]Warning{}}
	if want.Retired || env.Layer4Only {
		request.Request = pools.Finish(want)
		return request
	}

	var sites []*site
	for _, ingress := range objects.ingressesOf(class) {
		sites = append(sites, readSite(env.Cluster, pools, ingress, readAnnotations(ingress.Annotations)))
	}
	claims := claimHosts(sites, class.Annotations[HostsAnnotation])
	request.Hosts = claims.record()

	t := table{pools: pools, timeouts: spec.ListenerTimeouts(), defaultPoolKey: pools.Answer(responder.NotFound)}
	for _, s := range sites {
		served := t.admit(s, claims, exposure)
		if served {
			request.Ingresses = append(request.Ingresses, nameOf(s.ingress))
		}
	}
	t.closeWiderRoutes(sites)
	for _, s := range sites {
		request.Warnings[nameOf(s.ingress)] = s.warnings
	}
	if len(request.Ingresses) > 0 {
		want.Listeners = t.listeners()
	}
	request.Request = pools.Finish(want)
	return request
}

// admit adds to a shared table what a site may have on it, and reports whether the site is served.
func (t *table) admit(s *site, claims *claims, exposure exposure) bool {
	s.confineToOwnHosts(t.pools, claims)
	s.warnings.add(ReasonAnnotationIgnored, exposure.ignored(s.annotations)...)

	refusals := slices.Concat(s.annotations.unmet, s.annotations.malformed, exposure.unmet(s.annotations))
	s.warnings.add(ReasonNotServed, refusals...)
	if s.annotations.isCanary {
		return false // its paths are those of another Ingress
	}

	var redirects []l7.Entry
	if len(refusals) > 0 {
		s.block(t.pools)
	} else {
		redirects = s.redirects(t.pools, claims.ownedBy(s, s.namedTLSHosts()))
		claims.holdForeignCertificates(s)
	}

	if err := t.checkRoom(s, redirects); err != nil {
		s.warnings.add(ReasonNotServed, err)
		if len(refusals) > 0 {
			t.unblocked = append(t.unblocked, s.routes...)
		}
		return false
	}
	t.add(s, redirects)
	hasContent := len(s.routes)+len(s.fallbacks)+len(s.certificates) > 0
	return hasContent && len(refusals) == 0
}

// confineToOwnHosts drops the routes that would get another namespace's requests, and gives the default backend only
// the hosts of the Ingress's own rules.
func (s *site) confineToOwnHosts(pools *frontend.Pools, claims *claims) {
	own := claims.ownedBy(s, s.ruleHosts())
	if slices.ContainsFunc(s.routes, func(route l7.Entry) bool { return route.Match.Host.Name == "" }) {
		s.warnings.add(ReasonRuleIgnored,
			fault.Errorf("a rule without a host is not served on a shared load balancer").WithFix("give it a host"))
	}
	isForeign := func(match l7.Match) bool { return claims.owners[match.Host] != s.ingress.Namespace }
	s.routes = slices.DeleteFunc(s.routes, func(route l7.Entry) bool { return isForeign(route.Match) })
	s.meant = slices.DeleteFunc(s.meant, isForeign)

	backend := s.ingress.Spec.DefaultBackend
	if backend == nil {
		return
	}
	if len(own) == 0 {
		s.warnings.add(ReasonRuleIgnored, fault.Errorf("on a shared load balancer, the default backend serves only the "+
			"hosts of the Ingress's rules, and it has none").WithFix("add a rule with a host"))
	}
	for _, host := range own {
		s.fallbacks = append(s.fallbacks,
			l7.Entry{Label: s.label(), Match: l7.Match{Host: host}, PoolKey: s.poolOf(pools, *backend)})
	}
}

// checkRoom counts one policy for each entry, which no listener exceeds.
func (t *table) checkRoom(s *site, redirects []l7.Entry) error {
	const fix = "use another IngressClass for it"
	taken := len(t.routes) + len(t.fallbacks) + len(t.redirects)
	if needed := len(s.routes) + len(s.fallbacks) + len(redirects); taken+needed > l7.MaxPolicies {
		return fault.Errorf("the Ingress needs %d policies, and older ones take %d of the %d on the shared load balancer",
			needed, taken, l7.MaxPolicies).WithFix(fix)
	}

	certificates := slices.Clone(t.certificates)
	for _, certificate := range s.certificates {
		certificates = appendCertificate(certificates, certificate)
	}
	if len(certificates) > MaxCertificates {
		return fault.Errorf("with this Ingress the shared load balancer would have %d certificates, and the limit is %d",
			len(certificates), MaxCertificates).WithFix(fix)
	}
	return nil
}

// exposure is who can reach a shared load balancer. Only its class decides that.
type exposure struct {
	internal bool
	// ranges is empty for everyone.
	ranges []netip.Prefix
}

// unmet describes the annotations that admit fewer clients than the load balancer does.
func (e exposure) unmet(a *annotations) []error {
	const fix = "use an IngressClass that is not shared, or remove the annotation"
	var unmet []error
	if a.internal != nil && *a.internal && !e.internal {
		unmet = append(unmet, fault.Errorf("annotation %s is true, but the shared load balancer is public",
			Prefix+internalName).WithFix(fix))
	}
	if a.rangesKey != "" && !e.admitsOnly(a.sourceRanges) {
		unmet = append(unmet, fault.Errorf("annotation %s admits fewer clients than the shared load balancer",
			a.rangesKey).WithFix(fix))
	}
	return unmet
}

func (e exposure) admitsOnly(allowed []netip.Prefix) bool {
	admitted := e.ranges
	if len(admitted) == 0 {
		admitted = []netip.Prefix{model.IPv4.Everyone()}
	}
	for _, inner := range admitted {
		holdsInner := func(outer netip.Prefix) bool { return outer.Bits() <= inner.Bits() && outer.Overlaps(inner) }
		if inner.Addr().Is4() && !slices.ContainsFunc(allowed, holdsInner) {
			return false
		}
	}
	return true
}

// ignored describes the annotations that concern a whole load balancer, and restrict nothing.
func (e exposure) ignored(a *annotations) []error {
	var ignored []error
	for _, setting := range []struct {
		name  string
		isSet bool
	}{
		{internalName, a.internal != nil && !*a.internal && e.internal},
		{floatingIPName, a.floatingIP.IsValid()},
		{keepName, a.keep != nil},
		{"timeout-*", a.hasTimeouts()},
	} {
		if setting.isSet {
			ignored = append(ignored, fault.Errorf("annotation %s has no effect on a shared load balancer",
				Prefix+setting.name).WithFix("use the parameters of the IngressClass"))
		}
	}
	return ignored
}
