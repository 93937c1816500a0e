package kube

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

// keyIndex returns the position of a key in a mapping's content, or -1. mapping may be nil, or of another kind.
func keyIndex(mapping *yaml.Node, key string) int {
	if mapping == nil || mapping.Kind != yaml.MappingNode {
		return -1
	}
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return i
		}
	}
	return -1
}

// valueOf returns the value below a key, or nil.
func valueOf(mapping *yaml.Node, key string) *yaml.Node {
	i := keyIndex(mapping, key)
	if i < 0 {
		return nil
	}
	return mapping.Content[i+1]
}

// textOf returns the text below a key, or "".
func textOf(mapping *yaml.Node, key string) string {
	value := valueOf(mapping, key)
	switch {
	case isNull(value):
		return ""
	case value.Alias != nil:
		return value.Alias.Value
	}
	return value.Value
}

func isNull(node *yaml.Node) bool { return node == nil || node.ShortTag() == "!!null" }

// ensureField returns the value below a key. It adds one that is missing, and empties one of another kind.
func ensureField(mapping *yaml.Node, key string, kind yaml.Kind) *yaml.Node {
	value := valueOf(mapping, key)
	if value == nil {
		value = &yaml.Node{Kind: kind}
		mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, value)
	} else if value.Kind != kind {
		*value = yaml.Node{Kind: kind}
	}
	return value
}

// setText encodes the text as a value, which quotes a name such as "no" that kubectl would read as a boolean.
func setText(mapping *yaml.Node, key, text string) {
	var encoded yaml.Node
	_ = encoded.Encode(text) // every string can be encoded
	value := ensureField(mapping, key, yaml.ScalarNode)
	value.Tag, value.Style, value.Value = encoded.Tag, encoded.Style, encoded.Value
}

func removeKeys(mapping *yaml.Node, keys ...string) {
	for _, key := range keys {
		if i := keyIndex(mapping, key); i >= 0 {
			mapping.Content = slices.Delete(mapping.Content, i, i+2)
		}
	}
}
