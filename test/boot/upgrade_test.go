//go:build e2e

package boot

import (
	"crypto/tls"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"cleat/internal/cluster/spec"
)

const kubeletPort = 10250

func TestCleatUpgradesWithoutLosingARequest(t *testing.T) {
	o := newOperator(t, idleAddons)
	o.build(o.newSpec(oldMinor, 3))
	o.checkCluster(4)
	o.subtest("Roll", (*operator).upgrade)
	o.subtest("LostControlPlane", (*operator).loseAndRestoreControlPlane)
}

func (o *operator) upgrade() {
	t := o.t
	requests := o.apiRequests()
	requests["the Service"] = serviceRequest(o.startWeb())
	oldServers, oldCoreDNS := o.serverNames(""), o.coreDNSImage()
	version := o.prepareServersFor(newMinor)

	withoutLoss(t, requests, func() {
		o.cleat("upgrade", "cluster", clusterName, "--kubernetes-version", version, "--yes")
		o.cleat("rolling-update", "cluster", clusterName, "--yes")
	})

	o.checkReplaced(oldServers)
	for _, node := range o.checkCluster(4) {
		checkUpgraded(t, &node, version)
	}
	for _, g := range o.cloud.guests("") {
		await(t, "a certificate from the cluster's CA on "+g.name, func() error { return o.verifyKubelet(g.guest) })
	}
	if o.coreDNSImage() == oldCoreDNS {
		t.Errorf("CoreDNS still has the image %s", oldCoreDNS)
	}
	if backups := o.backups(); !slices.ContainsFunc(backups, func(b backup) bool { return b.Reason == "upgrade" }) {
		t.Errorf("no backup was taken for the upgrade: %+v", backups)
	}
	o.validate()
}

func checkUpgraded(t *testing.T, node *corev1.Node, version string) {
	if got := node.Status.NodeInfo.KubeletVersion; got != "v"+version {
		t.Errorf("%s has the kubelet %s, want %s", node.Name, got, version)
	}

	group := workerGroup
	if strings.Contains(node.Name, controlPlaneGroup) {
		group = controlPlaneGroup
	}
	if got := node.Labels[spec.GroupLabel]; got != group {
		t.Errorf("%s has the label %s=%q, want %q", node.Name, spec.GroupLabel, got, group)
	}
}

func (o *operator) coreDNSImage() string {
	coreDNS, err := o.client.AppsV1().Deployments("kube-system").Get(o.t.Context(), "coredns", metav1.GetOptions{})
	must(o.t, err)
	return coreDNS.Spec.Template.Spec.Containers[0].Image
}

// verifyKubelet checks that the cluster's CA has signed the kubelet's serving certificate, for its server's address.
func (o *operator) verifyKubelet(g *guest) error {
	settings, err := rest.TLSConfigFor(o.restConfig())
	if err != nil {
		return err
	}
	settings.ServerName = g.address().String()

	conn, err := dialFrom(o.t.Context(), g.hostNet, netip.AddrPortFrom(g.address(), kubeletPort).String())
	if err != nil {
		return err
	}
	defer conn.Close()
	return tls.Client(conn, settings).HandshakeContext(interrupted)
}
