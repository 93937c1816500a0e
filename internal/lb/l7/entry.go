// Package l7 turns an ordered table of HTTP matches into policies that HAProxy decides in the same way. It is the one
// place where a user's host, path or header becomes the text of a rule. It does no I/O.
package l7

import "cleat/internal/lb/model"

// MaxPolicies is the most that one listener gets. Each costs several writes, and HAProxy tries them one by one.
const MaxPolicies = 500

// Entry is one line of a listener's table. The first entry that matches a request decides.
type Entry struct {
	// Label tells people where the entry comes from, as in "HTTPRoute shop/web".
	Label string
	Match Match

	// PoolKey is empty for a redirect.
	PoolKey  string
	Redirect model.Redirect
}

// Match selects requests. All its parts must hold, so its zero value selects every request.
type Match struct {
	Host    Host
	Path    Path
	Headers []Header
}

// Host is compared without regard to case, and to any port in the request's Host header.
type Host struct {
	// Name is empty for any host. A leading "*." stands for one or more labels, as in the Gateway API.
	Name string
	// OneLabel has a leading "*." stand for exactly one label, as in an Ingress.
	OneLabel bool
}

// Path is compared with the request's path as it was sent, without the query.
type Path struct {
	// Value is empty for any path.
	Value string
	// Exact is false for a prefix of whole segments: "/a" and "/a/" both match "/a", "/a/" and "/a/b", but not "/ab".
	Exact bool
}

// Header must be present with exactly this value. The case of its name does not matter.
type Header struct {
	Name  string
	Value string
}

// Table is the outcome of Compile.
type Table struct {
	Policies []model.Policy
	// Refused holds, by their index, the entries that are not served as they ask, each with the reason.
	Refused map[int]error
}
