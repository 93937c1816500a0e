package soak

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"cleat/internal/localkube"
	"cleat/internal/localkube/child"
	"cleat/internal/sim"
	"cleat/test/bench/rig"
)

const clusterName = "soak"

// pod is a process of cleat that is started again when it has ended.
type pod struct {
	*rig.Program
	// args and url have a %s for a port, which each start chooses anew. args has one argument on each line.
	args, url string
	port      string
	started   time.Time
}

// deploy starts two replicas of the controller, and the driver.
func (w *world) deploy() {
	w.configPath = filepath.Join(w.TempDir(), "cloud.conf")
	w.rotate()

	controller := []string{
		"controller", "--cluster-name=" + clusterName, "--cluster-cidr=10.244.0.0/16",
		"--drain-time=2s", "--node-monitor-period=1s",
		"--bind-address=127.0.0.1", "--secure-port=%s", "--authorization-always-allow-paths=/metrics," + heapPath,
		"--kubeconfig=" + w.kube.kubeconfig,
	}
	if w.injector.short {
		controller = append(controller,
			"--leader-elect-lease-duration=5s", "--leader-elect-renew-deadline=4s", "--leader-elect-retry-period=500ms")
	} else { // the race detector makes everything slower
		controller = append(controller, "--leader-elect-lease-duration=40s", "--leader-elect-renew-deadline=30s")
	}

	for i := range w.replicas {
		w.replicas[i] = &pod{args: strings.Join(controller, "\n"), url: "https://127.0.0.1:%s"}
	}

	driver := []string{
		"csi", "--cluster=" + clusterName, "--provide-node-service=false",
		"--http-endpoint=127.0.0.1:%s", "--endpoint=" + w.sidecars.Endpoint,
	}
	w.driver = &pod{args: strings.Join(driver, "\n"), url: "http://127.0.0.1:%s"}
	w.supervise()
}

// supervise starts the processes that are not running, as a kubelet would. A process may end because it lost its
// lease, or could not log in at its start.
func (w *world) supervise() {
	for _, p := range append(w.replicas[:], w.driver) {
		isRunning := p.Program != nil && p.Err() == nil
		if isRunning || time.Since(p.started) < time.Second {
			continue
		}

		p.port = rig.Must(child.FreePorts(1))[0]
		p.started = time.Now()
		command := strings.Split(fmt.Sprintf(p.args, p.port), "\n")
		args := slices.Concat([]string{ownName}, command, []string{"--cloud-config=" + w.configPath})
		program := rig.Start(w, &exec.Cmd{
			Path: rig.Must(os.Executable()),
			Args: args,
			Env:  []string{"GODEBUG=memprofilerate=16384"},
		})
		w.Cleanup(func() {
			output := program.Log()
			w.journal.Printf("the log of %s:\n%s", args[1], output)
			w.checkLog(output, w.credentialSecrets()...)
		})
		p.Program = program
	}
}

func (w *world) credentialSecrets() (secrets []string) {
	for _, credential := range w.credentials {
		secrets = append(secrets, credential.Secret)
	}
	return secrets
}

func (w *world) checkLog(log string, secrets ...string) {
	signs := append([]string{"WARNING: DATA RACE", "panic: ", "Observed a panic", "fatal error: "}, secrets...)
	for _, sign := range signs {
		if i := strings.Index(log, sign); i >= 0 {
			w.Errorf("a process logged:\n%.6000s", log[i:])
		}
	}
}

// rotate mounts a new application credential.
func (w *world) rotate() {
	next := w.cloud.AddApplicationCredential(sim.ApplicationCredential{})
	w.credentials = append(w.credentials, next)
	rig.Check(localkube.MountSecret(w.configPath, w.cloud.CloudConfFor(w.url, next)+"manage-security-groups=true\n"+
		"[Metadata]\nsearch-order=configDrive\nrequest-timeout=2s\n[Route]\nrouter-id="+w.cloud.Seed().RouterID+"\n"))
}

// revoke deletes the credential before the newest, whether or not cleat has let go of it.
func (w *world) revoke() { w.cloud.DeleteApplicationCredential(w.credentials[len(w.credentials)-2].ID) }

func (p *pod) get(path string) ([]byte, error) {
	// The controller makes its certificate in memory, so there is nothing to check it against.
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}
	answer, err := (&http.Client{Transport: transport, Timeout: time.Minute}).Get(fmt.Sprintf(p.url, p.port) + path)
	if err != nil {
		return nil, err
	}
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("GET %s: %s", path, answer.Status)
	}
	return io.ReadAll(answer.Body)
}

// metric sums the series of one name.
func (p *pod) metric(name string) (sum float64, err error) {
	page, err := p.get("/metrics")
	found := false
	for line := range strings.Lines(string(page)) {
		if strings.HasPrefix(line, name+" ") || strings.HasPrefix(line, name+"{") {
			var value float64
			rig.Must(fmt.Sscan(line[strings.LastIndex(line, " "):], &value))
			sum, found = sum+value, true
		}
	}

	if !found {
		return 0, errors.Join(fmt.Errorf("no metric %s", name), err)
	}
	return sum, err
}

// leader is the replica that holds the lease. If none does, it is the first.
func (w *world) leader() *pod {
	if leads, _ := w.replicas[1].metric("leader_election_master_status"); leads > 0 {
		return w.replicas[1]
	}
	return w.replicas[0]
}
