package spec

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"cleat/internal/diff"
)

// Diff lists the fields in which two specs differ. With specs from Parse it compares what is in effect: writing out a
// default is no change, and a new image changes each group that takes the cluster's.
func Diff(before, after *Cluster) diff.Fields {
	old, current := leavesOf(before), leavesOf(after)
	names := slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(current))
	slices.Sort(names)

	fields := diff.Fields{}
	for _, name := range slices.Compact(names) {
		switch from, to := old[name], current[name]; {
		case from.value == to.value:
		case from.shown == to.shown:
			fields.AddHidden(name)
		default:
			fields.Add(name, from.shown, to.shown)
		}
	}
	return fields
}

// leaf is a field of a spec that holds no other fields.
type leaf struct {
	value string
	// shown is as much of the value as may be printed.
	shown string
}

// leaves holds the fields of a spec that are set, by their full names.
type leaves map[string]leaf

func leavesOf(c *Cluster) leaves {
	all := leaves{}
	all.collect("", reflect.ValueOf(*c))
	return all
}

func (l leaves) collect(name string, value reflect.Value) {
	switch typed := value.Interface().(type) {
	case []Group:
		for _, g := range typed {
			l.collect("groups["+g.Name+"]", reflect.ValueOf(g))
			l.add(GroupField(g.Name, "count"), fmt.Sprint(g.Count)) // also if it is 0
			delete(l, GroupField(g.Name, "name"))
		}
	case []File:
		for _, file := range typed {
			l.add(name+"["+file.Path+"].mode", cmp.Or(file.Mode, "0644"))
			l.add(name+"["+file.Path+"].content", file.Content)
		}
	case map[string]string:
		for key, text := range typed {
			l.add(name+"["+key+"]", cmp.Or(text, `""`))
		}
	case map[string]bool:
		for key, isOn := range typed {
			l.add(name+"["+key+"]", fmt.Sprint(isOn))
		}
	case []Patch, []Volume:
		for i := range value.Len() {
			l.collect(fmt.Sprintf("%s[%d]", name, i), value.Index(i))
		}
	case Document:
		l.addHidden(name, string(typed))
	case []string:
		l.add(name, strings.Join(typed, ", "))
	default:
		l.collectFields(name, value)
	}
}

func (l leaves) collectFields(name string, value reflect.Value) {
	if value.IsZero() {
		return
	}
	if value.Kind() != reflect.Struct {
		l.add(name, fmt.Sprint(reflect.Indirect(value).Interface()))
		return
	}

	for field := range value.Type().Fields() {
		tag, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		l.collect(strings.TrimPrefix(name+"."+tag, "."), value.FieldByIndex(field.Index))
	}
}

func (l leaves) add(name, value string) {
	if value != "" {
		l[name] = leaf{value: value, shown: printable(name, value)}
	}
}

func (l leaves) addHidden(name, value string) {
	if value != "" {
		l[name] = leaf{value: value}
	}
}

// freeText matches the fields outside bootstrap in which people may put a secret.
var freeText = regexp.MustCompile(`\.(commands|content|ca|patch|extraArgs\[.*\])$`)

// printable returns the part of a value that is no secret, or "". Under bootstrap only what is named here is shown,
// so that a field which is added there stays hidden.
func printable(name, value string) string {
	field, isBootstrap := strings.CutPrefix(name, "bootstrap.")
	switch {
	case name == "ssh.publicKey":
		return fingerprint(value)
	case freeText.MatchString(name):
		return ""
	case !isBootstrap, field == "imageRegistry", field == "noProxy", strings.HasSuffix(field, "].mode"):
		return value
	case field == "proxy", field == "packageRepository":
		return originOf(value)
	default:
		return ""
	}
}

func fingerprint(publicKey string) string {
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(publicKey))
	if err != nil {
		return ""
	}
	return ssh.FingerprintSHA256(key)
}

// originOf returns the scheme and the host of a URL. Its login, path and query may each hold a token.
func originOf(address string) string {
	parsed, err := url.Parse(strings.ReplaceAll(address, "{minor}", "MINOR"))
	if err != nil {
		return ""
	}
	return parsed.Scheme + "://" + parsed.Host
}
