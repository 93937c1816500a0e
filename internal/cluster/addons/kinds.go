package addons

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"cleat/internal/sleep"
)

const (
	kindDefinition   = "CustomResourceDefinition"
	definitionsGroup = "apiextensions.k8s.io"

	// The API server takes a moment to serve the kind of a new CRD.
	definitionTimeout = 30 * time.Second
	definitionPoll    = 200 * time.Millisecond
)

// resourceOf returns the resource by which the cluster serves an object's kind, or fails with NotFound.
func (p *planner) resourceOf(ctx context.Context, e entry) (metav1.APIResource, error) {
	if _, known := p.served[e.APIVersion]; !known {
		path := "/apis/" + e.APIVersion
		if e.groupVersionKind().Group == "" {
			path = "/api/" + e.APIVersion
		}
		var list metav1.APIResourceList
		err := p.client.Discovery().RESTClient().Get().AbsPath(path).Do(ctx).Into(&list)
		if err != nil && !apierrors.IsNotFound(err) {
			return metav1.APIResource{}, fmt.Errorf("ask for the kinds of %s: %w", e.APIVersion, err)
		}
		p.served[e.APIVersion] = list.APIResources
	}

	for _, resource := range p.served[e.APIVersion] {
		isSubresource := strings.Contains(resource.Name, "/")
		if resource.Kind == e.Kind && !isSubresource {
			return resource, nil
		}
	}
	return metav1.APIResource{}, apierrors.NewNotFound(schema.GroupResource{Resource: "kind"}, e.Kind)
}

func (p *planner) apiOf(ctx context.Context, e entry) (dynamic.ResourceInterface, error) {
	resource, err := p.resourceOf(ctx, e)
	if err != nil {
		return nil, err
	}
	return p.objects.Resource(e.groupVersionKind().GroupVersion().WithResource(resource.Name)).Namespace(e.Namespace), nil
}

// awaitAPI is apiOf for an object whose CRD may just have been applied.
func (p *planner) awaitAPI(ctx context.Context, e entry) (dynamic.ResourceInterface, error) {
	deadline := time.Now().Add(definitionTimeout)
	for {
		api, err := p.apiOf(ctx, e)
		if !apierrors.IsNotFound(err) || time.Now().After(deadline) {
			return api, err
		}
		if err := sleep.For(ctx, definitionPoll); err != nil {
			return nil, err
		}
		delete(p.served, e.APIVersion)
	}
}

// get reads an object. It also fails with NotFound if the cluster does not have the kind.
func (p *planner) get(ctx context.Context, e entry) (*unstructured.Unstructured, error) {
	api, err := p.apiOf(ctx, e)
	if err != nil {
		return nil, err
	}
	return api.Get(ctx, e.Name, metav1.GetOptions{})
}

// placeable returns the objects for which the cluster has a kind and a namespace, or gets them from the other objects.
// It warns of the rest, since nobody can install a CRD or make a namespace before the cluster is built.
func (p *planner) placeable(ctx context.Context, objects []object) (placed []object, err error) {
	for _, object := range objects {
		resource, err := p.resourceOf(ctx, object.entry())
		switch {
		case apierrors.IsNotFound(err) && hasDefinition(objects, object):
			resource.Namespaced = valueAt(definitionOf(objects, object), "spec.scope") == "Namespaced"
		case apierrors.IsNotFound(err):
			p.warnings = append(p.warnings, missingKind(object))
			continue
		case err != nil:
			return nil, err
		}

		object.setScope(resource.Namespaced)
		e := object.entry()
		hasNamespace, err := p.hasNamespace(ctx, objects, e.Namespace)
		if err != nil {
			return nil, err
		}
		if !hasNamespace {
			p.warnf("%s of addons.%s is left out, since its namespace does not exist: create that, and update again",
				e, e.Addon)
			continue
		}
		placed = append(placed, object)
	}
	return placed, nil
}

func (p *planner) hasNamespace(ctx context.Context, objects []object, name string) (bool, error) {
	isThatNamespace := func(o object) bool { return o.entry().Kind == "Namespace" && o.entry().Name == name }
	if name == "" || name == Namespace || slices.ContainsFunc(objects, isThatNamespace) {
		return true, nil
	}
	_, err := p.client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return false, fmt.Errorf("read Namespace/%s: %w", name, err)
	}
	return err == nil, nil
}

func missingKind(o object) string {
	e := o.entry()
	return fmt.Sprintf("%s of addons.%s is left out, since the cluster does not have the kind %s of %s: "+
		"install its CRD, and update again", e, e.Addon, e.Kind, e.APIVersion)
}

func hasDefinition(objects []object, o object) bool { return definitionOf(objects, o) != nil }

// definitionOf returns the fields of that CRD among the objects which defines an object's kind, or nil.
func definitionOf(objects []object, o object) map[string]any {
	kind := o.GetObjectKind().GroupVersionKind()
	for _, other := range objects {
		definition, ok := other.Object.(*unstructured.Unstructured)
		if !ok || definition.GetKind() != kindDefinition {
			continue
		}
		fields := definition.Object
		if valueAt(fields, "spec.group") == kind.Group && valueAt(fields, "spec.names.kind") == kind.Kind {
			return fields
		}
	}
	return nil
}
