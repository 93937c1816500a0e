// Package kubetest gives a test its own real Kubernetes API server. It fails, and never skips, if
// there can be none.
package kubetest

import (
	"context"
	"os"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"cleat/internal/localkube"
)

const (
	timeout      = 2 * time.Minute
	pollInterval = 100 * time.Millisecond
)

// Programs finds kube-apiserver and etcd, and installs them if need be.
func Programs(t testing.TB) localkube.Programs {
	t.Helper()
	cache, _ := os.UserCacheDir() // FindPrograms complains if it needs one
	programs, err := localkube.FindPrograms(t.Context(), localkube.Sources{
		Assets: os.Getenv("KUBEBUILDER_ASSETS"), Cache: cache, Progress: t.Output(),
	})
	if err != nil {
		t.Fatal(err)
	}
	return programs
}

// Start runs an empty cluster until the test ends. That costs a few seconds, so let subtests share one.
func Start(t testing.TB) *localkube.Cluster {
	t.Helper()
	cluster, err := localkube.Start(t.Context(), Programs(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := cluster.Stop(); err != nil {
			t.Error(err)
		}
	})
	return cluster
}

// AddUser adds a service account that may do only what rules say, such as localkube.ChartRules.
func AddUser(t testing.TB, cluster *localkube.Cluster, name string, rules []rbacv1.PolicyRule) localkube.User {
	t.Helper()
	user, err := cluster.AddUser(t.Context(), name, rules)
	if err != nil {
		t.Fatal(err)
	}
	return user
}

// Eventually calls check until it returns nil. If that takes minutes, the test fails with the last
// error. It also works in a clean-up function.
func Eventually(t testing.TB, what string, check func(context.Context) error) {
	t.Helper()
	// The checks' context outlasts the wait, so that the last error is the check's own and not a time-out.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 2*timeout)
	defer cancel()

	var lastErr error
	err := wait.PollUntilContextTimeout(ctx, pollInterval, timeout, true, func(context.Context) (bool, error) {
		lastErr = check(ctx)
		return lastErr == nil, nil
	})
	if err != nil {
		t.Fatalf("waited %s for %s: %v", timeout, what, lastErr)
	}
}
