package cli

import (
	"encoding/json"
	"strings"
	"testing"
)

func showConfig(t *testing.T, file string, args ...string) (stdout, stderr string, status int) {
	t.Helper()
	t.Setenv("OS_CLOUD", "")
	var out, errOut strings.Builder
	command := []string{"cleat", "config", "show", "--cloud-config", "../config/testdata/cases/" + file}
	status = Main(append(command, args...), &out, &errOut)
	return out.String(), errOut.String(), status
}

func TestConfigShowMasksSecretsUnlessAsked(t *testing.T) {
	passwords := map[string]string{"--show-secrets=false": "********", "--show-secrets": "made-up-pass-26b"}
	for flag, password := range passwords {
		const file = "yaml-two-clouds-one-chosen/clouds.yaml"
		stdout, stderr, status := showConfig(t, file, "--os-cloud", "prod", "-o", "json", flag)
		var got struct {
			Settings map[string]string `json:"settings"`
			Warnings []string          `json:"warnings"`
		}
		if err := json.Unmarshal([]byte(stdout), &got); err != nil || status != exitOK {
			t.Fatalf("status %d, %v: %s", status, err, stderr)
		}
		if got.Settings["password"] != password || got.Settings["region"] != "Sto2" || got.Warnings == nil {
			t.Errorf("with %s, got %+v", flag, got)
		}
	}
}

func TestConfigShowTellsWhereASettingCameFromAndWarns(t *testing.T) {
	stdout, stderr, status := showConfig(t, "conf-misspelt-key/cloud.conf")
	if status != exitOK || !strings.Contains(stderr, "did you mean region?") {
		t.Errorf("status %d, standard error %q", status, stderr)
	}
	if !strings.Contains(stdout, "cloud.conf:4: password") || strings.Contains(stdout, "made-up") {
		t.Errorf("want the password's place and not the password, got:\n%s", stdout)
	}
}

func TestConfigShowPrintsOnlyTheErrorForABrokenFile(t *testing.T) {
	stdout, stderr, status := showConfig(t, "conf-unclosed-quote/cloud.conf", "-o", "json")
	const place = "cloud.conf:4: password"
	bothNameThePlace := strings.Contains(failureOf(t, stdout).Problem, place) && strings.Contains(stderr, place)
	if status != exitFailed || strings.Contains(stdout, `"settings"`) || !bothNameThePlace {
		t.Errorf("status %d, output %q, standard error %q", status, stdout, stderr)
	}
}
