package config

import (
	"errors"
	"regexp"
	"strings"
)

// confLine is a header or an assignment of a cloud.conf. The syntax is that of gopkg.in/gcfg.v1,
// whose own reader gives no line numbers, and stops at underscores and backslashes.
type confLine struct {
	// section is set for a header only.
	section, subsection string

	value
	shape valueShape
}

// valueShape records how a value was written, where that may not be what its writer meant.
type valueShape struct {
	quoted      bool // one pair of double quotes wraps all of it
	innerQuotes bool // double quotes were removed from a part of it
	comment     bool // a comment follows
	tight       bool // and no blank comes before that comment
	joined      bool // a backslash joined the next line
	control     bool // \n or \t became a line break or a tab
}

const (
	blanks      = `[\s\pZ\p{Cf}]*`
	namePattern = `(\pL[\pL\p{Nd}_.‐‑–—−-]*)`
)

var (
	confHeader = regexp.MustCompile(`^\[` + blanks + namePattern + blanks +
		`(?:"((?:[^"\\]|\\["\\])+)"|[“„]([^"“”]+)[”“]|'([^']+)')?` + blanks + `\]` + blanks + `(?:[#;].*)?$`)
	confKey     = regexp.MustCompile(`^` + namePattern + `(` + blanks + `)(=|[#;]|$)`)
	nameEscapes = regexp.MustCompile(`\\(.)`)
)

// parseConf gives one fault for each line that it cannot read.
func parseConf(path, text string) (parsed []confLine, faults []error) {
	lines := strings.Split(strings.ReplaceAll(text, "\r", ""), "\n")
	for i := 0; i < len(lines) && len(faults) < maxWarnings; {
		line, used, err := parseConfLine(lines[i:], Origin{File: path, Line: i + 1})
		if err != nil {
			faults = append(faults, err)
		}
		if line != nil {
			parsed = append(parsed, *line)
		}
		i += max(used, 1)
	}
	return parsed, faults
}

// parseConfLine reads lines[0], and any lines that continue it. It gives nil for a comment.
func parseConfLine(lines []string, at Origin) (line *confLine, used int, err error) {
	text := strings.TrimLeftFunc(lines[0], isBlank)
	if text == "" || text[0] == '#' || text[0] == ';' {
		return nil, 1, nil
	}
	if m := confHeader.FindStringSubmatch(text); m != nil {
		subsection := nameEscapes.ReplaceAllString(m[2], "$1") + m[3] + m[4]
		return &confLine{section: m[1], subsection: subsection, value: value{at: at}}, 1, nil
	}
	if text[0] == '[' {
		return nil, 0, at.errorf(`is not a section header; write [Name] or [Name "name"] alone on its line`)
	}
	m := confKey.FindStringSubmatch(text)
	if m == nil {
		at.Key = keyOnLine(text)
		return nil, 0, at.errorf("is not of the form key = value; a comment starts with # or ;")
	}
	at.Key = m[1]
	if m[3] != "=" {
		return &confLine{value: value{bare: true, at: at}}, 1, nil
	}
	rest := text[len(m[0]):]
	if strings.Trim(m[2], " \t") != "" { // odd blanks before "=" show that those after it are padding too
		rest = trimBlanks(rest)
	}
	var s valueScanner
	if used, err = s.scan(rest, lines[1:]); err != nil {
		at.Key = keyOnLine(text)
		return nil, 0, at.errorf("%w", err)
	}
	return &confLine{value: value{text: string(s.text[:s.end]), at: at}, shape: s.shape}, used, nil
}

// valueScanner resolves the quotes, escapes and comment of one value.
type valueScanner struct {
	text  []byte
	end   int // the length of text without its trailing blanks
	shape valueShape

	inQuote         bool
	quotes, outside int  // double quotes, and characters outside them
	escaped, stray  bool // backslashes that were escapes, and that were kept
}

func (s *valueScanner) scan(line string, following []string) (used int, err error) {
	line = strings.TrimLeft(line, " \t")
	for used = 1; s.scanLine(line, used <= len(following)); used++ {
		line = following[used-1]
	}
	switch {
	case s.inQuote:
		return 0, errors.New(`a double quote is not closed; close it, or write \" for a quote that is part of the value`)
	case s.escaped && s.stray:
		return 0, errors.New(`some backslashes are escapes and some are not; put the value in double quotes and write \\ for each backslash`)
	}
	s.shape.quoted = s.quotes == 2 && s.outside == 0
	s.shape.innerQuotes = s.quotes > 0 && !s.shape.quoted
	return used, nil
}

// scanLine reports whether the value goes on in the next line.
func (s *valueScanner) scanLine(line string, hasNext bool) bool {
	for i := 0; i < len(line); i++ {
		c := line[i]
		switch {
		case c == '\\' && i+1 == len(line) && hasNext && !s.inQuote:
			s.end, s.shape.joined = len(s.text), true
			return true
		case c == '\\':
			i += s.escape(line[i+1:])
		case c == '"':
			s.inQuote = !s.inQuote
			s.quotes++
			s.end = len(s.text)
		case s.inQuote:
			s.keep(c)
		case c == '#' || c == ';':
			s.shape.comment, s.shape.tight = true, s.end == len(s.text)
			return false
		case c == ' ' || c == '\t':
			s.text = append(s.text, c)
		default:
			s.keep(c)
		}
	}
	return false
}

// escape handles a backslash, and returns how many bytes of rest belong to it.
func (s *valueScanner) escape(rest string) int {
	if rest == "" || rest[0] != '"' && (!s.inQuote || strings.IndexByte(`\nt`, rest[0]) < 0) {
		s.stray = true
		s.keep('\\')
		return 0
	}
	c := rest[0]
	if i := strings.IndexByte("nt", c); i >= 0 {
		c, s.shape.control = "\n\t"[i], true
	}
	s.escaped = true
	s.keep(c)
	return 1
}

func (s *valueScanner) keep(c byte) {
	s.text = append(s.text, c)
	s.end = len(s.text)
	if !s.inQuote {
		s.outside++
	}
}
