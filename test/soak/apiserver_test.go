package soak

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"

	"cleat/internal/localkube"
	"cleat/internal/localkube/kubetest"
	"cleat/test/bench/rig"
)

// apiServer is a real one that can be killed and started again, on the same etcd.
type apiServer struct {
	kubernetes.Interface
	t          *testing.T
	kubeconfig string
	// launcher runs the server, and leaves its process ID, folder and flags in a file beside itself.
	launcher string
}

func startAPIServer(t *testing.T) *apiServer {
	programs := kubetest.Programs(t)
	s := &apiServer{t: t, launcher: filepath.Join(t.TempDir(), "kube-apiserver")}
	const format = "#!/bin/sh\nprintf '%%s\\n' $$ \"$PWD\" \"$@\" >\"$0.started\"\nexec %q \"$@\"\n"
	script := fmt.Sprintf(format, programs.APIServer)
	rig.Check(os.WriteFile(s.launcher, []byte(script), 0o700))
	programs.APIServer = s.launcher
	cluster := rig.Must(localkube.Start(t.Context(), programs))
	t.Cleanup(func() { rig.Check(cluster.Stop()) })
	s.Interface = cluster.Client
	s.kubeconfig = kubetest.AddUser(t, cluster, "controller", localkube.ChartRules()).Kubeconfig
	return s
}

func (s *apiServer) restart() {
	started := strings.Split(strings.TrimSpace(string(rig.Must(os.ReadFile(s.launcher+".started")))), "\n")
	old := rig.Must(os.FindProcess(rig.Must(strconv.Atoi(started[0]))))
	rig.Check(old.Kill())
	kubetest.Eventually(s.t, "the API server to end", func(context.Context) error {
		if err := old.Kill(); err == nil {
			return fmt.Errorf("process %d is still there", old.Pid)
		}
		return nil
	})

	cmd := exec.Command(s.launcher, started[2:]...)
	cmd.Dir, cmd.Env = started[1], []string{}
	rig.Start(s.t, cmd)
	kubetest.Eventually(s.t, "the API server to be back", func(ctx context.Context) error {
		return s.CoreV1().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	})
}
