// Package clip shortens names, messages and lists of errors that must fit a limit. It never cuts a character in half.
package clip

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// MaxEvent is the length of the longest Event, in bytes. Kubernetes' newer API for Events takes no more.
	MaxEvent = 1024
	// MaxQuote is how many bytes of a user's value a message quotes.
	MaxQuote = 80
	// MaxListed is how many problems of one kind a message lists. The rest are counted.
	MaxListed = 5
)

// End cuts off the end of a text that has more than limit bytes.
func End(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:max(limit, 0)], "")
}

// Quote returns as much of a user's value as a message should repeat.
func Quote(value string) string { return End(value, MaxQuote) }

// Middle cuts the middle out of a message that has more than limit bytes. The start of a message names the object,
// and its end holds the request ID and the fix.
func Middle(message string, limit int) string {
	const gap = " [...] "
	if len(message) <= limit {
		return message
	}

	tail := (limit - len(gap)) / 3
	head := limit - len(gap) - tail
	return End(message, head) + gap + strings.ToValidUTF8(message[len(message)-tail:], "")
}

// Errors returns the first few of many problems of one kind, followed by one that counts the rest.
func Errors(problems []error) []error {
	if len(problems) <= MaxListed {
		return problems
	}
	rest := fmt.Errorf("and %d more like these", len(problems)-MaxListed)
	return append(slices.Clone(problems[:MaxListed]), rest)
}
