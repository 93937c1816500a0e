package migrate

import (
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"
	"unicode"

	"sigs.k8s.io/yaml"

	"cleat/internal/installed"
)

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// shellLine joins words so that a POSIX shell splits them again, and expands nothing.
func shellLine(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// toolLine is a command of helm or kubectl for the observed cluster. The namespace may be empty.
func (p *planner) toolLine(tool, contextFlag, namespace string, args []string) string {
	words := append([]string{tool}, args...)
	for _, flag := range [][]string{{"-n", namespace}, {"--kubeconfig", p.Kubeconfig}, {contextFlag, p.Context}} {
		if flag[1] != "" {
			words = append(words, flag...)
		}
	}
	return shellLine(words...)
}

func (p *planner) kubectl(namespace string, args ...string) string {
	return p.toolLine("kubectl", "--context", namespace, args)
}

func (p *planner) helm(namespace string, args ...string) string {
	return p.toolLine("helm", "--kube-context", namespace, args)
}

// nameOf is a workload as kubectl takes it.
func nameOf(program installed.Program) string {
	return strings.ToLower(program.Workload) + "/" + program.Meta.Name
}

// timeout allows for a DaemonSet that replaces its pods one by one.
func (p *planner) timeout() string {
	const baseMinutes, nodesPerMinute = 10, 2
	return fmt.Sprintf("--timeout=%dm", baseMinutes+len(p.cluster.Nodes)/nodesPerMinute)
}

// rollouts returns the commands that wait until the programs' pods are replaced and ready.
func (p *planner) rollouts(programs []installed.Program) (commands []string) {
	for _, program := range programs {
		if program.UpdatesOnDelete {
			p.warnf("%s has the update strategy OnDelete. Delete its pods one by one afterwards.", program.Object())
			continue
		}
		commands = append(commands, p.kubectl(program.Meta.Namespace, "rollout", "status", nameOf(program), p.timeout()))
	}
	return commands
}

func yamlFile(name string, content any) File {
	text, _ := yaml.Marshal(content) // this package's own types, which always encode
	return File{Name: name, Content: string(text)}
}

// commands write the file. No line of YAML can end the here-document, since the lines of a text are indented.
func (f File) commands() (commands []string) {
	if folder := path.Dir(f.Name); folder != "." {
		commands = append(commands, shellLine("mkdir", "-p", folder))
	}
	return append(commands, "cat > "+shellLine(f.Name)+" <<'EOF'\n"+f.Content+"EOF")
}

// WriteScript writes the plan as a shell script, with its findings as comments.
func (p *Plan) WriteScript(w io.Writer) error {
	var out strings.Builder
	out.WriteString("#!/bin/sh\n")
	writeComment(&out, "Printed by cleat doctor --migrate "+string(p.Route)+". Read it, and then run it with sh.")
	var described []string
	for _, installation := range p.Installations {
		described = appendOnce(described, installation.String())
	}
	for _, text := range described {
		writeComment(&out, "Now "+text+".")
	}
	for _, warning := range p.Warnings {
		out.WriteString("#\n")
		writeComment(&out, "Warning: "+warning)
	}
	out.WriteString("set -eu\n")

	if len(p.Preconditions) > 0 {
		out.WriteString("\n# Stop unless all is as the doctor has found it.\n")
		out.WriteString(strings.Join(p.Preconditions, "\n") + "\n")
	}
	for i, step := range p.Steps {
		out.WriteString("\n")
		writeComment(&out, fmt.Sprintf("%d. %s", i+1, step.Title))
		for _, command := range step.Commands {
			out.WriteString(command + "\n")
		}
		if step.ByHand {
			out.WriteString(shellLine("echo", fmt.Sprintf("Step %d is yours to finish: see %s.", i+1, step.File.Name)) + "\n")
		}
	}
	if _, err := io.WriteString(w, out.String()); err != nil {
		return fmt.Errorf("write the commands: %w", err)
	}
	return nil
}

// writeComment wraps a text. It may quote the cluster's labels and annotations, whose line breaks must not end it.
func writeComment(out *strings.Builder, text string) {
	const width = 110
	line := "#"
	isBlank := func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }
	for _, word := range strings.FieldsFunc(text, isBlank) {
		if len(line)+len(word) >= width && line != "#" {
			out.WriteString(line + "\n")
			line = "#"
		}
		line += " " + word
	}
	out.WriteString(line + "\n")
}
