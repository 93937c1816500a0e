package config

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// shell works out which variables a script would set, without running any command. What only
// running could tell is marked as unknown.
type shell struct {
	reader    *reader
	path      string
	variables map[string]variable
	functions map[string]*syntax.Stmt
	// doubt is set while following code that may or may not run.
	doubt bool
	// stopped is set by return and exit.
	stopped bool
}

type variable struct {
	value
	set bool
	// unknown names what the value depends on, when the file alone does not give it.
	unknown string
}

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

func (sh *shell) runAll(stmts []*syntax.Stmt) outcome {
	last := succeeds
	for _, stmt := range stmts {
		last = sh.run(stmt)
	}
	return last
}

func (sh *shell) run(stmt *syntax.Stmt) outcome {
	if sh.stopped {
		return undecided
	}
	sh.reviewCut(stmt)
	if stmt.Background {
		return succeeds
	}
	if stmt.Negated {
		return sh.command(stmt.Cmd).not()
	}
	return sh.command(stmt.Cmd)
}

func (sh *shell) command(cmd syntax.Command) outcome {
	switch cmd := cmd.(type) {
	case *syntax.CallExpr:
		return sh.call(cmd)
	case *syntax.DeclClause:
		return sh.declare(cmd)
	case *syntax.Block:
		return sh.runAll(cmd.Stmts)
	case *syntax.BinaryCmd:
		return sh.binary(cmd)
	case *syntax.TestClause:
		return sh.testClause(cmd.X)
	case *syntax.IfClause:
		sh.branch(cmd)
	case *syntax.FuncDecl:
		if cmd.Name != nil {
			sh.functions[cmd.Name.Value] = cmd.Body
		}
	case *syntax.ForClause:
		if loop, ok := cmd.Loop.(*syntax.WordIter); ok {
			sh.store(loop.Name, variable{set: true, unknown: "a loop"})
		}
		sh.runIf(undecided, cmd.Do...)
	case *syntax.WhileClause:
		sh.runIf(undecided, slices.Concat(cmd.Cond, cmd.Do)...)
	case *syntax.CaseClause:
		for _, item := range cmd.Items {
			sh.runIf(undecided, item.Stmts...)
		}
	}
	return undecided
}

func (sh *shell) runIf(condition outcome, stmts ...*syntax.Stmt) outcome {
	if condition == fails {
		return undecided
	}
	before := sh.doubt
	defer func() { sh.doubt = before }()
	sh.doubt = before || condition == undecided
	return sh.runAll(stmts)
}

func (sh *shell) branch(clause *syntax.IfClause) {
	condition := sh.runAll(clause.Cond)
	sh.runIf(condition, clause.Then...)
	if clause.Else != nil {
		sh.runIf(condition.not(), &syntax.Stmt{Cmd: clause.Else})
	}
}

func (sh *shell) binary(cmd *syntax.BinaryCmd) outcome {
	if cmd.Op != syntax.AndStmt && cmd.Op != syntax.OrStmt {
		return undecided // the parts of a pipe run in shells of their own
	}
	left := sh.run(cmd.X)
	if cmd.Op == syntax.AndStmt {
		return both(left, sh.runIf(left, cmd.Y))
	}
	return both(left.not(), sh.runIf(left.not(), cmd.Y).not()).not()
}

func both(a, b outcome) outcome {
	if a == fails || b == fails {
		return fails
	}
	return min(a, b)
}

func (sh *shell) call(call *syntax.CallExpr) outcome {
	if len(call.Args) == 0 {
		for _, assign := range call.Assigns {
			sh.assign(assign)
		}
		return succeeds
	}
	name, args := call.Args[0].Lit(), call.Args[1:]
	switch name {
	case "unset", "read":
		sh.clear(name, args)
		return map[string]outcome{"unset": succeeds}[name]
	case "[", "test":
		return sh.test(args)
	case "true", "false", ":", "echo", "printf":
		for _, arg := range args {
			sh.expand(arg) // for : ${NAME:=default}
		}
		return outcomeOf(name != "false")
	case "return", "exit":
		sh.stopped = !sh.doubt
	case "source", ".", "eval":
		sh.reader.warn(sh.origin(call, name), "is not followed, so the variables that it would set are missing")
	default:
		sh.callFunction(name)
	}
	return undecided
}

// callFunction follows each function once at most, which also ends recursion.
func (sh *shell) callFunction(name string) {
	if body := sh.functions[name]; body != nil {
		delete(sh.functions, name)
		sh.run(body)
		sh.stopped = false
	}
}

// clear handles unset and read, which both take names.
func (sh *shell) clear(command string, args []*syntax.Word) {
	for _, arg := range args {
		name := &syntax.Lit{ValuePos: arg.Pos(), Value: sh.expand(arg).text}
		switch {
		case !syntax.ValidName(name.Value):
		case command == "read":
			sh.store(name, variable{set: true, unknown: "a prompt"})
		case sh.lookup(name.Value).set:
			sh.store(name, variable{})
		}
	}
}

func (sh *shell) declare(clause *syntax.DeclClause) outcome {
	for _, assign := range clause.Args {
		switch {
		case assign.Name == nil: // an option, or export "NAME=value"
			v := sh.expand(assign.Value)
			if name, text, ok := strings.Cut(v.text, "="); ok && syntax.ValidName(name) {
				v.text = text
				sh.store(&syntax.Lit{ValuePos: assign.Pos(), Value: name}, v)
			} else if v.unknown != "" {
				sh.reader.warn(sh.origin(assign, clause.Variant.Value), "is not followed: it depends on %s", v.unknown)
			}
		case !assign.Naked:
			sh.assign(assign)
		}
	}
	return succeeds
}

func (sh *shell) assign(assign *syntax.Assign) {
	v := sh.expand(assign.Value)
	switch {
	case assign.Array != nil || assign.Index != nil:
		v.unknown = "an array"
	case assign.Append:
		v = concat(sh.lookup(assign.Name.Value), v)
	}
	if name, ours := strings.CutPrefix(foldName(assign.Name.Value), "os-"); ours && slices.Contains(variableKeys(), name) {
		v.at = sh.origin(assign, assign.Name.Value)
		v.value = sh.reviewWord(name, v.value, assign.Value)
	}
	sh.store(assign.Name, v)
}

func (sh *shell) store(name *syntax.Lit, v variable) {
	if old := sh.lookup(name.Value); sh.doubt && v.unknown == "" && (old.unknown != "" || old.text != v.text) {
		v.unknown = "a condition"
	}
	v.at = sh.origin(name, name.Value)
	sh.variables[name.Value] = v
}

func (sh *shell) lookup(name string) variable {
	if v, ok := sh.variables[name]; ok {
		return v
	}
	text := sh.reader.getenv(name)
	return variable{value: value{text: text}, set: text != ""}
}

func (sh *shell) origin(node syntax.Node, key string) Origin {
	return Origin{File: sh.path, Line: int(node.Pos().Line()), Key: key}
}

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

// testClause decides [[ ... ]] likewise.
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
		left, leftIsWord := expr.X.(*syntax.Word)
		right, rightIsWord := expr.Y.(*syntax.Word)
		switch {
		case expr.Op == syntax.AndTest:
			return both(sh.testClause(expr.X), sh.testClause(expr.Y))
		case expr.Op == syntax.OrTest:
			return both(sh.testClause(expr.X).not(), sh.testClause(expr.Y).not()).not()
		case leftIsWord && rightIsWord && !strings.ContainsAny(sh.expand(right).text, "*?["):
			return sh.compare(left, expr.Op.String(), right)
		}
	}
	return undecided
}

func (sh *shell) compare(left *syntax.Word, op string, right *syntax.Word) outcome {
	a, b := sh.expand(left), sh.expand(right)
	switch {
	case a.unknown != "" || b.unknown != "":
	case op == "=" || op == "==" || op == "-z":
		return outcomeOf(a.text == b.text)
	case op == "!=" || op == "-n":
		return outcomeOf(a.text != b.text)
	}
	return undecided
}
