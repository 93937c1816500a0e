package sim

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"
)

// Service names a simulated service. It is its type in the catalog and the first part of its path.
type Service string

// The services.
const (
	Keystone Service = "identity"
	Nova     Service = "compute"
	Neutron  Service = "network"
	Octavia  Service = "load-balancer"
	Barbican Service = "key-manager"
	Glance   Service = "image"
	Swift    Service = "object-store"
)

// service is one API. To add one, write a constructor for it and list that in New.
type service struct {
	name Service
	// project is its name in the catalog, and endpoint what follows its prefix there.
	project, endpoint string
	// errorBody words a refusal in the service's own form.
	errorBody func(*refusal) any
	// prepare, if set, runs before each request is routed, and may rewrite its path.
	prepare func(*call) error
	routes  http.ServeMux
}

// handler answers one request. It runs under the cloud's lock.
type handler func(*call) (reply, error)

// call is a request on its way through a service. Its path lacks the service's prefix.
type call struct {
	*http.Request
	service *service
	body    []byte
	base    string        // the cloud's URL, as the client sees it
	self    string        // the service's URL, as the service advertises it
	header  http.Header   // of the reply
	token   *token        // nil without a valid one
	minor   int           // the microversion asked for
	arrival uint64        // the cloud's count of writes when work on the request began
	listing time.Duration // the latency that the items of its answer add
	fault   Fault
	byHand  bool // it comes from Do, so it reads the present state
	reply   reply
	err     error
}

// object is a JSON object on its way out.
type object map[string]any

// orNull shows an empty string as null.
func orNull(s string) any {
	if s == "" {
		return nil
	}
	return s
}

// plainText is a body that is sent as it is.
type plainText string

// reply is a status and a body to encode as JSON; nil means none.
type reply struct {
	status int
	body   any
}

func okay(body any) (reply, error) { return reply{status: http.StatusOK, body: body}, nil }
func noContent() (reply, error)    { return reply{status: http.StatusNoContent}, nil }

// refusal is an error that a service reports. Only Neutron shows its kind.
type refusal struct {
	status        int
	kind, message string
	// subjectTitle and subjectID say which part of a load balancer is refused, so that LBaaS can reword the refusal.
	subjectTitle, subjectID string
}

func (r *refusal) Error() string { return fmt.Sprintf("%d %s", r.status, r.message) }

func refuse(status int, format string, args ...any) error {
	return refuseAs(status, "", format, args...)
}

func refuseAs(status int, kind, format string, args ...any) error {
	return &refusal{status: status, kind: kind, message: fmt.Sprintf(format, args...)}
}

// routed lets a ServeMux carry the call to its handler, and discards the mux's own answers.
type routed struct{ *call }

func (routed) Header() http.Header         { return http.Header{} }
func (routed) Write(p []byte) (int, error) { return len(p), nil }
func (r routed) WriteHeader(status int) {
	switch {
	case status == http.StatusMethodNotAllowed:
		r.err = refuse(status, "The method is not allowed for this resource.")
	case r.service.name == Neutron:
		r.err = refuse(http.StatusNotFound, "The resource could not be found.")
	case r.service.name == Octavia: // its web framework answers, in a form of its own
		r.reply = reply{
			status: http.StatusNotFound,
			body:   json.RawMessage(`{"code": 404, "title": "Not Found", "description": ""}`),
		}
	default: // the web framework answers, not the service
		r.reply = reply{
			status: http.StatusNotFound,
			body:   plainText("404 Not Found\n\nThe resource could not be found.\n\n   "),
		}
	}
}

// open adds a route that needs no token.
func (s *service) open(pattern string, h handler) {
	s.routes.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
		if r, ok := w.(routed); ok {
			r.reply, r.err = h(r.call)
		}
	})
}

// handle adds a route that needs a token. Outside Keystone an unscoped one is refused, except that
// Neutron's reads and Nova's server lists answer as for a project that has nothing.
func (s *service) handle(pattern string, h handler) {
	isNeutronRead := s.name == Neutron && strings.HasPrefix(pattern, "GET ")
	isServerList := pattern == "GET /v2.1/servers" || pattern == "GET /v2.1/servers/detail"
	anyScope := s.name == Keystone || isNeutronRead || isServerList
	s.open(pattern, func(r *call) (reply, error) {
		switch {
		case r.token == nil:
			r.header.Set("WWW-Authenticate", `Keystone uri="`+r.base+`/identity/v3"`)
			return reply{}, unauthorized()
		case r.token.projectID == "" && !anyScope:
			return reply{}, forbidden()
		}
		return h(r)
	})
}

// answer runs the call through its service and words any error.
func (s *service) answer(r *call) reply {
	if s.prepare != nil {
		if err := s.prepare(r); err != nil {
			r.err = err
		}
	}
	if r.err == nil {
		r.URL.Path, r.URL.RawPath = cmp.Or(strings.TrimSuffix(r.URL.Path, "/"), "/"), ""
		s.routes.ServeHTTP(routed{r}, r.Request)
	}
	if r.err == nil {
		return r.reply
	}

	failure := &refusal{status: http.StatusInternalServerError, message: r.err.Error()}
	errors.As(r.err, &failure)
	if failure.status == http.StatusUnauthorized && s.name != Swift {
		return reply{status: failure.status, body: keystoneError(failure)} // Keystone's middleware answers for all
	}
	return reply{status: failure.status, body: s.errorBody(failure)}
}

// project is the project that the caller's token is scoped to.
func (r *call) project() string { return r.token.projectID }

// owns reports whether the caller may act on what belongs to a project.
func (r *call) owns(projectID string) bool {
	inProject := projectID != "" && r.project() == projectID
	return inProject || r.token.admin
}

// link is a reference from one document to another.
type link struct {
	Rel  string `json:"rel"`
	Href string `json:"href"`
}

// selfLink is the list of links of a document that links only to itself.
func selfLink(href string) []link { return []link{{Rel: "self", Href: href}} }
