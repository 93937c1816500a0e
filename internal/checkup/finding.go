package checkup

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"cleat/internal/config"
	"cleat/internal/openstack"
)

// Finding is one fault, with its fix.
type Finding struct {
	Status Status `json:"status"`
	// Object is what the fault is in, such as "Node worker-1", unless that is a setting.
	Object  string   `json:"object,omitempty"`
	Problem string   `json:"problem"`
	Setting *Setting `json:"setting,omitempty"`
	Fix     string   `json:"fix"`
	Choices []string `json:"choices,omitempty"`
}

// Setting is the line to change. A setting that is not written anywhere has no Origin.
type Setting struct {
	// Name is like "[Global] region". It and Value are empty for a line that could not be read.
	Name  string `json:"name,omitempty"`
	Value string `json:"value,omitempty"`
	config.Origin

	// spelled is the name outside a cloud.conf, if the settings come from there.
	spelled string
}

func (s *Setting) String() string {
	switch place := s.Origin.String(); {
	case s.Name == "" || place != "" && s.Value == "":
		return place
	case place != "":
		return place + " = " + s.Value
	case s.Value == "":
		return cmp.Or(s.spelled, s.Name) + " is not set"
	default:
		return cmp.Or(s.spelled, s.Name) + " is not set, and so is " + s.Value
	}
}

func (f Finding) headline() string {
	switch {
	case f.Object != "":
		return f.Object + ": " + f.Problem
	case f.Setting != nil && f.Setting.Name == "":
		return f.Setting.String() + ": " + f.Problem
	}
	return f.Problem
}

// About returns the finding with its Object set.
func (f Finding) About(object string) Finding {
	f.Object = object
	return f
}

// advice finds where an error goes on from the cause to the fix, as this program's errors do.
var advice = regexp.MustCompile(`[;:] ((?:add|ask|check|choose|close|correct|did you mean|free|give|if|name|put|` +
	`remove|retype|save|set|tell|use|wait|write|only a cloud administrator|YAML needs)\b.*)$`)

// lastResort is the fix of an error that names none.
const lastResort = "put right what the message names, and check again"

var lineBreak = regexp.MustCompile(`\s*\n\s*`)

// FromError splits an error into the problem and the fix, and keeps its words.
func FromError(err error) Finding {
	var f Finding
	if at, rest, ok := config.CutOrigin(err); ok {
		f.Setting, err = &Setting{Origin: at}, rest
	}
	f.Problem = lineBreak.ReplaceAllString(strings.TrimSpace(err.Error()), " ")
	if failure, ok := errors.AsType[*openstack.Error](err); ok && failure.Fix != "" && strings.HasSuffix(f.Problem, "; "+failure.Fix) {
		f.Problem, f.Fix = strings.TrimSuffix(f.Problem, "; "+failure.Fix), failure.Fix
	} else if problem, fix, ok := strings.Cut(f.Problem, ". To fix it, "); ok {
		f.Problem, f.Fix = problem, fix
	} else if at := advice.FindStringSubmatchIndex(f.Problem); at != nil {
		f.Problem, f.Fix = f.Problem[:at[0]], f.Problem[at[2]:]
	}
	switch {
	case timedOut(err) && f.Setting == nil:
		f.Fix = "check that the service is up and that no firewall drops the connection; if it is only slow, give cleat doctor a longer --timeout"
	case f.Fix != "":
	case f.Setting != nil:
		f.Fix = "correct that line"
	case openstack.Is(err, openstack.Unavailable) || openstack.Is(err, openstack.Throttled):
		f.Fix = "try again later, or ask the cloud's operator"
	default:
		f.Fix = lastResort
	}
	return f
}

func withFix(err error, fix string) Finding {
	f := FromError(err)
	f.Fix = fix
	return f
}

// SettingOf returns the first of the named settings that is written somewhere, or else the first.
func SettingOf(settings *config.Config, names ...string) *Setting {
	name := names[max(slices.IndexFunc(names, func(name string) bool { return settings.Origins[name] != config.Origin{} }), 0)]
	for _, s := range settings.Settings() {
		if s.Name() == name {
			return &Setting{Name: name, Value: s.Value, Origin: s.Origin}
		}
	}
	return &Setting{Name: name}
}

// global is SettingOf for keys of [Global].
func (c *Cloud) global(keys ...string) *Setting {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = globalPrefix + key
	}
	return SettingOf(c.Config, names...)
}

var settingName = regexp.MustCompile(`\[[A-Z][A-Za-z]+\] [a-z-]+`)

// explain is FromError, with the line of the first setting that the error names.
func (c *Cloud) explain(err error) Finding {
	f := FromError(err)
	if name := settingName.FindString(err.Error()); name != "" && f.Setting == nil {
		f.Setting = SettingOf(c.Config, name)
	}
	return f
}

// Choice shows something that has an ID and a name.
func Choice(id, name string) string {
	if id == "" || name == "" {
		return cmp.Or(id, name)
	}
	return id + " (" + name + ")"
}

// Count gives "1 Node" or "2 Nodes".
func Count(n int, noun string) string {
	switch {
	case n == 1:
		return "1 " + noun
	case strings.HasSuffix(noun, "s"):
		return fmt.Sprintf("%d %ses", n, noun)
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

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
	secrets = slices.SortedFunc(slices.Values(secrets), func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, secret := range secrets {
		if quoted := strconv.Quote(secret); !plainWord.MatchString(secret) {
			pairs = append(pairs, secret, masked, quoted[1:len(quoted)-1], masked, url.PathEscape(secret), masked, url.QueryEscape(secret), masked)
		}
	}
	return Mask{strings.NewReplacer(pairs...)}
}

// Text returns one line that is safe to print.
func (m Mask) Text(text string) string {
	var safe strings.Builder
	for _, c := range userInURL.ReplaceAllLiteralString(m.replacer.Replace(text), "://"+masked+"@") {
		if quoted := strconv.QuoteRune(c); unicode.IsPrint(c) {
			safe.WriteRune(c)
		} else {
			safe.WriteString(quoted[1 : len(quoted)-1])
		}
	}
	return safe.String()
}

// Apply masks all text of the results, in place.
func (m Mask) Apply(results []Result) {
	all := func(texts []string) {
		for i, text := range texts {
			texts[i] = m.Text(text)
		}
	}
	for i := range results {
		r := &results[i]
		r.Summary = m.Text(r.Summary)
		all(r.Details)
		for j := range r.Findings {
			f := &r.Findings[j]
			f.Object, f.Problem, f.Fix, f.Choices = m.Text(f.Object), m.Text(f.Problem), m.Text(f.Fix), slices.Clone(f.Choices)
			all(f.Choices)
			if s := f.Setting; s != nil {
				f.Setting = &Setting{m.Text(s.Name), m.Text(s.Value), config.Origin{File: m.Text(s.File), Line: s.Line, Key: m.Text(s.Key)}, s.spelled}
			}
		}
	}
}
