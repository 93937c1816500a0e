package addons

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
	if slices.ContainsFunc(p.entries, isFlannel) && !o.hasFlannel() {
		p.warnf("networking is none, but Flannel stays, since pods depend on it, and is no longer updated: "+
			"once another pod network has taken over, run \"kubectl -n %s delete daemonset flannel\"", Namespace)
	}
	if p.deletes(snapshotWorkload) {
		p.warnf("without a snapshot controller, VolumeSnapshots can be neither made nor deleted; those that exist stay")
	}

	if err := p.checkControllerImage(ctx, o); err != nil {
		return err
	}
	if err := p.checkNoOtherPodNetwork(ctx); err != nil {
		return err
	}
	if err := p.checkPolicies(ctx, o); err != nil {
		return err
	}
	if p.deletes("Deployment/"+csiControllerName) || p.deletes("DaemonSet/"+csiNodeName) {
		return p.checkNoVolumeIsBound(ctx)
	}
	return nil
}

func isFlannel(e entry) bool { return e.String() == flannelWorkload }

func (p *planner) creates(name string) bool {
	return slices.ContainsFunc(p.changes, func(c change) bool { return c.isNew && c.String() == name })
}

func (p *planner) deletes(name string) bool {
	return slices.ContainsFunc(p.changes, func(c change) bool { return c.write == nil && c.String() == name })
}

// checkControllerImage refuses to give the running controller's image a flag that it was not started with, and at
// which it may exit. The image is the operator's choice, and its tag tells nothing of its age.
func (p *planner) checkControllerImage(ctx context.Context, o Options) error {
	live, err := p.client.AppsV1().Deployments(Namespace).Get(ctx, controllerName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("read add-on Deployment/%s: %w", controllerName, err)
	}

	container := live.Spec.Template.Spec.Containers[0]
	hasFlag := slices.ContainsFunc(container.Args, func(arg string) bool {
		return strings.HasPrefix(arg, "--manage-certificates")
	})
	if hasFlag || container.Image != o.Image {
		return nil
	}
	return kube.Permanent(fault.Errorf(
		"the cluster runs %s without --manage-certificates, so that image may be too old for this cleat's add-ons", o.Image).
		WithSetting("cleatImage").WithFix("set cleatImage to an image of this version of cleat, under another tag"))
}

// checkNoOtherPodNetwork refuses to add Flannel to a cluster that works without it.
func (p *planner) checkNoOtherPodNetwork(ctx context.Context) error {
	// Nodes stay Ready for a while if somebody deletes a Flannel that cleat has installed.
	hadFlannel := slices.ContainsFunc(p.inventory.entries, isFlannel)
	if !p.creates(flannelWorkload) || hadFlannel || p.inventory.entries == nil {
		return nil
	}
	nodes, err := p.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the Nodes: %w", err)
	}
	at := slices.IndexFunc(nodes.Items, func(node corev1.Node) bool { return kube.NotReady(&node) == nil })
	if at < 0 {
		return nil
	}
	return kube.Permanent(fault.Errorf(
		"Flannel would be installed, but Node %s is Ready without it, and so has another pod network", nodes.Items[at].Name).
		WithSetting("networking").WithFix("set networking to none, or remove the other pod network first"))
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
