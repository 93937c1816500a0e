package doctor

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// kind is one of the two programs, by the name of cloud-provider-openstack's binary.
type kind string

const (
	kindController kind = "openstack-cloud-controller-manager"
	kindDriver     kind = "cinder-csi-plugin"
)

// program is a controller or volume driver that is installed in the cluster, cleat or not. The zero value has no flags.
type program struct {
	kind              kind
	object, namespace string
	pod               corev1.PodSpec
	container         corev1.Container
}

func (c *cluster) findPrograms(ctx context.Context) ([]program, error) {
	apps, everywhere := c.kube.AppsV1(), metav1.ListOptions{}
	var found []program
	add := func(noun string, meta metav1.ObjectMeta, pod corev1.PodSpec) {
		for _, container := range pod.Containers {
			if k := kindOf(container); k != "" {
				object := noun + " " + meta.Namespace + "/" + meta.Name
				found = append(found, program{kind: k, object: object, namespace: meta.Namespace, pod: pod, container: container})
			}
		}
	}

	deployments, err := apps.Deployments(metav1.NamespaceAll).List(ctx, everywhere)
	if err != nil {
		return nil, err
	}
	for _, d := range deployments.Items {
		add("Deployment", d.ObjectMeta, d.Spec.Template.Spec)
	}

	statefulSets, err := apps.StatefulSets(metav1.NamespaceAll).List(ctx, everywhere)
	if err != nil {
		return nil, err
	}
	for _, s := range statefulSets.Items {
		add("StatefulSet", s.ObjectMeta, s.Spec.Template.Spec)
	}

	daemonSets, err := apps.DaemonSets(metav1.NamespaceAll).List(ctx, everywhere)
	if err != nil {
		return nil, err
	}
	for _, d := range daemonSets.Items {
		add("DaemonSet", d.ObjectMeta, d.Spec.Template.Spec)
	}
	return found, nil
}

// kindOf recognises a program by a container's image or command line. It returns "" for any other container.
func kindOf(container corev1.Container) kind {
	image, _, _ := strings.Cut(path.Base(container.Image), ":")
	image, _, _ = strings.Cut(image, "@")
	words := slices.Concat([]string{image}, container.Command, container.Args)
	for i, word := range words {
		switch name := kind(path.Base(word)); {
		case name == kindController || name == kindDriver:
			return name
		case name == "cleat" && i+1 < len(words) && words[i+1] == "controller":
			return kindController
		case name == "cleat" && i+1 < len(words) && words[i+1] == "csi":
			return kindDriver
		}
	}
	return ""
}

// program returns the first of a kind. Its flags only refine a check, so a failure to look is left to cluster.rbac.
func (c *cluster) program(k kind) program {
	all, _ := c.programs()
	if i := slices.IndexFunc(all, func(p program) bool { return p.kind == k }); i >= 0 {
		return all[i]
	}
	return program{}
}

// flag returns the last value of a flag, "true" for a bare one, and "" if it is not given or not known.
func (p program) flag(name string) (value string) {
	words := slices.Concat(p.container.Command, p.container.Args)
	for i, word := range words {
		given, text, hasValue := strings.Cut(word, "=")
		switch {
		case strings.ReplaceAll(given, "_", "-") != "--"+name:
		case hasValue:
			value = text
		case i+1 < len(words) && !strings.HasPrefix(words[i+1], "-"):
			value = words[i+1]
		default:
			value = "true"
		}
	}

	// The kubelet expands $(NAME). A value from a Secret or ConfigMap is not known here.
	for _, variable := range p.container.Env {
		if variable.ValueFrom == nil {
			value = strings.ReplaceAll(value, "$("+variable.Name+")", variable.Value)
		}
	}
	if strings.Contains(value, "$(") {
		return ""
	}
	return value
}

// lease returns the Lease by which the controller's replicas elect their leader.
func (p program) lease() (namespace, name string) {
	namespace = cmp.Or(p.flag("leader-elect-resource-namespace"), metav1.NamespaceSystem)
	name = cmp.Or(p.flag("leader-elect-resource-name"), "cloud-controller-manager")
	return namespace, name
}
