//go:build e2e

package e2e

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// The namespace outside has these two addresses, which stand for distant clients.
const (
	nearClient = "203.0.113.10"
	farClient  = "198.51.100.10"
)

const (
	// requestTimeout is how long a request may take before it counts as lost.
	requestTimeout  = 3 * time.Second
	requestInterval = 100 * time.Millisecond
	// sampleSize requests all miss one of three members less than once in 100,000 times.
	sampleSize = 30
)

// client sends requests from one place to one address, each on a connection of its own.
type client struct {
	from netns
	// source is the client's own address; if empty, the namespace chooses.
	source string
	// scheme is http, https or udp.
	scheme string
	to     netip.AddrPort
	// host and path are those of an HTTP request. They may be empty.
	host, path string
	// roots, if set, must vouch for the certificate of host.
	roots *x509.CertPool
}

func (c client) String() string {
	return fmt.Sprintf("%s://%s%s from %s", c.scheme, c.to, c.path, c.source)
}

// as returns the same client at another address.
func (c client) as(source string) client {
	c.source = source
	return c
}

var datagramsSent atomic.Uint32

// freshUDPPort counts through the ports below the kernel's own range. The kernel chooses at random, and a port that
// comes up twice within a minute continues the first one's flow, to a member that may have left since.
func freshUDPPort() int {
	const first, count = 2000, 30000
	return first + int((uint32(os.Getpid())+datagramsSent.Add(1))%count)
}

func (c client) dial(deadline time.Time) (net.Conn, error) {
	network, dialer := "tcp", net.Dialer{Deadline: deadline, LocalAddr: &net.TCPAddr{IP: net.ParseIP(c.source)}}
	if c.scheme == "udp" {
		network, dialer.LocalAddr = "udp", &net.UDPAddr{IP: net.ParseIP(c.source), Port: freshUDPPort()}
	}
	return openIn(c.from, func() (net.Conn, error) { return dialer.Dial(network, c.to.String()) })
}

// ask sends one request.
func (c client) ask() (reply answer, err error) {
	deadline := time.Now().Add(requestTimeout)
	connection, err := c.dial(deadline)
	if err != nil {
		return reply, err
	}
	defer connection.Close()
	if err = connection.SetDeadline(deadline); err != nil {
		return reply, err
	}
	if c.scheme == "https" {
		connection = tls.Client(connection, &tls.Config{
			ServerName: c.host, RootCAs: c.roots, InsecureSkipVerify: c.roots == nil,
		})
	}
	path, host := cmp.Or(c.path, "/"), cmp.Or(c.host, "lab.test")
	if _, err = fmt.Fprintf(connection, "GET %s HTTP/1.1\r\nHost: %s\r\n\r\n", path, host); err != nil {
		return reply, err
	}
	if c.scheme == "udp" {
		err = json.NewDecoder(connection).Decode(&reply)
		return reply, err
	}
	response, err := http.ReadResponse(bufio.NewReader(connection), nil)
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return reply, fmt.Errorf("the answer is %s", response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&reply)
	if secured, isTLS := connection.(*tls.Conn); isTLS && c.roots != nil {
		reply.Certificate = secured.ConnectionState().PeerCertificates[0].SerialNumber.String()
	}
	return reply, err
}

// tally is the outcome of many requests.
type tally struct {
	sent, lost int
	answers    map[answer]int
	// firstLoss and lastLoss are when those requests were sent.
	firstLoss, lastLoss time.Time
	lastError           error
}

func (t tally) String() string {
	if t.lost == 0 {
		return fmt.Sprintf("0 of %d requests lost", t.sent)
	}
	gap := t.lastLoss.Sub(t.firstLoss) + requestInterval
	return fmt.Sprintf("%d of %d requests lost over %s from %s on, such as: %v",
		t.lost, t.sent, gap.Round(requestInterval), t.firstLoss.Format("15:04:05.0"), t.lastError)
}

// distinct returns the values that one field of the answers had, in order.
func (t tally) distinct(field func(answer) string) []string {
	values := map[string]bool{}
	for reply := range t.answers {
		values[field(reply)] = true
	}
	return slices.Sorted(maps.Keys(values))
}

func (t *tally) count(sent time.Time, reply answer, err error) {
	t.sent++
	if err == nil {
		t.answers[reply]++
		return
	}
	t.lost++
	t.lastError = err
	if t.firstLoss.IsZero() || sent.Before(t.firstLoss) {
		t.firstLoss = sent
	}
	if sent.After(t.lastLoss) {
		t.lastLoss = sent
	}
}

// sendWhile starts a request every requestInterval, without waiting for the one before, while more says so.
func (c client) sendWhile(more func(sent int) bool) tally {
	var (
		result  = tally{answers: map[answer]int{}}
		mu      sync.Mutex
		pending sync.WaitGroup
	)
	for started := 0; more(started); started++ {
		pending.Go(func() {
			sent := time.Now()
			reply, err := c.ask()
			mu.Lock()
			defer mu.Unlock()
			result.count(sent, reply, err)
		})
		time.Sleep(requestInterval)
	}
	pending.Wait()
	return result
}

func (c client) sample() tally {
	return c.sendWhile(func(sent int) bool { return sent < sampleSize })
}

// awaitServed waits for a sample that is answered whole, and returns it.
// The data plane follows a change a moment after the API has reported it.
func (c client) awaitServed(t *testing.T) (result tally) {
	t.Helper()
	eventually(t, c.String()+" to be served", func(context.Context) error {
		result = c.sample()
		if result.lost > 0 {
			return fmt.Errorf("%s", result)
		}
		return nil
	})
	return result
}

// wantBarred wants a sample without any answer.
func (c client) wantBarred(t *testing.T) {
	t.Helper()
	if result := c.sample(); result.lost < result.sent {
		t.Errorf("%s should get no answer, and got %v", c, result.answers)
	}
}

// during keeps the clients sending from before a change until a second after it, and returns the tally of each.
func during(change func(), clients ...client) []tally {
	tallies := make([]tally, len(clients))
	sending, stop := context.WithCancel(context.Background())
	defer stop()
	var running sync.WaitGroup
	for i, c := range clients {
		running.Go(func() {
			tallies[i] = c.sendWhile(func(int) bool { return sending.Err() == nil })
		})
	}
	change()
	time.Sleep(time.Second)
	stop()
	running.Wait()
	return tallies
}

func nodeOf(a answer) string      { return a.Node }
func peerOf(a answer) string      { return a.Peer }
func proxiedOf(a answer) string   { return a.Proxied }
func forwardedOf(a answer) string { return a.Forwarded }
