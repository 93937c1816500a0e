package infra

import (
	"runtime/debug"
	"testing"
)

// TestMain collects garbage less often. The tests run hundreds of whole builds on a small heap, and would otherwise
// spend an eighth of their time in the collector.
func TestMain(m *testing.M) {
	debug.SetGCPercent(800)
	m.Run()
}
