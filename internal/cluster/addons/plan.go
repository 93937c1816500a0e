package addons

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"cleat/internal/diff"
)

// change is what one object needs: a deletion, an apply, or one after the other.
type change struct {
	entry
	// deleteUID, if set, is the UID of the object to delete.
	deleteUID types.UID
	// write, if set, is the object to apply.
	write *unstructured.Unstructured
	isNew bool
	// diff has those of the changed values that may be shown.
	diff diff.Fields
}

// planner compares objects with the cluster's, and collects what it finds.
type planner struct {
	client  kubernetes.Interface
	objects dynamic.Interface
	types   managedfields.TypeConverter
	// served holds the resources of each API version that has been asked for.
	served map[string][]metav1.APIResource

	inventory *inventory
	// entries is what the inventory must hold once the changes are made.
	entries  []entry
	changes  []change
	warnings []string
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
	return &planner{
		client:  client,
		objects: objects,
		types:   applyconfigurations.NewTypeConverter(scheme.Scheme),
		served:  map[string][]metav1.APIResource{},
	}, nil
}

func (p *planner) warnf(format string, args ...any) {
	p.warnings = append(p.warnings, fmt.Sprintf(format, args...))
}

// plan finds the changes that would bring the cluster's add-ons into line with their charts.
func plan(ctx context.Context, config *rest.Config, o Options) (*planner, error) {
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

	if err := p.planWrites(ctx, withProxy(objects, o, proxy)); err != nil {
		return nil, o.hideSecrets(err)
	}
	if err := p.planDeletions(ctx, o); err != nil {
		return nil, err
	}
	return p, p.checkEffects(ctx, o)
}

func (p *planner) planWrites(ctx context.Context, objects []object) error {
	objects, err := p.placeable(ctx, objects)
	if err != nil {
		return err
	}
	for _, object := range objects {
		c, err := p.compare(ctx, object)
		if err != nil {
			return fmt.Errorf("add-on %s: %w", object.entry(), err)
		}
		p.entries = append(p.entries, object.entry())
		if c.write != nil {
			p.changes = append(p.changes, c)
		}
	}
	return nil
}

func (p *planner) apply(ctx context.Context, c change) error {
	api, err := p.awaitAPI(ctx, c.entry)
	if err != nil {
		return err
	}

	if c.write == nil || c.deleteUID != "" {
		options := metav1.DeleteOptions{
			Preconditions:     &metav1.Preconditions{UID: &c.deleteUID},
			PropagationPolicy: new(metav1.DeletePropagationBackground), // a Job would leave its pods behind
		}
		err := api.Delete(ctx, c.Name, options)
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("delete it: %w", err)
		}
	}

	if c.write != nil {
		options := metav1.ApplyOptions{FieldManager: fieldManager, Force: true}
		if _, err := api.Apply(ctx, c.Name, c.write, options); err != nil {
			return fmt.Errorf("apply it: %w", err)
		}
	}
	return nil
}
