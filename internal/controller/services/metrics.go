package services

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	duration       *prometheus.HistogramVec
	passes, errors *prometheus.CounterVec
	failing        prometheus.Gauge
}

func newMetrics(registry prometheus.Registerer) *metrics {
	with, byOperation := promauto.With(registry), []string{"operation"}
	buckets := append([]float64{0.01, 0.05, 0.1, 0.5, 1}, prometheus.LinearBuckets(2.5, 2.5, 12)...)
	return &metrics{
		duration: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "cloudprovider_openstack_reconcile_duration_seconds", Help: "Time taken by a pass for one Service.",
			Buckets: append(buckets, 50, 75, 100, 1000),
		}, byOperation),
		passes: with.NewCounterVec(prometheus.CounterOpts{
			Name: "cloudprovider_openstack_reconcile_total", Help: "Passes for Services.",
		}, byOperation),
		errors: with.NewCounterVec(prometheus.CounterOpts{
			Name: "cloudprovider_openstack_reconcile_errors_total", Help: "Passes for Services that failed.",
		}, byOperation),
		failing: with.NewGauge(prometheus.GaugeOpts{Name: "cleat_services_failing", Help: "Services whose last pass failed."}),
	}
}

func (m *metrics) observe(operation string, start time.Time, err error) {
	m.duration.WithLabelValues(operation).Observe(time.Since(start).Seconds())
	m.passes.WithLabelValues(operation).Inc()
	if err != nil {
		m.errors.WithLabelValues(operation).Inc()
	}
}

func (m *metrics) countFailing(failing bool) {
	if failing {
		m.failing.Inc()
	} else {
		m.failing.Dec()
	}
}
