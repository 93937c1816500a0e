package lb

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// createLoadBalancer ends once Octavia shows the new load balancer, and has finished building it.
type createLoadBalancer struct {
	request openstack.NewLoadBalancer
	// nodeCount is how many Nodes are members, if the request has the children too.
	nodeCount       int
	providerIsGuess bool
	settingNames    model.SettingNames
}

func (a createLoadBalancer) target() string {
	return fmt.Sprint(a.request.Name, len(a.request.Listeners))
}

func (a createLoadBalancer) summary() Summary {
	s := Summary{Verb: verbCreate, Kind: kindLoadBalancer, Name: a.request.Name}
	if len(a.request.Listeners) > 0 {
		s.Detail = fmt.Sprintf("ports: %d, Nodes: %d", len(a.request.Listeners), a.nodeCount)
	}
	return s
}

func (a createLoadBalancer) apply(ctx context.Context, x *executor) error {
	uid := x.owner.UID
	if err := x.memory.creates.checkAnswered(uid); err != nil {
		return err
	}

	done, err := x.memory.creates.awaitTurn(ctx)
	if err != nil {
		return err
	}
	sent := time.Now()
	created, err := x.clients.api.CreateLoadBalancer(ctx, a.request)
	done()
	if err != nil {
		a.rememberFailure(x, sent, err)
		return a.explain(err)
	}

	x.loadBalancer = created
	x.memory.newLoadBalancers.Add(uid, created.ID)
	x.memory.sightings.update(uid, func(seen *sighting) {
		seen.loadBalancerID, seen.vipPortID = created.ID, created.PortID
	})

	var built *openstack.LoadBalancer
	err = inventory.AwaitCreated(ctx, "load balancer "+created.ID, func(ctx context.Context) (shown bool, err error) {
		built, err = x.waiter.await(ctx, created.ID)
		return built != nil, err
	})
	if err != nil {
		return err
	}
	x.memory.newLoadBalancers.Forget(uid)
	return x.continueWith(ctx, built)
}

// rememberFailure notes what a failed create may have left behind: a whole load balancer, or only its port.
func (a createLoadBalancer) rememberFailure(x *executor, sent time.Time, err error) {
	uid := x.owner.UID
	x.memory.creates.recordIfUnanswered(uid, err)
	if openstack.IsUncertain(err) {
		x.memory.sightings.update(uid, func(seen *sighting) { seen.uncertainAt = time.Now() })
	}

	if !a.mayBeRefusedForChildren(err) {
		return
	}
	x.memory.creates.recordRefusalWithChildren(uid)
	if a.request.PortID == "" {
		x.memory.refusals.add(newRefusedCreate(uid, a.request, sent, err))
	}
}

func (a createLoadBalancer) mayBeRefusedForChildren(err error) bool {
	return len(a.request.Listeners) > 0 && isOctaviasAnswer(err) && !a.isRefusedForOwnPort(err)
}

// isRefusedForOwnPort reports whether the create has failed as it does when the ovn provider is given a port.
func (a createLoadBalancer) isRefusedForOwnPort(err error) bool {
	failure, ok := errors.AsType[*openstack.Error](err)
	mayBeOVN := a.request.Provider == providerOVN || a.request.Provider == ""
	if !ok || !mayBeOVN || a.request.PortID == "" {
		return false
	}
	return failure.Status == http.StatusConflict || failure.Status == http.StatusInternalServerError
}

// explain adds the likely cause to Octavia's answer.
func (a createLoadBalancer) explain(err error) error {
	if a.isRefusedForOwnPort(err) {
		return fault.Errorf("%w; up to OpenStack 2026.1 the ovn provider cannot use port %s, because it asks for a "+
			"second port with the same address", err, a.request.PortID).
			WithFix("remove the annotation %s, and choose the address with %s",
				a.settingNames.PortID, a.settingNames.RequestedAddress)
	}

	if a.mayBeRefusedForChildren(err) {
		err = fmt.Errorf("%w; the next try creates the parts one by one", err)
	}
	if a.providerIsGuess && openstack.Is(err, openstack.Invalid) { // Octavia has no code for a missing provider
		return fault.Errorf("%w; the cloud does not list its providers, so the default %q was asked for",
			err, a.request.Provider).WithSetting(providerSetting).
			WithFix("if the cloud lacks that, set %s to one that it has, such as %s", providerSetting, providerOVN)
	}
	return err
}

// claimLoadBalancer writes the owner's marks, and its name, on a load balancer.
type claimLoadBalancer struct {
	id     string
	have   openstack.LoadBalancer
	change openstack.LoadBalancerChange
}

func (a claimLoadBalancer) fields() string {
	var fields []string
	if a.change.Tags != nil {
		fields = append(fields, "ownership tags")
	}
	if a.change.Description != nil {
		fields = append(fields, "ownership mark in the description")
	}
	if a.change.Name != nil {
		fields = append(fields, "name")
	}
	return strings.Join(fields, ", ")
}

func (a claimLoadBalancer) target() string { return a.id + a.fields() }

func (a claimLoadBalancer) summary() Summary {
	return Summary{Verb: verbUpdate, Kind: kindLoadBalancer, Name: a.id, Detail: a.fields()}
}

func (a claimLoadBalancer) apply(ctx context.Context, x *executor) error {
	if err := x.clients.api.UpdateLoadBalancer(ctx, a.id, a.change); err != nil {
		return err
	}
	return x.awaitWrite(ctx)
}

// unclaimLoadBalancer takes the owner's tags off a load balancer that stays.
type unclaimLoadBalancer struct {
	id            string
	tags          []string
	remainingTags []string
	// listenerIDs are those of the owner, which earlier operations have deleted.
	listenerIDs []string
}

func (a unclaimLoadBalancer) target() string { return a.id }

func (a unclaimLoadBalancer) summary() Summary {
	return Summary{Verb: verbUpdate, Kind: kindLoadBalancer, Name: a.id, Detail: "remove the ownership tags"}
}

func (a unclaimLoadBalancer) apply(ctx context.Context, x *executor) error {
	// Octavia may have answered 404 for a listener that exists. Without the tags nothing would find that listener
	// again, and its port would stay open for good.
	for _, id := range a.listenerIDs {
		if slices.Contains(x.loadBalancer.Listeners, openstack.Ref{ID: id}) {
			return notDeleted(kindListener, id)
		}
	}

	change := openstack.LoadBalancerChange{Tags: &a.remainingTags}
	if err := x.clients.api.UpdateLoadBalancer(ctx, a.id, change); err != nil {
		return err
	}
	return x.awaitWrite(ctx)
}

// deleteLoadBalancer ends once the load balancer is gone.
type deleteLoadBalancer struct {
	id string
	// cascade deletes the children with it.
	cascade bool
	reason  string
}

func (a deleteLoadBalancer) target() string { return a.id }

func (a deleteLoadBalancer) summary() Summary {
	return Summary{Verb: verbDelete, Kind: kindLoadBalancer, Name: a.id, Detail: a.reason}
}

func (a deleteLoadBalancer) apply(ctx context.Context, x *executor) error {
	send := x.clients.api.DeleteLoadBalancer
	if a.cascade {
		send = x.clients.api.DeleteLoadBalancerCascade
	}
	err := send(ctx, a.id)
	x.isCurrent = false
	x.clients.loadBalancers.Forget(a.id)
	if openstack.Is(err, openstack.NotFound) {
		return x.reader.confirmLoadBalancerGone(ctx, x.owner.UID, a.id, x.loadBalancer.PortID)
	}
	if err != nil {
		return err
	}

	remaining, err := x.waiter.awaitDeletion(ctx, x.loadBalancer)
	if err != nil {
		return err
	}
	if remaining != nil {
		return fault.Errorf("it is %s and not gone", remaining.Status).WithFix(askForLog)
	}
	x.memory.sightings.dropLoadBalancer(x.owner.UID, a.id)
	return nil
}
