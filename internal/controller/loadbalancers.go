package controller

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/names"
	"k8s.io/component-base/metrics/legacyregistry"

	"cleat/internal/controller/lbmanager"
	"cleat/internal/controller/routing"
	"cleat/internal/controller/services"
	"cleat/internal/lb"
	"cleat/internal/routed"
)

func (f *Flags) routingEnabled() bool {
	return f.Enabled(routing.GatewayController) || f.Enabled(routing.IngressController)
}

// responder returns the zero value if --responder-service is not set.
func (f *Flags) responder() types.NamespacedName {
	namespace, name, _ := strings.Cut(f.ResponderService, "/")
	return types.NamespacedName{Namespace: namespace, Name: name}
}

func (f *Flags) validateRouting() error {
	isName := func(text string) bool { return len(validation.IsDNS1123Label(text)) == 0 }

	responder := f.responder()
	namesService := isName(responder.Namespace) && isName(responder.Name)
	if f.ResponderService != "" && !namesService {
		return fmt.Errorf("--responder-service is %q, but must be NAMESPACE/NAME", f.ResponderService)
	}
	for _, namespace := range f.SecretNamespaces {
		if !isName(namespace) {
			return fmt.Errorf("--secret-namespaces holds %q, which is not the name of a namespace", namespace)
		}
	}
	return nil
}

// newShared reads the cluster's identity as the Service controller, if that is selected: with other rights, another
// of the cluster's IDs could come first.
func (m *manager) newShared() (*lbmanager.Shared, error) {
	var kube kubernetes.Interface = m.stock.Client
	if m.flags.Enabled(names.ServiceLBController) {
		var err error
		kube, err = m.client(names.ServiceLBController)
		if err != nil {
			return nil, err
		}
	}

	return lbmanager.New(lbmanager.Options{
		Kube:        kube,
		Informers:   m.stock.SharedInformers,
		ClusterName: m.flags.Stock.KubeCloudShared.ClusterName,
		ClusterID:   m.flags.ClusterID,
		Wanted:      services.Wanted,
		Manager: lb.Options{
			Cloud:     m.cloud,
			Network:   m.network,
			Config:    m.settings,
			PodRanges: m.flags.PodRanges(),
			DrainTime: m.flags.DrainTime,
			Log:       m.log,
		},
	}), nil
}

// addRouting adds the controllers gateway and ingress if they are selected: the library would let '*' start them.
// They are one, since Gateways and Ingresses share node ports and caches, and whichever starts first runs it.
func (m *manager) addRouting(all map[string]app.InitFunc) {
	build := sync.OnceValues(m.newRouting)
	for _, name := range offByDefault() {
		if m.flags.Enabled(name) {
			all[name] = m.ownController(name, build)
		}
	}
}

// newRouting uses the process's own identity, since the library has no service account for these controllers.
func (m *manager) newRouting() (runFunc, error) {
	if !m.settings.LoadBalancer.Enabled {
		m.log.Warn("Gateways and Ingresses are not served, since [LoadBalancer] enabled is false")
		return nil, nil
	}
	shared, err := m.sharedByLoadBalancers()
	if err != nil {
		return nil, err
	}
	kube, err := kubernetes.NewForConfig(m.stock.Kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("set up its Kubernetes client: %w", err)
	}
	dyn, err := dynamic.NewForConfig(m.stock.Kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("set up its Kubernetes client: %w", err)
	}

	built, err := routing.New(routing.Options{
		Kube:         kube,
		Dynamic:      dyn,
		Informers:    m.stock.SharedInformers,
		Shared:       shared,
		Routed:       m.routedOptions(),
		ResyncPeriod: m.flags.ResyncPeriod,
		Log:          m.log,
		Registry:     legacyregistry.Registerer(),
	})
	if err != nil {
		return nil, err
	}

	var once sync.Once
	return func(ctx context.Context) error {
		once.Do(func() { built.Run(ctx) })
		return nil
	}, nil
}

func (m *manager) routedOptions() routed.Options {
	enabled := m.settings.LoadBalancer.Enabled
	return routed.Options{
		Config:           m.settings,
		ClusterName:      m.flags.Stock.KubeCloudShared.ClusterName,
		Responder:        m.flags.responder(),
		Gateways:         enabled && m.flags.Enabled(routing.GatewayController),
		Ingresses:        enabled && m.flags.Enabled(routing.IngressController),
		ReadSecrets:      true,
		SecretNamespaces: m.flags.SecretNamespaces,
	}
}
