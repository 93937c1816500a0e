package kube

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ControlPlane is what a control plane server takes from the cluster when it joins.
type ControlPlane struct {
	Version string
	// Names are those of its certificate, beside kubeadm's own.
	Names []string
	// Registry is empty for kubeadm's default.
	Registry string
	// EtcdTag is that of etcd's image, and is empty for kubeadm's default.
	EtcdTag string
}

// PrepareControlPlane edits kubeadm's stored configuration, and keeps whatever else is in it.
func (c *Client) PrepareControlPlane(ctx context.Context, want ControlPlane) error {
	const name, key = "kubeadm-config", "ClusterConfiguration"
	if err := c.admitAPIServer(ctx); err != nil {
		return err
	}
	stored, err := c.CoreV1().ConfigMaps(system).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("read ConfigMap %s/%s: %w", system, name, err)
	}
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(stored.Data[key]), &document); err != nil || len(document.Content) != 1 || document.Content[0].Kind != yaml.MappingNode {
		return Permanent(fmt.Errorf("%s in ConfigMap %s/%s is not a YAML mapping: correct it", key, system, name))
	}
	root, changed := document.Content[0], false
	set := func(node *yaml.Node, value string) {
		changed = changed || node.Value != value
		node.SetString(value)
	}
	set(field(root, "kubernetesVersion", yaml.ScalarNode), "v"+want.Version)
	registry := cmp.Or(want.Registry, kubeadmRegistry)
	set(field(root, "imageRepository", yaml.ScalarNode), registry)
	set(field(field(root, "dns", yaml.MappingNode), "imageRepository", yaml.ScalarNode), registry+"/coredns")
	if want.EtcdTag != textOf(valueOf(valueOf(root, "etcd"), "local"), "imageTag") {
		localEtcd := field(field(root, "etcd", yaml.MappingNode), "local", yaml.MappingNode)
		set(field(localEtcd, "imageTag", yaml.ScalarNode), want.EtcdTag)
	}
	names := field(field(root, "apiServer", yaml.MappingNode), "certSANs", yaml.SequenceNode)
	if !slices.EqualFunc(names.Content, want.Names, func(have *yaml.Node, name string) bool { return have.Value == name }) {
		if err := names.Encode(want.Names); err != nil {
			return err
		}
		changed = true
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

// admitAPIServer lets the API servers reach the kubelets. Later patch releases of kubeadm rely on this binding, but
// only their init and upgrade create it, and cleat upgrades by joining.
func (c *Client) admitAPIServer(ctx context.Context) error {
	const name = "kubeadm:apiserver-kubelet-client"
	_, err := c.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:kubelet-api-admin"},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "kube-apiserver-kubelet-client"}},
	}, metav1.CreateOptions{FieldManager: fieldManager})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create ClusterRoleBinding %s: %w", name, err)
	}
	return nil
}
