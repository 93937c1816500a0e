//go:build e2e

// Package boot runs cleat's user-data with real cloud-init and kubeadm on guests of its own.
// Start it with `make boot`.
package boot

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	bridge = "cloud0"
	// waitTimeout bounds every wait.
	waitTimeout = 10 * time.Minute
)

var (
	subnet  = netip.MustParsePrefix("10.9.0.0/24")
	gateway = netip.MustParseAddr("10.9.0.1")
)

// interrupted ends every wait on a signal, so that the guests' disks and cgroups are still removed.
var interrupted, _ = signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)

func setting(t *testing.T, name string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		t.Fatalf("%s is not set: start this test with make boot", name)
	}
	return value
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t *testing.T, command ...string) string {
	t.Helper()
	out, err := exec.Command(command[0], command[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", command, err, out)
	}
	return string(out)
}

func await(t *testing.T, what string, check func() error) {
	t.Helper()
	start := time.Now()
	var lastErr error
	err := wait.PollUntilContextTimeout(interrupted, 2*time.Second, waitTimeout, true,
		func(context.Context) (bool, error) {
			lastErr = check()
			return lastErr == nil, nil
		})
	if err != nil {
		t.Fatalf("gave up waiting for %s: %v", what, lastErr)
	}
	t.Logf("%s: after %s", what, time.Since(start).Round(time.Second))
}

// startNetwork makes the guests' subnet, and refuses to do so where there is any other network.
func startNetwork(t *testing.T) {
	t.Helper()
	links, err := net.Interfaces()
	must(t, err)
	for _, link := range links {
		if link.Flags&net.FlagUp != 0 && link.Flags&net.FlagLoopback == 0 {
			t.Fatalf("this network namespace has the interface %s: start this test with make boot", link.Name)
		}
	}

	run(t, "ip", "link", "set", "lo", "up")
	// Without an address of its own, a bridge takes that of a guest's port, and changes it as guests come and go.
	run(t, "ip", "link", "add", bridge, "address", "02:00:00:00:00:01", "up", "type", "bridge")
	t.Cleanup(func() { run(t, "ip", "link", "delete", bridge) })
	run(t, "ip", "address", "add", netip.PrefixFrom(gateway, subnet.Bits()).String(), "dev", bridge)
}

func listen(t *testing.T, address netip.AddrPort) net.Listener {
	t.Helper()
	if address.Addr() != gateway {
		run(t, "ip", "address", "replace", address.Addr().String(), "dev", bridge)
	}
	listener, err := net.Listen("tcp", address.String())
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// balance plays a load balancer: each connection goes to the first member that accepts it.
func balance(t *testing.T, address netip.AddrPort, members func() []netip.AddrPort) {
	t.Helper()
	listener := listen(t, address)
	go func() {
		for {
			client, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err == nil {
				go forward(t.Context(), client, members())
			}
		}
	}()
}

func forward(ctx context.Context, client net.Conn, members []netip.AddrPort) {
	defer client.Close()
	for _, member := range members {
		server, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", member.String())
		if err != nil {
			continue
		}
		pipe(ctx, client, server)
		return
	}
}

// pipe copies in both directions until either side closes or ctx ends. Then it closes both.
func pipe(ctx context.Context, a, b net.Conn) {
	closeBoth := func() {
		a.Close()
		b.Close()
	}
	stopWatching := context.AfterFunc(ctx, closeBoth)
	defer stopWatching()

	var copies sync.WaitGroup
	copyThenClose := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		closeBoth()
	}
	copies.Go(func() { copyThenClose(a, b) })
	copies.Go(func() { copyThenClose(b, a) })
	copies.Wait()
}
