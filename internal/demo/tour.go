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
	run   func(*environment, context.Context) error
}

func tour() []step {
	return []step{
		{
			title: "Start a simulated OpenStack, a real Kubernetes API server, the controller and the volume driver.",
			run:   (*environment).start,
		},
		{title: "Nodes join. They need not be named like their servers.", run: (*environment).joinNodes},
		{title: "A Service of type LoadBalancer gets an address.", run: (*environment).exposeWeb},
		{title: "The token expires, and another Node joins.", run: (*environment).expireToken},
		{title: "The credential is rotated, with no restart.", run: (*environment).rotateCredential},
		{title: "A Service is deleted.", run: (*environment).deleteService},
		{title: "An Ingress routes by host and path.", run: (*environment).routeRequests},
		{title: "A volume comes and goes. The tour makes the calls of the CSI sidecars.", run: (*environment).useVolume},
	}
}

func (e *environment) start(ctx context.Context) (err error) {
	e.dir, err = os.MkdirTemp("", "cleat-demo-")
	if err != nil {
		return err
	}
	if err = e.startCloud(); err != nil {
		return err
	}
	if err = e.issueCredential("first"); err != nil {
		return err
	}
	e.sayf("OpenStack is at %s", sim.AuthURL(e.cloudURL))

	e.kube, err = localkube.Start(ctx, e.Kube)
	if err != nil {
		return err
	}

	e.sayf("Kubernetes is at %s", e.kube.Config.Host)
	if err = e.startController(ctx); err != nil {
		return err
	}
	if err = e.startDriver(); err != nil {
		return err
	}

	return e.await(ctx, "both programs to log in", func() (bool, error) {
		return e.logins.Load() >= int64(len(e.programs)), nil
	})
}

func (e *environment) joinNodes(ctx context.Context) error {
	if err := e.join(ctx, "worker-1", "vm-alder", "az1"); err != nil {
		return err
	}
	return e.join(ctx, "worker-2", "vm-birch", "az2")
}

// join boots a server, and registers a Node for it as its kubelet would.
func (e *environment) join(ctx context.Context, name, serverName, zone string) error {
	server := e.cloud.AddServer(sim.ServerSpec{Name: serverName, Zone: zone})
	nodes := e.kube.Client.CoreV1().Nodes()
	node, err := nodes.Create(ctx, localkube.NewNode(name, server.ID), metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("create Node %s: %w", name, err)
	}

	err = e.await(ctx, "Node "+name, func() (bool, error) {
		node, err = nodes.Get(ctx, name, metav1.GetOptions{})
		return err == nil && localkube.Initialised(node), err
	})
	if err != nil {
		return err
	}
	if node.Spec.ProviderID != "openstack:///"+server.ID {
		return fmt.Errorf("the provider ID of Node %s is %s, but its server is %s", name, node.Spec.ProviderID, server.ID)
	}

	e.sayf("%s is server %s: %s, %s, zone %s", name, server.Name, localkube.Address(node, corev1.NodeInternalIP),
		node.Labels[corev1.LabelInstanceTypeStable], node.Labels[corev1.LabelTopologyZone])
	return nil
}

func (e *environment) exposeWeb(ctx context.Context) error { return e.expose(ctx, "web") }

// expose creates a Service, and waits for its address.
func (e *environment) expose(ctx context.Context, name string) error {
	services := e.kube.Client.CoreV1().Services(metav1.NamespaceDefault)
	service, err := services.Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 80}}},
	}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("create Service %s: %w", name, err)
	}

	err = e.await(ctx, "the address of Service "+name, func() (bool, error) {
		service, err = services.Get(ctx, name, metav1.GetOptions{})
		return err == nil && len(service.Status.LoadBalancer.Ingress) > 0, err
	})
	if err == nil {
		err = e.awaitMembers(ctx, name)
	}
	if err != nil {
		return err
	}

	e.sayf("%s has floating IP %s, on a load balancer with %d members",
		name, service.Status.LoadBalancer.Ingress[0].IP, e.members(name))
	return nil
}

// members counts the members of a Service's load balancer.
func (e *environment) members(service string) int {
	for _, loadBalancer := range e.cloud.LoadBalancers() {
		if loadBalancer.Name == "kube_service_demo_default_"+service && len(loadBalancer.Pools) > 0 {
			return len(loadBalancer.Pools[0].Members)
		}
	}
	return 0
}

func (e *environment) awaitMembers(ctx context.Context, service string) error {
	return e.await(ctx, "every Node to be a member of "+service, func() (bool, error) {
		return e.members(service) == len(e.cloud.Servers()), nil
	})
}

func (e *environment) expireToken(ctx context.Context) error {
	before := e.logins.Load()
	e.cloud.ExpireTokens()
	if err := e.join(ctx, "worker-3", "vm-cedar", "az3"); err != nil {
		return err
	}
	if err := e.awaitMembers(ctx, "web"); err != nil {
		return err
	}
	e.sayf("web now has %d members; logins needed: %d", e.members("web"), e.logins.Load()-before)
	return nil
}

func (e *environment) rotateCredential(ctx context.Context) error {
	old := e.credential
	if err := e.issueCredential("second"); err != nil {
		return err
	}

	err := e.await(ctx, "both programs to take up the new credential", func() (bool, error) {
		return strings.Count(e.logs(), "Switched to the changed cloud credential") == len(e.programs), nil
	})
	if err != nil {
		return err
	}

	e.cloud.DeleteApplicationCredential(old.ID)
	e.sayf("both programs took up the new cloud.conf; the old credential is deleted")
	return e.expose(ctx, "api")
}

func (e *environment) deleteService(ctx context.Context) error {
	services := e.kube.Client.CoreV1().Services(metav1.NamespaceDefault)
	if err := services.Delete(ctx, "api", metav1.DeleteOptions{}); err != nil {
		return fmt.Errorf("delete Service api: %w", err)
	}

	err := e.await(ctx, "Service api to go", func() (bool, error) {
		_, err := services.Get(ctx, "api", metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return true, nil
		}
		return false, err
	})
	if err != nil {
		return err
	}
	if len(e.cloud.LoadBalancers()) != 1 || len(e.cloud.FloatingIPs()) != 1 || e.members("web") == 0 {
		return errors.New("the cloud should now hold the load balancer and floating IP of web, and no others")
	}
	e.sayf("the load balancer and floating IP of api are gone; those of web remain")
	return nil
}
