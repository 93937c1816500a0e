package lbmanager

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"

	"cleat/internal/fault"
)

// CheckClusterID refuses a value of --cluster-id that would not survive in a tag.
func CheckClusterID(id string) error {
	if len(validation.IsValidLabelValue(id)) > 0 {
		return fault.Errorf("--cluster-id is %q", id).
			WithFix("use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end")
	}
	return nil
}

// ClusterIDs returns what counts as this cluster's identity, the preferred one first: the given ID, the UID of the
// namespace kube-system, and the UID of the Service default/kubernetes among services. The last is for the roles
// of cloud-provider-openstack, which may not read namespaces.
func ClusterIDs(
	ctx context.Context, kube kubernetes.Interface, services []*corev1.Service, given string,
) ([]string, error) {
	ids := []string{given}
	namespace, err := kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	switch {
	case err == nil:
		ids = append(ids, string(namespace.UID))
	case !apierrors.IsForbidden(err):
		return nil, fmt.Errorf("read the namespace kube-system: %w", err)
	}
	for _, service := range services {
		if service.Namespace == metav1.NamespaceDefault && service.Name == "kubernetes" {
			ids = append(ids, string(service.UID))
		}
	}

	ids = slices.DeleteFunc(ids, func(id string) bool { return id == "" })
	if len(ids) == 0 {
		return nil, fault.Errorf("neither the namespace kube-system nor the Service default/kubernetes can be read").
			WithFix("allow one of them, or set --cluster-id")
	}
	return ids, nil
}
