package logging

import (
	"strings"
	"testing"

	"k8s.io/klog/v2"
)

func TestALineHasTheAttributesOfItsOwnLogger(t *testing.T) {
	t.Cleanup(klog.CaptureState().Restore)
	var output strings.Builder
	klog.LogToStderr(false)
	klog.SetOutput(&output)

	cloud := New().With("cloud", "west")
	cloud.With("volume", "a").Info("First", "GiB", 1)
	cloud.Info("Second")
	cloud.Debug("Hidden")
	klog.Flush()

	var got []string
	for line := range strings.Lines(output.String()) {
		header, entry, _ := strings.Cut(line, "] ")
		if !strings.Contains(header, "logging_test.go") {
			t.Errorf("the header %q does not name the caller", header)
		}
		got = append(got, entry)
	}
	const want = `"First" cloud="west" volume="a" GiB=1` + "\n" + `"Second" cloud="west"` + "\n"
	if text := strings.Join(got, ""); text != want {
		t.Errorf("the log is\n%swant\n%s", text, want)
	}
}
