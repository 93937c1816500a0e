package config

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

var (
	// shellPadding matches the start of a line up to its first name, where a no-break space can only mean a plain one.
	shellPadding = regexp.MustCompile(`(?m)^[\t\pZ\p{Cf}]*(?:export[\pZ\p{Cf}]+)?`)
	// spacedVariable matches OS_NAME = value, which a shell takes for a command.
	spacedVariable = regexp.MustCompile(`^(?:export\s+)?(OS_[A-Z_]+)[\s\pZ]+=`)
	// windowsVariable matches an assignment of cmd.exe or of PowerShell.
	windowsVariable = regexp.MustCompile(`^(?i:set\s+"?|\$env:)(OS_[A-Z_]+)\s*=`)
)

// The shell parser recurses without a limit, so what it is given must have one.
const (
	maxScriptSize     = 128 << 10
	maxScriptBrackets = 1000
)

// openrcCredential reads the OS_* variables that an openrc file would set, without running it.
func (r *reader) openrcCredential(path, text, cloud string) (credential, error) {
	script, err := parseScript(path, shellPadding.ReplaceAllStringFunc(text, plainBlanks))
	if err != nil {
		return credential{}, err
	}
	sh := &shell{reader: r, path: path, variables: map[string]variable{}, functions: map[string]*syntax.Stmt{}}
	sh.runAll(script.Stmts)
	settings, err := sh.settings()
	if err != nil {
		return credential{}, err
	}

	if settings.has("cloud") && !settings.has("auth-url") {
		return r.namedCloudCredential(cmp.Or(cloud, settings["cloud"].text), settings)
	}
	if cloud != "" {
		r.warn(Origin{File: path}.errorf("an openrc file holds one cloud, so the name %q is ignored", cloud))
	}
	return r.variablesCredential(path, settings)
}

func parseScript(path, text string) (*syntax.File, error) {
	if len(text) > maxScriptSize {
		return nil, Origin{File: path}.errorf("is larger than 128 KiB, too large for an openrc file").
			WithFix("check the path")
	}
	lines := strings.Split(text, "\n")
	if err := checkScriptLines(path, lines); err != nil {
		return nil, err
	}

	script, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		return nil, scriptError(path, lines, err)
	}
	return script, nil
}

// checkScriptLines refuses too many brackets, and assignments that would parse but set nothing.
func checkScriptLines(path string, lines []string) error {
	brackets := 0
	for i, line := range lines {
		at := Origin{File: path, Line: i + 1}
		brackets += strings.Count(line, "(") + strings.Count(line, "[")
		if brackets > maxScriptBrackets {
			return at.errorf("brings the file to more than 1,000 opening brackets, too many for an openrc file").
				WithFix("check the path")
		}
		if m := spacedVariable.FindStringSubmatch(line); m != nil {
			at.Key = m[1]
			return at.errorf("has a blank before =, which a shell does not allow").WithFix("remove it")
		}
		if m := windowsVariable.FindStringSubmatch(line); m != nil {
			at.Key = m[1]
			return at.errorf("is written for a Windows shell").WithFix("write export %s=VALUE", at.Key)
		}
	}
	return nil
}

// scriptError words a syntax error afresh, since the parser's own message may quote a secret.
func scriptError(path string, lines []string, err error) error {
	noticed := 0
	if parseErr, ok := errors.AsType[syntax.ParseError](err); ok {
		noticed = int(parseErr.Pos.Line())
	} else if langErr, ok := errors.AsType[syntax.LangError](err); ok {
		noticed = int(langErr.Pos.Line())
	}

	at := Origin{File: path, Line: firstBrokenAssignment(lines, min(noticed, len(lines)))}
	if at.Line > 0 {
		at.Key = keyOnLine(lines[at.Line-1])
	}
	return at.errorf("is not valid shell syntax").
		WithFix("close every quote, and put a value that holds punctuation in single quotes")
}

// firstBrokenAssignment returns the number of the first line, up to the one that the parser has noticed, whose
// assignment does not parse by itself. An unclosed quote pairs with the next one, so the parser notices it only later.
func firstBrokenAssignment(lines []string, noticed int) int {
	for i, line := range lines[:noticed] {
		if keyOnLine(line) == "" {
			continue
		}
		if _, err := syntax.NewParser().Parse(strings.NewReader(line), ""); err != nil {
			return i + 1
		}
	}
	return noticed
}

// settings gives the OS_* variables that the script leaves set.
func (sh *shell) settings() (values, error) {
	settings, known := values{}, variableKeys()
	var unknowable []string
	for _, written := range sortedKeys(sh.variables) {
		v := sh.variables[written]
		name, hasPrefix := strings.CutPrefix(foldName(written), "os-")
		switch {
		case !hasPrefix:
		case !slices.Contains(known, name) || written != variableName(name):
			sh.reader.warnUnknownVariable(name, v, known)
		case !v.isKnown():
			unknowable = append(unknowable, name)
		case v.text != "":
			settings[name] = v.value
		}
	}

	for _, name := range unknowable {
		v := sh.variables[variableName(name)]
		if !isDispensable(name, settings) {
			return nil, v.at.errorf("depends on %s, and an openrc file is never run", v.dependsOn).
				WithFix("write the value into the file, or source the file in a shell and leave out --cloud-config")
		}
		sh.reader.warn(v.at.errorf("is ignored: it depends on %s, and an openrc file is never run", v.dependsOn))
	}
	return settings, nil
}

// warnUnknownVariable warns of an OS_* variable that is unsupported or misspelt. It passes over the many variables of
// other tools that an openrc file may set.
func (r *reader) warnUnknownVariable(name string, v variable, known []string) {
	why, matters := r.whyUnsupported(name)
	if matters && !slices.Contains(known, name) {
		if v.text != "" || !v.isKnown() {
			r.warn(why.warning(v.at))
		}
		return
	}
	if near := nearestClientName(name, known); near != "" {
		r.warn(v.at.errorf("unknown variable is ignored").WithFix("did you mean %s?", variableName(near)))
	}
}

// isDispensable reports whether other settings do the job of the named one, as a project's ID does that of its name.
func isDispensable(name string, settings values) bool {
	global := renameClientKeys(settings)
	name = cmp.Or(clientNames()[name], name)
	stem := strings.TrimSuffix(strings.TrimSuffix(name, "-id"), "-name")
	switch {
	case isSecretKey(name):
		return global.hasSecret()
	case isLoginKey(name) && global.has("application-credential-id") && !global.has("password"):
		return true
	case name == "username" || name == "user-id":
		return global.has("username", "user-id")
	}
	return global.has(name, stem+"-id", stem+"-name")
}
