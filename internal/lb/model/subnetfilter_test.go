package model

import (
	"strings"
	"testing"
)

func TestSubnetFilter(t *testing.T) {
	for _, test := range []struct {
		pattern, tags string
		want          bool
	}{
		{"gold-?", "", true}, {"gold", "", false}, {"{gold,silver}-*", "", true}, {"!gold*", "", false},
		{"~gold-[0-9]", "", true}, {"~gold|x", "", false}, {"!~silver.*", "", true},
		{"", "fast,cheap", true}, {"", "cheap", false}, {"", "&fast,dear", true}, {"", "&fast,cheap", false},
		{"", "!fast,cheap", true}, {"", "!fast,dear", false}, {"", "!&cheap,old", true}, {"", "!&fast,cheap", false},
		{"silver*", "fast", false},
		{"[f-h]old[-_][!2-9]", "", true}, {"gold.1", "", false}, {"**1", "", true}, {"{x,{y,gold}}\\-1", "", true},
		{strings.Repeat("{,*}", 60) + "[x]", "", false}, // would never end if it were matched by backtracking
	} {
		filter, err := NewSubnetFilter(test.pattern, test.tags)
		if err != nil || filter.Matches("gold-1", []string{"fast", "dear"}) != test.want {
			t.Errorf("%s: want %t for gold-1 with the tags fast and dear (%v)", filter, test.want, err)
		}
	}
}
