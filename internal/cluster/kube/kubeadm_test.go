package kube

import (
	"testing"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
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
