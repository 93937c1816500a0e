package config

import (
	"encoding/binary"
	"encoding/json"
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

func caseDirs(tb testing.TB) []string {
	tb.Helper()
	dirs, err := filepath.Glob("testdata/cases/*-*")
	if err != nil || len(dirs) == 0 {
		tb.Fatalf("found no cases: %v", err)
	}
	return dirs
}

func caseInput(dir string) string {
	return firstExisting([]string{dir + "/cloud.conf", dir + "/clouds.yaml", dir + "/openrc.sh"})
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

// TestCases reads each case in each of the ways that an editor may have saved it.
func TestCases(t *testing.T) {
	for _, dir := range caseDirs(t) {
		var w want
		if err := json.Unmarshal([]byte(mustRead(t, dir+"/want.json")), &w); err != nil {
			t.Fatal(err)
		}
		source := Source{Path: filepath.Base(caseInput(dir))}
		if len(w.Args) == 2 {
			source.Cloud = w.Args[1]
		}
		paths, _ := filepath.Glob(dir + "/*")
		for way, save := range waysToSave() {
			t.Run(filepath.Base(dir)+"/"+way, func(t *testing.T) {
				files := map[string]string{}
				for _, path := range paths {
					files[filepath.Base(path)] = save(mustRead(t, path))
				}
				writeFiles(t, files)
				got, err := Load(source)
				w.check(t, got, err)
			})
		}
	}
}

func waysToSave() map[string]func(string) string {
	marked := func(text string) string { return byteOrderMark + strings.TrimPrefix(text, byteOrderMark) }
	indent := regexp.MustCompile(`(?m)^(export)? +`)
	return map[string]func(string) string{
		"as it is":         func(text string) string { return text },
		"BOM":              func(text string) string { return byteOrderMark + text },
		"no last line end": func(text string) string { return strings.TrimRight(text, "\r\n") },
		"Latin-1 comment":  func(text string) string { return "# Z\xfcrich\n" + text },
		"CRLF":             func(text string) string { return withLineEnds(text, "\r\n") },
		"CR CRLF":          func(text string) string { return withLineEnds(text, "\r\r\n") },
		"trailing blanks":  func(text string) string { return withLineEnds(text, "  \n") },
		"UTF-16LE":         func(text string) string { return inUTF16(marked(text), binary.LittleEndian) },
		"UTF-16BE":         func(text string) string { return inUTF16(marked(text), binary.BigEndian) },
		"no-break indent": func(text string) string {
			return indent.ReplaceAllStringFunc(text, strings.NewReplacer(" ", "\u00a0").Replace)
		},
	}
}
