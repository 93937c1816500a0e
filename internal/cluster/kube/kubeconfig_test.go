package kube

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"cleat/internal/cluster/pki"
)

const workConfig = `# my clusters
apiVersion: v1
kind: Config
current-context: work
x-tool: unknown-top
clusters:
  - name: work
    cluster: {server: "https://work.invalid", x-tool: unknown-field}
contexts:
  - name: work
    context: {cluster: work, user: work}
users:
  - name: work
    user: {token: their-key}
`

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newAccess(t *testing.T) Access {
	keys, err := pki.New()
	check(t, err)
	return Access{Name: "dev", Mark: "dev-01", Server: "https://192.0.2.1:6443", Keys: keys, Life: time.Hour, Switch: true}
}

func writeConfig(t *testing.T, text string, mode fs.FileMode) string {
	path := filepath.Join(t.TempDir(), "config")
	check(t, os.WriteFile(path, []byte(text), mode))
	check(t, os.Chmod(path, mode)) // in spite of the umask
	return path
}

func readText(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

func modeOf(t *testing.T, path string) fs.FileMode {
	info, err := os.Lstat(path)
	check(t, err)
	return info.Mode()
}

// A limit on the size of files stands in for the full disk. It holds for a whole process, so the test starts one.
func TestExportOnAFullDiskChangesNothing(t *testing.T) {
	const variable = "CLEAT_TEST_KUBECONFIG"
	if path := os.Getenv(variable); path != "" {
		var before syscall.Rlimit
		check(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &before))
		check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 100, Max: before.Max}))
		_, _, err := Export(path, newAccess(t))
		check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &before))
		if !errors.Is(err, syscall.EFBIG) {
			t.Fatalf("the export gave %v", err)
		}
		return
	}

	path := writeConfig(t, workConfig, 0o600)
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"="+path)
	if output, err := child.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, output)
	}
	files, err := os.ReadDir(filepath.Dir(path))
	if got := readText(t, path); got != workConfig || len(files) != 1 || err != nil {
		t.Errorf("the folder has %v (%v), and the file:\n%s", files, err, got)
	}
}

func TestExportMakesTheFilePrivateAndKeepsItsLinkAndUnknownFields(t *testing.T) {
	path, link := writeConfig(t, workConfig, 0o644), filepath.Join(t.TempDir(), "link")
	check(t, os.Symlink(path, link))
	wantKept := func() {
		t.Helper()
		for _, word := range []string{"# my clusters", "unknown-top", "unknown-field", "their-key"} {
			if !strings.Contains(readText(t, path), word) {
				t.Errorf("%s is lost", word)
			}
		}
		if modeOf(t, path) != 0o600 || modeOf(t, link).Type() != fs.ModeSymlink {
			t.Errorf("the file is %v, and the link %v", modeOf(t, path), modeOf(t, link))
		}
	}

	_, _, err := Export(link, newAccess(t))
	check(t, err)
	wantKept()
	check(t, Unexport(link, "dev-01"))
	wantKept()
	if text := readText(t, path); strings.Contains(text, "dev") {
		t.Errorf("the cluster stays in:\n%s", text)
	}
}

func TestExportRenewsTheKeyInTheListedFileThatHasIt(t *testing.T) {
	access := newAccess(t)
	first, second := writeConfig(t, workConfig, 0o644), filepath.Join(t.TempDir(), "new", "config")
	_, _, err := Export(second, access)
	check(t, err)
	before := readText(t, second)

	listed := []string{filepath.Join(t.TempDir(), "missing"), first, "", second}
	t.Setenv("KUBECONFIG", strings.Join(listed, string(filepath.ListSeparator)))
	_, file, err := Export("", access)
	check(t, err)
	secondIsRenewed := file == second && readText(t, second) != before
	firstIsUntouched := !strings.Contains(readText(t, first), "client-key") && modeOf(t, first) == 0o644
	if !secondIsRenewed || !firstIsUntouched {
		t.Errorf("the key went to %s, and the first file is %v:\n%s", file, modeOf(t, first), readText(t, first))
	}
	merged, err := clientcmd.NewDefaultClientConfigLoadingRules().Load()
	check(t, errors.Join(err, clientcmd.Validate(*merged)))
	if merged.CurrentContext != "dev" {
		t.Errorf("the current context is %q", merged.CurrentContext)
	}
}

func TestExportRefusesWhatItWouldDamage(t *testing.T) {
	namesake := strings.ReplaceAll(workConfig, "work", "dev-01")
	namesake = strings.Replace(namesake, "x-tool: unknown-field", "certificate-authority-data: b3RoZXI=", 1)
	const bothContexts = "contexts: [{name: dev, context: {cluster: a}}, {name: dev-01, context: {cluster: b}}]"

	for name, text := range map[string]string{
		"another cluster of the same name": namesake,
		"another user of the same name":    "users: [{name: dev-01, user: {token: their-key}}]",
		"both names of the context taken":  bothContexts,
		"a cluster's spec":                 "apiVersion: cleat/v1\nkind: Cluster\n",
		"no kubeconfig":                    "their-key",
		"users that are no list":           "users: {a: their-key}",
	} {
		path := writeConfig(t, text, 0o600)
		_, _, err := Export(path, newAccess(t))
		if err == nil || strings.Contains(err.Error(), "their-key") || readText(t, path) != text {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestADashMeansStandardOutput(t *testing.T) {
	t.Chdir(t.TempDir())
	var out strings.Builder
	access := newAccess(t)
	access.Output = &out
	_, _, err := Export("-", access)
	check(t, err)
	if files, _ := os.ReadDir("."); len(files) > 0 {
		t.Errorf("it has written %v", files)
	}
	config, err := clientcmd.Load([]byte(out.String()))
	check(t, err)
	check(t, clientcmd.Validate(*config))
}
