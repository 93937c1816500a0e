package spec

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"cleat/internal/config"
)

// Parse reads a spec, fills in its defaults and checks it. The error holds every fault.
func Parse(text []byte) (*Cluster, error) {
	c, err := AsWritten(text)
	if err != nil {
		return nil, err
	}
	c.fillDefaults()
	if problems := append(checkNumbers(text), c.problems()...); len(problems) > 0 {
		return nil, problems
	}
	return c, nil
}

var wholeNumber = regexp.MustCompile(`^-?(0|[1-9]\d*)$`)

// checkNumbers finds what the decoder would take for another number: 2.5 for 2, 010 for 8, and nothing for 0.
func checkNumbers(text []byte) (p Problems) {
	var written struct {
		Groups []struct {
			Name       string
			Count      string
			RootVolume struct {
				SizeGB string `yaml:"sizeGB"`
			} `yaml:"rootVolume"`
		}
	}
	_ = yaml.Unmarshal(text, &written) // it has been decoded once
	for _, g := range written.Groups {
		if !wholeNumber.MatchString(g.Count) {
			p.Addf("group %q: count is %q: write a whole number, or 0 for no servers", g.Name, g.Count)
		}
		if size := g.RootVolume.SizeGB; size != "" && !wholeNumber.MatchString(size) {
			p.Addf("group %q: rootVolume.sizeGB is %q: write a whole number", g.Name, size)
		}
	}
	return p
}

// AsWritten reads a spec, and neither fills in its defaults nor checks its values.
func AsWritten(text []byte) (*Cluster, error) {
	if err := checkHeader(text); err != nil {
		return nil, err
	}
	var c Cluster
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&c); err != nil {
		return nil, reword(err)
	}
	for {
		var rest yaml.Node
		if err := decoder.Decode(&rest); errors.Is(err, io.EOF) {
			break
		} else if err != nil || rest.Content[0].Tag != "!!null" {
			return nil, errors.New("there is more than one YAML document: a spec is one, with its groups under \"groups\"")
		}
	}
	return &c, nil
}

// checkHeader comes first, because the fields of another format would only give a list of unknown ones.
func checkHeader(text []byte) error {
	var header struct {
		APIVersion string `yaml:"apiVersion"`
		Kind       string `yaml:"kind"`
	}
	switch err := yaml.Unmarshal(text, &header); {
	case err != nil:
		return reword(err)
	case strings.HasPrefix(header.APIVersion, "kops"):
		return errors.New("this is a spec of kops, which cleat does not read: pass your kops flags to \"cleat create cluster --dry-run\" to get one of cleat's")
	case header.APIVersion != APIVersion && strings.HasPrefix(header.APIVersion, "cleat/"):
		return fmt.Errorf("apiVersion is %q, but this cleat reads only %q: use a newer cleat", header.APIVersion, APIVersion)
	case header.APIVersion != APIVersion || header.Kind != Kind:
		return fmt.Errorf("a spec starts with \"apiVersion: %s\" and \"kind: %s\", but this has %q and %q", APIVersion, Kind, header.APIVersion, header.Kind)
	}
	return nil
}

var (
	unknownField = regexp.MustCompile(`(?s)^(line \d+): field (.*) not found in type spec\.(\w+)$`)
	wrongType    = regexp.MustCompile(`(?s)^(line \d+): cannot unmarshal .* into (\S+)$`)
)

// reword replaces the decoder's talk of Go types.
func reword(err error) error {
	failure, ok := errors.AsType[*yaml.TypeError](err)
	if !ok {
		return err
	}
	var problems Problems
	for _, line := range failure.Errors {
		if m := unknownField.FindStringSubmatch(line); m != nil {
			known := fieldsOf(reflect.TypeFor[Cluster](), m[3])
			line = fmt.Sprintf("%s: unknown field %q; the fields here are %s", m[1], m[2], strings.Join(known, ", "))
			if near := config.Nearest(m[2], known); near != "" {
				line = fmt.Sprintf("%s: unknown field %q; did you mean %q?", m[1], m[2], near)
			}
		} else if m := wrongType.FindStringSubmatch(line); m != nil {
			line = m[1] + ": the value must be " + shapeOf(m[2])
		}
		problems = append(problems, line)
	}
	return problems
}

func shapeOf(goType string) string {
	switch {
	case strings.HasPrefix(goType, "[]"):
		return "a list, like [a, b]"
	case goType == "int":
		return "a whole number"
	case goType == "bool":
		return "true or false"
	case goType == "string", goType == "spec.Role", goType == "spec.Exposure":
		return "text"
	default:
		return "a block of \"name: value\" lines"
	}
}

// fieldsOf finds a struct by its name below t, and returns the YAML names of its fields.
func fieldsOf(t reflect.Type, name string) []string {
	if t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	var names []string
	for field := range t.Fields() {
		if t.Name() == name {
			tag, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
			names = append(names, tag)
		} else if below := fieldsOf(field.Type, name); below != nil {
			return below
		}
	}
	return names
}

// YAML writes the spec, leaving out what is empty.
func (c *Cluster) YAML() ([]byte, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(c), encoder.Close()); err != nil {
		return nil, fmt.Errorf("write the spec: %w", err)
	}
	return text.Bytes(), nil
}
