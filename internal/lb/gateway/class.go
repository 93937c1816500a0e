package gateway

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	v1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/pkg/features"

	"cleat/internal/fault"
	"cleat/internal/lb/frontend"
)

// IsOurs reports whether a class names cleat as its controller. It takes nil.
func IsOurs(class *v1.GatewayClass) bool {
	return class != nil && class.Spec.ControllerName == frontend.GatewayController
}

// ClassStatus returns the status that one of cleat's classes should have.
func ClassStatus(env frontend.Environment, class *v1.GatewayClass) v1.GatewayClassStatus {
	var refusal *problem
	if _, err := classParameters(env, class); err != nil {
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

// gatewayParameters returns the Gateway's parameters over those of its class. With an error, the result has only the
// kind of members, as far as that is known: half of the settings could narrow or move what the whole has set up.
func gatewayParameters(
	env frontend.Environment, objects Objects, gateway *v1.Gateway,
) (frontend.ParametersSpec, error) {
	defaults, classErr := inheritedParameters(env, objects, string(gateway.Spec.GatewayClassName))
	own, ownErr := ownParameters(env, gateway)
	spec := own.Over(defaults)
	if err := cmp.Or(classErr, ownErr); err != nil {
		return frontend.ParametersSpec{Members: spec.Members}, err
	}

	hasHTTP := slices.ContainsFunc(gateway.Spec.Listeners, func(l v1.Listener) bool { return isHTTP(l.Protocol) })
	if !hasHTTP {
		spec.Provider = cmp.Or(spec.Layer4Provider, spec.Provider)
	}
	return spec, nil
}

func inheritedParameters(env frontend.Environment, objects Objects, className string) (frontend.ParametersSpec, error) {
	for _, class := range objects.Classes {
		if class.Name != className || !IsOurs(class) {
			continue
		}
		spec, err := classParameters(env, class)
		if err != nil {
			return spec, fmt.Errorf("GatewayClass %s: %w", className, err)
		}
		return spec, nil
	}
	return frontend.ParametersSpec{}, fault.Errorf("there is no GatewayClass %s with the controllerName %s",
		className, frontend.GatewayController).WithFix("create it, or correct spec.gatewayClassName")
}

func classParameters(env frontend.Environment, class *v1.GatewayClass) (frontend.ParametersSpec, error) {
	ref := class.Spec.ParametersRef
	if ref == nil {
		return frontend.ParametersSpec{}, nil
	}
	if ref.Namespace == nil {
		return frontend.ParametersSpec{}, fault.Errorf("spec.parametersRef has no namespace").
			WithFix("add that of the %s", frontend.ParametersKind)
	}
	return readParameters(env, ref.Group, ref.Kind, referredName("", ref.Namespace, v1.ObjectName(ref.Name)))
}

func ownParameters(env frontend.Environment, gateway *v1.Gateway) (frontend.ParametersSpec, error) {
	infrastructure := gateway.Spec.Infrastructure
	if infrastructure == nil || infrastructure.ParametersRef == nil {
		return frontend.ParametersSpec{}, nil
	}
	ref := infrastructure.ParametersRef
	return readParameters(env, ref.Group, ref.Kind, types.NamespacedName{Namespace: gateway.Namespace, Name: ref.Name})
}

func readParameters(
	env frontend.Environment, group v1.Group, kind v1.Kind, name types.NamespacedName,
) (frontend.ParametersSpec, error) {
	if group != frontend.Group || kind != frontend.ParametersKind {
		return frontend.ParametersSpec{}, fault.Errorf("parametersRef names a %s of the group %q", kind, group).
			WithFix("refer to a %s of the group %s", frontend.ParametersKind, frontend.Group)
	}

	parameters := env.Cluster.Parameters(name)
	if parameters == nil {
		return frontend.ParametersSpec{}, fault.Errorf("%s %s does not exist", frontend.ParametersKind, name).
			WithFix("create it, or correct parametersRef")
	}
	if err := parameters.Spec.Validate(); err != nil {
		return parameters.Spec, fmt.Errorf("%s %s: %w", frontend.ParametersKind, name, err)
	}
	return parameters.Spec, nil
}
