package bench

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
)

// traffic is what passed a meter.
type traffic struct {
	Requests int `json:"requests"`
	// Writes are all but reads and logins. Bytes are those of the bodies, in both directions.
	Writes int `json:"writes"`
	Bytes  int `json:"bytes"`
	// Calls counts the requests by method and path.
	Calls map[string]int `json:"calls"`
}

// meter counts the traffic between a program and a cloud on loopback. It puts a proxy in place of each address that
// an answer names, so that a program which follows the catalog never gets past it.
type meter struct {
	transport http.Transport

	mu      sync.Mutex
	proxies map[string]*httptest.Server
	traffic traffic
	running int
	// last is when a request last began or ended.
	last time.Time
}

var (
	loopback = regexp.MustCompile(`http://127\.0\.0\.1:\d+`)
	anyID    = regexp.MustCompile(`[0-9a-f-]{32,36}`)
)

func newMeter(t testing.TB) *meter {
	m := &meter{proxies: map[string]*httptest.Server{}}
	// The lab's services close idle connections, and a write that met one would fail.
	m.transport.DisableKeepAlives = true
	m.reset()
	t.Cleanup(func() {
		m.mu.Lock()
		proxies := maps.Clone(m.proxies)
		m.mu.Unlock()
		for _, server := range proxies {
			server.CloseClientConnections()
			server.Close()
		}
	})
	return m
}

// rewriteURLs replaces the cloud's addresses in a text.
func (m *meter) rewriteURLs(text []byte) []byte {
	return loopback.ReplaceAllFunc(text, func(found []byte) []byte {
		origin := string(found)
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.proxies[origin] == nil {
			m.proxies[origin] = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if err := m.forward(w, r, origin); err != nil {
					http.Error(w, err.Error(), http.StatusBadGateway)
				}
			}))
		}
		return []byte(m.proxies[origin].URL)
	})
}

func (m *meter) forward(w http.ResponseWriter, r *http.Request, origin string) error {
	var sent, received []byte
	m.begin(r)
	defer func() { m.end(len(sent) + len(received)) }()
	sent, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}

	onward, err := http.NewRequestWithContext(r.Context(), r.Method, origin+r.URL.RequestURI(), bytes.NewReader(sent))
	if err != nil {
		return err
	}

	onward.Header = r.Header.Clone()
	onward.Header.Del("Accept-Encoding")
	answer, err := m.transport.RoundTrip(onward)
	if err != nil {
		return err
	}
	defer answer.Body.Close()

	received, err = io.ReadAll(answer.Body)
	if err != nil {
		return err
	}

	maps.Copy(w.Header(), answer.Header)
	w.Header().Del("Content-Length")
	if location := answer.Header.Get("Location"); location != "" {
		w.Header().Set("Location", string(m.rewriteURLs([]byte(location))))
	}

	w.WriteHeader(answer.StatusCode)
	_, _ = w.Write(m.rewriteURLs(received)) // a program that has left is not the meter's concern
	return nil
}

func (m *meter) begin(r *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running, m.last = m.running+1, time.Now()
	m.traffic.Requests++
	m.traffic.Calls[r.Method+" "+anyID.ReplaceAllString(r.URL.Path, "ID")]++
	if r.Method != http.MethodGet && r.Method != http.MethodHead && !strings.HasSuffix(r.URL.Path, "/auth/tokens") {
		m.traffic.Writes++
	}
}

func (m *meter) end(size int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running, m.last = m.running-1, time.Now()
	m.traffic.Bytes += size
}

// reset starts a new count, and returns the old one.
func (m *meter) reset() traffic {
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.traffic
	m.traffic, m.last = traffic{Calls: map[string]int{}}, time.Now()
	return old
}

// silence returns since when no request has been under way.
func (m *meter) silence() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.running > 0 {
		return time.Now()
	}
	return m.last
}

// calls counts the requests so far whose path has an ending.
func (m *meter) calls(ending string) (count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for call, n := range m.traffic.Calls {
		if strings.HasSuffix(call, ending) {
			count += n
		}
	}
	return count
}
