package kube

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ControlPlane is what a control plane server takes from the cluster when it joins.
type ControlPlane struct {
	Version string
	// Names are added to those of its certificate.
	Names []string
	// Registry is left as it is when empty.
	Registry string
}

// field returns the value below a key, and adds it if it is missing.
func field(mapping *yaml.Node, key string, kind yaml.Kind) *yaml.Node {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if value := mapping.Content[i+1]; mapping.Content[i].Value == key {
			if value.Kind != kind {
				*value = yaml.Node{Kind: kind}
			}
			return value
		}
	}
	value := &yaml.Node{Kind: kind}
	mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, value)
	return value
}

// PrepareControlPlane edits kubeadm's stored configuration, and keeps whatever else is in it.
func (c *Client) PrepareControlPlane(ctx context.Context, want ControlPlane) error {
	const name, key = "kubeadm-config", "ClusterConfiguration"
	stored, err := c.CoreV1().ConfigMaps(system).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("read ConfigMap %s/%s: %w", system, name, err)
	}
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(stored.Data[key]), &document); err != nil || len(document.Content) != 1 || document.Content[0].Kind != yaml.MappingNode {
		return Refuse(fmt.Errorf("%s in ConfigMap %s/%s is not a YAML mapping: correct it", key, system, name))
	}
	root, changed := document.Content[0], false
	set := func(node *yaml.Node, value string) {
		changed = changed || node.Value != value
		node.SetString(value)
	}
	set(field(root, "kubernetesVersion", yaml.ScalarNode), "v"+want.Version)
	if want.Registry != "" {
		set(field(root, "imageRepository", yaml.ScalarNode), want.Registry)
		set(field(field(root, "dns", yaml.MappingNode), "imageRepository", yaml.ScalarNode), want.Registry+"/coredns")
	}
	for _, extra := range want.Names {
		names := field(field(root, "apiServer", yaml.MappingNode), "certSANs", yaml.SequenceNode)
		if !slices.ContainsFunc(names.Content, func(n *yaml.Node) bool { return n.Value == extra }) {
			names.Content = append(names.Content, &yaml.Node{})
			set(names.Content[len(names.Content)-1], extra)
		}
	}
	if !changed {
		return nil
	}
	text, err := yaml.Marshal(root)
	if err == nil {
		stored.Data[key] = string(text)
		_, err = c.CoreV1().ConfigMaps(system).Update(ctx, stored, metav1.UpdateOptions{FieldManager: fieldManager})
	}
	if err != nil {
		return fmt.Errorf("write ConfigMap %s/%s: %w", system, name, err)
	}
	return nil
}

// OutdatedProxy returns kube-proxy's DaemonSet with its image moved to a version, or nil if there is nothing to change.
func (c *Client) OutdatedProxy(ctx context.Context, version, registry string) (*appsv1.DaemonSet, error) {
	proxy, err := c.AppsV1().DaemonSets(system).Get(ctx, "kube-proxy", metav1.GetOptions{})
	if err != nil {
		return nil, ignoreNotFound(err) // some replace it
	}
	container := &proxy.Spec.Template.Spec.Containers[0]
	repository, _, kubeadms := strings.Cut(container.Image, "/kube-proxy:v")
	if registry != "" {
		repository = registry
	}
	image := repository + "/kube-proxy:v" + version
	if !kubeadms || container.Image == image {
		return nil, nil
	}
	container.Image = image
	return proxy, nil
}
