package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/checkup"
	"cleat/internal/installed"
	"cleat/internal/inventory"
	"cleat/internal/lb/ingress"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
	"cleat/internal/routed"
)

// site is a Gateway or an Ingress that is cleat's to serve.
type site struct {
	object routed.Object
	// owner has its load balancer: the object itself, or a shared IngressClass.
	owner           routed.Owner
	hasHTTP, hasTLS bool
}

func (s site) String() string { return routed.Identify(s.object).String() }

func (c *cluster) readRouted(ctx context.Context) (*routed.Snapshot, error) {
	return routed.List(ctx, c.kube, c.dynamic, routed.Options{
		Config: c.cloud.Config, ClusterName: c.clusterName(), Responder: c.program(installed.Controller).responder(),
		Gateways: true, Ingresses: true,
	})
}

// checkGateways says why Gateways and Ingresses are not served.
func (c *cluster) checkGateways(ctx context.Context, r *checkup.Result) {
	controller := c.program(installed.Controller)
	snapshot, err := c.routed()
	if apierrors.IsForbidden(err) && !controller.routes() {
		r.Skip("Gateways and Ingresses may not be read, and no installed controller is known to serve them")
		return
	}
	if err != nil {
		readFailed(r, err)
		return
	}
	sites := slices.Concat(gatewaySites(snapshot), ingressSites(snapshot, controller))
	if len(sites) == 0 {
		r.Skip("no Gateway or Ingress has a class of cleat's")
		return
	}

	r.Passf("%d of %[1]d Gateways and Ingresses are served", len(sites))
	for _, s := range sites {
		c.checkSite(r, s)
	}
	if c.cloud.Works(openstack.Neutron) && c.cloud.Works(openstack.Octavia) {
		c.checkProviders(ctx, r, snapshot, sites)
		c.checkBarbican(ctx, r, sites)
	}
}

func gatewaySites(snapshot *routed.Snapshot) []site {
	var sites []site
	for _, object := range snapshot.Gateways.Gateways {
		s := site{object: object, owner: snapshot.Decide(object)}
		for _, l := range object.Spec.Listeners {
			s.hasTLS = s.hasTLS || l.Protocol == gatewayv1.HTTPSProtocolType
			s.hasHTTP = s.hasHTTP || s.hasTLS || l.Protocol == gatewayv1.HTTPProtocolType
		}
		if s.owner.Wish == routed.Serve || s.owner.Wish == routed.Hold {
			sites = append(sites, s)
		}
	}
	return sites
}

func ingressSites(snapshot *routed.Snapshot, controller program) []site {
	owners := map[string]routed.Owner{}
	for _, o := range snapshot.Owners() {
		owners[o.Key()] = o
	}

	var sites []site
	for _, object := range snapshot.Ingresses.Ingresses {
		s := site{object: object, owner: snapshot.Decide(object), hasHTTP: true, hasTLS: len(object.Spec.TLS) > 0}
		if shared, _ := ingress.OwnerOf(snapshot.Env, snapshot.Ingresses, object); shared.Kind == model.KindIngressClass {
			s.owner = owners[shared.Key()]
		}
		isCleats := s.owner.Wish == routed.Serve || s.owner.Wish == routed.Hold
		isLeftToPeer := hasPeersClass(object) && !routed.HasFinalizer(object) && !controller.names(ingressController)
		if isCleats && !isLeftToPeer && object.DeletionTimestamp == nil {
			sites = append(sites, s)
		}
	}
	return sites
}

func (c *cluster) checkSite(r *checkup.Result, s site) {
	if f, isOff := c.whyTurnedOff(s); isOff {
		r.Fail(f.About(s.String()))
		return
	}
	if s.owner.Reason != "" {
		r.Warn(becauseOfMessage("its load balancer is left as it is", s.owner.Reason).About(s.String()))
		return
	}

	switch object := s.object.(type) {
	case *gatewayv1.Gateway:
		c.checkProgrammed(r, s, object)
	case *networkingv1.Ingress:
		if len(object.Status.LoadBalancer.Ingress) > 0 {
			return
		}
		const state = "it has no address"
		severity, f := c.explainWait(object, state)
		if event := c.lastWarning(object); event != "" {
			severity, f = checkup.Failed, becauseOfMessage(state+", and its last warning says", event)
		}
		r.Add(severity, f.About(s.String()))
	}
}

// whyTurnedOff finds an object whose kind the installed controller does not serve.
func (c *cluster) whyTurnedOff(s site) (f checkup.Finding, isOff bool) {
	controller, name := c.program(installed.Controller), gatewayController
	if s.owner.Kind != model.KindGateway {
		name = ingressController
	}
	if controller.Kind == "" || controller.HasUnknownValue("controllers") || controller.names(name) {
		return f, false
	}
	if name == ingressController {
		// cleat may run under the name of octavia-ingress-controller.
		if others, err := c.ingressControllers(); err != nil || len(others) > 0 {
			return f, false
		}
	}
	return checkup.Finding{
		Problem: fmt.Sprintf("nothing serves it, since %s lacks %s in --controllers", controller.Object(), name),
		Fix:     fmt.Sprintf("add it there, as the chart's value %s.enabled does", name),
	}, true
}

func (c *cluster) checkProgrammed(r *checkup.Result, s site, object *gatewayv1.Gateway) {
	const state = "it is not programmed"
	programmed := meta.FindStatusCondition(object.Status.Conditions, string(gatewayv1.GatewayConditionProgrammed))
	switch {
	// The default status, with which the API server creates a Gateway, has no generation.
	case programmed == nil || programmed.ObservedGeneration == 0:
		severity, f := c.explainWait(object, state)
		r.Add(severity, f.About(s.String()))
	case programmed.Status != metav1.ConditionTrue:
		severity := checkup.Failed
		if programmed.Reason == string(gatewayv1.GatewayReasonPending) {
			severity, _ = c.explainWait(object, state)
		}
		r.Add(severity, becauseOfMessage(state, programmed.Message).About(s.String()))
	default:
		for _, l := range object.Status.Listeners {
			condition := meta.FindStatusCondition(l.Conditions, string(gatewayv1.ListenerConditionProgrammed))
			if condition != nil && condition.Status != metav1.ConditionTrue {
				f := becauseOfMessage(fmt.Sprintf("its listener %s is not programmed", l.Name), condition.Message)
				r.Warn(f.About(s.String()))
			}
		}
	}
}

// checkProviders finds the load balancers that are to route HTTP, and whose provider cannot.
func (c *cluster) checkProviders(ctx context.Context, r *checkup.Result, snapshot *routed.Snapshot, sites []site) {
	var models []*model.LoadBalancer
	seen := map[string]bool{}
	for _, s := range sites {
		if s.hasHTTP && s.owner.Wish == routed.Serve && !seen[s.owner.Key()] {
			seen[s.owner.Key()] = true
			models = append(models, snapshot.Build(s.owner).Model)
		}
	}
	manager, _, err := c.loadBalancers(ctx)
	if err != nil {
		readFailed(r, err)
		return
	}

	errNoLayer7 := errors.New("its load balancer's provider cannot route HTTP or terminate TLS")
	answers := inventory.Each(models, func(want *model.LoadBalancer) error {
		can, err := manager.Capabilities(ctx, want)
		if err == nil && !can.Layer7 {
			return errNoLayer7
		}
		return err
	})
	for i, err := range answers {
		if err != nil {
			const fix = "set provider: amphora in the LoadBalancerParameters of its class; " +
				"a load balancer that exists keeps its provider"
			f := checkup.FromError(err)
			if errors.Is(err, errNoLayer7) {
				f.Fix = fix
			}
			r.Fail(f.About(models[i].Owner.String()))
		}
	}
}

func (c *cluster) checkBarbican(ctx context.Context, r *checkup.Result, sites []site) {
	i := slices.IndexFunc(sites, func(s site) bool { return s.hasTLS })
	if i < 0 {
		return
	}
	_, err := c.cloud.Client.SecretsNamed(ctx, owner.CertificatePrefix)
	if err == nil {
		return
	}

	f := because("it has a certificate, which Octavia can take only from Barbican", err)
	switch {
	case errors.Is(err, openstack.ErrNoService):
		f.Fix = "ask the cloud's operator for Barbican, or terminate TLS in the pods behind a TLSRoute"
	case openstack.Is(err, openstack.Denied):
		f.Fix = "ask the cloud's operator for the role creator"
	}
	r.Fail(f.About(sites[i].String()))
}
