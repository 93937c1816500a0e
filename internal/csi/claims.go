package csi

import (
	"cmp"
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kubemetadata "k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/clientcmd"
)

// claimReader reads a claim when its volume is created. Unlike a watch, that cannot miss a claim that is
// only a moment old, and costs nothing in between.
func (p *process) claimReader() (func(ctx context.Context, namespace, name string) (map[string]string, error), error) {
	settings, err := clientcmd.BuildConfigFromFlags(p.master, cmp.Or(p.env.Getenv("KUBECONFIG"), p.kubeconfig))
	if err != nil {
		return nil, err
	}
	settings.QPS, settings.Burst, settings.UserAgent = p.kubeQPS, p.kubeBurst, p.userAgent()
	client, err := kubemetadata.NewForConfig(settings)
	if err != nil {
		return nil, err
	}
	claims := client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "persistentvolumeclaims"})
	return func(ctx context.Context, namespace, name string) (map[string]string, error) {
		claim, err := claims.Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		return claim.Annotations, nil
	}, nil
}
