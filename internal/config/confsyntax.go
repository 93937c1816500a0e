package config

import (
	"regexp"
	"strings"
)

// confLine is a header or an assignment of a cloud.conf. The syntax is that of gopkg.in/gcfg.v1,
// whose own reader gives no line numbers, and stops at underscores and backslashes.
type confLine struct {
	// section is set for a header only. subsection is the name in a header such as [Global "name"].
	section, subsection string

	value
	shape valueShape
	// lineCount is more than 1 if a backslash continues the value on the next line.
	lineCount int
}

func (l confLine) isHeader() bool { return l.section != "" }

// valueShape records how a value was written, where that may not be what its writer meant.
type valueShape struct {
	quoted         bool // one pair of double quotes wraps all of it
	innerQuotes    bool // double quotes were removed from a part of it
	comment        bool // a comment follows it
	commentTouches bool // that comment starts with no blank before it
	joined         bool // a backslash joined the next line to it
	controlEscape  bool // \n or \t became a line break or a tab
}

const (
	blanks      = `[\s\pZ\p{Cf}]*`
	namePattern = `(\pL[\pL\p{Nd}_.‐‑–—−-]*)`
)

var (
	// confHeader has the section, and its name in double, typographic or single quotes.
	confHeader = regexp.MustCompile(`^\[` + blanks + namePattern + blanks +
		`(?:"((?:[^"\\]|\\["\\])+)"|[“„]([^"“”]+)[”“]|'([^']+)')?` + blanks + `\]` + blanks + `(?:[#;].*)?$`)
	// confKey has the key, the blanks after it, and what ends it.
	confKey     = regexp.MustCompile(`^` + namePattern + `(` + blanks + `)(=|[#;]|$)`)
	nameEscapes = regexp.MustCompile(`\\(.)`)
)

// parseConf returns the headers and assignments of a cloud.conf, and one fault for each line that it cannot read.
func parseConf(path, text string) (parsed []confLine, faults []error) {
	lines := strings.Split(text, "\n")
	for i := 0; i < len(lines) && len(faults) < maxWarnings; {
		line, used, err := parseConfLine(lines[i:], Origin{File: path, Line: i + 1})
		if err != nil {
			faults = append(faults, err)
		}
		if line != nil {
			line.lineCount = used
			parsed = append(parsed, *line)
		}
		i += max(used, 1)
	}

	if len(faults) == 0 && len(parsed) > 0 && !parsed[0].isHeader() {
		at := parsed[0].at
		at.Key = keyOnLine(at.Key)
		faults = append(faults, at.errorf("comes before any section").WithFix("put a line such as [Global] above it"))
	}
	return parsed, faults
}

// parseConfLine reads lines[0], and any lines that continue it. It gives nil for a comment.
func parseConfLine(lines []string, at Origin) (line *confLine, used int, err error) {
	text := strings.TrimLeftFunc(lines[0], isBlank)
	if isCommentOrEmpty(text) {
		return nil, 1, nil
	}
	if m := confHeader.FindStringSubmatch(text); m != nil {
		subsection := nameEscapes.ReplaceAllString(m[2], "$1") + m[3] + m[4] // at most one of them has matched
		return &confLine{section: m[1], subsection: subsection, value: value{at: at}}, 1, nil
	}
	if text[0] == '[' {
		return nil, 0, at.errorf("is not a section header").WithFix(`write [Name] or [Name "name"] alone on its line`)
	}

	m := confKey.FindStringSubmatch(text)
	if m == nil {
		at.Key = keyOnLine(text)
		return nil, 0, at.errorf("is not of the form key = value; a comment starts with # or ;")
	}
	rest, padding, separator := text[len(m[0]):], m[2], m[3]
	at.Key = m[1]
	if separator != "=" {
		return &confLine{value: value{bare: true, at: at}}, 1, nil
	}
	// No-break spaces before "=" show that those after it are padding too, and not part of the value.
	if strings.Trim(padding, " \t") != "" {
		rest = trimBlanks(rest)
	}

	var s valueScanner
	used = s.scan(rest, lines[1:])
	if err := s.check(at); err != nil {
		return nil, 0, err
	}
	return &confLine{value: value{text: string(s.text[:s.end]), at: at}, shape: s.shape}, used, nil
}

// valueScanner resolves the quotes, escapes and comment of one value.
type valueScanner struct {
	text  []byte
	end   int // the length of text without its trailing blanks
	shape valueShape

	inQuote       bool
	quotes        int  // how many double quotes were seen
	unquoted      int  // how many characters were kept from outside them
	sawEscape     bool // a backslash started an escape
	keptBackslash bool // a backslash started none, and was kept
}

// scan reads a value that starts in line and may go on in the following ones. It returns how many lines it has read.
func (s *valueScanner) scan(line string, following []string) (used int) {
	continues := s.scanLine(strings.TrimLeft(line, " \t"), len(following) > 0)
	for used = 1; continues; used++ {
		continues = s.scanLine(following[used-1], len(following) > used)
	}

	s.shape.quoted = s.quotes == 2 && s.unquoted == 0
	s.shape.innerQuotes = s.quotes > 0 && !s.shape.quoted
	return used
}

// check refuses a scanned value whose meaning is in doubt.
func (s *valueScanner) check(at Origin) error {
	switch {
	case s.inQuote:
		at.Key = keyOnLine(at.Key)
		return at.errorf("a double quote is not closed").
			WithFix(`close it, or write \" for a quote that is part of the value`)
	case s.sawEscape && s.keptBackslash:
		at.Key = keyOnLine(at.Key)
		return at.errorf("some backslashes are escapes and some are not").
			WithFix(`put the value in double quotes and write \\ for each backslash`)
	}
	return nil
}

// scanLine reads one line of the value, and reports whether the value goes on in the next.
func (s *valueScanner) scanLine(line string, hasNext bool) (continues bool) {
	for i := 0; i < len(line); i++ {
		c := line[i]
		switch {
		case c == '\\' && i+1 == len(line) && hasNext && !s.inQuote:
			s.end = len(s.text)
			s.shape.joined = true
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
			s.shape.comment = true
			s.shape.commentTouches = s.end == len(s.text)
			return false
		case c == ' ' || c == '\t':
			s.text = append(s.text, c) // it counts only if more of the value follows
		default:
			s.keep(c)
		}
	}
	return false
}

// escape handles a backslash, and returns how many bytes of rest belong to it. \" is an escape anywhere; \\, \n and \t
// are escapes only inside double quotes.
func (s *valueScanner) escape(rest string) int {
	switch {
	case strings.HasPrefix(rest, `"`):
		s.keep('"')
	case s.inQuote && strings.HasPrefix(rest, `\`):
		s.keep('\\')
	case s.inQuote && strings.HasPrefix(rest, "n"):
		s.keep('\n')
		s.shape.controlEscape = true
	case s.inQuote && strings.HasPrefix(rest, "t"):
		s.keep('\t')
		s.shape.controlEscape = true
	default:
		s.keep('\\')
		s.keptBackslash = true
		return 0
	}
	s.sawEscape = true
	return 1
}

func (s *valueScanner) keep(c byte) {
	s.text = append(s.text, c)
	s.end = len(s.text)
	if !s.inQuote {
		s.unquoted++
	}
}
