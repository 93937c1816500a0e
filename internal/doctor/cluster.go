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
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"cleat/internal/checkup"
	"cleat/internal/clip"
	"cleat/internal/installed"
	"cleat/internal/openstack"
	"cleat/internal/routed"
	"cleat/internal/volume"
)

const (
	idAPI   = "cluster.api"
	idNodes = "cluster.nodes"

	// gracePeriod is how long a new Node or Service may wait for a running controller before that is a fault.
	gracePeriod = 5 * time.Minute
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

	// WantsLoadBalancer is the Service controller's own test of which Services it serves.
	WantsLoadBalancer func(*corev1.Service) bool

	// IDs is its way to find the cluster IDs that it takes for its own, given the value of --cluster-id.
	IDs func(ctx context.Context, kube kubernetes.Interface, all []*corev1.Service, given string) ([]string, error)
	// Driver is the volume driver's name.
	Driver string
}

// cluster holds what the checks of a cluster share.
type cluster struct {
	Cluster
	cloud   *checkup.Cloud
	kube    kubernetes.Interface
	dynamic dynamic.Interface
	timeout time.Duration

	nodes     func() ([]*corev1.Node, error)
	services  func() ([]*corev1.Service, error)
	endpoints func() (map[string][]*discoveryv1.EndpointSlice, error)
	programs  func() ([]installed.Program, error)
	policy    func() (policy, error)
	routed    func() (*routed.Snapshot, error)
	// ingressControllers are the workloads that run octavia-ingress-controller, or cleat in its place.
	ingressControllers func() ([]installed.Program, error)
	// These three hold the classes of every driver.
	storageClasses    func() ([]volumeClass, error)
	snapshotClasses   func() ([]volumeClass, error)
	attributesClasses func() (attributesAPI, error)
	// warnings holds the newest warning Event of each object, by its UID.
	warnings func() (map[string]string, error)
	// whyNoController says why no controller seems to run, or is empty.
	whyNoController func() (string, error)
	volumes         func() *volume.Service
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
	c.policy = checkup.Once(ctx, options.Timeout, c.readPolicy)
	c.routed = checkup.Once(ctx, options.Timeout, c.readRouted)
	c.ingressControllers = checkup.Once(ctx, options.Timeout, c.findIngressControllers)
	c.storageClasses = checkup.Once(ctx, options.Timeout, c.readStorageClasses)
	c.snapshotClasses = checkup.Once(ctx, options.Timeout, c.readSnapshotClasses)
	c.attributesClasses = checkup.Once(ctx, options.Timeout, c.readAttributesClasses)
	c.warnings = checkup.Once(ctx, options.Timeout, c.readWarnings)
	c.whyNoController = checkup.Once(ctx, options.Timeout, c.readLease)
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
		{ID: "cluster.installation", Needs: []string{idAPI}, Run: c.checkInstallation},
		{ID: "cluster.workloads", Needs: []string{idAPI}, Run: c.checkWorkloads},
		{ID: "cluster.rbac", Needs: []string{idAPI}, Run: c.checkRBAC},
		{ID: "cluster.certificates", After: []string{idAPI}, Run: c.checkCertificates},
		{ID: "cluster.kubelet-certificates", Needs: []string{idAPI}, Run: c.checkKubeletCertificates},
		{ID: idNodes, Needs: []string{idAPI, nova}, Run: c.checkNodes},
		{ID: "cluster.initialisation", Needs: []string{idAPI}, Run: c.checkInitialisation},
		{ID: "cluster.services", Needs: []string{idAPI}, After: loadBalancers, Run: c.checkServices},
		{ID: "cluster.annotations", Needs: []string{idAPI}, Run: c.checkAnnotations},
		{ID: "cluster.traffic", Needs: append([]string{idAPI}, loadBalancers...), Run: c.checkTraffic},
		{ID: "cluster.routing", Needs: []string{idAPI}, Run: c.checkRouting},
		{ID: "cluster.gateways", Needs: []string{idAPI}, After: loadBalancers, Run: c.checkGateways},
		{ID: "cluster.routes", Needs: []string{idAPI, "references.router"}, Run: c.checkRoutes},
		{ID: "cluster.zones", Needs: []string{idAPI, nova, cinder}, After: []string{idNodes}, Run: c.checkZones},
		{ID: "cluster.storage-classes", Needs: []string{idAPI, cinder}, Run: c.checkClasses},
		{ID: "cluster.default-classes", Needs: []string{idAPI}, Run: c.checkDefaultClasses},
		{ID: "cluster.sidecars", Needs: []string{idAPI}, Run: c.checkSidecars},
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

	host := c.Config.Host
	version, err := c.connect(ctx)
	switch {
	case err == nil:
		r.Passf("Kubernetes %s at %s", version, host)
	case apierrors.IsUnauthorized(err):
		r.Fail(checkup.Finding{
			Problem: host + " refuses the kubeconfig's credential",
			Fix:     "get a new kubeconfig, or choose another --context",
		})
	default:
		r.Fail(checkup.Finding{
			Problem: fmt.Sprintf("the API server %s cannot be used: %v", host, err),
			Fix:     "check the server and its CA in the kubeconfig, and --context; kubectl version must work with them",
		})
	}
}

// connect sets up the client that the later checks use, and asks the API server for its version.
func (c *cluster) connect(ctx context.Context) (version string, err error) {
	settings := rest.CopyConfig(c.Config)
	settings.WarningHandler = rest.NoWarnings{}
	settings.QPS = -1 // no limit
	client, err := kubernetes.NewForConfig(settings)
	if err != nil {
		return "", err
	}
	c.kube = client
	c.dynamic, err = dynamic.NewForConfig(settings)
	if err != nil {
		return "", err
	}

	body, err := c.kube.Discovery().RESTClient().Get().AbsPath("/version").Do(ctx).Raw()
	if err != nil {
		return "", err
	}
	var answer struct {
		GitVersion string `json:"gitVersion"`
	}
	if err := json.Unmarshal(body, &answer); err != nil || answer.GitVersion == "" {
		return "", errors.New("it does not answer as a Kubernetes API server")
	}
	return answer.GitVersion, nil
}

// readFailed is Result.ReadFailed for reads of Kubernetes.
func readFailed(r *checkup.Result, err error) {
	if !apierrors.IsForbidden(err) {
		r.ReadFailed(err)
		return
	}

	f := checkup.Finding{Problem: "could not be checked: " + err.Error(), Fix: "use a kubeconfig whose user may read that"}
	if !slices.ContainsFunc(r.Findings, func(other checkup.Finding) bool { return other.Problem == f.Problem }) {
		r.Warn(f)
	}
}

// readLease says why no controller seems to run, or returns "" if one holds the Lease or needs none.
func (c *cluster) readLease(ctx context.Context) (string, error) {
	controller := c.program(installed.Controller)
	if controller.Flag("leader-elect") == "false" {
		return "", nil
	}

	namespace, name := controller.Lease()
	lease, err := c.kube.CoordinationV1().Leases(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return fmt.Sprintf("no cloud controller seems to run, since there is no Lease %s/%s", namespace, name), nil
	}
	if err != nil {
		return "", err
	}

	hasHolder := lease.Spec.HolderIdentity != nil && *lease.Spec.HolderIdentity != ""
	renewed := lease.Spec.RenewTime != nil && time.Since(lease.Spec.RenewTime.Time) <= gracePeriod
	if !hasHolder || !renewed {
		return fmt.Sprintf("no cloud controller seems to run, since nothing holds the Lease %s/%s", namespace, name), nil
	}
	return "", nil
}

// explainWait is the finding for an object that the controller has yet to serve, for no reason that the object shows.
func (c *cluster) explainWait(object metav1.Object, state string) (checkup.Status, checkup.Finding) {
	if why, _ := c.whyNoController(); why != "" { // an unreadable Lease proves nothing
		return checkup.Failed, checkup.Finding{
			Problem: state + ", and " + why,
			Fix:     "start the cloud controller, or read in its log why it stops (kubectl logs --previous)",
		}
	}
	if time.Since(object.GetCreationTimestamp().Time) < gracePeriod {
		return checkup.Warning, checkup.Finding{
			Problem: state + ", but is only minutes old",
			Fix:     "check again in a few minutes",
		}
	}
	return checkup.Failed, checkup.Finding{
		Problem: state,
		Fix:     "put right the other faults in this report, if any; otherwise read the cloud controller's log",
	}
}

// maxReasonLength is how many bytes of a reason, or of its fix, a finding shows.
const maxReasonLength = 4096

// because is the finding for an object's state, with the problems and fixes of the error that causes it.
func because(state string, reason error) checkup.Finding {
	f := checkup.FromError(reason)
	f.Problem = state + ": " + clip.Middle(f.Problem, maxReasonLength)
	f.Fix = clip.Middle(f.Fix, maxReasonLength)
	return f
}

// becauseOfMessage is because for a message that Kubernetes has stored, such as an Event's. That is only text, so any
// fix in it stays in the problem.
func becauseOfMessage(state, message string) checkup.Finding {
	return because(state, errors.New(message))
}

func (c *cluster) readWarnings(ctx context.Context) (map[string]string, error) {
	onlyWarnings := metav1.ListOptions{FieldSelector: "type=" + corev1.EventTypeWarning}
	list, err := c.kube.CoreV1().Events(metav1.NamespaceAll).List(ctx, onlyWarnings)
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
