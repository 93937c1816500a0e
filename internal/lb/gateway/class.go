package gateway

import (
	"slices"

	v1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/pkg/features"

	"cleat/internal/lb/frontend"
)

// IsOurs reports whether a class names cleat as its controller. It takes nil.
func IsOurs(class *v1.GatewayClass) bool {
	return class != nil && class.Spec.ControllerName == frontend.GatewayController
}

// ClassStatus returns the status that one of cleat's classes should have.
func ClassStatus(env frontend.Environment, class *v1.GatewayClass) v1.GatewayClassStatus {
	var refusal *problem
	if err := classParameters(env, class).err; err != nil {
		refusal = newProblem(v1.GatewayClassReasonInvalidParameters, err)
	}

	c := editConditions(class.Status.Conditions, class.Generation)
	c.report(string(v1.GatewayClassConditionStatusAccepted), refusal)
	return v1.GatewayClassStatus{Conditions: c.list, SupportedFeatures: supportedFeatures(env)}
}

// supportedFeatures leaves out the redirects that are served only where the host is known.
func supportedFeatures(env frontend.Environment) []v1.SupportedFeature {
	names := []features.FeatureName{
		features.SupportGateway, features.SupportGatewayAddressEmpty, features.SupportGatewayPort8080,
		features.SupportGatewayStaticAddresses, features.SupportReferenceGrant,
		features.SupportTCPRoute, features.SupportTLSRoute, features.SupportUDPRoute,
	}
	if !env.Layer4Only {
		names = append(names,
			features.SupportHTTPRoute, features.SupportGatewayHTTPListenerIsolation,
			features.SupportHTTPRouteBackendProtocolWebSocket, features.SupportHTTPRouteDestinationPortMatching,
			features.SupportHTTPRouteNamedRouteRule, features.SupportHTTPRouteParentRefPort)
	}
	if !env.Layer4Only && env.Responder.Name != "" {
		names = append(names, features.SupportHTTPRouteSchemeRedirect)
	}
	slices.Sort(names)

	supported := make([]v1.SupportedFeature, len(names))
	for i, name := range names {
		supported[i].Name = v1.FeatureName(name)
	}
	return supported
}
