package fault

import (
	"slices"
	"testing"
)

func TestANoteFollowsTheMessageAndIsNoPartOfTheProblem(t *testing.T) {
	err := Wrap(Errorf("no such flavor").WithFix("choose another")).WithNote("Then run %s", "it again")
	if got, want := err.Error(), "no such flavor: choose another\nThen run it again"; got != want {
		t.Errorf("the message is %q, want %q", got, want)
	}

	got := Describe(err)
	if got.Problem != "no such flavor" || !slices.Equal(got.Fixes, []string{"choose another", "Then run it again"}) {
		t.Errorf("the description is %+v", got)
	}
}
