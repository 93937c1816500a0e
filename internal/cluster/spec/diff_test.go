package spec

import (
	"slices"
	"strings"
	"testing"
)

func TestADiffHasTheOldAndNewValuesAndNoSecret(t *testing.T) {
	const proxy, file = "bootstrap: {proxy: 'http://me:hunter2@a.example.com'}", "bootstrap: {files: [{path: /a, content: "
	for name, test := range map[string]struct {
		before, after string
		want          []string
	}{
		"a default is written out": {"", "api: {access: [0.0.0.0/0]}", nil},
		"a default is replaced": {
			"", "api: {access: [192.0.2.0/24]}", []string{"api.access: 0.0.0.0/0 → 192.0.2.0/24"},
		},
		"a group changes": {
			"  - {name: a, count: 2, flavor: x, labels: {team: red}}",
			"  - {name: a, count: 0, flavor: x, rootVolume: {sizeGB: 20}}",
			[]string{
				"groups[a].count: 2 → 0", "groups[a].labels[team]: red → (none)", "groups[a].rootVolume.sizeGB: (none) → 20",
			},
		},
		"a proxy is set": {"", proxy, []string{"bootstrap.proxy: (none) → http://a.example.com"}},
		"its password changes": {
			proxy, strings.Replace(proxy, "hunter2", "hunter3", 1), []string{"bootstrap.proxy: changed (not shown)"},
		},
		"a repository has a token in its path": {
			"", "bootstrap: {packageRepository: 'https://a.example.com/hunter2/{minor}'}",
			[]string{"bootstrap.packageRepository: (none) → https://a.example.com"},
		},
		"a file is added": {
			"", file + "hunter2}]}",
			[]string{"bootstrap.files[/a].content: changed (not shown)", "bootstrap.files[/a].mode: (none) → 0644"},
		},
	} {
		before, beforeErr := Parse([]byte(minimal + test.before))
		after, afterErr := Parse([]byte(minimal + test.after))
		if beforeErr != nil || afterErr != nil {
			t.Fatalf("%s: %v, %v", name, beforeErr, afterErr)
		}
		if got := Diff(before, after).Lines(); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
