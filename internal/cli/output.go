package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"
)

// outputFormat is the value of -o.
type outputFormat string

const (
	outputTable outputFormat = "table"
	outputJSON  outputFormat = "json"
)

func addOutputFlag(flags *pflag.FlagSet) *outputFormat {
	format := outputTable
	flags.VarP(&format, "output", "o", "Output format: table or json.")
	return &format
}

func (f *outputFormat) String() string { return string(*f) }
func (f *outputFormat) Type() string   { return "format" }

func (f *outputFormat) Set(value string) error {
	if outputFormat(value) != outputTable && outputFormat(value) != outputJSON {
		return errors.New("use table or json")
	}
	*f = outputFormat(value)
	return nil
}

func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return fmt.Errorf("write the result: %w", err)
	}
	return nil
}

// specFormat is the value of -o where a spec can be printed.
type specFormat outputFormat

const outputYAML specFormat = "yaml"

func addSpecOutputFlag(cmd *cobra.Command, usage string) *specFormat {
	format := specFormat(outputTable)
	cmd.Flags().VarP(&format, "output", "o", usage)
	formats := cobra.FixedCompletions([]string{string(outputTable), string(outputJSON), string(outputYAML)}, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc("output", formats) // fails only for an unknown flag
	return &format
}

func (f *specFormat) String() string { return string(*f) }
func (f *specFormat) Type() string   { return "format" }

func (f *specFormat) Set(value string) error {
	if specFormat(value) != outputYAML && new(outputFormat).Set(value) != nil {
		return errors.New("use table, yaml or json")
	}
	*f = specFormat(value)
	return nil
}

// plain keeps a name from the cloud from steering the terminal or breaking a table.
func plain(text string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsControl(c) {
			return '?'
		}
		return c
	}, text)
}

func printTable(w io.Writer, rows [][]string) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(table, plain(cell), "\t")
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush() // into memory
	for line := range strings.Lines(text.String()) {
		if _, err := fmt.Fprintln(w, strings.TrimRight(line, " \n")); err != nil {
			return fmt.Errorf("write the result: %w", err)
		}
	}
	return nil
}

// terminalOf returns the descriptor of a writer, and whether that is a terminal which takes escape sequences.
func terminalOf(w io.Writer) (descriptor int, ok bool) {
	file, ok := w.(*os.File)
	if !ok {
		return 0, false
	}
	descriptor = int(file.Fd()) //nolint:gosec // a descriptor fits
	return descriptor, term.IsTerminal(descriptor) && os.Getenv("TERM") != "dumb"
}
