package clip

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestEndKeepsTheWholeCharactersThatFit(t *testing.T) {
	for _, test := range []struct {
		text  string
		limit int
		want  string
	}{
		{text: "abc", limit: 3, want: "abc"},
		{text: "abc", limit: 2, want: "ab"},
		{text: "abc", limit: -1, want: ""},
		{text: "a€b", limit: 3, want: "a"},
		{text: "a€b", limit: 4, want: "a€"},
	} {
		if got := End(test.text, test.limit); got != test.want {
			t.Errorf("End(%q, %d) = %q, want %q", test.text, test.limit, got, test.want)
		}
	}
}

func TestQuoteShortensOnlyALongValue(t *testing.T) {
	longest := strings.Repeat("x", MaxQuote)
	if Quote(longest) != longest || Quote(longest+"y") != longest {
		t.Errorf("got %q and %q", Quote(longest), Quote(longest+"y"))
	}
}

func TestMiddleKeepsTheStartAndTheEnd(t *testing.T) {
	message := "the object: " + strings.Repeat("€", 100) + ": the fix"
	if got := Middle(message, len(message)); got != message {
		t.Errorf("a message that fits became %q", got)
	}

	for limit := 40; limit < len(message); limit++ {
		got := Middle(message, limit)
		if len(got) > limit || !utf8.ValidString(got) {
			t.Fatalf("at most %d bytes: got %d in %q", limit, len(got), got)
		}
		keepsEnds := strings.HasPrefix(got, "the object: ") && strings.HasSuffix(got, ": the fix")
		if !keepsEnds || !strings.Contains(got, " [...] ") {
			t.Fatalf("at most %d bytes: got %q", limit, got)
		}
	}
}

func TestErrorsCountsThoseThatItLeavesOut(t *testing.T) {
	var problems []error
	for i := range MaxListed + 3 {
		problems = append(problems, fmt.Errorf("problem %d", i))
	}
	before := slices.Clone(problems)

	if got := Errors(problems[:MaxListed]); !slices.Equal(got, before[:MaxListed]) {
		t.Errorf("a short list became %v", got)
	}

	got := Errors(problems)
	want := errors.Join(before[:MaxListed]...).Error() + "\nand 3 more like these"
	if errors.Join(got...).Error() != want {
		t.Errorf("a long list became %v", got)
	}
	if !slices.Equal(problems, before) {
		t.Errorf("the caller's list was changed to %v", problems)
	}
}
