package controller

import (
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	baseversion "k8s.io/component-base/version"
)

// libraryVersion returns the release of Kubernetes whose libraries are in this program, such as v1.37.2.
//
// The libraries call themselves v0.0.0-master unless the linker sets their version, which "go install" cannot do. It
// must not be set to cleat's either, since they choose their feature gates by it.
func libraryVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			// The modules of Kubernetes 1.37.2 have the version v0.37.2.
			if rest, ok := strings.CutPrefix(module.Version, "v0."); ok && module.Path == "k8s.io/cloud-provider" {
				return "v1." + rest
			}
		}
	}
	return "v" + baseversion.DefaultKubeBinaryVersion
}

// libraryMetric stands in for the libraries' own kubernetes_build_info, which dashboards expect of a controller
// manager. The labels about Kubernetes' commit and build are left out, which Prometheus reads as empty.
func libraryMetric() prometheus.Collector {
	major, minor, _ := strings.Cut(baseversion.DefaultKubeBinaryVersion, ".")
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "kubernetes_build_info",
		Help: "Always 1, with the version of the Kubernetes libraries in this program. See cleat_build_info for its own.",
		ConstLabels: prometheus.Labels{
			"major":       major,
			"minor":       minor,
			"git_version": libraryVersion(),
			"go_version":  runtime.Version(),
			"compiler":    runtime.Compiler,
			"platform":    runtime.GOOS + "/" + runtime.GOARCH,
		},
	}, func() float64 { return 1 })
}
