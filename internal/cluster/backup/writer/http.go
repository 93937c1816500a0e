package writer

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Handler serves /metrics, and /readyz, which succeeds while there is a backup that is not stale.
func (w *Writer) Handler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "cleat_backup_last_success_timestamp_seconds",
		Help: "When the newest backup of etcd was taken, or 0 if there is none.",
	}, func() float64 { return float64(w.Newest()) }))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /readyz", func(answer http.ResponseWriter, _ *http.Request) {
		if !w.IsCurrent() {
			http.Error(answer, "there is no current backup", http.StatusServiceUnavailable)
		}
	})
	return mux
}
