//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"cleat/internal/localkube"
	"cleat/internal/localkube/child"
	"cleat/internal/sim/simtest"
)

// controller is a running `cleat controller`.
type controller struct {
	*child.Process
	t          *testing.T
	configPath string
	url        string
	// stop sends SIGTERM and wants a clean exit. It runs when the test ends, if not before.
	stop func()
}

// startController runs the controller with the usual flags of a manifest, and then the given ones.
// config is the text of its cloud.conf; l.configText is the usual one, and ends in [LoadBalancer].
// Its log is shown if the test fails.
func startController(l *lab, c *cluster, config string, flags ...string) *controller {
	t := l.t
	t.Helper()
	port := must(child.FreePorts(1))(t)[0]
	ctl := &controller{t: t, configPath: filepath.Join(t.TempDir(), "cloud.conf"), url: "https://127.0.0.1:" + port}
	ctl.setConfig(config)
	cmd := exec.Command(labEnv(t, "CLEAT_BINARY"), append([]string{
		"controller", "--v=2", "--cloud-provider=openstack", "--use-service-account-credentials=false",
		"--cloud-config=" + ctl.configPath, "--cluster-name=" + l.name, "--kubeconfig=" + c.kubeconfig,
		"--user-agent=" + l.name, "--bind-address=127.0.0.1", "--secure-port=" + port,
		"--authorization-always-allow-paths=/healthz,/metrics",
	}, flags...)...)
	cmd.Env = []string{}
	ctl.Process = must(child.Start(cmd, filepath.Join(t.TempDir(), "controller.log")))(t)

	ctl.stop = sync.OnceFunc(func() {
		if err := ctl.Stop(30 * time.Second); err != nil {
			t.Errorf("stop the controller: %v", err)
		}
	})
	t.Cleanup(func() {
		ctl.stop()
		if t.Failed() {
			ctl.showLog()
		}
	})

	eventually(t, "the controller to be healthy", func(ctx context.Context) error {
		_, err := ctl.get(ctx, "/healthz")
		return err
	})
	return ctl
}

func (ctl *controller) showLog() {
	for line := range strings.Lines(ctl.Log()) {
		if !strings.Contains(line, "] FLAG: ") {
			fmt.Fprint(ctl.t.Output(), line)
		}
	}
}

// setConfig replaces cloud.conf as the kubelet replaces a mounted Secret.
func (ctl *controller) setConfig(config string) {
	ctl.t.Helper()
	if err := localkube.MountSecret(ctl.configPath, config); err != nil {
		ctl.t.Fatal(err)
	}
}

// get reads one of the controller's pages. It fails the test if the controller has ended.
func (ctl *controller) get(ctx context.Context, path string) (string, error) {
	if err := ctl.Err(); err != nil {
		ctl.t.Fatal(err)
	}
	// The controller makes its certificate in memory, so there is nothing to check it against.
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}
	request := must(http.NewRequestWithContext(ctx, http.MethodGet, ctl.url+path, http.NoBody))(ctl.t)
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s: %s", path, response.Status, body)
	}
	return string(body), err
}

// awaitMetric waits for a line of /metrics that starts with series, and has value unless that is empty.
func (ctl *controller) awaitMetric(series, value string) {
	ctl.t.Helper()
	eventually(ctl.t, "the metric "+series+" "+value, func(ctx context.Context) error {
		page, err := ctl.get(ctx, "/metrics")
		if err != nil {
			return err
		}
		var found []string
		for line := range strings.Lines(page) {
			if !strings.HasPrefix(line, series) {
				continue
			}
			if value == "" || strings.HasSuffix(line, " "+value+"\n") {
				return nil
			}
			found = append(found, line)
		}
		return fmt.Errorf("found only %q", found)
	})
}

// controllerPlan is the JSON of `cleat plan`.
type controllerPlan struct {
	Summary   planSummary
	Leftovers []json.RawMessage
}

type planSummary struct{ Create, Update, Delete, Kubernetes, Blocked, Unknown int }

func (l *lab) planAgent() string { return "plan-of-" + l.name }

// plan runs `cleat plan` with the text of a cloud.conf and the controller's flags.
func (l *lab) plan(c *cluster, config string, flags []string) (plan controllerPlan, output []byte, err error) {
	cmd := exec.Command(labEnv(l.t, "CLEAT_BINARY"), append([]string{
		"plan", "-o", "json", "--user-agent=" + l.planAgent(), "--cluster-name=" + l.name,
		"--cloud-config=" + simtest.ConfigFile(l.t, config), "--kubeconfig=" + c.kubeconfig,
	}, flags...)...)
	var stderr bytes.Buffer
	cmd.Env, cmd.Stderr = []string{}, &stderr
	output, err = cmd.Output()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, &stderr)
	}
	err = errors.Join(err, json.Unmarshal(output, &plan))
	return plan, output, err
}
