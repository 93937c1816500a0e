package table_test

import (
	"errors"
	"io"
	"strings"
	"testing"

	"cleat/internal/table"
)

func TestWriteAlignsColumns(t *testing.T) {
	for name, test := range map[string]struct {
		rows [][]string
		want string
	}{
		"no rows": {},
		"a column is as wide as its widest cell": {
			rows: [][]string{{"NAME", "ZONE"}, {"worker-1", "az1"}},
			want: "NAME      ZONE\nworker-1  az1\n",
		},
		"width is in characters, not bytes": {
			rows: [][]string{{"größe", "1"}, {"size", "2"}},
			want: "größe  1\nsize   2\n",
		},
		"no line ends in spaces": {
			rows: [][]string{{"a", ""}, {"b", "long"}, {"", "c"}},
			want: "a\nb  long\n   c\n",
		},
		"an empty row starts a table with widths of its own": {
			rows: [][]string{{"a long name", "1"}, {}, {"b", "2"}},
			want: "a long name  1\n\nb  2\n",
		},
		"a cell cannot add a column or a line": {
			rows: [][]string{{"a\tb\nc", "1"}, {"d", "2"}},
			want: "a?b?c  1\nd      2\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got strings.Builder
			err := table.Write(&got, test.rows)
			if err != nil || got.String() != test.want {
				t.Errorf("got %q, %v; want %q", got.String(), err, test.want)
			}
		})
	}
}

func TestWriteReportsAReaderThatHasGone(t *testing.T) {
	reader, writer := io.Pipe()
	reader.Close()
	if err := table.Write(writer, [][]string{{"a"}}); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v, want the writer's error", err)
	}
}

func TestPrintableReplacesOnlyWhatCouldSteerATerminal(t *testing.T) {
	for text, want := range map[string]string{
		"web 1, größe ✓": "web 1, größe ✓",
		"\x1b[2Jweb":     "?[2Jweb",
		"web\r\n":        "web??",
		"\u009b2J":       "?2J",     // the one-character form of ESC [
		"web\u202egnp":   "web?gnp", // reverses the text that follows
		"web\xff":        "web\ufffd",
	} {
		if got := table.Printable(text); got != want {
			t.Errorf("Printable(%q) = %q, want %q", text, got, want)
		}
	}
}
