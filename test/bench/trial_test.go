package bench

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"cleat/internal/sim/simtest"
	"cleat/test/bench/rig"
)

// The names of the contenders.
const cleat, peer, tunedPeer = "cleat", "peer", "peer, tuned"

// contender is a controller and a CSI driver, each as the start of a command line. One that is nil does not compete.
type contender struct {
	name               string
	controller, driver []string
}

func ownProgram(b *testing.B) contender {
	binary := os.Getenv("CLEAT_BINARY")
	if binary == "" {
		b.Fatal("CLEAT_BINARY is not set: run this with `make bench`")
	}
	binary = copyProgram(b, binary)
	return contender{name: cleat, controller: []string{binary, "controller"}, driver: []string{binary, "csi"}}
}

// copyProgram copies a program, as a container runtime does. How its file got into the page cache decides how much
// of it the kernel maps at each page fault, and so changes the resident size by up to a half.
func copyProgram(b *testing.B, binary string) string {
	path := filepath.Join(b.TempDir(), filepath.Base(binary))
	rig.Check(exec.CommandContext(b.Context(), "cp", binary, path).Run())
	return path
}

func contenders(b *testing.B) []contender {
	all := []contender{ownProgram(b), {name: peer}, {name: tunedPeer}}
	if binary := os.Getenv("CLEAT_PEER_BINARY"); binary != "" {
		binary = copyProgram(b, binary)
		all[1].controller = []string{binary}
		all[2].controller = []string{
			binary, "--concurrent-node-syncs=10", "--concurrent-service-syncs=10", "--kube-api-qps=200", "--kube-api-burst=400",
		}
	}
	if binary := os.Getenv("CLEAT_PEER_CSI_BINARY"); binary != "" {
		all[1].driver = []string{copyProgram(b, binary)}
	}
	return all
}

// trial is one contender's turn at some pieces of work.
type trial struct {
	*testing.B
	contender
	meter   *meter
	program *rig.Program
	report  *report
	began   time.Time
}

func newTrial(b *testing.B, who contender, r *report) *trial {
	return &trial{B: b, contender: who, meter: newMeter(b), report: r}
}

func (t *trial) start(command []string, config string, flags ...string) {
	if t.program != nil {
		t.program.Kill()
	}
	path := simtest.ConfigFile(t, string(t.meter.rewriteURLs([]byte(config))))
	cmd := exec.Command(command[0], slices.Concat(command[1:], flags, []string{"--cloud-config=" + path})...)
	cmd.Env = []string{}
	t.program = rig.Start(t, cmd)
}

// startController also starts the clock and the count.
func (t *trial) startController(c *cluster, config string, flags ...string) {
	if t.program != nil {
		t.program.Kill()
		c.dropLeases()
	}
	t.begin()
	flags = append(flags, "--cloud-provider=openstack", "--use-service-account-credentials=false",
		// A busy machine must not cost the lease.
		"--leader-elect-lease-duration=2m", "--leader-elect-renew-deadline=100s",
		"--secure-port=0", "--kubeconfig="+c.kubeconfig)
	t.start(t.controller, config, flags...)
}

// startDriver returns when the driver is idle.
func (t *trial) startDriver(config string) *rig.Sidecars {
	sidecars := rig.NewSidecars(t)
	t.start(t.driver, config, "--endpoint="+sidecars.Endpoint, "--cluster=bench", "--provide-node-service=false")
	ready := make(chan error, 1)
	go func() { ready <- sidecars.Ready(t.Context()) }()
	t.await("the driver to answer", func() bool { return len(ready) > 0 })
	t.settle(2 * time.Second)
	return sidecars
}

func (t *trial) begin() {
	t.meter.reset()
	t.began = time.Now()
}

// within waits until done holds, and reports whether that was within the limit. done must cost little.
func (t *trial) within(limit time.Duration, done func() bool) bool {
	t.Helper()
	const interval = 25 * time.Millisecond
	err := wait.PollUntilContextTimeout(t.Context(), interval, limit, true, func(context.Context) (bool, error) {
		if done() {
			return true, nil
		}
		return false, t.program.Err()
	})
	if err != nil && !wait.Interrupted(err) {
		t.Fatal(err)
	}
	return err == nil
}

// await returns the time at which done held.
func (t *trial) await(what string, done func() bool) time.Time {
	t.Helper()
	inTime := t.within(waitTimeout, done)
	if !inTime {
		t.Fatalf("waited %s for %s", waitTimeout, what)
	}
	return time.Now()
}

// settle waits for a silence of some length, and returns the time of the last request.
func (t *trial) settle(silence time.Duration) time.Time {
	t.Helper()
	t.await("the requests to end", func() bool { return time.Since(t.meter.silence()) >= silence })
	return t.meter.silence()
}

// finish records a piece of work that was done at some time, with all requests up to now. remark may be empty.
func (t *trial) finish(work string, done time.Time, remark string) result {
	r := result{
		Work: work, Program: t.name, Remark: remark, Seconds: done.Sub(t.began).Seconds(),
		traffic: t.meter.reset(), MiB: rig.Must(t.program.PeakMiB()),
	}
	rig.Must(fmt.Sscan(string(rig.Must(os.ReadFile("/proc/loadavg"))), &r.Load))
	t.report.add(r)
	return r
}

// missedGoal fails the benchmark for cleat. For the others, the report tells.
func (t *trial) missedGoal(how string) {
	if t.name == cleat {
		t.Error(how)
	}
}
