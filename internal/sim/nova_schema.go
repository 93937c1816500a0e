package sim

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
)

// invalidField is a refusal by Nova's schema. Like Nova, it repeats the value, user-data and all.
func invalidField(name, value, cause string) error {
	return refuse(http.StatusBadRequest, "Invalid input for field/attribute %s. Value: %s. %s", name, value, cause)
}

// novaSchema is what one object in a request may hold.
type novaSchema struct {
	name     string
	required []string
	// since has the microversion that brought each property, and until the last one that knows it.
	since, until map[string]int
}

// read checks raw against the schema, and decodes it into value.
func (s novaSchema) read(r *call, raw json.RawMessage, value any) error {
	var attrs attributes
	if json.Unmarshal(raw, &attrs) != nil || attrs == nil {
		return invalidField(s.name, string(raw), "It is not of type 'object'")
	}

	for _, name := range s.required {
		if !attrs.has(name) {
			return invalidField(s.name, string(raw), "'"+name+"' is a required property")
		}
	}

	for _, name := range slices.Sorted(maps.Keys(attrs)) {
		since, known := s.since[name]
		until, ends := s.until[name]
		removed := ends && r.minor > until
		if !known || r.minor < since || removed {
			return invalidField(s.name, string(raw), "Additional properties are not allowed ('"+name+"' was unexpected)")
		}
	}

	if json.Unmarshal(raw, value) != nil {
		return invalidField(s.name, string(raw), "A property is of the wrong type")
	}
	return nil
}

// readBody is read for the member of a request's body that has the schema's name.
func (s novaSchema) readBody(r *call, value any) error {
	raw, ok := unwrap[json.RawMessage](r, s.name)
	if !ok {
		return refuse(http.StatusBadRequest, "'%s' is a required property", s.name)
	}
	return s.read(r, raw, value)
}

func checkLength(name, value string, shortest, longest int) error {
	switch length := len([]rune(value)); {
	case length < shortest:
		return invalidField(name, value, "'"+value+"' is too short")
	case length > longest:
		return invalidField(name, value, "'"+value+"' is too long")
	}
	return nil
}
