//go:build e2e

package boot

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"
)

const bridge = "cloud0"

var (
	subnet  = netip.MustParsePrefix("10.9.0.0/24")
	gateway = netip.MustParseAddr("10.9.0.1")
)

// startBridge makes a subnet for the tests that run without OpenStack. It refuses where there is any other network.
func startBridge(t *testing.T) {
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
	listener, err := net.Listen("tcp", address.String())
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// balance plays a load balancer: each connection goes to the first member that accepts it.
func balance(t *testing.T, address netip.AddrPort, members func() []netip.AddrPort) {
	t.Helper()
	run(t, "ip", "address", "replace", address.Addr().String(), "dev", bridge)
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
