package service

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"cleat/internal/lb/model"
)

// EndpointSlices returns those of a Service, which must not be changed. Its error says why they cannot be known.
type EndpointSlices func(*corev1.Service) ([]*discoveryv1.EndpointSlice, error)

// IsLocal reports whether a Service takes outside traffic only on the Nodes that run its pods.
func IsLocal(service *corev1.Service) bool {
	return service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}

// AnyReady reports whether a Service's EndpointSlices have a ready endpoint, on any port.
func AnyReady(endpointSlices []*discoveryv1.EndpointSlice) bool {
	return slices.ContainsFunc(endpointSlices, func(slice *discoveryv1.EndpointSlice) bool {
		return slices.ContainsFunc(slice.Endpoints, IsReady)
	})
}

// podsBehind says where the pods of one port run. Their Nodes matter only for externalTrafficPolicy Local.
func podsBehind(port corev1.ServicePort, endpointSlices []*discoveryv1.EndpointSlice, local bool) model.Pods {
	pods := model.Pods{AnyReady: AnyReady(endpointSlices)}
	if !local {
		return pods
	}

	pods.Hosts = map[model.Family]model.Hosts{}
	for _, slice := range endpointSlices {
		// When a port is renamed, the slices get the new name a moment after the Service. Until then, all pods count.
		servesPort := hasPort(slice, port.Name) || !anyHasPort(endpointSlices, slice.AddressType, port.Name)
		if !servesPort {
			continue
		}

		family := model.Family(slice.AddressType)
		if _, started := pods.Hosts[family]; !started {
			pods.Hosts[family] = model.Hosts{Ready: map[string]bool{}, Serving: map[string]bool{}}
		}
		addHosts(pods.Hosts[family], slice.Endpoints)
	}
	return pods
}

func addHosts(hosts model.Hosts, endpoints []discoveryv1.Endpoint) {
	for _, endpoint := range endpoints {
		if endpoint.NodeName == nil {
			continue
		}
		if IsReady(endpoint) {
			hosts.Ready[*endpoint.NodeName] = true
		}
		if IsReady(endpoint) || AnswersWhileTerminating(endpoint.Conditions) {
			hosts.Serving[*endpoint.NodeName] = true
		}
	}
}

func anyHasPort(endpointSlices []*discoveryv1.EndpointSlice, family discoveryv1.AddressType, name string) bool {
	return slices.ContainsFunc(endpointSlices, func(slice *discoveryv1.EndpointSlice) bool {
		return slice.AddressType == family && hasPort(slice, name)
	})
}

func hasPort(slice *discoveryv1.EndpointSlice, name string) bool {
	return slices.ContainsFunc(slice.Ports, func(port discoveryv1.EndpointPort) bool {
		if port.Name == nil {
			return name == ""
		}
		return *port.Name == name
	})
}

// IsReady takes a missing condition for true, as kube-proxy does.
func IsReady(endpoint discoveryv1.Endpoint) bool {
	return endpoint.Conditions.Ready == nil || *endpoint.Conditions.Ready
}

// AnswersWhileTerminating reports whether a pod that is being deleted still takes connections.
func AnswersWhileTerminating(conditions discoveryv1.EndpointConditions) bool {
	serving := conditions.Serving == nil || *conditions.Serving
	terminating := conditions.Terminating != nil && *conditions.Terminating
	return serving && terminating
}
