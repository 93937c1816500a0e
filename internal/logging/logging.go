// Package logging connects log/slog to klog, so that one sink and one --v serve cleat and the Kubernetes libraries.
package logging

import (
	"context"
	"log/slog"
	"slices"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
)

// New returns a logger that writes to klog.
func New() *slog.Logger {
	return slog.New(handler{Handler: logr.ToSlogHandler(klog.Background())})
}

// handler puts the attributes of slog.Logger.With into each record. klog's own handler stores them and never prints
// them. Attributes that are added after WithGroup, which cleat does not use, are left to klog.
type handler struct {
	slog.Handler
	attrs []slog.Attr
}

// WithAttrs implements slog.Handler.
func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{Handler: h.Handler, attrs: slices.Concat(h.attrs, attrs)}
}

// Handle implements slog.Handler.
func (h handler) Handle(ctx context.Context, record slog.Record) error {
	full := slog.NewRecord(record.Time, record.Level, record.Message, record.PC)
	full.AddAttrs(h.attrs...)
	record.Attrs(func(attr slog.Attr) bool {
		full.AddAttrs(attr)
		return true
	})
	return h.Handler.Handle(ctx, full)
}
