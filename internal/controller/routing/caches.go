package routing

import (
	"context"
	"slices"
	"sync"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	discoveryinformers "k8s.io/client-go/informers/discovery/v1"
	listersv1 "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"cleat/internal/controller/lbmanager"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/model"
	"cleat/internal/routed"
)

const byService = "service"

// caches are all but those of Secrets. Services and Nodes come from the informers of the process.
type caches struct {
	services listersv1.ServiceLister
	nodes    *lbmanager.NodeWatch
	slices   *watch
	// namespaces is nil without the controller of Gateways.
	namespaces *watch
	// resources has kinds as its keys.
	resources map[string]*resourceWatch

	all []*watch
	// neededBy has the watches without which a controller must not build anything.
	neededBy map[string][]*watch
}

func newCaches(options Options) (*caches, error) {
	c := &caches{
		services:  options.Informers.Core().V1().Services().Lister(),
		resources: map[string]*resourceWatch{},
		neededBy:  map[string][]*watch{},
	}

	var err error
	c.nodes, err = options.Shared.WatchNodes()
	if err != nil {
		return nil, err
	}

	endpointSlices := discoveryinformers.NewEndpointSliceInformer(
		options.Kube, metav1.NamespaceAll, 0, cache.Indexers{byService: indexByService})
	c.slices, err = newWatch("endpointslices", endpointSlices, dropManagedFields, options.Log)
	if err != nil {
		return nil, err
	}
	c.add(c.slices, GatewayController, IngressController)

	if options.Routed.Gateways {
		namespaces := coreinformers.NewNamespaceInformer(options.Kube, 0, nil)
		c.namespaces, err = newWatch("namespaces", namespaces, dropManagedFields, options.Log)
		if err != nil {
			return nil, err
		}
		c.add(c.namespaces, GatewayController)
	}

	for _, resource := range options.Routed.Resources() {
		w, err := newResourceWatch(resource, options.Dynamic, options.Log)
		if err != nil {
			return nil, err
		}
		c.resources[resource.Kind] = w
		if resource.Kind == frontend.ParametersKind {
			c.add(w.watch, GatewayController, IngressController)
		} else {
			c.add(w.watch, controllerOf(resource.Kind))
		}
	}
	return c, nil
}

func indexByService(object any) ([]string, error) {
	slice, ok := object.(*discoveryv1.EndpointSlice)
	if !ok {
		return nil, nil
	}
	return []string{routed.ServiceOf(slice).String()}, nil
}

func (c *caches) add(w *watch, controllers ...string) {
	c.all = append(c.all, w)
	for _, controller := range controllers {
		c.neededBy[controller] = append(c.neededBy[controller], w)
	}
}

func (c *caches) run(ctx context.Context) {
	var running sync.WaitGroup
	for _, w := range c.all {
		running.Go(func() { w.informer.RunWithContext(ctx) })
	}
	running.Wait()
}

func (c *caches) haveAnswers() bool {
	return !slices.ContainsFunc(c.all, func(w *watch) bool { return !w.hasAnswer() })
}

func (c *caches) areFilledFor(controller string) bool {
	return !slices.ContainsFunc(c.neededBy[controller], func(w *watch) bool { return !w.informer.HasSynced() })
}

// await returns once a controller has all its objects. A list that fails keeps it waiting, since to go on without
// routes would close them.
func (c *caches) await(ctx context.Context, controller string) error {
	for _, w := range c.neededBy[controller] {
		select {
		case <-w.synced():
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// find returns the object with an owner's kind, namespace and name, or nil.
func (c *caches) find(id model.Owner) routed.Object {
	object, _ := c.resources[id.Kind].get(id.Namespace, id.Name).(routed.Object)
	return object
}

// list returns the objects of a kind, or none if its controller is off.
func (c *caches) list(kind string) []routed.Object {
	w := c.resources[kind]
	if w == nil {
		return nil
	}

	var objects []routed.Object
	for _, item := range w.informer.GetStore().List() {
		if object, ok := item.(routed.Object); ok {
			objects = append(objects, object)
		}
	}
	return objects
}

// snapshot returns the objects of some controllers, for builds that look into cluster.
func (c *Controller) snapshot(cluster frontend.Cluster, controllers ...string) *routed.Snapshot {
	s := &routed.Snapshot{Env: c.options.Routed.Environment(cluster)}
	for kind, w := range c.caches.resources {
		if slices.Contains(controllers, controllerOf(kind)) {
			for _, object := range w.informer.GetStore().List() {
				s.Add(object)
			}
		}
	}
	return s
}

// plainSnapshot is for questions about other owners. It records no references and reads no Secret.
func (c *Controller) plainSnapshot() *routed.Snapshot {
	knowsGateways := c.options.Routed.Gateways && c.caches.areFilledFor(GatewayController)
	knowsIngresses := c.options.Routed.Ingresses && c.caches.areFilledFor(IngressController)

	s := c.snapshot(plainView{c.caches}, GatewayController, IngressController)
	s.KnowsGateways, s.KnowsIngresses = knowsGateways, knowsIngresses
	return s
}
