//go:build e2e

package boot

import (
	"strings"
	"testing"
)

// The minor versions of Kubernetes that test/boot/build provides.
const (
	oldMinor = "1.33"
	newMinor = "1.34"
)

func kubernetesProgram(t *testing.T, minor, name string) string {
	return setting(t, "BOOT_DIR") + "/kubernetes/" + minor + "/bin/" + name
}

// kubernetesVersion returns the one patch release that the mirror has of a minor version.
func kubernetesVersion(t *testing.T, minor string) string {
	return strings.Trim(run(t, kubernetesProgram(t, minor, "kubeadm"), "version", "-o", "short"), "v\n")
}

// stockDisk has no more than a cloud image.
func stockDisk(t *testing.T) string { return setting(t, "BOOT_DIR") + "/stock.img" }

// preparedDisk has containerd and Kubernetes' packages too.
func preparedDisk(t *testing.T, minor string) string {
	return setting(t, "BOOT_DIR") + "/prepared-" + minor + ".img"
}

// preloadedDisk makes in a new folder a prepared disk whose containerd has unpacked the mirror's layers for that
// version. A server still asks the mirror what each tag means, and fetches the layers that it lacks.
func (m *mirror) preloadedDisk(t *testing.T, dir, minor string) string {
	m.writeLayout(t, dir+"/images", minor)
	run(t, "cp", "--sparse=always", preparedDisk(t, minor), dir+"/disk")
	run(t, "./preload", dir+"/disk", dir+"/images")
	run(t, "rm", "-r", dir+"/images")
	return dir + "/disk"
}
