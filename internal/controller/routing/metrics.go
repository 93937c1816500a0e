package routing

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"cleat/internal/lb/model"
)

type metrics struct {
	duration    *prometheus.HistogramVec
	errors      *prometheus.CounterVec
	failing     *prometheus.GaugeVec
	unreachable *prometheus.GaugeVec
}

func newMetrics(registry prometheus.Registerer) *metrics {
	with := promauto.With(registry)
	byOperation := []string{"kind", "operation"}
	return &metrics{
		duration: with.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "cleat_routing_pass_duration_seconds",
			Help:    "Time taken by a pass for one Gateway, Ingress or shared IngressClass.",
			Buckets: []float64{0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 1000},
		}, byOperation),
		errors: with.NewCounterVec(prometheus.CounterOpts{
			Name: "cleat_routing_pass_errors_total",
			Help: "Passes for Gateways, Ingresses and shared IngressClasses that failed.",
		}, byOperation),
		failing: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "cleat_routing_failing",
			Help: "Gateways, Ingresses and shared IngressClasses whose last pass failed.",
		}, []string{"kind"}),
		unreachable: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "cleat_routing_unreachable",
			Help: "1 if the cloud shows that traffic cannot reach a Gateway, Ingress or shared IngressClass.",
		}, []string{"kind", "namespace", "name"}),
	}
}

func (m *metrics) observe(kind, operation string, start time.Time, err error) {
	m.duration.WithLabelValues(kind, operation).Observe(time.Since(start).Seconds())
	if err != nil {
		m.errors.WithLabelValues(kind, operation).Inc()
	}
}

func (m *metrics) countFailing(kind string, failing bool) {
	if failing {
		m.failing.WithLabelValues(kind).Inc()
	} else {
		m.failing.WithLabelValues(kind).Dec()
	}
}

func (m *metrics) setUnreachable(owner model.Owner, unreachable bool) {
	value := 0.0
	if unreachable {
		value = 1
	}
	m.unreachable.WithLabelValues(owner.Kind, owner.Namespace, owner.Name).Set(value)
}

func (m *metrics) forgetOwner(owner model.Owner) {
	m.unreachable.DeleteLabelValues(owner.Kind, owner.Namespace, owner.Name)
}
