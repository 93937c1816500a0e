package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudapi "k8s.io/cloud-provider/api"
)

// ControlPlaneLabel is set by kubeadm as the last step of a control plane server's join.
const ControlPlaneLabel = "node-role.kubernetes.io/control-plane"

// IsControlPlane reports whether a Node has finished joining as a part of the control plane.
func IsControlPlane(node *corev1.Node) bool {
	_, hasLabel := node.Labels[ControlPlaneLabel]
	return hasLabel
}

// Nodes returns the Nodes by name.
func (c *Client) Nodes(ctx context.Context) (map[string]*corev1.Node, error) {
	list, err := c.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the Nodes: %w", err)
	}
	nodes := map[string]*corev1.Node{}
	for i := range list.Items {
		nodes[list.Items[i].Name] = &list.Items[i]
	}
	return nodes, nil
}

// RunsOn reports whether a Node is that of a server.
func RunsOn(node *corev1.Node, serverID string) bool {
	return node != nil && serverID != "" && strings.HasSuffix(node.Spec.ProviderID, "/"+serverID)
}

// NotReady says why the kubelet does not report a Node as Ready, or returns nil.
func NotReady(node *corev1.Node) error {
	for _, condition := range node.Status.Conditions {
		if condition.Type != corev1.NodeReady {
			continue
		}
		if condition.Status == corev1.ConditionTrue {
			return nil
		}
		reason := cmp.Or(strings.TrimSuffix(condition.Message, "."), "its kubelet gives no reason")
		return fmt.Errorf("it is not Ready: %s", reason)
	}
	return errors.New("it is not Ready: its kubelet has not reported")
}

// CheckUsable fails unless a Node is Ready, and the cloud controller has initialised it.
func CheckUsable(node *corev1.Node) error {
	if err := NotReady(node); err != nil {
		return err
	}

	if !isInitialised(node) {
		return errors.New("cleat's controller has not initialised it")
	}
	return nil
}

func isInitialised(node *corev1.Node) bool {
	marksUninitialised := func(t corev1.Taint) bool { return t.Key == cloudapi.TaintExternalCloudProvider }
	return !slices.ContainsFunc(node.Spec.Taints, marksUninitialised)
}

// CheckControlPlane fails unless the API server, the controller manager and the scheduler on a Node are ready.
func (c *Client) CheckControlPlane(ctx context.Context, node string) error {
	for _, component := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		pod, err := c.CoreV1().Pods(system).Get(ctx, component+"-"+node, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("its %s: %w", component, err)
		}

		saysReady := func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }
		if !slices.ContainsFunc(pod.Status.Conditions, saysReady) {
			return fmt.Errorf(`its %s is not ready ("kubectl -n %s logs %s" says why)`, component, system, pod.Name)
		}
	}
	return nil
}

// CheckServingCertificate fails if a Node's kubelet has asked for its serving certificate, and has been given none.
// Until then it refuses logs, commands and the way to etcd.
func (c *Client) CheckServingCertificate(ctx context.Context, node string) error {
	selector := metav1.ListOptions{FieldSelector: "spec.signerName=" + certificatesv1.KubeletServingSignerName}
	requests, err := c.CertificatesV1().CertificateSigningRequests().List(ctx, selector)
	if err != nil {
		return fmt.Errorf("list the requests for certificates: %w", err)
	}

	own := slices.DeleteFunc(requests.Items, func(request certificatesv1.CertificateSigningRequest) bool {
		return request.Spec.Username != "system:node:"+node
	})
	isIssued := func(request certificatesv1.CertificateSigningRequest) bool {
		return len(request.Status.Certificate) > 0
	}
	if len(own) > 0 && !slices.ContainsFunc(own, isIssued) {
		return fmt.Errorf("its kubelet has no serving certificate, since request %s is not approved", own[0].Name)
	}
	return nil
}

// LacksPodNetwork reports whether a Node that the cloud controller has initialised waits for nothing but a pod network.
func LacksPodNetwork(node *corev1.Node) bool {
	notReady := NotReady(node)
	return notReady != nil && strings.Contains(notReady.Error(), "NetworkPluginNotReady") && isInitialised(node)
}

type nodePatch struct {
	Metadata struct {
		Labels map[string]string `json:"labels"`
	} `json:"metadata,omitzero"`
	Spec struct {
		Unschedulable *bool `json:"unschedulable"`
	} `json:"spec,omitzero"`
}

// patchNode changes a Node, if it is still there.
func (c *Client) patchNode(ctx context.Context, name string, patch nodePatch) error {
	text, err := json.Marshal(patch)
	if err == nil {
		options := metav1.PatchOptions{FieldManager: fieldManager}
		_, err = c.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, text, options)
	}
	if ignoreNotFound(err) != nil {
		return fmt.Errorf("change Node %s: %w", name, err)
	}
	return nil
}

// Label adds labels to a Node, also those that its kubelet may not set.
func (c *Client) Label(ctx context.Context, name string, labels map[string]string) error {
	if len(labels) == 0 {
		return nil
	}
	var patch nodePatch
	patch.Metadata.Labels = labels
	return c.patchNode(ctx, name, patch)
}

// LeaveLoadBalancers asks the controller to send no new connections to the named Nodes. They may have open ones if
// one of them is Ready and a Service has a load balancer.
func (c *Client) LeaveLoadBalancers(
	ctx context.Context, nodes map[string]*corev1.Node, names []string,
) (mayHaveConnections bool, err error) {
	for _, name := range names {
		if err := c.Label(ctx, name, map[string]string{corev1.LabelNodeExcludeBalancers: "true"}); err != nil {
			return false, err
		}
	}

	isReady := func(name string) bool { return nodes[name] != nil && NotReady(nodes[name]) == nil }
	if !slices.ContainsFunc(names, isReady) {
		return false, nil
	}

	services, err := c.CoreV1().Services(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return false, fmt.Errorf("list the Services: %w", err)
	}
	hasLoadBalancer := func(s corev1.Service) bool { return len(s.Status.LoadBalancer.Ingress) > 0 }
	return slices.ContainsFunc(services.Items, hasLoadBalancer), nil
}

// Cordon closes a Node to new pods.
func (c *Client) Cordon(ctx context.Context, name string) error {
	var patch nodePatch
	patch.Spec.Unschedulable = new(true)
	return c.patchNode(ctx, name, patch)
}

// Uncordon opens a Node to new pods again.
func (c *Client) Uncordon(ctx context.Context, name string) error {
	var patch nodePatch
	patch.Spec.Unschedulable = new(false)
	return c.patchNode(ctx, name, patch)
}

// DeleteNode deletes a Node, if it is still there, and no later one of the same name.
func (c *Client) DeleteNode(ctx context.Context, node *corev1.Node) error {
	err := c.CoreV1().Nodes().Delete(ctx, node.Name, *metav1.NewPreconditionDeleteOptions(string(node.UID)))
	if ignoreNotFound(err) != nil && !apierrors.IsConflict(err) {
		return fmt.Errorf("delete Node %s: %w", node.Name, err)
	}
	return nil
}

// DeleteNodeAndPods deletes a Node and, without waiting for its kubelet, its pods. Its server must be stopped or gone.
func (c *Client) DeleteNodeAndPods(ctx context.Context, node *corev1.Node) error {
	// The Node goes first, or the pods' successors could be placed on it again.
	if err := c.DeleteNode(ctx, node); err != nil {
		return err
	}

	pods, err := c.podsOn(ctx, node.Name)
	if err != nil {
		return err
	}
	for _, pod := range pods {
		options := metav1.NewPreconditionDeleteOptions(string(pod.UID))
		options.GracePeriodSeconds = new(int64(0))
		err := c.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *options)
		if ignoreNotFound(err) != nil && !apierrors.IsConflict(err) {
			return fmt.Errorf("delete pod %s/%s: %w", pod.Namespace, pod.Name, err)
		}
	}
	return nil
}
