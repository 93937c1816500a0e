package l7_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"cleat/internal/lb/l7"
	"cleat/internal/lb/model"
)

func wantError(t *testing.T, input any, err error, want string) {
	t.Helper()
	if want == "" && err != nil {
		t.Errorf("%+v: %v", input, err)
	}
	if want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
		t.Errorf("%+v: got %v, want an error with %q", input, err, want)
	}
}

func TestCheckRefusesWhatOctaviaCannotExpress(t *testing.T) {
	header := func(name, value string) l7.Match { return on("", "", l7.Header{Name: name, Value: value}) }
	var many []l7.Header
	for i := range model.MaxRules {
		many = append(many, l7.Header{Name: "a", Value: strconv.Itoa(i)})
	}

	for _, test := range []struct {
		match l7.Match
		want  string
	}{
		{l7.Match{}, ""},
		{on("", "/"), ""},
		{exactly("", "/"+strings.Repeat("a", 254)), ""},
		{exactly("", "/"+strings.Repeat("a", 255)), "256 bytes"},
		{on("", "/"+strings.Repeat("#", 64)), "limit is 255"},
		{on("", "a"), "slash"},
		{on("", "/a\n"), "control character"},
		{on("a.test:80", ""), "not a DNS name"},
		{on("a.test\n", ""), "not a DNS name"},
		{on("a.*.test", ""), "not a DNS name"},
		{on(strings.Repeat("a.", 100)+"test", ""), "limit is 255"},
		{header("a#b", "c"), "name of the header"},
		{header("a'b", "c"), "name of the header"},
		{header("a&b", "c"), "name of the header"},
		{header("a,1", "c"), "name of the header"},
		{header("a)", "c"), "name of the header"},
		{header("a", ""), "no value"},
		{header("a", "b,c"), "comma"},
		{header("a", "b "), "blank"},
		{header("a", "b\r\nc"), "control character"},
		{on("", "", many...), ""},
		{on("", "/a", many...), "51 conditions"},
	} {
		wantError(t, test.match, l7.Check(test.match), test.want)
	}
}

func TestCheckRedirectRefusesWhatOctaviaCannotPassOn(t *testing.T) {
	for redirect, want := range map[model.Redirect]string{
		{Code: 301, URL: "https://a.test:8443/b?c=d"}:                  "",
		{Code: 308, Prefix: "http://[2001:db8::1]"}:                    "",
		{Code: 304, Prefix: "https://a.test"}:                          "status 304",
		{Code: 302}:                                                    "single target",
		{Code: 302, URL: "/b"}:                                         "scheme, host",
		{Code: 302, Prefix: "https://a.test/"}:                         "scheme, host",
		{Code: 302, Prefix: "https://*.test"}:                          "scheme, host",
		{Code: 302, URL: "https://a.test@b.test/"}:                     "character",
		{Code: 302, URL: "https://a.test/" + strings.Repeat("a", 241)}: "256 bytes",
	} {
		wantError(t, redirect, l7.CheckRedirect(redirect), want)
	}
	for _, character := range "#'\"&$%\\ \né" {
		redirect := model.Redirect{Code: 302, URL: "https://a.test/a" + string(character)}
		wantError(t, redirect, l7.CheckRedirect(redirect), "character")
	}
}

func TestPeerRules(t *testing.T) {
	got, err := l7.PeerRules("a.example.com", "/b.c/", 443)
	want := []model.Rule{
		{Type: model.RuleHost, Comparison: model.Regex, Value: `^a\.example\.com(:443)?$`},
		{Type: model.RulePath, Comparison: model.StartsWith, Value: "/b.c/"},
	}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}

	_, err = l7.PeerRules("*.example.com", "/", 80)
	wantError(t, "wildcard", err, "wildcard")
	for _, path := range []string{"", "-i", "/a#b", "/a'", `/a"`, "/a b", "/é"} {
		_, err := l7.PeerRules("", path, 80)
		wantError(t, path, err, "no safe rule")
	}
}
