//go:build e2e

package boot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"cleat/internal/cluster/spec"
)

const (
	clusterName = "boot.example"
	// The groups' names, which are part of their servers' names.
	controlPlaneGroup = "control"
	workerGroup       = "worker"
)

// operator is somebody with cleat, an openrc file and a new project.
type operator struct {
	t      *testing.T
	cloud  *hypervisor
	mirror *mirror
	// host is the address at which the test serves the guests.
	host netip.Addr
	// program is the cleat that the operator runs.
	program string
	home    string
	env     []string
	client  kubernetes.Interface
}

func newOperator(t *testing.T, addons addonImages) *operator {
	host := claimAddress(t)
	o := &operator{t: t, host: host, program: setting(t, "CLEAT_BINARY"), home: t.TempDir()}
	o.mirror = startMirror(t, host, addons)
	o.mirror.bootstrap.NoProxy = []string{host.String()} // the cloud
	o.cloud = startHypervisor(t, newProject(t, publishLab(t, host)))
	o.env = slices.Concat(o.cloud.openrc, []string{
		"HOME=" + o.home, "USER=operator", "KUBECONFIG=" + o.home + "/kubeconfig", "KOPS_STATE_STORE=" + o.home + "/state",
	})

	// test/boot/look reads these two.
	logs := setting(t, "BOOT_LOGS")
	search := "PATH=" + filepath.Dir(o.program) + ":" + setting(t, "KUBEBUILDER_ASSETS") + ":" + os.Getenv("PATH")
	must(t, os.WriteFile(logs+"/operator.env", []byte(strings.Join(o.env, "\n")+"\n"+search+"\n"), 0o600))
	must(t, os.WriteFile(logs+"/operator.net", []byte(setting(t, "LAB_GUESTS")+"/outside"), 0o600))
	return o
}

// subtest goes on with the same cluster, and ends the test if that part fails.
func (o *operator) subtest(name string, part func(*operator)) {
	passed := o.t.Run(name, func(t *testing.T) {
		inner := *o
		inner.t = t
		part(&inner)
	})
	if !passed {
		o.t.FailNow()
	}
}

// prepareServersFor has the next servers boot from a disk with that minor version, and returns the whole version.
func (o *operator) prepareServersFor(minor string) string {
	// The disk must outlast a subtest, and so is not in its temporary folder.
	o.cloud.setPreparedDisk(o.mirror.preloadedDisk(o.t, filepath.Join(o.cloud.dir, minor), minor))
	return kubernetesVersion(o.t, minor)
}

// newSpec describes a cluster with one worker, and leaves to cleat's defaults all that it can.
func (o *operator) newSpec(minor string, controlPlaneServers int) *spec.Cluster {
	return &spec.Cluster{
		APIVersion: spec.APIVersion, Kind: spec.Kind, Name: clusterName,
		KubernetesVersion: o.prepareServersFor(minor),
		CleatImage:        mirrorHost + "/cleat:test",
		Image:             preparedImage,
		Bootstrap:         o.mirror.bootstrap,
		Groups: []spec.Group{
			{Name: controlPlaneGroup, Role: spec.ControlPlane, Count: controlPlaneServers, Flavor: "m1.medium"},
			{Name: workerGroup, Role: spec.Worker, Count: 1, Flavor: "m1.medium"},
		},
	}
}

func (o *operator) writeSpec(cluster *spec.Cluster) string {
	text, err := cluster.YAML()
	must(o.t, err)
	must(o.t, os.WriteFile(o.home+"/spec.yaml", text, 0o600))
	return o.home + "/spec.yaml"
}

// build makes the cluster, which is deleted at the test's end unless the test has done that.
func (o *operator) build(cluster *spec.Cluster) {
	o.cleat("create", "-f", o.writeSpec(cluster))
	o.t.Cleanup(o.cleanUp)
	o.cleat("update", "cluster", clusterName, "--yes", "--admin")
	o.connect()
}

// edit changes the stored spec.
func (o *operator) edit(change func(*spec.Cluster)) {
	text, err := o.command("get", "cluster", clusterName, "-o", "yaml").Output()
	must(o.t, err)
	cluster, err := spec.Parse(text)
	must(o.t, err)
	change(cluster)
	o.cleat("replace", "-f", o.writeSpec(cluster))
}

func (o *operator) cleanUp() {
	for _, g := range o.cloud.guests("") {
		g.logConsoleOnFailure()
	}
	if o.t.Failed() && os.Getenv("BOOT_HOLD") != "" {
		o.hold()
	}
	if err := o.command("get", "cluster", clusterName).Run(); err == nil {
		o.cleat("delete", "cluster", clusterName, "--yes", "--delete-volumes")
	}
}

// hold keeps the cluster until a file is removed or a signal comes.
func (o *operator) hold() {
	file := setting(o.t, "BOOT_LOGS") + "/hold"
	must(o.t, os.WriteFile(file, nil, 0o600))
	fmt.Printf("HOLDING the cluster for test/boot/look, until %s is removed\n", file)
	_ = wait.PollUntilContextCancel(interrupted, time.Second, false, func(context.Context) (bool, error) {
		_, err := os.Stat(file)
		return errors.Is(err, fs.ErrNotExist), nil
	})
}

func (o *operator) command(arguments ...string) *exec.Cmd {
	command := exec.Command(o.program, arguments...)
	command.Env = o.env
	return command
}

// tryCleat runs cleat, and shows and returns all that it prints.
func (o *operator) tryCleat(arguments ...string) (string, error) {
	var out bytes.Buffer
	command := o.command(arguments...)
	command.Stdout = io.MultiWriter(&out, os.Stdout)
	command.Stderr = command.Stdout
	start := time.Now()
	fmt.Printf("%s $ cleat %s\n", start.Format(time.TimeOnly), strings.Join(arguments, " "))
	if err := command.Start(); err != nil {
		return "", err
	}
	if arguments[0] != "delete" {
		stopWatching := context.AfterFunc(interrupted, func() { _ = command.Process.Signal(os.Interrupt) })
		defer stopWatching()
	}

	err := command.Wait()
	o.t.Logf("cleat %s %s: %s", arguments[0], arguments[1], time.Since(start).Round(time.Second))
	return out.String(), errors.Join(err, o.cloud.follow())
}

func (o *operator) cleat(arguments ...string) string {
	o.t.Helper()
	out, err := o.tryCleat(arguments...)
	if err != nil {
		o.t.Fatalf("cleat %q: %v", arguments, err)
	}
	return out
}

func (o *operator) validate() {
	o.t.Helper()
	o.cleat("validate", "cluster", clusterName, "--wait", "5m")
}

// restConfig is the operator's kubeconfig. A client made from it shares no connection with an earlier one.
func (o *operator) restConfig() *rest.Config {
	config, err := clientcmd.BuildConfigFromFlags("", o.home+"/kubeconfig")
	must(o.t, err)
	config.Timeout = time.Minute
	config.Dial = new(net.Dialer).DialContext
	return config
}

// connect makes a new client, since the last one may hold a connection to a server that is gone.
func (o *operator) connect() {
	var err error
	o.client, err = kubernetes.NewForConfig(o.restConfig())
	must(o.t, err)
}

// guest returns the first guest of a group.
func (o *operator) guest(group string) *guest {
	o.t.Helper()
	guests := o.cloud.guests(group)
	if len(guests) == 0 {
		o.t.Fatalf("the group %s has no server", group)
	}
	return guests[0].guest
}

// serverNames returns the sorted names of the servers of a group, or of all servers for the group "".
func (o *operator) serverNames(group string) []string {
	var names []string
	for _, g := range o.cloud.guests(group) {
		names = append(names, g.name)
	}
	return names
}

// shell runs a script as root in a guest, and returns its output.
func (o *operator) shell(g *guest, script string) string {
	o.t.Helper()
	out, err := g.try(script)
	must(o.t, err)
	return out
}
