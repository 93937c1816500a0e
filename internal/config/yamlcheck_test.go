package config

import (
	"fmt"
	"strings"
	"testing"
)

// repeatLines gives n lines of a format that takes the line's number.
func repeatLines(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format+"\n", i)
	}
	return text.String()
}

// aliasBomb stands for ten to the ninth values.
func aliasBomb() string {
	text := "a0: &a0 [x]\n"
	for i := 1; i < 10; i++ {
		text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 10))
	}
	return text
}

// earlyError is a large clouds.yaml whose bracket on line 3 is never closed.
func earlyError(lines int) string {
	return "clouds:\n  a:\n    regions: [\n" + strings.Repeat(strings.Repeat("a,", 49)+"\n", lines)
}

func TestYAMLPastALimitOrMistypedIsRefusedWithItsCause(t *testing.T) {
	for _, test := range []fileTest{
		{"many keys", "labels:\n" + repeatLines(maxYAMLKeys+1, "  k%d: v"), refused("f:2", "1001 keys", "at most 1000")},
		{"many values", "[" + strings.Repeat("a,", maxYAMLValues) + "]", refused("100000")},
		{"aliases", aliasBomb(), refused("100000", "alias")},
		{"nesting", strings.Repeat("[", 60) + strings.Repeat("]", 60), refused("50 levels")},
		{"nesting past the parser's own limit", strings.Repeat("[", 20000), refused("50 levels")},
		{"repeated key", "a: 1\nb: hush\nb: hush\n", refused("f:3", `"b"`, "line 2")},
		{"second document", "a: 1\n---\nb: 1\nb: 2\n", refused("f:4", `"b"`)},
		{"tab", "a:\n\tb: hush\n", refused("f:2", "tab")},
		{"no-break space after the first colon", "a:\u00a0hush\nb: 2\n", refused("f:1", "no-break")},
		{"no-break space after a later colon", "a: 1\nb:\u00a0hush\nc: 2\n", refused("f:2", "no-break")},
		{"no-break space in the only entry", "a:\n  b:\u00a0hush\n", refused("f:2", "no-break")},
		{"no-break spaces as indentation", "a:\n\u00a0\u00a0b: hush\n", refused("f:2", "no-break")},
	} {
		t.Run(test.name, func(t *testing.T) { test.want.check(t, nil, CheckYAML("f", test.text)) })
	}
}

func TestYAMLWithinTheLimitsIsAccepted(t *testing.T) {
	for name, text := range map[string]string{
		"empty":                      "",
		"keys at the limit":          repeatLines(maxYAMLKeys, "k%d: v"),
		"no-break space in a block":  "content: |\n  a:\u00a0b\n",
		"no-break space within text": "a: 10\u00a0GiB\n",
		"many aliases of a long text": "a: &a " + strings.Repeat("x", 500_000) +
			"\nb: [" + strings.Repeat("*a,", 50_000) + "]\n",
		"alias": "a: &a {b: c}\nd: {<<: *a, b: e}\n",
	} {
		if err := CheckYAML("f", text); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestLargeCloudsYAMLIsRefusedWithItsLine(t *testing.T) {
	testFiles(t, []fileTest{
		{"early error", earlyError(990), refused("f:", "not valid YAML")},
		{
			"early tab",
			cloud + "\tregion_name: r\n" + repeatLines(990, "    k%d: "+strings.Repeat("v", 90)),
			refused("f:9", "tab"),
		},
		{"aliases", cloud + aliasBomb(), refused("100000")},
		{"dense block", cloud + "x: {" + strings.Repeat("z,", 500_000), refused("100000 lines, commas")},
	})
}

// BenchmarkInput reads each kind of file at two sizes below its limits, and refuses what is past them.
func BenchmarkInput(b *testing.B) {
	entries := func(n int) string {
		return cloud + repeatLines(n, "  c%d: {auth: {auth_url: 'https://a.example.test', username: u, password: p}}")
	}
	classes := func(n int) string { return conf + repeatLines(n, "[LoadBalancerClass \"c%d\"]\nsubnet-id=s") }
	variables := func(n int) string { return openrc + repeatLines(n, "export V%d=value") }
	for _, input := range []struct {
		name, text, cloud string
		refused           bool
	}{
		{"clouds.yaml/99-clouds", entries(99), "a", false},
		{"clouds.yaml/990-clouds", entries(990), "a", false},
		{"cloud.conf/1000-classes", classes(1000), "", false},
		{"cloud.conf/10000-classes", classes(10000), "", false},
		{"openrc/500-variables", variables(500), "", false},
		{"openrc/5000-variables", variables(5000), "", false},
		{"refused/early-error-97KiB", earlyError(990), "", true},
		{"refused/early-error-970KiB", earlyError(9900), "", true},
		{"refused/aliases", cloud + aliasBomb(), "", true},
		{"refused/values", cloud + "x: [" + strings.Repeat("a,", 500_000) + "]", "", true},
		{"refused/nested-openrc", openrc + strings.Repeat("(", 120_000), "", true},
		{"refused/nested-braces", openrc + strings.Repeat("{ ", 60_000), "", true},
		{"refused/nested-defaults", openrc + strings.Repeat("${a-", 30_000), "", true},
		{"refused/nested-signs", openrc + "((" + strings.Repeat("~", 120_000), "", true},
		{"refused/size", conf + strings.Repeat("#", MaxFileSize), "", true},
	} {
		b.Run(input.name, func(b *testing.B) {
			writeFiles(b, map[string]string{"f": input.text})
			b.ReportAllocs()
			for b.Loop() {
				if _, err := Load(Source{Path: "f", Cloud: input.cloud}); (err != nil) != input.refused {
					b.Fatalf("refused: %v; want %v", err, input.refused)
				}
			}
		})
	}
}

func TestADeeplyNestedOpenrcIsRefusedUnparsed(t *testing.T) {
	writeFiles(t, map[string]string{"f": openrc + strings.Repeat("(", 1001)})
	_, err := Load(Source{Path: "f"})
	if err == nil || !strings.Contains(err.Error(), "more than 1,000 opening brackets") {
		t.Errorf("got %v; want the limit named", err)
	}
}
