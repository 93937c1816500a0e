package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

var (
	bareEscape   = regexp.MustCompile(`\\(?:\n|(.))`)
	quotedEscape = regexp.MustCompile("\\\\(?:\\n|([$`\"\\\\]))")
)

func literal(text string) variable { return variable{value: value{text: text}, set: true} }

func concat(a, b variable) variable {
	const maxLength = 16 << 10 // A=$A$A doubles with every line
	if len(a.text)+len(b.text) > maxLength {
		return variable{set: true, unknown: "a text that is too long"}
	}
	return variable{value: value{text: a.text + b.text}, set: true, unknown: cmp.Or(a.unknown, b.unknown)}
}

// expand gives a word's text. The library's expand.Literal is of no use here: it keeps unquoted
// backslashes, and cannot say that a value is unknown.
func (sh *shell) expand(word *syntax.Word) variable {
	if word == nil {
		return literal("")
	}
	v := sh.expandParts(word.Parts, bareEscape)
	if len(word.Parts) > 0 {
		if lit, ok := word.Parts[0].(*syntax.Lit); ok && strings.HasPrefix(lit.Value, "~/") && sh.lookup("HOME").set {
			v.text = strings.TrimPrefix(v.text, "~")
			return concat(sh.lookup("HOME"), v)
		}
	}
	return v
}

func (sh *shell) expandParts(parts []syntax.WordPart, escape *regexp.Regexp) variable {
	v := literal("")
	for _, part := range parts {
		v = concat(v, sh.expandPart(part, escape))
	}
	return v
}

func (sh *shell) expandPart(part syntax.WordPart, escape *regexp.Regexp) variable {
	switch part := part.(type) {
	case *syntax.Lit:
		return literal(escape.ReplaceAllString(part.Value, "$1"))
	case *syntax.SglQuoted:
		if part.Dollar {
			text, _, _ := expand.Format(new(expand.Config), part.Value, nil) // fails only for arguments
			return literal(text)
		}
		return literal(part.Value)
	case *syntax.DblQuoted:
		return sh.expandParts(part.Parts, quotedEscape)
	case *syntax.ParamExp:
		return sh.expandParameter(part, escape)
	}
	return variable{set: true, unknown: "a command"}
}

func (sh *shell) expandParameter(p *syntax.ParamExp, escape *regexp.Regexp) variable {
	unknown := variable{set: true, unknown: "a $ expansion (put a literal $ in single quotes)"}
	if p.Param == nil || !syntax.ValidName(p.Param.Value) || strings.HasPrefix(p.Param.Value, "BASH") ||
		p.Excl || p.Length || p.Index != nil || p.Slice != nil || p.Repl != nil {
		return unknown
	}
	v := sh.lookup(p.Param.Value)
	if p.Exp == nil || v.unknown != "" {
		return v
	}
	operand := func() variable {
		if p.Exp.Word == nil {
			return literal("")
		}
		return sh.expandParts(p.Exp.Word.Parts, escape)
	}
	op, nullCounts := strings.CutPrefix(p.Exp.Op.String(), ":")
	missing := !v.set || nullCounts && v.text == ""
	switch op {
	case "-", "=":
		if missing {
			v = operand()
		}
		if missing && op == "=" {
			sh.store(p.Param, v)
		}
		return v
	case "+":
		if missing {
			return literal("")
		}
		return operand()
	case "?":
		return v
	}
	if trimmed, ok := trimAffix(v.text, op, operand()); ok {
		return literal(trimmed)
	}
	return unknown
}

// trimAffix handles ${NAME%suffix} and ${NAME#prefix} where no pattern is involved.
func trimAffix(text, op string, affix variable) (string, bool) {
	switch {
	case affix.unknown != "" || strings.ContainsAny(affix.text, "*?["):
	case op == "%" || op == "%%":
		return strings.TrimSuffix(text, affix.text), true
	case op == "#" || op == "##":
		return strings.TrimPrefix(text, affix.text), true
	}
	return "", false
}

// reviewWord warns where a shell would change a value against its writer's will. It does not
// name the variable that is missing, since that name may be the tail of a secret.
func (sh *shell) reviewWord(name string, v value, word *syntax.Word) value {
	if word == nil {
		return v
	}
	syntax.Walk(word, func(node syntax.Node) bool {
		p, ok := node.(*syntax.ParamExp)
		if ok && p.Param != nil && p.Exp == nil && syntax.ValidName(p.Param.Value) && !sh.lookup(p.Param.Value).set {
			sh.reader.warn(v.at, "refers to a variable that is not set; if the $ is part of the value, put the value in single quotes")
		}
		return !ok
	})
	if strings.Contains(v.text, "\n") && variableLine.MatchString(v.text) {
		sh.reader.warn(v.at, "runs on over the following lines; close its quote")
	}
	if isSecretKey(name) && strings.Contains(word.Lit(), `\`) {
		sh.reader.warn(v.at, "a backslash outside quotes is dropped; if it is part of the value, put the value in single quotes")
	}
	if len(word.Parts) > 0 {
		if _, bare := word.Parts[len(word.Parts)-1].(*syntax.Lit); bare {
			return sh.reader.reviewClientValue(name, v)
		}
	}
	return v
}

// reviewCut warns of an unquoted value that ends early, at a blank or at one of ; & < >.
func (sh *shell) reviewCut(stmt *syntax.Stmt) {
	var assigns []*syntax.Assign
	cut := stmt.Background || len(stmt.Redirs) > 0
	switch cmd := stmt.Cmd.(type) {
	case *syntax.DeclClause:
		assigns = cmd.Args
	case *syntax.CallExpr:
		assigns = cmd.Assigns
	}
	for i, assign := range assigns {
		if assign.Name == nil || assign.Naked || keyOnLine(assign.Name.Value) == "" {
			continue
		}
		stray := slices.ContainsFunc(assigns[i+1:], func(next *syntax.Assign) bool {
			return next.Naked && (next.Name == nil || !strings.HasPrefix(next.Name.Value, "OS_"))
		})
		secret := isSecretKey(strings.TrimPrefix(foldName(assign.Name.Value), "os-"))
		if cut || stray || secret && stmt.Semicolon.IsValid() && assign.Value != nil && assign.Value.Lit() != "" {
			sh.reader.warn(sh.origin(assign, assign.Name.Value),
				"ends at a blank or at one of ; & < >; if more belongs to the value, put the value in single quotes")
		}
	}
}
