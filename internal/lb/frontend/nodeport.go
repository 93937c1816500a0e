package frontend

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	lbservice "cleat/internal/lb/service"
)

// NodePortLabel marks the Services that cleat keeps for their node ports. Its value is the name of the backend.
const NodePortLabel = Group + "/node-port-for"

// nodePort returns a node port of a backend, which is zero while it does not exist. If the port needs a Service of
// cleat's, that is returned too. On Layer4Only a backend can have several, which differ in their index.
func (p *Pools) nodePort(backend servicePort, index int) (int, *corev1.Service) {
	if p.canUseOwnNodePort(backend) {
		return int(backend.port.NodePort), nil
	}

	name, have := p.findNodePortService(backend, index)
	want := p.nodePortService(backend, name)
	if have == nil || len(have.Spec.Ports) == 0 {
		return 0, want
	}
	return int(have.Spec.Ports[0].NodePort), want
}

// canUseOwnNodePort is false on Layer4Only, where a client's address reaches the Node: the source ranges are then rules
// on the node port, and would add up with those of others who use it.
func (p *Pools) canUseOwnNodePort(backend servicePort) bool {
	families := backend.service.Spec.IPFamilies
	hasFamily := len(families) == 0 || slices.Contains(families, corev1.IPFamily(p.family))
	return backend.port.NodePort != 0 && hasFamily && !lbservice.IsLocal(backend.service) && !p.env.Layer4Only
}

// findNodePortService returns the name for a node port's Service, and the Service if it exists.
// It passes over the names that Services without NodePortLabel have taken.
func (p *Pools) findNodePortService(backend servicePort, index int) (string, *corev1.Service) {
	identity := fmt.Sprintf("%s/%s %s", backend, backend.port.Protocol, p.family)
	if p.env.Layer4Only {
		identity += fmt.Sprintf(" %s %d", p.owner.Key(), index)
	}

	for attempt := 0; ; attempt++ {
		hash := sha256.Sum256(fmt.Appendf(nil, "%s %d", identity, attempt))
		name := fmt.Sprintf("cleat-%.40s-%s", backend.service.Name, hex.EncodeToString(hash[:8]))
		have := p.env.Cluster.Service(types.NamespacedName{Namespace: backend.service.Namespace, Name: name})
		if have == nil || metav1.HasLabel(have.ObjectMeta, NodePortLabel) {
			return name, have
		}
	}
}

func (p *Pools) nodePortService(backend servicePort, name string) *corev1.Service {
	port := corev1.ServicePort{
		Name:       backend.port.Name,
		Protocol:   backend.port.Protocol,
		Port:       backend.port.Port,
		TargetPort: backend.port.TargetPort,
	}
	if port.TargetPort == (intstr.IntOrString{}) {
		port.TargetPort = intstr.FromInt32(port.Port)
	}

	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: backend.service.Namespace,
			Name:      name,
			Labels:    map[string]string{NodePortLabel: backend.service.Name},
			OwnerReferences: []metav1.OwnerReference{
				{APIVersion: "v1", Kind: "Service", Name: backend.service.Name, UID: backend.service.UID},
			},
		},
		Spec: corev1.ServiceSpec{
			Type:                     corev1.ServiceTypeNodePort,
			Selector:                 maps.Clone(backend.service.Spec.Selector),
			Ports:                    []corev1.ServicePort{port},
			PublishNotReadyAddresses: backend.service.Spec.PublishNotReadyAddresses,
			SessionAffinity:          cmp.Or(backend.service.Spec.SessionAffinity, corev1.ServiceAffinityNone),
			SessionAffinityConfig:    backend.service.Spec.SessionAffinityConfig.DeepCopy(),
			ExternalTrafficPolicy:    corev1.ServiceExternalTrafficPolicyCluster,
			IPFamilies:               []corev1.IPFamily{corev1.IPFamily(p.family)},
		},
	}
}

// SameNodePortService reports whether a Service of cleat's needs no update.
func SameNodePortService(have, want *corev1.Service) bool {
	return equality.Semantic.DeepEqual(have, UpdateNodePortService(have, want))
}

// UpdateNodePortService returns a copy of have with the fields that cleat sets. It keeps the allocated node port, and
// all that others have added to the metadata.
func UpdateNodePortService(have, want *corev1.Service) *corev1.Service {
	updated, want := have.DeepCopy(), want.DeepCopy()
	metav1.SetMetaDataLabel(&updated.ObjectMeta, NodePortLabel, want.Labels[NodePortLabel])
	for _, owner := range want.OwnerReferences {
		if !slices.Contains(updated.OwnerReferences, owner) {
			isFormer := func(other metav1.OwnerReference) bool { return other.Kind == owner.Kind }
			updated.OwnerReferences = append(slices.DeleteFunc(updated.OwnerReferences, isFormer), owner)
		}
	}

	updated.Spec.Type = want.Spec.Type
	updated.Spec.Selector = want.Spec.Selector
	updated.Spec.PublishNotReadyAddresses = want.Spec.PublishNotReadyAddresses
	updated.Spec.ExternalTrafficPolicy = want.Spec.ExternalTrafficPolicy
	updated.Spec.SessionAffinity = want.Spec.SessionAffinity
	updated.Spec.SessionAffinityConfig = want.Spec.SessionAffinityConfig
	updated.Spec.Ports = want.Spec.Ports
	if len(have.Spec.Ports) > 0 && len(want.Spec.Ports) > 0 {
		updated.Spec.Ports[0].NodePort = have.Spec.Ports[0].NodePort
	}
	return updated
}
