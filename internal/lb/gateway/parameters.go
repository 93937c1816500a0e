package gateway

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	v1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/fault"
	"cleat/internal/lb/frontend"
)

// parameters are the settings of a class or a Gateway, as far as they could be read.
type parameters struct {
	spec frontend.ParametersSpec
	err  error
	// membersUnknown tells that the error also hides the kind of members.
	membersUnknown bool
}

func missingParameters(err error) parameters { return parameters{err: err, membersUnknown: true} }

// gatewayParameters returns the Gateway's parameters over those of its class. With an error, the result has at most
// the kind of members: a part of the settings could narrow or move what the whole has set up.
func gatewayParameters(env frontend.Environment, objects Objects, gateway *v1.Gateway) parameters {
	inherited := inheritedParameters(env, objects, string(gateway.Spec.GatewayClassName))
	own := ownParameters(env, gateway)
	spec := own.spec.Over(inherited.spec)

	err := cmp.Or(inherited.err, own.err)
	if inherited.membersUnknown || own.membersUnknown {
		return missingParameters(err)
	}
	if err != nil {
		return parameters{spec: frontend.ParametersSpec{Members: spec.Members}, err: err}
	}

	hasHTTP := slices.ContainsFunc(gateway.Spec.Listeners, func(l v1.Listener) bool { return isHTTP(l.Protocol) })
	if !hasHTTP {
		spec.Provider = cmp.Or(spec.Layer4Provider, spec.Provider)
	}
	return parameters{spec: spec}
}

func inheritedParameters(env frontend.Environment, objects Objects, className string) parameters {
	for _, class := range objects.Classes {
		if class.Name != className || !IsOurs(class) {
			continue
		}
		found := classParameters(env, class)
		if found.err != nil {
			found.err = fmt.Errorf("GatewayClass %s: %w", className, found.err)
		}
		return found
	}
	return missingParameters(fault.Errorf("there is no GatewayClass %s with the controllerName %s",
		className, frontend.GatewayController).WithFix("create it, or correct spec.gatewayClassName"))
}

func classParameters(env frontend.Environment, class *v1.GatewayClass) parameters {
	ref := class.Spec.ParametersRef
	if ref == nil {
		return parameters{}
	}
	if ref.Namespace == nil {
		return missingParameters(fault.Errorf("spec.parametersRef has no namespace").
			WithFix("add that of the %s", frontend.ParametersKind))
	}
	name := types.NamespacedName{Namespace: string(*ref.Namespace), Name: ref.Name}
	return readParameters(env, ref.Group, ref.Kind, name)
}

func ownParameters(env frontend.Environment, gateway *v1.Gateway) parameters {
	infrastructure := gateway.Spec.Infrastructure
	if infrastructure == nil || infrastructure.ParametersRef == nil {
		return parameters{}
	}
	ref := infrastructure.ParametersRef
	return readParameters(env, ref.Group, ref.Kind, types.NamespacedName{Namespace: gateway.Namespace, Name: ref.Name})
}

func readParameters(env frontend.Environment, group v1.Group, kind v1.Kind, name types.NamespacedName) parameters {
	if group != frontend.Group || kind != frontend.ParametersKind {
		return missingParameters(fault.Errorf("parametersRef names a %s of the group %q", kind, group).
			WithFix("refer to a %s of the group %s", frontend.ParametersKind, frontend.Group))
	}

	object := env.Cluster.Parameters(name)
	if object == nil {
		return missingParameters(fault.Errorf("%s %s does not exist", frontend.ParametersKind, name).
			WithFix("create it, or correct parametersRef"))
	}

	found := parameters{spec: object.Spec}
	if err := object.Spec.Validate(); err != nil {
		found.err = fmt.Errorf("%s %s: %w", frontend.ParametersKind, name, err)
		found.membersUnknown = frontend.ParametersSpec{Members: object.Spec.Members}.Validate() != nil
	}
	return found
}
