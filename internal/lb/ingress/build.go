package ingress

import (
	"cmp"
	"net/netip"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/fault"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/l7"
	"cleat/internal/lb/model"
	"cleat/internal/responder"
)

// Build returns the request for the load balancer that an Ingress has to itself. The model is Retired if the Ingress is
// being deleted, is not cleat's, or belongs to a shared class.
func Build(env frontend.Environment, objects Objects, ingress *networkingv1.Ingress) *Request {
	class, ours := objects.classOf(ingress)
	spec, classErr := parametersOf(env, class)
	a := readAnnotations(ingress.Annotations)
	spec.Internal = cmp.Or(a.internal, spec.Internal)
	spec.KeepFloatingIP = cmp.Or(a.keep, spec.KeepFloatingIP)

	want := newModel(env, model.KindIngress, ingress, publishedAddresses(ingress), spec)
	want.Retired = want.Retired || !ours || IsShared(env, class)
	want.SettingNames.Internal = Prefix + internalName
	want.SettingNames.RequestedAddress = "the annotation " + Prefix + floatingIPName
	want.Problems = append(want.Problems, a.malformed...)
	if classErr != nil {
		want.Problems = append(want.Problems, classErr)
	}
	if a.rangesKey != "" {
		want.Firewall.SourceRanges = a.sourceRanges
	}
	if classErr != nil || a.addressInDoubt {
		holdAddress(env, want)
	}

	pools := frontend.NewPools(env, want.Owner, spec, model.IPv4)
	s := readSite(env.Cluster, pools, ingress, a)
	s.warnings.add(ReasonNotServed, a.unmet...)
	if want.Record.LoadBalancerID == "" {
		// This keeps a load balancer from being made. It would also freeze one that exists, which must stop serving.
		want.Problems = append(want.Problems, a.unmet...)
	}
	s.requestFloatingIP(want)
	timeouts := a.timeoutsOver(spec.ListenerTimeouts())
	if !env.Layer4Only {
		want.Listeners = s.ownListeners(pools, timeouts)
		want.Problems = append(want.Problems, checkPolicyCount(want.Listeners)...)
	}
	want.Predecessor = s.predecessor(env, timeouts)

	request := &Request{Request: pools.Finish(want)}
	if !want.Retired {
		request.Ingresses = []types.NamespacedName{nameOf(ingress)}
		request.Warnings = map[types.NamespacedName][]Warning{nameOf(ingress): s.warnings}
	}
	return request
}

// newModel differs from the other front ends in that a load balancer is internal by default, as the peer's are.
func newModel(
	env frontend.Environment, kind string, owner metav1.Object, published []netip.Addr, spec frontend.ParametersSpec,
) *model.LoadBalancer {
	spec.Internal = cmp.Or(spec.Internal, new(true))
	want := frontend.NewModel(env, kind, owner, published, spec)
	if env.Layer4Only {
		want.Problems = append(want.Problems, fault.Errorf("an Ingress needs HTTP, which the ovn provider lacks").
			WithFix("set provider to amphora in the parameters of the IngressClass"))
	}
	return want
}

// holdAddress is for a model whose Problems leave it unknown whether the load balancer is to be public. A floating IP
// that it has then stays, and the Problems see to it that none is added.
func holdAddress(env frontend.Environment, want *model.LoadBalancer) {
	want.Address.Floating.Keep = true
	if want.Record.Served() {
		want.Address.Internal = env.Config.LoadBalancer.Internal
	}
}

func publishedAddresses(ingress *networkingv1.Ingress) []netip.Addr {
	var addresses []netip.Addr
	for _, published := range ingress.Status.LoadBalancer.Ingress {
		if address, err := netip.ParseAddr(published.IP); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func (s *site) requestFloatingIP(want *model.LoadBalancer) {
	switch address := s.annotations.floatingIP; {
	case !want.Address.Internal:
		want.Address.Requested = address
	case address.IsValid():
		s.warnings.add(ReasonAnnotationIgnored,
			fault.Errorf("annotation %s has no effect on an internal load balancer", Prefix+floatingIPName).
				WithFix(`set the annotation %s to "false"`, Prefix+internalName))
	}
}

func (s *site) ownListeners(pools *frontend.Pools, timeouts *model.Timeouts) []model.Listener {
	t := table{pools: pools, timeouts: timeouts, defaultPoolKey: pools.Answer(responder.NotFound)}
	if len(s.annotations.unmet) > 0 {
		t.defaultPoolKey, t.certificates = pools.Answer(responder.Unavailable), s.certificates
		return t.listeners()
	}
	if backend := s.ingress.Spec.DefaultBackend; backend != nil {
		t.defaultPoolKey = s.poolOf(pools, *backend)
	}

	redirected := s.tlsHosts
	if !pools.HasResponder() {
		redirected = s.namedTLSHosts()
		if s.servesAnyHost() {
			redirected = slices.Concat(redirected, s.tlsHosts)
		}
	}
	t.add(s, s.redirects(pools, redirected))
	return t.listeners()
}

func (s *site) servesAnyHost() bool {
	hasInexactHost := func(route l7.Entry) bool { return !isExact(route.Match.Host) }
	return s.ingress.Spec.DefaultBackend != nil || slices.ContainsFunc(s.routes, hasInexactHost)
}

func checkPolicyCount(listeners []model.Listener) []error {
	var problems []error
	for _, listener := range listeners {
		if count := len(listener.Policies); count > l7.MaxPolicies {
			problems = append(problems, fault.Errorf("port %d would take %d policies, and the limit is %d",
				listener.PortNumber, count, l7.MaxPolicies).WithFix("move some paths to another Ingress"))
		}
	}
	return problems
}
