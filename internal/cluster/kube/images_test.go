package kube

import "testing"

func TestCoreDNSFollowsKubeadmButNeverBackwards(t *testing.T) {
	const ofKubeadm = "registry.k8s.io/coredns/coredns:"
	for _, test := range []struct{ name, image, kubernetes, want string }{
		{"after an upgrade", ofKubeadm + "v1.12.0", "1.34.3", "1.12.1"},
		{"from a mirror", "mirror.test:5000/coredns/coredns:v1.9.4", "1.33.0", "1.12.0"},
		{"while the control plane is behind", ofKubeadm + "v1.12.0", "", ""},
		{"up to date", ofKubeadm + "v1.12.1", "1.34.3", ""},
		{"ahead", ofKubeadm + "v1.14.0", "1.34.3", ""},
		{"an unknown Kubernetes", ofKubeadm + "v1.12.0", "1.99.0", ""},
		{"another image", "docker.io/coredns/coredns:1.11.0", "1.34.3", ""},
		{"another build", ofKubeadm + "v1.11.0-own.1", "1.34.3", ""},
		{"a digest", ofKubeadm + "v1.11.0@sha256:abc", "1.34.3", ""},
	} {
		if got := newerCoreDNS(test.image, test.kubernetes); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}
