package soak

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cleat/internal/sim"
)

const (
	// faultShare is the part of all requests that fail in a storm.
	faultShare = 0.05
	page       = "<html><head><title>Error</title></head><body><h1>The gateway is unwell</h1></body></html>"
)

type namedFault struct {
	name string
	sim.Fault
	// inDoubt marks a fault after which cleat waits up to a minute for a create that never comes.
	inDoubt bool
}

var faults = []namedFault{
	{"500", sim.Fault{Status: http.StatusInternalServerError, Body: `{"computeFault": {"code": 500, "message": "Unexpected API Error."}}`}, false},
	{"503", sim.Fault{Status: http.StatusServiceUnavailable}, false},
	{"429", sim.Fault{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"1"}}}, false},
	{"lost reply", sim.Fault{LoseReply: true}, false},
	{"late reply", sim.Fault{DelayReply: time.Hour}, false},
	{"delay", sim.Fault{Delay: time.Second}, false},
	{"HTML 404", sim.Fault{Status: http.StatusNotFound, Body: page}, false},
	{"HTML 200", sim.Fault{Status: http.StatusOK, Body: page}, true},
	{"HTML 502", sim.Fault{Status: http.StatusBadGateway, Body: page}, true},
	{"HTML 504", sim.Fault{Status: http.StatusGatewayTimeout, Body: page}, true},
	{"hang", sim.Fault{Hang: true}, true},
	{"drop", sim.Fault{Drop: true}, true},
}

var outage = namedFault{"Keystone down", sim.Fault{Status: http.StatusServiceUnavailable, Body: page}, false}

// weather decides the fate of requests, and watches for writes to what is not cleat's.
type weather struct {
	t       *testing.T
	foreign []string
	// hurried spares writes and logins the faults that take a minute to get over.
	hurried bool

	mu                  sync.Mutex
	random              *rand.Rand
	storm, keystoneDown bool
	requests            int
	given               map[string]int
}

func newWeather(t *testing.T, foreign []string, hurried bool) *weather {
	return &weather{t: t, foreign: foreign, hurried: hurried, random: rand.New(rand.NewPCG(*seed, 1)), given: map[string]int{}}
}

func (w *weather) fault(r sim.Request) sim.Fault {
	if r.IsWrite() && slices.ContainsFunc(w.foreign, func(id string) bool { return strings.Contains(r.Path+r.Body, id) }) {
		w.t.Errorf("a write to what is not the cluster's: %s %s", r, r.Body)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.requests++
	next := faults[w.random.IntN(len(faults))]
	switch {
	case w.keystoneDown && r.Service == sim.Keystone:
		next = outage
	case !w.storm || w.random.Float64() > faultShare || w.hurried && next.inDoubt && !r.IsRead():
		return sim.Fault{}
	}
	w.given[next.name]++
	return next.Fault
}

func (w *weather) set(flag *bool, value bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	*flag = value
}

func (w *weather) wantEveryFault() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, fault := range append(slices.Clone(faults), outage) {
		if w.given[fault.name] == 0 {
			w.t.Errorf("no request met the fault %q", fault.name)
		}
	}
}

func (w *weather) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return fmt.Sprintf("%v in %d requests", w.given, w.requests)
}

// mishaps are the larger faults of one round, in a seeded order.
func (w *world) mishaps(crashes bool) []func() {
	groups := [][]func(){
		{w.cloud.ExpireTokens},
		{w.rotate, w.revoke},
		{func() { w.weather.set(&w.weather.keystoneDown, true); w.cloud.ExpireTokens() }, func() { w.weather.set(&w.weather.keystoneDown, false) }},
	}
	if crashes {
		groups = append(groups, []func(){func() { w.leader().Kill() }}, []func(){func() { w.driver.Kill() }}, []func(){w.kube.restart})
	}
	w.random.Shuffle(len(groups), func(i, j int) { groups[i], groups[j] = groups[j], groups[i] })
	return slices.Concat(groups...)
}
