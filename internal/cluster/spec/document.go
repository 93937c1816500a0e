package spec

import (
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// Document is a block of YAML whose fields another program defines, such as a chart's values. It holds a JSON object
// with sorted keys, so that equal blocks are equal strings. An empty block is "".
type Document string

// UnmarshalYAML takes a mapping.
func (d *Document) UnmarshalYAML(node *yaml.Node) error {
	// The message has the decoder's own form, which reword puts into the user's terms.
	notABlock := &yaml.TypeError{Errors: []string{fmt.Sprintf("line %d: cannot unmarshal this into block", node.Line)}}
	if node.Kind != yaml.MappingNode {
		return notABlock
	}

	keepDatesAsText(node)
	var fields any
	if err := node.Decode(&fields); err != nil {
		return err
	}
	text, err := json.Marshal(fields)
	if err != nil { // a key is not text, or a number is not finite
		return notABlock
	}
	if string(text) != "{}" {
		*d = Document(text)
	}
	return nil
}

// keepDatesAsText keeps the decoder from turning 2026-01-01 into a time, which JSON would spell otherwise.
func keepDatesAsText(node *yaml.Node) {
	if node.ShortTag() == "!!timestamp" {
		node.Tag = "!!str"
	}
	for _, child := range node.Content {
		keepDatesAsText(child)
	}
}

// MarshalYAML gives the block again.
func (d Document) MarshalYAML() (fields any, err error) {
	err = yaml.Unmarshal(d.JSON(), &fields)
	return fields, err
}

// MarshalJSON gives the object itself, and not a string that holds it.
func (d Document) MarshalJSON() ([]byte, error) { return d.JSON(), nil }

// JSON returns the block as an object, even if it is empty.
func (d Document) JSON() []byte {
	if d == "" {
		return []byte("{}")
	}
	return []byte(d)
}

// Has reports whether the block has a field at its top level.
func (d Document) Has(field string) bool {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(d.JSON(), &fields) // UnmarshalYAML has made it an object
	_, found := fields[field]
	return found
}
