package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"cleat/internal/checkup"
	"cleat/internal/openstack"
	"cleat/internal/volume"
)

const (
	idAPI   = "cluster.api"
	idNodes = "cluster.nodes"

	// settling is how long a new Node or Service may wait for a running controller before that is a fault.
	settling = 5 * time.Minute
)

// Cluster says which cluster to check, and how its controller and driver behave.
type Cluster struct {
	// Config is nil if the kubeconfig cannot be read, and Err then says why.
	Config *rest.Config
	Err    error
	// Name and ID are the controller's --cluster-name and --cluster-id. Empty ones are taken from its pod.
	Name, ID string
	// PodRanges are its --cluster-cidr, and likewise.
	PodRanges []netip.Prefix
	// Probe allows connecting to the addresses of Services.
	Probe bool

	// WantsLoadBalancer and IDs are the Service controller's own answers, and Driver is the volume driver's name.
	WantsLoadBalancer func(*corev1.Service) bool
	IDs               func(ctx context.Context, kube kubernetes.Interface, services []*corev1.Service, given string) ([]string, error)
	Driver            string
}

// cluster holds what the checks of a cluster share.
type cluster struct {
	Cluster
	cloud   *checkup.Cloud
	kube    kubernetes.Interface
	timeout time.Duration

	nodes     func() ([]*corev1.Node, error)
	services  func() ([]*corev1.Service, error)
	endpoints func() (map[string][]*discoveryv1.EndpointSlice, error)
	programs  func() ([]program, error)
	// warnings holds the newest warning Event of each object, by its UID.
	warnings func() (map[string]string, error)
	// absence says why no controller seems to run, or is empty.
	absence func() (string, error)
	volumes func() *volume.Service
	// servers is written by the check of Nodes.
	servers []openstack.Server
}

func newCluster(ctx context.Context, options Options, cloud *checkup.Cloud) *cluster {
	c := &cluster{Cluster: *options.Cluster, cloud: cloud, timeout: options.Timeout}
	c.nodes = checkup.Once(ctx, options.Timeout, func(ctx context.Context) ([]*corev1.Node, error) {
		list, err := c.kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		return pointers(list.Items), nil
	})
	c.services = checkup.Once(ctx, options.Timeout, func(ctx context.Context) ([]*corev1.Service, error) {
		list, err := c.kube.CoreV1().Services(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		return pointers(list.Items), nil
	})
	c.endpoints = checkup.Once(ctx, options.Timeout, c.readEndpoints)
	c.programs = checkup.Once(ctx, options.Timeout, c.findPrograms)
	c.warnings = checkup.Once(ctx, options.Timeout, c.readWarnings)
	c.absence = checkup.Once(ctx, options.Timeout, c.readLease)
	c.volumes = sync.OnceValue(func() *volume.Service {
		return volume.New(ctx, cloud.Client, volume.Options{BlockStorage: cloud.Config.BlockStorage})
	})
	return c
}

func pointers[T any](items []T) []*T {
	all := make([]*T, len(items))
	for i := range items {
		all[i] = &items[i]
	}
	return all
}

func (c *cluster) checks() []checkup.Check {
	nova, cinder := checkup.ServiceID(openstack.Nova), checkup.ServiceID(openstack.Cinder)
	loadBalancers := []string{checkup.ServiceID(openstack.Neutron), checkup.ServiceID(openstack.Octavia)}
	checks := []checkup.Check{
		{ID: idAPI, Run: c.checkAPI},
		{ID: "cluster.rbac", Needs: []string{idAPI}, Run: c.checkRBAC},
		{ID: idNodes, Needs: []string{idAPI, nova}, Run: c.checkNodes},
		{ID: "cluster.initialisation", Needs: []string{idAPI}, Run: c.checkInitialisation},
		{ID: "cluster.services", Needs: []string{idAPI}, After: loadBalancers, Run: c.checkServices},
		{ID: "cluster.traffic", Needs: append([]string{idAPI}, loadBalancers...), Run: c.checkTraffic},
		{ID: "cluster.routes", Needs: []string{idAPI, "references.router"}, Run: c.checkRoutes},
		{ID: "cluster.zones", Needs: []string{idAPI, nova, cinder}, After: []string{idNodes}, Run: c.checkZones},
		{ID: "cluster.storage-classes", Needs: []string{idAPI, cinder}, Run: c.checkClasses},
		{ID: "cluster.volumes", Needs: []string{idAPI, cinder}, Run: c.checkVolumes},
	}
	if c.Probe {
		checks = append(checks, checkup.Check{ID: "cluster.probe", Needs: []string{idAPI}, Run: c.checkProbe})
	}
	return checks
}

func (c *cluster) checkAPI(ctx context.Context, r *checkup.Result) {
	if c.Err != nil {
		r.Fail(checkup.FromError(c.Err))
		return
	}
	settings := rest.CopyConfig(c.Config)
	settings.WarningHandler, settings.QPS = rest.NoWarnings{}, -1
	var err error
	var version struct {
		GitVersion string `json:"gitVersion"`
	}
	var body []byte
	if c.kube, err = kubernetes.NewForConfig(settings); err == nil {
		body, err = c.kube.Discovery().RESTClient().Get().AbsPath("/version").Do(ctx).Raw()
	}
	if err == nil && (json.Unmarshal(body, &version) != nil || version.GitVersion == "") {
		err = errors.New("it does not answer as a Kubernetes API server")
	}
	switch {
	case err == nil:
		r.Passf("Kubernetes %s at %s", version.GitVersion, settings.Host)
	case apierrors.IsUnauthorized(err):
		r.Fail(checkup.Finding{Problem: settings.Host + " refuses the kubeconfig's credential", Fix: "get a new kubeconfig, or choose another --context"})
	default:
		r.Fail(checkup.Finding{
			Problem: fmt.Sprintf("the API server %s cannot be used: %v", settings.Host, err),
			Fix:     "check the server and its CA in the kubeconfig, and --context; kubectl version must work with them",
		})
	}
}

// unread is Result.Unread for reads of Kubernetes.
func unread(r *checkup.Result, err error) (failed bool) {
	if !apierrors.IsForbidden(err) {
		return r.Unread(err)
	}
	f := checkup.Finding{Problem: "could not be checked: " + err.Error(), Fix: "use a kubeconfig whose user may read that"}
	if !slices.ContainsFunc(r.Findings, func(other checkup.Finding) bool { return other.Problem == f.Problem }) {
		r.Warn(f)
	}
	return true
}

func (c *cluster) readWarnings(ctx context.Context) (map[string]string, error) {
	list, err := c.kube.CoreV1().Events(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "type=" + corev1.EventTypeWarning})
	if err != nil {
		return nil, err
	}
	seen := func(e corev1.Event) time.Time {
		return cmp.Or(e.LastTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time)
	}
	slices.SortStableFunc(list.Items, func(a, b corev1.Event) int { return seen(a).Compare(seen(b)) })
	newest := map[string]string{}
	for _, e := range list.Items {
		newest[string(e.InvolvedObject.UID)] = e.Message
	}
	return newest, nil
}

// lastWarning is empty if there is none, or Events cannot be read: they only add a reason to a finding.
func (c *cluster) lastWarning(object metav1.Object) string {
	warnings, _ := c.warnings()
	return warnings[string(object.GetUID())]
}

func (c *cluster) readLease(ctx context.Context) (string, error) {
	controller := c.program(kindController)
	namespace, name := controller.lease()
	if controller.flag("leader-elect") == "false" {
		return "", nil
	}
	lease, err := c.kube.CoordinationV1().Leases(namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return fmt.Sprintf("no cloud controller seems to run, since there is no Lease %s/%s", namespace, name), nil
	case err != nil:
		return "", err
	case lease.Spec.RenewTime == nil || lease.Spec.HolderIdentity == nil || *lease.Spec.HolderIdentity == "" || time.Since(lease.Spec.RenewTime.Time) > settling:
		return fmt.Sprintf("no cloud controller seems to run, since nothing holds the Lease %s/%s", namespace, name), nil
	}
	return "", nil
}

// waiting is the finding for an object that the controller has yet to serve, for no reason that the object shows.
func (c *cluster) waiting(object metav1.Object, state string) (checkup.Status, checkup.Finding) {
	if absence, _ := c.absence(); absence != "" { // an unreadable Lease proves nothing
		return checkup.Failed, checkup.Finding{
			Problem: state + ", and " + absence, Fix: "start the cloud controller, or read in its log why it stops (kubectl logs --previous)",
		}
	}
	age := time.Since(object.GetCreationTimestamp().Time)
	if age < settling {
		return checkup.Warning, checkup.Finding{Problem: state + ", but is only minutes old", Fix: "check again in a few minutes"}
	}
	return checkup.Failed, checkup.Finding{Problem: state, Fix: "put right the other faults in this report, if any; otherwise read the cloud controller's log"}
}
