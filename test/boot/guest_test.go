//go:build e2e

package boot

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// shellPort is where each guest offers a root shell.
const shellPort = 7000

// guest is a server: a disk of its own, a config drive and network interfaces.
type guest struct {
	name, id, zone string
	disk           string // the file of which it gets a copy
	userData       []byte
	metadata       map[string]string
	hostNet        string // the network namespace that has its bridges
	nics           []nic
	isVirtual      bool // QEMU runs it, and not the machine's kernel

	t            *testing.T
	dir, console string
	cutPower     func()
	volumes      map[string]int // the size in GiB of each volume that is plugged in, by ID
}

func (g *guest) address() netip.Addr { return g.nics[0].address.Addr() }

// create starts a guest that lasts as long as the test.
func (g *guest) create(t *testing.T) *guest {
	t.Helper()
	must(t, g.install(t, t.TempDir()))
	t.Cleanup(func() {
		g.powerOff()
		g.logConsoleOnFailure()
	})
	must(t, g.powerOn())
	return g
}

// install gives the guest its disk in a folder, and an empty console log.
func (g *guest) install(t *testing.T, dir string) error {
	g.t, g.dir = t, dir
	g.console = filepath.Join(os.Getenv("BOOT_LOGS"), g.name+".log")
	if err := os.WriteFile(g.console, nil, 0o600); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	_, err := execute("cp", "--sparse=always", g.disk, dir+"/disk")
	return err
}

func (g *guest) powerOn() (err error) {
	if err := g.writeConfigDrive(); err != nil {
		return err
	}
	if g.isVirtual {
		g.cutPower, err = g.startVirtual()
	} else {
		g.cutPower, err = g.startContained()
	}
	return err
}

// powerOff ends the guest without warning it.
func (g *guest) powerOff() {
	if g.cutPower != nil {
		g.cutPower()
		g.cutPower = nil
	}
}

func (g *guest) logConsoleOnFailure() {
	if g.t.Failed() {
		text := g.consoleText()
		g.t.Logf("the console of %s ends with:\n%s", g.name, text[max(0, len(text)-3000):])
	}
}

func (g *guest) consoleText() string {
	text, err := os.ReadFile(g.console)
	must(g.t, err)
	return strings.ReplaceAll(string(text), "\r", "")
}

// awaitConsole waits until the console has shown a text that often.
func (g *guest) awaitConsole(text string, times int) {
	g.t.Helper()
	await(g.t, fmt.Sprintf("%s says %q", g.name, text), func() error { return g.hasSaid(text, times) })
}

func (g *guest) hasSaid(text string, times int) error {
	if seen := strings.Count(g.consoleText(), text); seen < times {
		return fmt.Errorf("said %d times of %d", seen, times)
	}
	return nil
}

// try runs a script as root in the guest, and returns its output.
func (g *guest) try(script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	conn, err := dialFrom(ctx, g.hostNet, netip.AddrPortFrom(g.address(), shellPort).String())
	if err != nil {
		return "", err
	}
	defer conn.Close()

	_ = conn.SetDeadline(time.Now().Add(5 * time.Minute))
	if _, err := fmt.Fprintf(conn, "(set -e\n%s\n) </dev/null 2>&1; echo \"status $?\"; exit\n", script); err != nil {
		return "", err
	}

	out, err := io.ReadAll(conn)
	text, succeeded := strings.CutSuffix(string(out), "status 0\n")
	if !succeeded {
		return "", fmt.Errorf("on %s: %s: %s (connection: %w)", g.name, script, out, err)
	}
	return strings.TrimSpace(text), nil
}

func (g *guest) expect(script, want string) {
	g.t.Helper()
	got, err := g.try(script)
	if err != nil {
		g.t.Error(err)
	} else if got != strings.TrimSpace(want) {
		g.t.Errorf("on %s, %s gives %q, want %q", g.name, script, got, want)
	}
}

func (g *guest) awaitScript(what, script string) {
	g.t.Helper()
	await(g.t, what, func() error {
		_, err := g.try(script)
		return err
	})
}
