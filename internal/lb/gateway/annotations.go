package gateway

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/fault"
	"cleat/internal/lb/model"
	lbservice "cleat/internal/lb/service"
)

// readServiceAnnotations takes the safe side where a Gateway has an annotation that restricts a Service or keeps its
// address. Implementations that run a proxy behind a Service pass such annotations on, so manifests come with them.
func (b *builder) readServiceAnnotations(want *model.LoadBalancer) {
	const rangesKey = corev1.AnnotationLoadBalancerSourceRangesKey
	refuse := func(key, parameter string) {
		b.freeze(want, fault.Errorf("annotation %s is only for Services", key).
			WithFix("set %s in the LoadBalancerParameters of infrastructure.parametersRef, or remove it", parameter))
	}

	if b.turnsOn(lbservice.Prefix + "keep-floatingip") {
		want.Address.Floating.Keep = true
	}
	switch {
	case b.turnsOn(lbservice.InternalAnnotation) && !want.Address.Internal:
		refuse(lbservice.InternalAnnotation, "internal")
	case len(b.annotationValues(rangesKey)) > 0 && len(want.Firewall.SourceRanges) == 0:
		refuse(rangesKey, "sourceRanges")
	}
}

func (b *builder) turnsOn(key string) bool {
	return slices.ContainsFunc(b.annotationValues(key), func(text string) bool {
		value, err := strconv.ParseBool(text)
		return err == nil && value
	})
}

// annotationValues returns what the Gateway's metadata and its infrastructure give for a key, unless that is blank.
func (b *builder) annotationValues(key string) []string {
	values := []string{strings.TrimSpace(b.gateway.Annotations[key])}
	if infrastructure := b.gateway.Spec.Infrastructure; infrastructure != nil {
		values = append(values, strings.TrimSpace(string(infrastructure.Annotations[v1.AnnotationKey(key)])))
	}
	return slices.DeleteFunc(values, func(value string) bool { return value == "" })
}
