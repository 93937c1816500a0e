package contract

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
)

// api sends through gophercloud what its typed calls would refuse to send, or would not show.
type api struct {
	*gophercloud.ServiceClient
	t *testing.T
}

// answer is a reply to check.
type answer struct {
	t       *testing.T
	request string
	status  int
	header  http.Header
	body    string
}

func (a api) get(path string) answer    { return a.send(http.MethodGet, path, "") }
func (a api) delete(path string) answer { return a.send(http.MethodDelete, path, "") }

func (a api) post(path, format string, args ...any) answer {
	return a.send(http.MethodPost, path, fmt.Sprintf(format, args...))
}

func (a api) put(path, format string, args ...any) answer {
	return a.send(http.MethodPut, path, fmt.Sprintf(format, args...))
}

// with adds a header to each request.
func (a api) with(name, value string) api {
	client := *a.ServiceClient
	client.MoreHeaders = map[string]string{name: value}
	return api{ServiceClient: &client, t: a.t}
}

// root aims at the service's unversioned URL.
func (a api) root() api {
	client := *a.ServiceClient
	client.ResourceBase = regexp.MustCompile(`/v\d.*`).ReplaceAllString(client.Endpoint, "/")
	return api{ServiceClient: &client, t: a.t}
}

// deleteLater deletes a resource when the test ends, if it is still there.
func (a api) deleteLater(path string) {
	a.t.Cleanup(func() {
		if reply := a.delete(path); reply.status != http.StatusNotFound {
			reply.is(http.StatusNoContent)
		}
	})
}

// send does not use the test's context, which has ended by the time of cleaning up.
func (a api) send(method, path, body string) answer {
	a.t.Helper()
	opts := &gophercloud.RequestOpts{KeepResponseBody: true, OkCodes: []int{200, 201, 202, 204, 300}}
	if body != "" {
		opts.JSONBody = json.RawMessage(body)
	}
	return a.exchange(method, path, body, opts)
}

// upload sends a body that is not JSON.
func (a api) upload(path, content string) answer {
	a.t.Helper()
	opts := &gophercloud.RequestOpts{KeepResponseBody: true, RawBody: strings.NewReader(content)}
	return a.exchange(http.MethodPut, path, content, opts)
}

func (a api) exchange(method, path, body string, opts *gophercloud.RequestOpts) answer {
	a.t.Helper()
	result := answer{t: a.t, request: fmt.Sprintf("%s %s %.500s", method, path, body)}
	response, err := a.Request(context.Background(), method, a.ResourceBaseURL()+path, opts)
	if refused := (gophercloud.ErrUnexpectedResponseCode{}); errors.As(err, &refused) {
		result.status, result.header, result.body = refused.Actual, refused.ResponseHeader, string(refused.Body)
		return result
	}
	if err != nil {
		a.t.Fatalf("%s: %v", result.request, err)
	}
	defer response.Body.Close()
	result.status, result.header = response.StatusCode, response.Header
	result.body = string(must(io.ReadAll(response.Body))(a.t))
	return result
}

// is checks the status, and that the body contains each of the phrases.
func (r answer) is(status int, phrases ...string) answer {
	r.t.Helper()
	if r.status != status || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(r.body, p) }) {
		r.t.Errorf("%s\n got %d %.1000s\nwant %d %q", r.request, r.status, r.body, status, phrases)
	}
	return r
}

// has checks the JSON at a path such as "port.fixed_ips.0". A "*" stands for every item of a list.
func (r answer) has(path, format string, args ...any) answer {
	r.t.Helper()
	var want any
	if err := json.Unmarshal(fmt.Appendf(nil, format, args...), &want); err != nil {
		r.t.Fatal(err)
	}
	same(r.t, r.request+": "+path, r.at(path), want)
	return r
}

// carries checks a header.
func (r answer) carries(name, want string) answer {
	r.t.Helper()
	same(r.t, r.request+": "+name, r.header.Get(name), want)
	return r
}

// text returns the string at a path, and ends the test if there is none.
func (r answer) text(path string) string {
	r.t.Helper()
	text, ok := r.at(path).(string)
	if !ok {
		r.t.Fatalf("%s: no string at %s in %d %s", r.request, path, r.status, r.body)
	}
	return text
}

// keys returns the sorted names in the object at a path.
func (r answer) keys(path string) []string {
	object, _ := r.at(path).(map[string]any)
	return slices.Sorted(maps.Keys(object))
}

func (r answer) count(path string) int {
	items, _ := r.at(path).([]any)
	return len(items)
}

func (r answer) at(path string) any {
	var document any
	if err := json.Unmarshal([]byte(r.body), &document); err != nil {
		return err.Error()
	}
	return walk(document, strings.FieldsFunc(path, func(r rune) bool { return r == '.' }))
}

// absent is what is found at a path that leads nowhere. It differs from null.
type absent struct{}

func walk(value any, steps []string) any {
	if len(steps) == 0 {
		return value
	}
	switch container := value.(type) {
	case map[string]any:
		if member, ok := container[steps[0]]; ok {
			return walk(member, steps[1:])
		}
	case []any:
		if steps[0] == "*" {
			found := []any{}
			for _, item := range container {
				found = append(found, walk(item, steps[1:]))
			}
			return found
		}
		if i, err := strconv.Atoi(steps[0]); err == nil && i < len(container) {
			return walk(container[i], steps[1:])
		}
	}
	return absent{}
}
