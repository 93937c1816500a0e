package addons

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"cleat/internal/cluster/kube"
	"cleat/internal/fault"
)

const (
	fieldManager = "cleat-addons"
	// hashAnnotation holds the hash of what was last applied to an object.
	hashAnnotation = "cleat/applied"
)

// compare returns the change that an object needs. Its write is nil if the object is current.
func (p *planner) compare(ctx context.Context, wanted object) (change, error) {
	if class, ok := wanted.Object.(*storagev1.StorageClass); ok && !wanted.isExtra {
		return p.compareClass(ctx, wanted, class)
	}
	return p.compareObject(ctx, wanted)
}

func (p *planner) compareObject(ctx context.Context, wanted object) (change, error) {
	c, err := changeToApply(wanted)
	if err != nil {
		return c, err
	}
	have, err := p.get(ctx, c.entry)
	if apierrors.IsNotFound(err) {
		c.isNew = true
		return c, nil
	} else if err != nil {
		return c, err
	}

	if isLeftAsFound(have) {
		return change{}, nil
	}
	if !madeByCleat(have) {
		return c, kube.Permanent(fault.Errorf("one of that name exists that cleat did not make, and it is not overwritten").
			WithFix("delete or rename it, or do without it in addons.%s", c.Addon))
	}

	c.diff = diffWorkload(have, c.write)
	// An extra object may leave a fixed field to the API server's default, which is no reason to replace it.
	isSameExtra := wanted.isExtra && have.GetAnnotations()[hashAnnotation] == c.write.GetAnnotations()[hashAnnotation]
	if !isSameExtra && mustReplace(c.write, have) {
		c.deleteUID = have.GetUID()
		return c, nil
	}
	current, err := p.isCurrent(c.write, have)
	if current {
		c.write = nil
	}
	return c, err
}

// isLeftAsFound reports whether an object serves as it is, whatever the chart says.
func isLeftAsFound(have *unstructured.Unstructured) bool {
	switch have.GetKind() {
	case "PersistentVolume", "PersistentVolumeClaim": // once they are bound, hardly a field can change
		return madeByCleat(have)
	case kindDefinition, "Namespace", "VolumeSnapshotClass": // the operator's own will do as well
		return !madeByCleat(have)
	}
	return false
}

// changeToApply returns the change that applies an object.
func changeToApply(wanted object) (change, error) {
	want, err := withHash(wanted.Object)
	return change{entry: wanted.entry(), write: want}, err
}

// madeByCleat reports whether an object is cleat's, even if somebody has edited it or restored it from a copy.
func madeByCleat(object metav1.Object) bool {
	return object.GetAnnotations()[hashAnnotation] != "" || isManaged(object)
}

// isManaged reports whether cleat has applied this very object, and not only one of which it is a copy.
func isManaged(object metav1.Object) bool {
	return slices.ContainsFunc(object.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == fieldManager
	})
}

// withHash returns an object in the form that is applied: without a status, and annotated with its own hash.
func withHash(object runtime.Object) (*unstructured.Unstructured, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object.DeepCopyObject())
	if err != nil {
		return nil, err
	}
	delete(fields, "status")
	want := &unstructured.Unstructured{Object: fields}

	hashed := want.DeepCopy()
	if want.GetKind() == "Secret" {
		// A hash of the data would give away a weak password. Only the keys count, and isCurrent compares the rest.
		data, _ := hashed.Object["data"].(map[string]any)
		hashed.Object["data"] = slices.Sorted(maps.Keys(data))
	}
	text, err := json.Marshal(hashed)
	if err != nil {
		return nil, err
	}

	hash := fmt.Sprintf("%x", sha256.Sum256(text))
	err = unstructured.SetNestedField(want.Object, hash, "metadata", "annotations", hashAnnotation)
	return want, err
}

// mustReplace reports whether a field differs that the API server lets nobody change. Deleting an object of these
// kinds does nothing to the volumes and pods that were made through it.
func mustReplace(want, have *unstructured.Unstructured) bool {
	var fixed []string
	switch want.GetKind() {
	case "CSIDriver":
		fixed = []string{"spec.attachRequired", "spec.volumeLifecycleModes"}
	case "RoleBinding", "ClusterRoleBinding":
		fixed = []string{"roleRef"}
	case "StorageClass":
		fixed = []string{"parameters", "reclaimPolicy", "volumeBindingMode"}
	}
	return slices.ContainsFunc(fixed, func(field string) bool {
		return !reflect.DeepEqual(valueAt(want.Object, field), valueAt(have.Object, field))
	})
}

// isCurrent reports whether want is what was last applied, and nobody has changed a field of it since. Whoever changes
// or removes a field takes it out of cleat's managed fields, so it is enough that cleat still manages them all.
// Comparing the values would need the API server's defaults.
func (p *planner) isCurrent(want, have *unstructured.Unstructured) (bool, error) {
	if want.GetAnnotations()[hashAnnotation] != have.GetAnnotations()[hashAnnotation] {
		return false, nil
	}
	if want.GetKind() == "ConfigMap" {
		return true, nil // settings such as Flannel's MTU are the operator's to edit
	}

	if want.GetKind() == "Secret" {
		return includes(have.Object["data"], want.Object["data"]), nil
	}
	if !hasGoTypes(want.GroupVersionKind().Group) {
		return includes(have.Object, want.Object), nil // without the kind's schema its managed fields cannot be named
	}

	owned := &fieldpath.Set{}
	for _, entry := range have.GetManagedFields() {
		if entry.Manager == fieldManager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.FieldsV1 != nil {
			if err := owned.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())); err != nil {
				return false, err
			}
		}
	}

	typed, err := p.types.ObjectToTyped(want)
	if err != nil {
		return false, err
	}
	wanted, err := typed.ToFieldSet()
	if err != nil {
		return false, err
	}

	// The fields that identify an object have no manager.
	unmanaged := fieldpath.NewSet(fieldpath.MakePathOrDie("apiVersion"), fieldpath.MakePathOrDie("kind"),
		fieldpath.MakePathOrDie("metadata", "name"), fieldpath.MakePathOrDie("metadata", "namespace"))
	return wanted.Leaves().Difference(unmanaged).Difference(owned).Empty(), nil
}

// includes reports whether a stored value has all that a wanted one has. The API server adds defaults, and drops
// fields that are empty.
func includes(have, want any) bool {
	switch want := want.(type) {
	case nil:
		return true
	case map[string]any:
		fields, _ := have.(map[string]any)
		for key, value := range want {
			if !includes(fields[key], value) {
				return false
			}
		}
		return true
	case []any:
		items, _ := have.([]any)
		return slices.EqualFunc(items, want, includes)
	}
	if have == nil {
		return reflect.ValueOf(want).IsZero()
	}
	return have == want
}
