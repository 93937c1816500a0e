//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/projects"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/users"
)

// diagnosis is the JSON of `cleat doctor`, as a user's script would read it.
type diagnosis struct {
	Status string
	Checks []struct {
		ID, Status, Summary string
		Details             []string
		Findings            []struct {
			Status, Object, Problem, Fix string
			Choices                      []string
			Setting                      struct {
				Name, Value, Key string
				Line             int
			}
		}
	}
	// output is all that was printed, at the highest verbosity.
	output string
}

// diagnose runs the doctor on the text of a cloud.conf. An argument of the form NAME=VALUE goes into its environment.
func diagnose(t *testing.T, config string, args ...string) diagnosis {
	t.Helper()
	path := filepath.Join(t.TempDir(), "cloud.conf")
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), labEnv(t, "CLEAT_BINARY"),
		"doctor", "--cloud-config", path, "-o", "json", "-v", "9", "--timeout", "2m")
	cmd.Env = []string{"GODEBUG=netdns=go"}
	for _, arg := range args {
		if !strings.HasPrefix(arg, "-") && strings.Contains(arg, "=") {
			cmd.Env = append(cmd.Env, arg)
		} else {
			cmd.Args = append(cmd.Args, arg)
		}
	}

	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, _ := cmd.Output()
	d := diagnosis{output: string(stdout) + stderr.String()}
	if err := json.Unmarshal(stdout, &d); err != nil {
		t.Fatalf("%v in:\n%s", err, d.output)
	}

	wantExitCode := 0
	if d.Status == "failed" {
		wantExitCode = 1
	}
	if cmd.ProcessState.ExitCode() != wantExitCode {
		t.Errorf("the status is %s, and the exit status %d", d.Status, cmd.ProcessState.ExitCode())
	}
	return d
}

// findings has a line for each: "ID STATUS OBJECT: PROBLEM | LINE: KEY=VALUE | FIX | CHOICES".
func (d diagnosis) findings() (lines []string) {
	for _, c := range d.Checks {
		for _, f := range c.Findings {
			s := f.Setting
			lines = append(lines, fmt.Sprintf("%s %s %s: %s | %d: %s=%s | %s | %s",
				c.ID, f.Status, f.Object, f.Problem, s.Line, s.Key, s.Value, f.Fix, f.Choices))
		}
	}
	return lines
}

// want takes, for each finding, its start and then further parts. Any other finding fails the test.
func (d diagnosis) want(t *testing.T, wanted ...[]string) {
	t.Helper()
	met := map[int]bool{}
	for _, line := range d.findings() {
		expected := false
		for i, parts := range wanted {
			fits := strings.HasPrefix(line, parts[0])
			for _, part := range parts[1:] {
				fits = fits && strings.Contains(line, part)
			}
			met[i], expected = met[i] || fits, expected || fits
		}
		t.Log(line)
		if !expected {
			t.Errorf("unexpected: %s", line)
		}
	}
	for i, parts := range wanted {
		if !met[i] {
			t.Errorf("no finding has %q", parts)
		}
	}
}

// projectUser is a new user with a new project, which no other test uses.
type projectUser struct{ name, password, userID, projectID string }

func (l *lab) addProjectUser(suffix, password string, roleNames ...string) projectUser {
	t := l.t
	t.Helper()
	keystone := *l.keystone
	keystone.ProviderClient = l.administrator()
	p := projectUser{name: l.name + "-" + suffix, password: password}
	p.projectID = must(projects.Create(t.Context(), &keystone, projects.CreateOpts{Name: p.name}).Extract())(t).ID
	l.removeLater("project "+p.name, func(ctx context.Context) error {
		return projects.Delete(ctx, &keystone, p.projectID).ExtractErr()
	})
	user := users.CreateOpts{Name: p.name, Password: password}
	p.userID = must(users.Create(t.Context(), &keystone, user).Extract())(t).ID
	l.removeLater("user "+p.name, func(ctx context.Context) error {
		return users.Delete(ctx, &keystone, p.userID).ExtractErr()
	})
	l.assignRoles(&keystone, p.userID, p.projectID, roleNames...)
	return p
}

func (p projectUser) config(t *testing.T) string {
	return fmt.Sprintf("[Global]\nauth-url=%s\nuser-id=%s\npassword=%q\ntenant-id=%s\n",
		labEnv(t, "OS_AUTH_URL"), p.userID, p.password, p.projectID)
}

// keystoneFront returns a proxy of the lab's Keystone, whose Date header is off by skew. The caller starts it.
func keystoneFront(t *testing.T, skew time.Duration) *httptest.Server {
	t.Helper()
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(strings.TrimSuffix(labEnv(t, "OS_AUTH_URL"), "/v3")))(t))
	proxy.ModifyResponse = func(response *http.Response) error {
		response.Header.Set("Date", time.Now().Add(skew).UTC().Format(http.TimeFormat))
		return nil
	}
	front := httptest.NewUnstartedServer(proxy)
	front.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(front.Close)
	return front
}

// keystoneWithTLS returns the gateway's auth-url, and the file of its self-signed certificate.
func keystoneWithTLS(t *testing.T, template x509.Certificate) (authURL, caFile string) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	template.Subject = pkix.Name{CommonName: "Lab CA"}
	der := must(x509.CreateCertificate(rand.Reader, &template, &template, public, private))(t)
	caFile = filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600); err != nil {
		t.Fatal(err)
	}
	front := keystoneFront(t, 0)
	front.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}
	front.StartTLS()
	return front.URL + "/v3", caFile
}
