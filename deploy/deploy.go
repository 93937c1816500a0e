// Package deploy holds the manifests that a new cluster gets. Those in manifests/ are generated from the chart.
package deploy

import "embed"

// The names of the manifests in Files.
const (
	Flannel    = "flannel.yaml"
	Controller = "manifests/controller.yaml"
	CSI        = "manifests/csi.yaml"
)

// What stands in the manifests for the values that only the installer knows.
const (
	ImagePlaceholder   = "YOUR_IMAGE"
	PodCIDRPlaceholder = "POD_CIDR"
)

// Files holds the manifests.
//
//go:embed flannel.yaml manifests/*.yaml
var Files embed.FS
