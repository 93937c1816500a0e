package lb

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/lb/spec"
)

// The Services on one load balancer are all internal or all public, since a floating IP leads to every listener.

// usersByAddress sorts the other Services on the load balancer by the address that they ask for.
// Those of other clusters are unknown.
func (s *situation) usersByAddress() (internal, public, unknown []string) {
	others := s.otherUsers(s.Spec)
	if len(others) == 0 {
		return nil, nil, nil
	}

	services := s.services()
	for _, tag := range others {
		i := slices.IndexFunc(services, func(service *corev1.Service) bool {
			names := spec.Names{Cluster: s.cluster.Name, Namespace: service.Namespace, Service: service.Name}
			return strings.EqualFold(service.Annotations[spec.IDAnnotation], s.loadBalancer.ID) && names.Name() == tag
		})
		if i < 0 {
			unknown = append(unknown, tag)
			continue
		}

		asked := s.cluster.annotationsOf(services[i])
		switch {
		case asked.Internal || s.settings.Internal:
			internal = append(internal, tag)
		case asked.InternalIsBlank || len(asked.Problems) > 0: // it may be meant to be internal
			unknown = append(unknown, tag)
		default:
			public = append(public, tag)
		}
	}
	return internal, public, unknown
}

// mayNeedFloatingIP returns the other Services on the load balancer that are not known to be internal.
func (s *situation) mayNeedFloatingIP() []string {
	_, public, unknown := s.usersByAddress()
	return slices.Concat(public, unknown)
}

// wouldBeExposed returns the other Services that a new floating IP may not be meant for.
// If the Service has only lost its own, those that were public with it count as public.
func (s *situation) wouldBeExposed() []string {
	internal, _, unknown := s.usersByAddress()
	wasPublic := s.HasStatus && s.loadBalancer.ID == s.LoadBalancerID && s.showsOtherAddress()
	if wasPublic {
		return internal
	}
	return slices.Concat(internal, unknown)
}

// checkOwnersAddress refuses a change between internal and public that the Services which share would suffer too.
func (p *planner) checkOwnersAddress() []error {
	isPublic := p.attached() != nil
	switch {
	case p.Internal && isPublic:
		if others := p.mayNeedFloatingIP(); len(others) > 0 {
			return []error{fmt.Errorf("the Service cannot turn internal, because %s would lose the floating IP of load balancer %s too: "+
				"move them off it first, or make them internal", strings.Join(others, ", "), p.loadBalancer.ID)}
		}
	case p.wantsFloatingIP() && !isPublic && p.canGetFloatingIP():
		if others := p.wouldBeExposed(); len(others) > 0 {
			return []error{fmt.Errorf("the Service cannot turn public, because a floating IP on load balancer %s would publish %s too: "+
				"move them off it first, or make them public", p.loadBalancer.ID, strings.Join(others, ", "))}
		}
	}
	return nil
}
