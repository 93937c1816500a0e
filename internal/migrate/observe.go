package migrate

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"

	"cleat/internal/installed"
)

const driverName = "cinder.csi.openstack.org"

// Cluster is what is known of a cluster. Installations and Faults need only the first three fields.
type Cluster struct {
	Programs []installed.Program
	// Releases has the whole history of those that bear on a move, and the last revision of the others.
	Releases []*Release
	Nodes    []*corev1.Node

	// Secrets has, by "namespace/name", the data of those that a program mounts or its release has made.
	Secrets map[string]map[string][]byte
	// CSIDriver is nil if there is none.
	CSIDriver      *storagev1.CSIDriver
	StorageClasses []storagev1.StorageClass
	HasSnapshotAPI bool
	// InlinePods are the pods that have an inline volume of the driver.
	InlinePods []string
}

// Observe reads all that Make needs.
func Observe(ctx context.Context, kube kubernetes.Interface) (*Cluster, error) {
	programs, err := installed.Find(ctx, kube)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Programs: programs, Secrets: map[string]map[string][]byte{}}
	reads := []func(context.Context, kubernetes.Interface) error{
		c.readAllReleases, c.readKeptObjects, c.readSecrets, c.readNodes, c.readStorage, c.readInlinePods,
	}
	for _, read := range reads {
		if err := read(ctx, kube); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// ReleasesOf reads the Helm releases that the programs' workloads belong to.
func ReleasesOf(ctx context.Context, kube kubernetes.Interface, programs []installed.Program) ([]*Release, error) {
	c := &Cluster{}
	for _, program := range programs {
		namespace, name := releaseOf(program.Meta)
		if name == "" || c.release(namespace, name) != nil {
			continue
		}
		found, err := readReleases(ctx, kube, namespace, "name="+name)
		if err != nil {
			return nil, err
		}
		c.Releases = append(c.Releases, found...)
	}
	return c.Releases, nil
}

// readAllReleases also finds the releases that have no workload, as after a move to the chart, or in the middle of one.
func (c *Cluster) readAllReleases(ctx context.Context, kube kubernetes.Interface) error {
	heads, err := readReleases(ctx, kube, metav1.NamespaceAll, "status!=superseded")
	if err != nil {
		return err
	}
	for _, release := range heads {
		chart := release.current().Chart
		if kindOfChart(chart) == "" && chart != cleatChart && chart != retiredChart {
			c.Releases = append(c.Releases, release)
			continue
		}
		whole, err := readReleases(ctx, kube, release.Namespace, "name="+release.Name)
		if err != nil {
			return err
		}
		c.Releases = append(c.Releases, whole...)
	}
	return nil
}

// readReleases reads the revisions whose Secrets match a label selector. It leaves out releases that are uninstalled.
func readReleases(ctx context.Context, kube kubernetes.Interface, namespace, selector string) ([]*Release, error) {
	const pageSize = 50 // a revision can take a megabyte
	secrets := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return kube.CoreV1().Secrets(namespace).List(ctx, options)
	})
	secrets.PageSize = pageSize

	found := &Cluster{}
	options := metav1.ListOptions{LabelSelector: "owner=helm," + selector, FieldSelector: "type=helm.sh/release.v1"}
	err := secrets.EachListItem(ctx, options, func(item runtime.Object) error {
		secret, _ := item.(*corev1.Secret)
		revision, err := decodeRevision(secret)
		if err != nil {
			return err
		}
		release := found.release(secret.Namespace, secret.Labels["name"])
		if release == nil {
			release = &Release{Namespace: secret.Namespace, Name: secret.Labels["name"]}
			found.Releases = append(found.Releases, release)
		}
		release.Revisions = append(release.Revisions, revision)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read the Helm releases: %w", err)
	}

	for _, release := range found.Releases {
		slices.SortFunc(release.Revisions, func(a, b *Revision) int { return cmp.Compare(a.Number, b.Number) })
	}
	return slices.DeleteFunc(found.Releases, func(r *Release) bool { return r.last().Status == "uninstalled" }), nil
}

func (c *Cluster) release(namespace, name string) *Release {
	for _, release := range c.Releases {
		if release.Namespace == namespace && release.Name == name {
			return release
		}
	}
	return nil
}

// readKeptObjects finds which of the objects that must be kept exist, since kubectl cannot annotate a missing one.
func (c *Cluster) readKeptObjects(ctx context.Context, kube kubernetes.Interface) error {
	for _, release := range c.Releases {
		for _, object := range release.current().Objects {
			if !object.mustBeKept(release.Name) {
				continue
			}
			if err := object.locate(ctx, kube); err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("read the %s %s: %w", object.Kind, object.Name, err)
			}
		}
	}
	return nil
}

// locate sets Resource if the object exists, and clears Namespace if its kind has none.
func (o *Object) locate(ctx context.Context, kube kubernetes.Interface) error {
	served, err := kube.Discovery().ServerResourcesForGroupVersion(o.APIVersion)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(served.APIResources, func(r metav1.APIResource) bool {
		return r.Kind == o.Kind && !strings.Contains(r.Name, "/")
	})
	if i < 0 {
		return nil
	}

	resource, group := served.APIResources[i], schema.FromAPIVersionAndKind(o.APIVersion, o.Kind).Group
	address := "/apis/" + o.APIVersion
	if group == "" {
		address = "/api/" + o.APIVersion
	}
	if resource.Namespaced {
		address = path.Join(address, "namespaces", o.Namespace)
	} else {
		o.Namespace = ""
	}
	if err := kube.Discovery().RESTClient().Get().AbsPath(address, resource.Name, o.Name).Do(ctx).Error(); err != nil {
		return err
	}
	o.Resource = schema.GroupResource{Group: group, Resource: resource.Name}.String()
	return nil
}

func (c *Cluster) readSecrets(ctx context.Context, kube kubernetes.Interface) error {
	var keys []string
	for _, release := range c.Releases {
		if revision := release.peerRevision(); revision != nil {
			keys = append(keys, revision.secretsMade()...)
			keys = append(keys, secretsMounted(c.programsOf(release))...)
			keys = append(keys, secretsMounted(revision.Programs)...)
		}
	}

	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		namespace, name, _ := strings.Cut(key, "/")
		secret, err := kube.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return fmt.Errorf("read the Secret %s: %w", key, err)
		}
		c.Secrets[key] = secret.Data
	}
	return nil
}

func (r *Revision) secretsMade() (keys []string) {
	for _, object := range r.Objects {
		if object.Kind == "Secret" {
			keys = append(keys, object.Namespace+"/"+object.Name)
		}
	}
	return keys
}

func secretsMounted(programs []installed.Program) (keys []string) {
	for _, program := range programs {
		for _, volume := range program.Pod.Volumes {
			if volume.Secret != nil {
				keys = appendOnce(keys, program.Meta.Namespace+"/"+volume.Secret.SecretName)
			}
		}
	}
	return keys
}

func (c *Cluster) readNodes(ctx context.Context, kube kubernetes.Interface) error {
	nodes, err := kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list Nodes: %w", err)
	}
	for i := range nodes.Items {
		c.Nodes = append(c.Nodes, &nodes.Items[i])
	}
	return nil
}

func (c *Cluster) readStorage(ctx context.Context, kube kubernetes.Interface) error {
	driver, err := kube.StorageV1().CSIDrivers().Get(ctx, driverName, metav1.GetOptions{})
	switch {
	case err == nil:
		c.CSIDriver = driver
	case !apierrors.IsNotFound(err):
		return fmt.Errorf("read the CSIDriver: %w", err)
	}

	classes, err := kube.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list StorageClasses: %w", err)
	}
	c.StorageClasses = classes.Items

	_, err = kube.Discovery().ServerResourcesForGroupVersion("snapshot.storage.k8s.io/v1")
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("look for the VolumeSnapshot API: %w", err)
	}
	c.HasSnapshotAPI = err == nil
	return nil
}

func (c *Cluster) readInlinePods(ctx context.Context, kube kubernetes.Interface) error {
	if c.CSIDriver == nil || !slices.Contains(c.CSIDriver.Spec.VolumeLifecycleModes, storagev1.VolumeLifecycleEphemeral) {
		return nil // the kubelet mounts no inline volume of such a driver
	}

	pods := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return kube.CoreV1().Pods(metav1.NamespaceAll).List(ctx, options)
	})
	isInline := func(volume corev1.Volume) bool { return volume.CSI != nil && volume.CSI.Driver == driverName }
	unfinished := metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"}
	err := pods.EachListItem(ctx, unfinished, func(item runtime.Object) error {
		if pod, ok := item.(*corev1.Pod); ok && slices.ContainsFunc(pod.Spec.Volumes, isInline) {
			c.InlinePods = append(c.InlinePods, pod.Namespace+"/"+pod.Name)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("list pods: %w", err)
	}
	return nil
}
