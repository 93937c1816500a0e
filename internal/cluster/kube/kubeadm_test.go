package kube

import (
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/spec"
)

func TestAJoiningServerGetsItsOwnEtcdTagAndNotTheLastOnes(t *testing.T) {
	client := &Client{Interface: fake.NewClientset()}
	configMaps := client.CoreV1().ConfigMaps(system)
	_, err := configMaps.Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "kubeadm-config"},
		Data:       map[string]string{"ClusterConfiguration": "etcd:\n  local:\n    dataDir: /var/lib/etcd\n"},
	}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}

	for _, tag := range []string{"", "3.6.11-0", ""} {
		if err := client.PrepareControlPlane(t.Context(), ControlPlane{Version: "1.36.8", EtcdTag: tag}); err != nil {
			t.Fatal(err)
		}
		stored, err := configMaps.Get(t.Context(), "kubeadm-config", metav1.GetOptions{})
		if err != nil {
			t.Fatal(err)
		}
		var config struct {
			Etcd struct{ Local map[string]string }
		}
		err = yaml.Unmarshal([]byte(stored.Data["ClusterConfiguration"]), &config)
		if local := config.Etcd.Local; err != nil || local["imageTag"] != tag || local["dataDir"] != "/var/lib/etcd" {
			t.Errorf("for the tag %q, etcd has %v: %v", tag, local, err)
		}
	}
}

func TestCleatReplacesItsOwnFlagsAndKeepsThoseAddedByHand(t *testing.T) {
	apply := func(stored string, c *spec.Cluster) (string, error) {
		var document yaml.Node
		check(t, yaml.Unmarshal([]byte(stored), &document))
		err := setComponents(document.Content[0], bootstrap.ComponentsOf(c, bootstrap.Protection{}))
		text, _ := yaml.Marshal(&document)
		return string(text), err
	}

	mistaken := &spec.Cluster{APIServer: spec.APIServer{
		ExtraArgs: map[string]string{"no-such-flag": "x"}, ExtraVolumes: []spec.Volume{{HostPath: "/mistake"}},
	}}
	stored, err := apply("apiServer: {extraArgs: [{name: by-hand, value: x}], extraVolumes: [{name: mine}]}", mistaken)
	check(t, err)
	if !strings.Contains(stored, "no-such-flag") || !strings.Contains(stored, "/mistake") {
		t.Errorf("the spec's settings are missing: %s", stored)
	}
	stored, err = apply(stored, &spec.Cluster{})
	check(t, err)
	for text, want := range map[string]bool{"no-such-flag": false, "/mistake": false, "by-hand": true, "mine": true} {
		if strings.Contains(stored, text) != want {
			t.Errorf("%q is there: %t, in %s", text, !want, stored)
		}
	}

	const encrypted = "apiServer: {extraArgs: [{name: encryption-provider-config, value: /mine.yaml}]}"
	if _, err := apply(encrypted, &spec.Cluster{}); !IsPermanent(err) {
		t.Errorf("an encryption that was set up by hand is replaced: %v", err)
	}
	stored, err = apply(encrypted, &spec.Cluster{
		APIServer: spec.APIServer{ExtraArgs: map[string]string{bootstrap.EncryptionFlag: "/mine.yaml"}},
	})
	check(t, err)
	if _, err := apply(stored, &spec.Cluster{}); !IsPermanent(err) {
		t.Errorf("an encryption that has left the spec is dropped: %v", err)
	}
}
