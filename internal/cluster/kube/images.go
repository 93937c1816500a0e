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
	Apply       func(context.Context) error
}

// retarget reports whether it changed the image. It leaves one that is not kubeadm's, and keeps the tag if there is no version.
func retarget(pod *corev1.PodSpec, registry, path, version string) (image string, changed bool) {
	container := &pod.Containers[0]
	_, tag, kubeadms := strings.Cut(container.Image, path+":v")
	image = cmp.Or(registry, kubeadmRegistry) + path + ":v" + cmp.Or(version, tag)
	changed, container.Image = kubeadms && image != container.Image, image
	return image, changed
}

// OutdatedImages compares kube-proxy and CoreDNS with a registry, and kube-proxy with a version unless that is empty.
// Either may be missing, since some replace them.
func (c *Client) OutdatedImages(ctx context.Context, registry, version string) (changes []ImageChange, err error) {
	daemonSets, deployments, options := c.AppsV1().DaemonSets(system), c.AppsV1().Deployments(system), metav1.UpdateOptions{FieldManager: fieldManager}
	if proxy, err := daemonSets.Get(ctx, "kube-proxy", metav1.GetOptions{}); ignoreNotFound(err) != nil {
		return nil, fmt.Errorf("read kube-proxy: %w", err)
	} else if err == nil {
		if image, changed := retarget(&proxy.Spec.Template.Spec, registry, "/kube-proxy", version); changed {
			changes = append(changes, ImageChange{"kube-proxy", image, func(ctx context.Context) error { _, err := daemonSets.Update(ctx, proxy, options); return err }})
		}
	}
	dns, err := deployments.Get(ctx, "coredns", metav1.GetOptions{})
	if err != nil {
		return changes, ignoreNotFound(err)
	}
	if image, changed := retarget(&dns.Spec.Template.Spec, registry, "/coredns/coredns", ""); changed {
		changes = append(changes, ImageChange{"CoreDNS", image, func(ctx context.Context) error { _, err := deployments.Update(ctx, dns, options); return err }})
	}
	return changes, nil
}
