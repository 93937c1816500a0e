package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"gopkg.in/gcfg.v1/types"

	"cleat/internal/fault"
)

// table.go converts a field's pointer to one of these types to say how its text is parsed and checked.
type (
	webURL       string
	endpointURL  string
	filePath     string
	endpointType string
	lbVersion    string
	// exactBool is true only for the text "true", as in cloud-provider-openstack.
	exactBool bool
	// count is a whole number that is not negative.
	count int
)

// value is a setting's text, with quotes and escapes resolved, and its place.
type value struct {
	text string
	// bare is true for a key without "=".
	bare bool
	at   Origin
}

// isTrue reports whether the value turns a setting on, as a key without "=" does too.
func (v value) isTrue() bool {
	on, _ := types.ParseBool(v.text)
	return on || v.bare
}

// invalid starts the error that refuses the value. The problem continues a sentence, as in "is not a number".
func (v value) invalid(problem string) *fault.Error {
	return v.at.errorf("%s %s", describe(v.text), problem)
}

var plainWord = regexp.MustCompile(`^[\w.-]{0,16}$`)

// describe quotes a refused value only if it is one short word. Anything longer may hold a
// secret, from a URL or from two lines that ran together.
func describe(text string) string {
	if plainWord.MatchString(text) {
		return strconv.Quote(text)
	}
	return "the value"
}

// apply stores a value in the field of its key, and records where it came from. Its error names the setting.
func (r *reader) apply(s section, k key, v value) error {
	setting := fullName(s.name, k.name)
	err := r.set(k, v)
	if refusal, ok := errors.AsType[*fault.Error](err); ok {
		refusal.Setting = setting
		// The default fix would give the key's name in cloud.conf, which may not be the kind of file in use.
		refusal.Fix = cmp.Or(refusal.Fix, "correct that line")
	}
	if err != nil {
		return err
	}
	r.config.Origins[setting] = v.at
	return nil
}

// set parses v as the type of the key's field demands, and stores it there.
func (r *reader) set(k key, v value) error {
	if v.bare {
		return setBare(k, v)
	}
	if err := refuseStrayKey(k, v); err != nil {
		return err
	}

	var err error
	switch field := k.field.(type) {
	case *string:
		*field = v.text
	case *filePath:
		*field = filePath(r.expandHome(v.text))
	case *Secret:
		*field = Secret(v.text)
	case *[]string:
		if v.text != "" { // installers write every key, and leave empty those that are not set
			*field = append(*field, v.text)
		}
	case *[]netip.Prefix:
		*field = r.parsePrefixes(v)
	case *exactBool:
		*field = r.parseExactBool(v)
	case *time.Duration:
		*field, err = r.parseDuration(v)
	case *bool:
		*field, err = parseBool(v)
	case *int:
		err = setInt(field, v)
	case *count:
		err = setCount(field, v)
	case *webURL:
		*field, err = parseWebURL(v)
	case *endpointURL:
		*field, err = parseEndpointURL(v)
	case *endpointType:
		*field, err = parseEndpointType(v)
	case *lbVersion:
		err = setLBVersion(field, v)
	}
	return err
}

// setBare handles a key without "=" as gcfg does: it turns a switch on, and empties a list.
func setBare(k key, v value) error {
	switch field := k.field.(type) {
	case *bool:
		*field = true
	case *[]string:
		*field = nil
	default:
		return v.at.errorf("has no value").WithFix("write %s = VALUE", k.name)
	}
	return nil
}

func parseBool(v value) (bool, error) {
	on, err := types.ParseBool(v.text)
	if err != nil {
		return false, v.invalid("is neither true nor false")
	}
	return on, nil
}

func (r *reader) parseExactBool(v value) exactBool {
	exact := v.text == "true"
	if v.isTrue() && !exact {
		r.warn(v.at.errorf("server certificates are still checked; only exactly true turns that off"))
	}
	return exactBool(exact)
}

func setInt(field *int, v value) error {
	if err := types.ParseInt(field, v.text, types.Dec|types.Hex); err != nil {
		return v.invalid("is not a whole number")
	}
	return nil
}

func setCount(field *count, v value) error {
	err := setInt((*int)(field), v)
	if err != nil || *field < 0 {
		return v.invalid("is not a whole number of 0 or more")
	}
	return nil
}

func (r *reader) parseDuration(v value) (time.Duration, error) {
	if d, err := time.ParseDuration(v.text); err == nil {
		return d, nil
	}
	if seconds, err := strconv.ParseUint(v.text, 10, 32); err == nil {
		r.warn(v.at.errorf("has no unit and is read as seconds").WithFix("write %ds", seconds))
		return time.Duration(seconds) * time.Second, nil
	}
	return 0, v.invalid("is not a duration such as 5s or 1m")
}

func (r *reader) parsePrefixes(v value) []netip.Prefix {
	var prefixes []netip.Prefix
	for i, item := range strings.Fields(strings.ReplaceAll(v.text, ",", " ")) {
		prefix, err := netip.ParsePrefix(item)
		if err != nil {
			r.warn(v.at.errorf("item %d is skipped: it is not a range such as 192.0.2.0/24", i+1))
			continue
		}
		prefixes = append(prefixes, prefix.Masked())
	}
	return prefixes
}

func parseEndpointType(v value) (endpointType, error) {
	choices := []string{"public", "internal", "admin"}
	name := strings.TrimSuffix(strings.ToLower(v.text), "url")
	if !slices.Contains(choices, name) {
		return "", v.invalid("is not an endpoint type").WithChoices(choices...)
	}
	return endpointType(name), nil
}

func setLBVersion(field *lbVersion, v value) error {
	if v.text != "" && v.text != "v2" {
		return v.invalid("is not supported").WithFix("write v2 or remove the key")
	}
	*field = lbVersion(v.text)
	return nil
}

const notWebURL = "is not a URL that starts with https:// or http:// and a host"

// parseWebURL returns the text even with an error, so that Secrets finds a password in a URL that is refused.
func parseWebURL(v value) (webURL, error) {
	if !isWebURLOrEmpty(v.text) {
		return webURL(v.text), v.invalid(notWebURL)
	}
	return webURL(v.text), nil
}

func isWebURLOrEmpty(text string) bool {
	if text == "" {
		return true
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Hostname() == "" {
		return false
	}
	return parsed.Scheme == "http" || parsed.Scheme == "https"
}

func (k key) secret() bool {
	_, ok := k.field.(*Secret)
	return ok
}

// text gives the field's value, with secrets revealed.
func (k key) text() string {
	switch field := k.field.(type) {
	case *string:
		return *field
	case *Secret:
		return field.Reveal()
	case *webURL:
		return string(*field)
	case *endpointURL:
		return string(*field)
	case *filePath:
		return string(*field)
	case *endpointType:
		return string(*field)
	case *lbVersion:
		return string(*field)
	case *bool:
		return strconv.FormatBool(*field)
	case *exactBool:
		return strconv.FormatBool(bool(*field))
	case *int:
		return strconv.Itoa(*field)
	case *count:
		return strconv.Itoa(int(*field))
	case *[]string:
		return joinItems(*field, "%q")
	case *[]netip.Prefix:
		return joinItems(*field, "%s")
	default:
		return fmt.Sprint(field)
	}
}

func joinItems[T any](items []T, verb string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprintf(verb, item)
	}
	return strings.Join(texts, ", ")
}
