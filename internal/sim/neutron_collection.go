package sim

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// neutronResource is a pointer to a struct that embeds Standard.
type neutronResource[T any] interface {
	*T
	standard() *Standard
}

// neutronCollection gives one kind of Neutron resource its list, get, create, update, delete and tags.
type neutronCollection[T any, P neutronResource[T]] struct {
	cloud *Cloud
	name  string // singular, as in a body
	table *table[T]
	// notFoundType and notFoundFormat are the error's type and the format of its message, for an unknown ID.
	notFoundType, notFoundFormat string
	// quota is zero for no limit.
	quota func() int
	// shared, if set, reports whether other projects may read a resource.
	shared func(*T) bool
	// view, if set, adds what is derived from other resources.
	view func(*T) *T
	// filter, if set, returns the test for a parameter that is not a plain attribute, or nil.
	filter func(key string, values []string) func(*T) bool

	create func(*call, attributes) (*T, error)
	// update, if set, checks and completes the changed copy of a resource.
	update func(r *call, old, changed *T, attrs attributes) error
	// beforeDelete, if set, may refuse a request to delete.
	beforeDelete func(*call, *T) error
	remove       func(*T) error
}

func (k neutronCollection[T, P]) route(s *service) {
	path := "/v2.0/" + strings.ReplaceAll(k.name, "_", "-") + "s"
	s.handle("GET "+path, k.list)
	s.handle("POST "+path, k.post)
	s.handle("GET "+path+"/{id}", k.get)
	s.handle("PUT "+path+"/{id}", k.writing("update", k.put))
	s.handle("DELETE "+path+"/{id}", k.writing("delete", func(r *call, row *T) (reply, error) {
		if k.beforeDelete != nil {
			if err := k.beforeDelete(r, row); err != nil {
				return reply{}, err
			}
		}
		return reply{status: http.StatusNoContent}, k.remove(row)
	}))

	tags := func(h func(*call, *Standard) (reply, error)) handler {
		return k.cloud.ifExtension("standard-attr-tag", k.writing("update", func(r *call, row *T) (reply, error) {
			return h(r, P(row).standard())
		}))
	}

	s.handle("GET "+path+"/{id}/tags", tags(showTags))
	s.handle("PUT "+path+"/{id}/tags", tags(k.cloud.replaceTags))
	s.handle("PUT "+path+"/{id}/tags/{tag}", tags(k.cloud.addTag))
	s.handle("DELETE "+path+"/{id}/tags/{tag}", tags(k.cloud.deleteTag))
}

func (k neutronCollection[T, P]) visible(r *call, row *T) bool {
	isShared := k.shared != nil && k.shared(row)
	return isShared || r.owns(P(row).standard().ProjectID)
}

func (k neutronCollection[T, P]) notFound(id string) error {
	return refuseAs(http.StatusNotFound, k.notFoundType, k.notFoundFormat, id)
}

// find returns a resource that the caller may read.
func (k neutronCollection[T, P]) find(r *call, id string) (*T, error) {
	if row := k.table.get(id); row != nil && k.visible(r, row) {
		return row, nil
	}
	return nil, k.notFound(id)
}

func (k neutronCollection[T, P]) show(row *T) object {
	if k.view != nil {
		row = k.view(row)
	}
	shown := k.cloud.neutron.dialect.render(row)
	k.cloud.adaptToNeutron(k.name, shown)
	return shown
}

func (k neutronCollection[T, P]) get(r *call) (reply, error) {
	row, err := k.find(r, r.PathValue("id"))
	if err != nil {
		return reply{}, err
	}
	return okay(object{k.name: withFields(r, k.show)(row)})
}

// list is in order of ID, not of creation.
func (k neutronCollection[T, P]) list(r *call) (reply, error) {
	id := func(row *T) string { return P(row).standard().ID }
	rows := k.table.where(func(row *T) bool { return k.visible(r, row) })
	slices.SortFunc(rows, func(a, b *T) int { return strings.Compare(id(a), id(b)) })
	return listing[T]{
		plural: k.name + "s", id: id, filter: k.anyFilter, show: withFields(r, k.show), badMarker: k.notFound, previous: true,
	}.serve(k.cloud, r, rows)
}

func (k neutronCollection[T, P]) anyFilter(key string, values []string) (func(*T) bool, error) {
	keep, attribute := tagFilter(key, values, func(row *T) []string { return P(row).standard().Tags }), "tags"
	if keep == nil && k.filter != nil {
		keep, attribute = k.filter(key, values), key
	}
	if keep == nil {
		keep, attribute = attributeFilter[T](&k.cloud.neutron.dialect, key, values), key
	}
	if k.name == "port" && key == "security_groups" && !k.cloud.hasExtension("port-security-groups-filtering") {
		keep = nil
	}

	switch {
	case keep != nil && !slices.Contains(k.cloud.missingAttributes(k.name), attribute):
		return keep, nil
	case k.cloud.hasExtension("filter-validation"):
		return nil, refuse(http.StatusBadRequest, "['%s'] is invalid attribute for filtering", key)
	}
	return everything, nil
}

// post creates one resource or, from a list under the plural, all or none of several.
func (k neutronCollection[T, P]) post(r *call) (reply, error) {
	batch, bulk := unwrap[[]attributes](r, k.name+"s")
	if !bulk {
		attrs, err := k.attributes(r)
		if err != nil {
			return reply{}, err
		}
		batch = []attributes{attrs}
	}
	if len(batch) == 0 {
		return reply{}, refuse(http.StatusBadRequest, "Resources required")
	}

	extensionErr := cmp.Or(each(batch, k.checkExtensions)...)
	if err := cmp.Or(extensionErr, k.checkQuota(r.project(), len(batch))); err != nil {
		return reply{}, err
	}

	created, err := k.createAll(r, batch)
	if err != nil {
		return reply{}, err
	}
	if bulk {
		return reply{status: http.StatusCreated, body: object{k.name + "s": each(created, k.show)}}, nil
	}
	return reply{status: http.StatusCreated, body: object{k.name: k.show(created[0])}}, nil
}

func (k neutronCollection[T, P]) createAll(r *call, batch []attributes) ([]*T, error) {
	var created []*T
	for _, attrs := range batch {
		row, err := k.create(r, attrs)
		if err != nil {
			for _, row := range created {
				check(k.remove(row))
			}
			return nil, err
		}
		created = append(created, row)
	}
	return created, nil
}

func (k neutronCollection[T, P]) checkQuota(projectID string, more int) error {
	if a := k.quotaUsage(projectID); exceeds(a.used+more, a.limit) {
		return overQuota(k.name)
	}
	return nil
}

func (k neutronCollection[T, P]) attributes(r *call) (attributes, error) {
	attrs, ok := unwrap[attributes](r, k.name)
	if !ok {
		return nil, refuse(http.StatusBadRequest, "Unable to find '%s' in request body", k.name)
	}
	return attrs, k.checkExtensions(attrs)
}

func (k neutronCollection[T, P]) checkExtensions(attrs attributes) error {
	for _, name := range k.cloud.missingAttributes(k.name) {
		if attrs.has(name) {
			return rejectNeutron(badAttribute{kind: attributeUnknown, name: name})
		}
	}
	return nil
}

// fill completes a new resource from a request.
func (k neutronCollection[T, P]) fill(r *call, row *T, attrs attributes) error {
	*P(row).standard() = k.cloud.newStandard(r.project())
	if err := k.cloud.neutron.dialect.fill(row, attrs); err != nil {
		return err
	}
	if !r.owns(P(row).standard().ProjectID) {
		return refuse(http.StatusBadRequest,
			"Specifying 'project_id' or 'tenant_id' other than the authenticated project in request requires admin privileges")
	}
	return nil
}

// writing finds the resource that a write is aimed at, and checks ownership and If-Match.
func (k neutronCollection[T, P]) writing(verb string, h func(*call, *T) (reply, error)) handler {
	return func(r *call) (reply, error) {
		row, err := k.find(r, r.PathValue("id"))
		if err != nil {
			return reply{}, err
		}

		s := P(row).standard()
		if !r.owns(s.ProjectID) {
			return reply{}, disallowed("rule:" + verb + "_" + k.name)
		}

		wanted, constrained := strings.CutPrefix(r.Header.Get("If-Match"), "revision_number=")
		if constrained && k.cloud.hasExtension("revision-if-match") && wanted != strconv.Itoa(s.RevisionNumber) {
			return reply{}, refuseAs(http.StatusPreconditionFailed, "RevisionNumberConstraintFailed",
				"Constrained to %s, but current revision is %d", wanted, s.RevisionNumber)
		}
		return h(r, row)
	}
}

func (k neutronCollection[T, P]) put(r *call, row *T) (reply, error) {
	attrs, err := k.attributes(r)
	if err != nil {
		return reply{}, err
	}

	changed := *row
	if err := k.cloud.neutron.dialect.amend(&changed, attrs); err != nil {
		return reply{}, err
	}
	if k.update != nil {
		if err := k.update(r, row, &changed, attrs); err != nil {
			return reply{}, err
		}
	}

	*row = changed
	k.cloud.bumpRevision(P(row).standard())
	return okay(object{k.name: k.show(row)})
}
