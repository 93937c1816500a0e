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
	// conditional is set while following code that may or may not run.
	conditional bool
	// stopped is set by return and exit.
	stopped bool
}

// variable is a shell variable, or the result of expanding a word.
type variable struct {
	value
	set bool
	// dependsOn names what the value depends on, such as "a prompt", when the file alone does not give it.
	dependsOn string
}

func (v variable) isKnown() bool { return v.dependsOn == "" }

func knownValue(text string) variable { return variable{value: value{text: text}, set: true} }

func unknownValue(dependsOn string) variable { return variable{set: true, dependsOn: dependsOn} }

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
	sh.warnCutValues(stmt)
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
			sh.store(loop.Name, unknownValue("a loop"))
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

// runIf follows statements that run only if the condition succeeds.
func (sh *shell) runIf(condition outcome, stmts ...*syntax.Stmt) outcome {
	if condition == fails {
		return undecided
	}
	before := sh.conditional
	sh.conditional = before || condition == undecided
	result := sh.runAll(stmts)
	sh.conditional = before
	return result
}

func (sh *shell) branch(clause *syntax.IfClause) {
	condition := sh.runAll(clause.Cond)
	sh.runIf(condition, clause.Then...)
	if clause.Else != nil {
		sh.runIf(condition.not(), &syntax.Stmt{Cmd: clause.Else})
	}
}

// binary handles &&, || and pipes.
func (sh *shell) binary(cmd *syntax.BinaryCmd) outcome {
	if cmd.Op != syntax.AndStmt && cmd.Op != syntax.OrStmt {
		return undecided // the parts of a pipe run in shells of their own
	}
	left := sh.run(cmd.X)
	if cmd.Op == syntax.AndStmt {
		right := sh.runIf(left, cmd.Y)
		return left.and(right)
	}
	right := sh.runIf(left.not(), cmd.Y)
	return left.or(right)
}

// call handles a simple command. Assignments before a command apply only to that command, and so are not stored.
func (sh *shell) call(call *syntax.CallExpr) outcome {
	if len(call.Args) == 0 {
		for _, assign := range call.Assigns {
			sh.assign(assign)
		}
		return succeeds
	}

	name, args := call.Args[0].Lit(), call.Args[1:]
	switch name {
	case "unset":
		sh.unset(args)
		return succeeds
	case "read":
		sh.read(args)
	case "[", "test":
		return sh.test(args)
	case "true", "false", ":", "echo", "printf":
		for _, arg := range args {
			sh.expand(arg) // ${NAME:=default} sets a variable
		}
		return outcomeOf(name != "false")
	case "return", "exit":
		sh.stopped = !sh.conditional
	case "source", ".", "eval":
		sh.reader.warn(sh.origin(call, name).errorf("is not followed, so the variables that it would set are missing"))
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

// unset handles the command of that name. Arguments that are no names, such as -v, are passed over.
func (sh *shell) unset(args []*syntax.Word) {
	for _, arg := range args {
		name := sh.expandName(arg)
		if syntax.ValidName(name.Value) && sh.lookup(name.Value).set {
			sh.store(name, variable{})
		}
	}
}

// read handles the command of that name, which asks the user for the values of its arguments.
func (sh *shell) read(args []*syntax.Word) {
	for _, arg := range args {
		name := sh.expandName(arg)
		if syntax.ValidName(name.Value) {
			sh.store(name, unknownValue("a prompt"))
		}
	}
}

func (sh *shell) expandName(word *syntax.Word) *syntax.Lit {
	name := sh.expand(word)
	return &syntax.Lit{ValuePos: word.Pos(), Value: name.text}
}

// declare handles export, declare and their like.
func (sh *shell) declare(clause *syntax.DeclClause) outcome {
	for _, assign := range clause.Args {
		switch {
		case assign.Name == nil:
			sh.declareWord(clause.Variant.Value, assign)
		case !assign.Naked:
			sh.assign(assign)
		}
	}
	return succeeds
}

// declareWord handles an argument that the parser does not see as an assignment: an option, or export "NAME=value".
func (sh *shell) declareWord(command string, assign *syntax.Assign) {
	v := sh.expand(assign.Value)
	name, text, hasValue := strings.Cut(v.text, "=")
	switch {
	case hasValue && syntax.ValidName(name):
		v.text = text
		sh.store(&syntax.Lit{ValuePos: assign.Pos(), Value: name}, v)
	case !v.isKnown():
		sh.reader.warn(sh.origin(assign, command).errorf("is not followed: it depends on %s", v.dependsOn))
	}
}

func (sh *shell) assign(assign *syntax.Assign) {
	v := sh.expand(assign.Value)
	switch {
	case assign.Array != nil || assign.Index != nil:
		v.dependsOn = "an array"
	case assign.Append:
		v = concat(sh.lookup(assign.Name.Value), v)
	}

	name, hasPrefix := strings.CutPrefix(foldName(assign.Name.Value), "os-")
	if hasPrefix && slices.Contains(variableKeys(), name) {
		v.at = sh.origin(assign, assign.Name.Value)
		v.value = sh.reviewWord(name, v.value, assign.Value)
	}
	sh.store(assign.Name, v)
}

// store sets a variable. If code that may not run changes it, its value becomes unknown.
func (sh *shell) store(name *syntax.Lit, v variable) {
	old := sh.lookup(name.Value)
	changes := !old.isKnown() || old.text != v.text
	if sh.conditional && changes && v.isKnown() {
		v.dependsOn = "a condition"
	}
	v.at = sh.origin(name, name.Value)
	sh.variables[name.Value] = v
}

// lookup returns a variable of the script, or else of cleat's own environment.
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
