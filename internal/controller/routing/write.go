package routing

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"cleat/internal/lb/model"
	"cleat/internal/routed"
)

const (
	// writesAtOnce keeps a slow API server from queuing a write for every owner ahead of the renewal of the lease.
	writesAtOnce = 16
	// writeAttempts is how often a write is tried while others change its object.
	writeAttempts = 5

	statusSubresource = "status"
)

// update applies edit to a copy of an object, and writes that unless nothing has changed. If someone else has written
// meanwhile, it reads the object and edits that, so that nothing of theirs is lost. But it fails with the conflict if
// the spec has changed, since what was found for the old one may not hold.
func (c *Controller) update(
	ctx context.Context, kind string, object routed.Object, edit func(routed.Object), subresource ...string,
) (routed.Object, error) {
	id := model.Owner{Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName()}
	if cached := c.caches.find(id); sameSpec(object, cached) && isNewer(cached, object) {
		object = cached
	}

	for attempt := 1; ; attempt++ {
		written, err := c.patch(ctx, kind, object, edit, subresource)
		if err == nil {
			return written, nil
		}
		err = fmt.Errorf("update %s: %w", id, err)
		if !apierrors.IsConflict(err) || attempt == writeAttempts {
			return nil, err
		}

		fresh, readErr := c.read(ctx, id)
		if readErr != nil {
			return nil, fmt.Errorf("read %s: %w", id, readErr)
		}
		if !sameSpec(object, fresh) {
			return nil, err
		}
		object = fresh
	}
}

func sameSpec(a, b routed.Object) bool {
	return b != nil && a.GetUID() == b.GetUID() && a.GetGeneration() == b.GetGeneration()
}

func isNewer(a, b routed.Object) bool {
	order, err := resourceversion.CompareResourceVersion(a.GetResourceVersion(), b.GetResourceVersion())
	return err == nil && order > 0
}

func (c *Controller) patch(
	ctx context.Context, kind string, object routed.Object, edit func(routed.Object), subresource []string,
) (routed.Object, error) {
	next, _ := object.DeepCopyObject().(routed.Object)
	edit(next)
	if equality.Semantic.DeepEqual(object, next) {
		return object, nil
	}

	patch, err := patchBetween(object, next)
	if err != nil {
		return nil, err
	}
	if err := c.writes.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.writes.Release(1)

	w := c.caches.resources[kind]
	raw, err := w.served().Namespace(object.GetNamespace()).
		Patch(ctx, object.GetName(), types.MergePatchType, patch, metav1.PatchOptions{}, subresource...)
	if err != nil {
		return nil, err
	}
	return decodeObject(w.resource, raw)
}

func (c *Controller) read(ctx context.Context, id model.Owner) (routed.Object, error) {
	w := c.caches.resources[id.Kind]
	raw, err := w.served().Namespace(id.Namespace).Get(ctx, id.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return decodeObject(w.resource, raw)
}

func decodeObject(resource routed.Resource, raw *unstructured.Unstructured) (routed.Object, error) {
	decoded, err := resource.Decode(raw)
	object, _ := decoded.(routed.Object)
	return object, err
}

// patchBetween returns a patch and no whole object, which would drop the fields of a newer Gateway API.
func patchBetween(old, next routed.Object) ([]byte, error) {
	old, _ = old.DeepCopyObject().(routed.Object)
	old.SetResourceVersion("") // so that the patch holds it, as its precondition
	before, err := json.Marshal(old)
	if err != nil {
		return nil, err
	}
	after, err := json.Marshal(next)
	if err != nil {
		return nil, err
	}
	return jsonmergepatch.CreateThreeWayJSONMergePatch(before, after, before)
}

// updateOwner is update for the object of the pass.
func (p *pass) updateOwner(ctx context.Context, edit func(routed.Object), subresource ...string) error {
	written, err := p.controller.update(ctx, p.id.Kind, p.owner.Object, edit, subresource...)
	if err != nil {
		return err
	}
	p.owner.Object = written
	return nil
}

// setFinalizer adds or removes one. An object that is being deleted takes no new one.
func setFinalizer(object metav1.Object, name string, wanted bool) {
	finalizers := object.GetFinalizers()
	switch {
	case !wanted:
		object.SetFinalizers(slices.DeleteFunc(finalizers, func(other string) bool { return other == name }))
	case !slices.Contains(finalizers, name) && object.GetDeletionTimestamp() == nil:
		object.SetFinalizers(append(finalizers, name))
	}
}

// setAnnotation removes the annotation if the value is empty.
func setAnnotation(object metav1.Object, key, value string) {
	annotations := object.GetAnnotations()
	if value == "" {
		delete(annotations, key)
		return
	}

	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[key] = value
	object.SetAnnotations(annotations)
}
