//go:build e2e

package boot

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/pki"
	"cleat/internal/cluster/spec"
)

const (
	joined            = "this server has joined the cluster"
	controlPlaneLabel = "node-role.kubernetes.io/control-plane"
	awkwardText       = "## template: jinja\n{{ x }} $(reboot) `y` 'ü\" \\ %n\n"
)

var (
	endpoint = netip.MustParseAddrPort("10.9.0.2:443")
	public   = netip.MustParseAddrPort("198.18.0.7:443")
)

// rendered is a cluster for which the test plays the provisioner.
type rendered struct {
	t       *testing.T
	mirror  *mirror
	version string
	cluster *spec.Cluster
	pki     *pki.Bundle
	client  kubernetes.Interface
	servers map[*guest]bootstrap.Server
}

func newRendered(t *testing.T) *rendered {
	startBridge(t)
	r := &rendered{t: t, mirror: startMirror(t, gateway, idleAddons), servers: map[*guest]bootstrap.Server{}}
	r.version = kubernetesVersion(t, newMinor)
	r.cluster = &spec.Cluster{
		Name: "boot.example", KubernetesVersion: r.version, Bootstrap: r.mirror.bootstrap,
		Network: spec.Network{PodCIDR: "10.244.0.0/16", ServiceCIDR: "10.96.0.0/16"},
	}
	r.cluster.Bootstrap.Files = []spec.File{{Path: "/srv/it's $here/ü", Mode: "0640", Content: awkwardText}}
	var err error
	r.pki, err = pki.New()
	must(t, err)
	admin, err := r.pki.CA.Client("test", "kubeadm:cluster-admins", 3*time.Hour)
	must(t, err)
	r.client, err = kubernetes.NewForConfig(&rest.Config{
		Host:    "https://" + public.String(),
		Timeout: time.Minute,
		TLSClientConfig: rest.TLSClientConfig{
			CAData: []byte(r.pki.CA.Public), CertData: []byte(admin.Public), KeyData: []byte(admin.Key),
		},
	})
	must(t, err)
	return r
}

func randomHex(digits int) string {
	random := make([]byte, digits/2)
	rand.Read(random)
	return hex.EncodeToString(random)
}

// server describes the next server. The first one starts the cluster.
func (r *rendered) server(name, disk string, group spec.Group) *guest {
	s := bootstrap.Server{
		Cluster: r.cluster, Group: group, Name: name, Address: netip.AddrFrom4([4]byte{10, 9, 0, byte(10 + len(r.servers))}),
		Subnet: subnet, Endpoint: endpoint, PublicAddress: public.Addr(), First: len(r.servers) == 0,
		PKI: r.pki, Token: randomHex(6) + "." + randomHex(16), Key: randomHex(64), EncryptionKey: make([]byte, 32),
	}

	userData, err := bootstrap.Render(s)
	must(r.t, err)
	g := &guest{
		name:     name,
		id:       uuid.NewString(),
		zone:     "az1",
		disk:     disk,
		userData: userData,
		metadata: map[string]string{bootstrap.KeyItem: s.Key},
		hostNet:  "/proc/" + strconv.Itoa(os.Getpid()) + "/ns/net",
		nics: []nic{{
			bridge:  bridge,
			mac:     fmt.Sprintf("fa:16:3e:00:00:%02x", s.Address.As4()[3]),
			mtu:     1500,
			address: netip.PrefixFrom(s.Address, subnet.Bits()),
			gateway: gateway,
		}},
	}
	r.servers[g] = s
	return g
}

func (r *rendered) startLoadBalancer(first *guest) {
	for _, address := range []netip.AddrPort{endpoint, public} {
		balance(r.t, address, func() []netip.AddrPort { return []netip.AddrPort{netip.AddrPortFrom(first.address(), 6443)} })
	}
}

func (r *rendered) admit(g *guest) {
	id, secret, _ := strings.Cut(r.servers[g].Token, ".")
	await(r.t, "the token of "+g.name, func() error {
		_, err := r.client.CoreV1().Secrets("kube-system").Create(r.t.Context(), &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: "bootstrap-token-" + id}, Type: corev1.SecretTypeBootstrapToken,
			StringData: map[string]string{
				"token-id": id, "token-secret": secret, "usage-bootstrap-signing": "true", "usage-bootstrap-authentication": "true",
				"auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
			},
		}, metav1.CreateOptions{})
		return err
	})
}

func awaitNoTokens(t *testing.T, client kubernetes.Interface) {
	await(t, "no bootstrap token", func() error {
		list, err := client.CoreV1().Secrets("kube-system").List(t.Context(), metav1.ListOptions{
			FieldSelector: "type=" + string(corev1.SecretTypeBootstrapToken),
		})
		if err == nil && len(list.Items) > 0 {
			return errors.New("there is " + list.Items[0].Name)
		}
		return err
	})
}

func awaitNode(t *testing.T, client kubernetes.Interface, g *guest) *corev1.Node {
	var node *corev1.Node
	await(t, "the Node "+g.name, func() (err error) {
		node, err = client.CoreV1().Nodes().Get(t.Context(), g.name, metav1.GetOptions{})
		if err == nil && node.Spec.PodCIDR == "" {
			return errors.New("it has no pod CIDR")
		}
		return err
	})

	nodeIP := node.Annotations["alpha.kubernetes.io/provided-node-ip"]
	if node.Spec.ProviderID != "openstack:///"+g.id || nodeIP != g.address().String() {
		t.Errorf("%s has the provider ID %q and the annotations %v, want server %s at %s",
			g.name, node.Spec.ProviderID, node.Annotations, g.id, g.address())
	}
	return node
}

// checkJoined looks at what a server has kept, and at what it has told.
func (r *rendered) checkJoined(g *guest, wantTaints ...string) *corev1.Node {
	g.awaitConsole(joined, 1)
	node := awaitNode(r.t, r.client, g)
	s := r.servers[g]
	taints := map[string]bool{}
	for _, taint := range node.Spec.Taints {
		taints[taint.ToString()] = true
	}

	for _, taint := range append(wantTaints, "node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule") {
		if !taints[taint] {
			r.t.Errorf("%s lacks the taint %s: %v", g.name, taint, taints)
		}
	}

	g.expect(`cd /srv/it*; pwd; stat -c %a ü; cat ü`, "/srv/it's $here\n640\n"+awkwardText)
	g.expect("ls /var/lib/cleat | grep -E 'secret|sealed' || systemctl is-enabled cleat-bootstrap || true", "disabled")
	g.expect("stat -c %a /run/cloud-init/instance-data.json /etc/cleat/proxy.env", "600\n600")
	const findSecrets = "grep -rlsF -e %s -e %s /etc /var/log /var/lib/cleat /var/lib/kubelet/*.* || true"
	g.expect(fmt.Sprintf(findSecrets, s.Token, s.Key), "")
	for _, secret := range []string{s.Token[7:], s.Key, "guest:pa", "--token"} {
		if strings.Contains(g.consoleText(), secret) {
			r.t.Errorf("the console of %s shows %q", g.name, secret)
		}
	}
	return node
}

func TestServersJoinThroughTrouble(t *testing.T) {
	r := newRendered(t)
	control := spec.Group{Role: spec.ControlPlane, Taints: []string{"quiet:PreferNoSchedule"}}
	first := r.server("first", preparedDisk(r.t, newMinor), control).create(t)
	worker := r.server("worker", stockDisk(r.t), spec.Group{
		Role:   spec.Worker,
		Labels: map[string]string{"tier": "no", "node-role.kubernetes.io/node": ""},
		Taints: []string{"gpu=1:NoSchedule"},
	}).create(t)

	t.Log("the worker installs its packages, waits, and loses power and its key")
	worker.awaitConsole("waiting for this server's turn", 1)
	worker.expect("dpkg-query -W -f '${Version} ' kubeadm kubelet; apt-mark showhold",
		strings.Repeat(r.version+"-1.1 ", 2)+"kubeadm\nkubectl\nkubelet")
	worker.powerOff()
	worker.metadata = nil

	t.Log("the load balancer comes late")
	first.awaitConsole("waiting for this server's API", 1)
	r.startLoadBalancer(first)
	r.checkJoined(first, controlPlaneLabel+":NoSchedule", "quiet:PreferNoSchedule")
	first.expect("grep -rilE 'cloud-provider=external|_proxy' /etc/kubernetes/manifests",
		"/etc/kubernetes/manifests/kube-controller-manager.yaml")
	first.expect("ss -Hltn src 127.0.0.1:2379 | wc -l", "1")
	awaitNoTokens(t, r.client)

	t.Log("the worker's first try fails")
	must(r.t, worker.powerOn())
	worker.awaitScript("a leftover on the worker",
		"touch /etc/kubernetes/kubelet.conf 2>&- || { mkdir /etc/kubernetes; false; }")
	worker.awaitConsole("does not know this server's token yet", 1)
	r.admit(worker)
	worker.awaitConsole("cleaning up after the last try", 1)
	node := r.checkJoined(worker, "gpu=1:NoSchedule")
	if node.Labels["tier"] != "no" {
		t.Errorf("the worker's labels are %v", node.Labels)
	}
	r.checkReboot(worker, node)
	worker.powerOff()

	r.checkSecondControlPlane(first, control)
}

func (r *rendered) checkSecondControlPlane(first *guest, group spec.Group) {
	second := r.server("second", preparedDisk(r.t, newMinor), group).create(r.t)
	// Stopping kubeadm keeps the new member a learner, so that the first one can go on alone.
	cutPowerAsEtcdStarts := func(start func()) {
		second.awaitScript("the shell", "true")
		start()
		second.awaitScript("etcd's data", `until test -f /etc/kubernetes/manifests/etcd.yaml; do sleep 0.1; done
			kill -STOP $(pidof kubeadm); until test -d /var/lib/etcd/member/wal; do sleep 0.1; done; sleep 5; sync`)
		second.powerOff()
	}

	r.t.Log("a second control plane server loses power during its join, and its etcd member is removed")
	cutPowerAsEtcdStarts(func() { r.admit(second) })
	r.removeLearner(first)
	must(r.t, second.powerOn())
	second.awaitConsole("Running pre-flight checks before initializing the new control plane instance", 2)

	r.t.Log("it loses power again, and keeps its member")
	cutPowerAsEtcdStarts(func() {})
	resumed := strings.Count(second.consoleText(), "resuming the last try")
	must(r.t, second.powerOn())
	second.awaitConsole("resuming the last try", resumed+1)
	r.checkJoined(second, controlPlaneLabel+":NoSchedule")
	const fetch = `import urllib.request as r; print(r.urlopen("http://127.0.0.1:2381/metrics").read().decode())`
	second.expect(`python3 -c '`+fetch+`' | grep ^etcd_server_is_learner`, "etcd_server_is_learner 0")
	second.expect("openssl x509 -in /etc/kubernetes/pki/apiserver.crt -noout -checkip "+public.Addr().String(),
		"IP "+public.Addr().String()+" does match certificate")
}

func (r *rendered) removeLearner(first *guest) {
	client, err := r.pki.EtcdCA.Client("test", "test", time.Hour)
	must(r.t, err)
	dir := r.t.TempDir()
	etcdctl := []string{
		setting(r.t, "KUBEBUILDER_ASSETS") + "/etcdctl", "--endpoints=https://" + first.address().String() + ":2379",
	}
	files := map[string]string{"cacert": r.pki.EtcdCA.Public, "cert": client.Public, "key": client.Key}
	for flag, content := range files {
		must(r.t, os.WriteFile(dir+"/"+flag, []byte(content), 0o600))
		etcdctl = append(etcdctl, "--"+flag+"="+dir+"/"+flag)
	}

	members := run(r.t, append(etcdctl, "member", "list")...)
	learner := regexp.MustCompile(`(?m)^(\w+),.*, true$`).FindStringSubmatch(members)
	if learner == nil {
		r.t.Fatalf("etcd has no learner:\n%s", members)
	}
	run(r.t, append(etcdctl, "member", "remove", learner[1])...)
}

// checkReboot restarts a joined server whose token and key are gone.
func (r *rendered) checkReboot(g *guest, before *corev1.Node) {
	tokenName := "bootstrap-token-" + r.servers[g].Token[:6]
	must(r.t, r.client.CoreV1().Secrets("kube-system").Delete(r.t.Context(), tokenName, metav1.DeleteOptions{}))
	g.powerOff()
	must(r.t, g.powerOn())
	await(r.t, "the kubelet after a reboot", func() error {
		node, err := r.client.CoreV1().Nodes().Get(r.t.Context(), g.name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if node.UID != before.UID || node.Status.NodeInfo.BootID == before.Status.NodeInfo.BootID {
			return errors.New("the same Node has not reported a new boot")
		}
		return nil
	})
	g.expect("systemctl show --value -p ExecMainPID cleat-bootstrap; "+
		"sysctl -n net.ipv4.ip_forward net.bridge.bridge-nf-call-iptables", "0\n1\n1")
}

func TestHopelessServerSaysWhy(t *testing.T) {
	r := newRendered(t)
	r.cluster.KubernetesVersion = "1.31.2"
	g := r.server("hopeless", preparedDisk(r.t, newMinor), spec.Group{Role: spec.ControlPlane})
	g.create(t).awaitConsole("the image has kubeadm "+r.version+", but kubernetesVersion is 1.31.2", 2)
	g.powerOff()

	g = r.server("locked", stockDisk(r.t), spec.Group{Role: spec.Worker})
	g.metadata[bootstrap.KeyItem] = randomHex(64)
	g.create(t).awaitConsole(bootstrap.KeyItem+" does not open its user-data", 2)
}
