package kube

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
)

// RewriteSecrets stores each Secret again as it is, so that the API server encrypts those that lie in etcd as plain
// text. It goes on past the Secrets that admission denies, and returns their names.
func (c *Client) RewriteSecrets(ctx context.Context) (refused []string, err error) {
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.CoreV1().Secrets(metav1.NamespaceAll).List(ctx, options)
	}
	pages := pager.New(list)
	pages.PageSize, pages.PageBufferSize = 50, 1 // a Secret may hold a megabyte

	err = pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		secret := object.(*corev1.Secret)
		_, err := c.CoreV1().Secrets(secret.Namespace).Update(ctx, secret, metav1.UpdateOptions{FieldManager: fieldManager})
		wasWrittenMeanwhile := apierrors.IsConflict(err)
		if ignoreNotFound(err) == nil || wasWrittenMeanwhile {
			return nil
		}

		if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
			refused = append(refused, secret.Namespace+"/"+secret.Name)
			return nil
		}
		return fmt.Errorf("store Secret %s/%s again: %w", secret.Namespace, secret.Name, err)
	})
	return refused, err
}
