package demo

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"time"

	"cleat/internal/localkube"
	"cleat/internal/localkube/child"
	"cleat/internal/sim"
)

const (
	patience     = 2 * time.Minute
	pollInterval = 100 * time.Millisecond
	stopPatience = 30 * time.Second
)

// stage holds what the steps of the tour share.
type stage struct {
	Options
	dir string

	cloud      *sim.Cloud
	cloudURL   string
	server     *http.Server
	credential sim.ApplicationCredential
	logins     atomic.Int64

	kube       *localkube.Cluster
	controller *child.Process
}

func (s *stage) configPath() string { return filepath.Join(s.dir, "cloud.conf") }
func (s *stage) logPath() string    { return filepath.Join(s.dir, "controller.log") }

func (s *stage) sayf(format string, args ...any) { fmt.Fprintf(s.Out, "   "+format+"\n", args...) }

func (s *stage) startCloud() error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return fmt.Errorf("serve the simulated cloud: %w", err)
	}
	s.cloud, s.cloudURL = sim.New(sim.Options{NoRequestLog: true}), "http://"+listener.Addr().String()
	s.cloud.SetHook(func(request sim.Request) sim.Fault {
		if request.IsLogin() {
			s.logins.Add(1)
		}
		return sim.Fault{}
	})
	s.server = &http.Server{Handler: s.cloud, ReadHeaderTimeout: patience}
	go s.server.Serve(listener) //nolint:errcheck // It ends when clear closes it; an earlier end fails the tour.
	return nil
}

// issueCredential makes an application credential and puts it in the controller's cloud.conf.
func (s *stage) issueCredential(name string) error {
	s.credential = s.cloud.AddApplicationCredential(sim.ApplicationCredential{Name: name})
	return localkube.MountSecret(s.configPath(), s.cloud.CloudConfFor(s.cloudURL, s.credential))
}

func (s *stage) startController(ctx context.Context) error {
	account, err := s.kube.AddUser(ctx, "cloud-controller-manager", localkube.ChartRules())
	if err != nil {
		return err
	}
	cmd := exec.Command(s.Cleat, "controller", "--cloud-config="+s.configPath(), "--kubeconfig="+account.Kubeconfig, //nolint:gosec // This very program.
		"--cluster-name=demo", "--secure-port=0")
	cmd.Env = []string{} // the user's OS_* and proxy settings are meant for another cloud
	s.controller, err = child.Start(cmd, s.logPath())
	return err
}

// await calls done until it says so. It gives up at once if the controller ends.
func (s *stage) await(ctx context.Context, what string, done func() (bool, error)) error {
	timeout := time.After(patience)
	for {
		ok, err := done()
		if err != nil {
			return fmt.Errorf("wait for %s: %w", what, err)
		}
		if ok {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.controller.Done():
			return fmt.Errorf("wait for %s: %w", what, s.controller.Err())
		case <-timeout:
			return fmt.Errorf("waited %s for %s; the controller's log:\n%s", patience, what, s.controller.Log())
		case <-time.After(pollInterval):
		}
	}
}

// clear stops whatever was started, the controller first.
func (s *stage) clear() error {
	var errs []error
	if s.controller != nil {
		_ = s.controller.Stop(stopPatience) // an early end was reported where it was noticed
	}
	if s.kube != nil {
		errs = append(errs, s.kube.Stop())
	}
	if s.server != nil {
		errs = append(errs, s.server.Close())
	}
	return errors.Join(append(errs, os.RemoveAll(s.dir))...)
}
