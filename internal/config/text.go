package config

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// DecodeText is the one place where cleat turns a user's bytes into text. It drops a byte order mark, and converts
// UTF-16 that has one to UTF-8. Any other bytes stay as they are: no encoding is guessed.
func DecodeText(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}

// inComment matches the start of a line whose rest is a comment in every kind of file.
var inComment = regexp.MustCompile(`^\s*[#;]|^[^"']*("[^"]*"|'[^']*')?\s+#`)

// settingsText returns decoded text with "\n" line ends, or refuses its encoding. A comment may be in any encoding.
func settingsText(path, text string) (string, error) {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		line = strings.TrimRight(line, "\r")
		if bad := strings.IndexRune(line, utf8.RuneError); bad >= 0 && inComment.MatchString(line[:bad]) {
			line = strings.Map(dropUndecodable, line)
		}
		if err := checkEncoding(Origin{File: path, Line: i + 1}, line); err != nil {
			return "", err
		}
		lines[i] = line
	}
	return strings.Join(lines, "\n"), nil
}

func dropUndecodable(c rune) rune {
	if c == utf8.RuneError {
		return -1
	}
	return c
}

// checkEncoding refuses a line, given without its line end, that shows that the file is not text that cleat reads.
func checkEncoding(at Origin, line string) error {
	switch {
	case strings.Contains(line, "\x00"):
		return at.errorf("has a NUL byte, so the file is half-written, UTF-32, or UTF-16 without a byte order mark").
			WithFix("save the file as UTF-8")
	case strings.Contains(line, "\r"):
		return at.errorf("has a carriage return (CR) without a line feed (LF)").
			WithFix("save the file as UTF-8, with LF or CRLF line ends")
	case strings.ContainsRune(line, utf8.RuneError): // an invalid byte, or what DecodeText makes of damaged UTF-16
		at.Key = keyOnLine(line)
		return at.errorf("is not UTF-8, or has a character that is damaged or cut short").
			WithFix("save the file as UTF-8")
	}
	return nil
}
