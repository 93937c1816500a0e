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
		if want == "" && !errors.As(err, new(usageError)) || want != "" && (err != nil || address.String() != want) {
			t.Errorf("--listen %q gives %v, %v; want %q, or a usage error for none", listen, address, err, want)
		}
	}
}

func TestSimServesTheConfigurationItPrints(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	output, stdout := io.Pipe()
	cmd := newSimCommand()
	cmd.SetArgs([]string{})
	cmd.SetOut(stdout)
	cmd.SetErr(io.Discard)
	done := make(chan error, 1)
	go func() {
		done <- cmd.ExecuteContext(ctx)
		stdout.Close()
	}()

	settings := map[string]string{}
	for lines := bufio.NewScanner(output); settings["floating-network-id"] == "" && lines.Scan(); {
		key, value, _ := strings.Cut(lines.Text(), "=")
		settings[key] = value
	}
	response, err := http.Post(settings["auth-url"]+"/auth/tokens", "application/json", strings.NewReader(
		`{"auth": {"identity": {"methods": ["password"], "password": {"user": {"name": "`+settings["username"]+
			`", "password": "`+settings["password"]+`", "domain": {"name": "`+settings["domain-name"]+`"}}}},
			"scope": {"project": {"id": "`+settings["tenant-id"]+`"}}}}`))
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	if response.StatusCode != http.StatusCreated {
		t.Errorf("the login got %s", response.Status)
	}
	interrupt()
	if err := <-done; err != nil {
		t.Errorf("after an interrupt: %v", err)
	}
}
