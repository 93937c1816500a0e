package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/clip"
	"cleat/internal/controller/lbmanager"
	"cleat/internal/controller/services"
	"cleat/internal/diff"
	"cleat/internal/inventory"
	"cleat/internal/lb"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/openstack"
)

func (p *planner) planServices(ctx context.Context, nodes []*v1.Node) error {
	all, err := p.listServices(ctx)
	if err != nil {
		return err
	}
	ids, err := lbmanager.ClusterIDs(ctx, p.options.Kube, all, p.options.ClusterID)
	if err != nil {
		return err
	}
	endpointSlices, err := services.ListEndpointSlices(ctx, p.options.Kube)
	if err != nil {
		return err
	}

	manager := lb.NewManager(ctx, lb.Options{
		Cloud:     p.options.Cloud,
		Config:    p.options.Config,
		Cluster:   owner.Cluster{Name: p.options.ClusterName, IDs: ids},
		PodRanges: p.options.PodRanges,
		DrainTime: p.options.DrainTime,
		Directory: lbservice.DirectoryOf(all, services.Wanted),
	})
	builder := lbservice.Builder{Config: p.options.Config, EndpointSlices: endpointSlices}
	members := lbservice.NewNodes(nodes)

	shown := slices.DeleteFunc(slices.Clone(all), func(s *v1.Service) bool {
		return s.Spec.Type != v1.ServiceTypeLoadBalancer && !services.Unwanted(s)
	})
	p.report.Services = inventory.Each(shown, func(service *v1.Service) Service {
		return planService(ctx, manager, service, builder.Build(service, members))
	})

	if err := p.findLeftovers(ctx, manager, all); err != nil {
		p.noteUnknown("Leftovers", err)
	}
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

	switch {
	case errors.Is(err, openstack.ErrNoService):
		s.fail(Blocked, err)
	case err != nil:
		s.fail(Unknown, err)
	default:
		s.describe(plan, service, request)
	}
	return s
}

func (s *Service) describe(plan *lb.Plan, service *v1.Service, request *lbservice.Request) {
	s.LoadBalancerID = plan.LoadBalancerID
	for _, op := range plan.Operations {
		change := op.Summary()
		s.add(change.Verb, change.Kind, change.Name, change.Detail, op.Diff()...)
	}
	for _, notice := range plan.Notices {
		s.Events = append(s.Events, Event{Reason: notice.Reason, Message: clip.Middle(notice.Message, clip.MaxEvent)})
	}
	if plan.Status != nil {
		before := describeIngress(service.Status.LoadBalancer.Ingress)
		after := describeIngress(request.Ingress(*plan.Status))
		switch after {
		case before:
		case "":
			s.add(verbRemove, "ingress", before, "", diff.Of("ingress", before, "")...)
		default:
			s.add(verbSet, "ingress", after, was(before), diff.Of("ingress", before, after)...)
		}
	}
	if plan.Err != nil {
		s.fail(Blocked, plan.Err)
	}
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

// findLeftovers lists the resources that no Service accounts for. It confirms them with a newer list of Services,
// since a running controller may just have served a new one.
func (p *planner) findLeftovers(ctx context.Context, manager *lb.Manager, all []*v1.Service) error {
	suspects, err := manager.Leftovers(ctx, p.modelsOfServed(all))
	if err != nil || len(suspects) == 0 {
		return err
	}

	all, err = p.listServices(ctx)
	if err != nil {
		return err
	}
	confirmed, err := manager.Leftovers(ctx, p.modelsOfServed(all))
	for _, l := range confirmed {
		if slices.Contains(suspects, l) {
			leftover := Leftover{Kind: l.Kind, ID: l.ID, Name: l.Name, Certain: l.Certain}
			p.report.Leftovers = append(p.report.Leftovers, leftover)
		}
	}
	return err
}

// modelsOfServed returns the models of the Services that want a load balancer, or still have the finalizer.
func (p *planner) modelsOfServed(all []*v1.Service) []*model.LoadBalancer {
	var models []*model.LoadBalancer
	for _, service := range all {
		if services.Wanted(service) || services.Unwanted(service) {
			models = append(models, lbservice.Read(service, p.options.Config).Model)
		}
	}
	return models
}
