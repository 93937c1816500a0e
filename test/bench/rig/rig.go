// Package rig holds what the benchmark and the soak test share: programs run as processes, and the calls that the
// CSI sidecars make.
package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"cleat/internal/localkube/child"
)

// Must returns value, and panics on a failure of the set-up.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Check panics on a failure of the set-up.
func Check(err error) {
	if err != nil {
		panic(err)
	}
}

// Program is a running process.
type Program struct {
	*child.Process
	pid int
}

// Start runs cmd until the test ends, and shows the end of its log if the test fails.
func Start(t testing.TB, cmd *exec.Cmd) *Program {
	t.Helper()
	process, err := child.Start(cmd, filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		process.Kill()
		if t.Failed() {
			t.Log(process.Err())
		}
	})
	return &Program{Process: process, pid: cmd.Process.Pid}
}

// PeakMiB is the most resident memory that the process has had. It needs Linux.
func (p *Program) PeakMiB() (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.pid))
	if err != nil {
		return 0, fmt.Errorf("read the peak memory: %w", err)
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib float64
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return 0, fmt.Errorf("read the peak memory of process %d: %w", p.pid, err)
	}
	return kib / 1024, nil
}
