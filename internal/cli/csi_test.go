package cli

import (
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/klog/v2"
)

// Each of these ends before the driver opens a socket or reads any metadata.
func TestTheDriverTakesThePeersArgumentsAndFailsOnBadOnes(t *testing.T) {
	// The driver leaves a goroutine that flushes the log, which would race with a later command that sets the logger.
	t.Cleanup(klog.StopFlushDaemon)
	const plugin = "/bin/cinder-csi-plugin"
	dir := t.TempDir()
	endpoint := "--endpoint=unix://" + filepath.Join(dir, "csi.sock")
	missingConfig := "--cloud-config=" + filepath.Join(dir, "missing.conf")
	with := func(more ...string) []string { return append([]string{plugin, endpoint, missingConfig}, more...) }

	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{args: []string{plugin, "--version"}, status: exitOK, want: "cleat "},
		{args: []string{"cleat", "csi"}, status: exitUsage, want: "--endpoint is required"},
		{args: []string{"cleat", "csi"}, status: exitUsage, want: "needs --cloud-config"},
		{args: with("stray"), status: exitUsage, want: "takes no arguments"},
		// The arguments of the peer's manifest, chart and kops addon. A failed start must not exit with 0.
		{args: with("--cluster=kubernetes", "--pvc-annotations", "--v=0"), status: exitFailed, want: "missing.conf"},
		{
			args:   with("-v=0", "--cluster=kubernetes", "--provide-node-service=false", "--http-endpoint=127.0.0.1:0", ""),
			status: exitFailed,
			want:   "missing.conf",
		},
		{
			args:   with("--nodeid=node", "--vmodule=none=0", "--log-flush-frequency=5s", "--with_topology=false"),
			status: exitFailed,
			want:   "missing.conf",
		},
	} {
		var output strings.Builder
		status := Main(c.args, &output, &output)
		if status != c.status || !strings.Contains(output.String(), c.want) {
			t.Errorf("%q: status %d, want %d and %q in:\n%s", c.args, status, c.status, c.want, &output)
		}
	}
}
