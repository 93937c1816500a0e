// Package localkube runs a real kube-apiserver, with RBAC, and its etcd on loopback, for tests and
// the demo. It needs no privileges, and obtains the two programs itself.
//
// It does the job of controller-runtime's envtest without linking it, because the demo is part of
// the cleat binary. Merely importing envtest claims the metrics hooks of client-go and of leader
// election, adds a global --kubeconfig flag, and panics at start-up on a read-only file system.
package localkube

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"cleat/internal/localkube/child"
)

const (
	startTimeout  = 3 * time.Minute
	startAttempts = 3
	pollInterval  = 100 * time.Millisecond
)

// errPortTaken means that a port was free when chosen, but no longer when its server started.
var errPortTaken = errors.New("another process took the port")

// User is one identity's access to a cluster.
type User struct {
	Config *rest.Config
	Client kubernetes.Interface
	// Kubeconfig is the path of a file that lasts until the cluster stops.
	Kubeconfig string
}

// Cluster is a running API server; the embedded User is its administrator. No scheduler or
// controller manager runs, so nothing is garbage-collected and a namespace never finishes deleting.
type Cluster struct {
	User

	dir       string
	processes []*child.Process
}

// Start runs a new, empty cluster and returns once it is ready. The context limits only the start.
func Start(ctx context.Context, programs Programs) (*Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()

	cluster, err := startOnce(ctx, programs)
	for attempts := 1; errors.Is(err, errPortTaken) && attempts < startAttempts; attempts++ {
		cluster, err = startOnce(ctx, programs)
	}
	if err != nil {
		return nil, fmt.Errorf("start Kubernetes: %w", err)
	}
	return cluster, nil
}

// startOnce leaves no process or file behind if it fails.
func startOnce(ctx context.Context, programs Programs) (*Cluster, error) {
	dir, err := os.MkdirTemp("", "cleat-kube-")
	if err != nil {
		return nil, err
	}

	cluster := &Cluster{dir: dir}
	if err := cluster.start(ctx, programs); err != nil {
		stopErr := cluster.Stop()
		return nil, errors.Join(err, stopErr)
	}
	return cluster, nil
}

// Stop ends the processes and removes their data, including every Kubeconfig.
func (c *Cluster) Stop() error {
	for _, process := range c.processes {
		process.Kill() // nothing is kept, so nothing needs flushing
	}
	if err := os.RemoveAll(c.dir); err != nil {
		return fmt.Errorf("remove the data of Kubernetes: %w", err)
	}
	return nil
}

func (c *Cluster) start(ctx context.Context, programs Programs) error {
	ports, err := child.FreePorts(3)
	if err != nil {
		return err
	}
	etcdURL, peerURL, apiPort := "http://127.0.0.1:"+ports[0], "http://127.0.0.1:"+ports[1], ports[2]

	if err := c.writeCredentials("https://127.0.0.1:" + apiPort); err != nil {
		return err
	}
	if err := c.run(programs.Etcd, etcdFlags(etcdURL, peerURL)...); err != nil {
		return err
	}
	if err := c.run(programs.APIServer, apiServerFlags(etcdURL, apiPort)...); err != nil {
		return err
	}
	return c.awaitReady(ctx)
}

func etcdFlags(clientURL, peerURL string) []string {
	return []string{
		"--data-dir=etcd", "--initial-cluster=default=" + peerURL,
		"--listen-client-urls=" + clientURL, "--advertise-client-urls=" + clientURL,
		"--listen-peer-urls=" + peerURL, "--initial-advertise-peer-urls=" + peerURL,
		// The data is deleted when the cluster stops, so no write needs to wait for the disk.
		"--unsafe-no-fsync",
	}
}

func apiServerFlags(etcd, port string) []string {
	return []string{
		"--etcd-servers=" + etcd,
		"--bind-address=127.0.0.1", "--secure-port=" + port,
		"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112",
		"--tls-cert-file=server.crt", "--tls-private-key-file=server.key",
		"--token-auth-file=tokens.csv", "--authorization-mode=RBAC", "--allow-privileged",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key",
		// Both leave work for kube-controller-manager, which does not run.
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
	}
}

// writeCredentials makes the server's keys and its administrator.
func (c *Cluster) writeCredentials(server string) error {
	serverCert, serverKey, err := cert.GenerateSelfSignedCertKey("localhost", []net.IP{net.IPv4(127, 0, 0, 1)}, nil)
	if err != nil {
		return fmt.Errorf("make the server's certificate: %w", err)
	}

	accountsKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return fmt.Errorf("make the service account key: %w", err)
	}

	token := rand.Text()
	for name, content := range map[string][]byte{
		"server.crt":   serverCert,
		"server.key":   serverKey,
		"accounts.key": accountsKey,
		"tokens.csv":   []byte(token + ",admin,admin,system:masters\n"),
	} {
		if err = os.WriteFile(filepath.Join(c.dir, name), content, 0o600); err != nil {
			return err
		}
	}

	admin, err := newUser(filepath.Join(c.dir, "kubeconfig"), server, serverCert, token)
	c.User = admin
	return err
}

func newUser(path, server string, authority []byte, token string) (User, error) {
	const name = "local"
	err := clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: server, CertificateAuthorityData: authority}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
	}, path)
	if err != nil {
		return User{}, fmt.Errorf("write a kubeconfig: %w", err)
	}

	config := &rest.Config{
		Host:            server,
		BearerToken:     token,
		QPS:             -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: authority},
	}

	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return User{}, fmt.Errorf("make a Kubernetes client: %w", err)
	}
	return User{Config: config, Client: client, Kubeconfig: path}, nil
}

func (c *Cluster) run(program string, flags ...string) error {
	//nolint:gosec,noctx // The caller chose the program, which outlives the context.
	cmd := exec.Command(program, flags...)
	cmd.Dir = c.dir
	cmd.Env = []string{} // etcd reads ETCD_* as flags, and both would honour a proxy
	process, err := child.Start(cmd, filepath.Join(c.dir, filepath.Base(program)+".log"))
	if err != nil {
		return err
	}
	c.processes = append(c.processes, process)
	return nil
}

func (c *Cluster) awaitReady(ctx context.Context) error {
	var exitErr, lastAnswer error
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		exitErr = c.exitError()
		if exitErr != nil {
			return false, exitErr
		}
		lastAnswer = c.ready(ctx)
		return lastAnswer == nil, nil
	})
	if err != nil && exitErr == nil {
		return fmt.Errorf("wait for kube-apiserver: %w; last answer: %w", err, lastAnswer)
	}
	return err
}

// exitError says how one of the servers has ended. It is nil while both run.
func (c *Cluster) exitError() error {
	for _, process := range c.processes {
		err := process.Err()
		if err == nil {
			continue
		}
		if process.Logged("address already in use") {
			return errors.Join(errPortTaken, err)
		}
		return err
	}
	return nil
}

// ready also asks for the system namespaces and the Service of the API, which appear a moment after the server reports
// ready.
func (c *Cluster) ready(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()

	paths := []string{
		"/readyz", "/api/v1/namespaces/kube-system", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-node-lease",
		"/api/v1/namespaces/default/services/kubernetes",
	}
	for _, path := range paths {
		if err := c.Client.CoreV1().RESTClient().Get().AbsPath(path).MaxRetries(0).Do(ctx).Error(); err != nil {
			return err
		}
	}
	return nil
}
