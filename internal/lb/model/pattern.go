package model

import (
	"regexp"
	"regexp/syntax"
	"strings"

	"github.com/gobwas/glob"
	globsyntax "github.com/gobwas/glob/syntax"

	"cleat/internal/fault"
)

// maxPatternSize bounds a compiled pattern, as compiledSize counts it.
const maxPatternSize = 2000

// compilePattern compiles a glob, or ~ and a regular expression, to match whole names.
func compilePattern(pattern string) (*regexp.Regexp, error) {
	expression, isExpression := strings.CutPrefix(pattern, "~")
	if !isExpression {
		if _, err := glob.Compile(pattern); err != nil {
			return nil, err
		}
		expression = globToExpression(pattern)
	}
	expression = "^(?:" + expression + ")$"

	// Parsing does not expand repeats, so the size is known before the memory is spent.
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return nil, err
	}
	if size := compiledSize(parsed); size > maxPatternSize {
		return nil, fault.Errorf("with its repeats written out it has %d parts, and the limit is %d", size, maxPatternSize).
			WithFix("use * or + in place of counts")
	}

	return regexp.Compile(expression)
}

// compiledSize estimates the instructions of an expression. A character class counts by its ranges.
// The parser refuses nested repeats that multiply to more than 1,000, so this cannot overflow.
func compiledSize(expression *syntax.Regexp) int {
	size := 0
	for _, sub := range expression.Sub {
		size += compiledSize(sub)
	}

	switch expression.Op {
	case syntax.OpRepeat:
		return (size + 1) * max(expression.Min, expression.Max, 1)
	case syntax.OpLiteral:
		return len(expression.Rune)
	case syntax.OpCharClass:
		return len(expression.Rune) / 2
	default:
		return size + 1
	}
}

// globToExpression translates a valid glob. The glob library matches by backtracking, which takes
// exponential time for some short patterns; a regular expression matches in linear time.
func globToExpression(pattern string) string {
	operators := map[globsyntax.TokenType]string{
		globsyntax.Any: "[^/]*", globsyntax.Super: "(?s:.*)", globsyntax.Single: "[^/]",
		globsyntax.TermsOpen: "(?:", globsyntax.TermSeparator: "|", globsyntax.TermsClose: ")",
		globsyntax.RangeOpen: "[", globsyntax.Not: "^", globsyntax.RangeBetween: "-", globsyntax.RangeClose: "]",
	}

	var expression strings.Builder
	lexer := globsyntax.NewLexer(pattern)
	for {
		token := lexer.Next()
		if token.Type == globsyntax.EOF || token.Type == globsyntax.Error {
			return expression.String()
		}
		if operator, ok := operators[token.Type]; ok {
			expression.WriteString(operator)
			continue
		}
		// QuoteMeta leaves the hyphen, which has a meaning inside a class.
		expression.WriteString(strings.ReplaceAll(regexp.QuoteMeta(token.Data), "-", `\-`))
	}
}
