package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var leadingKey = regexp.MustCompile(`^(?:export\s+)?["']?([\w-]+)`)

// keyOnLine names the setting on a malformed line. It returns only names that we know, since
// any other word may be part of a secret.
func keyOnLine(line string) string {
	match := leadingKey.FindStringSubmatch(trimBlanks(line))
	if match == nil {
		return ""
	}
	name := foldName(match[1])
	for _, name := range []string{name, strings.TrimPrefix(name, "os-")} {
		if clientNames()[name] != "" || homeOf(name) != "" {
			return match[1]
		}
	}
	return ""
}

// homeOf names the first section that has the key, if any does.
func homeOf(name string) string {
	for _, s := range new(Config).sections() {
		if _, ok := s.find(name); ok {
			return s.name
		}
	}
	return ""
}

type fileKind int

const (
	kindConf fileKind = iota
	kindClouds
	kindOpenrc
)

var (
	headerLine   = regexp.MustCompile(`^\[[\pZ\s]*\pL[^\]=]*(\][\pZ\s]*([#;].*)?)?$`)
	cloudsLine   = regexp.MustCompile(`^["']?clouds["']?[\pZ\s]*:|^\{.*"clouds"\s*:`)
	variableLine = regexp.MustCompile(`\bOS_[A-Z_]+[\pZ\s]*:?=`)
	manifestLine = regexp.MustCompile(`^kind:\s*(Secret|ConfigMap)\b`)
)

// detect tells the kind of a file from the first line that only one kind can have.
func detect(path, text string) (fileKind, error) {
	first, confKeys := 0, false
	for i, line := range strings.Split(text, "\n") {
		line = trimBlanks(line)
		switch {
		case line == "" || line[0] == '#' || line[0] == ';':
			continue
		case manifestLine.MatchString(line):
			return 0, fmt.Errorf("%s: is a Kubernetes manifest; give the file that it holds", path)
		case headerLine.MatchString(line):
			return kindConf, nil
		case cloudsLine.MatchString(line):
			return kindClouds, nil
		case variableLine.MatchString(line):
			return kindOpenrc, nil
		case first == 0:
			first, confKeys = i+1, line[0] == '[' || keyOnLine(line) != "" && strings.Contains(line, "=")
		}
	}
	switch {
	case first == 0:
		return 0, fmt.Errorf("%s: %w", path, errEmpty)
	case confKeys:
		return kindConf, nil
	}
	return 0, Origin{File: path, Line: first}.errorf("is not a cloud.conf (no [Global] line), " +
		"a clouds.yaml (no clouds: line) or an openrc file (no export OS_AUTH_URL=... line)")
}

var errEmpty = errors.New("is empty: it has no settings")
