package cluster_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/cluster"
	"cleat/internal/cluster/spec"
)

func briefly(o *cluster.Options) { o.Wait = 2 * time.Second }

func TestAClusterIsReadyOnlyWithItsAddons(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1).join()
	if health := s.validate(); len(health.Problems)+len(health.Warnings) > 0 {
		t.Fatalf("a new cluster has %+v", health)
	}

	s.ok(s.client.AppsV1().DaemonSets(system).Delete(t.Context(), "flannel", metav1.DeleteOptions{}))
	s.ok(s.client.RbacV1().ClusterRoles().Delete(t.Context(), "cleat-controller", metav1.DeleteOptions{}))
	s.ok(s.client.CoreV1().Secrets(system).Delete(t.Context(), "cloud-config", metav1.DeleteOptions{}))
	wantWords(t, s.validate().Problems,
		"DaemonSet/flannel: not installed",
		"ClusterRole/cleat-controller: not installed",
		"Secret/cloud-config: not installed")

	s.rolloutsStalled.Store(true)
	wantWords(t, s.update(briefly), "DaemonSet/flannel: 0 of 1 pods are available")
	s.rolloutsStalled.Store(false)
	s.ok(s.update())

	// kubeadm's ConfigMap tells a CoreDNS that was deleted from one that was replaced.
	coreDNS := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "coredns"}}
	must(s.client.CoreV1().ConfigMaps(system).Create(t.Context(), coreDNS, metav1.CreateOptions{}))(t)
	wantWords(t, s.validate().Problems, "Deployment/coredns: not installed")
}

func TestAStoppedServerIsNamedWithItsState(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newMemoryScene(t, 1).join()
		id := s.serverID("dev-nodes-1")
		s.cloud.SetServerStatus(id, "SHUTOFF")
		wantWords(t, s.validate().Problems, "is SHUTOFF") // Kubernetes has yet to notice

		s.setNotReady("dev-nodes-1")
		problems := s.validate().Problems
		wantWords(t, problems, "is SHUTOFF", "openstack server start "+id)
		if strings.Contains(fmt.Sprint(problems), "delete") {
			t.Errorf("a stopped server needs no deleting: %v", problems)
		}
		wantWords(t, s.update(briefly), "is SHUTOFF")
		wantWords(t, s.update(infrastructureOnly), "is SHUTOFF")

		// The cloud controller deletes no Node of a stopped server, but a person may.
		s.ok(s.client.CoreV1().Nodes().Delete(t.Context(), "dev-nodes-1", metav1.DeleteOptions{}))
		wantWords(t, s.validate().Problems, "is SHUTOFF")
	})
}

func TestAConsoleLogShowsNoSecretOfTheSpec(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newMemoryScene(t, 1, func(c *spec.Cluster) {
			c.Bootstrap.Proxy = "http://user:pro%2Fxy-word@proxy.test:3128"
			c.Bootstrap.Files = []spec.File{{Path: "/etc/apt/auth.conf", Content: "machine apt.test\npassword file-word\n"}}
		})
		s.cloud.SetConsoleOutput(s.serverID("dev-control-plane-1"),
			"via pro%2Fxy-word, or pro/x\x1by-word\nE: bad line: password file-word\nLAST LINE")
		err := s.update(briefly)
		wantWords(t, err, "E: bad line", "LAST LINE")
		if strings.Contains(fmt.Sprint(err), "-word") {
			t.Errorf("a secret is shown: %v", err)
		}
	})
}

func TestUpdateKeepsTheOperatorsSettingsInTheSecret(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newMemoryScene(t, 1).join()
		secrets := s.client.CoreV1().Secrets(system)
		read := func() *corev1.Secret {
			return must(secrets.Get(t.Context(), "cloud-config", metav1.GetOptions{}))(t)
		}
		const otherCloud = "[Global \"west\"]\napplication-credential-id = \"theirs\"\nusername = \"west\"\n"
		secret := read()
		written := string(secret.Data["cloud.conf"])
		edited := strings.Replace(written, "ignore-volume-az = false", "ignore-volume-az = true", 1)
		secret.Data["cloud.conf"] = []byte(edited + otherCloud)
		must(secrets.Update(t.Context(), secret, metav1.UpdateOptions{}))(t)

		s.ok(s.update(func(o *cluster.Options) {
			given := o.Login
			given.ApplicationCredentialID, given.ApplicationCredentialSecret = "rotated", "word"
			o.Credential = &given
		}))
		wantWords(t, string(read().Data["cloud.conf"]), `"rotated"`, "ignore-volume-az = true", otherCloud)

		for _, ignore := range []bool{true, false} {
			s.edit(func(c *spec.Cluster) { c.Storage.IgnoreVolumeZone = ignore })
			s.ok(s.update())
			wantWords(t, string(read().Data["cloud.conf"]), fmt.Sprint("ignore-volume-az = ", ignore))
		}
	})
}

func TestTheZoneSettingFollowsTheSpecIfTheDriverHasLostItsAnnotation(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newMemoryScene(t, 1, func(c *spec.Cluster) { c.Storage.IgnoreVolumeZone = true }).join()
		patch := []byte(`[{"op": "remove", "path": "/spec/template/metadata/annotations/cleat.v1~1ignore-volume-zone"}]`)
		deployments := s.client.AppsV1().Deployments(system)
		must(deployments.Patch(t.Context(), "cleat-csi-controller", types.JSONPatchType, patch, metav1.PatchOptions{}))(t)

		s.edit(func(c *spec.Cluster) { c.Storage.IgnoreVolumeZone = false })
		s.ok(s.update())
		secret := must(s.client.CoreV1().Secrets(system).Get(t.Context(), "cloud-config", metav1.GetOptions{}))(t)
		wantWords(t, string(secret.Data["cloud.conf"]), "ignore-volume-az = false")
	})
}
