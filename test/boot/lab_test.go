//go:build e2e

package boot

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"testing"
)

// labPorts are those of the lab's services, as test/lab/openstack.md lists them.
var labPorts = []uint16{5000, 8774, 8776, 9292, 9311, 9696, 9876, 18080}

// claimAddress adds an address to the lab's guest "outside", in which the test runs. Servers reach it by way of
// their router. With an address of its own, a test shares no port with another run.
func claimAddress(t *testing.T) netip.Addr {
	if !strings.Contains(run(t, "ip", "address"), " 198.18.0.1/") {
		t.Fatal("this is not the network of the lab's guest outside: start this test with make boot")
	}

	for last := byte(100); last < 255; last++ {
		address := netip.AddrFrom4([4]byte{203, 0, 113, last})
		if _, err := execute("ip", "address", "add", address.String()+"/32", "dev", "lo"); err == nil {
			t.Cleanup(func() { run(t, "ip", "address", "delete", address.String()+"/32", "dev", "lo") })
			return address
		}
	}
	t.Fatal("no address can be added to the lab's guest outside")
	return netip.Addr{}
}

// publishLab offers the lab's services, which listen on its loopback address, at an address that servers reach.
func publishLab(t *testing.T, host netip.Addr) (authURL string) {
	namespace := "/run/netns/" + setting(t, "LAB_NETNS")
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		return dialFrom(ctx, namespace, address)
	}
	transport := &http.Transport{DisableKeepAlives: true, DisableCompression: true, DialContext: dial}

	for _, port := range labPorts {
		serve(t, netip.AddrPortFrom(host, port), &httputil.ReverseProxy{
			Transport:      transport,
			ModifyResponse: func(response *http.Response) error { return pointLinksAt(host, response) },
			Rewrite: func(r *httputil.ProxyRequest) {
				r.SetURL(&url.URL{Scheme: "http", Host: "127.0.0.1:" + strconv.Itoa(int(port))})
				r.Out.Host = r.In.Host
				r.Out.Header.Del("Accept-Encoding")
			},
		})
	}
	return "http://" + host.String() + ":5000/v3"
}

func pointLinksAt(host netip.Addr, response *http.Response) error {
	isJSON := strings.Contains(response.Header.Get("Content-Type"), "json")
	if response.Request.Method == http.MethodHead || !isJSON {
		return nil
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	body = bytes.ReplaceAll(body, []byte("http://127.0.0.1:"), []byte("http://"+host.String()+":"))
	response.Body = io.NopCloser(bytes.NewReader(body))
	response.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return err
}
