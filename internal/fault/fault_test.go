package fault

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTheMessageHasProblemChoicesAndFix(t *testing.T) {
	for want, err := range map[string]error{
		"no zone":                          Errorf("no zone"),
		"no zone: name one":                Errorf("no zone").WithFix("name %s", "one"),
		"no zone: correct [Global] region": Errorf("no zone").WithSetting("[Global] region"),
		"no zone: remove it":               Errorf("no zone").WithSetting("[Global] region").WithFix("remove it"),
		"read: EOF; try again":             Errorf("read: %w", io.EOF).WithFix("try again"),
		"no zone; the choices are a, b":    Errorf("no zone").WithChoices("a", "b"),
	} {
		if got := err.Error(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestTheCauseCanBeInspected(t *testing.T) {
	for _, err := range []error{Wrap(io.EOF).WithFix("try again"), Errorf("read: %w", io.EOF)} {
		if !errors.Is(err, io.EOF) {
			t.Errorf("%v hides its cause", err)
		}
	}
}

func TestProblemKeepsTheWordsOfWrappers(t *testing.T) {
	for want, err := range map[string]error{
		"EOF":                     io.EOF,
		"create: no zone (twice)": fmt.Errorf("create: %w (twice)", Errorf("no zone").WithChoices("a").WithFix("name one")),
	} {
		if got := Problem(err); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestDescribeTakesAnErrorApart(t *testing.T) {
	zone := Errorf("no zone").WithSetting("zone").WithChoices("a", "b").WithFix("name one")
	size := Errorf("too large").WithSetting("size")
	zones := []string{"a", "b"}

	for name, test := range map[string]struct {
		err  error
		want Description
	}{
		"words that only look like a fix": {
			err:  errors.New("no zone: set one"),
			want: Description{Problem: "no zone: set one"},
		},
		"a setting alone": {
			err:  size,
			want: Description{Problem: "too large", Setting: "size", Fixes: []string{"correct size"}},
		},
		"wrapped": {
			err:  fmt.Errorf("create: %w", zone),
			want: Description{Problem: "create: no zone", Setting: "zone", Choices: zones, Fixes: []string{"name one"}},
		},
		"one inside another": {
			err: Errorf("create: %w", zone).WithSetting("class").WithFix("then retry"),
			want: Description{
				Problem: "create: no zone", Setting: "class", Choices: zones, Fixes: []string{"name one", "then retry"},
			},
		},
		"joined, with a repeated fix": {
			err: fmt.Errorf("create: %w", errors.Join(size, io.EOF, zone, size)),
			want: Description{
				Problem: "create: too large; EOF; no zone; too large",
				Setting: "size", Choices: zones, Fixes: []string{"correct size", "name one"},
			},
		},
		"two causes in one sentence": {
			err:  fmt.Errorf("%w, since it is %w", io.EOF, size),
			want: Description{Problem: "EOF, since it is too large", Setting: "size", Fixes: []string{"correct size"}},
		},
	} {
		if diff := cmp.Diff(test.want, Describe(test.err)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestSplitUndoesOnlyJoins(t *testing.T) {
	sentence := fmt.Errorf("%w and %w", io.EOF, io.ErrClosedPipe)
	got := Split(errors.Join(io.EOF, errors.Join(sentence, nil)))
	if want := []error{io.EOF, sentence}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := Split(nil); got != nil {
		t.Errorf("Split(nil) = %q", got)
	}
}

func TestAListIsTakenApartButDoesNotUnwrap(t *testing.T) {
	wrongZone := Errorf("no zone").WithSetting("zones").WithFix("name one")
	list := List{errors.ErrUnsupported, wrongZone}
	err := fmt.Errorf("read the spec: %w", list)

	if want := "read the spec: 2 problems:\n  - unsupported operation\n  - no zone: name one"; err.Error() != want {
		t.Errorf("the message is %q", err)
	}
	if errors.Is(err, errors.ErrUnsupported) {
		t.Error("one problem of the list stands for the whole")
	}
	if d := Describe(err); d.Problem != "read the spec: unsupported operation; no zone" || d.Setting != "zones" {
		t.Errorf("it is described as %+v", d)
	}
	if found, ok := Find[*Error](err); !ok || found.Fix != "name one" {
		t.Errorf("found %v", found)
	}
	if parts := Parts(errors.Join(err, errors.New("and the lock stays"))); len(parts) != 3 {
		t.Errorf("its parts are %q", parts)
	}
	if parts := Parts(fmt.Errorf("read the spec: %w", list[:1])); parts[0].Error() == list[0].Error() {
		t.Error("a single problem has lost the words around it")
	}
}
