package checkup

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/config"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// Finding is one fault, with its fix. FromError makes one from an error.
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
	place, name := s.Origin.String(), cmp.Or(s.spelled, s.Name)
	switch {
	case s.Name == "":
		return place
	case place != "" && s.Value == "":
		return place
	case place != "":
		return place + " = " + s.Value
	case s.Value == "":
		return name + " is not set"
	default:
		return name + " is not set, and so is " + s.Value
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

// FromError makes a finding of the problem, the choices and the fix that an error carries. Joined errors give one
// finding with all their problems and fixes. An error that carries no fix gets a general one.
func FromError(err error) Finding {
	return FromErrorOr(err, "put right what the message names, and check again")
}

// FromErrorOr is FromError with the fix for an error that carries none, and whose kind suggests none.
func FromErrorOr(err error, defaultFix string) Finding {
	var f Finding
	if at, rest, ok := config.CutOrigin(err); ok {
		f.Setting, err = &Setting{Origin: at}, rest
	}

	described := fault.Describe(err)
	f.Problem, f.Fix, f.Choices = oneLine(described.Problem), oneLine(described.Fix()), described.Choices

	switch {
	case timedOut(err) && f.Setting == nil:
		f.Fix = "check that the service is up and that no firewall drops the connection; " + fixSlow
	case f.Fix != "":
	case f.Setting != nil:
		f.Fix = "correct that line"
	case isOutage(err):
		f.Fix = fixOutage
	default:
		f.Fix = defaultFix
	}
	return f
}

// Fixes that several checks give.
const (
	fixSlow   = "if it is only slow, give cleat doctor a longer --timeout"
	fixOutage = "try again later, or ask the cloud's operator"
)

func isOutage(err error) bool {
	return openstack.Is(err, openstack.Unavailable) || openstack.Is(err, openstack.Throttled)
}

// oneLine joins the lines of a text with spaces.
func oneLine(text string) string {
	var lines []string
	for line := range strings.Lines(text) {
		if trimmed := strings.TrimSpace(line); trimmed != "" {
			lines = append(lines, trimmed)
		}
	}
	return strings.Join(lines, " ")
}

// withFix is FromError with another fix than the error's own.
func withFix(err error, fix string) Finding {
	f := FromError(err)
	f.Fix = fix
	return f
}

// notChecked is the finding for a read that a check needed, and that failed.
func notChecked(err error) Finding {
	f := FromError(err)
	f.Problem = "could not be checked: " + f.Problem
	return f
}

// SettingOf returns the first of the named settings that is written somewhere, or else the first.
func SettingOf(settings *config.Config, names ...string) *Setting {
	name := names[0]
	isWritten := func(name string) bool { return settings.Origins[name] != config.Origin{} }
	if i := slices.IndexFunc(names, isWritten); i >= 0 {
		name = names[i]
	}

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

// explain is FromError, with the line of the setting that the error blames.
func (c *Cloud) explain(err error) Finding {
	f := FromError(err)
	if name := fault.Describe(err).Setting; name != "" && f.Setting == nil {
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
