package checkup

import (
	"cmp"
	"slices"
	"strings"

	"cleat/internal/config"
)

const globalPrefix = "[Global] "

// Respell names the keys of [Global] as the user's clouds.yaml, openrc file or environment does, in place.
// A message may name several keys, so this translates each known key, and not only the finding's setting.
func Respell(settings *config.Config, results []Result) {
	translator := keyTranslator(settings)
	respell := func(text string) string {
		if !strings.Contains(text, globalPrefix) {
			return text
		}
		return translator.Replace(text)
	}

	for i := range results {
		r := &results[i]
		r.Summary = respell(r.Summary)
		for j := range r.Findings {
			f := &r.Findings[j]
			f.Problem, f.Fix = respell(f.Problem), respell(f.Fix)
			if f.Setting != nil {
				f.Setting.spelled = settings.Spelling(strings.TrimPrefix(f.Setting.Name, globalPrefix))
			}
		}
	}
}

// keyTranslator replaces the full name of each key of [Global] by the user's spelling of it.
func keyTranslator(settings *config.Config) *strings.Replacer {
	var keys []string
	for _, setting := range settings.Settings() {
		if key, ok := strings.CutPrefix(setting.Name(), globalPrefix); ok {
			keys = append(keys, key)
		}
	}
	// A key may start with another, and the first pair that matches wins.
	slices.SortFunc(keys, func(a, b string) int { return len(b) - len(a) })

	var pairs []string
	for _, key := range keys {
		spelled := settings.Spelling(key)
		pairs = append(pairs, globalPrefix+key, cmp.Or(spelled, globalPrefix+key))

		// A second key lacks the section, as in "[Global] cert-file and key-file". Its hyphen tells it from a plain word.
		if spelled != "" && strings.Contains(key, "-") {
			pairs = append(pairs, " and "+key, " and "+spelled, " or "+key, " or "+spelled)
		}
	}
	return strings.NewReplacer(pairs...)
}
