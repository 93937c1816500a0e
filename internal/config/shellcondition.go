package config

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// outcome is a command's exit status, as far as it can be known.
type outcome int

const (
	undecided outcome = iota
	succeeds
	fails
)

func outcomeOf(ok bool) outcome {
	if ok {
		return succeeds
	}
	return fails
}

func (o outcome) not() outcome {
	if o == undecided {
		return o
	}
	return outcomeOf(o == fails)
}

// and is the outcome of o && other.
func (o outcome) and(other outcome) outcome {
	switch {
	case o == fails || other == fails:
		return fails
	case o == succeeds && other == succeeds:
		return succeeds
	}
	return undecided
}

// or is the outcome of o || other.
func (o outcome) or(other outcome) outcome { return o.not().and(other.not()).not() }

// test decides [ ... ] for comparisons of text. Tests of files stay undecided.
func (sh *shell) test(args []*syntax.Word) outcome {
	if n := len(args); n > 0 && args[n-1].Lit() == "]" {
		args = args[:n-1]
	}
	switch {
	case len(args) > 1 && args[0].Lit() == "!":
		return sh.test(args[1:]).not()
	case len(args) == 1:
		return sh.compare(args[0], "!=", nil)
	case len(args) == 2:
		return sh.compare(args[1], args[0].Lit(), nil)
	case len(args) == 3:
		return sh.compare(args[0], args[1].Lit(), args[2])
	}
	return undecided
}

// testClause decides [[ ... ]] for comparisons of text.
func (sh *shell) testClause(expr syntax.TestExpr) outcome {
	switch expr := expr.(type) {
	case *syntax.Word:
		return sh.compare(expr, "!=", nil)
	case *syntax.UnaryTest:
		if expr.Op == syntax.TsNot {
			return sh.testClause(expr.X).not()
		}
		if word, ok := expr.X.(*syntax.Word); ok {
			return sh.compare(word, expr.Op.String(), nil)
		}
	case *syntax.BinaryTest:
		return sh.binaryTest(expr)
	}
	return undecided
}

func (sh *shell) binaryTest(expr *syntax.BinaryTest) outcome {
	if expr.Op == syntax.AndTest || expr.Op == syntax.OrTest {
		left := sh.testClause(expr.X)
		right := sh.testClause(expr.Y)
		if expr.Op == syntax.AndTest {
			return left.and(right)
		}
		return left.or(right)
	}

	left, leftIsWord := expr.X.(*syntax.Word)
	right, rightIsWord := expr.Y.(*syntax.Word)
	if !leftIsWord || !rightIsWord {
		return undecided
	}
	pattern := sh.expand(right)
	if hasWildcard(pattern.text) {
		return undecided
	}
	return sh.compare(left, expr.Op.String(), right)
}

func hasWildcard(text string) bool { return strings.ContainsAny(text, "*?[") }

// compare decides a comparison of two words. A nil word is the empty text, which is what -z and -n compare with.
func (sh *shell) compare(left *syntax.Word, op string, right *syntax.Word) outcome {
	a := sh.expand(left)
	b := sh.expand(right)
	if !a.isKnown() || !b.isKnown() {
		return undecided
	}
	switch op {
	case "=", "==", "-z":
		return outcomeOf(a.text == b.text)
	case "!=", "-n":
		return outcomeOf(a.text != b.text)
	}
	return undecided
}
