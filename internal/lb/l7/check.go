package l7

import (
	"regexp"
	"slices"
	"strings"

	"cleat/internal/clip"
	"cleat/internal/fault"
	"cleat/internal/lb/model"
)

const dnsName = `[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*`

// Octavia does not escape the name of a header or the target of a redirect for HAProxy, so these forms leave out what
// could be read as a comment, a quote, a variable or a format. They also leave out "&", which arrives as "&amp;".
var (
	hostForm       = regexp.MustCompile(`^(\*\.)?` + dnsName + `$`)
	headerNameForm = regexp.MustCompile("^[A-Za-z0-9!*+.^_`|~-]+$")
	originForm     = regexp.MustCompile(`^https?://(` + dnsName + `|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?`)
	locationForm   = regexp.MustCompile(`^(/[A-Za-z0-9/._~:?@!()*+,;=-]*)?$`)
)

// Check returns an error if Octavia cannot express a match.
func Check(m Match) error {
	if err := checkHost(m.Host); err != nil {
		return err
	}
	if err := checkPath(m.Path); err != nil {
		return err
	}
	for _, header := range m.Headers {
		if err := checkHeader(header); err != nil {
			return err
		}
	}

	if count := len(m.canonical().parts()); count > model.MaxRules {
		return fault.Errorf("the match has %d conditions, and Octavia's limit is %d", count, model.MaxRules).
			WithFix("match fewer headers")
	}
	return nil
}

func checkHost(host Host) error {
	if host.Name == "" {
		return nil
	}
	if !hostForm.MatchString(host.Name) {
		return fault.Errorf("the host %q is not a DNS name", clip.Quote(host.Name)).
			WithFix(`use a name without a port, which may start with "*."`)
	}
	return checkSize("the host", host.Name, Match{Host: host})
}

func checkPath(path Path) error {
	switch {
	case path.Value == "":
		return nil
	case path.Value[0] != '/':
		return fault.Errorf("the path %q does not start with a slash", clip.Quote(path.Value)).WithFix("add one")
	case hasControlCharacter(path.Value):
		return fault.Errorf("the path %q has a control character", clip.Quote(path.Value)).
			WithFix("write it as clients send it, in percent-encoding")
	}
	return checkSize("the path", path.Value, Match{Path: path})
}

// checkHeader does not quote the value, which may be a token.
func checkHeader(header Header) error {
	name := clip.Quote(header.Name)
	switch {
	case len(header.Name) > model.MaxRuleBytes || !headerNameForm.MatchString(header.Name):
		return fault.Errorf("the name of the header %q cannot be given to Octavia", name).
			WithFix("use at most %d letters, digits and hyphens", model.MaxRuleBytes)
	case header.Value == "":
		return fault.Errorf("the header %q has no value to match", name).WithFix("give it one")
	case strings.Contains(header.Value, ","):
		return fault.Errorf("the value of the header %q has a comma, at which the load balancer splits headers", name).
			WithFix("match one item of the list")
	case hasControlCharacter(header.Value), strings.Trim(header.Value, " ") != header.Value:
		return fault.Errorf("the value of the header %q has a control character, or a blank at one end", name).
			WithFix("remove it")
	}
	return checkSize("the value of the header", header.Name, Match{Headers: []Header{header}})
}

// checkSize measures the rule for a match of one part.
func checkSize(what, name string, part Match) error {
	size := len(part.canonical().rule().Value)
	if size <= model.MaxRuleBytes {
		return nil
	}
	return fault.Errorf("%s %q takes %d bytes as a rule, and Octavia's limit is %d",
		what, clip.Quote(name), size, model.MaxRuleBytes).WithFix("use a shorter one")
}

func hasControlCharacter(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r == 0x7f })
}

// CheckRedirect returns an error if Octavia cannot answer with a redirect.
func CheckRedirect(r model.Redirect) error {
	if !slices.Contains([]int{301, 302, 303, 307, 308}, r.Code) {
		return fault.Errorf("Octavia has no redirect with the status %d", r.Code).WithFix("use 301, 302, 303, 307 or 308")
	}
	if (r.URL == "") == (r.Prefix == "") {
		return fault.Errorf("the redirect has no single target").WithFix("give it either a URL or a prefix")
	}

	target := r.URL + r.Prefix
	origin := originForm.FindString(target)
	location := target[len(origin):]
	switch {
	case len(target) > model.MaxRuleBytes:
		return fault.Errorf("the target of the redirect has %d bytes, and Octavia's limit is %d",
			len(target), model.MaxRuleBytes).WithFix("use a shorter one")
	case origin == "", r.Prefix != "" && location != "":
		return fault.Errorf("the redirect to %q has no valid scheme, host and port", clip.Quote(target)).
			WithFix("use http or https, and a DNS name")
	case !locationForm.MatchString(location):
		return fault.Errorf("the redirect to %q has a character that Octavia cannot pass on", clip.Quote(target)).
			WithFix("use only letters, digits and /._~:?@!()*+,;=-")
	}
	return nil
}
