//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// The drives are written by the programs that Nova and Ironic use, with their options.
func TestRealDrivesAreReadWithoutRoot(t *testing.T) {
	t.Parallel()
	dir := shortTempDir(t)
	const prepare = `umask 022; chmod 755 "$1"; install "$2" "$1/cleat"; testdata/make-drives "$1"; ` +
		`install -m 600 "$1/nova.iso" "$1/private.iso"`
	output, err := exec.Command("sh", "-ec", prepare, "sh", dir, labEnv(t, "CLEAT_BINARY")).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	want := decodeIdentity(t, must(os.ReadFile(filepath.Join(dir, "meta_data.json")))(t))
	if want.UUID == "" || want.Zone == "" || len(want.Devices) == 0 {
		t.Fatalf("the sample document says too little: %+v", want)
	}

	for _, name := range []string{
		"nova.iso", "vfat-lower.img", "vfat-upper.img", "ironic.img",
		"no-latest.iso", "joliet.iso", "plain.iso", "logical.img",
	} {
		stdout, stderr, status := readDriveAsNobody(t, dir, name)
		if status != 0 {
			t.Errorf("%s: status %d: %s", name, status, stderr)
		} else if diff := cmp.Diff(want, decodeIdentity(t, stdout)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}

	for name, says := range map[string]string{
		"truncated.iso": "the drive is damaged",
		"private.iso":   "let this user read it",
	} {
		stdout, stderr, status := readDriveAsNobody(t, dir, name)
		if status != 1 || !strings.Contains(stderr, says) {
			t.Errorf("%s: status %d and error %q, want an error that says %q", name, status, stderr, says)
		}
		var report struct {
			UUID  string
			Error struct{ Message string }
		}
		err := json.Unmarshal(stdout, &report)
		if err != nil || report.UUID != "" || !strings.Contains(report.Error.Message, says) {
			t.Errorf("%s: the output is %q (%v), want only that error, as JSON", name, stdout, err)
		}
	}
}

type driveIdentity struct {
	UUID, Name string
	Zone       string `json:"availability_zone"`
	Devices    []struct {
		Type, Bus, Serial, Address string
		Tags                       []string
	}
}

func decodeIdentity(t *testing.T, text []byte) (decoded driveIdentity) {
	t.Helper()
	if err := json.Unmarshal(text, &decoded); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return decoded
}

// readDriveAsNobody gives the program no PATH, so it could run neither mount nor blkid.
func readDriveAsNobody(t *testing.T, dir, name string) (stdout []byte, stderr string, status int) {
	t.Helper()
	const nobody = 65534
	var complaints strings.Builder
	cmd := exec.CommandContext(t.Context(), filepath.Join(dir, "cleat"),
		"metadata", "--search-order", "configDrive", "--config-drive", name, "-o", "json")
	cmd.Dir, cmd.Env, cmd.Stderr = dir, []string{}, &complaints
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	stdout, err := cmd.Output()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return stdout, complaints.String(), cmd.ProcessState.ExitCode()
}
