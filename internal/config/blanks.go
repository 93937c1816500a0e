package config

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// isBlank reports whether c is white space or invisible. Text that is pasted from a web page often has no-break and
// zero-width spaces.
func isBlank(c rune) bool { return unicode.IsSpace(c) || unicode.Is(unicode.Cf, c) }

func trimBlanks(text string) string { return strings.TrimFunc(text, isBlank) }

// plainBlanks turns no-break spaces into spaces, and drops zero-width ones.
func plainBlanks(text string) string {
	return strings.Map(func(c rune) rune {
		switch {
		case c < utf8.RuneSelf || !isBlank(c):
			return c
		case unicode.IsSpace(c):
			return ' '
		}
		return -1
	}, text)
}
