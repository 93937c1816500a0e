package config

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Setting is one key's value in effect, as text.
type Setting struct {
	// Section is a header without its brackets: `Global` or `LoadBalancerClass "internet"`.
	Section string
	Key     string
	Value   string
	// Origin is the zero value for a default.
	Origin Origin
}

// Name gives the setting's full name, such as "[Global] region".
func (s Setting) Name() string { return fullName(s.Section, s.Key) }

func fullName(section, key string) string { return "[" + section + "] " + key }

func namedSection(section, name string) string { return fmt.Sprintf("%s %q", section, name) }

// Settings lists every setting in the order of the reference page. Secrets are masked, also where a mistake has put
// one into another setting.
func (c *Config) Settings() []Setting {
	return c.list(func(k key) string {
		text := maskedText(k)
		isSecretInID := k.name == "application-credential-id" && c.Global.OddCredentialID()
		switch {
		case holdsPrivateKey(text), isSecretInID:
			return mask
		case urlPassword.MatchString(text):
			return urlPassword.ReplaceAllString(text, "${1}"+mask+"@")
		}
		if match := straySecret.FindStringSubmatch(text); match != nil {
			return strings.TrimSuffix(text, match[1]) + mask
		}
		return text
	})
}

var urlPassword = regexp.MustCompile(`^(\w+://[^/:]*:).*@`)

// maskedText hides the value of a key that is declared secret.
func maskedText(k key) string {
	if k.secret() {
		return Secret(k.text()).String()
	}
	return k.text()
}

// RevealedSettings is like Settings, but gives secrets in the clear.
func (c *Config) RevealedSettings() []Setting { return c.list(key.text) }

// list returns every setting, with its value as the given function shows it.
func (c *Config) list(text func(key) string) []Setting {
	sections := c.sections()
	for _, name := range slices.Sorted(maps.Keys(c.Classes)) {
		class := c.Classes[name]
		sections = append(sections, section{name: namedSection(sectionClass, name), keys: class.section().keys})
	}

	var settings []Setting
	for _, s := range sections {
		for _, k := range s.keys {
			origin := c.Origins[fullName(s.name, k.name)]
			settings = append(settings, Setting{Section: s.name, Key: k.name, Value: text(k), Origin: origin})
		}
	}
	return settings
}

// Changed names the settings whose values differ, sorted, in the form "[Global] region".
func Changed(before, after *Config) []string {
	old := map[string]string{}
	for _, s := range before.RevealedSettings() {
		old[s.Name()] = s.Value
	}

	var names []string
	for _, s := range after.RevealedSettings() {
		if was, ok := old[s.Name()]; !ok || was != s.Value {
			names = append(names, s.Name())
		}
		delete(old, s.Name())
	}
	names = slices.AppendSeq(names, maps.Keys(old)) // the keys of classes that were removed
	slices.Sort(names)
	return names
}
