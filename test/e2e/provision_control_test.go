//go:build e2e

package e2e

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/localkube/child"
)

func (s *standIn) path(name string) string { return filepath.Join(s.dir, s.name+"-"+name) }

// issue signs a certificate, valid for both clients and servers, with an authority from the user-data.
// It writes PURPOSE.crt, PURPOSE.key and the authority's PURPOSE-ca.crt.
func (s *standIn) issue(purpose, authority string, hosts ...string) error {
	public := []byte(s.files[bootstrap.PKIDir+"/"+authority+".crt"])
	issuer, err := tls.X509KeyPair(public, []byte(s.files[bootstrap.PKIDir+"/"+authority+".key"]))
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: s.name, Organization: []string{"system:masters"}},
		NotAfter:    time.Now().Add(2 * time.Hour),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if address := net.ParseIP(host); address != nil {
			template.IPAddresses = append(template.IPAddresses, address)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}

	key, keyErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	der, signErr := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	private, err := keyutil.MarshalPrivateKeyToPEM(key)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	return errors.Join(keyErr, signErr, err,
		os.WriteFile(s.path(purpose+"-ca.crt"), public, 0o600),
		os.WriteFile(s.path(purpose+".key"), private, 0o600),
		os.WriteFile(s.path(purpose+".crt"), certificate, 0o600))
}

// spawn runs a program until ctx ends.
func (s *standIn) spawn(ctx context.Context, log, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Env = []string{}
	process, err := child.Start(cmd, s.path(log+".log"))
	if err != nil {
		return err
	}
	s.running.Go(func() {
		select {
		case <-ctx.Done():
			process.Kill()
		case <-process.Done():
			if log != "etcd" { // an etcd member ends by itself when it is removed
				s.logError(process.Err())
			}
		}
	})
	return nil
}

// initCluster does the work of kubeadm init. The API server listens on the cluster's floating IP.
func (s *standIn) initCluster() error {
	address := s.APIServer.Names[0]
	s.addLocalRoute(netip.PrefixFrom(netip.MustParseAddr(address), 32))
	if err := s.startAPIServer(address); err != nil {
		return err
	}
	if err := s.connect(address); err != nil {
		return err
	}

	s.addKubeadmObjects()
	s.running.Go(func() { retryStep(s.ctx, s.startController) })
	s.running.Go(func() { repeatEach(s.ctx, 2*time.Second, func() { s.logError(s.reportRollouts(s.ctx)) }) })
	s.running.Go(s.keepBackupsRunning)
	close(s.apiReady)
	return nil
}

// startAPIServer runs an API server with an etcd of its own, so that it outlasts the faults of the cluster's etcd.
func (s *standIn) startAPIServer(address string) error {
	if err := s.issue("api", "ca", "kubernetes", address); err != nil {
		return err
	}
	if err := os.WriteFile(s.path("sa.key"), []byte(s.files[bootstrap.PKIDir+"/sa.key"]), 0o600); err != nil {
		return err
	}

	tools := os.Getenv("KUBEBUILDER_ASSETS")
	store, peer := "http://"+s.address+":12379", "http://"+s.address+":12380"
	err := s.spawn(s.ctx, "store", filepath.Join(tools, "etcd"),
		"--data-dir="+s.path("store"), "--unsafe-no-fsync", "--initial-cluster=default="+peer,
		"--listen-client-urls="+store, "--advertise-client-urls="+store,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer)
	if err != nil {
		return err
	}

	return s.spawn(s.ctx, "api", filepath.Join(tools, "kube-apiserver"),
		"--etcd-servers="+store, "--bind-address="+address, "--advertise-address="+address,
		"--service-cluster-ip-range=10.96.0.0/12",
		"--tls-cert-file="+s.path("api.crt"), "--tls-private-key-file="+s.path("api.key"),
		"--client-ca-file="+s.path("api-ca.crt"), "--enable-bootstrap-token-auth",
		"--authorization-mode=RBAC", "--allow-privileged",
		"--service-account-issuer=https://kubernetes.default.svc", "--service-account-key-file="+s.path("sa.key"),
		"--service-account-signing-key-file="+s.path("sa.key"), "--kubelet-preferred-address-types=InternalIP",
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition")
}

// connect writes an administrator's kubeconfig, and gives the fleet its client.
func (s *standIn) connect(address string) error {
	err := clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: "it",
		Contexts:       map[string]*clientcmdapi.Context{"it": {Cluster: "it", AuthInfo: "it"}},
		Clusters: map[string]*clientcmdapi.Cluster{
			"it": {Server: "https://" + address + ":6443", CertificateAuthority: s.path("api-ca.crt")},
		},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{
			"it": {ClientCertificate: s.path("api.crt"), ClientKey: s.path("api.key")},
		},
	}, s.path("kubeconfig"))
	if err != nil {
		return err
	}

	s.api, err = clientcmd.BuildConfigFromFlags("", s.path("kubeconfig"))
	if err != nil {
		return err
	}
	s.api.QPS = -1
	s.client, err = kubernetes.NewForConfig(s.api)
	return err
}

func (s *standIn) addKubeadmObjects() {
	ctx, labels := s.ctx, map[string]string{"k8s-app": "kube-proxy"}
	retryStep(ctx, func() error {
		return errOf(s.client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: "kubeadm-config"},
			Data:       map[string]string{"ClusterConfiguration": "kubernetesVersion: " + s.Version},
		}, metav1.CreateOptions{}))
	})
	s.logError(errOf(s.client.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "kubeadm:cluster-admins"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: "Group", Name: "kubeadm:cluster-admins"}},
	}, metav1.CreateOptions{})))
	s.logError(errOf(s.client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "kube-proxy"},
	}, metav1.CreateOptions{})))
	s.logError(errOf(s.client.AppsV1().DaemonSets(metav1.NamespaceSystem).Create(ctx, &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: "kube-proxy"},
		Spec: appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec: corev1.PodSpec{Containers: []corev1.Container{
				{Name: "kube-proxy", Image: "registry.k8s.io/kube-proxy:" + s.Version},
			}},
		}},
	}, metav1.CreateOptions{})))
}

// startController runs the add-on with the arguments and the cloud.conf that the provisioner has installed.
func (s *standIn) startController() error {
	deployments := s.client.AppsV1().Deployments(metav1.NamespaceSystem)
	deployment, err := deployments.Get(s.ctx, "cleat-controller", metav1.GetOptions{})
	if err != nil {
		return err
	}
	secret, err := s.client.CoreV1().Secrets(metav1.NamespaceSystem).Get(s.ctx, "cloud-config", metav1.GetOptions{})
	if err == nil {
		err = os.WriteFile(s.path("cloud.conf"), secret.Data["cloud.conf"], 0o600)
	}
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(s.ctx)
	s.running.Go(func() { // the controller runs until the last control plane server is gone
		defer stop()
		retryStep(ctx, func() error {
			if len(s.where((*standIn).controlPlane)) > 0 {
				return errors.New("one is left")
			}
			return nil
		})
	})

	args := slices.Concat([]string{"controller"}, deployment.Spec.Template.Spec.Containers[0].Args, []string{
		"--cloud-config=" + s.path("cloud.conf"), "--kubeconfig=" + s.path("kubeconfig"),
		"--bind-address=" + s.address, "--leader-elect=false",
	})
	return s.spawn(ctx, "controller", os.Getenv("CLEAT_BINARY"), args...)
}

func etcdProgram(name string) string { return filepath.Join(os.Getenv("CLEAT_ETCD"), name) }

type etcdMember struct {
	ID        uint64
	Name      string
	PeerURLs  []string
	IsLearner bool
}

// etcdctl asks any member that answers.
func (f *fleet) etcdctl(ctx context.Context, args ...string) (answer struct{ Members []etcdMember }, err error) {
	err = errors.New("there is no control plane server")
	for _, s := range f.where((*standIn).controlPlane) {
		flags := []string{
			"--endpoints=https://" + s.address + ":2379", "--write-out=json",
			"--cacert=" + s.path("etcd-ca.crt"), "--cert=" + s.path("etcd.crt"), "--key=" + s.path("etcd.key"),
		}
		var out []byte
		out, err = exec.CommandContext(ctx, etcdProgram("etcdctl"), append(flags, args...)...).Output()
		if err == nil {
			_ = json.Unmarshal(out, &answer) // only some answers have members
			return answer, nil
		}
	}
	return answer, err
}

// etcdNames lists the members, with "learner" for one that has not started.
func (f *fleet) etcdNames() (names []string) {
	f.t.Helper()
	eventually(f.t, "etcd's members", func(ctx context.Context) error {
		answer, err := f.etcdctl(ctx, "member", "list")
		for _, m := range answer.Members {
			if m.IsLearner {
				m.Name = "learner"
			}
			names = append(names, m.Name)
		}
		return err
	})
	return slices.Sorted(slices.Values(names))
}

// joinEtcd takes kubeadm's steps: add a learner, start it, promote it.
func (s *standIn) joinEtcd(ctx context.Context, mayJoin func() error) bool {
	peer := "http://" + s.address + ":2380"
	initial, state, id := []string{s.name + "=" + peer}, "new", uint64(0)
	add := func() error {
		if err := mayJoin(); err != nil {
			return err
		}
		answer, err := s.etcdctl(ctx, "member", "add", s.name, "--learner", "--peer-urls="+peer)
		if err != nil || s.fault() == leavesLearner {
			return fmt.Errorf("it has not joined: %w", err)
		}
		for _, m := range answer.Members {
			if m.PeerURLs[0] == peer {
				id = m.ID
			} else {
				initial, state = append(initial, m.Name+"="+m.PeerURLs[0]), "existing"
			}
		}
		return nil
	}
	if s.Discovery.Token.Token != "" {
		added := retryStep(ctx, add)
		if !added {
			return false
		}
	}

	s.logError(s.issue("etcd", "etcd/ca", "localhost", s.address))
	s.running.Go(func() {
		s.runEtcd(ctx, "--initial-cluster="+strings.Join(initial, ","), "--initial-cluster-state="+state,
			"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer)
	})
	if id == 0 {
		return true // the first member has a vote from the start
	}
	return retryStep(ctx, func() error { return s.promote(ctx, id) })
}

// promote gives a learner its vote. It reads the outcome from the list, since etcdctl 3.5 cannot print it as JSON.
func (s *standIn) promote(ctx context.Context, id uint64) error {
	_, _ = s.etcdctl(ctx, "member", "promote", strconv.FormatUint(id, 16))
	answer, err := s.etcdctl(ctx, "member", "list")
	if !slices.ContainsFunc(answer.Members, func(m etcdMember) bool { return m.ID == id && !m.IsLearner }) {
		return errors.Join(errors.New("it has no vote"), err)
	}
	return nil
}

// runEtcd keeps the member running whenever the test has not taken it down.
func (s *standIn) runEtcd(ctx context.Context, flags ...string) {
	client := "https://" + s.address + ":2379"
	flags = append(flags, "--name="+s.name, "--data-dir="+s.path("etcd"), "--unsafe-no-fsync",
		"--heartbeat-interval=250", "--election-timeout=2500",
		"--listen-client-urls="+client, "--advertise-client-urls="+client, "--client-cert-auth",
		"--trusted-ca-file="+s.path("etcd-ca.crt"), "--cert-file="+s.path("etcd.crt"), "--key-file="+s.path("etcd.key"))
	var stop func()
	repeatEach(ctx, 200*time.Millisecond, func() {
		switch down := s.fault() == etcdDown; {
		case down && stop != nil:
			stop()
			stop = nil
		case !down && stop == nil:
			life, cancel := context.WithCancel(ctx)
			stop = cancel
			s.logError(s.spawn(life, "etcd", etcdProgram("etcd"), flags...))
		}
	})
}
