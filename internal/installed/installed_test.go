package installed

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

func TestOnlyTheControllerAndTheDriverAreRecognised(t *testing.T) {
	for _, test := range []struct {
		image, command string
		want           Kind
	}{
		{"example.com/cleat:1", "/bin/cleat controller", Controller},
		{"example.com/cleat:1", "/bin/cleat csi", Driver},
		{"example.com/cinder-csi-plugin:1", "", Driver},
		{"example.com/cleat:1", "/bin/cleat backup serve --cloud-config=/etc/cleat/cloud.conf", ""},
		{"example.com/openstack-cloud-controller-manager:1", "/bin/cleat backup serve", ""},
	} {
		container := corev1.Container{Image: test.image, Command: strings.Fields(test.command)}
		if got := kindOf(container); got != test.want {
			t.Errorf("%q in %s is %q, want %q", test.command, test.image, got, test.want)
		}
	}
}

func TestANodePluginIsADriverThatMakesNoVolumes(t *testing.T) {
	for _, test := range []struct {
		flag, sidecar string
		want          bool
	}{
		{"--provide-controller-service=false", "csi-provisioner", true},
		{"--provide-controller-service=true", "registrar", false},
		{"--v=1", "registrar", true},
		{"--v=1", "csi-provisioner", false},
	} {
		var set appsv1.DaemonSet
		set.Spec.Template.Spec.Containers = []corev1.Container{
			{Image: "cinder-csi-plugin", Args: []string{test.flag}}, {Name: test.sidecar},
		}
		if got := In(&set)[0].IsNodePlugin(); got != test.want {
			t.Errorf("with %s beside %s: got %v", test.flag, test.sidecar, got)
		}
	}
}
