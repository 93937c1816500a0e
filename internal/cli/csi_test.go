package cli

import (
	"path/filepath"
	"strings"
	"testing"
)

// Each of these ends before the driver opens a socket or reads any metadata.
func TestCSICommandLine(t *testing.T) {
	const plugin = "/bin/cinder-csi-plugin"
	dir := t.TempDir()
	endpoint, missing := "--endpoint=unix://"+filepath.Join(dir, "csi.sock"), "--cloud-config="+filepath.Join(dir, "missing.conf")
	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{plugin, "--version"}, exitOK, "cleat "},
		{[]string{"cleat", "csi"}, exitUsage, "--endpoint is required"},
		{[]string{plugin, endpoint, missing, "stray"}, exitUsage, "takes no arguments"},
		// The arguments of the peer's manifest, chart and kops addon. A failed start must not exit with 0.
		{[]string{plugin, endpoint, missing, "--cluster=kubernetes", "--pvc-annotations", "--v=0"}, exitFailed, "missing.conf"},
		{[]string{plugin, "-v=0", endpoint, missing, "--cluster=kubernetes", "--provide-node-service=false", "--http-endpoint=127.0.0.1:0", ""}, exitFailed, "missing.conf"},
		{[]string{plugin, endpoint, missing, "--nodeid=node", "--vmodule=none=0", "--log-flush-frequency=5s", "--with_topology=false"}, exitFailed, "missing.conf"},
	} {
		var output strings.Builder
		if status := Main(c.args, &output, &output); status != c.status || !strings.Contains(output.String(), c.want) {
			t.Errorf("%q: status %d, want %d and %q in:\n%s", c.args, status, c.status, c.want, &output)
		}
	}
}
