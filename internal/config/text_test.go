package config

import (
	"encoding/binary"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"
)

const byteOrderMark = "\ufeff"

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func inUTF32(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, c := range text {
		data = order.AppendUint32(data, uint32(c))
	}
	return string(data)
}

func withLineEnds(text, end string) string {
	return strings.NewReplacer("\r\n", end, "\n", end).Replace(text)
}

func TestAnEncodingThatIsNotReadIsRefusedWithItsCause(t *testing.T) {
	const fix = "save the file as UTF-8"
	var tests []fileTest
	for _, dir := range caseDirs(t) {
		name, text := filepath.Base(dir)+"/", strings.TrimPrefix(mustRead(t, caseInput(dir)), byteOrderMark)
		tests = append(tests,
			fileTest{name + "UTF-16LE", inUTF16(text, binary.LittleEndian), refused("UTF-16 without", fix)},
			fileTest{name + "UTF-16BE", inUTF16(text, binary.BigEndian), refused("UTF-16 without", fix)},
			fileTest{name + "UTF-32LE", inUTF32(byteOrderMark+text, binary.LittleEndian), refused("UTF-32", fix)},
			fileTest{name + "UTF-32BE", inUTF32(byteOrderMark+text, binary.BigEndian), refused("UTF-32", fix)},
			fileTest{name + "CR", withLineEnds(text, "\r"), refused("f:1", "carriage return", fix)},
		)
	}
	cutPassword := inUTF16(byteOrderMark+confWithoutSecret+"password=hush", binary.LittleEndian) + "x"
	testFiles(t, append(tests, []fileTest{
		{"one CR among LFs", conf + "region=a\rca-file=b\n", refused("f:7", "carriage return", fix)},
		{"CR in a Latin-1 comment", conf + "# Z\xfcrich\rregion=a\n", refused("f:7", "carriage return", fix)},
		{"Latin-1 after a BOM", byteOrderMark + conf + "region=Z\xfcrich", refused("f:7: region", fix)},
		{"UTF-16 cut in a secret", cutPassword, refused("f:6: password", "cut short", fix)},
	}...))
}

func TestYAMLInAnEncodingThatIsNotReadIsRefusedWithItsCause(t *testing.T) {
	const fix = "save the file as UTF-8"
	for _, test := range []fileTest{
		{"UTF-16", inUTF16("a: hush\n", binary.LittleEndian), refused("f:1", "UTF-16 without", fix)},
		{"UTF-32", inUTF32(byteOrderMark+"a: hush\n", binary.BigEndian), refused("f:1", "UTF-32", fix)},
		{"Latin-1", "a: 1\r\nb: hush\xe9\r\n", refused("f:2", "not UTF-8", fix)},
	} {
		t.Run(test.name, func(t *testing.T) { test.want.check(t, nil, CheckYAML("f", test.text)) })
	}
}

// Go's PEM decoder passes over a first certificate that has a byte order mark before it.
func TestCertificatesAreReadWithoutTheirByteOrderMark(t *testing.T) {
	files := map[string]string{
		"plain":  certPEM,
		"UTF-8":  byteOrderMark + certPEM,
		"UTF-16": inUTF16(byteOrderMark+certPEM, binary.LittleEndian),
	}
	writeFiles(t, files)
	for name := range files {
		got, err := ReadFile(name)
		if err != nil || string(got) != certPEM {
			t.Errorf("%s: got %q and error %v", name, got, err)
		}
	}
}
