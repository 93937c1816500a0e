package addons

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/cluster/kube"
	"cleat/internal/fault"
)

// checkPolicies says what the coming or going of their enforcement does to the pods that NetworkPolicies select.
func (p *planner) checkPolicies(ctx context.Context, o Options) error {
	if !p.creates(policyWorkload) && !p.deletes(policyWorkload) {
		return nil
	}
	policies, err := p.client.NetworkingV1().NetworkPolicies("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the NetworkPolicies: %w", err)
	}
	if len(policies.Items) == 0 {
		return nil
	}

	first := policies.Items[0]
	which := someOf(first.Namespace+"/"+first.Name, len(policies.Items))
	if p.creates(policyWorkload) {
		p.warnf("the cluster's NetworkPolicies (%s) will now be enforced, and traffic that they do not allow will stop: "+
			"review them, or set addons.networkPolicy.enabled to false", which)
		return nil
	}

	// The program leaves its rules behind when it is stopped, and the kernel drops what it queues for nobody.
	if o.Addons.NetworkPolicy.Enabled == nil {
		return kube.Permanent(fault.Errorf(
			"networking is none, which would remove the add-on that enforces the cluster's NetworkPolicies (%s), "+
				"and cut off the pods that they select", which).WithSetting("addons.networkPolicy.enabled").
			WithFix("set addons.networkPolicy.enabled to true until another pod network has taken over, and then to false"))
	}
	for _, policy := range policies.Items {
		if err := p.checkSelectsNoHostPod(ctx, policy); err != nil {
			return err
		}
	}
	p.warnf("cleat will no longer enforce the cluster's NetworkPolicies (%s), and the pods that they select can make "+
		"and take no new connection until their server restarts or runs \"nft delete table inet kube-network-policies\": "+
		"to avoid that, delete the policies first", which)
	return nil
}

// checkSelectsNoHostPod refuses to leave rules behind for a pod whose address is that of its Node.
func (p *planner) checkSelectsNoHostPod(ctx context.Context, policy networkingv1.NetworkPolicy) error {
	name := policy.Namespace + "/" + policy.Name
	selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector)
	if err != nil {
		return fmt.Errorf("read NetworkPolicy %s: %w", name, err)
	}
	pods, err := p.client.CoreV1().Pods(policy.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return fmt.Errorf("list the pods of NetworkPolicy %s: %w", name, err)
	}

	at := slices.IndexFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Spec.HostNetwork })
	if at < 0 {
		return nil
	}
	return kube.Permanent(fault.Errorf(
		"NetworkPolicy %s selects pod %s, which uses its Node's network, so the rules that the add-on leaves behind "+
			"would cut off that whole Node", name, pods.Items[at].Name).WithSetting("addons.networkPolicy.enabled").
		WithFix("delete that policy, turn the add-on off, and then make the policy again if another program enforces it"))
}
