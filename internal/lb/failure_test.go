package lb

import (
	"context"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"cleat/internal/sim"
)

// writeFailure is one way in which a write fails. After a crash nothing more is sent, and the Manager's
// memory is lost.
type writeFailure struct {
	name  string
	fault sim.Fault
	crash bool
}

func writeFailures() []writeFailure {
	return []writeFailure{
		{name: "refused", fault: sim.Fault{Status: http.StatusInternalServerError}},
		{name: "dropped", fault: sim.Fault{Drop: true}},
		{name: "reply lost", fault: sim.Fault{LoseReply: true}},
		{name: "crash before", fault: sim.Fault{Drop: true}, crash: true},
		{name: "crash after", fault: sim.Fault{LoseReply: true}, crash: true},
	}
}

// failWrite runs do with a failure at the nth write, if it makes that many.
func (s *simCluster) failWrite(m writeFailure, n int, do func(context.Context) error) {
	ctx, crash := context.WithCancel(s.Context())
	defer crash()
	var writes atomic.Int64
	s.SetHook(func(r sim.Request) sim.Fault {
		if !r.IsWrite() {
			return sim.Fault{}
		}
		if ctx.Err() != nil {
			return sim.Fault{Drop: true}
		}

		number := writes.Add(1)
		if number != int64(n) {
			return sim.Fault{}
		}
		if m.crash {
			crash()
		}
		return m.fault
	})
	_ = do(ctx) // what counts is the state that the next passes reach
	if ctx.Err() != nil {
		time.Sleep(time.Second)
		s.restart()
	}
	s.SetHook(nil)
}

func (s *simCluster) ensuring(service *corev1.Service) func(context.Context) error {
	return func(ctx context.Context) error { return s.passUnder(ctx, service) }
}

func (s *simCluster) removing(service *corev1.Service) func(context.Context) error {
	return func(ctx context.Context) error { return s.tryRemove(ctx, service) }
}

func (s *simCluster) retryWork(do func(context.Context) error) {
	s.Helper()
	s.retry(func() error { return do(s.Context()) })
}

// scenario prepares a cluster. It returns the work in which a write is to fail, and the Services that exist after
// that work. Tests compare the view of the first.
type scenario func(*simCluster) (work func(context.Context) error, services []*corev1.Service)

func scenarios() map[string]scenario {
	edited := func(edit func(*simCluster, *corev1.Service)) scenario {
		return func(s *simCluster) (func(context.Context) error, []*corev1.Service) {
			web := s.service("web", monitored)
			s.converge(web)
			edit(s, web)
			return s.ensuring(web), []*corev1.Service{web}
		}
	}
	return map[string]scenario{
		"create": func(s *simCluster) (func(context.Context) error, []*corev1.Service) {
			web := s.service("web", monitored)
			return s.ensuring(web), []*corev1.Service{web}
		},
		"another port": edited(func(_ *simCluster, web *corev1.Service) { web.Spec.Ports = []corev1.ServicePort{udp(53)} }),
		"a new pool":   edited(func(s *simCluster, web *corev1.Service) { s.annotate(web, proxied) }),
		"a new listener": edited(func(s *simCluster, web *corev1.Service) {
			s.annotate(web, "x-forwarded-for=true", internal)
		}),
		"rename": edited(func(s *simCluster, _ *corev1.Service) {
			s.cluster.Name = "other"
			s.restart()
		}),
		"another address": edited(func(s *simCluster, web *corev1.Service) {
			s.Configure(func(o *sim.Options) { o.AllowFloatingIPAddress = true })
			web.Spec.LoadBalancerIP = "198.18.9.9"
		}),
		"takeover": func(s *simCluster) (func(context.Context) error, []*corev1.Service) {
			web := s.addExisting(existingLB{listenerTags: "-"})
			return s.ensuring(web), []*corev1.Service{web}
		},
		"a guest joins": func(s *simCluster) (func(context.Context) error, []*corev1.Service) {
			owner := s.service("owner")
			s.converge(owner)
			guest := s.guest("guest", owner, 81)
			return s.ensuring(guest), []*corev1.Service{owner, guest}
		},
		"an owner leaves": func(s *simCluster) (func(context.Context) error, []*corev1.Service) {
			owner, guest := s.addSharingPair()
			return s.removing(owner), []*corev1.Service{guest}
		},
		"delete": func(s *simCluster) (func(context.Context) error, []*corev1.Service) {
			stays, web := s.service("stays"), s.service("web", monitored)
			s.converge(stays)
			s.converge(web)
			return s.removing(web), []*corev1.Service{stays}
		},
	}
}

// Each scenario ends as it does without a failure, whether the work is resumed or the Services are deleted at once.
func TestAFailureAtAnyWriteConvergesAndLeaksNothing(t *testing.T) {
	const serialWithoutCascade = "provider-requires-serial-api-calls = true\ncascade-delete = false\n"
	for name, prepare := range scenarios() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, settings := range []string{managedGroups, serialWithoutCascade} {
				sweep := failureSweep{
					settings:   settings,
					prepare:    prepare,
					isDeletion: name == "delete" || name == "an owner leaves",
				}
				sweep.run(t)
			}
		})
	}
}

// failureSweep runs one scenario many times, with each kind of failure at each of its writes.
type failureSweep struct {
	settings string
	prepare  scenario
	// isDeletion is set if the scenario's work deletes a Service, which a user cannot call off.
	isDeletion bool
}

func (w failureSweep) run(t *testing.T) {
	var want string
	var writes int
	simulate(t, sim.Options{}, w.settings, func(s *simCluster) {
		work, services := w.prepare(s)
		writes = len(s.writesOf(func() { s.check(work(s.Context())) }))
		want = s.view(services[0])
	})

	// A failure past the last write never happens, so one kind stands for all in the run without a failure.
	w.try(t, writeFailure{name: "no failure", crash: true}, writes+1, want)
	for _, failure := range writeFailures() {
		for n := 1; n <= writes && !t.Failed(); n++ {
			w.try(t, failure, n, want)
		}
	}
}

// try fails the nth write and resumes the work. After a crash it also tries to delete the Services instead.
func (w failureSweep) try(t *testing.T, failure writeFailure, n int, want string) {
	simulate(t, sim.Options{}, w.settings, func(s *simCluster) { s.resume(w.prepare, failure, n, want) })
	if failure.crash && !w.isDeletion {
		simulate(t, sim.Options{}, w.settings, func(s *simCluster) { s.abandon(w.prepare, failure, n) })
	}
	if t.Failed() {
		t.Logf("with %q and %s at write %d", w.settings, failure.name, n)
	}
}

// resume fails the nth write, and wants further passes to reach the view want.
func (s *simCluster) resume(prepare scenario, m writeFailure, n int, want string) {
	work, services := prepare(s)
	s.failWrite(m, n, work)
	s.retryWork(work)
	s.wantNoWrites(func() { s.check(work(s.Context())) })
	if diff := cmp.Diff(want, s.view(services[0])); diff != "" {
		s.Errorf("(-want +got):\n%s", diff)
	}
	s.wantNothingAfter(services)
}

// abandon fails the nth write, and then deletes the Services without another pass.
func (s *simCluster) abandon(prepare scenario, m writeFailure, n int) {
	work, services := prepare(s)
	s.failWrite(m, n, work)
	s.wantNothingAfter(services)
}

// wantNothingAfter deletes Services, and wants the cloud to keep only the addresses that they asked for.
func (s *simCluster) wantNothingAfter(services []*corev1.Service) {
	s.Helper()
	for _, service := range services {
		s.retryWork(s.removing(service))
	}
	requested := 0 // these are never released
	for _, f := range s.FloatingIPs() {
		asksForIt := func(service *corev1.Service) bool { return service.Spec.LoadBalancerIP == f.FloatingIPAddress }
		if slices.ContainsFunc(services, asksForIt) {
			requested++
		}
	}
	s.wantCounts(0, requested, 0)
}
