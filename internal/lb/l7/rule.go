package l7

import (
	"fmt"
	"regexp"
	"strings"

	"cleat/internal/lb/model"
)

// Octavia writes a rule's value into HAProxy's configuration, and escapes only blanks and backslashes. There a "#"
// starts a comment, a quote starts a string, and a leading "-" is a flag. Its template also escapes for HTML, so that
// "&" arrives as "&amp;". Only text of this form is therefore sent as it is. All other text goes into a regular
// expression, in a syntax that Python's re (which Octavia checks it with) and PCRE (which runs it) read alike.
var plainText = regexp.MustCompile(`^[A-Za-z0-9/][A-Za-z0-9/._~:=@+-]*$`)

// anyPort ends the expression of a host, because HAProxy compares the whole Host header. That "$" also matches before
// a final line break does no harm: HAProxy accepts none in a path or header.
const anyPort = `(:[0-9]*)?$`

// everyRequest stands in for a match without conditions, because Octavia leaves out a policy that has no rule.
func everyRequest() model.Rule {
	return model.Rule{Type: model.RulePath, Comparison: model.StartsWith, Value: "/"}
}

// rules returns one rule for each part of a canonical match.
func (m Match) rules() []model.Rule {
	var rules []model.Rule
	for _, part := range m.parts() {
		rules = append(rules, part.rule())
	}
	return rules
}

// rule returns the rule for a match of one part.
func (m Match) rule() model.Rule {
	switch {
	case m.Host.Name != "":
		return model.Rule{Type: model.RuleHost, Comparison: model.Regex, Value: m.Host.expression()}
	case len(m.Headers) > 0:
		return equalTo(model.RuleHeader, m.Headers[0].Name, m.Headers[0].Value)
	case m.Path.Exact:
		return equalTo(model.RulePath, "", m.Path.Value)
	default:
		return model.Rule{Type: model.RulePath, Comparison: model.Regex, Value: "^" + escape(m.Path.Value) + "(/|$)"}
	}
}

func (h Host) expression() string {
	suffix, isWildcard := h.wildcardSuffix()
	switch {
	case !isWildcard:
		return "^" + escape(h.Name) + anyPort
	case h.OneLabel:
		return "^[^.]+" + escape(suffix) + anyPort
	default:
		return "^.+" + escape(suffix) + anyPort
	}
}

func equalTo(ruleType model.RuleType, key, text string) model.Rule {
	if plainText.MatchString(text) {
		return model.Rule{Type: ruleType, Comparison: model.EqualTo, Key: key, Value: text}
	}
	return model.Rule{Type: ruleType, Comparison: model.Regex, Key: key, Value: wholeText(text)}
}

// expressionOf returns a regular expression that selects what a rule of this package selects.
func expressionOf(rule model.Rule) string {
	if rule.Comparison == model.Regex {
		return rule.Value
	}
	return wholeText(rule.Value)
}

func wholeText(text string) string { return "^" + escape(text) + "$" }

// escape returns an expression that matches the bytes of text, and means nothing to HAProxy's parser.
func escape(text string) string {
	var escaped strings.Builder
	for _, b := range []byte(text) {
		switch {
		case isAlphanumeric(b), strings.IndexByte("/-_~:=@", b) >= 0:
			escaped.WriteByte(b)
		case b == '.':
			escaped.WriteString(`\.`)
		default:
			fmt.Fprintf(&escaped, `\x%02x`, b)
		}
	}
	return escaped.String()
}

func isAlphanumeric(b byte) bool {
	isLetter := 'a' <= b|0x20 && b|0x20 <= 'z'
	isDigit := '0' <= b && b <= '9'
	return isLetter || isDigit
}
