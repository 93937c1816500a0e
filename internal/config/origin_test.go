package config

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestARefusedValueHasItsPlaceSettingChoicesAndFixAsData(t *testing.T) {
	writeFiles(t, map[string]string{"f": cloud + "    interface: outer\n"})
	refusals := Examine(Source{Path: "f"}).Credential
	if len(refusals) != 1 {
		t.Fatalf("got %v, want one error", refusals)
	}
	at, rest, found := CutOrigin(refusals[0])
	if !found {
		t.Fatalf("%q has no place", refusals[0])
	}

	type parts struct {
		At                    Origin
		Problem, Setting, Fix string
		Choices               []string
	}
	got := parts{At: at, Problem: rest.Err.Error(), Setting: rest.Setting, Choices: rest.Choices, Fix: rest.Fix}
	want := parts{
		At:      Origin{File: "f", Line: 9, Key: "interface"},
		Problem: `"outer" is not an endpoint type`,
		Setting: "[Global] os-endpoint-type",
		Choices: []string{"public", "internal", "admin"},
		Fix:     "correct that line",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}

	if _, _, found := CutOrigin(fmt.Errorf("reload: %w", refusals[0])); found {
		t.Error("a wrapped error was cut, which loses the wrapper's words")
	}
}
