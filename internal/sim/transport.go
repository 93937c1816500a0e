package sim

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"time"

	"github.com/google/uuid"
)

// BaseURL is a base URL for use with the in-memory transport. Its host can never resolve.
const BaseURL = "http://openstack.invalid"

const maxBodyBytes = 4 << 20

// ServeHTTP serves all services, each below the path that is its name.
func (c *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	scheme := "http"
	if r.TLS != nil {
		scheme = "https"
	}
	if err := c.exchange(w, r, scheme+"://"+r.Host); err != nil {
		panic(http.ErrAbortHandler) // closes the connection without a reply
	}
}

// RoundTrip answers a request in memory, whatever its host. The Cloud is thus an http.RoundTripper.
func (c *Cloud) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		defer r.Body.Close()
	}
	recorder := httptest.NewRecorder()
	if err := c.exchange(recorder, r, r.URL.Scheme+"://"+r.URL.Host); err != nil {
		return nil, err
	}
	response := recorder.Result()
	response.Request = r
	return response, nil
}

// Do makes an API call as somebody else would, by hand: as a member of the project (the seeded one
// if empty), unseen by the hook and the request log, and without lag. The path starts below the service's
// prefix, as in "/v2.0/ports", and may have a query.
func (c *Cloud) Do(projectID string, name Service, method, path, body string) (status int, answer []byte) {
	request := must(http.NewRequestWithContext(context.Background(), method, BaseURL+"/"+string(name)+path, nil))
	r := c.newCall(request, BaseURL, []byte(body))
	defer c.lock()()
	r.token, r.arrival, r.byHand = c.memberToken(projectID), c.writes, true
	return c.perform(r)
}

// exchange handles one request. An error means that the client gets no reply.
func (c *Cloud) exchange(w http.ResponseWriter, request *http.Request, base string) error {
	ctx := request.Context()
	body, err := readBody(request)
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return err
	}

	r := c.newCall(request, base, body)
	entry := r.logEntry()
	defer func() { c.record(entry) }()

	fault := c.faultFor(entry)
	r.fault = fault
	if err := fault.beforeActing(ctx); err != nil {
		return err
	}

	status, answer := fault.Status, []byte(fault.Body)
	if status == 0 {
		latency := c.arrive(r, entry)
		// The cloud acts even if the client gives up during the latency.
		err = delayOrDrop(ctx, latency, false)
		status, answer = c.performWithToken(r)
	}

	entry.Status = status
	if err != nil {
		return err
	}

	if err := delayOrDrop(ctx, r.listing, false); err != nil {
		return err
	}
	if err := fault.beforeReplying(ctx); err != nil {
		return err
	}

	maps.Copy(w.Header(), r.header)
	if len(answer) > 0 && json.Valid(answer) && r.header.Get("Content-Type") == "" {
		w.Header().Set("Content-Type", "application/json")
	}

	for name, values := range fault.Header {
		w.Header()[http.CanonicalHeaderKey(name)] = values
	}
	w.WriteHeader(status)
	if r.Method == http.MethodHead {
		return nil
	}
	_, _ = w.Write(answer) //nolint:gosec // it serves no page, and a client that has left is not its concern
	return nil
}

// arrive notes that work on a request begins, and returns how long it takes.
func (c *Cloud) arrive(r *call, entry Request) time.Duration {
	defer c.lockToRead()()
	r.arrival = c.writes
	if entry.IsRead() {
		return c.opts.Latency.Read
	}
	return c.opts.Latency.Write
}

func readBody(r *http.Request) ([]byte, error) {
	if r.Body == nil {
		return nil, nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, maxBodyBytes))
	if err != nil {
		return nil, fmt.Errorf("read the request: %w", err)
	}
	return body, nil
}

// newCall finds the service that a request is for, if any, and takes its prefix off the path.
func (c *Cloud) newCall(request *http.Request, base string, body []byte) *call {
	r := &call{Request: request.Clone(request.Context()), base: base, body: body, header: http.Header{}}
	name, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	r.service = first(c.services, func(s *service) bool { return s.name == Service(name) })
	if r.service != nil {
		r.URL.Path = "/" + rest
	}
	return r
}

func (r *call) logEntry() Request {
	entry := Request{
		Time: time.Now(), Method: r.Method, Path: r.URL.Path, Query: r.URL.Query(),
		Header: r.Header, Body: string(r.body), UserAgent: r.UserAgent(),
	}
	if r.service != nil {
		entry.Service = r.service.name
	}
	return entry
}

func (c *Cloud) performWithToken(r *call) (int, []byte) {
	lock := c.lock
	if r.reads() {
		lock = c.lockToRead
	}
	defer lock()()
	r.token = c.validToken(r.Header.Get("X-Auth-Token"))
	return c.perform(r)
}

// perform acts on a call. It encodes the reply at once, since that may point into the state.
func (c *Cloud) perform(r *call) (int, []byte) {
	if r.service == nil {
		return http.StatusNotFound, []byte("<html><body><h1>404 Not Found</h1></body></html>")
	}
	r.self = cmp.Or(c.opts.AdvertisedURL, r.base) + "/" + string(r.service.name)
	r.header.Set("X-Openstack-Request-Id", "req-"+uuid.NewString())
	result := c.answerWithFaults(r)
	if text, ok := result.body.(plainText); ok || result.body == nil {
		return result.status, []byte(text)
	}

	var answer bytes.Buffer
	encoder := json.NewEncoder(&answer)
	encoder.SetEscapeHTML(false)
	check(encoder.Encode(result.body))
	return result.status, answer.Bytes()
}

// pageURL is the URL of the call with another query, as the service would advertise it.
func (r *call) pageURL(query url.Values) string { return r.self + r.URL.Path + "?" + query.Encode() }
