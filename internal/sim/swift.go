package sim

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// Container is a Swift container.
type Container struct {
	Name, ProjectID string
	// Read and Write are its access lists, X-Container-Read and X-Container-Write. Write is only stored.
	Read, Write string
	// Objects has the content of each object that has not expired, by name.
	Objects map[string][]byte

	metadata http.Header
	objects  map[string]*storedObject
}

// Containers returns the containers of all projects with their objects, oldest first.
func (c *Cloud) Containers() []Container {
	defer c.lock()()
	return each(c.containers.rows, func(container *Container) Container {
		snapshot := clone(*container)
		snapshot.Objects = map[string][]byte{}
		for name, o := range container.objects {
			if !o.expiredBy(c.now) {
				snapshot.Objects[name] = []byte(o.content)
			}
		}
		return snapshot
	})
}

// swiftPath is what a request is aimed at. The container and the object may be empty.
type swiftPath struct{ projectID, container, object string }

func (p swiftPath) key() string { return p.projectID + "/" + p.container }

func (c *Cloud) swiftService() *service {
	s := &service{name: Swift, project: "swift", endpoint: "/v1/AUTH_$(project_id)s", prepare: prepareSwift}
	s.errorBody = func(r *refusal) any {
		if r.kind == plainRefusal {
			return plainText(r.message)
		}
		return plainText(fmt.Sprintf("<html><h1>%s</h1><p>%s</p></html>", http.StatusText(r.status), r.message))
	}
	s.open("/{$}", c.serveSwift)
	return s
}

// prepareSwift takes the path away from the router, which would tidy an object's name.
func prepareSwift(r *call) error {
	id := "tx" + strings.ToLower(rand.Text())
	r.header.Set("X-Trans-Id", id)
	r.header.Set("X-Openstack-Request-Id", id)
	r.header.Set("Content-Type", "text/html; charset=UTF-8")
	rest, ok := strings.CutPrefix(r.URL.Path, "/v1/AUTH_")
	if !ok {
		return swiftError(http.StatusNotFound)
	}
	r.SetPathValue("rest", rest)
	r.URL.Path = "/"
	return nil
}

// plainRefusal is the kind of refusal whose body is not HTML.
const plainRefusal = "plain"

func swiftError(status int) error {
	const notAuthorized = "This server could not verify that you are authorized to access the document you requested."
	messages := map[int]string{
		http.StatusUnauthorized:        notAuthorized,
		http.StatusForbidden:           "Access was denied to this resource.",
		http.StatusNotFound:            "The resource could not be found.",
		http.StatusMethodNotAllowed:    "The method is not allowed for this resource.",
		http.StatusConflict:            "There was a conflict when trying to complete your request.",
		http.StatusPreconditionFailed:  "A precondition for this request was not met.",
		http.StatusUnprocessableEntity: "Unable to process the contained instructions",
	}
	return refuse(status, "%s", messages[status])
}

func (c *Cloud) serveSwift(r *call) (reply, error) {
	parts := append(strings.SplitN(r.PathValue("rest"), "/", 3), "", "")
	path := swiftPath{projectID: parts[0], container: parts[1], object: parts[2]}
	container := c.containers.get(path.key())
	switch own := r.token != nil && r.project() == path.projectID; {
	case own, container != nil && container.admits(r, path):
	case r.token == nil:
		return reply{}, swiftError(http.StatusUnauthorized)
	default:
		return reply{}, swiftError(http.StatusForbidden)
	}

	switch {
	case path.container == "":
		return c.serveAccount(r, path)
	case path.object == "" && r.Method == http.MethodPut:
		return c.putContainer(r, path, container)
	case container == nil:
		return reply{}, swiftError(http.StatusNotFound)
	case path.object == "":
		return c.serveContainer(r, path, container)
	}
	return c.serveObject(r, path, container)
}

func (r *call) reads() bool { return Request{Method: r.Method}.IsRead() }

// admits reports whether the read list lets in somebody from outside the project.
func (container *Container) admits(r *call, path swiftPath) bool {
	list := strings.Split(container.Read, ",")
	mayList := slices.Contains(list, ".rlistings")
	public := slices.Contains(list, ".r:*") && (path.object != "" || mayList)
	granted := r.token != nil && slices.ContainsFunc(list, func(entry string) bool {
		project, user, _ := strings.Cut(entry, ":")
		projectMatches := project == "*" || project == r.project()
		userMatches := user == "*" || user == r.token.userID
		return projectMatches && userMatches
	})
	return r.reads() && (public || granted)
}

func (c *Cloud) serveAccount(r *call, path swiftPath) (reply, error) {
	if !r.reads() {
		return reply{}, swiftError(http.StatusMethodNotAllowed)
	}
	entries := map[string]object{}
	owned := c.containers.where(func(container *Container) bool { return container.ProjectID == path.projectID })
	for _, container := range owned {
		entries[container.Name] = object{"name": container.Name, "count": len(container.objects), "bytes": container.bytes()}
	}
	r.header.Set("X-Account-Container-Count", strconv.Itoa(len(entries)))
	return c.swiftListing(r, entries)
}

func (c *Cloud) putContainer(r *call, path swiftPath, container *Container) (reply, error) {
	const longest = 256
	if len(path.container) > longest {
		return reply{}, refuseAs(http.StatusBadRequest, plainRefusal,
			"Container name length of %d longer than %d", len(path.container), longest)
	}

	status := http.StatusAccepted
	if container == nil {
		status = http.StatusCreated
		container = c.containers.add(path.key(), &Container{
			Name: path.container, ProjectID: path.projectID, metadata: http.Header{}, objects: map[string]*storedObject{},
		})
	}
	container.update(r.Header)
	return reply{status: status}, nil
}

// update changes only what a request mentions. An empty value removes it.
func (container *Container) update(header http.Header) {
	for name, list := range map[string]*string{"Container-Read": &container.Read, "Container-Write": &container.Write} {
		if header["X-"+name] != nil || header["X-Remove-"+name] != nil {
			*list = strings.ReplaceAll(header.Get("X-"+name), " ", "")
		}
	}
	maps.Copy(container.metadata, headersFrom(header, "X-Container-Meta-"))
	maps.DeleteFunc(container.metadata, func(name string, values []string) bool {
		return values[0] == "" || header["X-Remove"+strings.TrimPrefix(name, "X")] != nil
	})
}

func headersFrom(header http.Header, prefix string) http.Header {
	found := header.Clone()
	maps.DeleteFunc(found, func(name string, _ []string) bool { return !strings.HasPrefix(name, prefix) })
	return found
}

func (container *Container) bytes() (sum int) {
	for _, o := range container.objects {
		sum += len(o.content)
	}
	return sum
}

func (c *Cloud) serveContainer(r *call, path swiftPath, container *Container) (reply, error) {
	maps.DeleteFunc(container.objects, func(_ string, o *storedObject) bool { return o.expiredBy(c.now.Add(-expirerLag)) })
	switch {
	case r.Method == http.MethodPost:
		container.update(r.Header)
		return noContent()
	case r.Method == http.MethodDelete && len(container.objects) > 0:
		return reply{}, swiftError(http.StatusConflict)
	case r.Method == http.MethodDelete:
		c.containers.remove(path.key())
		return noContent()
	case !r.reads():
		return reply{}, swiftError(http.StatusMethodNotAllowed)
	}

	maps.Copy(r.header, container.metadata.Clone())
	r.header.Set("X-Container-Object-Count", strconv.Itoa(len(container.objects)))
	r.header.Set("X-Container-Bytes-Used", strconv.Itoa(container.bytes()))
	for name, list := range map[string]string{"X-Container-Read": container.Read, "X-Container-Write": container.Write} {
		if list != "" && r.token != nil && r.project() == container.ProjectID {
			r.header.Set(name, list)
		}
	}

	entries := map[string]object{}
	for name, o := range container.objects {
		entries[name] = object{
			"name": name, "bytes": len(o.content), "hash": o.etag, "content_type": o.contentType,
			"last_modified": o.modified.UTC().Format("2006-01-02T15:04:05.000000"),
		}
	}
	return c.swiftListing(r, entries)
}

// swiftListing answers with one page of entries. Nothing says that more follows: a client goes on
// from the last name until a page is empty.
func (c *Cloud) swiftListing(r *call, entries map[string]object) (reply, error) {
	query := r.URL.Query()
	limit, err := c.pageLimit(query)
	if err != nil {
		limit = c.opts.PageSize // Swift disregards a limit that is no number
	}

	prefix, marker := query.Get("prefix"), query.Get("marker")
	var names []string
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		rest, ok := strings.CutPrefix(name, prefix)
		if !ok || name <= marker || name >= cmp.Or(query.Get("end_marker"), "\xff") {
			continue
		}
		if delimiter := query.Get("delimiter"); delimiter != "" && strings.Contains(rest, delimiter) {
			name = prefix + strings.SplitAfter(rest, delimiter)[0]
			entries[name] = object{"subdir": name}
		}
		names = append(names, name)
	}
	names = where(slices.Compact(names), func(name string) bool { return name != marker && !r.fault.omits(name) })
	names = names[:min(limit, len(names))]

	asJSON := query.Get("format") == "json" || strings.HasPrefix(r.Header.Get("Accept"), "application/json")
	if asJSON && r.Method == http.MethodGet {
		r.header.Set("Content-Type", "application/json; charset=utf-8")
		return okay(append([]object{}, each(names, func(name string) object { return entries[name] })...))
	}

	r.header.Set("Content-Type", "text/plain; charset=utf-8")
	if len(names) == 0 || r.Method == http.MethodHead {
		return noContent()
	}
	return okay(plainText(strings.Join(names, "\n") + "\n"))
}
