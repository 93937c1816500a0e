package spec

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"cleat/internal/config"
	"cleat/internal/fault"
)

// Parse reads a spec, fills in its defaults and checks it. The error holds every fault.
func Parse(text []byte) (*Cluster, error) { return parse(text, checkNumbers, checkBlankRestrictions) }

// ParseStored is Parse for a spec that has been saved. It leaves out the checks that only catch a slip in an edit.
func ParseStored(text []byte) (*Cluster, error) { return parse(text, checkNumbers) }

func parse(text []byte, checks ...func(*yaml.Node) Problems) (*Cluster, error) {
	c, document, err := decode(text)
	if err != nil {
		return nil, err
	}
	c.fillDefaults()

	var problems Problems
	for _, check := range checks {
		problems = append(problems, check(document)...)
	}
	problems = append(problems, c.problems()...)
	if len(problems) > 0 {
		return nil, problems.shortened()
	}
	return c, nil
}

var wholeNumber = regexp.MustCompile(`^-?(0|[1-9]\d*)$`)

// checkNumbers finds what the decoder would take for another number: 2.5 for 2, 010 for 8, and nothing for 0.
func checkNumbers(document *yaml.Node) (p Problems) {
	var written struct {
		Groups []struct {
			Name       string
			Count      string
			RootVolume struct {
				SizeGB string `yaml:"sizeGB"`
			} `yaml:"rootVolume"`
		}
	}
	_ = document.Decode(&written) // it has been decoded once
	for _, g := range written.Groups {
		if !wholeNumber.MatchString(g.Count) {
			p.Add(fault.Errorf("group %q: count is %q", g.Name, g.Count).WithSetting(GroupField(g.Name, "count")).
				WithFix("write a whole number, or 0 for no servers"))
		}
		if size := g.RootVolume.SizeGB; size != "" && !wholeNumber.MatchString(size) {
			p.Add(fault.Errorf("group %q: rootVolume.sizeGB is %q", g.Name, size).
				WithSetting(GroupField(g.Name, "rootVolume.sizeGB")).WithFix("write a whole number"))
		}
	}
	return p
}

// checkBlankRestrictions finds a restriction without a value, as when its last item is commented out. The decoder
// takes it for absent, and the default admits more.
func checkBlankRestrictions(document *yaml.Node) (p Problems) {
	var written struct {
		API struct {
			Access       yaml.Node
			LoadBalancer yaml.Node `yaml:"loadBalancer"`
		}
		SSH       struct{ Access yaml.Node }
		APIServer struct {
			AuditPolicy yaml.Node `yaml:"auditPolicy"`
		} `yaml:"apiServer"`
	}
	_ = document.Decode(&written) // it has been decoded once
	check := func(name string, value yaml.Node, fix string) {
		isBlank := value.ShortTag() == "!!null" || value.Value == ""
		if value.Kind == yaml.ScalarNode && isBlank {
			p.Add(fault.Errorf("line %d: %s has no value", value.Line, name).WithSetting(name).WithFix("%s", fix))
		}
	}
	check("api.access", written.API.Access, "list the ranges to admit, or remove the line to admit everyone")
	check("api.loadBalancer", written.API.LoadBalancer, "give one, or remove the line for a public address")
	check("apiServer.auditPolicy", written.APIServer.AuditPolicy, "give the policy, or remove the line for no audit log")
	check("ssh.access", written.SSH.Access, "list the ranges to admit, or write [] for nobody")
	return p
}

// AsWritten reads a spec, and neither fills in its defaults nor checks its values.
func AsWritten(text []byte) (*Cluster, error) {
	c, _, err := decode(text)
	return c, err
}

func decode(text []byte) (*Cluster, *yaml.Node, error) {
	document, err := parseWithinLimits(text)
	if err != nil {
		return nil, nil, err
	}
	if err := checkHeader(document); err != nil {
		return nil, nil, err
	}

	// Only a decoder of text reports unknown fields.
	var c Cluster
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&c); err != nil {
		return nil, nil, reword(err)
	}
	for {
		var rest yaml.Node
		err := decoder.Decode(&rest)
		if errors.Is(err, io.EOF) {
			return &c, document, nil
		}
		if err != nil || rest.Content[0].Tag != "!!null" {
			return nil, nil, fault.Errorf("there is more than one YAML document").
				WithFix(`write one, with its groups under "groups"`)
		}
	}
}

// checkHeader checks apiVersion and kind. It runs before the rest is decoded, since a file of another format would
// only give a list of unknown fields.
func checkHeader(document *yaml.Node) error {
	var header struct {
		APIVersion string `yaml:"apiVersion"`
		Kind       string `yaml:"kind"`
	}
	if err := document.Decode(&header); err != nil {
		return reword(err)
	}

	switch {
	case strings.HasPrefix(header.APIVersion, "kops"):
		return fault.Errorf("this is a spec of kops, which cleat does not read").
			WithFix(`pass your kops flags to "cleat create cluster --dry-run" to get one of cleat's`)
	case header.APIVersion != APIVersion && strings.HasPrefix(header.APIVersion, "cleat/"):
		return fault.Errorf("apiVersion is %.40q, but this cleat reads only %q", header.APIVersion, APIVersion).
			WithFix("use a newer cleat")
	case header.APIVersion != APIVersion || header.Kind != Kind:
		return fmt.Errorf(`a spec starts with "apiVersion: %s" and "kind: %s", but this has %.40q and %.40q`,
			APIVersion, Kind, header.APIVersion, header.Kind)
	}
	return nil
}

// The YAML library gives its findings only as text, which these patterns take apart.
var (
	unknownField = regexp.MustCompile(`(?s)^(line \d+): field (.*) not found in type spec\.(\w+)$`)
	wrongType    = regexp.MustCompile(`(?s)^(line \d+): cannot unmarshal .* into (\S+)$`)
	lineNumber   = regexp.MustCompile(`^line \d+`)
	// fieldName tells a misspelt field from a line of a file or a URL that has slipped out of its value.
	fieldName = regexp.MustCompile(`^[A-Za-z][A-Za-z_-]{0,29}\d?$`)
)

// reword replaces the decoder's words, which speak of Go types and may quote a secret.
func reword(err error) error {
	failure, ok := errors.AsType[*yaml.TypeError](err)
	if !ok {
		return fault.Errorf("a value does not fit its tag (!!), a key is not text, a merge (<<) is not of a block, " +
			"or aliases are used too often").WithFix("write the values out")
	}

	var problems Problems
	for _, line := range failure.Errors[:min(len(failure.Errors), maxProblems+1)] {
		problems.Add(rewordLine(line))
	}
	return problems
}

func rewordLine(line string) error {
	if m := wrongType.FindStringSubmatch(line); m != nil {
		return fmt.Errorf("%s: the value must be %s", m[1], shapeOf(m[2]))
	}
	m := unknownField.FindStringSubmatch(line)
	if m == nil {
		return fault.Errorf("%s: a field is given twice", lineNumber.FindString(line)).WithFix("remove one")
	}

	where, name, known := m[1], m[2], fieldsOf(reflect.TypeFor[Cluster](), m[3])
	fieldsHere := "the fields here are " + strings.Join(known, ", ")
	if !fieldName.MatchString(name) {
		return fault.Errorf("%s: unknown field", where).
			WithFix("check the indentation and the space after the colon; %s", fieldsHere)
	}

	unknown := fault.Errorf("%s: unknown field %q", where, name).WithSetting(name)
	if near := config.Nearest(name, known); near != "" {
		return unknown.WithFix("did you mean %q?", near)
	}
	return unknown.WithFix("%s", fieldsHere)
}

func shapeOf(goType string) string {
	switch {
	case strings.HasPrefix(goType, "[]"):
		return "a list, like [a, b]"
	case goType == "int":
		return "a whole number"
	case goType == "bool":
		return "true or false"
	case slices.Contains([]string{"string", "spec.Role", "spec.Exposure", "spec.Networking", "spec.Store"}, goType):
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
	encodeErr := encoder.Encode(c)
	closeErr := encoder.Close()
	if err := errors.Join(encodeErr, closeErr); err != nil {
		return nil, fmt.Errorf("write the spec: %w", err)
	}
	return text.Bytes(), nil
}
