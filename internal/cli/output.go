package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"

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
	if err := checkChoice(value, string(outputTable), string(outputJSON)); err != nil {
		return err
	}
	*f = outputFormat(value)
	return nil
}

// printJSON prints a command's result. If the command then fails, execute adds the field "error" to it.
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
	formats := completeWith(string(outputTable), string(outputJSON), string(outputYAML))
	_ = cmd.RegisterFlagCompletionFunc("output", formats) // fails only for an unknown flag
	return &format
}

func (f *specFormat) String() string { return string(*f) }
func (f *specFormat) Type() string   { return "format" }

func (f *specFormat) Set(value string) error {
	if err := checkChoice(value, string(outputTable), string(outputJSON), string(outputYAML)); err != nil {
		return err
	}
	*f = specFormat(value)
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
