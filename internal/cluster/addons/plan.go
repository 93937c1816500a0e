package addons

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"cleat/internal/diff"
	"cleat/internal/fault"
)

const (
	fieldManager = "cleat-addons"
	// hashAnnotation holds the hash of what was last applied to an object.
	hashAnnotation = "cleat/applied"
)

var errForeign = fault.Errorf("one of that name exists that cleat did not make, and it is not overwritten").
	WithFix("delete or rename it")

// change is what one object needs: a deletion, an apply, or one after the other.
type change struct {
	api        dynamic.ResourceInterface
	kind, name string
	// deleteUID, if set, is the UID of the object to delete.
	deleteUID types.UID
	// write, if set, is the object to apply.
	write *unstructured.Unstructured
	// diff has those of the changed values that may be shown.
	diff diff.Fields
}

func (c change) String() string { return c.kind + "/" + c.name }

// planner compares objects with the cluster's.
type planner struct {
	client  kubernetes.Interface
	objects dynamic.Interface
	types   managedfields.TypeConverter
}

// plan returns the changes that would bring the cluster's add-ons into line with their manifests.
func plan(ctx context.Context, config *rest.Config, o Options) ([]change, error) {
	objects, err := render(o)
	if err != nil {
		return nil, err
	}
	p, err := newPlanner(config)
	if err != nil {
		return nil, fmt.Errorf("connect to the Kubernetes API: %w", err)
	}

	proxy, err := p.client.CoreV1().Secrets(Namespace).Get(ctx, proxySecretName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		proxy = nil
	} else if err != nil {
		return nil, fmt.Errorf("read add-on Secret/%s: %w", proxySecretName, err)
	}

	var changes []change
	for _, object := range withProxy(objects, o, proxy) {
		c, err := p.compare(ctx, object)
		if err != nil {
			return nil, fmt.Errorf("add-on %s: %w", c, err)
		}
		if c.write != nil {
			changes = append(changes, c)
		}
	}

	proxyIsOurs := proxy != nil && proxy.Annotations[hashAnnotation] != ""
	proxyIsUnused := o.Proxy == ""
	if proxyIsOurs && proxyIsUnused {
		secrets := p.objects.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(Namespace)
		changes = append(changes, change{api: secrets, kind: "Secret", name: proxy.Name, deleteUID: proxy.UID})
	}
	return changes, nil
}

func newPlanner(config *rest.Config) (*planner, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1 // the requests are few, and made one at a time
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	objects, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &planner{client: client, objects: objects, types: applyconfigurations.NewTypeConverter(scheme.Scheme)}, nil
}

// withProxy adds the proxy's Secret to the objects and has the Deployments use it, if the options name a proxy.
// stored is that Secret as the cluster has it, or nil.
func withProxy(objects []runtime.Object, o Options, stored *corev1.Secret) []runtime.Object {
	if o.Proxy == "" {
		return objects
	}

	secret := proxySecret(o.Proxy, stored)
	for _, object := range objects {
		if deployment, ok := object.(*appsv1.Deployment); ok {
			useProxy(&deployment.Spec.Template, secret, o.NoProxy)
		}
	}
	return slices.Insert(objects, 0, runtime.Object(secret))
}

// resourceOf returns the API of an object's kind and namespace.
func (p *planner) resourceOf(object *unstructured.Unstructured) dynamic.ResourceInterface {
	// The guess is right for the built-in kinds of the manifests, and spares a request for discovery.
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	return p.objects.Resource(resource).Namespace(object.GetNamespace())
}

// compare returns a change that names the object, even with an error. Its write is nil if the object is current.
func (p *planner) compare(ctx context.Context, object runtime.Object) (change, error) {
	if class, ok := object.(*storagev1.StorageClass); ok {
		return p.compareClass(ctx, class)
	}
	c, err := p.changeToApply(object)
	if err != nil {
		return c, err
	}

	want := c.write
	have, err := c.api.Get(ctx, c.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return c, nil
	} else if err != nil {
		return c, err
	}

	if !madeByCleat(have) {
		return c, errForeign
	}
	c.diff = diffWorkload(have, want)
	if mustReplace(want, have) {
		c.deleteUID = have.GetUID()
		return c, nil
	}

	current, err := p.isCurrent(want, have)
	if current {
		c.write = nil
	}
	return c, err
}

// changeToApply returns the change that applies an object.
func (p *planner) changeToApply(object runtime.Object) (change, error) {
	want, err := withHash(object)
	if err != nil {
		return change{kind: object.GetObjectKind().GroupVersionKind().Kind}, err
	}
	return change{api: p.resourceOf(want), kind: want.GetKind(), name: want.GetName(), write: want}, nil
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
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return nil, err
	}
	delete(fields, "status")
	want := &unstructured.Unstructured{Object: fields}

	hashed := want.DeepCopy()
	if want.GetKind() == "Secret" {
		delete(hashed.Object, "data") // a hash would give away a weak password; proxyRevision changes with the data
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
	}
	return slices.ContainsFunc(fixed, func(field string) bool {
		wanted, _, _ := unstructured.NestedFieldNoCopy(want.Object, strings.Split(field, ".")...)
		found, _, _ := unstructured.NestedFieldNoCopy(have.Object, strings.Split(field, ".")...)
		return !reflect.DeepEqual(wanted, found)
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
