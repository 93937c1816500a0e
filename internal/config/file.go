package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"syscall"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	utf16 "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

const (
	maxFileSize = 1 << 20
	pipeTimeout = 3 * time.Second
)

// readText returns a file's content as UTF-8 with "\n" line ends.
func (r *reader) readText(path string) (string, error) {
	data, err := readLimited(path)
	if err != nil {
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		return "", fmt.Errorf("read %s: %w", path, err)
	}
	r.config.Files = append(r.config.Files, path)
	return decode(path, data)
}

func readLimited(path string) ([]byte, error) {
	// Without O_NONBLOCK, opening a FIFO waits for a writer for ever.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	_ = file.SetReadDeadline(time.Now().Add(pipeTimeout)) // regular files take no deadline and need none
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, fmt.Errorf("the pipe or device did not end within %s; give a regular file", pipeTimeout)
	case len(data) > maxFileSize:
		return nil, errors.New("it is larger than 1 MiB, too large for a configuration file; check the path")
	}
	return data, err
}

var crBeforeLF = regexp.MustCompile(`\r+\n`)

func decode(path string, data []byte) (string, error) {
	if wide, unit := wideEncoding(data); wide != nil {
		decoded, err := wide.NewDecoder().Bytes(data)
		if err != nil || len(data)%unit != 0 || bytes.ContainsRune(decoded, utf8.RuneError) {
			return "", fmt.Errorf("%s: is damaged or cut short; save it again as UTF-8", path)
		}
		data = decoded
	}
	text := crBeforeLF.ReplaceAllString(string(data), "\n")
	if strings.Count(text, "\r") > strings.Count(text, "\n") {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	lines := strings.Split(strings.TrimSuffix(text, "\x1a"), "\n") // DOS tools end a file with Ctrl-Z
	for i, line := range lines {
		line = strings.TrimLeft(line, "\ufeff") // joined files have a byte order mark in the middle
		at := Origin{File: path, Line: i + 1}
		if strings.Contains(line, "\x00") {
			return "", at.errorf("has a NUL byte, so the file is half-written or is not text")
		}
		if !utf8.ValidString(line) {
			valid := line[:strings.Index(strings.ToValidUTF8(line, "\x00"), "\x00")]
			if !inComment.MatchString(valid) {
				at.Key = keyOnLine(line)
				return "", at.errorf("is not UTF-8; save the file as UTF-8")
			}
			line = valid
		}
		lines[i] = line
	}
	return strings.Join(lines, "\n"), nil
}

var inComment = regexp.MustCompile(`^\s*[#;]|^[^"']*("[^"]*"|'[^']*')?\s+#`)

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

// isBlank also covers what a web page leaves in pasted text: no-break and zero-width spaces.
func isBlank(c rune) bool { return unicode.IsSpace(c) || unicode.Is(unicode.Cf, c) }

func trimBlanks(text string) string { return strings.TrimFunc(text, isBlank) }

var leadingKey = regexp.MustCompile(`^(?:export\s+)?["']?([\w-]+)`)

// keyOnLine names the setting on a malformed line. It returns only names that we know, since
// any other word may be part of a secret.
func keyOnLine(line string) string {
	match := leadingKey.FindStringSubmatch(trimBlanks(line))
	if match == nil {
		return ""
	}
	name := foldName(match[1])
	for _, name := range []string{name, strings.TrimPrefix(name, "os-")} {
		if clientNames()[name] != "" || homeOf(name) != "" {
			return match[1]
		}
	}
	return ""
}

// homeOf names the first section that has the key, if any does.
func homeOf(name string) string {
	for _, s := range new(Config).sections() {
		if _, ok := s.find(name); ok {
			return s.name
		}
	}
	return ""
}

type fileKind int

const (
	kindConf fileKind = iota
	kindClouds
	kindOpenrc
)

var (
	headerLine   = regexp.MustCompile(`^\[[\pZ\s]*\pL[^\]=]*(\][\pZ\s]*([#;].*)?)?$`)
	cloudsLine   = regexp.MustCompile(`^["']?clouds["']?[\pZ\s]*:|^\{.*"clouds"\s*:`)
	variableLine = regexp.MustCompile(`\bOS_[A-Z_]+[\pZ\s]*:?=`)
	manifestLine = regexp.MustCompile(`^kind:\s*(Secret|ConfigMap)\b`)
)

// detect tells the kind of a file from the first line that only one kind can have.
func detect(path, text string) (fileKind, error) {
	first, confKeys := 0, false
	for i, line := range strings.Split(text, "\n") {
		line = trimBlanks(line)
		switch {
		case line == "" || line[0] == '#' || line[0] == ';':
			continue
		case manifestLine.MatchString(line):
			return 0, fmt.Errorf("%s: is a Kubernetes manifest; give the file that it holds", path)
		case headerLine.MatchString(line):
			return kindConf, nil
		case cloudsLine.MatchString(line):
			return kindClouds, nil
		case variableLine.MatchString(line):
			return kindOpenrc, nil
		case first == 0:
			first, confKeys = i+1, line[0] == '[' || keyOnLine(line) != "" && strings.Contains(line, "=")
		}
	}
	switch {
	case first == 0:
		return 0, fmt.Errorf("%s: %w", path, errEmpty)
	case confKeys:
		return kindConf, nil
	}
	return 0, Origin{File: path, Line: first}.errorf("is not a cloud.conf (no [Global] line), " +
		"a clouds.yaml (no clouds: line) or an openrc file (no export OS_AUTH_URL=... line)")
}

var errEmpty = errors.New("is empty: it has no settings")
