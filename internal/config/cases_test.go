package config

import (
	"encoding/binary"
	"encoding/json"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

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

func TestSampleFilesGiveTheSameResultHoweverTheyAreSaved(t *testing.T) {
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
