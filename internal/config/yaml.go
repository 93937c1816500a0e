package config

import (
	"errors"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// yamlField is a YAML value with the place of its key. Files are read as nodes, so that lines
// are known and a password such as 007 or 1e3 stays as it was written.
type yamlField struct {
	node *yaml.Node
	at   Origin
}

// yamlPadding matches the start of a line up to its value, where a no-break space can only mean a plain one.
var yamlPadding = regexp.MustCompile(`(?m)^[\pZ\p{Cf}]*(?:-\pZ+)?(?:[\w.-]+:(?:\pZ+|$))?`)

func parseYAML(path, text string) (yamlField, error) {
	if err := checkDensity(path, text); err != nil {
		return yamlField{}, err
	}
	text = yamlPadding.ReplaceAllStringFunc(text, plainBlanks)
	root, err := firstDocument(text)
	if err != nil {
		return yamlField{}, yamlError(path, text, err)
	}

	walk := &yamlWalk{path: path}
	if err := walk.visit(root, 0); err != nil {
		return yamlField{}, err
	}
	return yamlField{node: root, at: Origin{File: path}}, nil
}

func firstDocument(text string) (*yaml.Node, error) {
	var document yaml.Node
	err := yaml.NewDecoder(strings.NewReader(text)).Decode(&document)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if len(document.Content) == 0 {
		return new(yaml.Node), nil
	}
	return document.Content[0], nil
}

func followAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// isUnquoted reports whether a node is written without quotes, and is no block.
func isUnquoted(node *yaml.Node) bool { return node.Style == 0 }

func (f yamlField) empty() bool { return f.node == nil || f.node.ShortTag() == "!!null" }

// fields gives the members of a mapping, with aliases and "<<" resolved. A repeated key's last value wins.
func (f yamlField) fields() (map[string]yamlField, error) {
	fields := map[string]yamlField{}
	if f.empty() {
		return fields, nil
	}
	if f.node.Kind != yaml.MappingNode {
		return nil, f.at.errorf("must hold indented lines of the form name: value, with a space after the colon")
	}
	f.merge(fields, f.node, map[*yaml.Node]bool{})
	return fields, nil
}

// merge adds the members of a mapping to fields, and then those of the mappings that it names with "<<". It never
// replaces a field, so it visits them in the order of precedence: a mapping's keys from last to first.
func (f yamlField) merge(fields map[string]yamlField, node *yaml.Node, seen map[*yaml.Node]bool) {
	node = followAlias(node)
	if seen[node] {
		return
	}
	seen[node] = true

	bases := node.Content // "<<" may name a list of mappings
	if node.Kind == yaml.MappingNode {
		bases = nil
		for i := len(node.Content) - 2; i >= 0; i -= 2 {
			name, content := node.Content[i], node.Content[i+1]
			if name.ShortTag() == "!!merge" {
				bases = append(bases, content)
			} else if _, ok := fields[name.Value]; !ok {
				at := Origin{File: f.at.File, Line: name.Line, Key: name.Value}
				fields[name.Value] = yamlField{node: followAlias(content), at: at}
			}
		}
	}
	for _, base := range bases {
		f.merge(fields, base, seen)
	}
}

// scalar returns the field as text. It refuses a tag such as !word, which is how an unquoted password may start.
func (f yamlField) scalar() (value, error) {
	switch {
	case f.empty():
		return value{at: f.at}, nil
	case f.node.Kind != yaml.ScalarNode, !strings.HasPrefix(f.node.ShortTag(), "!!"):
		return value{}, f.at.errorf("must be one piece of text").WithFix("put it in single quotes")
	}
	return value{text: f.node.Value, at: f.at}, nil
}
