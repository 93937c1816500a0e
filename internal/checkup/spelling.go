package checkup

import (
	"cmp"
	"regexp"
	"strings"

	"cleat/internal/config"
)

const globalPrefix = "[Global] "

var (
	globalKey = regexp.MustCompile(`\[Global\] [a-z-]+`)
	// furtherKey is one that follows another, as in "[Global] cert-file and key-file".
	furtherKey = regexp.MustCompile(`\b(or|and) ([a-z]+(?:-[a-z]+)+)`)
)

// Respell names the keys of [Global] as the user's clouds.yaml, openrc file or environment does, in place.
func Respell(settings *config.Config, results []Result) {
	spelled := func(name string) string { return settings.Spelling(strings.TrimPrefix(name, globalPrefix)) }
	respell := func(text string) string {
		if !globalKey.MatchString(text) {
			return text
		}
		text = furtherKey.ReplaceAllStringFunc(text, func(words string) string {
			conjunction, key, _ := strings.Cut(words, " ")
			return conjunction + " " + cmp.Or(spelled(key), key)
		})
		return globalKey.ReplaceAllStringFunc(text, func(name string) string { return cmp.Or(spelled(name), name) })
	}
	for i := range results {
		r := &results[i]
		r.Summary = respell(r.Summary)
		for j := range r.Findings {
			f := &r.Findings[j]
			f.Problem, f.Fix = respell(f.Problem), respell(f.Fix)
			if f.Setting != nil {
				f.Setting.spelled = spelled(f.Setting.Name)
			}
		}
	}
}
