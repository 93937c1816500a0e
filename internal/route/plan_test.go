package route

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/node"
	"cleat/internal/openstack"
)

func clusterCIDRs() []netip.Prefix {
	return []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16"), netip.MustParsePrefix("fd00:244::/48")}
}

// nodeWith takes its lists as words.
func nodeWith(name, serverID, podRanges, addresses string) Node {
	n := Node{Name: name, ServerID: serverID}
	for word := range strings.FieldsSeq(podRanges) {
		n.PodRanges = append(n.PodRanges, netip.MustParsePrefix(word))
	}
	for word := range strings.FieldsSeq(addresses) {
		n.Internal = append(n.Internal, netip.MustParseAddr(word))
	}
	return n
}

func via(destination, hop string) openstack.Route {
	return openstack.Route{Destination: netip.MustParsePrefix(destination), NextHop: netip.MustParseAddr(hop)}
}

func portOf(server string, pairs ...string) openstack.Port {
	port := openstack.Port{ID: "port-" + server, DeviceID: server, DeviceOwner: "compute:az1", PortSecurity: new(true)}
	for _, pair := range pairs {
		port.AddressPairs = append(port.AddressPairs, openstack.AddressPair{Address: pair})
	}
	return port
}

func TestPlan(t *testing.T) {
	const pods, own, second, foreign = "10.244.1.0/24", "10.0.0.1", "10.0.0.2", "10.0.0.9"
	type ports = map[string]openstack.Port
	type routes = []openstack.Route
	a := nodeWith("a", "A", pods, own)
	open := openstack.Port{ID: "open", DeviceID: "X", DeviceOwner: "compute:az1", PortSecurity: new(false)}
	justA, viaOwn, viaForeign := []Node{a}, routes{via(pods, own)}, routes{via(pods, foreign)}
	for name, c := range map[string]struct {
		nodes             []Node
		routes            routes
		ports             ports
		known             map[openstack.Route]string
		doubtful, noPairs bool
		want              []string // "route pair nextHop", then a part of the reason
	}{
		"new Node": {nodes: justA, ports: ports{own: portOf("A")}, want: []string{"add add 10.0.0.1"}},
		"converged": {
			nodes: justA, routes: viaOwn, ports: ports{own: portOf("A", pods)}, want: []string{"keep keep 10.0.0.1"},
		},
		"missing pair": {
			nodes: justA, routes: viaOwn, ports: ports{own: portOf("A", "10.0.0.50")}, want: []string{"keep add 10.0.0.1"},
		},
		"no pod range":    {nodes: []Node{nodeWith("a", "A", "", own)}, ports: ports{own: portOf("A")}},
		"no pairs at all": {nodes: justA, noPairs: true, want: []string{"add none 10.0.0.1"}},
		"no port security": {
			nodes: []Node{nodeWith("a", "X", pods, own)}, ports: ports{own: open}, want: []string{"add none 10.0.0.1"},
		},
		"pair in another spelling": {
			nodes: []Node{nodeWith("a", "A", "fd00:244:0:a::/64", "fd00::1")},
			ports: ports{"fd00::1": portOf("A", "FD00:0244:0:A::/64")},
			want:  []string{"add keep fd00::1"},
		},
		"no address of the family": {
			nodes: []Node{nodeWith("a", "A", pods+" fd00:244::/64", own)}, ports: ports{own: portOf("A")},
			want: []string{"add add 10.0.0.1", "blocked none - no IPv6 InternalIP"},
		},
		"first address is not behind the router": {
			nodes: []Node{nodeWith("a", "A", pods, "192.168.0.1 "+own)},
			ports: ports{own: portOf("A")},
			want:  []string{"add add 10.0.0.1"},
		},
		"no address is behind the router": {nodes: justA, want: []string{"blocked none - attach the Node's subnet"}},
		"unmanaged Node elsewhere": {
			nodes: []Node{{Name: "a", Unmanaged: true, PodRanges: a.PodRanges, Internal: a.Internal}},
		},
		"address went to another server": {
			nodes: justA, ports: ports{own: portOf("X")}, want: []string{"blocked none - belongs to X"},
		},
		"address went to a load balancer": {
			nodes: justA,
			ports: ports{own: {ID: "p", DeviceID: "lb-1", DeviceOwner: "Octavia"}},
			want:  []string{"blocked none - belongs to lb-1"},
		},
		"address on a subport": {
			nodes: justA,
			ports: ports{own: {ID: "p", DeviceID: "trunk", DeviceOwner: "trunk:subport", PortSecurity: new(true)}},
			want:  []string{"add add 10.0.0.1"},
		},
		"route through a second address stays": {
			nodes: []Node{nodeWith("a", "A", pods, own+" "+second)}, routes: routes{via(pods, second)},
			ports: ports{own: portOf("A"), second: portOf("A", pods)}, want: []string{"keep keep 10.0.0.2"},
		},
		"Node without addresses yet keeps its route": {
			nodes:  []Node{nodeWith("a", "A", pods, "")},
			routes: viaOwn,
			ports:  ports{own: portOf("A", pods)},
			want:   []string{"keep keep 10.0.0.1"},
		},
		"Node has a new range": {
			nodes: justA, routes: routes{via("10.244.7.0/24", own)}, ports: ports{own: portOf("A", "10.244.7.0/24")},
			want: []string{"add add 10.0.0.1", "remove remove 10.0.0.1 leads to Node a"},
		},
		"two Nodes with one range": {
			nodes:  []Node{nodeWith("b", "B", pods, second), a},
			routes: viaOwn,
			ports:  ports{own: portOf("A", pods), second: portOf("B")},
			want:   []string{"blocked none 10.0.0.2 Node a has the same pod range", "keep keep 10.0.0.1"},
		},
		"outside the cluster CIDR": {
			routes: routes{via("0.0.0.0/0", foreign), via("10.244.0.0/15", foreign), via("10.9.0.0/24", own)},
		},
		"vacant next hop": {routes: viaForeign, want: []string{"remove none 10.0.0.9 no port holds"}},
		"vacant in a doubtful list": {
			routes: viaForeign, doubtful: true, want: []string{"leave none 10.0.0.9 cannot show who holds"},
		},
		"unbound port": {
			routes: viaForeign, ports: ports{foreign: {ID: "p", AddressPairs: portOf("", pods).AddressPairs}},
			want: []string{"remove remove 10.0.0.9 attached to nothing"},
		},
		"trunk subport": {
			routes: viaForeign,
			ports:  ports{foreign: {ID: "p", DeviceOwner: "trunk:subport"}},
			want:   []string{"leave none 10.0.0.9 no Node"},
		},
		"another server without a pair": {
			routes: viaForeign, ports: ports{foreign: portOf("X")}, want: []string{"leave none 10.0.0.9 no Node"},
		},
		"remembered": {
			routes: viaForeign,
			ports:  ports{foreign: portOf("X", pods)},
			known:  map[openstack.Route]string{viaForeign[0]: "port-X"},
			want:   []string{"remove remove 10.0.0.9 served a Node"},
		},
		"remembered, but on another port now": {
			routes: viaForeign,
			ports:  ports{foreign: portOf("Y", pods)},
			known:  map[openstack.Route]string{viaForeign[0]: "port-X"},
			want:   []string{"leave leave 10.0.0.9 no Node"},
		},
		"remembered pair without its route": {
			ports: ports{foreign: portOf("X", pods)}, known: map[openstack.Route]string{viaForeign[0]: "port-X"},
			want: []string{"none remove 10.0.0.9 served a Node"},
		},
		"our range, dropped by another server": {
			nodes: justA, routes: viaForeign, ports: ports{own: portOf("A"), foreign: portOf("X", "10.244.2.0/24")},
			want: []string{"add add 10.0.0.1", "remove none 10.0.0.9 does not let it through"},
		},
		"our range, served by another server": {
			nodes: justA, routes: viaForeign, ports: ports{own: portOf("A"), foreign: portOf("X", "0.0.0.0/0")},
			want: []string{
				"blocked none 10.0.0.1 openstack router unset --route destination=10.244.1.0/24,gateway=10.0.0.9",
				"leave none 10.0.0.9 no Node",
			},
		},
		"our range, another server without port security": {
			nodes: justA, routes: viaForeign, ports: ports{own: portOf("A"), foreign: open},
			want: []string{"blocked none 10.0.0.1 another cluster", "leave none 10.0.0.9 no Node"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := state{
				nodes: c.nodes, clusterCIDRs: clusterCIDRs(), router: openstack.Router{ID: "r", Routes: c.routes},
				holders: map[netip.Addr]openstack.Port{}, doubtful: c.doubtful, pairs: !c.noPairs, known: c.known,
			}
			for address, port := range c.ports {
				s.holders[netip.MustParseAddr(address)] = port
			}
			got := describeSteps(s.plan(), c.want)
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("plan (-want +got):\n%s", diff)
			}
		})
	}
}

// describeSteps gives each step as "route pair nextHop reason". A reason that holds the part in want is cut to it.
func describeSteps(steps []Step, want []string) (lines []string) {
	for i, step := range steps {
		line := strings.Replace(fmt.Sprint(step.Route, " ", step.Pair, " ", step.NextHop), "invalid IP", "-", 1)
		reason := step.Reason
		if i < len(want) {
			if part := strings.TrimPrefix(want[i], line+" "); strings.Contains(reason, part) {
				reason = part
			}
		}
		lines = append(lines, strings.TrimSpace(line+" "+reason))
	}
	return lines
}

func TestNodesOf(t *testing.T) {
	got := NodesOf([]*v1.Node{{
		ObjectMeta: metav1.ObjectMeta{
			Name:              "new",
			CreationTimestamp: metav1.Unix(2, 0),
			Labels:            map[string]string{node.UnmanagedLabel: "true"},
		},
	}, {
		ObjectMeta: metav1.ObjectMeta{Name: "old", CreationTimestamp: metav1.Unix(1, 0)},
		Spec:       v1.NodeSpec{ProviderID: "openstack://RegionOne/A", PodCIDRs: []string{"10.244.1.5/24"}},
		Status: v1.NodeStatus{Addresses: []v1.NodeAddress{
			{Type: v1.NodeHostName, Address: "old"},
			{Type: v1.NodeExternalIP, Address: "198.18.0.1"},
			{Type: v1.NodeInternalIP, Address: "10.0.0.1"},
		}},
	}})
	old := nodeWith("old", "A", "10.244.1.0/24", "10.0.0.1")
	old.Other = []netip.Addr{netip.MustParseAddr("198.18.0.1")}
	if diff := cmp.Diff([]Node{old, {Name: "new", Unmanaged: true}}, got); diff != "" {
		t.Errorf("Nodes (-want +got):\n%s", diff)
	}
}
