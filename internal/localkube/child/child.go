// Package child runs servers as child processes that do not outlive their parent. On Linux that
// holds even if the parent is killed, or a test panics.
package child

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const tailLines = 15

// Process is a started program.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	done    chan struct{}
	exit    error // set before done is closed
}

// Start runs cmd with its output appended to the file logPath. The process gets a group of its own,
// so that Ctrl-C reaches only the parent, which then stops its children in the right order.
func Start(cmd *exec.Cmd, logPath string) (*Process, error) {
	log, err := os.OpenFile(filepath.Clean(logPath), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", cmd.Path, err)
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = attributes()

	process := &Process{cmd: cmd, logPath: logPath, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux takes the end of the starting thread for the parent's death, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(process.done)
		startErr := cmd.Start()
		started <- startErr
		if startErr == nil {
			process.exit = cmd.Wait()
		}
	}()

	err = <-started
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", cmd.Path, err)
	}
	return process, nil
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Err is nil while the process runs. Afterwards it says how it ended, with the end of its log.
func (p *Process) Err() error {
	select {
	case <-p.done:
		lines := strings.Split(strings.TrimSpace(p.Log()), "\n")
		tail := strings.Join(lines[max(0, len(lines)-tailLines):], "\n")
		return fmt.Errorf("%s ended (%s); its last output:\n%s", filepath.Base(p.cmd.Path), p.cmd.ProcessState, tail)
	default:
		return nil
	}
}

// Log returns the output so far, or the reason why it cannot be read.
func (p *Process) Log() string {
	content, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(content)
}

// Logged reports whether the output so far holds text.
func (p *Process) Logged(text string) bool { return strings.Contains(p.Log(), text) }

// Stop asks the process to end, and kills it if it has not within the timeout. The result is nil only
// for an exit with status 0.
func (p *Process) Stop(timeout time.Duration) error {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // fails only if it has ended already
	select {
	case <-p.done:
		if p.exit != nil {
			return p.Err()
		}
		return nil
	case <-time.After(timeout):
		p.Kill()
		return errors.Join(fmt.Errorf("no exit within %s of SIGTERM", timeout), p.Err())
	}
}

// Kill ends the process at once, and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended already
	<-p.done
}

// FreePorts returns n different loopback ports on which nothing listened a moment ago.
func FreePorts(n int) ([]string, error) {
	ports := make([]string, n)
	for i := range ports {
		listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return nil, fmt.Errorf("find a free port: %w", err)
		}
		defer listener.Close() //nolint:gocritic,revive // All stay open to the end, so that they differ.
		ports[i] = strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	}
	return ports, nil
}
