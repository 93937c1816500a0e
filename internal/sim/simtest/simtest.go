// Package simtest holds the set-up that tests against the simulated cloud have in common.
package simtest

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"cleat/internal/sim"
)

// Serve serves the cloud on loopback until the test ends, and returns its base URL. Under
// testing/synctest use the cloud itself as the transport instead, with sim.BaseURL.
func Serve(t testing.TB, cloud *sim.Cloud) string {
	t.Helper()
	server := httptest.NewServer(cloud)
	t.Cleanup(func() {
		server.CloseClientConnections() // releases requests that hang
		server.Close()
	})
	return server.URL
}

// ConfigFile writes text to a new cloud.conf and returns its path.
func ConfigFile(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "cloud.conf")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// ByHand makes a call in the seeded project as an operator would, fails the test if it is refused,
// and lets the cloud finish the work. It returns the ID of the resource in the answer, if any.
func ByHand(t testing.TB, cloud *sim.Cloud, service sim.Service, method, path, body string) string {
	t.Helper()
	status, answer := cloud.Do("", service, method, path, body)
	if status >= http.StatusBadRequest {
		t.Fatalf("%s %s %s: %d %s", service, method, path, status, answer)
	}

	cloud.Settle()
	var envelope map[string]struct{ ID string }
	if json.Unmarshal(answer, &envelope) == nil {
		for _, resource := range envelope {
			return resource.ID
		}
	}
	return ""
}

// Match selects requests by service, method and a part of the path. An empty value matches all.
func Match(service sim.Service, method, pathPart string) func(sim.Request) bool {
	return func(r sim.Request) bool {
		serviceMatches := service == "" || r.Service == service
		methodMatches := method == "" || r.Method == method
		return serviceMatches && methodMatches && strings.Contains(r.Path, pathPart)
	}
}

// Always is a hook that gives every matching request the fault.
func Always(match func(sim.Request) bool, fault sim.Fault) sim.Hook {
	return func(r sim.Request) sim.Fault {
		if match(r) {
			return fault
		}
		return sim.Fault{}
	}
}

// Nth is a hook that gives the fault to one matching request, counting from 1.
func Nth(n int, match func(sim.Request) bool, fault sim.Fault) sim.Hook {
	var seen atomic.Int64
	isNth := func(r sim.Request) bool {
		if !match(r) {
			return false
		}
		return seen.Add(1) == int64(n)
	}
	return Always(isNth, fault)
}
