package routed

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/model"
)

// Directory is the model.Directory of owners of all kinds.
type Directory struct {
	Services model.Directory
	// Snapshot returns the present state.
	Snapshot func() *Snapshot
}

// Find builds the models of only those objects that may match, since a cluster may have thousands.
func (d Directory) Find(query model.Query) []*model.LoadBalancer {
	found := d.Services.Find(query)
	snapshot := d.Snapshot()
	for _, object := range snapshot.objects() {
		if !mayMatch(object, query) {
			continue
		}
		owner := snapshot.Decide(object)
		if owner.Wish == Ignore {
			continue
		}
		if want := snapshot.Build(owner).Model; matches(want, query) {
			found = append(found, want)
		}
	}
	return found
}

// WantsLoadBalancer says yes for a kind that was not read, and for an owner whose load balancer is held.
func (d Directory) WantsLoadBalancer(owner model.Owner) bool {
	if owner.Kind == model.KindService {
		return d.Services.WantsLoadBalancer(owner)
	}

	snapshot := d.Snapshot()
	isKnown := false
	switch owner.Kind {
	case model.KindGateway:
		isKnown = snapshot.KnowsGateways
	case model.KindIngress, model.KindIngressClass:
		isKnown = snapshot.KnowsIngresses
	}
	if !isKnown {
		return true
	}

	for _, object := range snapshot.objects() {
		if object.GetName() == owner.Name && Identify(object).Key() == owner.Key() {
			return snapshot.DecideForServed(object).Wish != Release
		}
	}
	return owner.Kind == model.KindIngressClass && len(snapshot.SharersOf(owner.Name).Staying) > 0
}

func mayMatch(object Object, query model.Query) bool {
	hasUID := query.UID != "" && string(object.GetUID()) == query.UID
	record := strings.ToLower(object.GetAnnotations()[frontend.RecordAnnotation])
	namesLoadBalancer := query.LoadBalancerID != "" && strings.HasSuffix(record, strings.ToLower(query.LoadBalancerID))
	hasAddress := query.Address.IsValid() && mayMention(object, query.Address)
	return hasUID || namesLoadBalancer || hasAddress
}

func mayMention(object Object, address netip.Addr) bool {
	texts := slices.Collect(maps.Values(object.GetAnnotations()))
	if object, ok := object.(*gatewayv1.Gateway); ok {
		for _, requested := range object.Spec.Addresses {
			texts = append(texts, requested.Value)
		}
	}
	asksForIt := slices.ContainsFunc(texts, func(text string) bool {
		parsed, err := netip.ParseAddr(strings.TrimSpace(text))
		return err == nil && parsed == address
	})
	return asksForIt || slices.Contains(Addresses(object), address)
}

func matches(want *model.LoadBalancer, query model.Query) bool {
	hasUID := query.UID != "" && want.Owner.UID == query.UID
	namesLoadBalancer := query.LoadBalancerID != "" && strings.EqualFold(want.Record.LoadBalancerID, query.LoadBalancerID)
	asksForAddress := query.Address.IsValid() && want.Address.Requested == query.Address
	return hasUID || namesLoadBalancer || asksForAddress || want.Record.Shows(query.Address)
}
