package holdings

import (
	"context"
	"fmt"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/fault"
	"cleat/internal/lb"
	"cleat/internal/lb/model"
	"cleat/internal/routed"
)

// addRouted adds the Gateways, Ingresses and IngressClasses to the Services. It does so whatever the controller's
// flags say, since another process may serve them.
func (h *Holdings) addRouted(ctx context.Context, objects *lb.Objects) error {
	snapshot, err := routed.List(ctx, h.options.Kube, h.options.Dynamic, routed.Options{
		Config: h.options.Config, ClusterName: h.identity.name, Gateways: true, Ingresses: true, Nodes: objects.Members,
	})
	if apierrors.IsForbidden(err) {
		return fault.Wrap(err).WithFix("let this user list that, since Gateways and Ingresses may have load balancers")
	}
	if err != nil {
		return err
	}

	objects.Wanted = append(objects.Wanted, snapshot.Models()...)
	objects.Directory = routed.Directory{
		Services: objects.Directory,
		Snapshot: func() *routed.Snapshot { return snapshot },
	}
	objects.All = slices.Concat(objects.All,
		identify(snapshot.Gateways.Gateways), identify(snapshot.Ingresses.Ingresses), identify(snapshot.Ingresses.Classes))
	return nil
}

func identify[T routed.Object](objects []T) []model.Owner {
	owners := make([]model.Owner, len(objects))
	for i, object := range objects {
		owners[i] = routed.Identify(object)
	}
	return owners
}

// confirmOwners asks by name for the objects that an orphan was made for, since a list may leave out what exists.
func (h *Holdings) confirmOwners(ctx context.Context, owners, listed []model.Owner) error {
	for _, user := range owners {
		object, err := h.getOwner(ctx, user)
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return fmt.Errorf("confirm that %s is gone: %w", user, err)
		}

		user.UID = string(object.GetUID())
		if !slices.Contains(listed, user) {
			return fmt.Errorf("%s exists, although the list of its kind lacked it", user)
		}
	}
	return nil
}

func (h *Holdings) getOwner(ctx context.Context, user model.Owner) (metav1.Object, error) {
	get := func(resource schema.GroupVersionResource) (metav1.Object, error) {
		return h.options.Dynamic.Resource(resource).Namespace(user.Namespace).Get(ctx, user.Name, metav1.GetOptions{})
	}

	switch user.Kind {
	case model.KindService:
		return h.options.Kube.CoreV1().Services(user.Namespace).Get(ctx, user.Name, metav1.GetOptions{})
	case model.KindGateway:
		return get(schema.GroupVersionResource{Group: gatewayv1.GroupName, Version: "v1", Resource: "gateways"})
	case model.KindIngress:
		return get(networkingv1.SchemeGroupVersion.WithResource("ingresses"))
	case model.KindIngressClass:
		return get(networkingv1.SchemeGroupVersion.WithResource("ingressclasses"))
	default:
		return nil, fmt.Errorf("this version of cleat does not know the kind %s", user.Kind)
	}
}
