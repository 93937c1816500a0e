package certificates

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"

	"cleat/internal/expiry"
	"cleat/internal/expiry/apicert"
)

// expiryWatcher publishes when the certificate of each API server expires, as a metric and on the server's Node.
type expiryWatcher struct {
	Options
	dial   apicert.DialFunc
	nodes  corelisters.NodeLister
	metric *prometheus.GaugeVec
	// exported are the servers that the metric has a series for.
	exported map[netip.Addr]bool
}

func newExpiryWatcher(options Options, dial apicert.DialFunc) *expiryWatcher {
	return &expiryWatcher{
		Options: options,
		dial:    dial,
		nodes:   options.Informers.Core().V1().Nodes().Lister(),
		metric: promauto.With(options.Registry).NewGaugeVec(prometheus.GaugeOpts{
			Name: "cleat_api_certificate_expiration_timestamp_seconds",
			Help: "When the certificate that a Kubernetes API server shows expires.",
		}, []string{"server"}),
		exported: map[netip.Addr]bool{},
	}
}

func (w *expiryWatcher) run(ctx context.Context) {
	ticks := time.Tick(expiryPeriod)
	for {
		err := w.look(ctx)
		if err != nil && ctx.Err() == nil {
			w.Log.Warn("The expiry of an API server's certificate is not up to date", "err", err)
		}

		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

// look reads every API server's certificate once. What is known of a server that does not answer stays as it is.
func (w *expiryWatcher) look(ctx context.Context) error {
	servers, err := listAPIServers(ctx, w.Kube)
	if err != nil {
		return err
	}
	nodes, err := w.nodes.List(labels.Everything())
	if err != nil {
		return fmt.Errorf("list Nodes: %w", err)
	}

	var failures []error
	for _, server := range servers {
		if err := w.lookAt(ctx, server, nodesAt(server.Addr(), nodes)); err != nil {
			failures = append(failures, fmt.Errorf("API server %s: %w", server, err))
		}
	}
	w.dropDeparted(servers, nodes)
	return errors.Join(failures...)
}

func (w *expiryWatcher) lookAt(ctx context.Context, server netip.AddrPort, itsNodes []*corev1.Node) error {
	certificate, err := apicert.At(ctx, w.Config, w.dial, server)
	if err != nil {
		return err
	}
	w.metric.WithLabelValues(server.Addr().String()).Set(float64(certificate.NotAfter.Unix()))
	w.exported[server.Addr()] = true

	for _, node := range itsNodes {
		if err := w.annotate(ctx, node, expiry.Format(certificate.NotAfter)); err != nil {
			return err
		}
	}
	return nil
}

func (w *expiryWatcher) annotate(ctx context.Context, node *corev1.Node, expires string) error {
	if node.Annotations[expiry.Annotation] == expires {
		return nil
	}
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, expiry.Annotation, expires)
	_, err := w.Kube.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil {
		return fmt.Errorf("annotate Node %s: %w", node.Name, err)
	}
	w.Log.Info("Noted when an API server's certificate expires", "node", node.Name, "expires", expires)
	return nil
}

// dropDeparted removes the series of the servers that have left the cluster. One whose certificates have expired drops
// out of the EndpointSlices too, and its alert must not end with that, so a series lasts as long as the server's Node.
func (w *expiryWatcher) dropDeparted(servers []netip.AddrPort, nodes []*corev1.Node) {
	isAnnotated := func(node *corev1.Node) bool { return node.Annotations[expiry.Annotation] != "" }
	for address := range w.exported {
		isListed := slices.ContainsFunc(servers, func(server netip.AddrPort) bool { return server.Addr() == address })
		if !isListed && !slices.ContainsFunc(nodesAt(address, nodes), isAnnotated) {
			w.metric.DeleteLabelValues(address.String())
			delete(w.exported, address)
		}
	}
}

func nodesAt(address netip.Addr, nodes []*corev1.Node) []*corev1.Node {
	isIt := func(entry corev1.NodeAddress) bool { return entry.Address == address.String() }
	var found []*corev1.Node
	for _, node := range nodes {
		if slices.ContainsFunc(node.Status.Addresses, isIt) {
			found = append(found, node)
		}
	}
	return found
}
