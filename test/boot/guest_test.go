//go:build e2e

package boot

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// The disk images that test/boot/build makes.
const (
	stockImage    = "stock"
	preparedImage = "prepared"
)

// guest is a server: a disk of its own, a config drive and a network port.
type guest struct {
	name, id, image string
	address         netip.Addr
	userData        []byte
	metadata        map[string]string

	t            *testing.T
	dir, console string
	cutPower     func()
}

func (g *guest) port() string { return fmt.Sprintf("port%d", g.address.As4()[3]) }
func (g *guest) mac() string  { return fmt.Sprintf("fa:16:3e:00:00:%02x", g.address.As4()[3]) }

func (g *guest) create(t *testing.T) *guest {
	t.Helper()
	g.t = t
	g.dir = t.TempDir()
	g.console = filepath.Join(setting(t, "BOOT_LOGS"), g.name+".log")
	must(t, os.WriteFile(g.console, nil, 0o600))
	run(t, "cp", "--sparse=always", filepath.Join(setting(t, "BOOT_DIR"), g.image+".img"), g.dir+"/disk")
	t.Cleanup(func() {
		g.powerOff()
		if t.Failed() {
			text := g.consoleText()
			t.Logf("the console of %s ends with:\n%s", g.name, text[max(0, len(text)-3000):])
		}
	})
	g.powerOn()
	return g
}

func (g *guest) writeConfigDrive() {
	metadata, err := json.Marshal(struct {
		UUID     string            `json:"uuid"`
		Name     string            `json:"name"`
		Hostname string            `json:"hostname"`
		Zone     string            `json:"availability_zone"`
		Meta     map[string]string `json:"meta,omitempty"`
	}{UUID: g.id, Name: g.name, Hostname: "host-" + g.name + ".novalocal", Zone: "az1", Meta: g.metadata})

	must(g.t, err)
	network := fmt.Sprintf(`{"links": [{"id": "port", "type": "ovs", "ethernet_mac_address": %q, "mtu": 1500}],
		"networks": [{"id": "net", "link": "port", "type": "ipv4", "ip_address": %q, "netmask": "255.255.255.0",
			"routes": [{"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": %[3]q}]}],
		"services": [{"type": "dns", "address": %[3]q}]}`, g.mac(), g.address, gateway)
	latest := g.dir + "/drive/openstack/latest"
	must(g.t, os.MkdirAll(latest, 0o700))
	files := map[string][]byte{"meta_data.json": metadata, "network_data.json": []byte(network), "user_data": g.userData}
	for name, content := range files {
		must(g.t, os.WriteFile(filepath.Join(latest, name), content, 0o600))
	}
	run(g.t, "genisoimage", "-quiet", "-r", "-J", "-V", "config-2", "-o", g.dir+"/drive.iso", g.dir+"/drive")
}

func (g *guest) powerOn() {
	g.writeConfigDrive()
	g.cutPower = g.startContained()
	run(g.t, "ip", "link", "set", g.port(), "master", bridge, "up")
}

// powerOff ends the guest without warning it.
func (g *guest) powerOff() {
	if g.cutPower != nil {
		g.cutPower()
		g.cutPower = nil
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
	await(g.t, fmt.Sprintf("%s says %q", g.name, text), func() error {
		if seen := strings.Count(g.consoleText(), text); seen < times {
			return fmt.Errorf("said %d times of %d", seen, times)
		}
		return nil
	})
}

// try runs a script as root in the guest, and returns its output.
func (g *guest) try(script string) (string, error) {
	conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(g.address, 7000).String(), 5*time.Second)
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
