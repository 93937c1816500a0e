// Package lbmanager holds what the controllers of Services, Gateways and Ingresses share: the cluster's identity, the
// view of its Nodes, and the one lb.Manager, which must know the owners of all kinds.
package lbmanager

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	listersv1 "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"cleat/internal/controller/reconcile"
	"cleat/internal/lb"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	lbservice "cleat/internal/lb/service"
)

// Options are the parts of a Shared. ClusterID may be left out.
type Options struct {
	Kube        kubernetes.Interface
	Informers   informers.SharedInformerFactory
	ClusterName string
	ClusterID   string
	// Wanted reports whether a Service, which may be nil, asks for a load balancer.
	Wanted func(*corev1.Service) bool
	// Manager lacks Cluster and Directory, which are found here.
	Manager lb.Options
}

// Shared hands the same lb.Manager to every controller.
type Shared struct {
	options  Options
	log      *slog.Logger
	services listersv1.ServiceLister

	once    sync.Once
	manager *lb.Manager

	mu        sync.Mutex
	synced    []cache.InformerSynced
	directory model.Directory
}

// New must be called before the informers start, and so must the methods other than Manager.
func New(options Options) *Shared {
	services := options.Informers.Core().V1().Services()
	s := &Shared{
		options:  options,
		log:      options.Manager.Log,
		services: services.Lister(),
		synced:   []cache.InformerSynced{services.Informer().HasSynced},
	}
	if s.log == nil {
		s.log = slog.New(slog.DiscardHandler)
	}
	s.directory = lbservice.Directory{All: s.allServices, Wants: s.serviceWants}
	return s
}

// WatchNodes returns a watch for one controller. All such watches share one informer.
func (s *Shared) WatchNodes() (*NodeWatch, error) {
	nodes := s.options.Informers.Core().V1().Nodes()
	watch := newNodeWatch(nodes.Lister())
	handler, err := nodes.Informer().AddEventHandler(watch)
	if err != nil {
		return nil, fmt.Errorf("watch Nodes: %w", err)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.synced = append(s.synced, handler.HasSynced)
	return watch, nil
}

// ExtendDirectory adds owners of further kinds to the Services. No controller starts before isReady says so, or a
// Service could release an address that one of them asks for.
func (s *Shared) ExtendDirectory(extend func(services model.Directory) model.Directory, isReady func() bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.directory = extend(s.directory)
	s.synced = append(s.synced, isReady)
}

// Manager waits for the caches and for the cluster's identity. It returns nil only if ctx ends.
// All callers must pass contexts that end together, since the Manager's shared reads run under the first.
func (s *Shared) Manager(ctx context.Context) *lb.Manager {
	s.once.Do(func() {
		if !cache.WaitForCacheSync(ctx.Done(), s.hasSynced) {
			return
		}
		cluster, identified := s.identify(ctx)
		if !identified {
			return
		}

		s.mu.Lock()
		defer s.mu.Unlock()
		options := s.options.Manager
		options.Cluster, options.Directory = cluster, s.directory
		s.manager = lb.NewManager(ctx, options)
	})
	return s.manager
}

func (s *Shared) hasSynced() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, synced := range s.synced {
		if !synced() {
			return false
		}
	}
	return true
}

// identify waits for a definite answer, since under a wrong identity the cluster would not know its own resources.
// It fails only if ctx ends.
func (s *Shared) identify(ctx context.Context) (owner.Cluster, bool) {
	cluster := owner.Cluster{Name: s.options.ClusterName}
	err := wait.PollUntilContextCancel(ctx, reconcile.FirstRetry, true, func(ctx context.Context) (bool, error) {
		ids, err := ClusterIDs(ctx, s.options.Kube, s.allServices(), s.options.ClusterID)
		if err != nil {
			s.log.Error("Load balancers wait for the cluster's identity", "err", err)
			return false, nil
		}
		cluster.IDs = ids
		return true, nil
	})
	if err != nil {
		return owner.Cluster{}, false
	}

	s.log.Info("Serving load balancers", "clusterName", cluster.Name, "clusterID", cluster.IDs[0])
	return cluster, true
}

func (s *Shared) allServices() []*corev1.Service {
	all, _ := s.services.List(labels.Everything()) // a lister never fails
	return all
}

func (s *Shared) serviceWants(key string) bool {
	namespace, name, _ := cache.SplitMetaNamespaceKey(key)
	service, _ := s.services.Services(namespace).Get(name) // nil if there is none
	return s.options.Wanted(service)
}
