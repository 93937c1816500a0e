package soak

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"cleat/internal/cluster/state"
	"cleat/internal/sim"
	"cleat/test/bench/rig"
)

const (
	provisionedName = "dev"
	container       = "clusters"
	passphrase      = "the soak's passphrase"
	// mostTries is how often an operator repeats a command that fails before the soak does.
	mostTries = 20
	// longestRun is the age at which a command counts as hung.
	longestRun = 15 * time.Minute
)

// operator types cleat's cluster commands, in a project and a home folder of its own. One goroutine drives it.
type operator struct {
	name    string
	cloud   *sim.Cloud
	random  *rand.Rand
	journal *log.Logger
	// awaitKeystone returns when Keystone is not down.
	awaitKeystone func(context.Context)
	// checkLog looks for what no output may have. It may be called concurrently.
	checkLog func(string)

	home, projectID, cloudURL string
	inSwift                   bool
	// disruptive makes the operator cut runs short, start competing ones and restore old state. Each of those can cost
	// cleat half a minute.
	disruptive bool

	// foreign is what the project holds without a cluster.
	foreign []sim.Resource
	// built is what the project held after the last update.
	built []sim.Resource
	// The spec's choices.
	workers, rootVolumeGB int

	clusters, runs, cuts int
}

func (w *world) newOperator(name string, inSwift bool) *operator {
	o := &operator{
		name:          name,
		cloud:         w.cloud,
		random:        rand.New(rand.NewPCG(*seed, w.random.Uint64())),
		journal:       w.journal,
		awaitKeystone: func(ctx context.Context) { w.injector.awaitKeystone(ctx) },
		checkLog:      func(output string) { w.checkLog(output, passphrase, name+"-secret") },
		home:          w.TempDir(),
		cloudURL:      w.url,
		projectID:     w.cloud.AddProject(name).ID,
		inSwift:       inSwift,
		disruptive:    *duration > shortRun,
	}

	w.cloud.AddUser(sim.User{Name: name, Password: name + "-secret", ProjectIDs: []string{o.projectID}})
	config := fmt.Sprintf("[Global]\nauth-url=%s\nusername=%s\npassword=%[2]s-secret\ntenant-id=%s\ndomain-name=Default\n"+
		"[Metadata]\nrequest-timeout=2s\n", sim.AuthURL(w.url), name, o.projectID)
	rig.Check(os.WriteFile(filepath.Join(o.home, "cloud.conf"), []byte(config), 0o600))

	// These have names that the cluster has too.
	network := w.cloud.AddNetwork(sim.NetworkSpec{Name: provisionedName, ProjectID: o.projectID})
	w.cloud.AddSubnet(sim.SubnetSpec{Name: provisionedName, NetworkID: network.ID, CIDR: "10.9.0.0/24"})
	w.cloud.AddServer(sim.ServerSpec{
		Name:      provisionedName + "-nodes-1",
		ProjectID: o.projectID,
		Ports:     []sim.PortSpec{{NetworkID: network.ID}},
	})

	w.cloud.AddVolume(sim.Volume{Name: provisionedName + "-nodes-1", ProjectID: o.projectID})
	w.cloud.AddFloatingIP(sim.FloatingIPSpec{Description: provisionedName + "-api", ProjectID: o.projectID})
	o.foreign = o.resources()
	return o
}

func (o *operator) String() string {
	return fmt.Sprintf("%s: %d clusters in %d runs, of which %d were cut", o.name, o.clusters, o.runs, o.cuts)
}

func (o *operator) store() string {
	if o.inSwift {
		return "swift://" + container
	}
	return filepath.Join(o.home, container)
}

// run is one command.
type run struct {
	line string
	// delay passes before it starts. If signal is set, that is sent once it has run for cutAfter.
	delay, cutAfter time.Duration
	signal          os.Signal
}

// execute returns an error with the end of the output unless the command succeeds.
func (o *operator) execute(ctx context.Context, r run) error {
	ctx, cancel := context.WithTimeout(ctx, longestRun)
	defer cancel()
	time.Sleep(r.delay)

	var output strings.Builder
	cmd := exec.CommandContext(ctx, rig.Must(os.Executable()))
	cmd.Args = append([]string{ownName}, strings.Fields(r.line+" --cloud-config cloud.conf")...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = o.home, &output, &output
	cmd.Env = []string{"HOME=" + o.home, "KOPS_CLUSTER_NAME=" + provisionedName, "KOPS_STATE_STORE=" + o.store()}
	// A cluster's API has a made-up address. A connection to it must end at the simulator, and not leave this machine.
	cmd.Env = append(cmd.Env, "HTTPS_PROXY="+o.cloudURL)
	if o.inSwift {
		cmd.Env = append(cmd.Env, state.PassphraseVariable+"="+passphrase)
	}

	start := time.Now()
	err := cmd.Start()
	if err != nil {
		return err
	}
	if r.signal != nil {
		// Signal fails only if the run has ended.
		cut := time.AfterFunc(r.cutAfter, func() { _ = cmd.Process.Signal(r.signal) })
		defer cut.Stop()
	}
	err = cmd.Wait()

	o.journal.Printf("%s: cleat %s: %v after %s\n%s",
		o.name, r.line, cmd.ProcessState, time.Since(start).Round(time.Second), &output)
	o.checkLog(output.String())
	if err != nil {
		return fmt.Errorf("cleat %s: %w\n%s", r.line, errors.Join(err, ctx.Err()), &output)
	}
	return nil
}

// attempt runs a command once. If disruptive is set, it may cut the run short, or start a second beside it.
func (o *operator) attempt(ctx context.Context, line string, disruptive bool) error {
	runs := []run{{line: line}}
	if disruptive && o.random.IntN(2) == 0 {
		signals := []os.Signal{os.Kill, os.Interrupt}
		runs[0].signal, runs[0].cutAfter = signals[o.random.IntN(len(signals))], o.upTo(15*time.Second)
		o.cuts++
	}
	if disruptive && o.random.IntN(2) == 0 {
		runs = append(runs, run{line: line, delay: o.upTo(3 * time.Second)})
	}
	o.runs += len(runs)

	failures := make([]error, len(runs))
	var running sync.WaitGroup
	for i, r := range runs {
		running.Go(func() { failures[i] = o.execute(ctx, r) })
	}
	running.Wait()
	return errors.Join(failures...)
}

func (o *operator) upTo(longest time.Duration) time.Duration {
	return time.Duration(o.random.Int64N(int64(longest)))
}

// runUntilSuccess repeats a command until it succeeds, as cleat's errors advise. Only the first try may be disrupted.
func (o *operator) runUntilSuccess(ctx context.Context, line string) error {
	isDelete := strings.HasPrefix(line, "delete ")
	changesCloud := strings.Contains(line, "--yes")

	var err error
	for try := range mostTries {
		o.awaitKeystone(ctx)
		err = o.attempt(ctx, line, o.disruptive && changesCloud && try == 0)
		if err == nil || ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		if isDelete && len(o.stateFiles()) == 0 { // it was cut at the very end, or the competing run has done it
			return nil
		}

		time.Sleep(time.Second)
		if o.inSwift { // no run is alive, so a lock is a dead one's. If this fails, so does the next try.
			_ = o.execute(ctx, run{line: "unlock cluster"})
		}
	}
	return fmt.Errorf("%d tries have failed, the last with: %w", mostTries, err)
}

// stateFiles returns the content of each file of the cluster's state, but for its lock.
func (o *operator) stateFiles() map[string][]byte {
	files := map[string][]byte{}
	add := func(path string, content []byte) {
		name := strings.TrimPrefix(path, provisionedName+"/")
		if !strings.HasPrefix(name, "lock") && !strings.HasPrefix(name, ".") {
			files[name] = content
		}
	}

	for _, box := range o.cloud.Containers() {
		if box.ProjectID != o.projectID {
			continue
		}
		for path, content := range box.Objects {
			add(path, content)
		}
	}

	for _, path := range rig.Must(filepath.Glob(filepath.Join(o.home, container, provisionedName, "*"))) {
		add(filepath.Base(path), rig.Must(os.ReadFile(path)))
	}
	return files
}

// restore puts back an older copy of one file of the state.
func (o *operator) restore(name string, content []byte) error {
	o.journal.Printf("%s: restore %s", o.name, name)
	if !o.inSwift {
		return os.WriteFile(filepath.Join(o.store(), provisionedName, name), content, 0o600)
	}

	path := strings.Join([]string{"/v1/AUTH_" + o.projectID, container, provisionedName, name}, "/")
	status, answer := o.cloud.Do(o.projectID, sim.Swift, http.MethodPut, path, string(content))
	if status != http.StatusCreated {
		return fmt.Errorf("restore %s: %d %s", name, status, answer)
	}
	return nil
}
