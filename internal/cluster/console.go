package cluster

import (
	"context"
	"fmt"
	"strings"
	"unicode"

	"cleat/internal/cluster/bootstrap"
)

const consoleLines = 30

// consoleExcerpt returns a sentence to append to an error, with the end of a server's console log. It hides the
// secrets that the server knows.
func (r *Run) consoleExcerpt(ctx context.Context, machine string) string {
	log, err := r.infra.ConsoleLog(ctx, machine, consoleLines)
	if err != nil {
		return fmt.Sprintf(" Its console log could not be read: %v", err)
	}

	// The control characters go first, since one in the middle of a secret would keep it from being recognised.
	log = withoutControlCharacters(log)
	_, tokenSecret, _ := strings.Cut(r.secrets.Token(machine), ".")
	log = bootstrap.Redactor(r.cluster.Spec, tokenSecret, r.secrets.Key(machine)).Replace(log)

	log = strings.TrimSpace(log)
	if log == "" {
		return " Its console log is empty, so check that the image boots on this cloud"
	}

	const linePrefix = "\n    | "
	lines := strings.Split(log, "\n")
	lines = lines[max(len(lines)-consoleLines, 0):]
	return " The console log of " + machine + " ends:" + linePrefix + strings.Join(lines, linePrefix)
}

// withoutControlCharacters keeps a log from steering the reader's terminal. It keeps the line ends.
func withoutControlCharacters(log string) string {
	return strings.Map(func(c rune) rune {
		if c != '\n' && unicode.IsControl(c) {
			return -1
		}
		return c
	}, log)
}
