// Package release tells monitoring which build of cleat is running.
package release

import (
	"runtime"

	"github.com/prometheus/client_golang/prometheus"
)

// Metric returns cleat_build_info, which every process that serves metrics registers.
func Metric(version string) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name:        "cleat_build_info",
		Help:        "Always 1, with the version of cleat and that of the Go compiler that built it.",
		ConstLabels: prometheus.Labels{"version": version, "go_version": runtime.Version()},
	}, func() float64 { return 1 })
}
