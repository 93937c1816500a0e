package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/checkup"
	"cleat/internal/installed"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/gateway"
	"cleat/internal/lb/ingress"
	"cleat/internal/lb/model"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/routed"
)

// The items of --controllers. A * does not stand for these.
const (
	gatewayController = "gateway"
	ingressController = "ingress"
)

// names reports whether --controllers turns on a controller that is off by default.
func (p program) names(controller string) bool {
	return slices.Contains(strings.Split(p.Flag("controllers"), ","), controller)
}

func (p program) routes() bool { return p.names(gatewayController) || p.names(ingressController) }

func (p program) responder() types.NamespacedName {
	namespace, name, _ := strings.Cut(p.Flag("responder-service"), "/")
	return types.NamespacedName{Namespace: namespace, Name: name}
}

// routingNeeds are those of the controllers for Gateways and Ingresses, which always act under the pod's own account.
func (p program) routingNeeds() []need {
	common := p.ownNeed("",
		rule("", "services", "list", "watch", "create", "update", "delete"),
		rule("", "events", "create", "patch"),
		rule("discovery.k8s.io", "endpointslices", "list", "watch"),
		rule(frontend.Group, frontend.ParametersResource, "list", "watch"))
	needs := []need{common}
	for namespace := range strings.SplitSeq(p.Flag("secret-namespaces"), ",") { // once, and for all, without the flag
		if !p.HasUnknownValue("secret-namespaces") {
			needs = append(needs, p.ownNeed(namespace, rule("", "secrets", "list", "watch")))
		}
	}

	var resources []routed.Resource
	if p.names(gatewayController) {
		resources = routed.GatewayResources()
		needs = append(needs, p.ownNeed("", rule("", "namespaces", "list", "watch")))
	}
	if p.names(ingressController) {
		resources = append(resources, routed.IngressResources()...)
	}
	for _, resource := range resources {
		n := p.ownNeed("", rule(resource.Group, resource.Resource, "list", "watch"))
		if slices.Contains([]string{model.KindGateway, model.KindIngress, model.KindIngressClass}, resource.Kind) {
			n.rules = append(n.rules, rule(resource.Group, resource.Resource, "patch"))
		}
		hasStatus := slices.Contains([]string{routed.KindGatewayClass, model.KindGateway, model.KindIngress}, resource.Kind)
		if hasStatus || strings.HasSuffix(resource.Kind, "Route") {
			n.rules = append(n.rules, rule(resource.Group, resource.Resource+"/status", "patch"))
		}
		needs = append(needs, n)
	}
	return needs
}

// checkRouting checks what the controllers for Gateways and Ingresses depend on in the cluster.
func (c *cluster) checkRouting(ctx context.Context, r *checkup.Result) {
	controller := c.program(installed.Controller)
	if !controller.routes() {
		r.Skip("no installed controller has gateway or ingress in --controllers")
		return
	}

	var served []string
	if controller.names(gatewayController) {
		served = append(served, "Gateways")
		c.checkDefinitions(ctx, r)
	}
	if controller.names(ingressController) {
		served = append(served, "Ingresses")
		c.checkRivals(r, controller)
	}
	r.Passf("%s serves %s", controller.Object(), strings.Join(served, " and "))
	c.checkResponder(r, controller)
}

// checkDefinitions looks for the CustomResourceDefinitions. Some are needed only by those who use them.
func (c *cluster) checkDefinitions(ctx context.Context, r *checkup.Result) {
	essential := []string{routed.KindGatewayClass, model.KindGateway, gateway.KindHTTPRoute}
	var missing []string
	for _, resource := range append(routed.GatewayResources(), routed.ParametersResource()) {
		_, _, err := resource.List(ctx, c.dynamic, metav1.ListOptions{Limit: 1})
		switch {
		case !errors.Is(err, routed.ErrNotInstalled):
			readFailed(r, err)
		case slices.Contains(essential, resource.Kind):
			missing = append(missing, resource.Kind)
		default:
			r.Detailf("the cluster has no CustomResourceDefinition of %s", resource.Kind)
		}
	}

	if len(missing) > 0 {
		r.Fail(checkup.Finding{
			Problem: "the cluster has no CustomResourceDefinition of " + strings.Join(missing, ", "),
			Fix:     "install the standard channel of Gateway API, or take gateway out of --controllers",
		})
	}
}

// checkRivals finds octavia-ingress-controller beside the controller. Both serve the same class annotation.
func (c *cluster) checkRivals(r *checkup.Result, controller program) {
	rivals, err := c.ingressControllers()
	if err != nil || len(rivals) == 0 {
		readFailed(r, err)
		return
	}

	severity := checkup.Warning
	snapshot, _ := c.routed() // it can only sharpen the finding
	if snapshot != nil && slices.ContainsFunc(snapshot.Ingresses.Ingresses, hasPeersClass) {
		severity = checkup.Failed
	}
	for _, rival := range rivals {
		r.Add(severity, checkup.Finding{
			Object: rival.Object(),
			Problem: fmt.Sprintf("it serves the Ingresses with %s: %s, and so does %s; each undoes the other's changes",
				ingress.ClassAnnotation, ingress.PeerClass, controller.Object()),
			Fix: "scale it to zero, or take ingress out of the controller's --controllers",
		})
	}
}

func hasPeersClass(object *networkingv1.Ingress) bool {
	return object.Annotations[ingress.ClassAnnotation] == ingress.PeerClass
}

func (c *cluster) findIngressControllers(ctx context.Context) ([]installed.Program, error) {
	found, err := installed.FindIngressControllers(ctx, c.kube)
	return slices.DeleteFunc(found, installed.Program.IsStopped), err
}

func (c *cluster) checkResponder(r *checkup.Result, controller program) {
	name := controller.responder()
	if name.Name == "" {
		r.Detailf("without --responder-service, a request that no route matches gets 503 and not 404")
		return
	}
	byService, err := c.endpoints()
	if err != nil {
		readFailed(r, err)
		return
	}

	if !lbservice.AnyReady(byService[name.String()]) {
		r.Fail(checkup.Finding{
			Object: "Service " + name.String(),
			Problem: "the responder has no ready endpoint, so Gateways and Ingresses answer 503 " +
				"in place of 404, 500 and its redirects to HTTPS",
			Fix: "check that --responder-service names it, and that the pods of `cleat responder` are Ready",
		})
	}
}
