package installed

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Flag is one flag of a container's command line.
type Flag struct {
	// Name has no leading dashes, and "-" for "_".
	Name string
	// Value is what the program gets, after the kubelet has expanded $(NAME). It is "true" for a bare flag.
	Value string
	// Unknown is set if Value still holds a $(NAME), such as a variable that comes from a Secret or a ConfigMap,
	// or if a shell has yet to expand it.
	Unknown bool
}

// Flags returns the program's flags in their order.
func (p Program) Flags() []Flag { return FlagsOf(p.Container) }

// Flag returns the last value of a flag, "true" for a bare one, and "" if it is not given or not known.
func (p Program) Flag(name string) string {
	for _, flag := range slices.Backward(p.Flags()) {
		if flag.Name != name {
			continue
		}
		if flag.Unknown {
			return ""
		}
		return flag.Value
	}
	return ""
}

// HasUnknownValue reports whether a flag is given with a value that only the program's pod knows.
func (p Program) HasUnknownValue(name string) bool {
	return slices.ContainsFunc(p.Flags(), func(flag Flag) bool { return flag.Name == name && flag.Unknown })
}

// shellSyntax are the characters with which a word of a script is not what the program gets.
const shellSyntax = "$`'\"\\;&|<>"

// FlagsOf returns the flags of any container, such as a sidecar, in their order. If the container runs a script with
// "sh -c", they are those in the script.
func FlagsOf(container corev1.Container) []Flag {
	var flags []Flag
	words := slices.Concat(container.Command, container.Args)
	script := slices.Index(words, "-c") + 1
	hasShell := script > 0 && script < len(words)
	if hasShell {
		words = strings.Fields(strings.ReplaceAll(words[script], "\\\n", " "))
	}

	for i, word := range words {
		if !strings.HasPrefix(word, "-") {
			continue
		}
		name, value, hasValue := strings.Cut(strings.TrimLeft(word, "-"), "=")
		switch {
		case hasValue:
		case i+1 < len(words) && words[i+1] != "" && !strings.HasPrefix(words[i+1], "-"):
			value = words[i+1]
		default:
			value = "true"
		}
		value, known := expand(value, container.Env)
		if hasShell && strings.ContainsAny(value, shellSyntax) {
			known = false
		}
		flags = append(flags, Flag{Name: strings.ReplaceAll(name, "_", "-"), Value: value, Unknown: !known})
	}
	return flags
}

var reference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand replaces $(NAME) and $$ as the kubelet does. A variable may refer to those before it, and the last of a name
// counts. A reference to a variable without a literal value stays, and makes known false.
func expand(text string, env []corev1.EnvVar) (expanded string, known bool) {
	known = true
	expanded = reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		for i, variable := range slices.Backward(env) {
			if "$("+variable.Name+")" != match {
				continue
			}
			if value, ok := expand(variable.Value, env[:i]); ok && variable.ValueFrom == nil {
				return value
			}
			break
		}
		known = false
		return match
	})
	return expanded, known
}
