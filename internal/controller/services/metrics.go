package services

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
)

type metrics struct {
	duration       *prometheus.HistogramVec
	passes, errors *prometheus.CounterVec
	failing        prometheus.Gauge
	unreachable    *prometheus.GaugeVec
}

func newMetrics(registry prometheus.Registerer) *metrics {
	with := promauto.With(registry)
	byOperation := []string{"operation"}
	buckets := append([]float64{0.01, 0.05, 0.1, 0.5, 1}, prometheus.LinearBuckets(2.5, 2.5, 12)...)
	return &metrics{
		duration: with.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "cloudprovider_openstack_reconcile_duration_seconds",
			Help:    "Time taken by a pass for one Service.",
			Buckets: append(buckets, 50, 75, 100, 1000),
		}, byOperation),
		passes: with.NewCounterVec(prometheus.CounterOpts{
			Name: "cloudprovider_openstack_reconcile_total",
			Help: "Passes for Services.",
		}, byOperation),
		errors: with.NewCounterVec(prometheus.CounterOpts{
			Name: "cloudprovider_openstack_reconcile_errors_total",
			Help: "Passes for Services that failed.",
		}, byOperation),
		failing: with.NewGauge(prometheus.GaugeOpts{
			Name: "cleat_services_failing",
			Help: "Services whose last pass failed.",
		}),
		unreachable: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "cleat_service_unreachable",
			Help: "1 if the cloud shows that traffic cannot reach a port of a Service that has an address.",
		}, []string{"namespace", "name"}),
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

func (m *metrics) setUnreachable(service *corev1.Service, unreachable bool) {
	value := 0.0
	if unreachable {
		value = 1
	}
	m.unreachable.WithLabelValues(service.Namespace, service.Name).Set(value)
}

// forgetService drops the series of the Service "namespace/name".
func (m *metrics) forgetService(key string) {
	namespace, name, _ := strings.Cut(key, "/")
	m.unreachable.DeleteLabelValues(namespace, name)
}
