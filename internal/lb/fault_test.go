package lb

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/sim"
)

// mishap is what happens at one write. After a crash nothing more is sent, and the Manager's memory is lost.
type mishap struct {
	name  string
	fault sim.Fault
	crash bool
}

func mishaps() []mishap {
	return []mishap{
		{"refused", sim.Fault{Status: http.StatusInternalServerError}, false},
		{"dropped", sim.Fault{Drop: true}, false},
		{"reply lost", sim.Fault{LoseReply: true}, false},
		{"crash before", sim.Fault{Drop: true}, true},
		{"crash after", sim.Fault{LoseReply: true}, true},
	}
}

// suffer runs do with a mishap at the nth write, and reports whether there were that many.
func (s *scene) suffer(m mishap, n int, do func(context.Context) error) bool {
	ctx, crash := context.WithCancel(s.Context())
	defer crash()
	var writes atomic.Int64
	s.SetHook(func(r sim.Request) sim.Fault {
		switch {
		case !r.IsWrite():
		case ctx.Err() != nil:
			return sim.Fault{Drop: true}
		case writes.Add(1) == int64(n):
			if m.crash {
				crash()
			}
			return m.fault
		}
		return sim.Fault{}
	})
	_ = do(ctx) // what counts is the state that the next passes reach
	if ctx.Err() != nil {
		time.Sleep(time.Second)
		s.restart()
	}
	s.SetHook(nil)
	return writes.Load() >= int64(n)
}

func (s *scene) ensuring(service *corev1.Service) func(context.Context) error {
	return func(ctx context.Context) error { return s.passUnder(ctx, service) }
}

func (s *scene) removing(service *corev1.Service) func(context.Context) error {
	return func(ctx context.Context) error { return s.tryRemove(ctx, service) }
}

func (s *scene) finish(do func(context.Context) error) {
	s.Helper()
	s.retry(func() error { return do(s.Context()) })
}

// story prepares a scene. It returns the work to disturb, and the Services, of which the first stays after that work.
type story func(*scene) (work func(context.Context) error, services []*corev1.Service)

func stories() map[string]story {
	edited := func(edit func(*scene, *corev1.Service)) story {
		return func(s *scene) (func(context.Context) error, []*corev1.Service) {
			web := s.service("web", monitored)
			s.converge(web)
			edit(s, web)
			return s.ensuring(web), []*corev1.Service{web}
		}
	}
	return map[string]story{
		"create": func(s *scene) (func(context.Context) error, []*corev1.Service) {
			web := s.service("web", monitored)
			return s.ensuring(web), []*corev1.Service{web}
		},
		"another port":   edited(func(_ *scene, web *corev1.Service) { web.Spec.Ports = []corev1.ServicePort{udp(53)} }),
		"a new pool":     edited(func(s *scene, web *corev1.Service) { s.annotate(web, proxied) }),
		"a new listener": edited(func(s *scene, web *corev1.Service) { s.annotate(web, "x-forwarded-for=true", internal) }),
		"rename":         edited(func(s *scene, _ *corev1.Service) { s.cluster.Name = "other"; s.restart() }),
		"another address": edited(func(s *scene, web *corev1.Service) {
			s.Configure(func(o *sim.Options) { o.AllowFloatingIPAddress = true })
			web.Spec.LoadBalancerIP = "198.18.9.9"
		}),
		"takeover": func(s *scene) (func(context.Context) error, []*corev1.Service) {
			web := s.plant(found{listenerTags: "-"})
			return s.ensuring(web), []*corev1.Service{web}
		},
		"a guest joins": func(s *scene) (func(context.Context) error, []*corev1.Service) {
			owner := s.service("owner")
			s.converge(owner)
			guest := s.guest("guest", owner, 81)
			return s.ensuring(guest), []*corev1.Service{owner, guest}
		},
		"an owner leaves": func(s *scene) (func(context.Context) error, []*corev1.Service) {
			owner, guest := s.shared()
			return s.removing(owner), []*corev1.Service{guest}
		},
		"delete": func(s *scene) (func(context.Context) error, []*corev1.Service) {
			stays, web := s.service("stays"), s.service("web", monitored)
			s.converge(stays)
			s.converge(web)
			return s.removing(web), []*corev1.Service{stays}
		},
	}
}

// Each story ends as it does without a mishap, whether the work is taken up again or the Services are deleted at once.
func TestAMishapAtEachWrite(t *testing.T) {
	for name, tell := range stories() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, settings := range []string{managedGroups, "provider-requires-serial-api-calls = true\ncascade-delete = false\n"} {
				var want string
				play(t, sim.Options{}, settings, func(s *scene) {
					work, services := tell(s)
					s.check(work(s.Context()))
					want = s.view(services[0])
				})
				for _, m := range mishaps() {
					for n, struck := 1, true; struck && !t.Failed(); n++ {
						play(t, sim.Options{}, settings, func(s *scene) { struck = s.resume(tell, m, n, want) })
						if m.crash && name != "delete" && name != "an owner leaves" {
							play(t, sim.Options{}, settings, func(s *scene) { s.abandon(tell, m, n) })
						}
						if t.Failed() {
							t.Logf("with %q and %s at write %d", settings, m.name, n)
						}
					}
				}
			}
		})
	}
}

func (s *scene) resume(tell story, m mishap, n int, want string) (struck bool) {
	work, services := tell(s)
	struck = s.suffer(m, n, work)
	s.finish(work)
	s.wantNoWrites(func() { s.check(work(s.Context())) })
	if diff := cmp.Diff(want, s.view(services[0])); diff != "" {
		s.Errorf("(-want +got):\n%s", diff)
	}
	s.wantNothingAfter(services)
	return struck
}

func (s *scene) abandon(tell story, m mishap, n int) {
	work, services := tell(s)
	s.suffer(m, n, work)
	s.wantNothingAfter(services)
}

func (s *scene) wantNothingAfter(services []*corev1.Service) {
	s.Helper()
	for _, service := range services {
		s.finish(s.removing(service))
	}
	requested := 0 // these are never released
	for _, f := range s.FloatingIPs() {
		if slices.ContainsFunc(services, func(service *corev1.Service) bool { return service.Spec.LoadBalancerIP == f.FloatingIPAddress }) {
			requested++
		}
	}
	s.wantCounts(0, requested, 0)
}

// The measure is a Service that is made afresh with the same request.
func TestRandomEditsWithMishapsConverge(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			settings := pick(random, "", managedGroups) + pick(random, "", "", "provider-requires-serial-api-calls = true\n") + pick(random, "", "cascade-delete = false\n")
			play(t, sim.Options{RandomSeed: seed, Shuffle: true, PageSize: pick(random, 3, 1000)}, settings, func(s *scene) {
				w := &walk{scene: s, random: random, live: map[string]*corev1.Service{}}
				ports := len(s.Ports())
				for range 25 {
					w.step()
				}
				w.compareWithFresh()
				s.wantNothingAfter(slices.Collect(maps.Values(w.live)))
				if left := len(s.Ports()) - ports - w.joined; left != 0 {
					s.Errorf("%d ports are left over", left)
				}
			})
		})
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

type walk struct {
	*scene
	random       *rand.Rand
	live         map[string]*corev1.Service
	made, joined int
}

// step makes one change, and one pass with a mishap. Nothing converges in between.
func (w *walk) step() {
	name := pick(w.random, "a", "b")
	service := w.live[name]
	if service == nil {
		w.made++
		service = w.service(name)
		service.UID += types.UID(fmt.Sprint(w.made))
		if w.live[name] = service; w.random.IntN(3) == 0 {
			makeDualStack(service)
		}
	}
	m, n := pick(w.random, mishaps()...), 1+w.random.IntN(6)
	switch w.random.IntN(10) {
	case 0:
		w.suffer(m, n, w.removing(service))
		w.finish(w.removing(service))
		delete(w.live, name)
		return
	case 1, 2, 3:
		w.editNodes()
	default:
		w.edit(service)
	}
	w.suffer(m, n, w.ensuring(service))
	time.Sleep(pick(w.random, 0, time.Second, drainTime))
}

func (w *walk) editNodes() {
	i := 1 + w.random.IntN(len(w.nodes)) // the first Node stays, since without any the members would too
	switch kind := w.random.IntN(3); {
	case i == len(w.nodes):
		w.join(1)
		w.joined++
	case kind == 0:
		w.DeleteServer(w.nodes[i].ServerID)
		w.nodes, w.joined = slices.Delete(w.nodes, i, i+1), w.joined-1
	case kind == 1:
		w.nodes[i].Leaving = !w.nodes[i].Leaving
	default:
		w.nodes[i].Labels["side"] = pick(w.random, "left", "right")
	}
}

func (w *walk) edit(service *corev1.Service) {
	switch w.random.IntN(8) {
	case 0, 1:
		all := []corev1.ServicePort{tcp(80), tcp(443), udp(80), udp(53)}
		w.random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		all[0].NodePort += pick[int32](w.random, 0, 1)
		service.Spec.Ports = all[:1+w.random.IntN(3)]
	case 2:
		if service.Spec.ExternalTrafficPolicy, service.Spec.HealthCheckNodePort = "", 0; w.random.IntN(2) == 0 {
			makeLocal(service)
		}
	case 3:
		service.Spec.SessionAffinity = pick(w.random, corev1.ServiceAffinityClientIP, corev1.ServiceAffinityNone)
		service.Spec.LoadBalancerSourceRanges = pick(w.random, nil, []string{"192.0.2.0/24"}, []string{"10.0.0.0/8", "192.0.2.0/24"})
	case 4:
		w.annotate(service, "proxy-protocol", "x-forwarded-for", pick(w.random, proxied, "proxy-protocol=v2", "x-forwarded-for=true", "proxy-protocol"))
	default:
		e := pick(w.random, effect{setting: internal}, effect{setting: monitored}, effect{setting: "health-monitor-delay=9"},
			effect{setting: "node-selector=side=left"}, effect{setting: "lb-method=SOURCE_IP"}, effect{setting: "connection-limit=9"},
			effect{setting: "default-tls-container-ref=<cert>"}, effect{setting: "timeout-client-data=7"}, effect{setting: "hostname=shop.example.com"})
		w.annotate(service, pick(w.random, e.setting, e.setting, e.name()))
	}
}

func (w *walk) compareWithFresh() {
	public := 0
	for _, name := range slices.Sorted(maps.Keys(w.live)) {
		service := w.live[name]
		w.recover(service)
		time.Sleep(drainTime)
		w.converge(service)
		fresh := w.service("fresh")
		fresh.Spec, fresh.Annotations = service.Spec, maps.Clone(service.Annotations)
		w.annotate(fresh, "load-balancer-id", "load-balancer-address")
		w.converge(fresh)
		if diff := cmp.Diff(w.view(fresh), w.view(service)); diff != "" {
			w.Errorf("Service %s with %v (-fresh +edited):\n%s", name, service.Annotations, diff)
		}
		if w.remove(fresh); addressOf(service) != w.loadBalancerOf(service).VIPAddress {
			public++
		}
	}
	w.wantCounts(len(w.live), public, len(w.live)*strings.Count(w.settings, managedGroups))
}
