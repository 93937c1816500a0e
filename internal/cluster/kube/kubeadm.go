package kube

import (
	"cmp"
	"context"
	"fmt"

	"go.yaml.in/yaml/v3"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/fault"
)

// ControlPlane is what a control plane server takes from the cluster when it joins.
type ControlPlane struct {
	Version string
	// Names are those of its certificate, beside kubeadm's own.
	Names []string
	// Registry is empty for kubeadm's default.
	Registry string
	// EtcdTag is that of etcd's image, and is empty for kubeadm's default.
	EtcdTag    string
	Components bootstrap.Components
}

// PrepareControlPlane edits the configuration that kubeadm has stored in the cluster, from which the next control
// plane server takes its settings. It keeps whatever else is in it.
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
	err = yaml.Unmarshal([]byte(stored.Data[key]), &document)
	isMapping := err == nil && len(document.Content) == 1 && document.Content[0].Kind == yaml.MappingNode
	if !isMapping {
		return Permanent(fault.Errorf("%s in ConfigMap %s/%s is not a YAML mapping", key, system, name).WithFix("correct it"))
	}

	root := document.Content[0]
	if err := want.applyTo(root); err != nil {
		return err
	}

	text, err := yaml.Marshal(root)
	if err == nil && string(text) != stored.Data[key] {
		stored.Data[key] = string(text)
		_, err = c.CoreV1().ConfigMaps(system).Update(ctx, stored, metav1.UpdateOptions{FieldManager: fieldManager})
	}
	if err != nil {
		return fmt.Errorf("write ConfigMap %s/%s: %w", system, name, err)
	}
	return nil
}

// applyTo writes the settings into kubeadm's ClusterConfiguration.
func (p ControlPlane) applyTo(root *yaml.Node) error {
	registry := cmp.Or(p.Registry, kubeadmRegistry)
	setText(root, "kubernetesVersion", "v"+p.Version)
	setText(root, "imageRepository", registry)
	dns := ensureField(root, "dns", yaml.MappingNode)
	setText(dns, "imageRepository", registry+"/coredns")

	etcd := ensureField(root, "etcd", yaml.MappingNode)
	localEtcd := ensureField(etcd, "local", yaml.MappingNode)
	removeKeys(localEtcd, "imageTag")
	if p.EtcdTag != "" {
		setText(localEtcd, "imageTag", p.EtcdTag)
	}

	apiServer := ensureField(root, "apiServer", yaml.MappingNode)
	if err := ensureField(apiServer, "certSANs", yaml.SequenceNode).Encode(p.Names); err != nil {
		return err
	}
	return setComponents(root, p.Components)
}

// admitAPIServer lets the API servers reach the kubelets. Later patch releases of kubeadm rely on this binding, but
// only their init and upgrade create it, and cleat upgrades by joining.
func (c *Client) admitAPIServer(ctx context.Context) error {
	const name = "kubeadm:apiserver-kubelet-client"
	binding := &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:kubelet-api-admin"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "kube-apiserver-kubelet-client"}},
	}
	_, err := c.RbacV1().ClusterRoleBindings().Create(ctx, binding, metav1.CreateOptions{FieldManager: fieldManager})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create ClusterRoleBinding %s: %w", name, err)
	}
	return nil
}
