package config

import (
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// faultSearchBudget is how many bytes are parsed again, in all, to find the line of a syntax error.
const faultSearchBudget = 256 << 10

// The YAML library's errors have no types, so these match their text.
var (
	yamlErrorLine = regexp.MustCompile(`^yaml: line (\d+): `)
	yamlAnchor    = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
)

// yamlError words a syntax error afresh, since the library's text may quote a secret.
func yamlError(path, text string, err error) error {
	// The encoding is the cause to name if it is wrong, since the line may then look right in an editor.
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if err := checkEncoding(Origin{File: path, Line: i + 1}, strings.TrimRight(line, "\r")); err != nil {
			return err
		}
	}

	at := Origin{File: path, Line: faultyLine(lines, err)}
	line := lines[at.Line-1]
	at.Key = keyOnLine(line)

	// A no-break space turns its line into plain text, so the parser may fail only on the line after it.
	for n := at.Line; n >= max(at.Line-1, 1); n-- {
		if oddSeparator.MatchString(strings.TrimPrefix(strings.TrimLeft(lines[n-1], " "), "- ")) {
			return oddSeparatorError(path, n)
		}
	}

	switch {
	case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
		return at.errorf("is indented with a tab").WithFix("YAML needs spaces")
	case strings.HasPrefix(line, "```"):
		return at.errorf("is a Markdown fence, not YAML").WithFix("remove the line")
	case yamlAnchor.MatchString(err.Error()):
		return at.errorf("refers to an anchor that is not defined").
			WithFix("if the * is part of the value, put the value in single quotes")
	case strings.Contains(err.Error(), "exceeded max depth"):
		return at.errorf("is nested more than %d levels deep", maxYAMLDepth).
			WithFix("check that this is the right file")
	}
	return at.errorf("is not valid YAML").
		WithFix("check the indentation, and put a value that holds punctuation in single quotes")
}

// faultyLine finds the line after the longest beginning that parses, since the library often names the line on which
// the enclosing block starts, or none. Where the search would cost more than its budget, the library's line must do.
func faultyLine(lines []string, err error) int {
	budget := faultSearchBudget
	for n := min(linesRead(lines), len(lines)-1); n > 0; n-- {
		beginning := strings.Join(lines[:n], "\n")
		budget -= len(beginning)
		if budget < 0 {
			return min(max(libraryLine(err), 1), len(lines))
		}
		if _, err := firstDocument(beginning); err == nil {
			return n + 1
		}
	}
	return 1
}

// linesRead is how far the parser reads before it gives up. The fault is not later than that.
func linesRead(lines []string) int {
	text := strings.Join(lines, "\n")
	reader := strings.NewReader(text)
	decoder := yaml.NewDecoder(reader)
	var err error
	for err == nil {
		err = decoder.Decode(new(yaml.Node))
	}
	return strings.Count(text[:len(text)-reader.Len()], "\n") + 1
}

// libraryLine is zero if the error names no line.
func libraryLine(err error) int {
	match := yamlErrorLine.FindStringSubmatch(err.Error())
	if match == nil {
		return 0
	}
	line, _ := strconv.Atoi(match[1])
	return line
}
