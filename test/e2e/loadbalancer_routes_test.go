//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Two clusters write to one router at once. One of them is not told of Neutron's atomic route extension.
func TestRoutesAreNeitherLostNorLeftOver(t *testing.T) {
	t.Parallel()
	const size = 20 // of each cluster; Neutron's work on the ports sets the test's time
	l := newLab(t)
	l.useOwnRouter(l.useOwnNetwork(nodeRange))
	kinds := []string{"atomic", "plain"}
	configs := []string{l.configText, l.configWithoutAtomicRoutes()}
	clusters, machines := []*cluster{newCluster(t), newCluster(t)}, make([][]server, 2)
	podRange := func(cluster, node int) string { return fmt.Sprintf("10.%d.%d.0/24", 100+cluster, node) }
	for i, c := range clusters {
		machines[i] = l.addPorts(kinds[i], size+1)
		startController(l, c, configs[i]+l.routeSection(), "--controllers=route", "--user-agent="+kinds[i]+"-"+l.name,
			fmt.Sprintf("--cluster-cidr=10.%d.0.0/16", 100+i))
	}

	var want []string
	for n := range size {
		for i, c := range clusters {
			c.addNode(initialisedNode(machines[i][n], podRange(i, n)))
			want = append(want, podRange(i, n)+" via "+machines[i][n].address)
		}
	}
	l.awaitRoutes(want)

	t.Log("the first machine of each cluster is deleted, and its pod range goes to a new one")
	for i, c := range clusters {
		dead, replacement := machines[i][0], machines[i][size]
		if err := ports.Delete(t.Context(), l.neutron, dead.portID).ExtractErr(); err != nil {
			t.Fatal(err)
		}
		if err := c.CoreV1().Nodes().Delete(t.Context(), dead.name, metav1.DeleteOptions{}); err != nil {
			t.Fatal(err)
		}
		c.addNode(initialisedNode(replacement, podRange(i, 0)))
		want[i] = podRange(i, 0) + " via " + replacement.address
	}
	l.awaitRoutes(want)

	router := "PUT /v2.0/routers/" + l.routerID
	for i, write := range []string{router + "/add_extraroutes 200", router + " 200"} {
		agent := kinds[i] + "-" + l.name
		if n := l.countCalls(agent, "neutron", write); n == 0 || n >= size {
			t.Errorf("want the %s cluster's routes merged into a few of %q, got %q", kinds[i], write, l.writesBy(agent))
		}
	}
}

// configWithoutAtomicRoutes leads to the real Neutron through a proxy that leaves that extension out of the list.
func (l *lab) configWithoutAtomicRoutes() string {
	neutron, keystone := must(url.Parse(l.neutron.Endpoint))(l.t).Host, must(url.Parse(l.keystone.Endpoint))(l.t).Host
	neutronProxy := rewritingProxy(l.t, neutron, `"extraroute-atomic"`, `"another-extension"`)
	return strings.ReplaceAll(l.configText, keystone, rewritingProxy(l.t, keystone, neutron, neutronProxy))
}

// rewritingProxy returns the address of a proxy for one of the lab's services, which replaces a text in the answers.
func rewritingProxy(t *testing.T, host, text, replacement string) string {
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", host },
		ModifyResponse: func(r *http.Response) error {
			defer r.Body.Close()
			body, err := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte(text), []byte(replacement))))
			r.Header.Del("Content-Length")
			return err
		},
	})
	t.Cleanup(proxy.Close)
	return proxy.Listener.Addr().String()
}
