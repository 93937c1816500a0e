package checkup

import (
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Mask hides secrets in text, and shows control characters as escapes.
type Mask struct{ replacer *strings.Replacer }

const masked = "********"

var (
	userInURL = regexp.MustCompile(`://[^/\s"]*@`)
	plainWord = regexp.MustCompile(`^[A-Za-z]{0,11}$|^.{0,3}$`)
)

// NewMask leaves out secrets that are a short, plain word. No message quotes a secret as such, and to mask
// "admin" or "openstack" in the middle of a sentence would give it away.
func NewMask(secrets ...string) Mask {
	longestFirst := slices.SortedFunc(slices.Values(secrets), func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, secret := range longestFirst {
		if plainWord.MatchString(secret) {
			continue
		}
		escaped := withoutQuotes(strconv.Quote(secret))
		for _, form := range []string{secret, escaped, url.PathEscape(secret), url.QueryEscape(secret)} {
			pairs = append(pairs, form, masked)
		}
	}
	return Mask{replacer: strings.NewReplacer(pairs...)}
}

func withoutQuotes(quoted string) string { return quoted[1 : len(quoted)-1] }

// Text returns one line that is safe to print.
func (m Mask) Text(text string) string {
	text = m.replacer.Replace(text)
	text = userInURL.ReplaceAllLiteralString(text, "://"+masked+"@")

	var safe strings.Builder
	for _, c := range text {
		if unicode.IsPrint(c) {
			safe.WriteRune(c)
		} else {
			safe.WriteString(withoutQuotes(strconv.QuoteRune(c)))
		}
	}
	return safe.String()
}

// Apply masks all text of the results, in place.
func (m Mask) Apply(results []Result) {
	for i := range results {
		r := &results[i]
		r.Summary, r.Details = m.Text(r.Summary), m.texts(r.Details)
		for j, f := range r.Findings {
			r.Findings[j] = m.finding(f)
		}
	}
}

// texts returns a masked copy.
func (m Mask) texts(texts []string) []string {
	texts = slices.Clone(texts)
	for i, text := range texts {
		texts[i] = m.Text(text)
	}
	return texts
}

// finding returns a masked copy. Findings may share their setting and choices, so neither is changed in place.
func (m Mask) finding(f Finding) Finding {
	f.Object, f.Problem, f.Fix = m.Text(f.Object), m.Text(f.Problem), m.Text(f.Fix)
	f.Choices = m.texts(f.Choices)
	if f.Setting != nil {
		s := *f.Setting
		s.Name, s.Value = m.Text(s.Name), m.Text(s.Value)
		s.File, s.Key = m.Text(s.File), m.Text(s.Key)
		f.Setting = &s
	}
	return f
}
