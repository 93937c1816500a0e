package config

import (
	"os"
	"strings"
	"testing"
)

const (
	openrcWithoutSecret = "export OS_AUTH_URL=https://a.example.test/v3\nexport OS_USER_ID=u OS_PROJECT_ID=p\n"
	// openrc has three lines.
	openrc = openrcWithoutSecret + "export OS_PASSWORD=hush\n"
)

func TestOpenrcGivesWhatAShellWould(t *testing.T) {
	var tests []fileTest
	for script, region := range map[string]string{
		`OS_REGION_NAME=a\ b\$c`:                                                        "a b$c",
		`OS_REGION_NAME="a\b\"\\\$"'\n'`:                                                `a\b"\$\n`,
		`OS_REGION_NAME=$'a\x41%s\''`:                                                   "aA%s'",
		"export OS_REGION_NAME=a\\\nb":                                                  "ab",
		`declare -x OS_REGION_NAME="a"`:                                                 "a",
		`export "OS_REGION_NAME=a=b"`:                                                   "a=b",
		"R=a/; OS_REGION_NAME=${R%/}${X:-b}${R:+c}; OS_REGION_NAME+=d":                  "abcd",
		`: "${OS_REGION_NAME:=a}"`:                                                      "a",
		"OS_REGION_NAME=a; unset -v OS_REGION_NAME":                                     "",
		"OS_REGION_NAME=a true; (OS_REGION_NAME=b)":                                     "",
		`[ -z "$OS_USER_ID" ] && OS_REGION_NAME=a || OS_REGION_NAME=b`:                  "b",
		`[[ -n $OS_USER_ID && ! $X ]] && OS_REGION_NAME=a`:                              "a",
		"if false; then R=a; elif [ x = x ]; then R=b; else R=c; fi; OS_REGION_NAME=$R": "b",
		"f() { OS_REGION_NAME=a; }":                                                     "",
		"f() { OS_REGION_NAME=a; return; }; f; OS_REGION_NAME+=b":                       "ab",
		"return; OS_REGION_NAME=a":                                                      "",
		"cat <<END\nOS_REGION_NAME=a\nEND":                                              "",
		`[ "${BASH_SOURCE[0]}" = "$0" ] && exit 1; OS_REGION_NAME=a`:                    "a",
	} {
		tests = append(tests, fileTest{script, openrc + script, has("region", region)})
	}
	testFiles(t, tests)
}

func TestAnOpenrcValueInDoubtGetsAMessage(t *testing.T) {
	password := func(text string) string { return openrcWithoutSecret + "export OS_PASSWORD" + text + "\n" }
	testFiles(t, []fileTest{
		{"command", password("=`echo hush`"), refused("f:3: OS_PASSWORD", "command")},
		{
			"prompt",
			openrcWithoutSecret + `[ -z "$OS_PASSWORD" ] && read -rsp "Password: " OS_PASSWORD`,
			refused("f:3: OS_PASSWORD", "prompt"),
		},
		{
			"prompt that is not reached",
			openrc + `if [ -z "$OS_PASSWORD" ]; then read -s OS_PASSWORD; fi`,
			has("password", "hush"),
		},
		{"unknown condition", openrc + "if [ -f x ]; then export OS_CACERT=x; fi", refused("f:4: OS_CACERT", "condition")},
		{
			"command for what is not needed",
			openrc + "export OS_TOKEN=$(x) OS_PROJECT_NAME=$(y) PS1=$(z)",
			has("token", "").warns("OS_TOKEN", "OS_PROJECT_NAME"),
		},
		{"dollar", password(`="hush$hush"`), has("password", "hush").warns("f:3: OS_PASSWORD", "single quotes")},
		{"process ID", password("=hush$$"), refused("f:3: OS_PASSWORD", "single quotes")},
		{"semicolon", password("=hush;hush"), has("password", "hush").warns("f:3: OS_PASSWORD")},
		{"ampersand", password("=hush&hush"), refused("f:3: OS_PASSWORD", "single quotes")},
		{"blank", password("=hush hush"), has("password", "hush").warns("f:3: OS_PASSWORD")},
		{"backslash", password(`=hush\x`), has("password", "hushx").warns("f:3: OS_PASSWORD")},
		{"typographic quotes", password("=“hush”"), has("password", "“hush”").warns("f:3: OS_PASSWORD")},
		{"blank before =", password(" = hush"), refused("f:3: OS_PASSWORD", "blank")},
		{"unclosed quote", password("=\"hush\nexport OS_REGION_NAME=\"a\""), refused("f:3: OS_PASSWORD")},
		{"bracket", password("=hush(hush"), refused("f:3: OS_PASSWORD")},
		{"PowerShell", `$env:OS_PASSWORD="hush"`, refused("f:1: OS_PASSWORD", "Windows")},
		{
			"misspelt variable",
			openrc + "export OS_REGOIN_NAME=a OS_IMAGE_API_VERSION=2",
			has().warns("did you mean OS_REGION_NAME?"),
		},
		{"sourced file", openrc + ". ./other", has().warns("f:4", "not followed")},
		{"recursion", openrc + "f() { f; f; }; f", has()},
		{
			"doubling",
			openrc + "A=a\n" + strings.Repeat("A=$A$A\n", 99) + "OS_REGION_NAME=$A",
			refused("OS_REGION_NAME", "too long"),
		},
		{"deep nesting", openrc + strings.Repeat("$(", 20000), refused("f:4")},
	})
}

func TestOpenrcIsNeverRun(t *testing.T) {
	writeFiles(t, map[string]string{"f": openrc + "touch a; A=$(touch b); echo >c; cat <(touch d); eval 'touch e'"})
	if _, err := Load(Source{Path: "f"}); err != nil {
		t.Fatal(err)
	}
	if files, err := os.ReadDir("."); err != nil || len(files) != 1 {
		t.Errorf("files after loading = %v, %v; want only f", files, err)
	}
}

func TestOpenrcSeesTheEnvironment(t *testing.T) {
	writeFiles(t, map[string]string{"f": openrc + "export OS_CACERT=~/ca.pem OS_REGION_NAME=${R:-a}"})
	env := map[string]string{"HOME": "/home/u", "R": "b", "OS_TOKEN": "stale"}
	got, err := Load(Source{Path: "f", Getenv: func(name string) string { return env[name] }})
	has("ca-file", "/home/u/ca.pem", "region", "b", "token", "").check(t, got, err)
}
