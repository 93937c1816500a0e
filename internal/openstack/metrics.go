package openstack

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Metrics counts requests and shows the state of the credential.
type Metrics struct {
	duration         *prometheus.HistogramVec
	requests, errors *prometheus.CounterVec
	logins           *prometheus.CounterVec

	credentialValid, reloadOK, restartNeeded, tokenExpiry prometheus.Gauge
	rotations                                             prometheus.Counter
}

// NewMetrics makes the metrics and registers them, unless registry is nil.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	with := promauto.With(registry)
	counter := func(name, label, help string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	}
	gauge := func(name, help string) prometheus.Gauge {
		return with.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}

	m := &Metrics{
		duration: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "openstack_api_request_duration_seconds", Help: "Time taken by an OpenStack API call.",
		}, []string{"request"}),
		requests: counter("openstack_api_requests_total", "request", "OpenStack API calls; a paged list counts once."),
		errors:   counter("openstack_api_request_errors_total", "request", "OpenStack API calls that failed."),
		logins:   counter("cleat_logins_total", "result", "Keystone logins, by result: success or failure."),

		credentialValid: gauge("cleat_credential_valid", "1 if the last login with the credential in use worked, else 0."),
		reloadOK:        gauge("cleat_config_reload_successful", "0 while the configuration on disk is refused, else 1."),
		restartNeeded: gauge("cleat_config_settings_awaiting_restart",
			"Changed settings that take effect only after a restart."),
		tokenExpiry: gauge("cleat_token_expiry_timestamp_seconds", "When the token in use expires."),
		rotations: with.NewCounter(prometheus.CounterOpts{
			Name: "cleat_credential_rotations_total", Help: "Changed credentials that were taken up.",
		}),
	}
	m.reloadOK.Set(1)
	return m
}

func (m *Metrics) observeRequest(name string, start time.Time, err error) {
	if name == "" {
		return
	}
	m.duration.WithLabelValues(name).Observe(time.Since(start).Seconds())
	m.requests.WithLabelValues(name).Inc()
	if err != nil {
		m.errors.WithLabelValues(name).Inc()
	}
}

func (m *Metrics) observeLogin(err error) {
	result := "success"
	if err != nil {
		result = "failure"
	}
	m.logins.WithLabelValues(result).Inc()
}
