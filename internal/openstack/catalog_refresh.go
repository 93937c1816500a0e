package openstack

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"
)

const (
	// catalogPause is the least time between two reads of the catalog, however many calls fail.
	catalogPause = 30 * time.Second
	// catalogTimeout keeps a silent Keystone from holding up the report of another service's failure.
	catalogTimeout = 5 * time.Second
)

// catalogReads spaces out the reads of the catalog that failing calls cause.
type catalogReads struct {
	// lock is held during a read, so that callers who fail together share it. It also guards last.
	lock chan struct{}
	last time.Time
}

func (s *session) catalog() Catalog {
	if later := s.laterCatalog.Load(); later != nil {
		return *later
	}
	return s.Catalog
}

// followingCatalog makes a call to a service. If that fails as it would for a service that is new or has moved, the
// catalog is read again. The call is then repeated at the new URL, unless it may have taken effect at the old one.
func (c *Client) followingCatalog(ctx context.Context, service Service, call func() error) error {
	tried := c.current.Load()
	triedURLs := endpointURLs(tried, service)
	err := call()

	fromCatalog := service != Keystone && tried.override(service) == ""
	if !fromCatalog || !suggestsOldCatalog(err, service) || ctx.Err() != nil {
		return err
	}
	c.refreshCatalog(ctx)

	moved := !slices.Equal(triedURLs, endpointURLs(c.current.Load(), service))
	if !moved || IsUncertain(err) {
		return err
	}
	return call()
}

// suggestsOldCatalog reports whether a call found no endpoint of the service, or no working service at the endpoint.
func suggestsOldCatalog(err error, service Service) bool {
	failure, wasSent := errors.AsType[*Error](err)
	if !wasSent {
		return err != nil
	}
	return failure.Service == service && failure.Kind == Unavailable
}

// refreshCatalog reads the catalog, unless that was done lately. If the read fails, the known catalog stays in use.
func (c *Client) refreshCatalog(ctx context.Context) {
	select {
	case c.catalogReads.lock <- struct{}{}:
		defer func() { <-c.catalogReads.lock }()
	case <-ctx.Done():
		return
	}
	if time.Since(c.catalogReads.last) < catalogPause {
		return
	}

	s := c.current.Load()
	catalog, err := c.readCatalog(ctx, s)
	c.catalogReads.last = time.Now()
	if Is(err, Unauthorized) {
		// The token was revoked, and no call to a missing service would notice. A new token brings a new catalog.
		_, _ = c.renewed(ctx, s) // the tokenRenewer logs a failure
		return
	}
	if err != nil {
		c.log.Debug("Could not read the catalog again", "err", err)
		return
	}
	c.mergeCatalog(s, catalog)
}

// readCatalog asks at auth-url, with the token in use. Unlike a login, that cannot count against the account.
func (c *Client) readCatalog(ctx context.Context, s *session) (catalog Catalog, err error) {
	req := request{service: Keystone, method: http.MethodGet, action: "read the catalog", metric: "catalog_get"}
	defer func(start time.Time) { c.metrics.observeRequest(req.metric, start, err) }(time.Now())
	ctx, cancel := context.WithTimeout(ctx, catalogTimeout)
	defer cancel()

	answer, err := c.sendWithRetries(ctx, s, req, s.identity.String()+"/auth/catalog")
	if err != nil {
		return nil, err
	}
	if !answer.ok() {
		return nil, s.redact(refusal(req, answer))
	}
	var body map[string]json.RawMessage
	if err := json.Unmarshal(answer.body, &body); err != nil {
		return nil, unreadable(req, err)
	}
	err = unwrap(req, body, "catalog", &catalog)
	return catalog, err
}

// mergeCatalog adopts a newly read catalog, but keeps the services that it has lost. Callers do without a service that
// is not offered, even for the cross-check before a delete, and one answer during an outage is too little proof.
func (c *Client) mergeCatalog(s *session, next Catalog) {
	known := s.catalog()
	for _, service := range catalogServices() {
		before, errBefore := s.endpointsIn(known, service)
		after, errAfter := s.endpointsIn(next, service)
		wasListed, isListed := errBefore == nil, errAfter == nil
		moved := wasListed && isListed && before[0].URL != after[0].URL
		entered := !wasListed && isListed

		switch {
		case wasListed && !isListed:
			next = append(next, CatalogEntry{Type: string(service), Endpoints: before})
		case entered || moved:
			c.log.Info("The catalog has a new endpoint", "service", service)
		}
	}
	s.laterCatalog.Store(&next)
}
