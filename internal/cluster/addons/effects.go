package addons

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/cluster/kube"
	"cleat/internal/fault"
)

// The workloads whose coming or going affects more than themselves.
const (
	flannelWorkload  = "DaemonSet/flannel"
	policyWorkload   = "DaemonSet/kube-network-policies"
	snapshotWorkload = "Deployment/snapshot-controller"
)

// checkEffects warns of what the changes do to the cluster's own workloads, and refuses to strand their volumes.
func (p *planner) checkEffects(ctx context.Context, o Options) error {
	hasFlannel := slices.ContainsFunc(p.entries, func(e entry) bool { return e.String() == flannelWorkload })
	if hasFlannel && !o.hasFlannel() {
		p.warnf("networking is none, but Flannel stays, since pods depend on it, and is no longer updated: "+
			"once another pod network has taken over, run \"kubectl -n %s delete daemonset flannel\"", Namespace)
	}
	if p.deletes(snapshotWorkload) {
		p.warnf("without a snapshot controller, VolumeSnapshots can be neither made nor deleted; those that exist stay")
	}

	if err := p.checkPolicies(ctx, o); err != nil {
		return err
	}
	if p.deletes("Deployment/"+csiControllerName) || p.deletes("DaemonSet/"+csiNodeName) {
		return p.checkNoVolumeIsBound(ctx)
	}
	return nil
}

func (p *planner) creates(name string) bool {
	return slices.ContainsFunc(p.changes, func(c change) bool { return c.isNew && c.String() == name })
}

func (p *planner) deletes(name string) bool {
	return slices.ContainsFunc(p.changes, func(c change) bool { return c.write == nil && c.String() == name })
}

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
	p.warnf("cleat will no longer enforce the cluster's NetworkPolicies (%s), and the pods that they select can make "+
		"and take no new connection until their server restarts or runs \"nft delete table inet kube-network-policies\": "+
		"to avoid that, delete the policies first", which)
	return nil
}

func (p *planner) checkNoVolumeIsBound(ctx context.Context) error {
	volumes, err := p.client.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the PersistentVolumes: %w", err)
	}
	bound := slices.DeleteFunc(volumes.Items, func(v corev1.PersistentVolume) bool {
		isOfDriver := v.Spec.CSI != nil && v.Spec.CSI.Driver == driverName
		return !isOfDriver || v.Status.Phase != corev1.VolumeBound
	})
	if len(bound) == 0 {
		return nil
	}

	return kube.Permanent(fault.Errorf(
		"addons.cleat.values turns off the volume driver, which the claims of PersistentVolumes need (%s)",
		someOf(bound[0].Name, len(bound))).WithSetting("addons.cleat.values.csi").
		WithFix("delete those claims first; or, if another driver is to take them over, delete Deployment/%s and "+
			"DaemonSet/%s yourself", csiControllerName, csiNodeName))
}

func someOf(first string, count int) string {
	if count == 1 {
		return first
	}
	return fmt.Sprintf("%s and %d more", first, count-1)
}
