// Package deploy holds the Helm charts of the add-ons that cleat installs in the clusters that it builds.
package deploy

import "embed"

// The charts' folders in Files.
const (
	// Cleat has the cloud controller and the volume driver. It is also the chart that users install with Helm.
	Cleat              = "chart"
	Flannel            = "addons/flannel"
	NetworkPolicy      = "addons/network-policy"
	Backup             = "addons/backup"
	MetricsServer      = "addons/metrics-server"
	SnapshotController = "addons/snapshot-controller"
)

// SharedTemplates is the file in Files that defines the templates which the charts under addons/ have in common.
const SharedTemplates = "addons/_shared.tpl"

// Files holds the charts.
//
//go:embed all:chart all:addons
var Files embed.FS
