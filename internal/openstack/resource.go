package openstack

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"
)

const (
	maxPages = 10000
	// filterBatch values of a repeated filter keep a URL below the 8 KiB that servers commonly accept.
	filterBatch = 100
)

var errEndlessPages = errors.New("its pages never end")

// resource describes a REST collection whose items decode into T.
type resource[T any] struct {
	service Service
	path    []string
	key     string // wraps one item in a body
	listKey string // wraps a list; empty means key + "s"
	noun    string // for errors
	plural  string // of noun; empty means noun + "s"
	metric  string // the "request" label, without its verb
	header  http.Header
}

func (r resource[T]) request(method, verb string, id ...string) request {
	req := request{
		service: r.service, method: method, path: slices.Concat(r.path, id), header: r.header,
		action: verb + " " + r.noun, metric: r.metric + "_" + verb,
	}
	if len(id) > 0 {
		req.action += " " + id[0]
	}
	return req
}

// one sends a request whose answer is a single wrapped item.
func (r resource[T]) one(ctx context.Context, c *Client, req request) (item T, err error) {
	metric := req.metric
	req.metric = "" // counted here, since a body without the item is a failure too
	defer func(start time.Time) { c.metrics.observeRequest(metric, start, err) }(time.Now())
	var body map[string]json.RawMessage
	if err := c.do(ctx, req, &body); err != nil {
		return item, err
	}
	err = unwrap(req, body, r.key, &item)
	return item, err
}

// unwrap refuses a body without the key, which would otherwise read as an empty object or list.
func unwrap(req request, body map[string]json.RawMessage, key string, out any) error {
	raw := body[key]
	if len(raw) == 0 || string(raw) == "null" {
		return unreadable(req, fmt.Errorf("no %q in it", key))
	}
	if err := json.Unmarshal(raw, out); err != nil {
		return unreadable(req, err)
	}
	return nil
}

func (r resource[T]) get(ctx context.Context, c *Client, id string) (T, error) {
	return r.one(ctx, c, r.request(http.MethodGet, "get", id))
}

func (r resource[T]) create(ctx context.Context, c *Client, fields any) (T, error) {
	req := r.request(http.MethodPost, "create")
	req.body = wrap(r.key, fields)
	return r.one(ctx, c, req)
}

func (r resource[T]) update(ctx context.Context, c *Client, id string, fields any) (T, error) {
	req := r.request(http.MethodPut, "update", id)
	req.body = wrap(r.key, fields)
	return r.one(ctx, c, req)
}

// ifRevision makes a Neutron write fail with Conflict if the item has changed since it was read.
// Revision zero, from a cloud that keeps none, sets no condition.
func (r resource[T]) ifRevision(revision int) resource[T] {
	if revision > 0 {
		r.header = http.Header{"If-Match": {fmt.Sprintf("revision_number=%d", revision)}}
	}
	return r
}

// remove deletes an item. One that is gone already counts as deleted.
func (r resource[T]) remove(ctx context.Context, c *Client, id string) error {
	if err := r.removeOrFail(ctx, c, id, nil); !Is(err, NotFound) {
		return err
	}
	return nil
}

// removeOrFail deletes an item. Unlike remove it passes on a NotFound, for a caller that wants proof of absence.
func (r resource[T]) removeOrFail(ctx context.Context, c *Client, id string, query url.Values) error {
	req := r.request(http.MethodDelete, "delete", id)
	req.query = query
	return c.do(ctx, req, nil)
}

// list reads all pages. keep repeats the query's filter; nil keeps everything.
func (r resource[T]) list(ctx context.Context, c *Client, query url.Values, keep func(T) bool) ([]T, error) {
	var all []T
	err := r.pages(ctx, c, query, func(page []T) bool {
		for _, item := range page {
			if keep == nil || keep(item) {
				all = append(all, item)
			}
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// listAny reads the items whose field has one of the values. Neutron takes a repeated filter as OR.
// No values give no items, and empty ones are dropped: as a filter they would match everything.
func (r resource[T]) listAny(
	ctx context.Context, c *Client, query url.Values, filter string, values []string, field func(T) string,
) ([]T, error) {
	values = slices.Compact(slices.Sorted(slices.Values(values)))
	values = slices.DeleteFunc(values, func(value string) bool { return value == "" })

	var all []T
	for batch := range slices.Chunk(values, filterBatch) {
		batchQuery := url.Values{filter: batch}
		maps.Copy(batchQuery, query)
		items, err := r.list(ctx, c, batchQuery, func(item T) bool { return slices.Contains(batch, field(item)) })
		if err != nil {
			return nil, err
		}
		all = append(all, items...)
	}
	return all, nil
}

// pages passes each page to visit, until the last or until visit returns false.
func (r resource[T]) pages(ctx context.Context, c *Client, query url.Values, visit func([]T) bool) (err error) {
	defer func(start time.Time) { c.metrics.observeRequest(r.metric+"_list", start, err) }(time.Now())
	req := request{
		service: r.service, method: http.MethodGet, path: r.path, query: query, header: r.header,
		action: "list " + cmp.Or(r.plural, r.noun+"s"),
	}

	seen := map[string]bool{}
	for !seen[req.query.Encode()] {
		if len(seen) == maxPages {
			return tooManyPages(req)
		}
		seen[req.query.Encode()] = true

		page, next, err := r.readPage(ctx, c, req, query)
		if failure, ok := errors.AsType[*Error](err); ok && failure.Kind == NotFound && len(seen) > 1 {
			failure.Kind = Unavailable // only the marker is gone, which is the last item of the previous page
		}
		if err != nil {
			return err
		}

		wantsMore := visit(page)
		if !wantsMore || next == nil || len(page) == 0 {
			return nil
		}
		req.query = next
	}
	return unreadable(req, errEndlessPages)
}

// readPage returns one page, and the query for the next or nil. first is the query of the list's first page.
func (r resource[T]) readPage(ctx context.Context, c *Client, req request, first url.Values) ([]T, url.Values, error) {
	var body map[string]json.RawMessage
	if err := c.do(ctx, req, &body); err != nil {
		return nil, nil, err
	}

	listKey := cmp.Or(r.listKey, r.key+"s")
	var page []T
	if err := unwrap(req, body, listKey, &page); err != nil {
		return nil, nil, err
	}
	next, err := nextQuery(first, body[listKey+"_links"], body[r.key+"_links"])
	if err != nil {
		return nil, nil, unreadable(req, err)
	}
	return page, next, nil
}

func tooManyPages(req request) *Error {
	return &Error{
		Kind: Unavailable, Action: req.action, Service: req.service, Status: http.StatusOK,
		Message: fmt.Sprintf("with more than the %d pages that cleat reads of one list", maxPages),
		Fix:     "ask the cloud's operator to raise the service's page size, and check any gateway in front of it",
	}
}

// nextQuery returns the query for the page that a "next" link leads to, or nil if there is none.
func nextQuery(first url.Values, linkLists ...json.RawMessage) (url.Values, error) {
	for _, raw := range linkLists {
		var links []struct {
			Rel  string `json:"rel"`
			Href string `json:"href"`
		}
		if len(raw) > 0 {
			if err := json.Unmarshal(raw, &links); err != nil {
				return nil, err
			}
		}
		for _, link := range links {
			if link.Rel != "next" {
				continue
			}
			return queryOfLink(link.Href, first)
		}
	}
	return nil, nil
}

// queryOfLink takes only the query of a link to the next page, since a proxy often leaves the rest wrong.
// Octavia drops the filters from its links, so those of the first request are added again. If its pages have no
// maximum size, it writes limit=None, which it refuses in a request.
func queryOfLink(link string, first url.Values) (url.Values, error) {
	target, err := url.Parse(link)
	if err != nil {
		return nil, err
	}
	query := target.Query()
	if limit, err := strconv.Atoi(query.Get("limit")); err != nil || limit <= 0 {
		query.Del("limit")
	}

	for key, values := range first {
		if !query.Has(key) {
			query[key] = values
		}
	}
	return query, nil
}

// wrap returns the body {"key": value}.
func wrap(key string, value any) envelope { return envelope{key: key, value: value} }

// envelope is the {"key": value} around every request body.
type envelope struct {
	key   string
	value any
}

func (e envelope) MarshalJSON() ([]byte, error) {
	value, err := json.Marshal(e.value)
	if err != nil {
		return nil, err
	}
	return json.Marshal(map[string]json.RawMessage{e.key: value})
}
