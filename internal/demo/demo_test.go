package demo_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"cleat/internal/cli"
	"cleat/internal/demo"
	"cleat/internal/localkube/child"
	"cleat/internal/localkube/kubetest"
)

// TestMain lets the test binary stand in for cleat: it does so when its first argument is a command.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && !strings.HasPrefix(os.Args[1], "-") {
		os.Exit(cli.Main(os.Args, os.Stdout, os.Stderr))
	}
	m.Run()
}

// startDemo runs `cleat demo` with a temporary folder of its own, which it returns.
func startDemo(t *testing.T, flags ...string) (process *child.Process, temp string) {
	t.Helper()
	kubetest.Programs(t) // any installation happens before the clock starts
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}

	temp = t.TempDir()
	cmd := exec.Command(self, append([]string{"demo"}, flags...)...)
	cmd.Env = append(os.Environ(), "TMPDIR="+temp, "OS_CLOUD=the-users-own")
	process, err = child.Start(cmd, filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(process.Kill)
	return process, temp
}

// awaitLine returns the group of the first match in the demo's output.
func awaitLine(t *testing.T, process *child.Process, pattern string) (group string) {
	t.Helper()
	kubetest.Eventually(t, pattern, func(context.Context) error {
		ended := process.Err()
		if match := regexp.MustCompile(pattern).FindStringSubmatch(process.Log()); match != nil {
			group = match[1]
			return nil
		}
		if ended != nil {
			t.Fatal(ended)
		}
		return errors.New(process.Log())
	})
	return group
}

func wantNothingLeft(t *testing.T, process *child.Process, temp string) {
	t.Helper()
	if left, err := os.ReadDir(temp); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v (%v)", left, err)
	}
	address := awaitLine(t, process, `Kubernetes is at https://(.*)\n`)
	if conn, err := net.Dial("tcp", address); err == nil {
		conn.Close()
		t.Error("the API server still listens")
	}
}

func TestTheTourShowsEveryStepAndLeavesNothing(t *testing.T) {
	t.Parallel()
	process, temp := startDemo(t)
	<-process.Done()
	if err := process.Stop(time.Minute); err != nil {
		t.Fatal(err)
	}

	for _, line := range []string{
		`(worker-2 is server vm-birch: 10\.0\.\d+\.\d+, m1.small, zone az2)`,
		`(web has floating IP 198\.18\.\d+\.\d+, on a load balancer with 2 members)`,
		`(web now has 3 members; logins needed: 1)\n`,
		`(old credential is deleted\n +api has floating IP)`,
		`(floating IP of api are gone)`,
		`(Ingress site is at 198\.18\.\d+\.\d+\n +www.example.com/orders/7 goes to Service orders\n` +
			` +www.example.com/orders-faq goes to Service pages\n +eu.api.example.com/ goes to Service orders\n` +
			` +other.example.com/ matches no rule\n +the Ingress is deleted)`,
		`(data is 10 GiB, in zone az2\n +attached to worker-2\n +grown to 20 GiB while attached\n` +
			` +detached and deleted)`,
	} {
		awaitLine(t, process, line)
	}
	wantNothingLeft(t, process, temp)
}

func TestKeepStaysUpUntilInterrupted(t *testing.T) {
	t.Parallel()
	process, temp := startDemo(t, "--keep")
	config, err := clientcmd.BuildConfigFromFlags("", awaitLine(t, process, `export KUBECONFIG='(.*)'\n`))
	if err != nil {
		t.Fatal(err)
	}

	services := kubernetes.NewForConfigOrDie(config).CoreV1().Services("default")
	web, err := services.Get(t.Context(), "web", metav1.GetOptions{})
	if err != nil || len(web.Status.LoadBalancer.Ingress) != 1 {
		t.Errorf("Service web is %v, %v; want it with its address", web, err)
	}

	export := awaitLine(t, process, `(export KUBECONFIG=.*\n)`)
	for name, verdict := range map[string]string{"plan": "would change nothing", "doctor": " 0 warnings, 0 failed"} {
		script := export + awaitLine(t, process, `(.* `+name+` --cloud-config .*)\n`)
		out, err := exec.CommandContext(t.Context(), "sh", "-c", script).CombinedOutput()
		if err != nil || !strings.Contains(string(out), verdict) {
			t.Errorf("%s: %v\n%s", script, err, out)
		}
	}

	if err := process.Stop(time.Minute); err != nil {
		t.Error(err)
	}
	wantNothingLeft(t, process, temp)
}

func TestTourFailsWithItsController(t *testing.T) {
	t.Parallel()
	err := demo.Run(t.Context(), demo.Options{Cleat: "false", Kube: kubetest.Programs(t), Out: io.Discard})
	if err == nil || !strings.Contains(err.Error(), "false ended (exit status 1)") {
		t.Errorf("Run = %v, want how the controller ended", err)
	}
}
