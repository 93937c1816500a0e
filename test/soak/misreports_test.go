package soak

import (
	"net/http"
	"time"

	"cleat/internal/sim"
)

const (
	// misreportShare is the share of all requests that get each of the misreports while faults are injected.
	misreportShare = 0.01
	// A blackout is a time in which one service misreports in every answer.
	blackoutLength = 4 * time.Second
	// lagPeriod is how long the services keep one lag.
	lagPeriod = 15 * time.Second
)

var (
	denial    = namedFault{name: "denial", Fault: sim.Fault{Deny: true}, inDoubt: true}
	emptyList = namedFault{name: "empty list", Fault: sim.Fault{EmptyList: true}}

	lags            = []time.Duration{0, 250 * time.Millisecond, time.Second, 3 * time.Second}
	laggingServices = []sim.Service{sim.Octavia, sim.Cinder, sim.Neutron, sim.Nova}
)

type blackout struct {
	service sim.Service
	fault   namedFault
}

// Only Nova and Octavia deny everything for a while, since Neutron can contradict them. No client could tell
// Neutron's or Cinder's lasting denial from the truth.
var blackouts = []blackout{
	{service: sim.Nova, fault: namedFault{name: "Nova denies all", Fault: denial.Fault, inDoubt: true}},
	{service: sim.Octavia, fault: namedFault{name: "Octavia denies all", Fault: denial.Fault, inDoubt: true}},
	{service: sim.Neutron, fault: namedFault{name: "Neutron lists nothing", Fault: emptyList.Fault}},
	{service: sim.Cinder, fault: namedFault{name: "Cinder lists nothing", Fault: emptyList.Fault}},
}

// misreport decides whether the answer to a request misreports what exists. During a blackout the other services
// do not: two that agree are the proof that cleat asks for. The caller holds the lock.
func (in *faultInjector) misreport(r sim.Request) (namedFault, bool) {
	if !in.active || r.Service == sim.Keystone {
		return namedFault{}, false
	}
	if time.Now().Before(in.blackoutEnd) {
		affected := r.IsRead() || in.blackout.fault.Deny
		return in.blackout.fault, affected && r.Service == in.blackout.service
	}

	chance := in.random.Float64()
	if chance < misreportShare {
		return denial, r.Method != http.MethodPost
	}
	return emptyList, r.IsRead() && chance < 2*misreportShare
}

func (in *faultInjector) startBlackout(b blackout) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.blackout, in.blackoutEnd = b, time.Now().Add(blackoutLength)
}

// changeLag lets every service catch up, and then fall behind anew. So, as with a replica of a database,
// no read shows an earlier time than the one before it.
func (w *world) changeLag() {
	lag := map[sim.Service]time.Duration{}
	for _, service := range laggingServices {
		lag[service] = lags[w.random.IntN(len(lags))]
	}

	w.endLag()
	w.cloud.Configure(func(o *sim.Options) { o.ReadLag = lag })
	w.lagChanged = time.Now()
	w.journal.Println("lag", lag)
}

func (w *world) endLag() { w.cloud.Configure(func(o *sim.Options) { o.ReadLag = nil }) }
