//go:build e2e

package e2e

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"
)

const (
	podPort = 8080
	// labMTU is that of the lab's networks.
	labMTU = 1442
)

// answer is what a pod tells its client.
type answer struct {
	// Node is the name of the pod's Node.
	Node string
	// Peer is the address that the packets came from.
	Peer string
	// Proxied and Forwarded are the client's address according to a PROXY header and to X-Forwarded-For.
	Proxied, Forwarded string
	// App and Release are the name and the image of the pod's Deployment, if it has one.
	App, Release string
	// Certificate is the serial number that a client which verifies certificates has seen.
	Certificate string
}

// pod is a network namespace behind a Node, which answers HTTP and UDP on podPort.
type pod struct {
	netns
	// addresses has one for each of the Node's pod ranges.
	addresses []netip.Addr
}

// startPod does a network plugin's work for one pod: a veth pair, with an address from each range.
func startPod(t *testing.T, host netns, nodeName string, ranges []netip.Prefix) pod {
	t.Helper()
	p := pod{netns: newNetns(t)}
	p.setKernel(t, "ipv6/conf/default/accept_dad", "0")
	host.setKernel(t, "ipv4/ip_forward", "1")
	host.setKernel(t, "ipv6/conf/all/forwarding", "1")
	host.run(t, "ip link add pod0 mtu %d up type veth peer eth0 mtu %d netns %s", labMTU, labMTU, p.netns)
	p.run(t, "ip link set eth0 up")
	for _, podRange := range ranges {
		gateway := podRange.Addr().Next()
		address := gateway.Next()
		host.run(t, "ip address add %s/%d dev pod0", gateway, podRange.Bits())
		p.run(t, "ip address add %s/%d dev eth0", address, podRange.Bits())
		p.run(t, "ip route add default via %s", gateway)
		p.addresses = append(p.addresses, address)
	}

	everywhere := fmt.Sprintf(":%d", podPort)
	p.listen(t, everywhere, func(connection net.Conn) { answerHTTP(connection, nodeName) })
	datagrams := must(openIn(p.netns, func() (net.PacketConn, error) { return net.ListenPacket("udp", everywhere) }))(t)
	t.Cleanup(func() { datagrams.Close() })
	go answerDatagrams(datagrams, nodeName)
	return p
}

func answerHTTP(connection net.Conn, nodeName string) {
	if err := connection.SetDeadline(time.Now().Add(10 * time.Second)); err != nil {
		return
	}
	stream := bufio.NewReader(connection)
	proxied := readProxyHeader(stream)
	request, err := http.ReadRequest(stream)
	if err != nil {
		return // a monitor that only connects
	}
	reply := answer{
		Node: nodeName, Peer: hostOf(connection.RemoteAddr()),
		Proxied: proxied, Forwarded: request.Header.Get("X-Forwarded-For"),
	}
	body := reply.encode()
	fmt.Fprintf(connection, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
}

// readProxyHeader returns the source in a PROXY header of version 1 or 2, or "" if the stream starts with none.
func readProxyHeader(stream *bufio.Reader) string {
	const signature = "\r\n\r\n\x00\r\nQUIT\n"
	start, _ := stream.Peek(len(signature)) // a shorter stream has no header
	if bytes.HasPrefix(start, []byte("PROXY TCP")) {
		line, _ := stream.ReadString('\n')
		return strings.Fields(line)[2]
	}
	if string(start) != signature {
		return ""
	}
	var header struct {
		Signature       [len(signature)]byte
		Command, Family byte
		Length          uint16
	}
	if err := binary.Read(stream, binary.BigEndian, &header); err != nil {
		return ""
	}
	addresses := make([]byte, header.Length)
	if _, err := io.ReadFull(stream, addresses); err != nil {
		return ""
	}
	const tcpOverIPv4, tcpOverIPv6 = 0x11, 0x21
	switch header.Family {
	case tcpOverIPv4:
		return net.IP(addresses[:net.IPv4len]).String()
	case tcpOverIPv6:
		return net.IP(addresses[:net.IPv6len]).String()
	default:
		return ""
	}
}

func answerDatagrams(socket net.PacketConn, nodeName string) {
	for {
		_, peer, err := socket.ReadFrom(make([]byte, 64))
		if err != nil {
			return
		}
		_, _ = socket.WriteTo(answer{Node: nodeName, Peer: hostOf(peer)}.encode(), peer) // the client counts a loss
	}
}

func (a answer) encode() []byte {
	text, _ := json.Marshal(a) // strings cannot fail
	return text
}

func hostOf(address net.Addr) string {
	return netip.MustParseAddrPort(address.String()).Addr().Unmap().String()
}
