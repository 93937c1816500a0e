package lb

import (
	"runtime/debug"
	"testing"
)

// TestMain makes the garbage collector run less often. Thousands of short simulations allocate much and keep little,
// so at the default pace it would run after every few megabytes.
func TestMain(m *testing.M) {
	debug.SetGCPercent(800)
	m.Run()
}
