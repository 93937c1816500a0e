// Package openstack is the only way to the cloud. Its Client owns the token, its renewal and the rotation of
// credentials, and with them time-outs, retries, metrics and the sorting of errors. It hands out small structs,
// and filters every list again itself, because a cloud may ignore a filter.
package openstack

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"cleat/internal/config"
	"cleat/internal/keylock"
)

// Options are the optional parts of a Client.
type Options struct {
	UserAgent string
	Log       *slog.Logger
	Metrics   *Metrics
	// Proxy chooses a proxy for each request, as http.ProxyFromEnvironment does. Nil means none.
	Proxy func(*http.Request) (*url.URL, error)
	// Reload reads the configuration again. If it is set, a changed credential is taken up while running.
	Reload func() (*config.Config, error)
	// Transport replaces the network, and with it the TLS settings and Proxy.
	Transport http.RoundTripper
}

// Client calls one project in one region. It is safe for concurrent use.
type Client struct {
	options Options
	log     *slog.Logger
	metrics *Metrics
	timeout time.Duration

	current      atomic.Pointer[session]
	gates        map[Service]*gate
	discoveries  discoveries
	catalogReads catalogReads
	// lastReads holds, by Service, the last request that read something. A replacement credential must manage it too.
	lastReads sync.Map
	// portUpdates is locked by a port's ID.
	portUpdates keylock.Set

	renewals chan renewal
	stop     context.CancelFunc
	stopped  chan struct{}
}

// newClient returns a Client that has not logged in.
func newClient(settings *config.Config, options Options) *Client {
	c := &Client{
		options:      options,
		metrics:      cmp.Or(options.Metrics, NewMetrics(nil)),
		log:          cmp.Or(options.Log, slog.New(slog.DiscardHandler)),
		timeout:      cmp.Or(settings.Metadata.RequestTimeout, time.Minute),
		gates:        map[Service]*gate{},
		discoveries:  discoveries{lock: make(chan struct{}, 1)},
		catalogReads: catalogReads{lock: make(chan struct{}, 1), last: time.Now()},
		renewals:     make(chan renewal),
		stopped:      make(chan struct{}),
	}
	for _, info := range serviceTable {
		c.gates[info.service] = newGate()
	}
	return c
}

// Connect logs in. The Client then keeps its token fresh until Close; ctx limits only the first login.
func Connect(ctx context.Context, settings *config.Config, options Options) (*Client, error) {
	c := newClient(settings, options)
	cred, err := c.readCredential(settings.Global)
	if err != nil {
		return nil, err
	}

	first, err := c.login(ctx, cred)
	if err != nil {
		cred.http.CloseIdleConnections()
		return nil, err
	}
	c.use(first)
	for _, warning := range first.Warnings {
		c.log.Warn("Check the cloud configuration", "warning", warning)
	}

	ctx, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	renewer := &tokenRenewer{Client: c, started: settings}
	go renewer.run(ctx)
	return c, nil
}

// Close ends the renewal of the token and closes idle connections.
func (c *Client) Close() {
	c.stop()
	<-c.stopped
	c.current.Load().http.CloseIdleConnections()
}

// Login describes the token in use.
func (c *Client) Login() Login {
	s := c.current.Load()
	login := s.Login
	login.Catalog = s.catalog()
	return login
}

// ProjectID is the project of every call. It never changes.
func (c *Client) ProjectID() string { return c.current.Load().ProjectID }

// use makes a session the one with which all further requests are sent.
func (c *Client) use(next *session) {
	previous := c.current.Swap(next)
	if previous != nil && previous.credential != next.credential {
		previous.http.CloseIdleConnections()
	}
	c.metrics.credentialValid.Set(1)
	c.metrics.tokenExpiry.Set(float64(next.ExpiresAt.Unix()))
}
