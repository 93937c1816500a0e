package plan

import (
	"net/netip"
	"slices"

	"cleat/internal/clip"
	"cleat/internal/diff"
)

// Version is that of the JSON form of a Report. Fields and values may be added within a version.
const Version = 1

// maxReason is the length of the longest Reason, in bytes.
const maxReason = 4096

// Report is what the controller would do. Its lists are never null, and their order is stable.
type Report struct {
	Version int     `json:"version"`
	Cluster Cluster `json:"cluster"`
	// Warnings are about the settings, and about controllers that would not run.
	Warnings []string  `json:"warnings"`
	Nodes    []Node    `json:"nodes"`
	Routes   []Route   `json:"routes"`
	Services []Service `json:"services"`
	Gateways []Owner   `json:"gateways"`
	// Ingresses has a shared IngressClass in place of its Ingresses.
	Ingresses []Owner    `json:"ingresses"`
	Leftovers []Leftover `json:"leftovers"`
	// Errors are the failed reads that cost a whole list above.
	Errors  []string `json:"errors"`
	Summary Summary  `json:"summary"`
	// Pending is set if the controller would change anything. Leftovers do not count, since it leaves them.
	Pending bool `json:"pending"`
}

// Cluster says what was looked at.
type Cluster struct {
	Name      string `json:"name"`
	APIServer string `json:"apiServer"`
	ProjectID string `json:"projectID"`
	Region    string `json:"region,omitempty"`
	RouterID  string `json:"routerID,omitempty"`
}

// Action sums up what would happen to one object.
type Action string

// The actions.
const (
	Keep   Action = "keep"
	Create Action = "create"
	Update Action = "update"
	Delete Action = "delete"
	// Ignore is for what is, or may be, someone else's.
	Ignore Action = "ignore"
	// Blocked is for an object that the controller would report a failure for, with or without making changes.
	Blocked Action = "blocked"
	// Unknown is for an object that could not be planned, because a read failed.
	Unknown Action = "unknown"
)

// Verdict is the part that the plans for all kinds of objects have in common.
type Verdict struct {
	Action Action `json:"action"`
	// Reason explains Ignore, Blocked and Unknown, and why a Node or route goes.
	Reason  string   `json:"reason,omitempty"`
	Changes []Change `json:"changes,omitempty"`
	// Events are the warnings that the object would get.
	Events []Event `json:"events,omitempty"`
}

// Change is one write. The verbs create, update and delete go to the cloud; set and remove go to Kubernetes.
type Change struct {
	Verb   string `json:"verb"`
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Detail string `json:"detail,omitempty"`
	// Diff has the old and the new values.
	Diff diff.Fields `json:"diff,omitempty"`
}

const (
	verbCreate = "create"
	verbUpdate = "update"
	verbDelete = "delete"
	verbSet    = "set"
	verbRemove = "remove"
)

func (c Change) String() string {
	text := c.Verb + " " + c.Kind + " " + c.Name
	if c.Detail != "" {
		text += " (" + c.Detail + ")"
	}
	return text
}

// lines returns the Change as the table shows it, with the values of a write to the cloud below it.
func (c Change) lines() []string {
	if c.Verb == verbSet && len(c.Diff) == 1 {
		return []string{verbSet + " " + c.Diff[0].String()}
	}

	lines := []string{c.String()}
	if c.Verb != verbRemove { // its name is the old value
		for _, line := range c.Diff.Lines() {
			lines = append(lines, "  "+line)
		}
	}
	return lines
}

// Event is a Kubernetes Event of the type Warning.
type Event struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// Node is the plan for a Node.
type Node struct {
	Name     string `json:"name"`
	ServerID string `json:"serverID,omitempty"`
	Verdict
}

// Route is the plan for a route and its allowed address pair.
type Route struct {
	Destination netip.Prefix `json:"destination"`
	NextHop     netip.Addr   `json:"nextHop,omitzero"`
	// Node is empty if none needs the route.
	Node string `json:"node,omitempty"`
	Verdict
}

// Service is the plan for a Service.
type Service struct {
	Namespace      string `json:"namespace"`
	Name           string `json:"name"`
	LoadBalancerID string `json:"loadBalancerID,omitempty"`
	Verdict
}

// Owner is the plan for a Gateway, an Ingress or a shared IngressClass.
type Owner struct {
	Kind           string `json:"kind"`
	Namespace      string `json:"namespace,omitempty"`
	Name           string `json:"name"`
	LoadBalancerID string `json:"loadBalancerID,omitempty"`
	Verdict
	// Refusals are the listeners and routes of a Gateway that would not be served as written, each with the reason.
	Refusals []string `json:"refusals,omitempty"`
}

// Leftover is a resource that no Kubernetes object accounts for, and that the controller leaves.
type Leftover struct {
	Kind string `json:"kind"`
	// ID is, for a route, that of its router.
	ID   string `json:"id"`
	Name string `json:"name"`
	// Certain is set if it carries this cluster's identity. Otherwise it may be another cluster's.
	Certain bool `json:"certain"`
}

// Summary counts the Changes, and the objects that need attention.
type Summary struct {
	Create     int `json:"create"`
	Update     int `json:"update"`
	Delete     int `json:"delete"`
	Kubernetes int `json:"kubernetes"`
	Blocked    int `json:"blocked"`
	// Unknown includes the Report's Errors.
	Unknown int `json:"unknown"`
}

// Writes counts the Changes, in the cloud and in Kubernetes.
func (s Summary) Writes() int { return s.Create + s.Update + s.Delete + s.Kubernetes }

// add records a Change, which turns Keep into Update.
func (v *Verdict) add(verb, kind, name, detail string, fields ...diff.Field) {
	v.Changes = append(v.Changes, Change{Verb: verb, Kind: kind, Name: name, Detail: detail, Diff: fields})
	if v.Action == Keep {
		v.Action = Update
	}
}

// fail records the first failure, unless a later one is a failed read, which leaves the object in more doubt.
func (v *Verdict) fail(action Action, err error) {
	if v.Action != action && v.Action != Unknown {
		v.Action, v.Reason = action, clip.Middle(err.Error(), maxReason)
	}
}

func (r *Report) summarize() {
	r.Summary = Summary{Unknown: len(r.Errors)}
	for _, node := range r.Nodes {
		r.Summary.count(node.Verdict)
	}
	for _, route := range r.Routes {
		r.Summary.count(route.Verdict)
	}
	for _, service := range r.Services {
		r.Summary.count(service.Verdict)
	}
	for _, owner := range slices.Concat(r.Gateways, r.Ingresses) {
		r.Summary.count(owner.Verdict)
	}
	r.Pending = r.Summary.Writes() > 0
}

func (s *Summary) count(v Verdict) {
	for _, change := range v.Changes {
		switch change.Verb {
		case verbCreate:
			s.Create++
		case verbUpdate:
			s.Update++
		case verbDelete:
			s.Delete++
		default:
			s.Kubernetes++
		}
	}

	if v.Action == Blocked {
		s.Blocked++
	}
	if v.Action == Unknown {
		s.Unknown++
	}
}
