package cluster_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
)

// podShutdownTime is how long an evicted pod takes to end.
const podShutdownTime = 5 * time.Second

var (
	requestParser = request.RequestInfoFactory{
		APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api"),
	}
	kinds = testrestmapper.TestOnlyStaticRESTMapper(scheme.Scheme)
)

// inProcess is a transport that calls a handler.
type inProcess struct{ handler http.Handler }

func (p inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	recorder := httptest.NewRecorder()
	p.handler.ServeHTTP(recorder, r)
	return recorder.Result(), nil
}

// memoryAPI serves client-go's fake objects as the Kubernetes API, since cleat makes its own clients and some raw
// requests. It adds evictions and the rollout of add-ons, and logs the writes whose order matters.
type memoryAPI struct {
	objects *fake.Clientset
	events  *eventLog
}

func (api *memoryAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	version := corev1.SchemeGroupVersion
	var answer runtime.Object

	info, err := requestParser.NewRequestInfo(r)
	isPing := err == nil && (!info.IsResourceRequest || info.Resource == "namespaces")
	if err == nil && !isPing {
		version = schema.GroupVersion{Group: info.APIGroup, Version: info.APIVersion}
		answer, err = api.serve(r, info, version.WithResource(info.Resource))
	}

	if path, found := strings.CutPrefix(strings.Replace(r.URL.Path, "/api/", "/apis/", 1), "/apis/"); found && isPing {
		answer = resourcesOf(path)
	}

	w.Header().Set("Content-Type", "application/json")
	if err != nil {
		status := apierrors.NewInternalError(err).Status()
		if known, ok := errors.AsType[*apierrors.StatusError](err); ok {
			status = known.Status()
		}
		w.WriteHeader(int(status.Code))
		answer = &status
	}
	if answer == nil {
		answer = &metav1.Status{Status: metav1.StatusSuccess}
	}
	_ = scheme.Codecs.LegacyCodec(version).Encode(answer, w)
}

// resourcesOf answers the discovery of an API version. It returns nil for any other path.
func resourcesOf(apiVersion string) runtime.Object {
	version, err := schema.ParseGroupVersion(apiVersion)
	if err != nil || !scheme.Scheme.IsVersionRegistered(version) {
		return nil
	}
	list := &metav1.APIResourceList{}
	for kind := range scheme.Scheme.KnownTypes(version) {
		resource, _ := meta.UnsafeGuessKindToResource(version.WithKind(kind))
		clusterWide := []string{"ClusterRole", "ClusterRoleBinding", "CSIDriver", "StorageClass", "PersistentVolume"}
		served := metav1.APIResource{Name: resource.Resource, Kind: kind, Namespaced: !slices.Contains(clusterWide, kind)}
		list.APIResources = append(list.APIResources, served)
	}
	return list
}

func (api *memoryAPI) serve(
	r *http.Request, info *request.RequestInfo, resource schema.GroupVersionResource,
) (runtime.Object, error) {
	if info.Subresource == "eviction" {
		return nil, api.evict(r.Context(), info.Namespace, info.Name)
	}

	action, err := actionOf(r, info, resource)
	if err != nil {
		return nil, err
	}
	before, _ := api.objects.Tracker().Get(resource, info.Namespace, info.Name)
	after, err := api.objects.Invokes(action, nil)
	api.objects.ClearActions() // nobody reads them
	if err != nil {
		return nil, err
	}

	if r.Method != http.MethodGet {
		api.logWrite(before, after)
	}
	return asTheClusterShowsIt(after, r), nil
}

// actionOf translates a request for client-go's fake.
func actionOf(
	r *http.Request, info *request.RequestInfo, resource schema.GroupVersionResource,
) (clienttesting.Action, error) {
	switch info.Verb {
	case "get":
		return clienttesting.NewGetAction(resource, info.Namespace, info.Name), nil
	case "delete":
		return clienttesting.NewDeleteAction(resource, info.Namespace, info.Name), nil
	case "list":
		kind, err := kinds.KindFor(resource)
		return clienttesting.NewListAction(resource, kind, info.Namespace, metav1.ListOptions{}), err
	}

	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	if info.Verb == "patch" {
		patchType := types.PatchType(r.Header.Get("Content-Type"))
		options := metav1.PatchOptions{FieldManager: r.URL.Query().Get("fieldManager"), Force: new(true)}
		return clienttesting.NewPatchActionWithOptions(resource, info.Namespace, info.Name, patchType, body, options), nil
	}

	object, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	if err != nil {
		return nil, err
	}
	if info.Verb == "update" {
		return clienttesting.NewUpdateAction(resource, info.Namespace, object), nil
	}
	object.(metav1.Object).SetResourceVersion("1") // cleat tells a stored object from a new one by it
	return clienttesting.NewCreateAction(resource, info.Namespace, object), nil
}

// asTheClusterShowsIt applies a request's selectors to a list of pods, and shows each workload as rolled out.
func asTheClusterShowsIt(object runtime.Object, r *http.Request) runtime.Object {
	switch object := object.(type) {
	case *appsv1.DaemonSet:
		object.Status = rolledOutDaemonSet(object)
	case *appsv1.Deployment:
		object.Status = rolledOutDeployment(object)
	case *corev1.PodList:
		byField := fields.ParseSelectorOrDie(r.URL.Query().Get("fieldSelector"))
		byLabel, _ := labels.Parse(r.URL.Query().Get("labelSelector"))
		object.Items = slices.DeleteFunc(object.Items, func(pod corev1.Pod) bool {
			return !byField.Matches(fields.Set{"spec.nodeName": pod.Spec.NodeName}) || !byLabel.Matches(labels.Set(pod.Labels))
		})
	}
	return object
}

// evict refuses to evict a pod that any disruption budget selects. Another pod ends after podShutdownTime.
func (api *memoryAPI) evict(ctx context.Context, namespace, name string) error {
	pods := api.objects.CoreV1().Pods(namespace)
	pod, err := pods.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	budgets, err := api.objects.PolicyV1().PodDisruptionBudgets(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}

	for _, budget := range budgets.Items {
		if labels.SelectorFromSet(budget.Spec.Selector.MatchLabels).Matches(labels.Set(pod.Labels)) {
			refusal := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 10)
			refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{Message: "The disruption budget " + budget.Name}}
			return refusal
		}
	}

	pod.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(podShutdownTime)))
	if _, err := pods.Update(ctx, pod, metav1.UpdateOptions{}); err != nil {
		return err
	}
	api.events.add("evict %s", name)
	time.AfterFunc(podShutdownTime, func() {
		api.events.add("pod %s ends", name)
		_ = pods.Delete(context.WithoutCancel(ctx), name, metav1.DeleteOptions{})
	})
	return nil
}

// logWrite logs a change of a Node or a bootstrap token. before is nil for a new object, and after for a deleted one.
func (api *memoryAPI) logWrite(before, after runtime.Object) {
	oldServer, hadToken := serverOfToken(before)
	newServer, hasToken := serverOfToken(after)
	if hasToken && !hadToken {
		api.events.add("create token %s", newServer)
	}
	if hadToken && !hasToken {
		api.events.add("delete token %s", oldServer)
	}

	if secret, ok := before.(*corev1.Secret); ok && secret.Name == "cloud-config" && hasSameData(secret, after) {
		api.events.add("store Secret %s again", secret.Name)
	}
	if oldNode, ok := before.(*corev1.Node); ok {
		newNode, _ := after.(*corev1.Node)
		api.logNodeWrite(oldNode, newNode)
	}
}

func hasSameData(secret *corev1.Secret, other runtime.Object) bool {
	written, ok := other.(*corev1.Secret)
	return ok && maps.EqualFunc(secret.Data, written.Data, bytes.Equal)
}

func (api *memoryAPI) logNodeWrite(before, after *corev1.Node) {
	switch {
	case after == nil:
		api.events.add("delete Node %s", before.Name)
	case after.Spec.Unschedulable && !before.Spec.Unschedulable:
		api.events.add("cordon %s", before.Name)
	case !after.Spec.Unschedulable && before.Spec.Unschedulable:
		api.events.add("uncordon %s", before.Name)
	case after.Labels[corev1.LabelNodeExcludeBalancers] != before.Labels[corev1.LabelNodeExcludeBalancers]:
		api.events.add("exclude %s from load balancers", before.Name)
	}
}

// serverOfToken returns the server that a bootstrap token's description names.
func serverOfToken(object runtime.Object) (server string, isToken bool) {
	secret, ok := object.(*corev1.Secret)
	if !ok || secret.Type != corev1.SecretTypeBootstrapToken {
		return "", false
	}
	description := string(secret.Data["description"])
	server, _, _ = strings.Cut(strings.TrimPrefix(description, "For server "), " ")
	return server, true
}
