package services

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	lbservice "cleat/internal/lb/service"
)

const (
	byService = "service"
	// sliceSelector leaves out the EndpointSlices that kube-proxy does not use.
	sliceSelector = discoveryv1.LabelServiceName + ",!" + corev1.IsHeadlessService
	// refusalGrace is how long a filled cache outlives a 403. An API server that is starting may refuse for a moment.
	refusalGrace = time.Minute
)

var errSlicesForbidden = errors.New("the controller may not read EndpointSlices")

// endpointWatch follows the cluster's EndpointSlices. The role of cloud-provider-openstack does not allow that, so
// the controller works without them, and takes them up when it is given the right.
type endpointWatch struct {
	informer  cache.SharedIndexInformer
	forbidden atomic.Bool
	// refusedSince is the start of an unbroken run of refusals, or nil.
	refusedSince atomic.Pointer[time.Time]
	// accessChanged is called when the right is lost or gained.
	accessChanged func()
}

// newEndpointWatch calls changed with the key of each Service whose pods have come, gone or changed their readiness.
func newEndpointWatch(
	kube kubernetes.Interface, changed func(key string), accessChanged func(),
) (*endpointWatch, error) {
	w := &endpointWatch{accessChanged: accessChanged}
	client := kube.DiscoveryV1().EndpointSlices(metav1.NamespaceAll)
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.LabelSelector = sliceSelector
			return client.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector = sliceSelector
			events, err := client.Watch(ctx, options)
			if err == nil {
				w.refusedSince.Store(nil)
				w.setForbidden(false)
			}
			return events, err
		},
	}
	indexers := cache.Indexers{
		byService: func(object any) ([]string, error) { return []string{serviceKeyOf(object)}, nil },
	}
	w.informer = cache.NewSharedIndexInformer(
		cache.ToListWatcherWithWatchListSemantics(source, kube), &discoveryv1.EndpointSlice{}, 0, indexers)

	_, handlerErr := w.informer.AddEventHandler(sliceHandler(changed))
	transformErr := w.informer.SetTransform(trimSlice)
	errorHandlerErr := w.informer.SetWatchErrorHandlerWithContext(w.watchFailed)
	err := errors.Join(handlerErr, transformErr, errorHandlerErr)
	if err != nil {
		return nil, fmt.Errorf("watch EndpointSlices: %w", err)
	}
	return w, nil
}

func sliceHandler(changed func(key string)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { changed(serviceKeyOf(object)) },
		DeleteFunc: func(object any) { changed(serviceKeyOf(object)) },
		UpdateFunc: func(before, after any) {
			old, _ := before.(*discoveryv1.EndpointSlice)
			slice, _ := after.(*discoveryv1.EndpointSlice)
			samePods := equality.Semantic.DeepEqual(old.Endpoints, slice.Endpoints) &&
				equality.Semantic.DeepEqual(old.Ports, slice.Ports)
			if !samePods || serviceKeyOf(old) != serviceKeyOf(slice) {
				changed(serviceKeyOf(old))
				changed(serviceKeyOf(slice))
			}
		},
	}
}

// watchFailed keeps a refusal out of the log, where it would repeat for ever. The Services that it affects get an
// Event instead.
func (w *endpointWatch) watchFailed(ctx context.Context, reflector *cache.Reflector, err error) {
	if !apierrors.IsForbidden(err) {
		w.refusedSince.Store(nil)
		cache.DefaultWatchErrorHandler(ctx, reflector, err)
		return
	}

	w.refusedSince.CompareAndSwap(nil, new(time.Now()))
	since := w.refusedSince.Load()
	lasts := since != nil && time.Since(*since) >= refusalGrace
	if lasts || !w.informer.HasSynced() {
		w.setForbidden(true)
	}
}

func (w *endpointWatch) setForbidden(forbidden bool) {
	was := w.forbidden.Swap(forbidden)
	if was != forbidden {
		w.accessChanged()
	}
}

// hasAnswer reports whether the EndpointSlices are known, or known to be forbidden.
func (w *endpointWatch) hasAnswer() bool { return w.informer.HasSynced() || w.forbidden.Load() }

// slicesOf returns a Service's EndpointSlices, which must not be changed.
func (w *endpointWatch) slicesOf(service *corev1.Service) ([]*discoveryv1.EndpointSlice, error) {
	if w.forbidden.Load() {
		return nil, errSlicesForbidden
	}

	objects, err := w.informer.GetIndexer().ByIndex(byService, keyOf(service))
	var found []*discoveryv1.EndpointSlice
	for _, object := range objects {
		if slice, ok := object.(*discoveryv1.EndpointSlice); ok {
			found = append(found, slice)
		}
	}
	return found, err
}

func serviceKeyOf(object any) string {
	if last, missed := object.(cache.DeletedFinalStateUnknown); missed {
		object = last.Obj
	}
	slice, ok := object.(*discoveryv1.EndpointSlice)
	if !ok {
		return ""
	}
	return slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]
}

// trimSlice keeps only what chooses members, since the cache holds an endpoint for every pod of every Service.
func trimSlice(object any) (any, error) {
	slice, ok := object.(*discoveryv1.EndpointSlice)
	if !ok {
		return object, nil
	}

	slice.ManagedFields, slice.OwnerReferences = nil, nil
	for i, endpoint := range slice.Endpoints {
		slice.Endpoints[i] = discoveryv1.Endpoint{NodeName: endpoint.NodeName, Conditions: endpoint.Conditions}
	}
	return slice, nil
}

// podsChanged queues a Service whose members follow its pods.
func (c *Controller) podsChanged(key string) {
	if service := c.lookUp(key); Wanted(service) && lbservice.IsLocal(service) {
		c.queue.Add(key)
	}
}

// ListEndpointSlices reads all EndpointSlices once, for a program that must see them as the controller does.
func ListEndpointSlices(ctx context.Context, kube kubernetes.Interface) (lbservice.EndpointSlices, error) {
	options := metav1.ListOptions{LabelSelector: sliceSelector}
	list, err := kube.DiscoveryV1().EndpointSlices(metav1.NamespaceAll).List(ctx, options)
	if apierrors.IsForbidden(err) {
		return func(*corev1.Service) ([]*discoveryv1.EndpointSlice, error) { return nil, errSlicesForbidden }, nil
	}
	if err != nil {
		return nil, fmt.Errorf("list EndpointSlices: %w", err)
	}

	byKey := map[string][]*discoveryv1.EndpointSlice{}
	for i := range list.Items {
		slice := &list.Items[i]
		byKey[serviceKeyOf(slice)] = append(byKey[serviceKeyOf(slice)], slice)
	}
	return func(service *corev1.Service) ([]*discoveryv1.EndpointSlice, error) {
		return byKey[keyOf(service)], nil
	}, nil
}
