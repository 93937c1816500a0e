package cli

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
)

func TestMetadataReadsTheSourcesThatItsFlagsName(t *testing.T) {
	const driveID, serviceID = "6f1c2a9e-3b47-4d58-9a10-7c5e8d2b4f61", "11111111-2222-4333-8444-555555555555"
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"uuid": "`+serviceID+`"}`)
	}))
	defer service.Close()

	drive, empty := t.TempDir(), t.TempDir()
	conf := filepath.Join(drive, "cloud.conf")
	writeFile(t, conf, "[Metadata]\nservice-url="+service.URL+"\nconfig-drive="+drive+"\n")
	writeFile(t, drive+"/openstack/latest/meta_data.json", `{"uuid": "`+driveID+`", "availability_zone": "az-2",
		"name": "a\u001b[2J", "devices": [{"type": "disk", "serial": "b2d7", "tags": ["x", "y"]}]}`)

	// The file keeps every run away from this machine's disks and from the default URL.
	run := func(args ...string) (stdout, stderr string, status int) {
		var out, errOut strings.Builder
		status = Main(append([]string{"cleat", "metadata", "--cloud-config", conf}, args...), &out, &errOut)
		return out.String(), errOut.String(), status
	}

	stdout, stderr, status := run("-o", "json")
	var got map[string]json.RawMessage
	if err := json.Unmarshal([]byte(stdout), &got); err != nil || status != exitOK ||
		string(got["uuid"]) != `"`+driveID+`"` || string(got["availability_zone"]) != `"az-2"` {
		t.Errorf("status %d, output %s, standard error %s", status, stdout, stderr)
	}

	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{args: nil, status: exitOK, want: `"a\x1b[2J"`},
		{args: nil, status: exitOK, want: "b2d7    x,y"},
		{args: []string{"--search-order", "metadataService,configDrive"}, status: exitOK, want: serviceID},
		{args: []string{"--service-url", service.URL}, status: exitOK, want: serviceID},
		{args: []string{"--config-drive", empty}, status: exitFailed, want: "no folder named openstack"},
		{args: []string{"--config-drive", empty, "--service-url", service.URL}, status: exitOK, want: serviceID},
		{
			args:   []string{"--config-drive", empty, "--cloud-config", conf + ".missing"},
			status: exitFailed,
			want:   "cloud.conf.missing",
		},
		{args: []string{"--config-drive", ""}, status: exitUsage, want: "--config-drive is empty"},
		{args: []string{"--search-order", "configdrive"}, status: exitUsage, want: "neither configDrive nor metadataService"},
		{args: []string{"--service-timeout", "-1s"}, status: exitUsage, want: "positive duration"},
	} {
		stdout, stderr, status := run(c.args...)
		printedDespiteFailure := status != exitOK && stdout != ""
		if status != c.status || !strings.Contains(stdout+stderr, c.want) || printedDespiteFailure {
			t.Errorf("%v: status %d, want %d and %q in:\n%s%s", c.args, status, c.status, c.want, stdout, stderr)
		}
	}
}
