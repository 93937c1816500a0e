package checkup

import (
	"cmp"
	"slices"
	"strings"

	"cleat/internal/config"
	"cleat/internal/fault"
)

const globalPrefix = "[Global] "

// Respell names the keys of [Global] as the user's clouds.yaml, openrc file or environment does, in place.
// A message may name several keys, so this translates each known key, and not only the finding's setting.
func Respell(settings *config.Config, results []Result) {
	respell := respeller(settings)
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

// RespellError is Respell for an error of a login with these settings, or of a later request.
func RespellError(settings *config.Config, err error) error {
	if err == nil || !strings.Contains(err.Error(), globalPrefix) {
		return err
	}
	return fault.Reworded{Err: err, Reword: respeller(settings)}
}

// respeller translates only a text that names a key of [Global] in full, so that other prose is left alone.
func respeller(settings *config.Config) func(string) string {
	translator := keyTranslator(settings)
	return func(text string) string {
		if !strings.Contains(text, globalPrefix) {
			return text
		}
		return translator.Replace(text)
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
		if spelled == "" {
			continue
		}

		// A further key lacks the section, as in "[Global] cert-file and key-file". Its hyphen tells it from a plain word.
		if strings.Contains(key, "-") {
			pairs = append(pairs, " and "+key, " and "+spelled, " or "+key, " or "+spelled, ", "+key, ", "+spelled)
		}
		// The fix for a refused login lists the password after the user.
		if key == "password" {
			pairs = append(pairs, ", "+key, ", "+spelled)
		}
	}
	return strings.NewReplacer(pairs...)
}
