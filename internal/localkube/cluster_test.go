package localkube_test

import (
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"cleat/internal/localkube"
	"cleat/internal/localkube/kubetest"
)

func TestClusterEnforcesRBACAndLeavesNothing(t *testing.T) {
	programs := kubetest.Programs(t)
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	cluster, err := localkube.Start(t.Context(), programs)
	if err != nil {
		t.Fatal(err)
	}
	user := kubetest.AddUser(t, cluster, "controller", localkube.ChartRules())
	core := clientFromFile(t, user.Kubeconfig).CoreV1()

	_, err = core.Services("").List(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Errorf("list Services: %v", err)
	}

	_, err = core.Services("default").Get(t.Context(), "kubernetes", metav1.GetOptions{})
	if !apierrors.IsForbidden(err) {
		t.Errorf("get a Service: %v, want Forbidden", err)
	}

	_, err = core.Namespaces().Get(t.Context(), "kube-system", metav1.GetOptions{})
	if !apierrors.IsForbidden(err) {
		t.Errorf("get a Namespace: %v, want Forbidden", err)
	}

	admin := clientFromFile(t, cluster.Kubeconfig).CoreV1()
	_, err = admin.Namespaces().Get(t.Context(), "kube-system", metav1.GetOptions{})
	if err != nil {
		t.Errorf("get a Namespace as administrator: %v", err)
	}

	if err = cluster.Stop(); err != nil {
		t.Fatal(err)
	}
	if conn, err := net.Dial("tcp", strings.TrimPrefix(cluster.Config.Host, "https://")); err == nil {
		conn.Close()
		t.Error("the API server still listens")
	}
	wantEmpty(t, temp)
}

func TestFailedStartNamesTheProgramAndLeavesNothing(t *testing.T) {
	programs := kubetest.Programs(t)
	broken, err := exec.LookPath("false")
	if err != nil {
		t.Fatal(err)
	}

	programs.APIServer = broken
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)

	_, err = localkube.Start(t.Context(), programs)
	if err == nil || !strings.Contains(err.Error(), "false ended (exit status 1)") {
		t.Errorf("Start = %v, want the program's name and exit status", err)
	}
	wantEmpty(t, temp)
}

func clientFromFile(t *testing.T, kubeconfig string) *kubernetes.Clientset {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	return kubernetes.NewForConfigOrDie(config)
}

func wantEmpty(t *testing.T, dir string) {
	t.Helper()
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v (%v)", left, err)
	}
}
