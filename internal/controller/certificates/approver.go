package certificates

import (
	"context"
	"errors"
	"fmt"
	"sync"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certinformers "k8s.io/client-go/informers/certificates/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"cleat/internal/controller/reconcile"
	"cleat/internal/inventory"
	"cleat/internal/node"
	"cleat/internal/node/serving"
)

// byNode indexes requests by the Node whose kubelet has made them.
const byNode = "node"

// approver answers the kubelets' requests. Its queue holds the names of Nodes, so that all requests of one kubelet
// share their reads and their back-off.
type approver struct {
	Options
	queue      *reconcile.Queue
	requests   cache.SharedIndexInformer
	nodes      corelisters.NodeLister
	servers    *node.Finder
	interfaces *inventory.Batch[string, map[string]inventory.Interfaces]
	events     reconcile.Recorder

	mu sync.Mutex
	// told holds what each Node with a waiting request was told, by the Node's name.
	told map[string]*reconcile.History
}

func newApprover(ctx context.Context, options Options) (*approver, error) {
	nodes := options.Informers.Core().V1().Nodes()
	onlyServing := func(list *metav1.ListOptions) { list.FieldSelector = serving.Selector }
	a := &approver{
		Options: options,
		queue:   reconcile.NewQueue("certificates"),
		requests: certinformers.NewFilteredCertificateSigningRequestInformer(
			options.Kube, 0, cache.Indexers{byNode: indexByNode}, onlyServing),
		nodes:      nodes.Lister(),
		servers:    node.NewFinder(ctx, options.Cloud, options.Region),
		interfaces: inventory.NewInterfaces(ctx, options.Cloud),
		told:       map[string]*reconcile.History{},
	}

	_, requestsErr := a.requests.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    a.requestChanged,
		UpdateFunc: func(_, after any) { a.requestChanged(after) },
	})
	_, nodesErr := nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(added any) { a.nodeChanged(nil, added) },
		UpdateFunc: a.nodeChanged,
	})
	if err := errors.Join(requestsErr, nodesErr); err != nil {
		a.queue.Close()
		return nil, fmt.Errorf("watch certificate requests and Nodes: %w", err)
	}
	return a, nil
}

func indexByNode(object any) ([]string, error) {
	request, _ := object.(*certv1.CertificateSigningRequest)
	if name, isKubelet := serving.NodeName(request); isKubelet {
		return []string{name}, nil
	}
	return nil, nil
}

func (a *approver) requestChanged(object any) {
	request, _ := object.(*certv1.CertificateSigningRequest)
	if name, isKubelet := serving.NodeName(request); isKubelet && serving.IsPending(request) {
		a.queue.Add(name)
	}
}

// nodeChanged spares a request the back-off if it has come before its Node, or before the Node's provider ID.
func (a *approver) nodeChanged(before, after any) {
	old, _ := before.(*corev1.Node)
	current, _ := after.(*corev1.Node)
	if old == nil || old.Spec.ProviderID != current.Spec.ProviderID {
		a.queue.AddAfresh(current.Name)
	}
}

func (a *approver) run(ctx context.Context) {
	events := reconcile.StartBroadcaster(ctx, a.Kube)
	defer events.Stop()
	a.events = events.Recorder(component)

	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { a.requests.RunWithContext(ctx) })
	if cache.WaitForCacheSync(ctx.Done(), a.requests.HasSynced) {
		a.queue.Run(ctx, a.pass)
	}
}

// waiting returns the requests for which a Node's kubelet may still wait, oldest first.
func (a *approver) waiting(nodeName string) []*certv1.CertificateSigningRequest {
	objects, _ := a.requests.GetIndexer().ByIndex(byNode, nodeName) // fails only for an unknown index
	requests := make([]*certv1.CertificateSigningRequest, len(objects))
	for i, object := range objects {
		requests[i], _ = object.(*certv1.CertificateSigningRequest)
	}
	return serving.Waiting(requests)
}
