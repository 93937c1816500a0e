//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"cleat/internal/localkube"
	"cleat/internal/localkube/child"
)

// wholeCluster is a cluster of one Node that has both a real kubelet and real traffic, and belongs to one test.
//
// The Node has two halves. Its control plane, kubelet and pods are a test/lab/kube in a network namespace of their
// own, and see the server's disks. Its kube-proxy and the pod that answers clients are on the server, as in any site.
// They cannot share a namespace: the lab's cluster IPs are loopback addresses, which kube-proxy would close.
type wholeCluster struct {
	*site
	node  *siteNode
	guest *guest
	// dir is the LAB_DIR of test/lab/kube.
	dir string
}

// startWholeCluster returns when the Node is Ready. It is not initialised, since no cloud controller runs yet.
func startWholeCluster(t *testing.T) *wholeCluster {
	t.Helper()
	s := newSiteWithoutCluster(t, ovn, 1, nodeRange)
	w := &wholeCluster{site: s, node: s.nodes[0], dir: must(os.MkdirTemp("/var/tmp", s.name))(t)}
	t.Cleanup(func() { os.RemoveAll(w.dir) })
	t.Cleanup(w.storage().sweepVolumes)
	w.guest = startGuest(t, w.node.server, withCgroups()...)
	// A kubelet wants a kernel log. The charts' hostPath volumes must not leave folders on the machine.
	w.guest.run(`ln -s null /dev/kmsg
		mount -t tmpfs layers "$1"
		for folder in /etc /usr/libexec; do
			mkdir -p "$1$folder/upper" "$1$folder/work"
			mount -t overlay -o "lowerdir=$folder,upperdir=$1$folder/upper,workdir=$1$folder/work" layer $folder
		done`, t.TempDir())

	network := w.addNetwork()
	t.Cleanup(func() { w.kube("down") })
	w.kube("node-up", w.node.name)
	w.connect(network)
	t.Cleanup(w.showPodsOnFailure)

	patch := fmt.Appendf(nil, `{"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}},
		"spec": {"podCIDR": %q}}`, w.node.podRanges[0])
	nodes := w.cluster.CoreV1().Nodes()
	must(nodes.Patch(t.Context(), w.node.name, types.MergePatchType, patch, metav1.PatchOptions{}))(t)
	return w
}

// addNetwork makes the namespace of the control plane, from which only the cloud's services can be reached.
func (w *wholeCluster) addNetwork() netns {
	t := w.t
	t.Helper()
	network, name := newNetns(t), filepath.Join("/run/netns", w.name)
	if err := os.Symlink(string(network), name); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.Remove(name) })
	network.run(t, "ip link set lo up")
	network.run(t, "ip address add %s/32 dev lo", w.node.address) // the kubelet sends probes there

	var addresses []string
	login := w.lab.provider.GetAuthResult().(tokens.CreateResult)
	for _, service := range must(login.ExtractServiceCatalog())(t).Entries {
		for _, endpoint := range service.Endpoints {
			addresses = append(addresses, must(url.Parse(endpoint.URL))(t).Host)
		}
	}
	slices.Sort(addresses)
	for _, address := range slices.Compact(addresses) {
		network.relay(t, address)
	}
	return network
}

// connect makes the API server reachable for the test, at an address outside the range of cluster IPs.
func (w *wholeCluster) connect(network netns) {
	t := w.t
	t.Helper()
	address := "127.1.0.1:" + must(child.FreePorts(1))(t)[0]
	netns(threadNetwork).forward(t, address, func() (net.Conn, error) {
		return openIn(network, func() (net.Conn, error) { return net.Dial("tcp", "127.0.0.1:443") })
	})

	file := must(clientcmd.LoadFromFile(filepath.Join(w.dir, "kube/admin.conf")))(t)
	file.Clusters["lab"].Server, file.Clusters["lab"].TLSServerName = "https://"+address, "localhost"
	admin := localkube.User{Kubeconfig: filepath.Join(w.dir, "kubeconfig")}
	if err := clientcmd.WriteToFile(*file, admin.Kubeconfig); err != nil {
		t.Fatal(err)
	}
	admin.Config = must(clientcmd.BuildConfigFromFlags("", admin.Kubeconfig))(t)
	admin.Client = must(kubernetes.NewForConfig(admin.Config))(t)
	w.cluster = &cluster{Interface: admin.Client, t: t, kubeconfig: admin.Kubeconfig, admin: admin}
	t.Cleanup(w.cluster.showEventsOnFailure)
}

// kube runs test/lab/kube for this cluster, where /dev holds the server's disks and none of the machine's.
func (w *wholeCluster) kube(args ...string) {
	w.t.Helper()
	words := slices.Concat(w.guest.enter(), []string{must(filepath.Abs("../lab/kube"))(w.t)}, args)
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Env = append(os.Environ(), "LAB_DIR="+w.dir, "LAB_NETNS="+w.name, "LAB_POD_NETWORK=1")
	if output, err := cmd.CombinedOutput(); err != nil {
		w.t.Fatalf("kube %s: %v: %s", strings.Join(args, " "), err, output)
	}
}

// tool is kubectl or helm, as the cluster's administrator.
func (w *wholeCluster) tool(name string, args ...string) *exec.Cmd {
	w.t.Helper()
	cmd := labTool(w.t, name, args...)
	cmd.Env = append(cmd.Env, "KUBECONFIG="+w.cluster.kubeconfig)
	return cmd
}

func (w *wholeCluster) kubectl(input string, args ...string) string {
	w.t.Helper()
	return feed(w.t, input, w.tool("kubectl", args...))
}

func (w *wholeCluster) helm(input string, args ...string) string {
	w.t.Helper()
	return feed(w.t, input, w.tool("helm", append(args, "--namespace="+metav1.NamespaceSystem)...))
}

func (w *wholeCluster) showPodsOnFailure() {
	if !w.t.Failed() {
		return
	}
	for _, args := range [][]string{
		{"get", "pods,csinodes,volumeattachments,pvc", "--all-namespaces"},
		{"logs", "-n=kube-system", "--selector=!none", "--all-containers", "--prefix", "--tail=40", "--ignore-errors"},
	} {
		output, _ := w.tool("kubectl", args...).CombinedOutput() // the output has the error too
		w.t.Logf("%s", output)
	}
}
