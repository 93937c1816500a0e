package config

import (
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The limits of a YAML file. An alias counts as all that it stands for.
const (
	maxYAMLValues = 100_000
	maxYAMLDepth  = 50
	// maxYAMLKeys is for one mapping. The library compares each of its keys with every other.
	maxYAMLKeys = 1000
)

// oddSeparator matches a no-break or zero-width space where YAML needs a plain one.
var oddSeparator = regexp.MustCompile(`^(?:-|[\w./-]+:)?[\x{a0}\x{2000}-\x{200d}\x{202f}\x{3000}]`)

func oddSeparatorError(path string, line int) error {
	const problem = "has a no-break space, or another invisible character, where YAML needs a plain space"
	return Origin{File: path, Line: line}.errorf(problem).WithFix("retype the line")
}

// CheckYAML refuses text that is not safe to decode into structs: a syntax error, a repeated key, an invisible
// character in place of a space, or more than the limits allow. Its errors give the line, and quote no value.
func CheckYAML(name, text string) error {
	if err := checkDensity(name, text); err != nil {
		return err
	}

	walk := &yamlWalk{path: name}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return yamlError(name, text, err)
		}
		if err := walk.visit(&document, 0); err != nil {
			return err
		}
		if err := checkTypingMistakes(name, &document); err != nil {
			return err
		}
	}
}

// checkDensity refuses a text that may have too many values, before the parser builds them all at some 200 bytes
// each. It counts every mark that can start a value, even inside quotes.
func checkDensity(name, text string) error {
	count := func(mark string) int { return strings.Count(text, mark) }
	lines := max(count("\n"), count("\r"))
	if lines+count(",")+count("[")+count("{")+count("- ")+count("? ") <= maxYAMLValues {
		return nil
	}
	return Origin{File: name}.errorf("has more than %d lines, commas, brackets and list marks", maxYAMLValues).
		WithFix("check that this is the right file")
}

// yamlWalk visits a file's values as a decoder would, and stops at the first limit.
type yamlWalk struct {
	path   string
	values int
}

func (w *yamlWalk) visit(node *yaml.Node, depth int) error {
	at := Origin{File: w.path, Line: node.Line}
	node = followAlias(node)
	w.values++
	switch {
	case w.values > maxYAMLValues:
		return at.errorf("takes the file past %d keys and values, counting what each alias stands for", maxYAMLValues).
			WithFix("check that this is the right file")
	case depth > maxYAMLDepth:
		return at.errorf("is nested more than %d levels deep, or in itself through an alias", maxYAMLDepth).
			WithFix("check the indentation and the anchors")
	case node.Kind == yaml.MappingNode && len(node.Content) > 2*maxYAMLKeys:
		return at.errorf("starts a block of %d keys, where at most %d are read", len(node.Content)/2, maxYAMLKeys).
			WithFix("remove some")
	}

	for _, child := range node.Content {
		if err := w.visit(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// checkTypingMistakes finds what parses, but not as its writer meant: an invisible character in place of a space, and
// a repeated key. It follows no alias, and so reads each value once.
func checkTypingMistakes(path string, node *yaml.Node) error {
	unquoted := node.Kind == yaml.ScalarNode && isUnquoted(node)
	if unquoted && oddSeparator.MatchString(node.Value) {
		return oddSeparatorError(path, node.Line)
	}
	for _, child := range node.Content {
		if err := checkTypingMistakes(path, child); err != nil {
			return err
		}
	}
	if node.Kind != yaml.MappingNode {
		return nil
	}

	lineOf := map[string]int{}
	for i := 0; i < len(node.Content); i += 2 {
		name := node.Content[i]
		if first, repeated := lineOf[name.Value]; repeated {
			at := Origin{File: path, Line: name.Line}
			return at.errorf("repeats the key %s of line %d", describeKey(name.Value), first).
				WithFix("remove one of them")
		}
		lineOf[name.Value] = name.Line
	}
	return nil
}

func describeKey(name string) string {
	const longest = 64
	if len(name) > longest {
		name = name[:longest] + "…"
	}
	return strconv.Quote(name)
}
