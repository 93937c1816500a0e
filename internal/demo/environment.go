package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"cleat/internal/localkube"
	"cleat/internal/localkube/child"
	"cleat/internal/sim"
)

const (
	stepTimeout  = 2 * time.Minute
	pollInterval = 100 * time.Millisecond
	stopTimeout  = 30 * time.Second
)

// environment is the cloud, the cluster and the programs that the steps of the tour share.
type environment struct {
	Options
	dir string

	cloud      *sim.Cloud
	cloudURL   string
	server     *http.Server
	credential sim.ApplicationCredential
	logins     atomic.Int64

	kube *localkube.Cluster
	// programs are the controller and the volume driver, once started.
	programs      []*child.Process
	driverAddress string
}

func (e *environment) configPath() string            { return filepath.Join(e.dir, "cloud.conf") }
func (e *environment) logPath(command string) string { return filepath.Join(e.dir, command+".log") }

func (e *environment) sayf(format string, args ...any) {
	fmt.Fprintf(e.Out, "   "+format+"\n", args...)
}

func (e *environment) startCloud() error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return fmt.Errorf("serve the simulated cloud: %w", err)
	}

	e.cloud = sim.New(sim.Options{NoRequestLog: true})
	e.cloudURL = "http://" + listener.Addr().String()
	e.cloud.SetHook(func(request sim.Request) sim.Fault {
		if request.IsLogin() {
			e.logins.Add(1)
		}
		return sim.Fault{}
	})

	e.server = &http.Server{Handler: e.cloud, ReadHeaderTimeout: stepTimeout}
	go e.server.Serve(listener) //nolint:errcheck // It ends when shutDown closes it; an earlier end fails the tour.
	return nil
}

// issueCredential makes an application credential and puts it in the cloud.conf that both programs read.
func (e *environment) issueCredential(name string) error {
	e.credential = e.cloud.AddApplicationCredential(sim.ApplicationCredential{Name: name})
	// Neither program reads metadata. If one ever does, it must not ask the cloud that this machine may be in.
	metadata := "\n[Metadata]\nsearch-order=metadataService\nservice-url=" + e.cloudURL + "\n"
	text := e.cloud.CloudConfFor(e.cloudURL, e.credential) + "manage-security-groups=true\n" + metadata
	return localkube.MountSecret(e.configPath(), text)
}

func (e *environment) startController(ctx context.Context) error {
	account, err := e.kube.AddUser(ctx, "cloud-controller-manager", append(controllerRules(), ingressRules()...))
	if err != nil {
		return err
	}
	return e.startProgram("controller", "--kubeconfig="+account.Kubeconfig, "--cluster-name=demo", "--secure-port=0",
		"--controllers=*,ingress")
}

// controllerRules adds the two rights that cleat's chart has, and that of cloud-provider-openstack lacks. Without the
// namespace, the controller and an administrator's `cleat plan` would disagree on the cluster's ID.
func controllerRules() []rbacv1.PolicyRule {
	return append(localkube.ChartRules(),
		rbacv1.PolicyRule{
			APIGroups: []string{""}, Resources: []string{"namespaces"}, ResourceNames: []string{metav1.NamespaceSystem},
			Verbs: []string{"get"},
		},
		rbacv1.PolicyRule{
			APIGroups: []string{"discovery.k8s.io"}, Resources: []string{"endpointslices"}, Verbs: []string{"list", "watch"},
		},
	)
}

// startDriver serves on a port, because the path of a socket in a temporary folder may be too long.
func (e *environment) startDriver() error {
	ports, err := child.FreePorts(1)
	if err != nil {
		return err
	}
	e.driverAddress = "127.0.0.1:" + ports[0]
	return e.startProgram("csi", "--endpoint=tcp://"+e.driverAddress, "--cluster=demo", "--provide-node-service=false")
}

func (e *environment) startProgram(command string, flags ...string) error {
	args := append([]string{command, "--cloud-config=" + e.configPath()}, flags...)
	cmd := exec.Command(e.Cleat, args...) //nolint:gosec // This very program.
	// The user's OS_* and proxy settings are meant for another cloud.
	cmd.Env = []string{}
	program, err := child.Start(cmd, e.logPath(command))
	if err == nil {
		e.programs = append(e.programs, program)
	}
	return err
}

// exitError says how a program ended, or is nil while all run.
func (e *environment) exitError() error {
	for _, program := range e.programs {
		if err := program.Err(); err != nil {
			return err
		}
	}
	return nil
}

func (e *environment) logs() string {
	var logs strings.Builder
	for _, program := range e.programs {
		logs.WriteString(program.Log())
	}
	return logs.String()
}

// await polls until done returns true. It gives up at once if done fails or a program ends.
func (e *environment) await(ctx context.Context, what string, done func() (bool, error)) error {
	var failure error
	err := wait.PollUntilContextTimeout(ctx, pollInterval, stepTimeout, true, func(context.Context) (bool, error) {
		isDone, err := done()
		failure = cmp.Or(e.exitError(), err)
		return isDone, failure
	})

	switch {
	case err == nil:
		return nil
	case failure != nil:
		return fmt.Errorf("wait for %s: %w", what, failure)
	case ctx.Err() != nil:
		return ctx.Err()
	default:
		return fmt.Errorf("waited %s for %s; the logs:\n%s", stepTimeout, what, e.logs())
	}
}

// shutDown stops whatever was started, cleat's programs first.
func (e *environment) shutDown() error {
	for _, program := range e.programs {
		_ = program.Stop(stopTimeout) // an early end was reported where it was noticed
	}

	var kubeErr, cloudErr error
	if e.kube != nil {
		kubeErr = e.kube.Stop()
	}
	if e.server != nil {
		cloudErr = e.server.Close()
	}
	removeErr := os.RemoveAll(e.dir)
	return errors.Join(kubeErr, cloudErr, removeErr)
}
