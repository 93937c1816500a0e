package lb

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/sim"
)

// An edited Service must end like one that is newly made with the same request.
func TestRandomEditsWithFailedWritesConverge(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			settings := pick(random, "", managedGroups) +
				pick(random, "", "", "provider-requires-serial-api-calls = true\n") +
				pick(random, "", "cascade-delete = false\n")
			options := sim.Options{RandomSeed: seed, Shuffle: true, PageSize: pick(random, 3, 1000)}
			simulate(t, options, settings, func(s *simCluster) {
				w := &randomEditor{simCluster: s, random: random, live: map[string]*corev1.Service{}}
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

// randomEditor makes random changes to two Services and to the Nodes.
type randomEditor struct {
	*simCluster
	random       *rand.Rand
	live         map[string]*corev1.Service
	made, joined int
}

// step makes one change, and one pass in which a write fails. Nothing converges in between.
func (w *randomEditor) step() {
	name := pick(w.random, "a", "b")
	service := w.live[name]
	if service == nil {
		w.made++
		service = w.service(name)
		service.UID += types.UID(fmt.Sprint(w.made))
		w.live[name] = service
		if w.random.IntN(3) == 0 {
			makeDualStack(service)
		}
	}
	m, n := pick(w.random, writeFailures()...), 1+w.random.IntN(6)
	switch w.random.IntN(10) {
	case 0:
		w.failWrite(m, n, w.removing(service))
		w.retryWork(w.removing(service))
		delete(w.live, name)
		return
	case 1, 2, 3:
		w.editNodes()
	default:
		w.edit(service)
	}
	w.failWrite(m, n, w.ensuring(service))
	time.Sleep(pick(w.random, 0, time.Second, drainTime))
}

func (w *randomEditor) editNodes() {
	i := 1 + w.random.IntN(len(w.nodes)) // the first Node stays, since without any the members would too
	switch kind := w.random.IntN(3); {
	case i == len(w.nodes):
		w.addNodes(1)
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

func (w *randomEditor) edit(service *corev1.Service) {
	switch w.random.IntN(8) {
	case 0, 1:
		all := []corev1.ServicePort{tcp(80), tcp(443), udp(80), udp(53)}
		w.random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		all[0].NodePort += pick[int32](w.random, 0, 1)
		service.Spec.Ports = all[:1+w.random.IntN(3)]
	case 2:
		service.Spec.ExternalTrafficPolicy, service.Spec.HealthCheckNodePort = "", 0
		if w.random.IntN(2) == 0 {
			makeLocal(service)
		}
	case 3:
		service.Spec.SessionAffinity = pick(w.random, corev1.ServiceAffinityClientIP, corev1.ServiceAffinityNone)
		service.Spec.LoadBalancerSourceRanges = pick(w.random,
			nil, []string{"192.0.2.0/24"}, []string{"10.0.0.0/8", "192.0.2.0/24"})
	case 4:
		choice := pick(w.random, proxied, "proxy-protocol=v2", "x-forwarded-for=true", "proxy-protocol")
		w.annotate(service, "proxy-protocol", "x-forwarded-for", choice)
	default:
		e := effect{setting: pick(w.random,
			internal, monitored, "health-monitor-delay=9", "node-selector=side=left", "lb-method=SOURCE_IP",
			"connection-limit=9", "default-tls-container-ref=<cert>", "timeout-client-data=7",
			"hostname=shop.example.com")}
		w.annotate(service, pick(w.random, e.setting, e.setting, e.name()))
	}
}

func (w *randomEditor) compareWithFresh() {
	public := 0
	for _, name := range slices.Sorted(maps.Keys(w.live)) {
		service := w.live[name]
		w.convergeEventually(service)
		time.Sleep(drainTime)
		w.converge(service)
		fresh := w.service("fresh")
		fresh.Spec, fresh.Annotations = service.Spec, maps.Clone(service.Annotations)
		w.annotate(fresh, "load-balancer-id", "load-balancer-address")
		w.converge(fresh)
		if diff := cmp.Diff(w.view(fresh), w.view(service)); diff != "" {
			w.Errorf("Service %s with %v (-fresh +edited):\n%s", name, service.Annotations, diff)
		}
		w.remove(fresh)
		if addressOf(service) != w.loadBalancerOf(service).VIPAddress {
			public++
		}
	}
	w.wantCounts(len(w.live), public, len(w.live)*strings.Count(w.settings, managedGroups))
}
