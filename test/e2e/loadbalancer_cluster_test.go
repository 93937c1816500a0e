//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"cleat/internal/localkube"
)

// Spelled out, and not taken from cleat's code: users' manifests hold these words.
const (
	annotationPrefix   = "loadbalancer.openstack.org/"
	idAnnotation       = annotationPrefix + "load-balancer-id"
	internalAnnotation = "service.beta.kubernetes.io/openstack-internal-load-balancer"
)

// annotate takes pairs of a key, without annotationPrefix, and its value.
func annotate(service *corev1.Service, pairs ...string) *corev1.Service {
	for pair := range slices.Chunk(pairs, 2) {
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, annotationPrefix+pair[0], pair[1])
	}
	return service
}

// routedNode is a new Node that is named after its server and has a pod range, unless that is empty.
func routedNode(s server, podRange string) *corev1.Node {
	node := localkube.NewNode(s.name, s.id)
	node.Spec.PodCIDR = podRange
	return node
}

// initialisedNode is routedNode after a node controller's work.
func initialisedNode(s server, podRange string) *corev1.Node {
	node := routedNode(s, podRange)
	node.Spec.Taints, node.Spec.ProviderID = nil, "openstack:///"+s.id
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: s.address}}
	return node
}

func (c *cluster) services() []corev1.Service {
	c.t.Helper()
	all := must(c.CoreV1().Services(metav1.NamespaceDefault).List(c.t.Context(), metav1.ListOptions{}))(c.t).Items
	return slices.DeleteFunc(all, func(s corev1.Service) bool { return s.Spec.Type != corev1.ServiceTypeLoadBalancer })
}

func (c *cluster) service(name string) *corev1.Service {
	c.t.Helper()
	return must(c.CoreV1().Services(metav1.NamespaceDefault).Get(c.t.Context(), name, metav1.GetOptions{}))(c.t)
}

func (c *cluster) addService(service *corev1.Service) *corev1.Service {
	c.t.Helper()
	return must(c.CoreV1().Services(metav1.NamespaceDefault).Create(c.t.Context(), service, metav1.CreateOptions{}))(c.t)
}

func (c *cluster) editService(name string, edit func(*corev1.Service)) (edited *corev1.Service) {
	c.t.Helper()
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() (err error) {
		service := c.service(name)
		edit(service)
		edited, err = c.CoreV1().Services(service.Namespace).Update(c.t.Context(), service, metav1.UpdateOptions{})
		return err
	})
	return must(edited, err)(c.t)
}

// addressesOf returns the IP addresses in a Service's status.
func (c *cluster) addressesOf(name string) []string {
	c.t.Helper()
	var addresses []string
	for _, ingress := range c.service(name).Status.LoadBalancer.Ingress {
		addresses = append(addresses, ingress.IP)
	}
	return addresses
}

func (c *cluster) awaitPublished(name string) *corev1.Service {
	c.t.Helper()
	awaitOctavia(c.t, "the address of Service "+name, func(context.Context) error {
		if len(c.addressesOf(name)) == 0 {
			return errors.New("it has none")
		}
		return nil
	})
	return c.service(name)
}

// removeServices returns once the controller has let them all go.
func (c *cluster) removeServices(names ...string) {
	c.t.Helper()
	services := c.CoreV1().Services(metav1.NamespaceDefault)
	for _, name := range names {
		if err := services.Delete(c.t.Context(), name, metav1.DeleteOptions{}); err != nil {
			c.t.Fatal(err)
		}
	}
	for _, name := range names {
		awaitOctavia(c.t, "Service "+name+" to go", func(ctx context.Context) error {
			if _, err := services.Get(ctx, name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
				return errors.Join(errors.New("it is still there"), err)
			}
			return nil
		})
	}
}

// eventsOn returns the Events of an object as "Reason: message".
func (c *cluster) eventsOn(name string) []string {
	c.t.Helper()
	var found []string
	options := metav1.ListOptions{FieldSelector: "involvedObject.name=" + name}
	for _, event := range must(c.CoreV1().Events(metav1.NamespaceDefault).List(c.t.Context(), options))(c.t).Items {
		found = append(found, event.Reason+": "+event.Message)
	}
	return found
}

// awaitEventOn waits for an Event whose reason and message hold all the words between them.
func (c *cluster) awaitEventOn(name string, words ...string) {
	c.t.Helper()
	awaitOctavia(c.t, fmt.Sprintf("an Event on %s with %q", name, words), func(context.Context) error {
		events := c.eventsOn(name)
		for _, event := range events {
			if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(event, word) }) {
				return nil
			}
		}
		return fmt.Errorf("there are only %q", events)
	})
}

func (c *cluster) forgetEvents() {
	c.t.Helper()
	events := c.CoreV1().Events(metav1.NamespaceDefault)
	if err := events.DeleteCollection(c.t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
		c.t.Fatal(err)
	}
}
