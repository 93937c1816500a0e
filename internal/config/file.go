package config

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	utf16 "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// readText returns a file's content as UTF-8 with "\n" line ends.
func (r *reader) readText(path string) (string, error) {
	data, err := ReadFile(path)
	if err != nil {
		return "", err
	}
	r.config.Files = append(r.config.Files, path)
	return r.decode(path, data)
}

func (r *reader) decode(path string, data []byte) (string, error) {
	if wide, unit := wideEncoding(data); wide != nil {
		decoded, err := wide.NewDecoder().Bytes(data)
		if err != nil || len(data)%unit != 0 || bytes.ContainsRune(decoded, utf8.RuneError) {
			return "", fmt.Errorf("%s: is damaged or cut short; save it again as UTF-8", path)
		}
		data = decoded
	}
	lines := splitLines(strings.TrimLeft(string(data), "\ufeff"))
	for i, line := range lines {
		at := Origin{File: path, Line: i + 1}
		if strings.Contains(line, "\x00") {
			return "", at.errorf("has a NUL byte, so the file is half-written or is not text")
		}
		if strings.Contains(strings.TrimSpace(line), "\r") {
			r.warn(at.errorf("has a carriage return in its middle").WithFix("save the file with one kind of line end"))
		}
		if !utf8.ValidString(line) {
			lines[i], _, _ = strings.Cut(strings.ToValidUTF8(line, "\x00"), "\x00")
			if !inComment.MatchString(lines[i]) {
				at.Key = keyOnLine(line)
				return "", at.errorf("is not UTF-8").WithFix("save the file as UTF-8")
			}
		}
	}
	return strings.Join(lines, "\n"), nil
}

var (
	inComment      = regexp.MustCompile(`^\s*[#;]|^[^"']*("[^"]*"|'[^']*')?\s+#`)
	headerEndsInCR = regexp.MustCompile(`(?m)(^|\r)\[\pL+\]\r+\pL`)
)

// splitLines takes a lone CR for a line end only where the file has no other, or cannot be
// read otherwise: elsewhere, cloud.conf's syntax drops it.
func splitLines(text string) []string {
	if !strings.Contains(strings.TrimRight(text, "\r\n"), "\n") || headerEndsInCR.MatchString(text) {
		text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	}
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = strings.TrimRight(line, "\r")
	}
	return lines
}

// wideEncoding recognises UTF-16 and UTF-32, with the size of their code unit.
func wideEncoding(data []byte) (encoding.Encoding, int) {
	switch {
	case len(data) < 4:
		return nil, 1
	case bytes.HasPrefix(data, []byte("\xff\xfe\x00\x00")), bytes.HasPrefix(data, []byte("\x00\x00\xfe\xff")):
		return utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), 4
	case bytes.HasPrefix(data, []byte("\xff\xfe")), bytes.HasPrefix(data, []byte("\xfe\xff")),
		data[0] != 0 && data[1] == 0 && data[2] != 0 && data[3] == 0:
		return utf16.UTF16(utf16.LittleEndian, utf16.UseBOM), 2
	case data[0] == 0 && data[1] != 0 && data[2] == 0 && data[3] != 0:
		return utf16.UTF16(utf16.BigEndian, utf16.UseBOM), 2
	}
	return nil, 1
}
