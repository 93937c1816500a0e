//go:build e2e

// Package boot runs cleat's user-data with real cloud-init and kubeadm on guests of its own.
// Start it with `make boot`.
package boot

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// waitTimeout bounds every wait.
const waitTimeout = 10 * time.Minute

// interrupted ends every wait on a signal, so that the guests' disks and cgroups are still removed.
var interrupted, _ = signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)

func setting(t *testing.T, name string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		t.Fatalf("%s is not set: start this test with make boot", name)
	}
	return value
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// execute runs a program of the machine, and returns its output.
func execute(command ...string) (string, error) {
	out, err := exec.Command(command[0], command[1:]...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%q: %w\n%s", command, err, out)
	}
	return string(out), nil
}

func run(t *testing.T, command ...string) string {
	t.Helper()
	out, err := execute(command...)
	must(t, err)
	return out
}

func await(t *testing.T, what string, check func() error) {
	t.Helper()
	start := time.Now()
	var lastErr error
	err := wait.PollUntilContextTimeout(interrupted, 2*time.Second, waitTimeout, true,
		func(context.Context) (bool, error) {
			lastErr = check()
			return lastErr == nil, nil
		})
	if err != nil {
		t.Fatalf("gave up waiting for %s: %v", what, lastErr)
	}
	t.Logf("%s: after %s", what, time.Since(start).Round(time.Second))
}
