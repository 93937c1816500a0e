package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/localkube"
	"cleat/internal/sim"
)

type step struct {
	title string
	run   func(*stage, context.Context) error
}

func tour() []step {
	return []step{
		{"Start a simulated OpenStack, a real Kubernetes API server, the controller and the volume driver.", (*stage).start},
		{"Nodes join. They need not be named like their servers.", (*stage).joinNodes},
		{"A Service of type LoadBalancer gets an address.", func(s *stage, ctx context.Context) error { return s.expose(ctx, "web") }},
		{"The token expires, and another Node joins.", (*stage).expireToken},
		{"The credential is rotated, with no restart.", (*stage).rotateCredential},
		{"A Service is deleted.", (*stage).deleteService},
		{"A volume comes and goes. The tour makes the calls of the CSI sidecars.", (*stage).useVolume},
	}
}

func (s *stage) start(ctx context.Context) (err error) {
	if s.dir, err = os.MkdirTemp("", "cleat-demo-"); err != nil {
		return err
	}
	if err = s.startCloud(); err != nil {
		return err
	}
	if err = s.issueCredential("first"); err != nil {
		return err
	}
	s.sayf("OpenStack is at %s", sim.AuthURL(s.cloudURL))
	if s.kube, err = localkube.Start(ctx, s.Kube); err != nil {
		return err
	}
	s.sayf("Kubernetes is at %s", s.kube.Config.Host)
	if err = s.startController(ctx); err != nil {
		return err
	}
	if err = s.startDriver(); err != nil {
		return err
	}
	return s.await(ctx, "both programs to log in", func() (bool, error) { return s.logins.Load() >= int64(len(s.programs)), nil })
}

func (s *stage) joinNodes(ctx context.Context) error {
	if err := s.join(ctx, "worker-1", "vm-alder", "az1"); err != nil {
		return err
	}
	return s.join(ctx, "worker-2", "vm-birch", "az2")
}

// join boots a server, and registers a Node for it as its kubelet would.
func (s *stage) join(ctx context.Context, name, serverName, zone string) error {
	server := s.cloud.AddServer(sim.ServerSpec{Name: serverName, Zone: zone})
	nodes := s.kube.Client.CoreV1().Nodes()
	node, err := nodes.Create(ctx, localkube.NewNode(name, server.ID), metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("create Node %s: %w", name, err)
	}
	err = s.await(ctx, "Node "+name, func() (bool, error) {
		node, err = nodes.Get(ctx, name, metav1.GetOptions{})
		return err == nil && localkube.Initialised(node), err
	})
	if err != nil {
		return err
	}
	if node.Spec.ProviderID != "openstack:///"+server.ID {
		return fmt.Errorf("the provider ID of Node %s is %s, but its server is %s", name, node.Spec.ProviderID, server.ID)
	}
	s.sayf("%s is server %s: %s, %s, zone %s", name, server.Name, localkube.Address(node, corev1.NodeInternalIP),
		node.Labels[corev1.LabelInstanceTypeStable], node.Labels[corev1.LabelTopologyZone])
	return nil
}

// expose creates a Service, and waits for its address.
func (s *stage) expose(ctx context.Context, name string) error {
	services := s.kube.Client.CoreV1().Services(metav1.NamespaceDefault)
	service, err := services.Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 80}}},
	}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("create Service %s: %w", name, err)
	}
	err = s.await(ctx, "the address of Service "+name, func() (bool, error) {
		service, err = services.Get(ctx, name, metav1.GetOptions{})
		return err == nil && len(service.Status.LoadBalancer.Ingress) > 0, err
	})
	if err == nil {
		err = s.awaitMembers(ctx, name)
	}
	if err != nil {
		return err
	}
	s.sayf("%s has floating IP %s, on a load balancer with %d members", name, service.Status.LoadBalancer.Ingress[0].IP, s.members(name))
	return nil
}

// members counts those of a Service's load balancer.
func (s *stage) members(service string) int {
	for _, loadBalancer := range s.cloud.LoadBalancers() {
		if loadBalancer.Name == "kube_service_demo_default_"+service && len(loadBalancer.Pools) > 0 {
			return len(loadBalancer.Pools[0].Members)
		}
	}
	return 0
}

func (s *stage) awaitMembers(ctx context.Context, service string) error {
	return s.await(ctx, "every Node to be a member of "+service, func() (bool, error) {
		return s.members(service) == len(s.cloud.Servers()), nil
	})
}

func (s *stage) expireToken(ctx context.Context) error {
	before := s.logins.Load()
	s.cloud.ExpireTokens()
	if err := s.join(ctx, "worker-3", "vm-cedar", "az3"); err != nil {
		return err
	}
	if err := s.awaitMembers(ctx, "web"); err != nil {
		return err
	}
	s.sayf("web now has %d members; logins needed: %d", s.members("web"), s.logins.Load()-before)
	return nil
}

func (s *stage) rotateCredential(ctx context.Context) error {
	old := s.credential
	if err := s.issueCredential("second"); err != nil {
		return err
	}
	err := s.await(ctx, "both programs to take up the new credential", func() (bool, error) {
		return strings.Count(s.logs(), "Switched to the changed cloud credential") == len(s.programs), nil
	})
	if err != nil {
		return err
	}
	s.cloud.DeleteApplicationCredential(old.ID)
	s.sayf("both programs took up the new cloud.conf; the old credential is deleted")
	return s.expose(ctx, "api")
}

func (s *stage) deleteService(ctx context.Context) error {
	services := s.kube.Client.CoreV1().Services(metav1.NamespaceDefault)
	if err := services.Delete(ctx, "api", metav1.DeleteOptions{}); err != nil {
		return fmt.Errorf("delete Service api: %w", err)
	}
	err := s.await(ctx, "Service api to go", func() (bool, error) {
		_, err := services.Get(ctx, "api", metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return true, nil
		}
		return false, err
	})
	if err != nil {
		return err
	}
	if len(s.cloud.LoadBalancers()) != 1 || len(s.cloud.FloatingIPs()) != 1 || s.members("web") == 0 {
		return errors.New("the cloud should now hold the load balancer and floating IP of web, and no others")
	}
	s.sayf("the load balancer and floating IP of api are gone; those of web remain")
	return nil
}
