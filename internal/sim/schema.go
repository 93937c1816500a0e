package sim

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
)

// A resource is a struct. Beside its json tag, a field's sim tag says how the API treats it:
//
//	post, put  it may be sent on create, on update
//	need       it must be sent on create
//	null       its zero value is shown as null
//	omit       its zero value is left out
//	hide       it is never shown
//	uuid       it is a UUID
//	in=A|B     it has one of these values
//	min=, max= bounds of a number, or the greatest length of a string (else 255)
//	since=N    it exists from minor version N of the API
type field struct {
	name  string
	index []int
	tags  map[string]string
}

func (f field) is(tag string) bool {
	_, ok := f.tags[tag]
	return ok
}

func (f field) number(tag string) int {
	n, _ := strconv.Atoi(f.tags[tag]) // zero if absent
	return n
}

// dialect is one service's way of writing and reading resources.
type dialect struct {
	timeFormat string
	// minor, if set, gives the minor version that since= is compared with.
	minor func() int
	// reject words a fault in a request's attributes.
	reject  func(badAttribute) error
	schemas sync.Map // schemaKey to []field
}

// badAttribute is a fault in one attribute of a request.
type badAttribute struct {
	kind         badAttributeKind
	name         string
	value, cause string
}

type badAttributeKind int

const (
	attributeUnknown badAttributeKind = iota
	attributeNotInPost
	attributeNotInPut
	attributeMissing
	attributeInvalid
)

// schemaKey names the fields that a type has at one minor version.
type schemaKey struct {
	resource reflect.Type
	minor    int
}

// fields returns the fields that a type has at the service's present version. The caller must not change them.
func (d *dialect) fields(t reflect.Type) []field {
	key := schemaKey{resource: t}
	if d.minor != nil {
		key.minor = d.minor()
	}
	cached, _ := d.schemas.Load(key)
	if fields, ok := cached.([]field); ok {
		return fields
	}

	fields := parseFields(t)
	if d.minor != nil {
		fields = where(fields, func(f field) bool { return f.number("since") <= key.minor })
	}
	d.schemas.Store(key, fields)
	return fields
}

func parseFields(t reflect.Type) []field {
	var fields []field
	for _, f := range reflect.VisibleFields(t) {
		name := f.Tag.Get("json")
		if name == "" {
			continue
		}
		tags := map[string]string{}
		for tag := range strings.SplitSeq(f.Tag.Get("sim"), ",") {
			key, value, _ := strings.Cut(tag, "=")
			tags[key] = value
		}
		fields = append(fields, field{name: name, index: f.Index, tags: tags})
	}
	return fields
}

func (d *dialect) field(t reflect.Type, name string) (field, bool) {
	fields := d.fields(t)
	i := slices.IndexFunc(fields, func(f field) bool { return f.name == name })
	if i < 0 {
		return field{}, false
	}
	return fields[i], true
}

// render turns a resource into what the API shows. A project_id is repeated as tenant_id.
func (d *dialect) render(resource any) object {
	value := reflect.Indirect(reflect.ValueOf(resource))
	shown := object{}
	for _, f := range d.fields(value.Type()) {
		switch v := value.FieldByIndex(f.index); {
		case f.is("hide"), f.is("omit") && v.IsZero():
		case f.is("null") && v.IsZero():
			shown[f.name] = nil
		default:
			shown[f.name] = d.renderValue(v)
		}
	}

	if project, ok := shown["project_id"]; ok {
		shown["tenant_id"] = project
	}
	return shown
}

func (d *dialect) renderValue(v reflect.Value) any {
	if t, ok := v.Interface().(time.Time); ok {
		return t.Format(d.timeFormat)
	}
	switch kind := v.Kind(); {
	case kind == reflect.Pointer && v.IsNil():
		return nil
	case kind == reflect.Pointer:
		return d.renderValue(v.Elem())
	case kind == reflect.Struct:
		return d.render(v.Interface())
	case kind == reflect.Map && v.IsNil():
		return object{}
	case kind == reflect.Slice:
		items := make([]any, v.Len())
		for i := range items {
			items[i] = d.renderValue(v.Index(i))
		}
		return items
	}
	return v.Interface()
}

// attributes are the members of a JSON object in a request.
type attributes map[string]json.RawMessage

func (a attributes) has(name string) bool { return a[name] != nil }

// given is has, but takes null for absent.
func (a attributes) given(name string) bool { return a.has(name) && string(a[name]) != "null" }

// attributesOf makes a request's attributes, so that the set-up methods pass through the API's own checks.
// Empty strings are left out.
func attributesOf(values object) attributes {
	attrs := attributes{}
	for name, value := range values {
		if value != "" {
			attrs[name] = must(json.Marshal(value))
		}
	}
	return attrs
}

// unwrap decodes the member key of a request's body.
func unwrap[T any](r *call, key string) (T, bool) {
	var envelope attributes
	var value T
	if err := json.Unmarshal(r.body, &envelope); err != nil || !envelope.given(key) {
		return value, false
	}
	err := json.Unmarshal(envelope[key], &value)
	return value, err == nil
}

// fill sets the fields of a new resource. One that is sent as null keeps its default.
func (d *dialect) fill(resource any, attrs attributes) error {
	for _, f := range d.fields(reflect.TypeOf(resource).Elem()) {
		if f.is("need") && !attrs.given(f.name) {
			return d.reject(badAttribute{kind: attributeMissing, name: f.name})
		}
	}
	return d.assign(resource, attrs, "post")
}

// amend sets the fields of a copy of a resource. One that is sent as null is cleared.
func (d *dialect) amend(resource any, attrs attributes) error {
	return d.assign(resource, attrs, "put")
}

func (d *dialect) assign(resource any, attrs attributes, verb string) error {
	value := reflect.ValueOf(resource).Elem()
	for _, name := range slices.Sorted(maps.Keys(attrs)) {
		f, ok := d.field(value.Type(), strings.Replace(name, "tenant_id", "project_id", 1))
		switch {
		case !ok:
			return d.reject(badAttribute{kind: attributeUnknown, name: name})
		case !f.is(verb) && verb == "post":
			return d.reject(badAttribute{kind: attributeNotInPost, name: name})
		case !f.is(verb):
			return d.reject(badAttribute{kind: attributeNotInPut, name: name})
		case verb == "post" && !attrs.given(name):
			continue
		}
		cause := f.set(value.FieldByIndex(f.index), attrs[name])
		if cause != "" {
			return d.reject(badAttribute{
				kind:  attributeInvalid,
				name:  name,
				value: strings.Trim(string(attrs[name]), `"`),
				cause: cause,
			})
		}
	}
	return nil
}

// set stores raw in v, or says why it does not fit.
func (f field) set(v reflect.Value, raw json.RawMessage) string {
	v.SetZero()
	if string(raw) == "null" {
		return ""
	}

	text := string(raw)
	if v.Kind() == reflect.Int || v.Kind() == reflect.Bool {
		text = strings.Trim(text, `"`) // the services convert "80" and "true"
	}
	if json.Unmarshal([]byte(text), v.Addr().Interface()) != nil {
		return "Wrong type"
	}

	v = reflect.Indirect(v)
	switch {
	case v.Kind() == reflect.String:
		return f.checkString(v.String())
	case v.Kind() == reflect.Int && f.is("min") && int(v.Int()) < f.number("min"):
		return "Value should be greater or equal to " + f.tags["min"]
	case v.Kind() == reflect.Int && f.is("max") && int(v.Int()) > f.number("max"):
		return "Value should be lower or equal to " + f.tags["max"]
	}
	return ""
}

func (f field) checkString(s string) string {
	longest := max(f.number("max"), 255)
	switch choices := strings.Split(f.tags["in"], "|"); {
	case utf8.RuneCountInString(s) > longest:
		return fmt.Sprintf("Value should have a maximum character requirement of %d", longest)
	case f.is("uuid") && !isUUID(s):
		return "Value should be UUID format"
	case f.is("in") && !slices.Contains(choices, s):
		return "Value should be one of: " + strings.Join(choices, ", ")
	}
	return ""
}
