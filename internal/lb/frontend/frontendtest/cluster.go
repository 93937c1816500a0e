// Package frontendtest holds a cluster in memory, and makes the objects that tests of the front ends put into it.
package frontendtest

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/model"
)

// Cluster is a frontend.Cluster. Its zero value is empty and ready for use.
type Cluster struct {
	// SecretErrors holds, by namespace, why Secrets cannot be read there.
	SecretErrors map[string]error

	objects   []metav1.Object
	nodes     []model.Node
	nodePorts int32
}

// NewCluster returns a Cluster with the objects.
func NewCluster(objects ...any) *Cluster {
	cluster := &Cluster{}
	cluster.Add(objects...)
	return cluster
}

// Add takes model.Nodes, and pointers to Services, EndpointSlices, Secrets, Namespaces and Parameters.
// An object replaces the one of its kind and name.
func (c *Cluster) Add(objects ...any) {
	for _, object := range objects {
		switch object := object.(type) {
		case model.Node:
			c.nodes = append(c.nodes, object)
		case metav1.Object:
			c.Remove(object)
			c.objects = append(c.objects, object)
		default:
			panic(fmt.Sprintf("a Cluster cannot hold a %T", object))
		}
	}
}

// Remove drops the object of that kind and name.
func (c *Cluster) Remove(object metav1.Object) {
	c.objects = slices.DeleteFunc(c.objects, func(other metav1.Object) bool {
		return nameOf(other) == nameOf(object) && fmt.Sprintf("%T", other) == fmt.Sprintf("%T", object)
	})
}

// Allocate creates the missing NodePortServices of a request, and gives them node ports as the API server would.
func (c *Cluster) Allocate(request frontend.Request) {
	for _, service := range request.NodePortServices {
		if c.Service(nameOf(service)) != nil {
			continue
		}
		c.nodePorts++
		created := service.DeepCopy()
		created.Spec.Ports[0].NodePort = 32000 + c.nodePorts
		c.Add(created)
	}
}

func (c *Cluster) Service(name types.NamespacedName) *corev1.Service {
	return find[*corev1.Service](c, name)
}

func (c *Cluster) EndpointSlices(service types.NamespacedName) []*discoveryv1.EndpointSlice {
	var found []*discoveryv1.EndpointSlice
	for _, object := range c.objects {
		slice, ok := object.(*discoveryv1.EndpointSlice)
		if ok && slice.Namespace == service.Namespace && slice.Labels[discoveryv1.LabelServiceName] == service.Name {
			found = append(found, slice)
		}
	}
	return found
}

func (c *Cluster) Secret(name types.NamespacedName) (*corev1.Secret, error) {
	if err := c.SecretErrors[name.Namespace]; err != nil {
		return nil, err
	}
	return find[*corev1.Secret](c, name), nil
}

func (c *Cluster) Parameters(name types.NamespacedName) *frontend.Parameters {
	return find[*frontend.Parameters](c, name)
}

func (c *Cluster) Namespace(name string) *corev1.Namespace {
	return find[*corev1.Namespace](c, types.NamespacedName{Name: name})
}

func (c *Cluster) Nodes() []model.Node { return c.nodes }

func find[T metav1.Object](c *Cluster, name types.NamespacedName) T {
	for _, object := range c.objects {
		if typed, ok := object.(T); ok && nameOf(object) == name {
			return typed
		}
	}
	var none T
	return none
}

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}
