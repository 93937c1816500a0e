// Package installed finds the cloud controller and the Cinder driver that a cluster runs, whether they are cleat or
// cloud-provider-openstack, and reads their command lines. It only reads.
package installed

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
)

// Kind is one of the programs, by the name of cloud-provider-openstack's binary.
type Kind string

// The kinds of programs.
const (
	Controller Kind = "openstack-cloud-controller-manager"
	Driver     Kind = "cinder-csi-plugin"
	// IngressController is found only by FindIngressControllers.
	IngressController Kind = "octavia-ingress-controller"
)

// The kinds of workloads that run a program.
const (
	Deployment  = "Deployment"
	StatefulSet = "StatefulSet"
	DaemonSet   = "DaemonSet"
)

// Program is a container that runs a controller or a volume driver. The zero value has no flags.
type Program struct {
	Kind Kind
	// Workload is the kind of the object that Meta describes.
	Workload string
	Meta     metav1.ObjectMeta
	// Replicas is nil for a DaemonSet.
	Replicas *int32
	Pods     PodCount
	// UpdatesOnDelete is set if a change of the workload replaces no pod.
	UpdatesOnDelete bool
	// Template has the labels and annotations of the pods.
	Template  metav1.ObjectMeta
	Pod       corev1.PodSpec
	Container corev1.Container
}

// Object names the workload, as in "DaemonSet kube-system/openstack-cloud-controller-manager".
func (p Program) Object() string {
	return p.Workload + " " + p.Meta.Namespace + "/" + p.Meta.Name
}

// IsStopped reports whether the workload is scaled to zero or is being deleted.
func (p Program) IsStopped() bool {
	scaledToZero := p.Replicas != nil && *p.Replicas == 0
	return scaledToZero || p.Meta.DeletionTimestamp != nil
}

// Lease returns the Lease by which the controller's replicas elect their leader.
func (p Program) Lease() (namespace, name string) {
	namespace = cmp.Or(p.Flag("leader-elect-resource-namespace"), metav1.NamespaceSystem)
	name = cmp.Or(p.Flag("leader-elect-resource-name"), "cloud-controller-manager")
	return namespace, name
}

// Find returns the programs in the Deployments, StatefulSets and DaemonSets of all namespaces, in that order.
func Find(ctx context.Context, kube kubernetes.Interface) ([]Program, error) {
	return find(ctx, kube, kindOf)
}

// FindIngressControllers is Find for octavia-ingress-controller, and for cleat in its place.
func FindIngressControllers(ctx context.Context, kube kubernetes.Interface) ([]Program, error) {
	return find(ctx, kube, func(container corev1.Container) Kind {
		isIt := func(word string) bool { return Kind(path.Base(word)) == IngressController && word[0] != '-' }
		words := slices.Concat([]string{ImageName(container.Image)}, container.Command, container.Args)
		isSubcommand := slices.Contains(words[1:], "ingress-controller") && slices.ContainsFunc(words, isCleat)
		if isSubcommand || slices.ContainsFunc(words, isIt) {
			return IngressController
		}
		return ""
	})
}

func isCleat(word string) bool { return path.Base(word) == "cleat" }

func find(ctx context.Context, kube kubernetes.Interface, kindOf func(corev1.Container) Kind) ([]Program, error) {
	apps, everywhere := kube.AppsV1(), metav1.ListOptions{}
	var found []Program

	deployments, err := apps.Deployments(metav1.NamespaceAll).List(ctx, everywhere)
	if err != nil {
		return nil, fmt.Errorf("list Deployments: %w", err)
	}
	for i := range deployments.Items {
		found = append(found, programsIn(&deployments.Items[i], kindOf)...)
	}

	statefulSets, err := apps.StatefulSets(metav1.NamespaceAll).List(ctx, everywhere)
	if err != nil {
		return nil, fmt.Errorf("list StatefulSets: %w", err)
	}
	for i := range statefulSets.Items {
		found = append(found, programsIn(&statefulSets.Items[i], kindOf)...)
	}

	daemonSets, err := apps.DaemonSets(metav1.NamespaceAll).List(ctx, everywhere)
	if err != nil {
		return nil, fmt.Errorf("list DaemonSets: %w", err)
	}
	for i := range daemonSets.Items {
		found = append(found, programsIn(&daemonSets.Items[i], kindOf)...)
	}
	return found, nil
}

// In returns the programs in a Deployment, StatefulSet or DaemonSet. Any other object has none.
func In(object runtime.Object) []Program { return programsIn(object, kindOf) }

func programsIn(object runtime.Object, kindOf func(corev1.Container) Kind) (found []Program) {
	var program Program
	var template corev1.PodTemplateSpec
	switch w := object.(type) {
	case *appsv1.Deployment:
		program, template = Program{Workload: Deployment, Meta: w.ObjectMeta, Replicas: w.Spec.Replicas}, w.Spec.Template
		program.Pods = PodCount{w.Status.ObservedGeneration > 0, replicasOf(w.Spec.Replicas), w.Status.AvailableReplicas}
	case *appsv1.StatefulSet:
		program, template = Program{Workload: StatefulSet, Meta: w.ObjectMeta, Replicas: w.Spec.Replicas}, w.Spec.Template
		program.UpdatesOnDelete = w.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType
		program.Pods = PodCount{w.Status.ObservedGeneration > 0, replicasOf(w.Spec.Replicas), w.Status.AvailableReplicas}
	case *appsv1.DaemonSet:
		program, template = Program{Workload: DaemonSet, Meta: w.ObjectMeta}, w.Spec.Template
		program.UpdatesOnDelete = w.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType
		program.Pods = PodCount{w.Status.ObservedGeneration > 0, w.Status.DesiredNumberScheduled, w.Status.NumberAvailable}
	}

	program.Template, program.Pod = template.ObjectMeta, template.Spec
	for _, container := range template.Spec.Containers {
		if kind := kindOf(container); kind != "" {
			program.Kind, program.Container = kind, container
			found = append(found, program)
		}
	}
	return found
}

// First returns the first program of a kind, and prefers one that is not stopped. If there is none, it has no Kind.
func First(all []Program, kind Kind) Program {
	if i := slices.IndexFunc(all, func(p Program) bool { return p.Kind == kind && !p.IsStopped() }); i >= 0 {
		return all[i]
	}
	if i := slices.IndexFunc(all, func(p Program) bool { return p.Kind == kind }); i >= 0 {
		return all[i]
	}
	return Program{}
}

// ImageName returns the last part of an image's repository, without its tag and digest.
func ImageName(image string) string {
	name, _, _ := strings.Cut(path.Base(image), "@")
	name, _, _ = strings.Cut(name, ":")
	return name
}

// kindOf recognises a program by a container's image or command line. It returns "" for any other container.
func kindOf(container corev1.Container) Kind {
	words := slices.Concat([]string{ImageName(container.Image)}, container.Command, container.Args)
	if len(container.Command) > 0 && path.Base(container.Command[0]) == "cleat" {
		words = words[1:] // the subcommand decides, whatever the image is named: "backup serve" is neither program
	}
	for i, word := range words {
		if strings.HasPrefix(word, "-") { // a sidecar's flag may hold a path that ends in the driver's name
			continue
		}
		switch name := Kind(path.Base(word)); {
		case name == Controller || name == Driver:
			return name
		case name == "cleat" && i+1 < len(words) && words[i+1] == "controller":
			return Controller
		case name == "cleat" && i+1 < len(words) && words[i+1] == "csi":
			return Driver
		}
	}
	return ""
}
