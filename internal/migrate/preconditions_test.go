package migrate

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/installed"
)

func TestAScriptStopsUnlessAllIsAsObserved(t *testing.T) {
	meta := metav1.ObjectMeta{Namespace: "kube-system", Name: "ccm", UID: "first", Generation: 3}
	p := &planner{cluster: &Cluster{Programs: []installed.Program{{Workload: installed.DaemonSet, Meta: meta}}}}
	p.requireObservedWorkloads()
	p.requireNewFile("values.yaml")
	p.step("Move.", "echo moved")
	var script strings.Builder
	if err := p.plan.WriteScript(&script); err != nil {
		t.Fatal(err)
	}

	for name, test := range map[string]struct{ kubectl, file, want string }{
		"as observed":     {kubectl: "printf first/3", file: "other", want: "moved"},
		"another cluster": {kubectl: "printf second/3", file: "other", want: "another cluster"},
		"a second run":    {kubectl: "printf first/4", file: "other", want: "has changed"},
		"a gone workload": {kubectl: "return 1", file: "other", want: "has changed"},
		"earlier values":  {kubectl: "printf first/3", file: "values.yaml", want: "values.yaml exists"},
	} {
		shell := exec.CommandContext(t.Context(), "sh")
		shell.Dir = t.TempDir()
		shell.Stdin = strings.NewReader("kubectl() { " + test.kubectl + "; }\n" + script.String())
		if err := os.WriteFile(filepath.Join(shell.Dir, test.file), nil, 0o600); err != nil {
			t.Fatal(err)
		}

		output, err := shell.CombinedOutput()
		if !strings.Contains(string(output), test.want) || (err == nil) != (test.want == "moved") {
			t.Errorf("%s: the script ended with %v and %q", name, err, output)
		}
	}
}
