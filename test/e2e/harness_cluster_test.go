//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"cleat/internal/localkube"
	"cleat/internal/localkube/kubetest"
)

// cluster is a Kubernetes API server, seen as its administrator.
type cluster struct {
	kubernetes.Interface
	t *testing.T
	// kubeconfig is the controller's.
	kubeconfig string
	admin      localkube.User
	started    *localkube.Cluster
}

// newCluster starts an API server for this test alone. The controller gets only the rights that the
// Helm chart of cloud-provider-openstack gives, and any that the test adds.
func newCluster(t *testing.T, moreRights ...rbacv1.PolicyRule) *cluster {
	t.Helper()
	started := kubetest.Start(t)
	rights := append(localkube.ChartRules(), moreRights...)
	account := kubetest.AddUser(t, started, "openstack-cloud-controller-manager", rights)
	c := &cluster{Interface: started.Client, t: t, kubeconfig: account.Kubeconfig, admin: started.User, started: started}
	t.Cleanup(c.showEventsOnFailure)
	return c
}

func (c *cluster) showEventsOnFailure() {
	if !c.t.Failed() {
		return
	}
	for _, e := range must(c.CoreV1().Events("").List(context.Background(), metav1.ListOptions{}))(c.t).Items {
		c.t.Logf("Event on %s %s: %s: %s", e.InvolvedObject.Kind, e.InvolvedObject.Name, e.Reason, e.Message)
	}
}

// join registers a Node as the server's kubelet would, and waits until it is initialised.
func (c *cluster) join(name string, s server) *corev1.Node {
	c.t.Helper()
	c.addNode(localkube.NewNode(name, s.id))
	return c.awaitInitialised(name)
}

func (c *cluster) addNode(node *corev1.Node) {
	c.t.Helper()
	must(c.CoreV1().Nodes().Create(c.t.Context(), node, metav1.CreateOptions{}))(c.t)
}

func (c *cluster) awaitInitialised(name string) (node *corev1.Node) {
	c.t.Helper()
	kubetest.Eventually(c.t, "Node "+name+" to be initialised", func(ctx context.Context) (err error) {
		node, err = c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err == nil && !localkube.Initialised(node) {
			return fmt.Errorf("it has provider ID %q, taints %v and addresses %v",
				node.Spec.ProviderID, node.Spec.Taints, node.Status.Addresses)
		}
		return err
	})
	return node
}

// newService is a LoadBalancer Service in the namespace default, with TCP port 80.
func newService(name string) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault},
		Spec: corev1.ServiceSpec{
			Type:  corev1.ServiceTypeLoadBalancer,
			Ports: []corev1.ServicePort{{Name: "http", Port: 80}},
		},
	}
}

// expose creates a Service, and returns it once it has an address.
func (c *cluster) expose(service *corev1.Service) (current *corev1.Service) {
	c.t.Helper()
	services := c.CoreV1().Services(service.Namespace)
	must(services.Create(c.t.Context(), service, metav1.CreateOptions{}))(c.t)
	kubetest.Eventually(c.t, "the address of Service "+service.Name, func(ctx context.Context) (err error) {
		current, err = services.Get(ctx, service.Name, metav1.GetOptions{})
		if err == nil && len(current.Status.LoadBalancer.Ingress) == 0 {
			return fmt.Errorf("its status is %+v", current.Status)
		}
		return err
	})
	return current
}

// deleteService returns once the controller has let the Service go.
func (c *cluster) deleteService(service *corev1.Service) {
	c.t.Helper()
	services := c.CoreV1().Services(service.Namespace)
	if err := services.Delete(c.t.Context(), service.Name, metav1.DeleteOptions{}); err != nil {
		c.t.Fatal(err)
	}
	kubetest.Eventually(c.t, "Service "+service.Name+" to go", func(ctx context.Context) error {
		_, err := services.Get(ctx, service.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Join(errors.New("it is still there"), err)
	})
}
