package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/controller/services"
	"cleat/internal/inventory"
	"cleat/internal/lb"
	"cleat/internal/lb/model"
	lbservice "cleat/internal/lb/service"
)

func (p *planner) planServices(
	ctx context.Context, manager *lb.Manager, all []*v1.Service, members []model.Node,
) error {
	endpointSlices, err := services.ListEndpointSlices(ctx, p.options.Kube)
	if err != nil {
		return err
	}
	builder := lbservice.Builder{Config: p.options.Config, EndpointSlices: endpointSlices}

	shown := slices.DeleteFunc(slices.Clone(all), func(s *v1.Service) bool {
		return s.Spec.Type != v1.ServiceTypeLoadBalancer && !services.Unwanted(s)
	})
	p.report.Services = inventory.Each(shown, func(service *v1.Service) Service {
		return planService(ctx, manager, service, builder.Build(service, members))
	})
	return nil
}

func (p *planner) listServices(ctx context.Context) ([]*v1.Service, error) {
	list, err := p.options.Kube.CoreV1().Services(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list Services: %w", err)
	}
	return sorted(list.Items), nil
}

func planService(ctx context.Context, manager *lb.Manager, service *v1.Service, request *lbservice.Request) Service {
	s := Service{Namespace: service.Namespace, Name: service.Name, Verdict: Verdict{Action: Keep}}
	var plan *lb.Plan
	var err error
	switch {
	case services.Wanted(service):
		plan, err = manager.Preview(ctx, request.Model)
		if err == nil && plan.LoadBalancerID == "" {
			s.Action = Create
		}
	case services.Unwanted(service):
		plan, err = manager.PreviewDelete(ctx, request.Model)
		s.Action = Delete
	case service.Spec.LoadBalancerClass != nil:
		s.Action, s.Reason = Ignore, fmt.Sprintf("its loadBalancerClass is %q", *service.Spec.LoadBalancerClass)
		return s
	default:
		s.Action, s.Reason = Ignore, "it is being deleted, and waits only for other controllers"
		return s
	}

	if err != nil {
		s.failToRead(err)
		return s
	}

	s.LoadBalancerID = plan.LoadBalancerID
	s.addPlan(plan)
	if plan.Status != nil {
		before := describeIngress(service.Status.LoadBalancer.Ingress)
		s.addAddress("ingress", before, describeIngress(request.Ingress(*plan.Status)))
	}
	return s
}

func describeIngress(ingress []v1.LoadBalancerIngress) string {
	var words []string
	for _, entry := range ingress {
		word := cmp.Or(entry.IP, entry.Hostname)
		if entry.IPMode != nil && *entry.IPMode != v1.LoadBalancerIPModeVIP {
			word += " with ipMode " + string(*entry.IPMode)
		}
		words = append(words, word)
	}
	return strings.Join(words, ", ")
}
