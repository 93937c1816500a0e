package soak

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"cleat/internal/sim"
)

const (
	// faultShare is the share of all requests that fail while faults are injected.
	faultShare = 0.05
	htmlPage   = "<html><head><title>Error</title></head><body><h1>The gateway is unwell</h1></body></html>"
)

type namedFault struct {
	name string
	sim.Fault
	// inDoubt marks a fault after which cleat waits up to a minute for the outcome of a write.
	inDoubt bool
}

// isSlowToClear reports whether cleat may wait half a minute or more after a request has met the fault.
func (f namedFault) isSlowToClear(r sim.Request) bool {
	// The provisioner also waits for a create that was answered with an error of the server.
	isProvisionersWrite := strings.HasPrefix(r.UserAgent, "cleat-provisioner") && r.IsWrite()
	provisionerInDoubt := isProvisionersWrite && f.Status >= http.StatusInternalServerError
	inDoubt := f.inDoubt || provisionerInDoubt
	return inDoubt && !r.IsRead()
}

var faults = []namedFault{
	{name: "500", Fault: sim.Fault{
		Status: http.StatusInternalServerError,
		Body:   `{"computeFault": {"code": 500, "message": "Unexpected API Error."}}`,
	}},
	{name: "503", Fault: sim.Fault{Status: http.StatusServiceUnavailable}},
	{name: "429", Fault: sim.Fault{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"1"}}}},
	{name: "lost reply", Fault: sim.Fault{LoseReply: true}},
	{name: "late reply", Fault: sim.Fault{DelayReply: time.Hour}},
	{name: "delay", Fault: sim.Fault{Delay: time.Second}},
	{name: "HTML 404", Fault: sim.Fault{Status: http.StatusNotFound, Body: htmlPage}},
	{name: "HTML 200", Fault: sim.Fault{Status: http.StatusOK, Body: htmlPage}, inDoubt: true},
	{name: "HTML 502", Fault: sim.Fault{Status: http.StatusBadGateway, Body: htmlPage}, inDoubt: true},
	{name: "HTML 504", Fault: sim.Fault{Status: http.StatusGatewayTimeout, Body: htmlPage}, inDoubt: true},
	{name: "hang", Fault: sim.Fault{Hang: true}, inDoubt: true},
	{name: "drop", Fault: sim.Fault{Drop: true}, inDoubt: true},
}

var outage = namedFault{name: "Keystone down", Fault: sim.Fault{Status: http.StatusServiceUnavailable, Body: htmlPage}}

// faultInjector chooses the fault of each request, and watches for writes to what is not cleat's.
type faultInjector struct {
	t       *testing.T
	journal *log.Logger
	foreign []string
	// short spares writes and logins the faults that take a minute to get over.
	short bool

	mu                   sync.Mutex
	random               *rand.Rand
	active, keystoneDown bool
	requests             int
	given                map[string]int
	blackout             blackout
	blackoutEnd          time.Time
}

func newFaultInjector(t *testing.T, journal *log.Logger, foreign []string, short bool) *faultInjector {
	return &faultInjector{
		t:       t,
		journal: journal,
		foreign: foreign,
		short:   short,
		random:  rand.New(rand.NewPCG(*seed, 1)),
		given:   map[string]int{},
	}
}

func (in *faultInjector) fault(r sim.Request) sim.Fault {
	namesForeign := func(id string) bool { return strings.Contains(r.Path+r.Body, id) }
	changesResources := r.IsWrite() && r.Service != sim.Swift // a cluster's state may mention anything
	if changesResources && slices.ContainsFunc(in.foreign, namesForeign) {
		in.t.Errorf("a write to what is not the cluster's: %s %s", r, r.Body)
	}

	next := in.choose(r)
	if next.name != "" || r.IsWrite() {
		in.journal.Printf("%s %s %s %s %s", r.UserAgent, r.Method, r.Path, r.Query.Encode(), next.name)
	}
	return next.Fault
}

func (in *faultInjector) choose(r sim.Request) namedFault {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.requests++

	next := faults[in.random.IntN(len(faults))]
	fails := in.active && in.random.Float64() < faultShare
	misreport, misreports := in.misreport(r)
	switch {
	case in.keystoneDown && r.Service == sim.Keystone:
		next = outage
	case fails:
	case misreports:
		next = misreport
	default:
		return namedFault{}
	}

	if in.short && next.isSlowToClear(r) {
		return namedFault{}
	}
	in.given[next.name]++
	return next
}

func (in *faultInjector) set(flag *bool, value bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	*flag = value
}

func (in *faultInjector) awaitKeystone(ctx context.Context) {
	// If the context ends first, the command that follows reports that.
	_ = wait.PollUntilContextCancel(ctx, changeGap, true, func(context.Context) (bool, error) {
		return !in.isKeystoneDown(), nil
	})
}

func (in *faultInjector) isKeystoneDown() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.keystoneDown
}

func (in *faultInjector) wantEveryFault() {
	in.mu.Lock()
	defer in.mu.Unlock()
	all := append(slices.Clone(faults), outage, denial, emptyList)
	for _, b := range blackouts {
		all = append(all, b.fault)
	}
	for _, fault := range all {
		if in.given[fault.name] == 0 {
			in.t.Errorf("no request met the fault %q", fault.name)
		}
	}
}

func (in *faultInjector) String() string {
	in.mu.Lock()
	defer in.mu.Unlock()
	return fmt.Sprintf("%v in %d requests", in.given, in.requests)
}

// disruptions returns the larger faults of one round, in a seeded order. The steps of each stay together.
func (w *world) disruptions(crashes bool) []func() {
	stopKeystone := func() {
		w.injector.set(&w.injector.keystoneDown, true)
		w.cloud.ExpireTokens()
	}
	startKeystone := func() { w.injector.set(&w.injector.keystoneDown, false) }
	groups := [][]func(){{w.cloud.ExpireTokens}, {w.rotate, w.revoke}, {stopKeystone, startKeystone}}

	for _, b := range blackouts {
		groups = append(groups, []func(){func() { w.injector.startBlackout(b) }})
	}
	if crashes {
		killLeader := func() { w.leader().Kill() }
		killDriver := func() { w.driver.Kill() }
		groups = append(groups, []func(){killLeader}, []func(){killDriver}, []func(){w.kube.restart})
	}

	w.random.Shuffle(len(groups), func(i, j int) { groups[i], groups[j] = groups[j], groups[i] })
	return slices.Concat(groups...)
}
