//go:build e2e

package e2e

import (
	"encoding/base64"
	"strings"
	"testing"

	"cleat/internal/localkube/kubetest"
)

const (
	defaultMark = "storageclass.kubernetes.io/is-default-class"
	// retainingDefaults are a user's own default classes.
	retainingDefaults = `
{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: cinder.csi.openstack.org, reclaimPolicy: Retain,
 metadata: {name: keep, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}
---
{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, driver: cinder.csi.openstack.org,
 deletionPolicy: Retain,
 metadata: {name: keep, annotations: {snapshot.storage.kubernetes.io/is-default-class: "true"}}}
`
	// appliedCinder is the class of the manifests that made it the default.
	appliedCinder = `{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: cinder.csi.openstack.org,
 volumeBindingMode: WaitForFirstConsumer,
 metadata: {name: cinder, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}`
)

// chartUser has helm, kubectl and a cluster.
type chartUser struct{ kubeconfig string }

func (u chartUser) kubectl(t *testing.T, input, line string) string {
	t.Helper()
	args := append(strings.Fields(line), "--namespace=kube-system", "--kubeconfig="+u.kubeconfig)
	return feed(t, "---\n"+input, labTool(t, "kubectl", args...))
}

func (u chartUser) helm(t *testing.T, verb string, settings ...string) string {
	t.Helper()
	args := []string{
		verb, "cleat", chart, "--namespace=kube-system", "--kubeconfig=" + u.kubeconfig,
		"--set=image=x,csi.snapshots.enabled=true",
	}
	for _, setting := range settings {
		args = append(args, "--set="+setting)
	}
	return feed(t, "", labTool(t, "helm", args...))
}

// wantDefaults checks the names of the default StorageClasses, and then those of the default VolumeSnapshotClasses.
func (u chartUser) wantDefaults(t *testing.T, when, want string) {
	t.Helper()
	const names = `` +
		`{.items[?(@.metadata.annotations.storageclass\.kubernetes\.io/is-default-class=="true")].metadata.name},` +
		`{.items[?(@.metadata.annotations.snapshot\.storage\.kubernetes\.io/is-default-class=="true")].metadata.name}`
	defaults := u.kubectl(t, "", "get storageclasses,volumesnapshotclasses -o=jsonpath="+names)
	wantEqual(t, "the defaults "+when, want, defaults)
}

func (u chartUser) clear(t *testing.T) {
	t.Helper()
	feed(t, "", labTool(t, "helm", "uninstall", "cleat", "--ignore-not-found",
		"--namespace=kube-system", "--kubeconfig="+u.kubeconfig))
	u.kubectl(t, "", "delete storageclasses,volumesnapshotclasses --all")
}

func TestChartKeepsWhatTheUserOwns(t *testing.T) {
	t.Parallel()
	u := chartUser{kubetest.Start(t).Kubeconfig}
	u.kubectl(t, "", "create -f testdata/chart-crds.yaml")
	u.kubectl(t, "", "wait --for=condition=Established -f testdata/chart-crds.yaml")

	t.Run("a default class that exists stays the default", func(t *testing.T) {
		u.kubectl(t, retainingDefaults, "create -f -")
		u.helm(t, "install")
		u.wantDefaults(t, "after an install", "keep,keep")
		u.helm(t, "upgrade", "csi.storageClasses.cinder.default=true") // as --reuse-values would bring along
		u.wantDefaults(t, "after an upgrade", "keep,keep")
		if strings.Contains(u.helm(t, "template"), "is-default-class") {
			t.Error("helm template names a default without having seen the cluster")
		}
	})

	t.Run("cinder is the first default, and stays as the user leaves it", func(t *testing.T) {
		u.clear(t)
		u.helm(t, "install")
		u.helm(t, "upgrade")
		u.wantDefaults(t, "of a cluster that had none", "cinder,cinder")

		u.kubectl(t, "", "annotate storageclass cinder "+defaultMark+"-")
		u.kubectl(t, "", `patch volumesnapshotclass cinder --type=merge -p {"deletionPolicy":"Retain"}`)
		u.helm(t, "upgrade")
		u.wantDefaults(t, "after the user removed the mark", ",cinder")
		policy := u.kubectl(t, "", "get volumesnapshotclass cinder -o=jsonpath={.deletionPolicy}")
		wantEqual(t, "the edited policy", "Retain", policy)

		u.helm(t, "upgrade", "csi.storageClasses.cinder.default=true")
		u.helm(t, "upgrade", "csi.storageClasses.fast.default=true")
		u.wantDefaults(t, "after the values chose another", "fast,cinder")
	})

	t.Run("a rotated credential outlasts an upgrade", func(t *testing.T) {
		stored := func() string {
			encoded := u.kubectl(t, "", `get secret cloud-config -o=jsonpath={.data.cloud\.conf}`)
			return string(must(base64.StdEncoding.DecodeString(encoded))(t))
		}
		u.clear(t)
		u.helm(t, "install", "cloud.config=first")
		u.helm(t, "upgrade", "cloud.config=second")
		wantEqual(t, "the Secret after a change of the values", "second", stored())
		const rotated = "{apiVersion: v1, kind: Secret, metadata: {name: cloud-config}, stringData: {cloud.conf: rotated}}"
		u.kubectl(t, rotated, "replace -f -")
		for range 2 {
			wantEqual(t, "helm's note", true, strings.Contains(u.helm(t, "upgrade", "cloud.config=second"), "was edited"))
			wantEqual(t, "the Secret after an upgrade", "rotated", stored())
		}
	})

	t.Run("the plain manifests change no default", func(t *testing.T) {
		u.clear(t)
		u.kubectl(t, appliedCinder, "apply -f -")
		u.kubectl(t, "", "apply -f ../../deploy/manifests")
		u.wantDefaults(t, "of an earlier installation", "cinder,")

		u.kubectl(t, "", "delete storageclass cinder")
		u.kubectl(t, retainingDefaults, "create -f -")
		u.kubectl(t, "", "apply -f ../../deploy/manifests")
		u.wantDefaults(t, "after the manifests", "keep,keep")
		u.kubectl(t, "", "create -f ../../deploy/storageclass.yaml")
		u.wantDefaults(t, "after the class", "keep,keep")
	})
}
