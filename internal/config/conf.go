package config

import (
	"cmp"
	"slices"
	"strings"

	"cleat/internal/fault"
)

// readConf applies a cloud.conf. The keys of [Global] are only collected, since a clouds.yaml and
// later files may yet add to them.
func (r *reader) readConf(path, text string) error {
	lines, faults := parseConf(path, text)
	if len(faults) > 0 {
		return r.firstFault(faults)
	}
	return r.readConfLines(lines)
}

// readConfLines takes lines that start with a header, and applies them section by section.
func (r *reader) readConfLines(lines []confLine) error {
	r.noteInternalRequests(lines)
	for len(lines) > 0 {
		end := 1
		for end < len(lines) && !lines[end].isHeader() {
			end++
		}
		if err := r.readSection(lines[0], lines[1:end]); err != nil {
			return err
		}
		lines = lines[end:]
	}
	return nil
}

func (r *reader) readSection(header confLine, lines []confLine) error {
	class := r.config.Classes[header.subsection]
	s, err := findSection(header, append(r.config.sections(), class.section()))
	if err != nil {
		r.warn(err)
		return nil
	}

	switch s.name {
	case sectionGlobal:
		r.collectGlobal(s, header.subsection, lines)
		return nil
	case sectionClass:
		// The keys of s point into class, which is a copy of the map's entry.
		s.name = namedSection(s.name, header.subsection)
		err := r.applyLines(s, lines)
		if r.config.Classes == nil {
			r.config.Classes = map[string]LoadBalancerClass{}
		}
		r.config.Classes[header.subsection] = class
		return err
	default:
		return r.applyLines(s, lines)
	}
}

// findSection returns the section that a header opens. Its error says why the section is ignored.
func findSection(header confLine, sections []section) (section, error) {
	i := slices.IndexFunc(sections, func(s section) bool { return strings.EqualFold(s.name, header.section) })
	if i < 0 {
		return section{}, unknownSection(header, sections)
	}

	s, hasName := sections[i], header.subsection != ""
	takesName := s.name == sectionClass || s.name == sectionGlobal
	switch {
	case s.name == sectionClass && !hasName:
		return section{}, header.at.errorf(`[%s] is ignored: it needs a name, as in [%[1]s "internet"]`, s.name)
	case hasName && !takesName:
		written := namedSection(s.name, header.subsection)
		return section{}, header.at.errorf("[%s] is ignored: [%s] takes no name", written, s.name)
	}
	return s, nil
}

func unknownSection(header confLine, sections []section) error {
	var names []string
	for _, s := range sections {
		names = append(names, s.name)
	}
	unknown := header.at.errorf("unknown section [%s] is ignored", header.section)
	if near := Nearest(header.section, names); near != "" {
		return unknown.WithFix("did you mean [%s]?", near)
	}
	return unknown
}

// applyLines stores the assignments of any section but [Global].
func (r *reader) applyLines(s section, lines []confLine) error {
	for i, line := range lines {
		k, known := s.find(foldName(line.at.Key))
		if !known {
			r.warnUnknownKey(s, line, lines[:i])
			continue
		}

		v := r.reviewLine(s, k, line)
		err := r.apply(s, k, v)
		switch {
		case err == nil:
		case r.exam != nil:
			r.exam.Values = append(r.exam.Values, err)
		case slices.Contains(r.unusedSections, s.name):
			r.warn(err)
		default:
			return err
		}
	}
	return nil
}

// collectGlobal adds the assignments of [Global], or of [Global "cloud"], to r.globals.
func (r *reader) collectGlobal(s section, cloud string, lines []confLine) {
	if r.globals[cloud] == nil {
		r.globals[cloud] = values{}
	}
	global, aliases := r.globals[cloud], globalAliases()
	for i, line := range lines {
		name := foldName(line.at.Key)
		k, known := s.find(cmp.Or(aliases[name], name))
		if !known {
			r.warnUnknownKey(s, line, lines[:i])
			continue
		}

		v := r.reviewLine(s, k, line)
		if old := global[name]; old.text != "" && old.text != v.text && old.at.File == v.at.File {
			r.warn(v.at.errorf("replaces the value given on line %d", old.at.Line))
		}
		global[name] = v
	}
}

// confCredential returns the keys of the chosen [Global] section, with those of a clouds.yaml that it refers to.
func (r *reader) confCredential(paths []string, cloud string) (credential, error) {
	files, header := strings.Join(paths, ", "), globalHeader(cloud)
	global, found := r.globals[cloud]
	if !found {
		if !r.globals[""].usesClouds() {
			return credential{}, r.missingGlobal(files, cloud)
		}
		// No section has that name, so it names an entry of the clouds.yaml.
		global, header = r.globals[""], globalHeader("")
		global["cloud"] = value{text: cloud, at: Origin{Key: "--os-cloud"}}
	}
	r.resolveAliases(global)

	if global.usesClouds() || global.has("cloud") {
		if err := r.addCloud(global); err != nil {
			return credential{}, err
		}
	} else if global.has("clouds-file") {
		r.warn(global["clouds-file"].at.errorf("is ignored unless use-clouds is true"))
	}
	return credential{values: global, place: files + ": " + header, spell: func(key string) string { return key }}, nil
}

// resolveAliases copies each project-* value to its tenant-* key, unless that key is set too.
func (r *reader) resolveAliases(global values) {
	aliases := globalAliases()
	for _, alias := range sortedKeys(aliases) {
		name := aliases[alias]
		if global.has(alias) && global.has(name) && global[alias].text != global[name].text {
			r.warn(global[alias].at.errorf("is ignored, because %s is set too", name))
		}
		global.fill(values{name: global[alias]})
	}
}

// globalHeader gives [Global "cloud"], or [Global] for an empty name.
func globalHeader(cloud string) string {
	if cloud == "" {
		return "[" + sectionGlobal + "]"
	}
	return "[" + namedSection(sectionGlobal, cloud) + "]"
}

func (r *reader) missingGlobal(files, cloud string) error {
	missing := fault.Errorf("%s: has no %s section", files, globalHeader(cloud))
	if len(r.globals) == 0 {
		return missing.WithFix("add one with auth-url and a credential")
	}

	var headers []string
	for _, name := range sortedKeys(r.globals) {
		headers = append(headers, globalHeader(name))
	}
	return missing.WithChoices(headers...).WithFix("choose one of them")
}
