package migrate

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestTextStaysTextInTheScript(t *testing.T) {
	const odd = "it's $(touch ran) `touch ran` \"a\" \\ *\ntouch ran\nEOF\ntouch ran\r#"
	p := &planner{}
	p.warnf("%s", odd)
	file := yamlFile("a folder/values.yaml", driverNodeValues{Config: odd})
	p.stepWithFile(odd, file, shellLine("printf", "%s", odd))
	var script strings.Builder
	if err := p.plan.WriteScript(&script); err != nil {
		t.Fatal(err)
	}

	shell := exec.CommandContext(t.Context(), "sh")
	shell.Dir, shell.Stdin = t.TempDir(), strings.NewReader(script.String())
	output, err := shell.CombinedOutput()
	if err != nil || string(output) != odd {
		t.Errorf("the script printed %q, %v; want %q", output, err, odd)
	}
	if written, err := os.ReadFile(filepath.Join(shell.Dir, file.Name)); string(written) != file.Content {
		t.Errorf("the file has %q, %v; want %q", written, err, file.Content)
	}
	if _, err := os.Stat(filepath.Join(shell.Dir, "ran")); err == nil {
		t.Errorf("text ran as a command:\n%s", &script)
	}
}

func TestAnImageIsSplitAsThePeersChartsJoinIt(t *testing.T) {
	digest := strings.Repeat("ab", 32)
	for reference, repository := range map[string]string{
		"cleat:1":                              "cleat",
		"example.com:5000/a/cleat:v1.2":        "example.com:5000/a/cleat",
		"example.com/cleat:1@sha256:" + digest: "example.com/cleat",
		"example.com/cleat@sha256:" + digest:   "example.com/cleat@sha256",
		"example.com:5000/cleat":               "",
		"example.com/cleat":                    "",
		"example.com/cleat:1 --force":          "",
		"-cleat:1":                             "",
	} {
		image, err := ParseImage(reference)
		if image.Repository != repository || (err == nil) != (image.String() == reference) {
			t.Errorf("%s: got %+v, %v; want the repository %q", reference, image, err, repository)
		}
	}
}
