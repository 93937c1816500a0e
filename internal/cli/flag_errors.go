package cli

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cleat/internal/clip"
	"cleat/internal/config"
	"cleat/internal/fault"
)

// errBadFlag stands for the parser's error, which names only the first bad flag and quotes its value.
var errBadFlag = errors.New("the flags cannot be read")

// noteFlagError names an unknown command rather than the flag that follows it.
func noteFlagError(cmd *cobra.Command, _ error) error {
	if args := cmd.Flags().Args(); cmd.HasSubCommands() && len(args) > 0 {
		if err := cmd.ValidateArgs(args); err != nil {
			return err
		}
	}
	return errBadFlag
}

// explainFlags reads the arguments of a command again, and names every flag that it refuses. No value is quoted,
// since that of a mistyped flag may be a secret.
func explainFlags(cmd *cobra.Command, args []string) error {
	r := flagReview{cmd: cmd, rest: args}
	for len(r.rest) > 0 {
		switch arg := r.next(); {
		case arg == "--":
			r.rest = nil
		case strings.HasPrefix(arg, "--"):
			r.checkLong(arg)
		case strings.HasPrefix(arg, "-") && arg != "-":
			r.checkShort(arg)
		}
	}

	if len(r.refused) == 0 {
		return usageError{errBadFlag}
	}
	return usageError{r.refused}
}

// flagReview goes through a command line as pflag does, but carries on after a fault.
type flagReview struct {
	cmd *cobra.Command
	// rest holds the arguments that are still to be read.
	rest    []string
	refused fault.List
}

func (r *flagReview) next() string {
	arg := r.rest[0]
	r.rest = r.rest[1:]
	return arg
}

func (r *flagReview) refuse(err error) {
	isRepeated := slices.ContainsFunc(r.refused, func(other error) bool { return other.Error() == err.Error() })
	if !isRepeated {
		r.refused = append(r.refused, err)
	}
}

// splitFlag returns the name in an argument, without its dashes, and all that follows the name.
func splitFlag(arg string) (name, tail string) {
	text := strings.TrimLeft(arg, "-")
	end := strings.IndexFunc(text, func(c rune) bool {
		return !unicode.IsLetter(c) && !unicode.IsDigit(c) && !unicode.Is(unicode.Dash, c) && c != '_'
	})
	if end < 0 {
		return text, ""
	}
	return text[:end], text[end:]
}

func (r *flagReview) checkLong(arg string) {
	name, tail := splitFlag(arg)
	flag := r.cmd.Flags().Lookup(name)
	value, hasValue := strings.CutPrefix(tail, "=")
	switch {
	case flag == nil:
		r.refuseUnknown("--", name, tail)
	case strings.HasPrefix(arg, "---"):
		r.refuseDashes(flag, "has too many dashes", tail)
	case hasValue:
		r.checkValue(flag, value)
	case tail != "":
		r.refuse(refusalOf(flag, "is joined to its value by another sign than =").WithFix("write --%s=VALUE", flag.Name))
	default:
		r.checkBare(flag)
	}
}

// checkShort checks an argument with one dash, in which each letter is a flag until one takes a value.
func (r *flagReview) checkShort(arg string) {
	name, tail := splitFlag(arg)
	if long := r.cmd.Flags().Lookup(name); long != nil && len(name) > 1 {
		r.refuseDashes(long, "needs two dashes", tail)
		return
	}

	for letters := arg[1:]; letters != ""; letters = letters[1:] {
		flag := r.cmd.Flags().ShorthandLookup(letters[:1])
		if flag == nil {
			r.refuseUnknownLetter(letters, name, tail)
			return
		}

		attached := letters[1:]
		switch {
		case attached == "":
			r.checkBare(flag)
		case flag.NoOptDefVal == "" || attached[0] == '=':
			r.checkValue(flag, strings.TrimPrefix(attached, "="))
			return
		}
	}
}

// refuseUnknownLetter names only the first of the letters, since the others may be its value, as in -pSECRET.
// word is the argument up to its tail, and may be a long flag that lacks a dash and is mistyped too.
func (r *flagReview) refuseUnknownLetter(letters, word, tail string) {
	if config.Nearest(word, r.flagNames()) != "" {
		r.refuseUnknown("-", word, tail)
		return
	}
	letter := string([]rune(letters)[:1])
	r.refuseUnknown("-", letter, strings.TrimPrefix(letters, letter))
}

// checkBare checks a flag whose argument has no value.
func (r *flagReview) checkBare(flag *pflag.Flag) {
	switch {
	case flag.NoOptDefVal != "":
		r.checkValue(flag, flag.NoOptDefVal)
	case len(r.rest) == 0:
		r.refuse(refusalOf(flag, "needs a value"))
	default:
		r.checkValue(flag, r.next())
	}
}

func (r *flagReview) checkValue(flag *pflag.Flag, value string) {
	if err := flag.Value.Set(value); err != nil {
		r.refuse(explainValue(flag, value, err))
	}
}

func (r *flagReview) refuseDashes(flag *pflag.Flag, problem, tail string) {
	r.refuse(refusalOf(flag, problem).WithFix("write it as --%s", flag.Name))
	if tail == "" && flag.NoOptDefVal == "" {
		r.skipValue(flag.Name)
	}
}

func (r *flagReview) refuseUnknown(dashes, name, tail string) {
	const longestName = 64
	given := dashes + clip.End(name, longestName)
	if tail == "" {
		r.skipValue(name)
	}

	if instead := insteadOfKopsFlag(r.cmd, name); instead != "" {
		unsupported := fault.Errorf("%s is a flag of kops that cleat does not support", given)
		r.refuse(unsupported.WithSetting(given).WithFix("%s", instead))
		return
	}

	unknown := fault.Errorf("unknown flag %s", given).WithSetting(given)
	if near := r.nearestFlags(name); len(near) > 0 {
		r.refuse(unknown.WithFix("did you mean --%s?", strings.Join(near, " or --")))
		return
	}
	r.refuse(unknown.WithFix("leave it out"))
}

var (
	plainFlag  = regexp.MustCompile(`^(-[a-zA-Z]|--[a-z][a-z0-9_-]*)(=|$)`)
	secretName = regexp.MustCompile(`(?i)pass|pwd|secret|token|key|credential|^p$`)
)

// skipValue passes over the next argument if that may be the value of a refused flag. A secret can start with dashes,
// and must not be named as one more unknown flag.
func (r *flagReview) skipValue(name string) {
	if len(r.rest) == 0 || r.rest[0] == "--" || r.isKnownFlag(r.rest[0]) {
		return
	}
	if secretName.MatchString(name) || !plainFlag.MatchString(r.rest[0]) {
		r.next()
	}
}

func (r *flagReview) isKnownFlag(arg string) bool {
	name, _ := splitFlag(arg)
	if strings.HasPrefix(arg, "--") {
		return r.cmd.Flags().Lookup(name) != nil
	}
	return strings.HasPrefix(arg, "-") && len(name) == 1 && r.cmd.Flags().ShorthandLookup(name) != nil
}

// flagNames lists the flags that are worth suggesting, those of the help text first.
func (r *flagReview) flagNames() []string {
	var shown, hidden []string
	r.cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		_, isRefused := flag.Value.(misplacedVersion)
		switch {
		case isRefused || flag.Deprecated != "":
		case flag.Hidden:
			hidden = append(hidden, flag.Name)
		default:
			shown = append(shown, flag.Name)
		}
	})
	return append(shown, hidden...)
}

// nearestFlags returns the flag that name is a misspelling of, or else the few that it is a part of.
func (r *flagReview) nearestFlags(name string) []string {
	const shortestPart, mostSuggestions = 3, 3
	names := r.flagNames()
	if near := config.Nearest(name, names); near != "" {
		return []string{near}
	}

	wider := slices.DeleteFunc(names, func(known string) bool { return !strings.Contains(known, strings.ToLower(name)) })
	if len(name) < shortestPart || len(wider) > mostSuggestions {
		return nil
	}
	return wider
}

// refusalOf starts the error about a flag that the command has. problem continues the flag's name.
func refusalOf(flag *pflag.Flag, problem string) *fault.Error {
	return fault.Errorf("--%s %s", flag.Name, problem).WithSetting("--" + flag.Name)
}

// explainValue says why a flag refuses a value. A flag of cleat's own says so in a fault.Error, whose problem continues
// the flag's name. The error of any other is shown only if it has no part of the value.
func explainValue(flag *pflag.Flag, value string, cause error) error {
	if own, ok := errors.AsType[*fault.Error](cause); ok {
		return refusalOf(flag, own.Err.Error()).WithChoices(own.Choices...).WithFix("%s", own.Fix)
	}

	malformed := refusalOf(flag, "has a malformed value")
	if form := formOfValue(flag); form != "" {
		return malformed.WithFix("give %s", form)
	}

	words := strings.FieldsFunc(value, func(c rune) bool { return !unicode.IsLetter(c) && !unicode.IsDigit(c) })
	quotesValue := slices.ContainsFunc(append(words, value), func(word string) bool {
		return word != "" && strings.Contains(cause.Error(), word)
	})
	if !quotesValue {
		malformed.Err = fmt.Errorf("%w: %w", malformed.Err, cause)
	}
	return malformed.WithFix("see --help for its form")
}

// formOfValue describes what the flags of pflag's and Kubernetes' types take. It returns "" for any other type.
func formOfValue(flag *pflag.Flag) string {
	switch flag.Value.Type() {
	case "bool":
		return "true or false"
	case "duration":
		return "a duration with its unit, such as 30s or 5m"
	case "int", "int32", "int64", "uint", "uint32", "uint64", "Level":
		return "a whole number"
	case "float32", "float64":
		return "a number"
	case "ip":
		return "an IP address"
	case "stringSlice":
		return "a list with commas, in which every quote is closed"
	case "stringToString", "mapStringString":
		return "pairs such as KEY=VALUE,OTHER=VALUE"
	case "mapStringBool":
		return "pairs such as NAME=true,OTHER=false, which change nothing that is locked"
	default:
		return ""
	}
}
