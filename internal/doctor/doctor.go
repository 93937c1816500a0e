// Package doctor is "cleat doctor". To the checks of the settings and the cloud it adds those of a cluster and of the
// server it runs on, which ask the code that the controller and the volume driver run. It only reads and logs in,
// and if asked connects to the addresses of Services.
package doctor

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"time"

	"cleat/internal/checkup"
	"cleat/internal/config"
	"cleat/internal/openstack"
)

// Options say what to check.
type Options struct {
	Source config.Source
	Cloud  openstack.Options
	// Cluster is nil to leave the cluster out.
	Cluster *Cluster
	// Node allows reading this server's config drive, and asking the metadata service.
	Node bool
	// Timeout limits each check.
	Timeout time.Duration
	// Trace, if set, gets a line for each request to the cloud.
	Trace io.Writer
}

// Run makes the checks. It fails only if ctx ends; every other failure is in the Report.
func Run(ctx context.Context, options Options) (*Report, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // ends the shared reads

	exam := config.Examine(options.Source)
	secrets := exam.Config.Secrets()
	if c := options.Cluster; c != nil && c.Config != nil {
		secrets = append(secrets, c.Config.BearerToken, c.Config.Password)
	}
	mask := checkup.NewMask(secrets...)
	if options.Trace != nil {
		options.Cloud.Log = newTrace(options.Trace, mask)
	}

	cloud := checkup.NewCloud(ctx, options.Timeout, exam, options.Cloud)
	defer cloud.Close()
	checks := cloud.Checks()
	if options.Cluster != nil {
		checks = append(checks, newCluster(ctx, options, cloud).checks()...)
	}
	if options.Node {
		checks = append(checks, serverChecks(cloud)...)
	}

	results := checkup.Run(ctx, options.Timeout, checks)
	if err := ctx.Err(); err != nil {
		return nil, fmt.Errorf("run the checks: %w", err)
	}
	checkup.Respell(exam.Config, results)
	mask.Apply(results)
	return newReport(results, options), nil
}

// newTrace returns a logger that writes every record, without its level and with secrets masked.
func newTrace(w io.Writer, mask checkup.Mask) *slog.Logger {
	const everything = slog.Level(-10)
	replace := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.LevelKey {
			return slog.Attr{}
		}
		if kind := a.Value.Kind(); kind == slog.KindString || kind == slog.KindAny {
			a.Value = slog.StringValue(mask.Text(a.Value.String()))
		}
		return a
	}
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: everything, ReplaceAttr: replace}))
}
