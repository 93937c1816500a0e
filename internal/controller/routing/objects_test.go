package routing

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/yaml"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/frontend/frontendtest"
)

func groupVersionOf(kind string) schema.GroupVersion {
	group := ""
	switch {
	case strings.HasPrefix(kind, "Gateway") || strings.HasSuffix(kind, "Route"):
		group = gatewayv1.GroupName
	case strings.HasPrefix(kind, "Ingress"):
		group = "networking.k8s.io"
	case strings.HasPrefix(kind, "Role"):
		group = rbacv1.GroupName
	case kind == "EndpointSlice":
		group = "discovery.k8s.io"
	case kind == frontend.ParametersKind:
		group = frontend.Group
	}
	return schema.GroupVersion{Group: group, Version: "v1"}
}

func (r *rig) client(kind string) dynamic.ResourceInterface {
	resource, _ := meta.UnsafeGuessKindToResource(groupVersionOf(kind).WithKind(kind))
	switch kind {
	case "Gateway":
		resource.Resource = "gateways"
	case frontend.ParametersKind:
		resource.Resource = frontend.ParametersResource
	case "Namespace", "Node", "GatewayClass", "IngressClass":
		return r.dynamic.Resource(resource)
	}
	return r.dynamic.Resource(resource).Namespace(r.namespace)
}

func (r *rig) toJSON(format string, args ...any) []byte {
	r.Helper()
	text, err := yaml.YAMLToJSON([]byte("{" + strings.ReplaceAll(fmt.Sprintf(format, args...), "\t", " ") + "}"))
	r.check(err)
	return text
}

// create makes an object from its fields in YAML's flow style.
func (r *rig) create(kind, name, format string, args ...any) {
	r.Helper()
	object := &unstructured.Unstructured{}
	r.check(yaml.Unmarshal(r.toJSON(format, args...), &object.Object))
	object.SetGroupVersionKind(groupVersionOf(kind).WithKind(kind))
	object.SetName(name)
	_, err := r.client(kind).Create(r.Context(), object, metav1.CreateOptions{})
	r.check(err)
}

// patch writes to the status if the fields begin with it.
func (r *rig) patch(kind, name, format string, args ...any) {
	r.Helper()
	var subresource []string
	if strings.HasPrefix(format, "status:") {
		subresource = []string{statusSubresource}
	}
	_, err := r.client(kind).Patch(
		r.Context(), name, types.MergePatchType, r.toJSON(format, args...), metav1.PatchOptions{}, subresource...)
	r.check(err)
}

func (r *rig) remove(kind, name string) {
	r.Helper()
	r.check(r.client(kind).Delete(r.Context(), name, metav1.DeleteOptions{}))
}

func (r *rig) awaitGone(kind, name string) {
	r.Helper()
	r.await(kind+" "+name+" to go", func() error {
		_, err := r.client(kind).Get(r.Context(), name, metav1.GetOptions{})
		return expect(apierrors.IsNotFound(err), "it is there (%v)", err)
	})
}

// awaitObject returns an object once it passes a check, which may be nil.
func awaitObject[T any](r *rig, kind, name string, check func(*T) error) *T {
	r.Helper()
	var object *T
	r.await(kind+" "+name, func() error {
		raw, err := r.client(kind).Get(r.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		object = new(T)
		r.check(runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, object))
		if check == nil {
			return nil
		}
		return check(object)
	})
	return object
}

func (r *rig) awaitEvent(name, reason, part string) {
	r.Helper()
	r.await("the Event "+reason+" of "+name, func() error {
		list, err := r.cluster.Client.CoreV1().Events(r.namespace).List(r.Context(), metav1.ListOptions{})
		r.check(err)
		var seen []string
		for _, event := range list.Items {
			if event.InvolvedObject.Name == name && event.Reason == reason && strings.Contains(event.Message, part) {
				return nil
			}
			seen = append(seen, event.Reason+": "+event.Message)
		}
		return fmt.Errorf("there are %q", seen)
	})
}

func (r *rig) addBackend(names ...string) {
	for _, name := range names {
		r.create("Service", name, `spec: {selector: {app: %s}, ports: [{name: main, port: 80, targetPort: 8080}]}`, name)
	}
}

func (r *rig) allowSecrets() {
	r.create("Role", "secrets", `rules: [{apiGroups: [""], resources: [secrets], verbs: [list, watch]}]`)
	r.create("RoleBinding", "secrets", `roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: secrets},
		subjects: [{kind: ServiceAccount, namespace: kube-system, name: controller}]`)
}

// issue writes a new certificate for a host into an Opaque Secret.
func (r *rig) issue(name, host string) *corev1.Secret {
	r.Helper()
	secret := frontendtest.TLSSecret(r, r.namespace, name, host)
	secret.Type = corev1.SecretTypeOpaque
	secrets := r.cluster.Client.CoreV1().Secrets(r.namespace)
	_, err := secrets.Create(r.Context(), secret, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = secrets.Update(r.Context(), secret, metav1.UpdateOptions{})
	}
	r.check(err)
	return secret
}

// nodePortServices returns cleat's, by the names of their backends.
func (r *rig) nodePortServices() map[string]corev1.Service {
	list, err := r.cluster.Client.CoreV1().Services(r.namespace).
		List(r.Context(), metav1.ListOptions{LabelSelector: frontend.NodePortLabel})
	r.check(err)
	found := map[string]corev1.Service{}
	for _, service := range list.Items {
		found[service.Labels[frontend.NodePortLabel]] = service
	}
	return found
}

// loadBalancerOf waits for the one that an owner's annotation names.
func (r *rig) loadBalancerOf(kind, name string) string {
	r.Helper()
	object := awaitObject(r, kind, name, func(o *metav1.PartialObjectMetadata) error {
		return expect(o.Annotations[frontend.RecordAnnotation] != "", "it has no record")
	})
	_, id, _ := strings.Cut(object.Annotations[frontend.RecordAnnotation], "/")
	return id
}

// reaches checks that a request to port 80 goes to a backend's node port on both Nodes.
func (r *rig) reaches(loadBalancerID, host, path, backend string) error {
	service, exists := r.nodePortServices()[backend]
	if !exists {
		return errors.New(backend + " has no node port")
	}
	var want []string
	for _, server := range r.Servers() {
		want = append(want, fmt.Sprintf("%s:%d", server.FixedIPs[0], service.Spec.Ports[0].NodePort))
	}
	slices.Sort(want)
	got := r.RouteRequest(loadBalancerID, 80, host, path, nil)
	return expect(slices.Equal(got.Backends, want), "%s%s gets %d from %v, want %v",
		host, path, got.Status, got.Backends, want)
}

func (r *rig) awaitTraffic(loadBalancerID, host, path, backend string) {
	r.Helper()
	r.await("traffic to "+backend, func() error { return r.reaches(loadBalancerID, host, path, backend) })
}

func (r *rig) awaitNothingLeft() {
	r.Helper()
	r.await("all to be removed", func() error {
		if diff := cmp.Diff(r.empty, r.Resources("")); diff != "" {
			return errors.New(diff)
		}
		return expect(len(r.nodePortServices()) == 0, "%d node-port Services are left", len(r.nodePortServices()))
	})
}
