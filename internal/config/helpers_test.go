package config

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// want is what a load must give, in the form of testdata/cases/*/want.json.
type want struct {
	Args     []string          `json:"args"`
	Settings map[string]string `json:"settings"`
	Warnings []string          `json:"warning_mentions"`
	Error    []string          `json:"error_mentions"`
}

// secretMark is in the secrets of these tests, and must be in no message.
var secretMark = regexp.MustCompile(`(?i)made.?up|hush`)

func (w want) check(t *testing.T, got *Config, err error) {
	t.Helper()
	if (err != nil) != (w.Error != nil) {
		t.Fatalf("error = %v, want one that mentions %q", err, w.Error)
	}
	if err != nil {
		checkMessage(t, err.Error(), w.Error)
		return
	}
	checkMessage(t, strings.Join(got.Warnings, "\n"), w.Warnings)
	texts := map[string]string{}
	for _, s := range got.RevealedSettings() {
		texts[strings.TrimPrefix(s.Name(), "[Global] ")] = s.Value
	}
	for name, text := range w.Settings {
		if got, ok := texts[name]; !ok || got != text {
			t.Errorf("%s = %q, want %q", name, got, text)
		}
	}
}

func checkMessage(t *testing.T, message string, mentions []string) {
	t.Helper()
	for _, mention := range mentions {
		if !strings.Contains(message, mention) {
			t.Errorf("%q does not mention %q", message, mention)
		}
	}
	if secretMark.MatchString(message) {
		t.Errorf("%q holds a secret", message)
	}
}

// has wants a load that succeeds with these pairs of setting and value. A key of [Global] needs no section.
func has(pairs ...string) want {
	w := want{Settings: map[string]string{}}
	for i := 0; i < len(pairs); i += 2 {
		w.Settings[pairs[i]] = pairs[i+1]
	}
	return w
}

// warns also wants warnings that mention these texts.
func (w want) warns(mentions ...string) want {
	w.Warnings = mentions
	return w
}

// refused wants an error that mentions these texts.
func refused(mentions ...string) want { return want{Error: mentions} }

// fileTest is a load of one file.
type fileTest struct {
	name, text string
	want       want
}

// testFiles loads each text from a file named f. A test that wants no warning must get none.
func testFiles(t *testing.T, tests []fileTest) {
	t.Helper()
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			writeFiles(t, map[string]string{"f": test.text})
			got, err := Load(Source{Path: "f"})
			test.want.check(t, got, err)
			if err == nil && test.want.Warnings == nil && got.Warnings != nil {
				t.Errorf("unwanted warnings: %q", got.Warnings)
			}
		})
	}
}

type texts = map[string]string

// sourceTest is a load that depends on several files, or on the environment.
type sourceTest struct {
	name, path string
	env, files texts
	want       want
}

func testSources(t *testing.T, tests []sourceTest) {
	t.Helper()
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			writeFiles(t, test.files)
			got, err := Load(Source{Path: test.path, Getenv: func(name string) string { return test.env[name] }})
			test.want.check(t, got, err)
		})
	}
}

func mustRead(tb testing.TB, path string) string {
	tb.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	return string(data)
}

// writeFiles puts the files in a new working directory.
func writeFiles(t testing.TB, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for path, text := range files {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}
