package kube

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// kubeadmRegistry is kubeadm's default.
const kubeadmRegistry = "registry.k8s.io"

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

// OutdatedImages compares kube-proxy and CoreDNS with a registry, and kube-proxy with a version unless that is empty.
// Either may be missing, since some clusters replace them with other programs.
func (c *Client) OutdatedImages(ctx context.Context, registry, version string) ([]ImageChange, error) {
	proxy, err := c.outdatedKubeProxy(ctx, registry, version)
	if ignoreNotFound(err) != nil {
		return nil, fmt.Errorf("read kube-proxy: %w", err)
	}
	dns, err := c.outdatedCoreDNS(ctx, registry)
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

func (c *Client) outdatedCoreDNS(ctx context.Context, registry string) ([]ImageChange, error) {
	deployments := c.AppsV1().Deployments(system)
	dns, err := deployments.Get(ctx, "coredns", metav1.GetOptions{})
	if err != nil {
		return nil, err
	}

	container := &dns.Spec.Template.Spec.Containers[0]
	image, differs := wantedImage(container, registry, "/coredns/coredns", "")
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
