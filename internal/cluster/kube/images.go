package kube

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
)

const (
	// kubeadmRegistry is kubeadm's default.
	kubeadmRegistry = "registry.k8s.io"
	coreDNSPath     = "/coredns/coredns"
)

// ImageChange moves one of kubeadm's own add-ons to another image.
type ImageChange struct {
	Name, Image string
	FormerImage string
	Apply       func(context.Context) error
}

// wantedImage returns the image that a container of one of kubeadm's add-ons should run, and whether that differs from
// the one it has. An image that is not kubeadm's is left alone, and without a version the tag stays.
func wantedImage(container *corev1.Container, registry, path, version string) (image string, differs bool) {
	_, tag, isKubeadms := strings.Cut(container.Image, path+":v")
	image = cmp.Or(registry, kubeadmRegistry) + path + ":v" + cmp.Or(version, tag)
	return image, isKubeadms && image != container.Image
}

// newerCoreDNS returns the version of CoreDNS that kubeadm installs with a Kubernetes version. It returns "" if that
// is not known, if the image has it or a later one, or if the image's tag is not a plain version as kubeadm's are.
func newerCoreDNS(image, kubernetesVersion string) string {
	// These are of each minor version's first release. A patch release may install a later one, which then stays.
	byMinor := map[uint]string{
		31: "1.11.1", 32: "1.11.3", 33: "1.12.0", 34: "1.12.1", 35: "1.13.1", 36: "1.14.2", 37: "1.14.6",
	}
	kubernetes, err := utilversion.ParseGeneric(kubernetesVersion)
	if err != nil {
		return ""
	}
	wanted, known := byMinor[kubernetes.Minor()]

	_, tag, _ := strings.Cut(image, coreDNSPath+":v")
	running, err := utilversion.ParseGeneric(tag)
	isPlain := err == nil && running.String() == tag
	if !known || !isPlain || running.AtLeast(utilversion.MustParseGeneric(wanted)) {
		return ""
	}
	return wanted
}

// OutdatedImages compares kube-proxy and CoreDNS with a registry, and with a Kubernetes version unless that is empty.
// Either may be missing, since some clusters replace them with other programs.
func (c *Client) OutdatedImages(ctx context.Context, registry, version string) ([]ImageChange, error) {
	proxy, err := c.outdatedKubeProxy(ctx, registry, version)
	if ignoreNotFound(err) != nil {
		return nil, fmt.Errorf("read kube-proxy: %w", err)
	}
	dns, err := c.outdatedCoreDNS(ctx, registry, version)
	return append(proxy, dns...), ignoreNotFound(err)
}

func (c *Client) outdatedKubeProxy(ctx context.Context, registry, version string) ([]ImageChange, error) {
	daemonSets := c.AppsV1().DaemonSets(system)
	proxy, err := daemonSets.Get(ctx, "kube-proxy", metav1.GetOptions{})
	if err != nil {
		return nil, err
	}

	container := &proxy.Spec.Template.Spec.Containers[0]
	image, differs := wantedImage(container, registry, "/kube-proxy", version)
	if !differs {
		return nil, nil
	}

	former := container.Image
	container.Image = image
	apply := func(ctx context.Context) error {
		_, err := daemonSets.Update(ctx, proxy, metav1.UpdateOptions{FieldManager: fieldManager})
		return err
	}
	return []ImageChange{{Name: "kube-proxy", Image: image, FormerImage: former, Apply: apply}}, nil
}

func (c *Client) outdatedCoreDNS(ctx context.Context, registry, version string) ([]ImageChange, error) {
	deployments := c.AppsV1().Deployments(system)
	dns, err := deployments.Get(ctx, "coredns", metav1.GetOptions{})
	if err != nil {
		return nil, err
	}

	container := &dns.Spec.Template.Spec.Containers[0]
	image, differs := wantedImage(container, registry, coreDNSPath, newerCoreDNS(container.Image, version))
	if !differs {
		return nil, nil
	}

	former := container.Image
	container.Image = image
	apply := func(ctx context.Context) error {
		_, err := deployments.Update(ctx, dns, metav1.UpdateOptions{FieldManager: fieldManager})
		return err
	}
	return []ImageChange{{Name: "CoreDNS", Image: image, FormerImage: former, Apply: apply}}, nil
}
