package holdings

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/installed"
)

func TestRoutesAreJudgedOnlyByTheControllersOwnFlags(t *testing.T) {
	for flags, wantRefusal := range map[string]bool{
		"--cluster-cidr=10.0.0.0/8":     false,
		"--v=2":                         false,
		"--cluster-cidr=10.244.0.0/16":  true,
		"--controllers=$(LIST)":         true,
		"--configure-cloud-routes=$(A)": true,
	} {
		controller := installed.Program{Container: corev1.Container{Args: strings.Fields(flags)}}
		if err := checkRouteFlags(controller, "10.0.0.0/8"); (err != nil) != wantRefusal {
			t.Errorf("with %s, the range 10.0.0.0/8 gives the error %v", flags, err)
		}
	}
}
