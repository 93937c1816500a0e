package infra

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cleat/internal/cluster/spec"
	"cleat/internal/sim"
)

// cut ends a run at its nth write, be that to the cloud or to the state.
type cut struct {
	cloud  *sim.Cloud
	left   atomic.Int64
	cancel func()
	// kill lets nothing more through, and lands lets the nth write itself take effect.
	kill, lands bool
}

var errCut = errors.New("the run was cut")

func (c *cut) RoundTrip(r *http.Request) (*http.Response, error) {
	if c.kill && c.left.Load() <= 0 {
		return nil, errCut
	}
	if r.Method == http.MethodGet || r.Method == http.MethodHead || strings.HasSuffix(r.URL.Path, "/auth/tokens") ||
		c.left.Add(-1) != 0 {
		return c.cloud.RoundTrip(r)
	}
	if c.lands {
		if response, err := c.cloud.RoundTrip(r); err == nil {
			response.Body.Close()
		}
	}
	c.cancel()
	return nil, errCut
}

// interrupt reports whether the run had an nth write.
func (s *scene) interrupt(n int, kill, lands bool, run func(context.Context) error) bool {
	ctx, cancel := context.WithCancel(s.t.Context())
	defer cancel()
	c := &cut{cloud: s.cloud, cancel: cancel, kill: kill, lands: lands}
	c.left.Store(int64(n))
	s.transport = c
	err := run(ctx)
	s.transport = s.cloud
	if c.left.Load() > 0 {
		s.ok(err)
		return false
	}
	if kill {
		time.Sleep(3 * time.Minute) // the lock expires
	}
	return true
}

func TestARunIsCutAtEachWriteInTurn(t *testing.T) {
	t.Parallel()
	full := func(c *spec.Cluster) { c.SSH.PublicKey, c.Groups[1].RootVolume.SizeGB = testKey, 10 }
	for name, test := range map[string]struct {
		cloud       sim.Options
		kill, lands bool
	}{
		"killed before the write":       {sim.Options{}, true, false},
		"killed after the write":        {sim.Options{}, true, true},
		"Ctrl-C":                        {sim.Options{}, false, true},
		"killed on Contrail":            {sim.Contrail(), true, true},
		"killed with no load balancers": {sim.NoLoadBalancers(), true, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var whole map[string]int
			play(t, test.cloud, func(_ *testing.T, s *scene) { s.update(); whole = s.resourceCounts() }, small, full)
			n := 0
			for more := true; more && !t.Failed(); {
				n++
				play(t, test.cloud, func(t *testing.T, s *scene) {
					update := func(ctx context.Context) error { return s.tryUpdate(ctx, "") }
					more = s.interrupt(n, test.kill, test.lands, update)
					s.update()
					same(t, "resources after resuming", s.resourceCounts(), whole)
					s.interrupt(n, test.kill, test.lands, func(ctx context.Context) error {
						_, err := s.tryDelete(ctx, false)
						return err
					})
					s.delete()
				}, small, full)
				if !test.kill || !test.lands {
					continue
				}
				play(t, test.cloud, func(_ *testing.T, s *scene) { // and without resuming, where the state knows least
					s.interrupt(n, test.kill, test.lands, func(ctx context.Context) error { return s.tryUpdate(ctx, "") })
					s.delete()
				}, small, full)
			}
			if t.Logf("stopped at write %d", n); n < 20 {
				t.Errorf("a build has more writes than that")
			}
		})
	}
}

func TestEachAnswerIsLostInTurn(t *testing.T) {
	t.Parallel()
	var whole map[string]int
	play(t, sim.Options{}, func(_ *testing.T, s *scene) { s.update(); whole = s.resourceCounts() }, small)
	for n, more := int64(1), true; more && !t.Failed(); n++ {
		play(t, sim.Options{}, func(t *testing.T, s *scene) {
			var writes atomic.Int64
			s.cloud.SetHook(func(r sim.Request) sim.Fault {
				return sim.Fault{LoseReply: r.IsWrite() && r.Service != sim.Swift && writes.Add(1) == n}
			})
			s.update() // the same run must cope
			same(t, "resources", s.resourceCounts(), whole)
			s.delete()
			more = writes.Load() >= n
		}, small)
	}
}

// lateTransport gives up on a request, as a killed process does, and lets it take effect later.
type lateTransport struct {
	cloud  *sim.Cloud
	path   string
	cancel func()
	late   *sync.WaitGroup
}

func (s lateTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodPost || !strings.HasSuffix(r.URL.Path, s.path) {
		return s.cloud.RoundTrip(r)
	}
	s.late.Go(func() {
		time.Sleep(10 * time.Second)
		if response, err := s.cloud.RoundTrip(r.WithContext(context.Background())); err == nil {
			response.Body.Close()
		}
	})
	s.cancel()
	return nil, errCut
}

func TestACreateLandsAfterTheNextRunHasBegun(t *testing.T) {
	t.Parallel()
	var whole map[string]int
	play(t, sim.Options{}, func(_ *testing.T, s *scene) { s.update(); whole = s.resourceCounts() }, small)
	for _, path := range []string{"/networks", "/ports", "/loadbalancers", "/floatingips", "/servers"} {
		for _, resume := range []bool{true, false} {
			play(t, sim.Options{}, func(t *testing.T, s *scene) {
				ctx, cancel := context.WithCancel(t.Context())
				var late sync.WaitGroup
				s.transport = lateTransport{s.cloud, path, cancel, &late}
				if s.tryUpdate(ctx, "") == nil {
					t.Fatalf("no create of %s was cut", path)
				}
				if s.transport = s.cloud; resume {
					s.update()
					late.Wait()
					same(t, "resources after a late create of "+path, s.resourceCounts(), whole)
				}
				s.delete()
				late.Wait()
				same(t, "the project after a late create of "+path, s.cloud.Resources(""), s.before)
			}, small)
		}
	}
}
