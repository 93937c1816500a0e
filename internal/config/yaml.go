package config

import (
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// yamlField is a YAML value with the place of its key. Files are read as nodes, so that lines
// are known and a password such as 007 or 1e3 stays as it was written.
type yamlField struct {
	node *yaml.Node
	at   Origin
}

var (
	yamlPadding   = regexp.MustCompile(`(?m)^[\pZ\p{Cf}]*(?:-\pZ+)?(?:[\w.-]+:(?:\pZ+|$))?`)
	yamlErrorLine = regexp.MustCompile(`^yaml: line (\d+): `)
	yamlAnchor    = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
)

// plainBlanks turns no-break spaces into spaces, and drops zero-width ones.
func plainBlanks(text string) string {
	return strings.Map(func(c rune) rune {
		switch {
		case c < 0x80 || !isBlank(c):
			return c
		case strings.TrimSpace(string(c)) == "":
			return ' '
		}
		return -1
	}, text)
}

func parseYAML(path, text string) (yamlField, error) {
	text = yamlPadding.ReplaceAllStringFunc(text, plainBlanks)
	root, err := firstDocument(text)
	if err != nil {
		return yamlField{}, yamlError(path, text, err)
	}
	return yamlField{root, Origin{File: path}}, nil
}

func firstDocument(text string) (*yaml.Node, error) {
	var document yaml.Node
	err := yaml.NewDecoder(strings.NewReader(text)).Decode(&document)
	if errors.Is(err, io.EOF) || err == nil && len(document.Content) == 0 {
		return new(yaml.Node), nil
	}
	if err != nil {
		return nil, err
	}
	return document.Content[0], nil
}

// yamlError words a syntax error afresh, since the library's text may quote a secret.
func yamlError(path, text string, err error) error {
	lines := strings.Split(text, "\n")
	at := Origin{File: path, Line: faultyLine(lines, err)}
	line := lines[at.Line-1]
	at.Key = keyOnLine(line)
	switch {
	case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
		return at.errorf("is indented with a tab; YAML needs spaces")
	case strings.HasPrefix(line, "```"):
		return at.errorf("is a Markdown fence, not YAML; remove the line")
	case yamlAnchor.MatchString(err.Error()):
		return at.errorf("refers to an anchor that is not defined; if the * is part of the value, put the value in single quotes")
	}
	return at.errorf("is not valid YAML; check the indentation, and put a value that holds punctuation in single quotes")
}

// faultyLine finds the line after the longest beginning that parses. The library often names
// the line on which the enclosing block starts, or none.
func faultyLine(lines []string, err error) int {
	const maxLines = 1000 // the search is quadratic
	if len(lines) > maxLines {
		line := 1
		if m := yamlErrorLine.FindStringSubmatch(err.Error()); m != nil {
			line, _ = strconv.Atoi(m[1])
		}
		return min(max(line, 1), len(lines))
	}
	for n := len(lines) - 1; n > 0; n-- {
		if _, err := firstDocument(strings.Join(lines[:n], "\n")); err == nil {
			return n + 1
		}
	}
	return 1
}

func followAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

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

// merge adds what fields lacks, so it visits the strongest source first.
func (f yamlField) merge(fields map[string]yamlField, node *yaml.Node, seen map[*yaml.Node]bool) {
	node = followAlias(node)
	if seen[node] {
		return
	}
	seen[node] = true
	bases := node.Content
	if node.Kind == yaml.MappingNode {
		bases = nil
		for i := len(node.Content) - 2; i >= 0; i -= 2 {
			name, content := node.Content[i], node.Content[i+1]
			if name.ShortTag() == "!!merge" {
				bases = append(bases, content)
			} else if _, ok := fields[name.Value]; !ok {
				fields[name.Value] = yamlField{followAlias(content), Origin{f.at.File, name.Line, name.Value}}
			}
		}
	}
	for _, base := range bases {
		f.merge(fields, base, seen)
	}
}

func (f yamlField) scalar() (value, error) {
	switch {
	case f.empty():
		return value{at: f.at}, nil
	case f.node.Kind != yaml.ScalarNode, !strings.HasPrefix(f.node.ShortTag(), "!!"):
		return value{}, f.at.errorf("must be one piece of text; put it in single quotes")
	}
	return value{text: f.node.Value, at: f.at}, nil
}
