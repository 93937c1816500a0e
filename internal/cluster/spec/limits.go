package spec

import (
	"go.yaml.in/yaml/v3"

	"cleat/internal/config"
	"cleat/internal/fault"
)

// The limits of a spec, beside those of config.CheckYAML.
const (
	maxSize = config.MaxFileSize
	// maxItems is for one list.
	maxItems   = 1000
	maxServers = 10_000
)

// parseWithinLimits returns the first document of a text that is cheap to decode and to check.
func parseWithinLimits(text []byte) (*yaml.Node, error) {
	if len(text) > maxSize {
		return nil, fault.Errorf("the spec is larger than %d MiB", maxSize>>20).
			WithFix("let the servers fetch large files from a mirror")
	}
	if err := config.CheckYAML("the spec", string(text)); err != nil {
		return nil, err
	}

	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return nil, reword(err)
	}
	_, err := measure(&document)
	return &document, err
}

// measure returns the length of all text below a node, counting what each alias stands for. config.CheckYAML has
// bounded the number of nodes that this visits.
func measure(node *yaml.Node) (size int, err error) {
	line := node.Line
	if node.Alias != nil {
		node = node.Alias
	}
	if node.Kind == yaml.SequenceNode && len(node.Content) > maxItems {
		return 0, fault.Errorf("line %d starts a list of %d items, where at most %d are read",
			line, len(node.Content), maxItems).WithFix("remove some")
	}

	size = len(node.Value)
	for _, child := range node.Content {
		below, err := measure(child)
		if err != nil {
			return 0, err
		}
		size += below
		if size > maxSize {
			return 0, fault.Errorf("line %d takes the spec past %d MiB, counting what each alias stands for",
				child.Line, maxSize>>20).WithFix("repeat less")
		}
	}
	return size, nil
}
