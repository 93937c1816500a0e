package routing

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"cleat/internal/fault"
)

// secretWait is how long after the start of a watch a build waits for its answer.
const secretWait = 10 * time.Second

// secretWatches follows each Secret that an owner refers to by a watch of its own, as a kubelet does. So no other
// Secret is ever read, whatever its type, and a namespace that refuses holds up no other.
type secretWatches struct {
	kube    kubernetes.Interface
	log     *slog.Logger
	changed func(reference)

	running sync.WaitGroup
	mu      sync.Mutex
	watches map[types.NamespacedName]*secretWatch
}

type secretWatch struct {
	*watch
	deadline time.Time
	stop     context.CancelFunc
}

func newSecretWatches(kube kubernetes.Interface, log *slog.Logger, changed func(reference)) *secretWatches {
	return &secretWatches{kube: kube, log: log, changed: changed, watches: map[types.NamespacedName]*secretWatch{}}
}

// get returns nil if there is no such Secret. A watch that it starts runs until ctx ends or it is stopped.
func (s *secretWatches) get(ctx context.Context, name types.NamespacedName) (*corev1.Secret, error) {
	canExist := len(validation.IsDNS1123Label(name.Namespace))+len(validation.IsDNS1123Subdomain(name.Name)) == 0
	if !canExist {
		return nil, nil
	}
	w, err := s.watchOf(ctx, name)
	if err != nil {
		return nil, err
	}

	select {
	case <-w.synced():
	case <-w.failed:
	case <-time.After(time.Until(w.deadline)):
	case <-ctx.Done():
	}

	hasAnswer := w.hasAnswer()
	switch {
	case w.informer.HasSynced():
		secret, _ := w.get(name.Namespace, name.Name).(*corev1.Secret)
		return secret, nil
	case !hasAnswer:
		return nil, fmt.Errorf("the API server has not answered the request for Secret %s", name)
	case apierrors.IsForbidden(w.failure):
		return nil, fault.Errorf("the controller may not read Secret %s", name).
			WithFix("allow it to list and watch the Secrets of that namespace")
	default:
		return nil, fmt.Errorf("read Secret %s: %w", name, w.failure)
	}
}

func (s *secretWatches) watchOf(ctx context.Context, name types.NamespacedName) (*secretWatch, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.watches[name]; w != nil {
		return w, nil
	}

	informer := coreinformers.NewFilteredSecretInformer(s.kube, name.Namespace, 0, nil, func(o *metav1.ListOptions) {
		o.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, name.Name).String()
	})
	w, err := newWatch("Secret "+name.String(), informer, dropManagedFields, s.log)
	if err != nil {
		return nil, err
	}
	changed := func() { s.changed(reference{kind: kindSecret, name: name}) }
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { changed() },
		UpdateFunc: func(any, any) { changed() },
		DeleteFunc: func(any) { changed() },
	})
	if err != nil {
		return nil, fmt.Errorf("watch Secret %s: %w", name, err)
	}

	ctx, stop := context.WithCancel(ctx)
	s.running.Go(func() { informer.RunWithContext(ctx) })
	s.watches[name] = &secretWatch{watch: w, deadline: time.Now().Add(secretWait), stop: stop}
	return s.watches[name], nil
}

// stopIf asks isUnused under the lock, so that a build which has just noted the Secret does not lose its watch.
func (s *secretWatches) stopIf(name types.NamespacedName, isUnused func() bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.watches[name]; w != nil && isUnused() {
		w.stop()
		delete(s.watches, name)
	}
}

// wait returns when all watches have ended.
func (s *secretWatches) wait() { s.running.Wait() }
