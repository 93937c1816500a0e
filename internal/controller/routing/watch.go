package routing

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"cleat/internal/routed"
	"cleat/internal/sleep"
)

const (
	// installPoll is how often the API server is asked for a resource that is not installed.
	installPoll = 10 * time.Second
	// patience is the number of failed lists after which nobody waits for the next.
	patience = 3
)

// watch is an informer that tells once, and not at each retry, that it cannot read.
type watch struct {
	name     string
	informer cache.SharedIndexInformer
	log      *slog.Logger

	// failed is closed once a list was forbidden or has failed several times. failure then says why.
	failed   chan struct{}
	failure  error
	failures int
}

func newWatch(
	name string, informer cache.SharedIndexInformer, transform cache.TransformFunc, log *slog.Logger,
) (*watch, error) {
	w := &watch{name: name, informer: informer, log: log, failed: make(chan struct{})}
	transformErr := informer.SetTransform(transform)
	handlerErr := informer.SetWatchErrorHandlerWithContext(w.noteFailure)
	if err := errors.Join(transformErr, handlerErr); err != nil {
		return nil, fmt.Errorf("watch %s: %w", name, err)
	}
	return w, nil
}

func (w *watch) noteFailure(ctx context.Context, reflector *cache.Reflector, err error) {
	isRoutine := errors.Is(err, io.EOF) || apierrors.IsResourceExpired(err) || apierrors.IsNotFound(err)
	if ctx.Err() != nil || isRoutine {
		return
	}
	if w.informer.HasSynced() && !apierrors.IsForbidden(err) {
		cache.DefaultWatchErrorHandler(ctx, reflector, err)
		return
	}

	w.failures++
	lasts := apierrors.IsForbidden(err) || w.failures >= patience
	if lasts && w.failure == nil {
		w.failure = err
		close(w.failed)
		w.log.Error("Cannot read a resource; what depends on it stays as it is", "resource", w.name, "err", err)
	}
}

func (w *watch) synced() <-chan struct{} { return w.informer.HasSyncedChecker().Done() }

// hasAnswer reports whether the objects are known, or known to be out of reach.
func (w *watch) hasAnswer() bool {
	select {
	case <-w.failed:
		return true
	default:
		return w.informer.HasSynced()
	}
}

// get returns nil if there is no such object.
func (w *watch) get(namespace, name string) any {
	object, _, _ := w.informer.GetStore().GetByKey(cache.NewObjectName(namespace, name).String()) // never fails
	return object
}

func dropManagedFields(object any) (any, error) {
	if object, ok := object.(metav1.Object); ok {
		object.SetManagedFields(nil)
	}
	return object, nil
}

// resourceWatch follows a resource that may be absent, come later, or be served in an older version.
type resourceWatch struct {
	*watch
	resource routed.Resource
	client   dynamic.Interface
	// version is the one of the last list. It is empty while the resource is not installed.
	version    atomic.Value
	tellAbsent func()
}

func newResourceWatch(resource routed.Resource, client dynamic.Interface, log *slog.Logger) (*resourceWatch, error) {
	w := &resourceWatch{resource: resource, client: client}
	w.version.Store("")
	w.tellAbsent = sync.OnceFunc(func() {
		log.Info("A resource is not installed; it is taken up when it comes", "resource", resource.String())
	})

	source := &cache.ListWatch{ListWithContextFunc: w.list, WatchFuncWithContext: w.follow}
	informer := cache.NewSharedIndexInformerWithOptions(cache.ToListWatcherWithWatchListSemantics(source, w),
		&unstructured.Unstructured{}, cache.SharedIndexInformerOptions{ObjectDescription: resource.String()})

	var err error
	w.watch, err = newWatch(resource.String(), informer, w.decode, log)
	return w, err
}

// IsWatchListSemanticsUnSupported makes the informer begin with a list, which finds the version.
func (*resourceWatch) IsWatchListSemanticsUnSupported() bool { return true }

// list takes a resource that is not installed for an empty one, unless it has had objects. Those are deleted one by
// one before their definition is, so an API server that denies the resource while some are left is not believed.
func (w *resourceWatch) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	list, version, err := w.resource.List(ctx, w.client, options)
	if errors.Is(err, routed.ErrNotInstalled) && len(w.informer.GetStore().ListKeys()) == 0 {
		w.version.Store("")
		w.tellAbsent()
		return &unstructured.UnstructuredList{}, nil
	}
	if err != nil {
		return nil, err
	}
	w.version.Store(version)
	return list, nil
}

func (w *resourceWatch) follow(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
	if w.version.Load() != "" {
		return w.served().Watch(ctx, options)
	}

	for {
		if err := sleep.For(ctx, installPoll); err != nil {
			return nil, err
		}
		if _, _, err := w.resource.List(ctx, w.client, metav1.ListOptions{Limit: 1}); err == nil {
			w.log.Info("A resource has been installed", "resource", w.name)
			return nil, apierrors.NewResourceExpired("the resource is new") // has the informer list again
		}
	}
}

// served returns a client for the version that the cluster has.
func (w *resourceWatch) served() dynamic.NamespaceableResourceInterface {
	version, _ := w.version.Load().(string)
	return w.client.Resource(w.resource.WithVersion(version))
}

func (w *resourceWatch) decode(object any) (any, error) {
	if raw, ok := object.(*unstructured.Unstructured); ok {
		return w.resource.Decode(raw)
	}
	return object, nil
}
