package config

import (
	"cmp"
	"regexp"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// These match the backslashes that a shell removes, outside quotes and inside double quotes.
var (
	bareEscape   = regexp.MustCompile(`\\(?:\n|(.))`)
	quotedEscape = regexp.MustCompile("\\\\(?:\\n|([$`\"\\\\]))")
)

func concat(a, b variable) variable {
	const maxLength = 16 << 10 // A=$A$A doubles with every line
	if len(a.text)+len(b.text) > maxLength {
		return unknownValue("a text that is too long")
	}
	joined := knownValue(a.text + b.text)
	joined.dependsOn = cmp.Or(a.dependsOn, b.dependsOn)
	return joined
}

// expand gives a word's text, and sets the variable of any ${NAME:=default} in it. The library's expand.Literal is of
// no use here: it keeps unquoted backslashes, and cannot say that a value is unknown.
func (sh *shell) expand(word *syntax.Word) variable {
	if word == nil {
		return knownValue("")
	}
	v := sh.expandParts(word.Parts, bareEscape)

	home := sh.lookup("HOME")
	if startsAtHome(word) && home.set {
		v.text = strings.TrimPrefix(v.text, "~")
		return concat(home, v)
	}
	return v
}

// startsAtHome reports whether a word starts with an unquoted ~/.
func startsAtHome(word *syntax.Word) bool {
	if len(word.Parts) == 0 {
		return false
	}
	first, unquoted := word.Parts[0].(*syntax.Lit)
	return unquoted && strings.HasPrefix(first.Value, "~/")
}

func (sh *shell) expandParts(parts []syntax.WordPart, escape *regexp.Regexp) variable {
	v := knownValue("")
	for _, part := range parts {
		next := sh.expandPart(part, escape)
		v = concat(v, next)
	}
	return v
}

func (sh *shell) expandPart(part syntax.WordPart, escape *regexp.Regexp) variable {
	switch part := part.(type) {
	case *syntax.Lit:
		return knownValue(escape.ReplaceAllString(part.Value, "$1"))
	case *syntax.SglQuoted:
		if part.Dollar {
			text, _, _ := expand.Format(new(expand.Config), part.Value, nil) // fails only for arguments
			return knownValue(text)
		}
		return knownValue(part.Value)
	case *syntax.DblQuoted:
		return sh.expandParts(part.Parts, quotedEscape)
	case *syntax.ParamExp:
		return sh.expandParameter(part, escape)
	}
	return unknownValue("a command")
}

const unsupportedExpansion = "a $ expansion (put a literal $ in single quotes)"

// expandParameter handles $NAME, and ${NAME} with a default, an alternative, or a prefix or suffix to remove.
func (sh *shell) expandParameter(p *syntax.ParamExp, escape *regexp.Regexp) variable {
	if !isPlainParameter(p) {
		return unknownValue(unsupportedExpansion)
	}
	v := sh.lookup(p.Param.Value)
	if p.Exp == nil || !v.isKnown() {
		return v
	}

	// With a colon in the operator, an empty variable counts as missing too.
	op, hasColon := strings.CutPrefix(p.Exp.Op.String(), ":")
	countsAsEmpty := hasColon && v.text == ""
	missing := !v.set || countsAsEmpty
	switch op {
	case "-", "=":
		if !missing {
			return v
		}
		v = sh.expandOperand(p.Exp, escape)
		if op == "=" {
			sh.store(p.Param, v)
		}
		return v
	case "+":
		if missing {
			return knownValue("")
		}
		return sh.expandOperand(p.Exp, escape)
	case "?":
		return v
	}
	affix := sh.expandOperand(p.Exp, escape)
	return trimAffix(v.text, op, affix)
}

// isPlainParameter reports whether p takes the whole of an ordinary variable, which only the script or the environment
// can have set.
func isPlainParameter(p *syntax.ParamExp) bool {
	if p.Param == nil || !syntax.ValidName(p.Param.Value) || strings.HasPrefix(p.Param.Value, "BASH") {
		return false
	}
	return !p.Excl && !p.Length && p.Index == nil && p.Slice == nil && p.Repl == nil
}

// expandOperand expands the word after the operator, such as the default in ${NAME:-default}.
func (sh *shell) expandOperand(expansion *syntax.Expansion, escape *regexp.Regexp) variable {
	if expansion.Word == nil {
		return knownValue("")
	}
	return sh.expandParts(expansion.Word.Parts, escape)
}

// trimAffix handles ${NAME%suffix} and ${NAME#prefix} where no pattern is involved.
func trimAffix(text, op string, affix variable) variable {
	if !affix.isKnown() || hasWildcard(affix.text) {
		return unknownValue(unsupportedExpansion)
	}
	switch op {
	case "%", "%%":
		return knownValue(strings.TrimSuffix(text, affix.text))
	case "#", "##":
		return knownValue(strings.TrimPrefix(text, affix.text))
	}
	return unknownValue(unsupportedExpansion)
}
