package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"cleat/internal/fault"
)

// ErrNotConf is the cause for a clouds.yaml or an openrc file where only a cloud.conf will do.
var ErrNotConf = errors.New("is a clouds.yaml or an openrc file, not a cloud.conf")

// ConfFile is a cloud.conf that can be edited. It knows a section or a key in every spelling that Load does. An edit
// replaces or removes whole assignments, each with the comment at its end, and all other lines stay as written.
// Sections with a name, such as [Global "west"], are never edited. The zero value is an empty file.
type ConfFile struct {
	name    string
	entries []confEntry
}

// confEntry is a header, an assignment with the lines that continue it, a comment or an empty line.
type confEntry struct {
	// written is the entry's text in the file, with its line end.
	written string
	// parsed is nil for a comment or an empty line.
	parsed *confLine
}

// ParseConfFile parses a cloud.conf, which need not be complete. name stands for the file in errors.
func ParseConfFile(name string, data []byte) (*ConfFile, error) {
	decoded, err := DecodeText(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	text, err := settingsText(name, string(decoded))
	if err != nil {
		return nil, err
	}
	if kind, err := detectKind(name, text); err == nil && kind != kindConf {
		return nil, fmt.Errorf("%s: %w", name, ErrNotConf)
	}
	parsed, faults := parseConf(name, text)
	if len(faults) > 0 {
		return nil, faults[0]
	}

	file := &ConfFile{name: name}
	lines := slices.Collect(strings.Lines(string(decoded)))
	for i := 0; i < len(lines); {
		entry, end := confEntry{}, i+1
		if len(parsed) > 0 && parsed[0].at.Line == i+1 {
			entry.parsed = &parsed[0]
			end = min(i+parsed[0].lineCount, len(lines))
			parsed = parsed[1:]
		}
		entry.written = strings.Join(lines[i:end], "")
		file.entries = append(file.entries, entry)
		i = end
	}
	return file, nil
}

// String returns the file's text, as UTF-8 without a byte order mark.
func (f *ConfFile) String() string {
	var text strings.Builder
	for _, entry := range f.entries {
		text.WriteString(entry.written)
	}
	return text.String()
}

// Settings returns what the file itself sets, with defaults filled in. Unlike Load it follows no reference to a
// clouds.yaml, and it refuses neither a bad value nor an incomplete credential.
func (f *ConfFile) Settings() *Config {
	var lines []confLine
	for _, entry := range f.entries {
		if entry.parsed != nil {
			lines = append(lines, *entry.parsed)
		}
	}

	r := newReader(nil)
	r.exam = &Examination{} // a reader that examines goes on after a bad value, and returns no error for it
	_ = r.readConfLines(lines)
	global := values{}
	maps.Copy(global, r.globals[""])
	r.resolveAliases(global)
	r.applyGlobal(global)
	return r.finish()
}

// Set gives a key a text. It replaces the key's last assignment and removes the earlier ones. A new key goes at the end
// of its section, and a new section at the end of the file.
func (f *ConfFile) Set(section, key, text string) {
	f.set(section, key, text, quoteConfValue(text))
}

// SetBool is Set for a key that is true or false.
func (f *ConfFile) SetBool(section, key string, on bool) {
	text := strconv.FormatBool(on)
	f.set(section, key, text, text)
}

// SetApplicationCredential makes the application credential of login the only credential in [Global]. A password, a
// token or a trust that stayed would be used in its place. A credential that is given by name needs login.UserID.
func (f *ConfFile) SetApplicationCredential(login Global) error {
	current := f.Settings().Global
	// The entry that `cloud` names wins over the file's own login. With use-clouds alone, an entry fills in what the
	// file lacks, and its password would then be preferred to the new credential.
	mayGainPassword := current.UseClouds && current.Method() != MethodApplicationCredential
	if current.Cloud != "" || mayGainPassword {
		return fault.Errorf("%s: may take its login from a clouds.yaml, which could win over a new credential", f.name).
			WithFix("put the credential into that clouds.yaml, or remove use-clouds and cloud from [Global]")
	}

	var kept []string
	set := func(key, text string) {
		f.Set(sectionGlobal, key, text)
		kept = append(kept, key)
	}
	if login.ApplicationCredentialID != "" {
		set("application-credential-id", login.ApplicationCredentialID)
	} else {
		set("application-credential-name", login.ApplicationCredentialName)
		set("user-id", login.UserID)
	}
	set("application-credential-secret", login.ApplicationCredentialSecret.Reveal())

	isOfOldCredential := func(key string) bool { return isCredentialKey(key) && !slices.Contains(kept, key) }
	f.remove(f.find(sectionGlobal, isOfOldCredential))
	return nil
}

// isCredentialKey reports whether a folded name is a key of [Global], or an alias of one, that says who logs in, with
// which secret, and to which project.
func isCredentialKey(name string) bool {
	name = cmp.Or(globalAliases()[name], name)
	if _, known := new(Global).section().find(name); !known {
		return false
	}
	return isLoginKey(name) || strings.HasPrefix(name, "trust")
}

// set is Set, with the text also as it is to be written.
func (f *ConfFile) set(section, key, text, written string) {
	entry := f.newAssignment(key, text, written)
	found := f.find(section, func(name string) bool { return name == key })
	if len(found) == 0 {
		f.add(section, entry)
		return
	}

	earlier, last := found[:len(found)-1], found[len(found)-1]
	if old := f.entries[last].parsed; old.bare || old.text != text {
		f.entries[last] = entry
	}
	f.remove(earlier)
}

// add puts an assignment after the last one of its section.
func (f *ConfFile) add(section string, entry confEntry) {
	members := f.sectionEntries(section)
	if len(members) > 0 {
		f.insert(members[len(members)-1]+1, entry)
		return
	}

	if len(f.entries) > 0 {
		f.insert(len(f.entries), confEntry{written: f.lineEnd()})
	}
	header := confEntry{written: "[" + section + "]" + f.lineEnd(), parsed: &confLine{section: section}}
	f.entries = append(f.entries, header, entry)
}

func (f *ConfFile) insert(index int, entry confEntry) {
	if index == len(f.entries) {
		f.endLastLine()
	}
	f.entries = slices.Insert(f.entries, index, entry)
}

// endLastLine makes sure that the file's last entry does not run on into one that is added after it.
func (f *ConfFile) endLastLine() {
	last := &f.entries[len(f.entries)-1]
	line := last.parsed
	hasValue := line != nil && !line.isHeader() && !line.bare
	switch {
	case hasValue && strings.HasSuffix(strings.TrimRight(last.written, "\r\n"), `\`):
		*last = f.newAssignment(line.at.Key, line.text, quoteConfValue(line.text))
	case !strings.HasSuffix(last.written, "\n"):
		last.written += f.lineEnd()
	}
}

// remove takes the indexes of entries, in rising order.
func (f *ConfFile) remove(indexes []int) {
	for _, i := range slices.Backward(indexes) {
		f.entries = slices.Delete(f.entries, i, i+1)
	}
}

// find returns the indexes of a section's assignments whose folded key matches.
func (f *ConfFile) find(section string, matches func(key string) bool) []int {
	var found []int
	for _, i := range f.sectionEntries(section) {
		line := f.entries[i].parsed
		if !line.isHeader() && matches(foldName(line.at.Key)) {
			found = append(found, i)
		}
	}
	return found
}

// sectionEntries returns the indexes of a section's headers and assignments. A section may occur several times.
func (f *ConfFile) sectionEntries(section string) []int {
	var indexes []int
	inSection := false
	for i, entry := range f.entries {
		line := entry.parsed
		if line == nil {
			continue
		}
		if line.isHeader() {
			inSection = strings.EqualFold(line.section, section) && line.subsection == ""
		}
		if inSection {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func (f *ConfFile) newAssignment(key, text, written string) confEntry {
	line := &confLine{value: value{text: text, at: Origin{File: f.name, Key: key}}, shape: valueShape{quoted: true}}
	return confEntry{written: key + " = " + written + f.lineEnd(), parsed: line}
}

// lineEnd is that of the file's first line.
func (f *ConfFile) lineEnd() string {
	if len(f.entries) > 0 && strings.HasSuffix(f.entries[0].written, "\r\n") {
		return "\r\n"
	}
	return "\n"
}

var confEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\t", `\t`)

func quoteConfValue(text string) string { return `"` + confEscaper.Replace(text) + `"` }
