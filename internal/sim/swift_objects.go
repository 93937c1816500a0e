package sim

import (
	"cmp"
	"crypto/md5" //nolint:gosec // Swift's ETag is an MD5 sum
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// expirerLag is how long an expired object stays in its container's listing, and keeps it from being deleted.
const expirerLag = 5 * time.Minute

type storedObject struct {
	content, etag, contentType string
	metadata                   http.Header
	modified, expires          time.Time
}

func (o *storedObject) expiredBy(now time.Time) bool {
	return !o.expires.IsZero() && !now.Before(o.expires)
}

func (c *Cloud) serveObject(r *call, path swiftPath, container *Container) (reply, error) {
	o := container.objects[path.object]
	exists := o != nil && !o.expiredBy(c.now)
	if r.Method == http.MethodDelete {
		delete(container.objects, path.object)
	}

	switch {
	case r.Method == http.MethodPut:
		return c.putObject(r, container, path.object, exists)
	case !exists:
		return reply{}, swiftError(http.StatusNotFound)
	case r.Method == http.MethodDelete:
		return noContent()
	case r.Method == http.MethodPost:
		return reply{status: http.StatusAccepted}, c.describeObject(r, o)
	case !r.reads():
		return reply{}, swiftError(http.StatusMethodNotAllowed)
	}

	maps.Copy(r.header, o.metadata.Clone())
	o.stampReply(r)
	r.header.Set("Content-Type", o.contentType)
	r.header.Set("Content-Length", strconv.Itoa(len(o.content)))
	if !o.expires.IsZero() {
		r.header.Set("X-Delete-At", strconv.FormatInt(o.expires.Unix(), 10))
	}
	return okay(plainText(o.content))
}

func (o *storedObject) stampReply(r *call) {
	r.header.Set("Etag", o.etag)
	r.header.Set("Last-Modified", o.modified.UTC().Format(http.TimeFormat))
}

// putObject disregards If-Match, as Swift does: there is no compare-and-swap.
func (c *Cloud) putObject(r *call, container *Container, name string, exists bool) (reply, error) {
	const longest = 1024
	o := &storedObject{
		content: string(r.body), etag: fmt.Sprintf("%x", md5.Sum(r.body)), //nolint:gosec // see the import
		contentType: cmp.Or(r.Header.Get("Content-Type"), "application/octet-stream"),
	}
	condition, claimed := r.Header.Get("If-None-Match"), strings.Trim(r.Header.Get("Etag"), `"`)
	if c.opts.SwiftIgnoresIfNoneMatch {
		condition = ""
	}

	err := c.describeObject(r, o)
	switch {
	case condition != "" && condition != "*":
		return reply{}, refuseAs(http.StatusBadRequest, plainRefusal, "If-None-Match only supports *")
	case len(name) > longest:
		return reply{}, refuseAs(http.StatusBadRequest, plainRefusal,
			"Object name length of %d longer than %d", len(name), longest)
	case err != nil:
		return reply{}, err
	case condition == "*" && exists:
		return reply{}, swiftError(http.StatusPreconditionFailed)
	case claimed != "" && !strings.EqualFold(claimed, o.etag):
		return reply{}, swiftError(http.StatusUnprocessableEntity)
	}

	container.objects[name] = o
	o.stampReply(r)
	return reply{status: http.StatusCreated}, nil
}

// describeObject replaces an object's metadata and expiry with those of a request.
func (c *Cloud) describeObject(r *call, o *storedObject) error {
	var expires time.Time
	for _, name := range []string{"X-Delete-At", "X-Delete-After"} {
		if r.Header[name] == nil {
			continue
		}
		seconds, err := strconv.ParseInt(r.Header.Get(name), 10, 64)
		if err != nil {
			return refuseAs(http.StatusBadRequest, plainRefusal, "Non-integer %s", name)
		}
		if name == "X-Delete-After" {
			seconds += c.now.Unix()
		}
		expires = time.Unix(seconds, 0)
		if !expires.After(c.now) {
			return refuseAs(http.StatusBadRequest, plainRefusal, "%s in past", name)
		}
	}
	o.metadata, o.modified, o.expires = headersFrom(r.Header, "X-Object-Meta-"), c.now, expires
	return nil
}
