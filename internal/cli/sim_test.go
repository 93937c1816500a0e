package cli

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestSimListensOnLoopbackOnly(t *testing.T) {
	for listen, want := range map[string]string{
		"127.0.0.1:5000": "127.0.0.1:5000", "localhost:0": "127.0.0.1:0", "[::1]:80": "[::1]:80",
		"": "", ":5000": "", "0.0.0.0:5000": "", "[::]:5000": "", "192.0.2.1:5000": "",
		"localhost.invalid:5000": "", "127.0.0.1": "", "127.0.0.1:70000": "",
	} {
		address, err := loopbackAddress(listen)
		refusedAsWanted := want == "" && errors.As(err, new(usageError))
		acceptedAsWanted := want != "" && err == nil && address.String() == want
		if !refusedAsWanted && !acceptedAsWanted {
			t.Errorf("--listen %q gives %v, %v; want %q, or a usage error for none", listen, address, err, want)
		}
	}
}

func TestSimRefusesAnUnknownProfile(t *testing.T) {
	err := serveSim(newSimCommand(), "127.0.0.1:0", "nonsense")
	if !errors.As(err, new(usageError)) || !strings.Contains(err.Error(), "amphora, contrail, early-lbaas") {
		t.Errorf("got %v, want a usage error with the choices", err)
	}
}

func TestSimServesTheConfigurationItPrints(t *testing.T) {
	if catalog := loginToSim(t); !strings.Contains(catalog, "octavia") {
		t.Errorf("the default cloud has no Octavia: %s", catalog)
	}
	if catalog := loginToSim(t, "--profile", "contrail"); strings.Contains(catalog, "octavia") {
		t.Errorf("Contrail has Octavia: %s", catalog)
	}
}

// loginToSim runs the command, logs in with the configuration that it prints, and returns Keystone's answer.
func loginToSim(t *testing.T, args ...string) string {
	t.Helper()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	output, stdout := io.Pipe()
	cmd := newSimCommand()
	cmd.SetArgs(append([]string{}, args...))
	cmd.SetOut(stdout)
	cmd.SetErr(io.Discard)
	done := make(chan error, 1)
	go func() {
		done <- cmd.ExecuteContext(ctx)
		stdout.Close()
	}()

	settings := map[string]string{}
	lines := bufio.NewScanner(output)
	for lines.Scan() {
		key, value, _ := strings.Cut(lines.Text(), "=")
		settings[key] = value
		if key == "floating-network-id" { // the last line
			break
		}
	}

	response, err := http.Post(settings["auth-url"]+"/auth/tokens", "application/json", strings.NewReader(
		`{"auth": {"identity": {"methods": ["password"], "password": {"user": {"name": "`+settings["username"]+
			`", "password": "`+settings["password"]+`", "domain": {"name": "`+settings["domain-name"]+`"}}}},
			"scope": {"project": {"id": "`+settings["tenant-id"]+`"}}}}`))
	if err != nil {
		t.Fatal(err)
	}

	answer, err := io.ReadAll(response.Body)
	response.Body.Close()
	if err != nil || response.StatusCode != http.StatusCreated {
		t.Errorf("the login got %s, %v", response.Status, err)
	}

	interrupt()
	err = <-done
	if err != nil {
		t.Errorf("after an interrupt: %v", err)
	}
	return string(answer)
}
