//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const threadNetwork = "/proc/thread-self/ns/net"

// netns is the path of a network namespace: that of a server in the wire cloud, of a pod, or of the outside world.
type netns string

// labNetns returns the namespace of the server with this ID, or the one named "outside".
func labNetns(t *testing.T, name string) netns {
	return netns(filepath.Join(labEnv(t, "LAB_GUESTS"), name))
}

// newNetns makes an empty network namespace, which lasts until the test ends.
func newNetns(t *testing.T) netns {
	t.Helper()
	var namespace *os.File
	err := onOwnThread(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		namespace, err = os.Open(threadNetwork)
		return err
	})
	if err != nil {
		t.Fatalf("make a network namespace: %v", err)
	}
	t.Cleanup(func() { namespace.Close() })
	return netns(fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), namespace.Fd()))
}

// onOwnThread lets work change its thread's network namespace, and then changes it back.
func onOwnThread(work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNetwork)
	if err != nil {
		return err
	}
	defer home.Close()
	err = work()
	return errors.Join(err, unix.Setns(int(home.Fd()), unix.CLONE_NEWNET))
}

// openIn makes a socket in a namespace. It stays in that network, whichever thread uses it later.
func openIn[Socket any](n netns, open func() (Socket, error)) (socket Socket, err error) {
	namespace, err := os.Open(string(n))
	if err != nil {
		return socket, err
	}
	defer namespace.Close()
	err = onOwnThread(func() (err error) {
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		socket, err = open()
		return err
	})
	return socket, err
}

// listen accepts TCP connections in the namespace until the test ends.
func (n netns) listen(t *testing.T, address string, serve func(net.Conn)) {
	t.Helper()
	listener := must(openIn(n, func() (net.Listener, error) { return net.Listen("tcp", address) }))(t)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer connection.Close()
				serve(connection)
			}()
		}
	}()
}

// relay makes one of the test's loopback addresses reachable under the same address in the namespace.
func (n netns) relay(t *testing.T, address string) {
	t.Helper()
	n.forward(t, address, func() (net.Conn, error) { return net.Dial("tcp", address) })
}

// forward joins each connection to an address of the namespace with one that dial makes.
func (n netns) forward(t *testing.T, address string, dial func() (net.Conn, error)) {
	t.Helper()
	n.listen(t, address, func(inside net.Conn) {
		outside, err := dial()
		if err != nil {
			return
		}
		go func() {
			defer outside.Close()
			_, _ = io.Copy(outside, inside) // ends when either side hangs up
		}()
		_, _ = io.Copy(inside, outside)
	})
}

// command runs a program of the machine in the namespace's network.
func (n netns) command(words ...string) *exec.Cmd {
	return exec.Command("nsenter", append([]string{"--net=" + string(n)}, words...)...)
}

// run runs one command, whose words hold no spaces, and fails the test if it fails.
func (n netns) run(t *testing.T, format string, args ...any) {
	t.Helper()
	line := fmt.Sprintf(format, args...)
	if output, err := n.command(strings.Fields(line)...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", line, err, output)
	}
}

// setKernel writes one of the namespace's network settings, named by its path below /proc/sys/net.
func (n netns) setKernel(t *testing.T, name, value string) {
	t.Helper()
	file := must(openIn(n, func() (*os.File, error) { return os.OpenFile("/proc/sys/net/"+name, os.O_WRONLY, 0) }))(t)
	defer file.Close()
	must(file.WriteString(value))(t)
}
