// Package diff holds the old and the new values of what a plan or an edit changes, for tables and for JSON.
package diff

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// maxLines is how many fields of one change a table shows.
const maxLines = 20

// Field is one value that changes. An empty value stands for none.
type Field struct {
	Name string `json:"field"`
	Old  string `json:"old"`
	New  string `json:"new"`
	// Hidden is set if the values are left out, because they may be secret or are known only by a hash.
	Hidden bool `json:"hidden,omitempty"`
}

func (f Field) String() string {
	if f.Hidden {
		return f.Name + ": changed (not shown)"
	}
	return f.Name + ": " + cmp.Or(f.Old, "(none)") + " → " + cmp.Or(f.New, "(none)")
}

// Fields are the values that one change touches.
type Fields []Field

// Of returns a single field, or none if its values read the same.
func Of[T any](name string, before, after T) Fields {
	var fields Fields
	fields.Add(name, before, after)
	return fields
}

// Add adds a field unless its values read the same. They are formatted as by fmt.Sprint.
func (f *Fields) Add(name string, before, after any) {
	if field := (Field{Name: name, Old: fmt.Sprint(before), New: fmt.Sprint(after)}); field.Old != field.New {
		*f = append(*f, field)
	}
}

// AddHidden adds a field whose values must not be shown.
func (f *Fields) AddHidden(name string) { *f = append(*f, Field{Name: name, Hidden: true}) }

// Lines returns a line for each of the first fields, and one that counts the rest.
func (f Fields) Lines() []string {
	var lines []string
	for _, field := range f[:min(len(f), maxLines)] {
		lines = append(lines, field.String())
	}
	if len(f) > maxLines {
		lines = append(lines, fmt.Sprintf("and %d more, which -o json lists", len(f)-maxLines))
	}
	return lines
}

// Set returns the value of a field that is a list in which the order has no meaning.
func Set[T any](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprint(item)
	}
	slices.Sort(texts)
	return strings.Join(texts, ", ")
}
