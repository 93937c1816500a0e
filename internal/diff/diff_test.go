package diff

import (
	"slices"
	"testing"
)

func TestOnlyWhatDiffersIsListed(t *testing.T) {
	var fields Fields
	fields.Add("tags", Set([]string{"b", "a"}), Set([]string{"a", "b"}))
	fields.Add("delay", 5, 10)
	fields.Add("name", "", "web")
	fields.AddHidden("proxy")

	want := []string{"delay: 5 → 10", "name: (none) → web", "proxy: changed (not shown)"}
	if got := fields.Lines(); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestALongListOfLinesEndsWithACount(t *testing.T) {
	var fields Fields
	for i := range maxLines + 3 {
		fields.Add("weight", i, i+1)
	}
	if lines := fields.Lines(); len(lines) != maxLines+1 || lines[maxLines] != "and 3 more, which -o json lists" {
		t.Errorf("got %q", lines)
	}
}
