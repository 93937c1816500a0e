package service

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/config"
	"cleat/internal/lb/model"
)

// Directory is the model.Directory of a cluster's Services.
type Directory struct {
	// All returns every Service of the cluster. The Services are not changed.
	All func() []*corev1.Service
	// Wants reports whether the Service "namespace/name" exists and wants a load balancer. Nil says yes to all.
	Wants func(key string) bool
}

// DirectoryOf returns the Directory of a list that does not change. If wantsLoadBalancer is nil, no Service is
// known to have given up its load balancer.
func DirectoryOf(services []*corev1.Service, wantsLoadBalancer func(*corev1.Service) bool) Directory {
	directory := Directory{All: func() []*corev1.Service { return services }}
	if wantsLoadBalancer == nil {
		return directory
	}

	wanted := make(map[string]bool, len(services))
	for _, service := range services {
		wanted[OwnerOf(service).Key()] = wantsLoadBalancer(service)
	}
	directory.Wants = func(key string) bool { return wanted[key] }
	return directory
}

// Find reads only the Services that match, since a cluster may have thousands.
func (d Directory) Find(query model.Query) []*model.LoadBalancer {
	wantedAddress := query.Address.String()

	var found []*model.LoadBalancer
	for _, service := range d.All() {
		hasUID := query.UID != "" && string(service.UID) == query.UID
		namesLoadBalancer := query.LoadBalancerID != "" &&
			strings.EqualFold(service.Annotations[IDAnnotation], query.LoadBalancerID)
		hasAddress := query.Address.IsValid() && mentions(service, wantedAddress)
		if hasUID || namesLoadBalancer || hasAddress {
			found = append(found, Read(service, &config.Config{}).Model)
		}
	}
	return found
}

// WantsLoadBalancer says yes for an owner of another kind, of which a list of Services can tell nothing.
func (d Directory) WantsLoadBalancer(owner model.Owner) bool {
	if owner.Kind != model.KindService || d.Wants == nil {
		return true
	}
	return d.Wants(owner.Key())
}

// mentions reports whether a Service asks for an address, or shows it.
func mentions(service *corev1.Service, ip string) bool {
	if service.Spec.LoadBalancerIP == ip || service.Annotations[AddressAnnotation] == ip {
		return true
	}
	return slices.ContainsFunc(service.Status.LoadBalancer.Ingress, func(ingress corev1.LoadBalancerIngress) bool {
		return ingress.IP == ip
	})
}
