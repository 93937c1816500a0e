package csi

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"unicode"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kubemetadata "k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/clientcmd"

	"cleat/internal/volume"
)

// schedulerHints reads from the claim's annotations which volumes the new one should share a back end with, or not.
func (c *Controller) schedulerHints(
	ctx context.Context, cloud *volume.Service, parameters map[string]string,
) (hints volume.Hints, err error) {
	namespace, name := parameters[claimNamespaceKey], parameters[claimNameKey]
	if c.options.ClaimAnnotations == nil || namespace == "" || name == "" {
		return hints, nil
	}
	claim := fmt.Sprintf("PersistentVolumeClaim %s/%s", namespace, name)

	annotations, err := c.options.ClaimAnnotations(ctx, namespace, name)
	if err != nil {
		return hints, status.Errorf(codes.Unavailable, "read the annotations of %s: %v", claim, err)
	}

	resolve := func(key string) ([]string, error) {
		annotation := DriverName + "/" + key
		ids, err := cloud.Resolve(ctx, strings.FieldsFunc(annotations[annotation], isListSeparator))
		if err != nil {
			return nil, statusOf(fmt.Errorf("annotation %s of %s: %w", annotation, claim, err))
		}
		return ids, nil
	}
	hints.SameHost, err = resolve(volume.AffinityKey)
	if err != nil {
		return hints, err
	}
	hints.DifferentHost, err = resolve(volume.AntiAffinityKey)
	return hints, err
}

func isListSeparator(r rune) bool { return r == ',' || unicode.IsSpace(r) }

// annotationReader reads a PersistentVolumeClaim's annotations. A claim that is missing has none.
type annotationReader = func(ctx context.Context, namespace, name string) (map[string]string, error)

// claimReader reads a claim when its volume is created. Unlike a watch, that cannot miss a claim that is
// only a moment old, and costs nothing in between.
func (p *process) claimReader() (annotationReader, error) {
	settings, err := clientcmd.BuildConfigFromFlags(p.master, cmp.Or(p.env.Getenv("KUBECONFIG"), p.kubeconfig))
	if err != nil {
		return nil, err
	}
	settings.QPS = p.kubeQPS
	settings.Burst = p.kubeBurst
	settings.UserAgent = p.userAgent()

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
