package spec

import (
	"regexp"

	"cleat/internal/fault"
)

var etcdVersion = regexp.MustCompile(`^3\.[1-9]\d?\.(0|[1-9]\d{0,2})$`)

// KubeadmEtcd returns the oldest release of etcd that kubeadm installs with a minor version of Kubernetes. Its later
// patch releases may install a later patch release of etcd.
func KubeadmEtcd(kubernetesVersion string) string {
	switch minor := Minor(kubernetesVersion); {
	case minor >= 37:
		return "3.7.0"
	case minor >= 34:
		return "3.6.4"
	case minor == 33:
		return "3.5.21"
	default:
		return "3.5.15"
	}
}

// checkEtcdVersion allows only the minor version of etcd for which kubeadm writes the flags. So etcd can neither skip
// nor go back a minor version unless Kubernetes does.
func (c *Cluster) checkEtcdVersion(p *Problems) {
	kubeadmMinor := Minor(KubeadmEtcd(c.KubernetesVersion))
	switch {
	case c.EtcdVersion == "":
	case !etcdVersion.MatchString(c.EtcdVersion):
		p.Add(fault.Errorf("etcdVersion is %q", c.EtcdVersion).WithSetting("etcdVersion").
			WithFix("give all three numbers, like 3.6.11"))
	case Minor(c.EtcdVersion) != kubeadmMinor:
		p.Add(fault.Errorf("etcdVersion is %s, but Kubernetes %s goes with etcd 3.%d",
			c.EtcdVersion, c.KubernetesVersion, kubeadmMinor).
			WithSetting("etcdVersion").WithFix("remove etcdVersion"))
	}
}
