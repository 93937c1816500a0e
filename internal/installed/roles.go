package installed

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// IsNodePlugin reports whether the program is a driver that only serves its Node, and so makes no volumes. Older
// manifests do not say that with a flag, but run it as a DaemonSet without a provisioner.
func (p Program) IsNodePlugin() bool {
	if p.Kind != Driver {
		return false
	}
	if servesController, err := strconv.ParseBool(p.Flag("provide-controller-service")); err == nil {
		return !servesController
	}
	isProvisioner := func(container corev1.Container) bool { return IsSidecar(container, "csi-provisioner") }
	return p.Workload == DaemonSet && !slices.ContainsFunc(p.Pod.Containers, isProvisioner)
}

// IsSidecar reports whether a container is the CSI sidecar of that name, such as "csi-attacher".
func IsSidecar(container corev1.Container, name string) bool {
	return container.Name == name || strings.Contains(container.Image, name)
}

// ManagesCertificates reports whether the program is a controller with --manage-certificates.
func (p Program) ManagesCertificates() bool {
	isOn, _ := strconv.ParseBool(p.Flag("manage-certificates")) // false without the flag
	return p.Kind == Controller && isOn
}
