//go:build e2e

package boot

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// nic is a guest's network interface.
type nic struct {
	bridge  string // in the guest's hostNet
	mac     string
	mtu     int
	address netip.Prefix
	gateway netip.Addr // set only for the interface that has the default route
}

// cable is the name of the link between the bridge and the guest.
func (n nic) cable() string { return "c" + strings.ReplaceAll(n.mac, ":", "") }

func (g *guest) removeCables() {
	for _, n := range g.nics {
		_ = configureLinks(g.hostNet, "link delete "+n.cable()) // it may have gone with the guest or with its server
	}
}

// labLink is an interface as `ip -json address` prints it.
type labLink struct {
	Name      string `json:"ifname"`
	MAC       string `json:"address"`
	MTU       int    `json:"mtu"`
	Addresses []struct {
		Local netip.Addr `json:"local"`
		Bits  int        `json:"prefixlen"`
	} `json:"addr_info"`
}

// bridgePorts takes over the network namespace that the lab's Nova has made for a server. Each of its interfaces is
// a Neutron port, and hands its addresses to a guest, which a bridge joins to it.
//
// The bridge gets the subnet's lowest address, which Neutron gives to nobody. From there the test reaches the guest's
// shell, although no security group allows it.
func bridgePorts(namespace string) ([]nic, error) {
	var links []labLink
	if err := readLinks(namespace, &links, "address"); err != nil {
		return nil, err
	}
	var routes []struct {
		Gateway netip.Addr `json:"gateway"`
	}
	if err := readLinks(namespace, &routes, "route", "show", "default", "dev", "eth0"); err != nil {
		return nil, err
	}

	var nics []nic
	for _, link := range links {
		if !strings.HasPrefix(link.Name, "eth") || len(link.Addresses) == 0 {
			continue
		}
		ipv4 := link.Addresses[0] // ip lists these first
		n := nic{bridge: "br-" + link.Name, mac: link.MAC, mtu: link.MTU, address: netip.PrefixFrom(ipv4.Local, ipv4.Bits)}
		err := configureLinks(namespace,
			fmt.Sprintf("link add %s address 02:00:00:00:01:01 mtu %d up type bridge", n.bridge, n.mtu),
			"address flush dev "+link.Name,
			fmt.Sprintf("link set %s address 02:00:00:00:01:02 master %s", link.Name, n.bridge),
			fmt.Sprintf("address add %s dev %s", n.address.Masked(), n.bridge))
		if err != nil {
			return nil, err
		}
		nics = append(nics, n)
	}

	if len(nics) == 0 || len(routes) == 0 {
		return nil, fmt.Errorf("%s has no port with a default route", namespace)
	}
	nics[0].gateway = routes[0].Gateway
	return nics, nil
}

func readLinks(namespace string, into any, query ...string) error {
	out, err := execute(append([]string{"nsenter", "--net=" + namespace, "ip", "-json"}, query...)...)
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(out), into)
}

// configureLinks runs commands of ip in a network namespace, until one fails.
func configureLinks(namespace string, commands ...string) error {
	ip := exec.Command("nsenter", "--net="+namespace, "ip", "-batch", "-")
	ip.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if out, err := ip.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %q in %s: %w: %s", commands, namespace, err, out)
	}
	return nil
}

// dialFrom connects from within a network namespace.
func dialFrom(ctx context.Context, namespace, address string) (net.Conn, error) {
	other, err := os.Open(namespace)
	if err != nil {
		return nil, err
	}
	defer other.Close()

	runtime.LockOSThread()
	own, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return nil, err
	}
	defer own.Close()

	if err := unix.Setns(int(other.Fd()), unix.CLONE_NEWNET); err != nil {
		return nil, err
	}
	defer func() {
		// The thread must live on: a guest is killed when the thread that started it ends.
		if err := unix.Setns(int(own.Fd()), unix.CLONE_NEWNET); err == nil {
			runtime.UnlockOSThread()
		}
	}()
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}
