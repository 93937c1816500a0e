package spec

import (
	"fmt"
	"strings"
	"testing"
)

// numbered repeats a format with the numbers from 0 to n-1.
func numbered(format string, n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func withLabels(groups, each int) string {
	labels := numbered("      l%d: v\n", each)
	return minimal + numbered("  - name: g%d\n    count: 0\n    flavor: x\n    labels:\n"+labels, groups)
}

func withFiles(n, size int) string {
	return minimal + "bootstrap:\n  files:\n" + numbered("    - {path: /f%d, content: "+strings.Repeat("x", size)+"}\n", n)
}

type refusedSpec struct{ text, want string }

func specsPastALimit() map[string]refusedSpec {
	laughs := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		laughs += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	manyLabels := "  - {name: a, count: 0, flavor: x, labels: {" + numbered("l%d: v, ", 70_000) + "}}"
	longAlias := "zones: [&z " + strings.Repeat("z", 200_000) + strings.Repeat(", *z", 900) + "]"
	deepNesting := "zones: " + strings.Repeat("[", 5000) + strings.Repeat("]", 5000)
	manyServers := numbered("  - {name: g%d, count: 5000, flavor: x}\n", 3) + "network: {podCIDR: 11.0.0.0/8}"
	denseBlock := "api: {" + strings.Repeat("z,", 500_000)
	longValue := "api: {loadBalancer: " + strings.Repeat("x", 200_000) + "}"

	return map[string]refusedSpec{
		"one key 3000 times": {text: minimal + strings.Repeat("image: abc\n", 3000), want: "at most 1000"},
		"one key 900 times":  {text: minimal + strings.Repeat("image: abc\n", 900), want: `repeats the key "image"`},
		"70000 labels":       {text: minimal + manyLabels, want: "at most 1000"},
		"many full groups":   {text: withLabels(60, 1000), want: "past 100000 keys and values"},
		"a long list":        {text: minimal + "zones: [" + numbered("z%d, ", 1001) + "]", want: "a list of 1001 items"},
		"the densest block":  {text: minimal + denseBlock, want: "more than 100000 lines, commas"},
		"a large file":       {text: withFiles(1, 1<<20), want: "larger than 1 MiB"},
		"nested aliases":     {text: minimal + laughs, want: "counting what each alias stands for"},
		"a long alias":       {text: minimal + longAlias, want: "past 1 MiB, counting"},
		"deep nesting":       {text: minimal + deepNesting, want: "levels deep"},
		"too many servers":   {text: minimal + manyServers, want: "at most 10000"},
		"many faults":        {text: strings.ReplaceAll(withLabels(20, 1000), " l1", " _1"), want: "and more"},
		"a long fault":       {text: minimal + longValue, want: "use auto, public"},
	}
}

func TestASpecPastALimitIsRefusedInFewWords(t *testing.T) {
	for name, spec := range specsPastALimit() {
		_, err := Parse([]byte(spec.text))
		if err == nil || !strings.Contains(err.Error(), spec.want) || len(err.Error()) > 64<<10 {
			t.Errorf("%s: want a short error with %q, got %.300v", name, spec.want, err)
		}
	}
}

func TestALargeSpecWithinTheLimitsIsRead(t *testing.T) {
	for _, text := range []string{withLabels(3, 1000), withFiles(1000, 10), withFiles(1, 900<<10)} {
		if _, err := Parse([]byte(text)); err != nil {
			t.Errorf("%.300v", err)
		}
	}
}

func TestInvisibleCharactersInASpecAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		minimal + "network:\n\tcidr: 10.0.0.0/24\n":                      "indented with a tab",
		strings.Replace(minimal, "  - {", "\t- {", 1):                    "indented with a tab",
		strings.Replace(minimal, "image: ", "image:\u00a0", 1):           "no-break space",
		minimal + "network:\n  cidr:\u00a010.0.0.0/24\n":                 "no-break space",
		strings.Replace(minimal, "count: 3", "count:\u00a03", 1):         "no-break space",
		strings.Replace(minimal, "apiVersion: ", "apiVersion:\u00a0", 1): "no-break space",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v for:\n%s", want, err, text)
		}
	}
}

func TestAFaultInASpecQuotesNoSecret(t *testing.T) {
	for _, addition := range []string{
		"bootstrap: {proxy:http://user:hunter2@proxy}",
		"bootstrap: {proxy: !!int 'http://user:hunter2@proxy'}",
		"bootstrap: {proxy: *hunter2}",
		"bootstrap: {imageRegistry: 'https://user:hunter2@mirror'}",
		"bootstrap: {noProxy: ['http://user:hunter2@proxy']}",
		"bootstrap: {files: [{path: /a, content: x, password=hunter2}]}",
		"bootstrap: {files: [{path: /a, content: {{password: hunter2}}}]}",
		"bootstrap: {files: hunter2}",
	} {
		if _, err := Parse([]byte(minimal + addition)); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gives %v", addition, err)
		}
	}
}

// BenchmarkParse reads specs of two sizes, ten times apart, the larger near a limit.
func BenchmarkParse(b *testing.B) {
	for _, spec := range []struct{ name, text string }{
		{"labels=100", withLabels(1, 100)}, {"labels=1000", withLabels(1, 1000)},
		{"groups=90", withLabels(90, 40)}, {"groups=900", withLabels(900, 40)},
		{"files=100", withFiles(100, 900)}, {"files=1000", withFiles(1000, 900)},
	} {
		b.Run(spec.name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetBytes(int64(len(spec.text)))
			for b.Loop() {
				if _, err := Parse([]byte(spec.text)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkRefuse(b *testing.B) {
	for name, spec := range specsPastALimit() {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := Parse([]byte(spec.text)); err == nil {
					b.Fatal("it is accepted")
				}
			}
		})
	}
}

func TestARestrictionWithoutAValueOpensNothing(t *testing.T) {
	for addition, name := range map[string]string{
		"api:\n  access:\n  # - 10.0.0.0/8\n": "api.access",
		"api: {loadBalancer: ''}":             "api.loadBalancer",
		"ssh: {access: null}":                 "ssh.access",
	} {
		if _, err := Parse([]byte(minimal + addition)); err == nil || !strings.Contains(err.Error(), name+" has no value") {
			t.Errorf("%q: got %v", addition, err)
		}
		if _, err := ParseStored([]byte(minimal + addition)); err != nil {
			t.Errorf("a stored spec with %q does not open: %v", addition, err)
		}
	}
}
