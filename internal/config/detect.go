package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"cleat/internal/fault"
)

type fileKind int

const (
	kindConf fileKind = iota
	kindClouds
	kindOpenrc
	kindIngress
)

var errEmpty = errors.New("is empty: it has no settings")

// Each of these lines occurs in only one kind of file.
var (
	headerLine   = regexp.MustCompile(`^\[[\pZ\s]*\pL[^\]=]*(\][\pZ\s]*([#;].*)?)?$`)
	cloudsLine   = regexp.MustCompile(`^["']?clouds["']?[\pZ\s]*:|^\{.*"clouds"\s*:`)
	variableLine = regexp.MustCompile(`\bOS_[A-Z_]+[\pZ\s]*:?=`)
	ingressLine  = regexp.MustCompile(`(?i)^["']?(cluster-name|octavia)["']?[\pZ\s]*:|^\{.*"cluster-name"\s*:`)
	manifestLine = regexp.MustCompile(`^kind:\s*(Secret|ConfigMap)\b`)
)

// detectKind tells the kind of a file from the first line that only one kind can have.
func detectKind(path, text string) (fileKind, error) {
	firstLine, firstNumber, hasIngressKey := "", 0, false
	for i, line := range strings.Split(text, "\n") {
		isIndented := strings.HasPrefix(line, " ")
		line = trimBlanks(line)
		hasIngressKey = hasIngressKey || ingressLine.MatchString(line)
		switch {
		case isCommentOrEmpty(line):
			continue
		case manifestLine.MatchString(line):
			return 0, fault.Errorf("%s: is a Kubernetes manifest", path).WithFix("give the file that it holds")
		case headerLine.MatchString(line):
			return kindConf, nil
		case cloudsLine.MatchString(line):
			return kindClouds, nil
		case !isIndented && ingressLine.MatchString(line): // an indented key may be inside a manifest
			return kindIngress, nil
		case variableLine.MatchString(line):
			return kindOpenrc, nil
		case firstLine == "":
			firstLine, firstNumber = line, i+1
		}
	}
	if hasIngressKey {
		return kindIngress, nil
	}
	if firstLine == "" {
		return 0, fmt.Errorf("%s: %w", path, errEmpty)
	}

	// A cloud.conf whose header is broken or missing gets the more exact message of its own parser.
	setsKnownKey := keyOnLine(firstLine) != "" && strings.Contains(firstLine, "=")
	if setsKnownKey || strings.HasPrefix(firstLine, "[") {
		return kindConf, nil
	}
	return 0, Origin{File: path, Line: firstNumber}.errorf("is not a cloud.conf (no [Global] line), " +
		"a clouds.yaml (no clouds: line) or an openrc file (no export OS_AUTH_URL=... line)")
}

// confirmIngress takes the result of detectKind for a file that must be octavia-ingress-controller's. A file of no
// known kind passes, since the reader then names the line or the key that is at fault.
func confirmIngress(path string, kind fileKind, err error) (fileKind, error) {
	_, isOfNoKind := errors.AsType[*Fault](err)
	switch {
	case isOfNoKind:
		return kindIngress, nil
	case err == nil && kind != kindIngress:
		return 0, fault.Errorf("%s: is a cloud.conf, a clouds.yaml or an openrc file", path).
			WithFix("give a YAML file with the keys cluster-name, openstack and octavia, " +
				"or run cleat controller --controllers=ingress")
	}
	return kind, err
}

// isCommentOrEmpty takes a line without its indentation.
func isCommentOrEmpty(line string) bool {
	return line == "" || line[0] == '#' || line[0] == ';'
}

var leadingKey = regexp.MustCompile(`^(?:export\s+)?["']?([\w-]+)`)

// keyOnLine names the setting on a malformed line of any kind of file. It returns only names that cleat knows, since
// any other word may be part of a secret.
func keyOnLine(line string) string {
	match := leadingKey.FindStringSubmatch(trimBlanks(line))
	if match == nil {
		return ""
	}
	written := match[1]
	folded := foldName(written)
	for _, name := range []string{folded, strings.TrimPrefix(folded, "os-")} {
		if clientNames()[name] != "" || sectionOf(name) != "" {
			return written
		}
	}
	return ""
}
