package routing

import (
	"context"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/model"
	"cleat/internal/routed"
)

// The kinds of references, beside frontend.ParametersKind. One to EndpointSlices has the name of their Service.
const (
	kindService   = "Service"
	kindSlices    = "EndpointSlice"
	kindSecret    = "Secret"
	kindNamespace = "Namespace"
)

// reference is an object that a build has looked for. It need not exist.
type reference struct {
	kind string
	name types.NamespacedName
}

// references knows which owners depend on each object.
type references struct {
	mu     sync.Mutex
	owners map[reference]map[string]bool
	of     map[string]map[reference]bool
}

func newReferences() *references {
	return &references{owners: map[reference]map[string]bool{}, of: map[string]map[reference]bool{}}
}

func (r *references) add(key string, ref reference) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.owners[ref] == nil {
		r.owners[ref] = map[string]bool{}
	}
	if r.of[key] == nil {
		r.of[key] = map[reference]bool{}
	}
	r.owners[ref][key] = true
	r.of[key][ref] = true
}

// keepOnly drops an owner's other references, and returns those that nobody has any longer.
func (r *references) keepOnly(key string, kept map[reference]bool) (unused []reference) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for ref := range r.of[key] {
		if kept[ref] {
			continue
		}
		delete(r.of[key], ref)
		delete(r.owners[ref], key)
		if len(r.owners[ref]) == 0 {
			delete(r.owners, ref)
			unused = append(unused, ref)
		}
	}
	if len(r.of[key]) == 0 {
		delete(r.of, key)
	}
	return unused
}

func (r *references) usersOf(ref reference) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.owners[ref]))
}

// plainView is the frontend.Cluster of the caches, without Secrets.
type plainView struct{ caches *caches }

func (v plainView) Service(name types.NamespacedName) *corev1.Service {
	service, _ := v.caches.services.Services(name.Namespace).Get(name.Name) // nil if there is none
	return service
}

func (v plainView) EndpointSlices(service types.NamespacedName) []*discoveryv1.EndpointSlice {
	objects, _ := v.caches.slices.informer.GetIndexer().ByIndex(byService, service.String()) // the index exists
	var found []*discoveryv1.EndpointSlice
	for _, object := range objects {
		if slice, ok := object.(*discoveryv1.EndpointSlice); ok {
			found = append(found, slice)
		}
	}
	return found
}

func (plainView) Secret(types.NamespacedName) (*corev1.Secret, error) {
	return nil, routed.ErrSecretsNotRead
}

func (v plainView) Parameters(name types.NamespacedName) *frontend.Parameters {
	found, _ := v.caches.resources[frontend.ParametersKind].get(name.Namespace, name.Name).(*frontend.Parameters)
	return found
}

func (v plainView) Namespace(name string) *corev1.Namespace {
	if v.caches.namespaces == nil {
		return nil
	}
	found, _ := v.caches.namespaces.get("", name).(*corev1.Namespace)
	return found
}

func (v plainView) Nodes() []model.Node { return v.caches.nodes.Current() }

// recordingView is the frontend.Cluster of one check or pass. It notes each reference before it looks, so that no
// change can fall between the two.
type recordingView struct {
	plainView
	controller *Controller
	key        string
	secret     func(types.NamespacedName) (*corev1.Secret, error)

	seen map[reference]bool
	// written are the node-port Services that the cache may not show yet.
	written map[types.NamespacedName]*corev1.Service
}

func (c *Controller) newView(ctx context.Context, key string) *recordingView {
	return &recordingView{
		plainView:  plainView{c.caches},
		controller: c,
		key:        key,
		secret:     func(name types.NamespacedName) (*corev1.Secret, error) { return c.secrets.get(ctx, name) },
		seen:       map[reference]bool{},
		written:    map[types.NamespacedName]*corev1.Service{},
	}
}

func (v *recordingView) note(kind string, name types.NamespacedName) {
	ref := reference{kind: kind, name: name}
	if !v.seen[ref] {
		v.seen[ref] = true
		v.controller.references.add(v.key, ref)
	}
}

// close forgets what only earlier builds have looked for.
func (v *recordingView) close() {
	c := v.controller
	for _, ref := range c.references.keepOnly(v.key, v.seen) {
		if ref.kind == kindSecret {
			c.secrets.stopIf(ref.name, func() bool { return len(c.references.usersOf(ref)) == 0 })
		}
	}
}

func (v *recordingView) Service(name types.NamespacedName) *corev1.Service {
	v.note(kindService, name)
	if service := v.written[name]; service != nil {
		return service
	}
	return v.plainView.Service(name)
}

func (v *recordingView) EndpointSlices(service types.NamespacedName) []*discoveryv1.EndpointSlice {
	v.note(kindSlices, service)
	return v.plainView.EndpointSlices(service)
}

func (v *recordingView) Secret(name types.NamespacedName) (*corev1.Secret, error) {
	if err := v.controller.options.Routed.CheckSecret(name); err != nil {
		return nil, err
	}
	v.note(kindSecret, name)
	return v.secret(name)
}

func (v *recordingView) Parameters(name types.NamespacedName) *frontend.Parameters {
	v.note(frontend.ParametersKind, name)
	return v.plainView.Parameters(name)
}

func (v *recordingView) Namespace(name string) *corev1.Namespace {
	v.note(kindNamespace, types.NamespacedName{Name: name})
	return v.plainView.Namespace(name)
}
