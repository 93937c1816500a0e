package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cleat/internal/cluster/state"
)

const specWithPassword = `apiVersion: cleat/v1
kind: Cluster
name: dev
kubernetesVersion: 1.34.3
cleatImage: example.com/cleat:1
image: ubuntu
groups: [{name: cp, role: control-plane, count: 1, flavor: small}]
bootstrap: {proxy: 'http://user:hunter2@proxy:3128'}
`

// withPlainState makes the cluster dev in the folder "store" of an empty home.
func withPlainState(t *testing.T) *terminal {
	t.Helper()
	sh := newTerminal(t)
	t.Setenv("KOPS_STATE_STORE", "store")
	t.Setenv("KOPS_CLUSTER_NAME", "dev")
	writeFile(t, "spec.yaml", specWithPassword)
	sh.expect(exitOK, "create -f spec.yaml")
	return sh
}

func storedSpec(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("store/dev/cluster.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestAPlainStateIsShownThenSealedAndNeverTrustedAgain(t *testing.T) {
	sh := withPlainState(t)
	if err := os.CopyFS("plain", os.DirFS("store")); err != nil {
		t.Fatal(err)
	}

	t.Setenv(state.PassphraseVariable, "open sesame")
	sh.expect(exitOK, "get groups", "not sealed yet", `cleatImage: "example.com/cleat:1"`, `bootstrap.proxy: "proxy:3128"`)
	if storedSpec(t) != specWithPassword {
		t.Error("a command that reads has written")
	}

	sh.expect(exitOK, "replace -f spec.yaml", "unchanged", "Sealed the state of dev")
	if strings.Contains(storedSpec(t), "hunter2") {
		t.Error("the spec is plain")
	}

	if err := os.RemoveAll("store"); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename("plain", "store"); err != nil {
		t.Fatal(err)
	}

	sh.expect(exitFailed, "update cluster --yes", "was sealed and now is not")
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	t.Setenv(state.RequireSealedVariable, "true")
	sh.expect(exitFailed, "update cluster --yes", state.RequireSealedVariable+" forbids")
}

func TestInputThatNeverEndsIsRefused(t *testing.T) {
	sh := withPlainState(t)
	const tooLarge = "larger than 1 MiB"
	sh.expect(exitFailed, "create -f /dev/zero", "/dev/zero", tooLarge)
	sh.expect(exitFailed, "replace -f /dev/zero", tooLarge)
	sh.expect(exitFailed, createDev+"--ssh-public-key /dev/zero", tooLarge)
	t.Setenv("EDITOR", "ln -sf /dev/zero")
	sh.expect(exitFailed, "edit cluster", tooLarge)

	zeros, err := os.Open("/dev/zero")
	if err != nil {
		t.Fatal(err)
	}

	stdin := os.Stdin
	os.Stdin = zeros
	t.Cleanup(func() {
		os.Stdin = stdin
		zeros.Close()
	})
	sh.expect(exitFailed, "create -f -", tooLarge)

	t.Setenv("KOPS_STATE_STORE", "")
	if err := os.Symlink("/dev/zero", ".kops.yaml"); err != nil {
		t.Fatal(err)
	}
	sh.expect(exitFailed, "get clusters", tooLarge)
}

func TestAnEditIsPrivateAndAFailedOneIsKept(t *testing.T) {
	sh := withPlainState(t)
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	t.Setenv("EDITOR", "sed -i.old s/small/large/")
	sh.expect(exitOK, "edit cluster", "Saved the spec")
	if left, _ := os.ReadDir(temporary); len(left) > 0 {
		t.Errorf("the editor's backup stays: %v", left)
	}

	saved := storedSpec(t)
	t.Setenv("EDITOR", "sed -i s/flavor/flavour/")
	sh.expect(exitFailed, "edit cluster", "Your edit is kept in")
	kept, _ := filepath.Glob(filepath.Join(temporary, "*", "dev.yaml"))
	if len(kept) != 1 || storedSpec(t) != saved {
		t.Fatalf("it has kept %q, and stored:\n%s", kept, storedSpec(t))
	}
	if folder, err := os.Stat(filepath.Dir(kept[0])); err != nil || folder.Mode().Perm() != 0o700 {
		t.Errorf("others can read the folder: %v", err)
	}
}

func TestALostSpecIsReportedAndCanBePutBack(t *testing.T) {
	sh := withPlainState(t)
	if err := os.Remove("store/dev/cluster.yaml"); err != nil {
		t.Fatal(err)
	}
	sh.expect(exitFailed, "get -o yaml", "cluster.yaml is missing")
	sh.expect(exitFailed, "create -f spec.yaml", "cleat replace -f")
	sh.expect(exitOK, "replace -f spec.yaml", "Saved the spec")
}
