package sim

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// Neutron LBaaS v2 is the API that Octavia grew from. It is served here as a second, smaller API over Octavia's
// load balancers, so LoadBalancers, FailNext and the durations apply to both.

// lbaasShape has the attributes that one kind of resource has in LBaaS. Each field is a list of names, separated
// by spaces. Every kind also has id, admin_state_up and the project.
type lbaasShape struct {
	// required and fixed may be sent on create only, changeable also on update, and readOnly never.
	required, fixed, changeable, readOnly string
	// hidden are among the above, but not shown.
	hidden string
}

func listed(list, name string) bool { return slices.Contains(strings.Fields(list), name) }

func (s lbaasShape) has(name string) bool {
	const common = "id admin_state_up project_id tenant_id"
	return listed(strings.Join([]string{s.required, s.fixed, s.changeable, s.readOnly, common}, " "), name)
}

func (s lbaasShape) shows(name string) bool { return s.has(name) && !listed(s.hidden, name) }

func (s lbaasShape) check(attrs attributes, creating bool) error {
	for _, name := range strings.Fields(s.required) {
		if creating && !attrs.given(name) {
			return cmp.Or(s.checkKnown(attrs), rejectNeutron(badAttribute{kind: attributeMissing, name: name}))
		}
	}

	for _, name := range slices.Sorted(maps.Keys(attrs)) {
		switch choices, limited := lbaasChoices()[name]; {
		case !s.has(name):
			return s.checkKnown(attrs)
		case creating && listed(s.readOnly+" id", name):
			return rejectNeutron(badAttribute{kind: attributeNotInPost, name: name})
		case !creating && !listed(s.changeable+" admin_state_up", name):
			return rejectNeutron(badAttribute{kind: attributeNotInPut, name: name})
		case limited && !listed(choices, stringAttribute(attrs, name)):
			return invalidFor(name, stringAttribute(attrs, name), "is not in valid_values")
		}
	}
	return nil
}

func (s lbaasShape) checkKnown(attrs attributes) error {
	unknown := where(slices.Sorted(maps.Keys(attrs)), func(name string) bool { return !s.has(name) })
	if unknown != nil {
		return rejectNeutron(badAttribute{kind: attributeUnknown, name: strings.Join(unknown, ", ")})
	}
	return nil
}

func lbaasChoices() map[string]string {
	return map[string]string{
		"protocol":     "TCP HTTP HTTPS TERMINATED_HTTPS",
		"lb_algorithm": "ROUND_ROBIN LEAST_CONNECTIONS SOURCE_IP",
		"type":         "PING TCP HTTP HTTPS",
	}
}

// lbaasKind serves one family of resources through Neutron.
type lbaasKind[T any, P octaviaResource[T]] struct {
	octaviaCollection[T, P]
	shape func() lbaasShape
	// blockingChild, if set, returns a child that keeps the resource from being deleted, or nil.
	blockingChild func(*T) part
}

func (k lbaasKind[T, P]) route(s *service) {
	path := "/v2.0/lbaas" + k.path
	handle := func(pattern string, h handler) {
		s.handle(pattern, k.cloud.ifExtension(extensionLBaaS, k.withNeutronErrors(h)))
	}
	handle("GET "+path, k.list)
	handle("POST "+path, k.post)
	handle("GET "+path+"/{id}", k.onOne(func(r *call, row *T) (reply, error) {
		return okay(object{k.name: withFields(r, k.show)(row)})
	}))
	handle("PUT "+path+"/{id}", k.onOne(k.put))
	handle("DELETE "+path+"/{id}", k.onOne(k.delete))
}

func (k lbaasKind[T, P]) show(row *T) object {
	shown, shape := k.octaviaCollection.show(row), k.shape()
	maps.DeleteFunc(shown, func(name string, _ any) bool { return !shape.shows(name) })
	return shown
}

func (k lbaasKind[T, P]) list(r *call) (reply, error) {
	if k.parent != nil {
		if err := k.parent(r); err != nil {
			return reply{}, err
		}
	}

	id := func(row *T) string { return P(row).provisioned().ID }
	rows := where(k.all(r), func(row *T) bool { return r.owns(P(row).provisioned().ProjectID) })
	slices.SortFunc(rows, func(a, b *T) int { return strings.Compare(id(a), id(b)) })
	return listing[T]{
		plural: k.name + "s", id: id, show: withFields(r, k.show), previous: true,
		filter:    func(key string, values []string) (func(*T) bool, error) { return k.filter(key, values), nil },
		badMarker: func(marker string) error { return entityNotFound(k.name, marker) },
	}.serve(k.cloud, r, rows)
}

// filter disregards what is not in the database or, on Contrail, not in the object as it is shown.
func (k lbaasKind[T, P]) filter(key string, values []string) func(*T) bool {
	keep, shape := attributeFilter[T](&k.cloud.octavia.dialect, key, values), k.shape()
	hiddenOnContrail := k.cloud.opts.ContrailPlugin && !shape.shows(key)
	if keep == nil || !shape.has(key) || hiddenOnContrail {
		return everything
	}
	return keep
}

func (k lbaasKind[T, P]) read(r *call) (attributes, error) {
	attrs, ok := unwrap[attributes](r, k.name)
	if !ok {
		return nil, refuse(http.StatusBadRequest, "Unable to find '%s' in request body", k.name)
	}
	return attrs, k.shape().check(attrs, r.Method == http.MethodPost)
}

func (k lbaasKind[T, P]) post(r *call) (reply, error) {
	attrs, err := k.read(r)
	if err != nil {
		return reply{}, err
	}
	row, err := k.create(r, attrs)
	if err != nil {
		return reply{}, err
	}
	return reply{status: http.StatusCreated, body: object{k.name: k.show(row)}}, nil
}

func (k lbaasKind[T, P]) put(r *call, row *T) (reply, error) {
	if _, err := k.read(r); err != nil {
		return reply{}, err
	}
	if _, err := k.octaviaCollection.put(r, row); err != nil {
		return reply{}, err
	}
	return okay(object{k.name: k.show(row)})
}

// delete knows no cascade, and disregards the parameter.
func (k lbaasKind[T, P]) delete(r *call, row *T) (reply, error) {
	if k.blockingChild != nil {
		if child := k.blockingChild(row); child != nil {
			return reply{}, refuseAs(http.StatusConflict, "EntityInUse",
				"%s %s is using this %s", lbaasName(title(child)), child.provisioned().ID, k.name)
		}
	}
	return reply{status: http.StatusNoContent}, k.remove(r, row)
}

// lbaasName turns Octavia's name for a kind of resource into Neutron's.
func lbaasName(title string) string { return strings.ToLower(strings.ReplaceAll(title, " ", "")) }

func entityNotFound(name, id string) error {
	return refuseAs(http.StatusNotFound, "EntityNotFound", "%s %s could not be found", name, id)
}

// withNeutronErrors rewords the refusals that come from the code shared with Octavia.
func (k lbaasKind[T, P]) withNeutronErrors(h handler) handler {
	return func(r *call) (reply, error) {
		result, err := h(r)
		refused, ok := errors.AsType[*refusal](err)
		if !ok {
			return result, err
		}

		switch refused.kind {
		case refusedBusy:
			return result, k.cloud.stateInvalid(refused.subjectID)
		case refusedMissing:
			return result, entityNotFound(lbaasName(refused.subjectTitle), refused.subjectID)
		case refusedForeign:
			return result, entityNotFound(k.name, r.PathValue("id"))
		case refusedFull:
			return result, overQuota(lbaasName(refused.subjectTitle))
		case malformed:
			refused.kind = ""
		}
		return result, refused
	}
}

// stateInvalid is the refusal of a write to a busy part. LBaaS names the part's load balancer, not the part.
func (c *Cloud) stateInvalid(partID string) error {
	lb, _ := c.needPart(partID)
	return refuseAs(http.StatusConflict, "StateInvalid",
		"Invalid state %s of loadbalancer resource %s", lb.ProvisioningStatus, lb.ID)
}
