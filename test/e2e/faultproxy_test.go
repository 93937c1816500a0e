//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"
)

// proxyFault is what a faultProxy does to one request. The zero value does nothing.
type proxyFault struct {
	// deny answers with the service's own 404. The service does not get the request.
	deny bool
	// emptyList takes all items out of a list, and omit those with these IDs (in Swift, names).
	// Neither changes the answer to another request.
	emptyList bool
	omit      []string
	// dropHeader names a header of the request that the service does not get.
	dropHeader string
}

// faultProxy stands between cleat and the lab's services, and makes them misreport. Every address in an answer
// is replaced with one of the proxy, so a program that logs in through it reaches all services through it.
type faultProxy struct {
	mu sync.Mutex
	// servers has the proxy's server for each of the lab's hosts and ports.
	servers map[string]*httptest.Server
	rule    func(*http.Request) proxyFault
	faulted int
}

var (
	proxiedURL = regexp.MustCompile(`http://127\.0\.0\.1:\d+`)
	proxiedID  = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
)

// newFaultProxy returns a proxy without faults. Make it before whatever uses it in a clean-up function.
func newFaultProxy(t *testing.T) *faultProxy {
	p := &faultProxy{servers: map[string]*httptest.Server{}}
	t.Cleanup(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, server := range p.servers {
			_ = server.Config.Close() // unlike server.Close, it does not wait for requests, which need the lock
		}
	})
	return p
}

// divert returns a text, such as a cloud.conf, with the proxy's addresses in place of the lab's.
func (p *faultProxy) divert(text string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return proxiedURL.ReplaceAllStringFunc(text, func(origin string) string {
		host := strings.TrimPrefix(origin, "http://")
		if p.servers[host] == nil {
			p.servers[host] = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				p.forward(w, r, host)
			}))
		}
		return p.servers[host].URL
	})
}

// setRule has rule decide the fault of each request from now on; nil ends the faults. Calls of it do not overlap.
func (p *faultProxy) setRule(rule func(*http.Request) proxyFault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rule, p.faulted = rule, 0
}

// faults counts the requests that the present rule has given a fault.
func (p *faultProxy) faults() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.faulted
}

func (p *faultProxy) faultFor(r *http.Request) proxyFault {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.rule == nil {
		return proxyFault{}
	}

	fault := p.rule(r)
	if fault.deny || fault.trimsLists() || fault.dropHeader != "" {
		p.faulted++
	}
	return fault
}

func (p *faultProxy) forward(w http.ResponseWriter, r *http.Request, host string) {
	fault := p.faultFor(r)
	absentID := uuid.NewString()
	isSwift := strings.HasPrefix(r.URL.Path, "/v1/AUTH_")

	proxy := httputil.ReverseProxy{
		// The lab's services close idle connections, and a write that met one would fail.
		Transport: &http.Transport{DisableKeepAlives: true},
		Rewrite: func(request *httputil.ProxyRequest) {
			out := request.Out
			out.URL.Scheme, out.URL.Host, out.Host = "http", host, host
			out.Header.Del("Accept-Encoding")
			out.Header.Del(fault.dropHeader)
			if fault.deny {
				askForAbsentResource(out, absentID)
			}
		},
		ModifyResponse: func(response *http.Response) error {
			if r.Method == http.MethodHead {
				return nil
			}
			return rewriteResponse(response, func(body []byte) []byte {
				if r.Method == http.MethodGet && response.StatusCode == http.StatusOK && fault.trimsLists() {
					body = fault.trimList(body, r.URL.Path)
				}
				body = bytes.ReplaceAll(body, []byte(absentID), []byte(proxiedID.FindString(r.URL.Path)))
				if isSwift { // an object's content must reach cleat unchanged
					return body
				}
				return []byte(p.divert(string(body)))
			})
		},
	}
	proxy.ServeHTTP(w, r)
}

// askForAbsentResource turns a request into a read of a resource of the same kind that does not exist.
func askForAbsentResource(r *http.Request, absentID string) {
	prefix := r.URL.Path // if the path has no ID, it ends in a name, and absentID is appended to that
	id := proxiedID.FindStringIndex(prefix)
	if id != nil {
		prefix = prefix[:id[0]]
	}
	r.URL.Path, r.URL.RawPath, r.URL.RawQuery = prefix+absentID, "", ""

	if r.Method != http.MethodHead {
		r.Method = http.MethodGet
	}
	r.Body, r.ContentLength = nil, 0
}

func rewriteResponse(response *http.Response, rewrite func([]byte) []byte) error {
	original := response.Body
	defer original.Close()
	body, err := io.ReadAll(original)
	if err != nil {
		return fmt.Errorf("read the service's answer: %w", err)
	}

	body = rewrite(body)
	response.Body = io.NopCloser(bytes.NewReader(body))
	response.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return nil
}

func (f proxyFault) trimsLists() bool { return f.emptyList || len(f.omit) > 0 }

// trimList takes the omitted items out of the answer to a GET of path, if that is a list.
func (f proxyFault) trimList(body []byte, path string) []byte {
	if strings.HasPrefix(path, "/v1/AUTH_") {
		const containerDepth = 3 // v1, the account, the container
		if len(strings.Split(strings.Trim(path, "/"), "/")) > containerDepth {
			return body
		}
		return f.trimItems(body, "name")
	}

	var document map[string]json.RawMessage
	err := json.Unmarshal(body, &document)
	isResource := document["name"] != nil // Glance and Barbican do not wrap a single resource
	if err != nil || isResource || document["versions"] != nil {
		return body
	}
	for key, value := range document {
		isPaging := strings.HasSuffix(key, "_links") || key == "next"
		switch {
		case !isPaging:
			document[key] = f.trimItems(value, "id")
		case f.emptyList:
			delete(document, key)
		}
	}
	trimmed, _ := json.Marshal(document) // it was JSON before
	return trimmed
}

// trimItems leaves a value as it is unless it is an array of objects.
func (f proxyFault) trimItems(value []byte, idKey string) []byte {
	var items []map[string]json.RawMessage
	err := json.Unmarshal(value, &items)
	if err != nil {
		return value
	}

	items = slices.DeleteFunc(items, func(item map[string]json.RawMessage) bool {
		return f.emptyList || slices.Contains(f.omit, strings.Trim(string(item[idKey]), `"`))
	})
	trimmed, _ := json.Marshal(items) // it was JSON before
	return trimmed
}

// newOperatorBehindProxy is newOperator with all of cleat's requests going through a faultProxy.
// The test's own clients still reach the lab directly.
func newOperatorBehindProxy(t *testing.T, store string) (*operator, *faultProxy) {
	t.Helper()
	proxy := newFaultProxy(t)
	o := newOperator(t, store)
	t.Cleanup(func() { proxy.setRule(nil) }) // before the operator cleans up

	err := os.WriteFile(filepath.Join(o.home, "cloud.conf"), []byte(proxy.divert(o.configText)), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	return o, proxy
}
