package config

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// reviewWord returns the value of a setting, and warns where a shell would change it against its writer's will.
func (sh *shell) reviewWord(name string, v value, word *syntax.Word) value {
	if word == nil {
		return v
	}
	if sh.refersToUnsetVariable(word) {
		// The variable is not named, since its name may be the tail of a secret.
		sh.reader.warn(v.at.errorf("refers to a variable that is not set").
			WithFix("if the $ is part of the value, put the value in single quotes"))
	}
	if strings.Contains(v.text, "\n") && variableLine.MatchString(v.text) {
		sh.reader.warn(v.at.errorf("runs on over the following lines").WithFix("close its quote"))
	}
	if isSecretKey(name) && strings.Contains(word.Lit(), `\`) {
		sh.reader.warn(v.at.errorf("a backslash outside quotes is dropped").
			WithFix("if it is part of the value, put the value in single quotes"))
	}

	if endsUnquoted(word) {
		return sh.reader.reviewClientValue(name, v)
	}
	return v
}

// refersToUnsetVariable reports whether a word has a $NAME, without a default, that nothing has set.
func (sh *shell) refersToUnsetVariable(word *syntax.Word) bool {
	found := false
	syntax.Walk(word, func(node syntax.Node) bool {
		p, isParameter := node.(*syntax.ParamExp)
		if !isParameter {
			return true
		}
		if p.Param != nil && p.Exp == nil && syntax.ValidName(p.Param.Value) && !sh.lookup(p.Param.Value).set {
			found = true
		}
		return false
	})
	return found
}

func endsUnquoted(word *syntax.Word) bool {
	if len(word.Parts) == 0 {
		return false
	}
	_, unquoted := word.Parts[len(word.Parts)-1].(*syntax.Lit)
	return unquoted
}

// warnCutValues warns of a setting whose unquoted value ends early, at a blank or at one of ; & < >.
func (sh *shell) warnCutValues(stmt *syntax.Stmt) {
	var assigns []*syntax.Assign
	switch cmd := stmt.Cmd.(type) {
	case *syntax.DeclClause:
		assigns = cmd.Args
	case *syntax.CallExpr:
		assigns = cmd.Assigns
	}

	cutAtOperator := stmt.Background || len(stmt.Redirs) > 0
	for i, assign := range assigns {
		if assign.Name == nil || assign.Naked || keyOnLine(assign.Name.Value) == "" {
			continue
		}
		cutAtBlank := slices.ContainsFunc(assigns[i+1:], isStrayWord)
		cutAtSemicolon := stmt.Semicolon.IsValid() && isUnquotedSecret(assign)
		if cutAtOperator || cutAtBlank || cutAtSemicolon {
			sh.reader.warn(sh.origin(assign, assign.Name.Value).errorf("ends at a blank or at one of ; & < >").
				WithFix("if more belongs to the value, put the value in single quotes"))
		}
	}
}

// isStrayWord reports whether an argument of export is neither an assignment nor the name of an OS_* variable.
func isStrayWord(arg *syntax.Assign) bool {
	namesSetting := arg.Name != nil && strings.HasPrefix(arg.Name.Value, "OS_")
	return arg.Naked && !namesSetting
}

func isUnquotedSecret(assign *syntax.Assign) bool {
	name := strings.TrimPrefix(foldName(assign.Name.Value), "os-")
	return isSecretKey(name) && assign.Value != nil && assign.Value.Lit() != ""
}
