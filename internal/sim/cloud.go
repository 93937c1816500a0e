// Package sim is a simulated OpenStack for tests and demonstrations.
//
// A Cloud keeps its state in memory and starts no goroutine. Work that takes time is queued as a job, and the
// next call of the Cloud runs the jobs that are due, so it works under testing/synctest. It refuses what the real
// services refuse. It imports nothing else from cleat, so that client and simulator cannot agree on a mistake.
//
// A request enters in transport.go, is routed in service.go, and is handled in the files named after its service.
// schema.go checks its attributes and renders the answer, and list.go filters and pages the lists.
//
// All methods are safe for concurrent use, and what they return is a copy. The set-up methods, such as AddServer,
// panic if the real cloud would refuse what they are asked for, since that is a mistake in the test.
package sim

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
)

// Cloud is one region of a simulated OpenStack.
type Cloud struct {
	services []*service
	seed     Seed

	mu         sync.Mutex // guards all below
	now        time.Time
	opts       Options
	random     *rand.Rand
	jobs       []job
	hook       Hook
	requests   []Request
	keystone   keystoneState
	nova       novaState
	neutron    neutronState
	octavia    octaviaState
	cinder     cinderState
	secrets    table[Secret]
	images     table[Image]
	containers table[Container]
	// writes counts the writes that another request can overlap; see contrail.go.
	writes uint64
	// history has the past states that lagging reads show, oldest first.
	history []version
}

// New returns a cloud that holds the resources described by Seed.
func New(opts Options) *Cloud {
	c := &Cloud{opts: opts.withDefaults()}
	c.random = rand.New(rand.NewPCG(opts.RandomSeed, 1)) //nolint:gosec // IDs must be repeatable
	c.services = []*service{
		c.keystoneService(),
		c.novaService(),
		c.neutronService(),
		c.octaviaService(),
		c.barbicanService(),
		c.cinderService(),
		c.glanceService(),
		c.swiftService(),
	}

	c.addSeed()
	c.history = nil // the seed is older than any lag
	c.recordVersion()
	return c
}

// Configure changes the options of a running cloud. The function must not call the cloud.
func (c *Cloud) Configure(change func(*Options)) {
	defer c.lock()()
	change(&c.opts)
	c.opts = c.opts.withDefaults()
}

// Settle finishes all work in progress at once, except what was told to stay pending.
func (c *Cloud) Settle() {
	defer c.lock()()
	for len(c.jobs) > 0 {
		c.nextJob().run()
	}
}

// job is work that falls due at a later time.
type job struct {
	due time.Time
	run func()
}

// lock takes the lock and runs the jobs that are due. The function that it returns records the caller's changes for
// lagging reads, and unlocks.
func (c *Cloud) lock() func() {
	unlock := c.lockToRead()
	return func() {
		defer unlock()
		c.recordVersion()
	}
}

// lockToRead is lock for a caller that changes no resource, so that nothing has to be recorded when it unlocks.
func (c *Cloud) lockToRead() func() {
	c.mu.Lock()
	now := time.Now()
	for len(c.jobs) > 0 && !c.jobs[0].due.After(now) {
		next := c.nextJob()
		c.now = next.due
		next.run()
		c.recordVersion()
	}
	c.now = now
	return c.mu.Unlock
}

// nextJob takes the earliest job off the queue.
func (c *Cloud) nextJob() job {
	next := c.jobs[0]
	c.jobs = c.jobs[1:]
	return next
}

// after queues a job that calls run, under the lock, once d has passed.
func (c *Cloud) after(d time.Duration, run func()) {
	c.jobs = append(c.jobs, job{due: c.now.Add(d), run: run})
	slices.SortStableFunc(c.jobs, func(a, b job) int { return a.due.Compare(b.due) })
}

// timestamp is the present time as the services store it: whole seconds, in UTC.
func (c *Cloud) timestamp() time.Time { return c.now.UTC().Truncate(time.Second) }

func (c *Cloud) newID() string {
	var id uuid.UUID
	binary.BigEndian.PutUint64(id[:8], c.random.Uint64())
	binary.BigEndian.PutUint64(id[8:], c.random.Uint64())
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80 // version 4
	return id.String()
}

// idOrNew returns id, or a new one if that is empty. It draws a new one in either case, so that the IDs of later
// resources do not depend on which ones a test has chosen itself.
func (c *Cloud) idOrNew(id string) string {
	drawn := c.newID()
	return cmp.Or(id, drawn)
}

// newHexID makes an ID in Keystone's form.
func (c *Cloud) newHexID() string { return strings.ReplaceAll(c.newID(), "-", "") }

func isUUID(s string) bool { return uuid.Validate(s) == nil }

// check panics on an error that only a mistake in a test, or in the simulator, can cause.
func check(err error) {
	if err != nil {
		panic(fmt.Sprintf("sim: %v", err))
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// clone copies the exported fields of value, at every depth.
func clone[T any](value T) T {
	var copied T
	check(json.Unmarshal(must(json.Marshal(value)), &copied))
	return copied
}
