//go:build e2e

package boot

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
)

const (
	requestInterval = 250 * time.Millisecond
	// requestTimeout is how long an answer may take before the request counts as lost.
	requestTimeout = 10 * time.Second
)

// request is tried once. Its error says how it was lost.
type request func() error

func get(transport *http.Transport, url, wantText string) request {
	client := &http.Client{Transport: transport, Timeout: requestTimeout}
	return func() error {
		response, err := client.Get(url)
		if err != nil {
			return err
		}
		defer response.Body.Close()

		body, err := io.ReadAll(response.Body)
		if err != nil {
			return err
		}
		if response.StatusCode != http.StatusOK || !strings.Contains(string(body), wantText) {
			return fmt.Errorf("%s: %s", response.Status, body)
		}
		return nil
	}
}

// serviceRequest fetches the page of the Deployment "web", on a new connection each time.
func serviceRequest(address string) request {
	return get(&http.Transport{DisableKeepAlives: true}, "http://"+address, "hello")
}

// apiRequests read an object from etcd, without the retries of client-go.
func (o *operator) apiRequests() map[string]request {
	config := o.restConfig()
	url := config.Host + "/api/v1/namespaces/default"
	settings, err := rest.TLSConfigFor(config)
	must(o.t, err)

	var onlyHTTP2 http.Protocols
	onlyHTTP2.SetHTTP2(true)
	kept := &http.Transport{TLSClientConfig: settings.Clone(), Protocols: &onlyHTTP2}
	o.t.Cleanup(kept.CloseIdleConnections)
	fresh := &http.Transport{TLSClientConfig: settings.Clone(), DisableKeepAlives: true}
	return map[string]request{
		"the API on one HTTP/2 connection": get(kept, url, "Active"),
		"the API on new connections":       get(fresh, url, "Active"),
	}
}

// withoutLoss repeats each request for as long as the work takes, and fails the test if any is lost.
func withoutLoss(t *testing.T, requests map[string]request, work func()) {
	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for name, send := range requests {
		clients.Go(func() { repeat(ctx, t, name, send) })
	}
	work()
}

func repeat(ctx context.Context, t *testing.T, name string, send request) {
	var sent, lost int
	var slowest time.Duration
	wait.UntilWithContext(ctx, func(context.Context) {
		start := time.Now()
		err := send()
		sent++
		slowest = max(slowest, time.Since(start))
		if err != nil {
			lost++
			t.Logf("%s LOST a request to %s: %v", start.Format(time.TimeOnly), name, err)
		}
	}, requestInterval)

	t.Logf("%s: %d requests, of which the slowest took %s", name, sent, slowest.Round(time.Millisecond))
	if lost > 0 || sent == 0 {
		t.Errorf("%s lost %d requests of %d", name, lost, sent)
	}
}
