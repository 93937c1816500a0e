package bench

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	listersv1 "k8s.io/client-go/listers/core/v1"

	"cleat/internal/localkube"
	"cleat/internal/localkube/kubetest"
	"cleat/test/bench/rig"
)

// cluster is an API server of its own for one program. It is watched, since polling would slow it.
type cluster struct {
	kubernetes.Interface
	started    *localkube.Cluster
	kubeconfig string
	nodes      listersv1.NodeLister
	services   listersv1.ServiceLister
}

func newCluster(b *testing.B) *cluster {
	started := kubetest.Start(b)
	watches := informers.NewSharedInformerFactory(started.Client, 0)
	c := &cluster{
		Interface: started.Client, kubeconfig: kubetest.AddUser(b, started, "controller", localkube.ChartRules()).Kubeconfig,
		nodes: watches.Core().V1().Nodes().Lister(), services: watches.Core().V1().Services().Lister(), started: started,
	}
	watches.Start(b.Context().Done())
	watches.WaitForCacheSync(b.Context().Done())
	return c
}

// inParallel calls do for 0 to count-1.
func inParallel(count, workers int, do func(i int) error) {
	var group errgroup.Group
	group.SetLimit(workers)
	for i := range count {
		group.Go(func() error { return do(i) })
	}
	rig.Check(group.Wait())
}

// register adds the Nodes of servers, as their kubelets would. change may be nil.
func (c *cluster) register(servers []item, change func(int, *corev1.Node)) {
	inParallel(len(servers), 8, func(i int) error {
		node := localkube.NewNode(servers[i].Name, servers[i].ID)
		if change != nil {
			change(i, node)
		}
		_, err := c.CoreV1().Nodes().Create(context.Background(), node, metav1.CreateOptions{})
		return err
	})
}

// expose adds Services. annotations may be nil.
func (c *cluster) expose(count, ports int, annotations func(int) map[string]string) {
	inParallel(count, 8, func(i int) error {
		service := &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("web-", i)},
			Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer},
		}
		for port := range int32(ports) {
			service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: fmt.Sprint("p", port), Port: 80 + port})
		}
		if annotations != nil {
			service.Annotations = annotations(i)
		}
		_, err := c.CoreV1().Services(metav1.NamespaceDefault).Create(context.Background(), service, metav1.CreateOptions{})
		return err
	})
}

func (c *cluster) countNodes(match func(*corev1.Node) bool) int {
	nodes := rig.Must(c.nodes.List(labels.Everything()))
	return len(slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return !match(node) }))
}

// published counts the Services that have an address.
func (c *cluster) published() int {
	services := rig.Must(c.services.List(labels.Everything()))
	return len(slices.DeleteFunc(services, func(s *corev1.Service) bool {
		return len(s.Status.LoadBalancer.Ingress) == 0
	}))
}

// dropLeases spares a restarted program the wait for its predecessor's lease.
func (c *cluster) dropLeases() {
	leases := c.CoordinationV1().Leases(metav1.NamespaceSystem)
	rig.Check(leases.DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{}))
}
