package routed

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"cleat/internal/config"
	"cleat/internal/fault"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/model"
	lbservice "cleat/internal/lb/service"
)

// ErrSecretsNotRead is the answer for every Secret where only the owners and their addresses are of interest.
var ErrSecretsNotRead = errors.New("the content of Secrets was not asked for")

// Options are the controller's settings, and say what is read.
type Options struct {
	Config      *config.Config
	ClusterName string
	Responder   types.NamespacedName

	Gateways  bool
	Ingresses bool
	// ReadSecrets has each build get the Secrets that it refers to, under the context of List.
	ReadSecrets bool
	// SecretNamespaces is empty for all.
	SecretNamespaces []string
	// Nodes, unless nil, stand in for those of the cluster.
	Nodes []model.Node
}

// Resources returns all that are needed for the kinds that are turned on.
func (o Options) Resources() []Resource {
	var resources []Resource
	if o.Gateways {
		resources = append(resources, GatewayResources()...)
	}
	if o.Ingresses {
		resources = append(resources, IngressResources()...)
	}
	if len(resources) > 0 {
		resources = append(resources, ParametersResource())
	}
	return resources
}

// Environment returns that of builds which look into cluster.
func (o Options) Environment(cluster frontend.Cluster) frontend.Environment {
	return frontend.Environment{Cluster: cluster, Config: o.Config, ClusterName: o.ClusterName, Responder: o.Responder}
}

// CheckSecret refuses a Secret outside SecretNamespaces.
func (o Options) CheckSecret(name types.NamespacedName) error {
	if len(o.SecretNamespaces) == 0 || slices.Contains(o.SecretNamespaces, name.Namespace) {
		return nil
	}
	return fault.Errorf("the controller does not read the Secrets of namespace %s", name.Namespace).
		WithFix("add that namespace to --secret-namespaces")
}

// List reads the cluster once. A resource that is not installed has no objects; one that may not be read is an error.
// Services, Nodes and the like are read only if there is an owner.
func List(ctx context.Context, kube kubernetes.Interface, dyn dynamic.Interface, options Options) (*Snapshot, error) {
	cluster := &listedCluster{
		parameters: map[types.NamespacedName]*frontend.Parameters{},
		nodes:      options.Nodes,
		secret: func(name types.NamespacedName) (*corev1.Secret, error) {
			return getSecret(ctx, kube, options, name)
		},
	}
	s := &Snapshot{Env: options.Environment(cluster), KnowsGateways: options.Gateways, KnowsIngresses: options.Ingresses}

	for _, resource := range options.Resources() {
		objects, err := listObjects(ctx, dyn, resource)
		if err != nil {
			return nil, err
		}
		for _, object := range objects {
			s.Add(object)
			if parameters, ok := object.(*frontend.Parameters); ok {
				cluster.parameters[NameOf(parameters)] = parameters
			}
		}
	}
	if len(s.Owners()) == 0 {
		return s, nil
	}

	if err := cluster.listBackends(ctx, kube); err != nil {
		return nil, err
	}
	if len(s.Gateways.Gateways) > 0 {
		if err := cluster.listNamespaces(ctx, kube); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func listObjects(ctx context.Context, client dynamic.Interface, resource Resource) ([]metav1.Object, error) {
	list, _, err := resource.List(ctx, client, metav1.ListOptions{})
	if errors.Is(err, ErrNotInstalled) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}

	objects := make([]metav1.Object, len(list.Items))
	for i := range list.Items {
		objects[i], err = resource.Decode(&list.Items[i])
		if err != nil {
			return nil, err
		}
	}
	return objects, nil
}

func getSecret(
	ctx context.Context, kube kubernetes.Interface, options Options, name types.NamespacedName,
) (*corev1.Secret, error) {
	if !options.ReadSecrets {
		return nil, ErrSecretsNotRead
	}
	if err := options.CheckSecret(name); err != nil {
		return nil, err
	}

	secret, err := kube.CoreV1().Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read Secret %s: %w", name, err)
	}
	return secret, nil
}

// ServiceOf returns the Service that an EndpointSlice belongs to.
func ServiceOf(slice *discoveryv1.EndpointSlice) types.NamespacedName {
	return types.NamespacedName{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
}

// listedCluster is the frontend.Cluster of List.
type listedCluster struct {
	services   map[types.NamespacedName]*corev1.Service
	slices     map[types.NamespacedName][]*discoveryv1.EndpointSlice
	parameters map[types.NamespacedName]*frontend.Parameters
	namespaces map[string]*corev1.Namespace
	nodes      []model.Node
	secret     func(types.NamespacedName) (*corev1.Secret, error)
}

func (c *listedCluster) listBackends(ctx context.Context, kube kubernetes.Interface) error {
	services, err := kube.CoreV1().Services(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list Services: %w", err)
	}
	c.services = map[types.NamespacedName]*corev1.Service{}
	for _, service := range services.Items {
		c.services[NameOf(&service)] = &service
	}

	endpointSlices, err := kube.DiscoveryV1().EndpointSlices(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list EndpointSlices: %w", err)
	}
	c.slices = map[types.NamespacedName][]*discoveryv1.EndpointSlice{}
	for _, slice := range endpointSlices.Items {
		c.slices[ServiceOf(&slice)] = append(c.slices[ServiceOf(&slice)], &slice)
	}

	if c.nodes != nil {
		return nil
	}
	list, err := kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list Nodes: %w", err)
	}
	for _, node := range list.Items {
		c.nodes = append(c.nodes, lbservice.NewNode(&node))
	}
	return nil
}

func (c *listedCluster) listNamespaces(ctx context.Context, kube kubernetes.Interface) error {
	list, err := kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list namespaces: %w", err)
	}
	c.namespaces = map[string]*corev1.Namespace{}
	for _, namespace := range list.Items {
		c.namespaces[namespace.Name] = &namespace
	}
	return nil
}

func (c *listedCluster) Service(name types.NamespacedName) *corev1.Service { return c.services[name] }

func (c *listedCluster) EndpointSlices(service types.NamespacedName) []*discoveryv1.EndpointSlice {
	return c.slices[service]
}

func (c *listedCluster) Secret(name types.NamespacedName) (*corev1.Secret, error) {
	return c.secret(name)
}

func (c *listedCluster) Parameters(name types.NamespacedName) *frontend.Parameters {
	return c.parameters[name]
}

func (c *listedCluster) Namespace(name string) *corev1.Namespace { return c.namespaces[name] }

func (c *listedCluster) Nodes() []model.Node { return c.nodes }
