package child_test

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cleat/internal/localkube/child"
)

// TestMain can play a parent whose child says so on the inherited file 3, and then holds it open.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != "parent" {
		m.Run()
		return
	}
	cmd := exec.Command("sh", "-c", "echo >&3; exec sleep 120")
	cmd.ExtraFiles = []*os.File{os.NewFile(3, "pipe")}
	if process, err := child.Start(cmd, os.Args[2]); err == nil {
		<-process.Done()
	}
}

// startWithPipe returns once the program has written a byte to its file 3.
func startWithPipe(t *testing.T, program string, args ...string) (*child.Process, *os.File) {
	t.Helper()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}

	t.Cleanup(func() { reader.Close() })
	cmd := exec.Command(program, args...)
	cmd.ExtraFiles = []*os.File{writer}
	process, err := child.Start(cmd, filepath.Join(t.TempDir(), "log"))
	writer.Close()
	if err != nil {
		t.Fatal(err)
	}

	t.Cleanup(process.Kill)
	if _, err := reader.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	return process, reader
}

func TestChildEndsWithAKilledParent(t *testing.T) {
	parent, pipe := startWithPipe(t, os.Args[0], "parent", filepath.Join(t.TempDir(), "log"))
	parent.Kill()
	if err := pipe.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadAll(pipe); err != nil {
		t.Errorf("the child still holds the pipe: %v", err)
	}
}

func TestStopKillsWhatIgnoresIt(t *testing.T) {
	process, _ := startWithPipe(t, "sh", "-c", "trap '' TERM; echo last words; echo >&3; exec sleep 120")
	if err := process.Err(); err != nil {
		t.Fatalf("Err = %v while it runs", err)
	}
	err := process.Stop(time.Millisecond)
	for _, want := range []string{"no exit within", "killed", "last words"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q is missing from: %v", want, err)
		}
	}
}
