// Package certificates is the controller behind --manage-certificates. It approves the kubelets' serving certificates
// that package serving finds proved, and reports when those of the API servers expire. It denies no request, and asks
// the cloud nothing unless one is pending.
package certificates

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"cleat/internal/openstack"
)

const (
	// component is the source of the Events.
	component = "certificate-controller"
	// expiryPeriod is the time between two looks at the API servers' certificates.
	expiryPeriod = time.Minute
)

// Options are what the controller needs.
type Options struct {
	// Kube is a client with the settings in Config.
	Kube   kubernetes.Interface
	Config *rest.Config
	// Informers gives the Nodes. The caller starts it after New.
	Informers informers.SharedInformerFactory
	Cloud     *openstack.Client
	Region    string
	Log       *slog.Logger
	Registry  prometheus.Registerer
}

// Controller does both jobs.
type Controller struct {
	approver    *approver
	watcher     *expiryWatcher
	nodesSynced cache.InformerSynced
}

// New returns a Controller whose shared reads of the cloud run under ctx.
func New(ctx context.Context, options Options) (*Controller, error) {
	approver, err := newApprover(ctx, options)
	if err != nil {
		return nil, err
	}
	return &Controller{
		approver:    approver,
		watcher:     newExpiryWatcher(options, new(net.Dialer).DialContext),
		nodesSynced: options.Informers.Core().V1().Nodes().Informer().HasSynced,
	}, nil
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	defer c.approver.queue.Close()
	if !cache.WaitForCacheSync(ctx.Done(), c.nodesSynced) {
		return
	}

	var running sync.WaitGroup
	running.Go(func() { c.approver.run(ctx) })
	running.Go(func() { c.watcher.run(ctx) })
	running.Wait()
}

// listAPIServers returns the endpoints of the Service default/kubernetes, which each API server enters itself into.
func listAPIServers(ctx context.Context, kube kubernetes.Interface) ([]netip.AddrPort, error) {
	ofAPI := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=kubernetes"}
	list, err := kube.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).List(ctx, ofAPI)
	if err != nil {
		return nil, fmt.Errorf("list the EndpointSlices of default/kubernetes: %w", err)
	}

	var servers []netip.AddrPort
	for _, slice := range list.Items {
		if len(slice.Ports) == 0 || slice.Ports[0].Port == nil {
			continue
		}
		port := uint16(*slice.Ports[0].Port) //nolint:gosec // the API server admits only port numbers
		for _, endpoint := range slice.Endpoints {
			// Kubernetes requires one address, and gives no meaning to further ones.
			if address, err := netip.ParseAddr(endpoint.Addresses[0]); err == nil {
				servers = append(servers, netip.AddrPortFrom(address, port))
			}
		}
	}
	return servers, nil
}
