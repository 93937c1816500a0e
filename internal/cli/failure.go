package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// failureVersion is that of a document that has nothing but an error. Fields may be added within it.
const failureVersion = 1

// failureReason says in one word why a command has failed.
type failureReason string

const (
	reasonFailed      failureReason = "failed"
	reasonUsage       failureReason = "usage"
	reasonInterrupted failureReason = "interrupted"
)

// failureReport is the field "error" of the JSON of a command that has failed.
type failureReport struct {
	Reason failureReason `json:"reason"`
	// Message is the whole error, as on the standard error.
	Message string `json:"message"`
	problemReport
	// Problems has an item for each problem, if there are several.
	Problems []problemReport `json:"problems,omitempty"`
}

// problemReport is an error taken apart.
type problemReport struct {
	Problem   string   `json:"problem"`
	Setting   string   `json:"setting,omitempty"`
	Choices   []string `json:"choices,omitempty"`
	Fix       string   `json:"fix,omitempty"`
	RequestID string   `json:"requestID,omitempty"`
}

func newFailureReport(reason failureReason, err error) failureReport {
	report := failureReport{Reason: reason, Message: err.Error(), problemReport: newProblemReport(err)}
	parts := fault.Parts(err)
	if len(parts) == 1 {
		return report
	}

	for _, part := range parts {
		report.Problems = append(report.Problems, newProblemReport(part))
	}
	// One problem's setting beside another's choices would mislead.
	first := report.Problems[0]
	report.Setting, report.Choices, report.RequestID = first.Setting, first.Choices, first.RequestID
	return report
}

func newProblemReport(err error) problemReport {
	described := fault.Describe(err)
	report := problemReport{
		Problem: described.Problem,
		Setting: described.Setting,
		Fix:     described.Fix(),
	}
	for _, choice := range described.Choices {
		// A message quotes the names that users have chosen. A field needs no such quotes.
		if bare, err := strconv.Unquote(choice); err == nil {
			choice = bare
		}
		report.Choices = append(report.Choices, choice)
	}
	if request, ok := fault.Find[*openstack.Error](err); ok {
		report.RequestID = request.RequestID
	}
	return report
}

// asksForJSON reports whether the last -o of a command line is json. It does not rely on the parser, which stops at
// the first bad flag, and takes -o for the value of a flag whose shell variable was empty.
func asksForJSON(cmd *cobra.Command, args []string) bool {
	format := ""
	for i, arg := range args {
		if arg == "--" {
			break
		}
		value, isOutput := cutOutputFlag(cmd, arg)
		if !isOutput {
			continue
		}

		if value == "" && i+1 < len(args) {
			value = args[i+1]
		}
		switch value = strings.TrimPrefix(value, "="); value {
		case string(outputJSON), string(outputTable), string(outputYAML):
			format = value
		}
	}
	return format == string(outputJSON)
}

// cutOutputFlag returns what follows --output or -o in an argument. Other letters may precede the o, as in -yo.
func cutOutputFlag(cmd *cobra.Command, arg string) (rest string, found bool) {
	if strings.HasPrefix(arg, "--") {
		return strings.CutPrefix(arg, "--output")
	}
	letters, isFlag := strings.CutPrefix(arg, "-")
	if !isFlag {
		return "", false
	}

	for letters != "" {
		flag := cmd.Flags().ShorthandLookup(letters[:1])
		if flag == nil || flag.NoOptDefVal == "" {
			break
		}
		letters = letters[1:]
	}
	return strings.CutPrefix(letters, "o")
}

// releaseJSON prints what a command with -o json has printed, and with it the command's error if that is a failure.
func releaseJSON(ctx context.Context, stdout, stderr io.Writer, printed []byte, err error) error {
	reason := reasonFailed
	switch status := exitStatus(err); {
	case status == exitOK || status == exitPending:
		if _, err := stdout.Write(printed); err != nil {
			return fmt.Errorf("write the result: %w", err)
		}
		return nil
	case status == exitUsage:
		reason = reasonUsage
	case ctx.Err() != nil:
		reason = reasonInterrupted
	}
	return printWithFailure(stdout, stderr, printed, newFailureReport(reason, err))
}

// printWithFailure prints one JSON document, made of what a command has printed and of its failure. An object keeps
// its fields and gains "error". A list becomes the field "items". Other text goes to the standard error.
func printWithFailure(stdout, stderr io.Writer, printed []byte, failure failureReport) error {
	result := bytes.TrimSpace(printed)
	if len(result) > 0 && !json.Valid(result) {
		fmt.Fprintf(stderr, "%s\n", result)
		result = nil
	}

	fields, isObject := bytes.CutPrefix(result, []byte("{"))
	if !isObject {
		return printJSON(stdout, struct {
			Version int             `json:"version"`
			Items   json.RawMessage `json:"items,omitempty"`
			Error   failureReport   `json:"error"`
		}{Version: failureVersion, Items: result, Error: failure})
	}

	// The object is extended as text, since a map would lose the order of its fields.
	document := bytes.NewBufferString("{")
	if fields = bytes.TrimSpace(bytes.TrimSuffix(fields, []byte("}"))); len(fields) > 0 {
		fmt.Fprintf(document, "%s,", fields)
	}
	document.WriteString(`"error":`)
	encodeErr := printJSON(document, failure)
	document.WriteString("}")
	return errors.Join(encodeErr, printJSON(stdout, json.RawMessage(document.Bytes())))
}
