package sim

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
)

// octaviaResource is a pointer to a struct that embeds Provisioned.
type octaviaResource[T any] interface {
	*T
	part
}

// octaviaCollection gives one kind of Octavia resource its list, get, create, update and delete.
type octaviaCollection[T any, P octaviaResource[T]] struct {
	cloud *Cloud
	name  string // singular, as in a body
	// plural is needed only if it is not the name with an s.
	plural string
	// path is that of the list, below /v2/lbaas.
	path string
	// of returns the resources of this kind in one load balancer.
	of func(*call, *LoadBalancer) []*T
	// parent, if set, checks the resource that the path goes through.
	parent func(*call) error
	// relations adds the IDs of related resources to what is shown.
	relations func(*T, object)

	create func(*call, attributes) (*T, error)
	// update checks the changed copy of a resource, and starts the work.
	update func(r *call, row, changed *T, attrs attributes) error
	remove func(*call, *T) error
}

func (k octaviaCollection[T, P]) route(s *service) {
	path := "/v2/lbaas" + k.path
	s.handle("GET "+path, k.list)
	s.handle("POST "+path, k.post)
	s.handle("GET "+path+"/{id}", k.onOne(func(r *call, row *T) (reply, error) {
		return okay(object{k.name: withFields(r, k.show)(row)})
	}))
	s.handle("PUT "+path+"/{id}", k.onOne(k.put))
	s.handle("DELETE "+path+"/{id}", k.onOne(func(r *call, row *T) (reply, error) {
		return reply{status: http.StatusNoContent}, k.remove(r, row)
	}))
}

func (k octaviaCollection[T, P]) all(r *call) []*T {
	var rows []*T
	for _, lb := range k.cloud.octavia.loadBalancers.rows {
		rows = append(rows, k.of(r, lb)...)
	}
	return rows
}

// find does not hide that another project's resource exists, and neither does Octavia.
func (k octaviaCollection[T, P]) find(r *call, id string) (*T, error) {
	row := first(k.all(r), func(row *T) bool { return P(row).provisioned().ID == id })
	switch {
	case row == nil:
		kind := title(P(row))
		return nil, &refusal{
			status:       http.StatusNotFound,
			kind:         refusedMissing,
			message:      kind + " " + id + " not found.",
			subjectTitle: kind,
			subjectID:    id,
		}
	case !r.owns(P(row).provisioned().ProjectID):
		return nil, refuseAs(http.StatusForbidden, refusedForeign, policyForbids)
	}
	return row, nil
}

func (k octaviaCollection[T, P]) onOne(h func(*call, *T) (reply, error)) handler {
	return func(r *call) (reply, error) {
		row, err := k.find(r, r.PathValue("id"))
		if err != nil {
			return reply{}, err
		}
		return h(r, row)
	}
}

func (k octaviaCollection[T, P]) show(row *T) object {
	shown := k.cloud.octavia.dialect.render(row)
	if k.relations != nil {
		k.relations(row, shown)
	}
	return shown
}

func (k octaviaCollection[T, P]) list(r *call) (reply, error) {
	if k.parent != nil {
		if err := k.parent(r); err != nil {
			return reply{}, err
		}
	}
	if project := r.URL.Query().Get("project_id"); project != "" && !r.owns(project) {
		return reply{}, forbidden()
	}

	rows := where(k.all(r), func(row *T) bool { return r.owns(P(row).provisioned().ProjectID) })
	slices.SortStableFunc(rows, func(a, b *T) int {
		return P(a).provisioned().CreatedAt.Compare(P(b).provisioned().CreatedAt)
	})
	return listing[T]{
		plural: cmp.Or(k.plural, k.name+"s"), filter: k.filter, show: withFields(r, k.show), linksDropFilters: true,
		id: func(row *T) string { return P(row).provisioned().ID },
		badMarker: func(marker string) error {
			return refuse(http.StatusBadRequest, "Supplied pagination marker '%s' is not valid.", marker)
		},
	}.serve(k.cloud, r, rows)
}

func (k octaviaCollection[T, P]) filter(key string, values []string) (func(*T) bool, error) {
	keep := tagFilter(key, values, func(row *T) []string { return P(row).provisioned().Tags })
	if keep != nil && k.cloud.octaviaMinor() >= sinceTags {
		return keep, nil
	}

	attribute := strings.Replace(key, "load_balancer_id", "loadbalancer_id", 1)
	keep = attributeFilter[T](&k.cloud.octavia.dialect, attribute, values)
	switch {
	case keep == nil:
		return nil, refuse(http.StatusBadRequest, "One or more arguments are either duplicate or invalid")
	case len(values) > 1: // unlike Neutron, Octavia hands the whole list to its database
		return nil, refuse(http.StatusInternalServerError, "Illegal parameter data types varchar and row for operation '='")
	}
	return keep, nil
}

func (k octaviaCollection[T, P]) attributes(r *call) (attributes, error) {
	attrs, ok := unwrap[attributes](r, k.name)
	if !ok {
		return nil, rejectOctavia(badAttribute{kind: attributeMissing, name: k.name})
	}
	return attrs, nil
}

func (k octaviaCollection[T, P]) post(r *call) (reply, error) {
	attrs, err := k.attributes(r)
	if err != nil {
		return reply{}, err
	}
	row, err := k.create(r, attrs)
	if err != nil {
		return reply{}, err
	}
	if lb, ok := any(row).(*LoadBalancer); ok {
		return reply{status: http.StatusCreated, body: object{k.name: k.cloud.showTree(lb)}}, nil
	}
	return reply{status: http.StatusCreated, body: object{k.name: k.show(row)}}, nil
}

func (k octaviaCollection[T, P]) put(r *call, row *T) (reply, error) {
	attrs, err := k.attributes(r)
	if err != nil {
		return reply{}, err
	}

	changed := *row
	if err := k.cloud.octavia.dialect.amend(&changed, attrs); err != nil {
		return reply{}, err
	}
	if err := checkTags(P(&changed).provisioned().Tags); err != nil {
		return reply{}, err
	}
	if err := k.update(r, row, &changed, attrs); err != nil {
		return reply{}, err
	}
	return okay(object{k.name: k.show(row)})
}

// fillPart completes a new load balancer or child from a request.
func (c *Cloud) fillPart(p part, projectID string, attrs attributes) error {
	*p.provisioned() = Provisioned{
		ID: c.newID(), ProjectID: projectID, AdminStateUp: true,
		ProvisioningStatus: pendingCreate, OperatingStatus: "OFFLINE", CreatedAt: c.timestamp(),
	}
	if err := c.octavia.dialect.fill(p, attrs); err != nil {
		return err
	}
	if _, isRoot := p.(*LoadBalancer); !isRoot {
		p.provisioned().ProjectID = projectID
	}
	return checkTags(p.provisioned().Tags)
}

func checkTags(tags []string) error {
	for _, tag := range tags {
		if cause := (field{}).checkString(tag); cause != "" {
			return invalidValue("tags", tag, cause)
		}
	}
	return nil
}

// references is how Octavia lists related resources.
func references[P part](parts ...P) []object {
	ids := make([]object, len(parts))
	for i, p := range parts {
		ids[i] = object{"id": p.provisioned().ID}
	}
	return ids
}
