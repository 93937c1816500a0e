package plan

import (
	"context"
	"errors"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"cleat/internal/clip"
	"cleat/internal/controller/lbmanager"
	"cleat/internal/controller/services"
	"cleat/internal/diff"
	"cleat/internal/lb"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/openstack"
	"cleat/internal/routed"
)

// owners are the objects of all kinds that may have a load balancer.
type owners struct {
	services []*v1.Service
	routed   *routed.Snapshot
	// routedErr says why routed lacks some kinds.
	routedErr error
}

// planLoadBalancers plans those of Services, Gateways and Ingresses with one lb.Manager, as the controller does.
func (p *planner) planLoadBalancers(ctx context.Context, nodes []*v1.Node) error {
	members := lbservice.NewNodes(nodes)
	all, err := p.listOwners(ctx, members)
	if err != nil {
		return err
	}
	ids, err := lbmanager.ClusterIDs(ctx, p.options.Kube, all.services, p.options.ClusterID)
	if err != nil {
		return err
	}

	manager := lb.NewManager(ctx, lb.Options{
		Cloud:     p.options.Cloud,
		Config:    p.options.Config,
		Cluster:   owner.Cluster{Name: p.options.ClusterName, IDs: ids},
		PodRanges: p.options.PodRanges,
		DrainTime: p.options.DrainTime,
		Directory: routed.Directory{
			Services: lbservice.DirectoryOf(all.services, services.Wanted),
			Snapshot: func() *routed.Snapshot { return all.routed },
		},
	})
	if p.options.ServiceController {
		if err := p.planServices(ctx, manager, all.services, members); err != nil {
			p.noteUnknown("Services", err)
		}
	}
	p.planRouted(ctx, manager, all)

	if err := p.findLeftovers(ctx, manager, all, members); err != nil {
		p.noteUnknown("Leftovers", err)
	}
	return nil
}

// listOwners also tries the kinds whose controller is off, since another process may be serving them.
func (p *planner) listOwners(ctx context.Context, members []model.Node) (owners, error) {
	var all owners
	var err error
	all.services, err = p.listServices(ctx)
	if err != nil {
		return owners{}, err
	}

	selected := p.options.Routed
	selected.Nodes = members
	everything := selected
	everything.Gateways, everything.Ingresses = true, true

	all.routed, all.routedErr = routed.List(ctx, p.options.Kube, p.options.Dynamic, everything)
	if all.routedErr == nil {
		return all, nil
	}
	all.routed, err = routed.List(ctx, p.options.Kube, p.options.Dynamic, selected)
	if err != nil {
		all.routed, all.routedErr = &routed.Snapshot{}, err
	}
	return all, nil
}

// failToRead records why an owner has no plan.
func (v *Verdict) failToRead(err error) {
	if errors.Is(err, openstack.ErrNoService) {
		v.fail(Blocked, err)
	} else {
		v.fail(Unknown, err)
	}
}

// addPlan records the operations and notices of a plan, and its failure.
func (v *Verdict) addPlan(plan *lb.Plan) {
	for _, op := range plan.Operations {
		change := op.Summary()
		v.add(change.Verb, change.Kind, change.Name, change.Detail, op.Diff()...)
	}
	for _, notice := range plan.Notices {
		v.addEvent(notice.Reason, notice.Message)
	}
	if plan.Err != nil {
		v.fail(Blocked, plan.Err)
	}
}

func (v *Verdict) addEvent(reason, message string) {
	v.Events = append(v.Events, Event{Reason: reason, Message: clip.Middle(message, clip.MaxEvent)})
}

// addAddress records the change of the addresses in a status, whose field has that name.
func (v *Verdict) addAddress(field, before, after string) {
	switch after {
	case before:
	case "":
		v.add(verbRemove, field, before, "", diff.Of(field, before, "")...)
	default:
		v.add(verbSet, field, after, was(before), diff.Of(field, before, after)...)
	}
}

// findLeftovers lists the resources that no object accounts for. It confirms them with newer lists of the objects,
// since a running controller may just have served a new one.
func (p *planner) findLeftovers(ctx context.Context, manager *lb.Manager, all owners, members []model.Node) error {
	suspects, err := manager.Leftovers(ctx, p.modelsOfServed(all))
	if err != nil || len(suspects) == 0 {
		return err
	}

	all, err = p.listOwners(ctx, members)
	if err != nil {
		return err
	}
	confirmed, err := manager.Leftovers(ctx, p.modelsOfServed(all))
	if all.routedErr != nil && slices.ContainsFunc(confirmed, isOfGatewayOrIngress) {
		return all.routedErr
	}
	for _, l := range confirmed {
		if slices.Contains(suspects, l) {
			leftover := Leftover{Kind: l.Kind, ID: l.ID, Name: l.Name, Certain: l.Certain}
			p.report.Leftovers = append(p.report.Leftovers, leftover)
		}
	}
	return err
}

func isOfGatewayOrIngress(leftover lb.Leftover) bool {
	names, isName := owner.ParseName(leftover.Name)
	isOfThePeer := strings.HasPrefix(leftover.Name, "kube_ingress_")
	return isOfThePeer || (isName && names.Owner.Kind != model.KindService)
}

// modelsOfServed returns the models of the objects that want a load balancer, or still have the finalizer.
func (p *planner) modelsOfServed(all owners) []*model.LoadBalancer {
	models := all.routed.Models()
	for _, service := range all.services {
		if services.Wanted(service) || services.Unwanted(service) {
			models = append(models, lbservice.Read(service, p.options.Config).Model)
		}
	}
	return models
}
