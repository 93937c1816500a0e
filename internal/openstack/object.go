package openstack

import (
	"context"
	"crypto/md5" //nolint:gosec // Swift's checksum
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

func objectRequest(method, verb, container, name string) request {
	req := request{
		service: Swift, method: method, path: []string{container}, action: verb + " container " + container,
		metric: "object_" + verb, header: http.Header{"X-Newest": {"true"}}, // or an older replica may answer
	}
	if name != "" {
		req.path = append(req.path, strings.Split(name, "/")...)
		req.action = verb + " object " + container + "/" + name
	}
	return req
}

var errGatewayPage = errors.New("a web page without Swift's transaction ID")

// sendToSwift refuses a page that a gateway serves in Swift's place. Swift's answers are not JSON, so
// nothing else would keep such a page from passing for an object, or for a write that is done.
func (c *Client) sendToSwift(ctx context.Context, req request) (*response, error) {
	var answer *response
	err := c.followingCatalog(ctx, req.service, func() (err error) {
		answer, err = c.sendAuthorized(ctx, req)
		return err
	})
	if err != nil {
		return nil, err
	}

	isPage := answer.status == http.StatusOK && strings.HasPrefix(http.DetectContentType(answer.body), "text/html")
	if isPage && answer.requestID() == "" {
		return nil, unreadable(req, errGatewayPage)
	}
	return answer, nil
}

func (c *Client) writeToSwift(ctx context.Context, req request) error {
	start := time.Now()
	_, err := c.sendToSwift(ctx, req)
	c.metrics.observeRequest(req.metric, start, err)
	return err
}

// Container is what a container's settings mean for the secrecy of its objects.
type Container struct {
	// Readers is the read ACL, which is empty if only the project may read.
	Readers string
	// Versioning is the header by which the container keeps overwritten objects, or "".
	Versioning string
}

// Container reads a container's settings.
func (c *Client) Container(ctx context.Context, name string) (Container, error) {
	req := objectRequest(http.MethodGet, "get", name, "")
	req.query = url.Values{"format": {"json"}, "limit": {"1"}}
	answer, err := c.sendToSwift(ctx, req)
	if err != nil {
		return Container{}, err
	}

	container := Container{Readers: answer.header.Get("X-Container-Read")}
	for _, header := range []string{"X-Versions-Location", "X-History-Location"} {
		if archive := answer.header.Get(header); archive != "" {
			container.Versioning = fmt.Sprintf("%s: %q", header, archive)
		}
	}
	if strings.EqualFold(answer.header.Get("X-Versions-Enabled"), "true") {
		container.Versioning = "X-Versions-Enabled"
	}
	return container, nil
}

// CreateContainer makes a private container, or leaves one that exists as it is.
func (c *Client) CreateContainer(ctx context.Context, container string) error {
	return c.writeToSwift(ctx, objectRequest(http.MethodPut, "create", container, ""))
}

// DeleteContainer deletes an empty container. One that is gone already counts as deleted.
func (c *Client) DeleteContainer(ctx context.Context, container string) error {
	return c.DeleteObject(ctx, container, "")
}

// ObjectNames lists the objects whose names start with prefix. A listing may lag behind writes.
func (c *Client) ObjectNames(ctx context.Context, container, prefix string) ([]string, error) {
	var names []string
	req := objectRequest(http.MethodGet, "list", container, "")
	req.query = url.Values{"format": {"json"}, "prefix": {prefix}}
	for range maxPages {
		answer, err := c.sendToSwift(ctx, req)
		if err != nil {
			return nil, err
		}
		var page []named
		if err := json.Unmarshal(answer.body, &page); err != nil && len(answer.body) > 0 {
			return nil, unreadable(req, err)
		}
		if len(page) == 0 || page[len(page)-1].Name == req.query.Get("marker") {
			return names, nil
		}
		for _, object := range page {
			if strings.HasPrefix(object.Name, prefix) {
				names = append(names, object.Name)
			}
		}
		req.query.Set("marker", page[len(page)-1].Name)
	}
	return nil, unreadable(req, errEndlessPages)
}

// ErrObjectTooLarge is the cause for an object past the reader's limit.
var ErrObjectTooLarge = errors.New("the object is too large")

// Object reads the newest copy of an object of up to limit bytes.
func (c *Client) Object(ctx context.Context, container, name string, limit int64) ([]byte, error) {
	req := objectRequest(http.MethodGet, "get", container, name)
	req.limit = limit
	answer, err := c.sendToSwift(ctx, req)
	if errors.As(err, new(*http.MaxBytesError)) {
		return nil, fmt.Errorf("%s: %w", req.action, ErrObjectTooLarge)
	}
	if err != nil {
		return nil, err
	}
	return answer.body, nil
}

// NewObject is an object to store.
type NewObject struct {
	Container, Name string
	Data            []byte
	// Exclusive makes the write fail with Conflict if the object exists.
	Exclusive bool
	// Life, if set, is the time after which the object is gone.
	Life time.Duration
}

// PutObject stores an object whole or not at all.
func (c *Client) PutObject(ctx context.Context, object NewObject) error {
	req := objectRequest(http.MethodPut, "store", object.Container, object.Name)
	sum := md5.Sum(object.Data) //nolint:gosec // Swift's checksum
	req.body = object.Data
	req.header = http.Header{"Etag": {hex.EncodeToString(sum[:])}, "Content-Type": {"text/plain; charset=utf-8"}}
	if !utf8.Valid(object.Data) {
		req.header.Set("Content-Type", "application/octet-stream")
	}
	if object.Exclusive {
		req.header.Set("If-None-Match", "*")
	}
	if object.Life > 0 {
		req.header.Set("X-Delete-After", strconv.Itoa(int(object.Life.Seconds())))
	}
	return c.writeToSwift(ctx, req)
}

// DeleteObject deletes an object. One that is gone already counts as deleted.
func (c *Client) DeleteObject(ctx context.Context, container, name string) error {
	if err := c.writeToSwift(ctx, objectRequest(http.MethodDelete, "delete", container, name)); !Is(err, NotFound) {
		return err
	}
	return nil
}

// ObjectAccount names the project and region whose containers this client reaches, by whichever interface.
func (c *Client) ObjectAccount() (string, error) {
	s := c.current.Load()
	endpoints, err := s.endpoints(Swift)
	if err != nil {
		return "", err
	}
	return s.ProjectID + " " + endpoints[0].regionName(), nil
}
