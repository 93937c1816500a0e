package kube

import (
	"crypto/tls"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"

	"cleat/internal/cluster/pki"
)

func TestAFailingAPIServerLosesItsConnection(t *testing.T) {
	var first atomic.Value
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		first.CompareAndSwap(nil, r.RemoteAddr)
		if first.Load() == r.RemoteAddr {
			http.Error(w, "etcdserver: request timed out", http.StatusInternalServerError)
		}
	}))
	keys, keysErr := pki.New()
	public, private, certErr := cert.GenerateSelfSignedCertKey(serverName, nil, nil)
	pair, err := tls.X509KeyPair(public, private)
	if err := errors.Join(keysErr, certErr, err); err != nil {
		t.Fatal(err)
	}
	keys.CA.Public += string(public)
	server.TLS, server.EnableHTTP2 = &tls.Config{Certificates: []tls.Certificate{pair}}, true
	server.StartTLS()
	defer server.Close()
	client, err := Connect(server.URL, keys, nil)
	if err != nil {
		t.Fatal(err)
	}
	if err := client.Ping(t.Context()); err == nil || !strings.Contains(err.Error(), "etcdserver") {
		t.Errorf("the first answer is %v", err)
	}
	if err := RetryFor(t.Context(), RetryTime, func() error { return client.Ping(t.Context()) }); err != nil {
		t.Error(err)
	}
}

func TestExportKeepsAContextOfTheSameName(t *testing.T) {
	keys, err := pki.New()
	path := filepath.Join(t.TempDir(), "config")
	const theirs = `apiVersion: v1
kind: Config
contexts: [{name: dev, context: {cluster: old}}]
clusters: [{name: old, cluster: {server: 'https://old.invalid'}}]
`
	check(t, err)
	check(t, os.WriteFile(path, []byte(theirs), 0o600))

	access := Access{Name: "dev", Mark: "dev-01", Server: "https://192.0.2.1:6443", Keys: keys, Life: time.Hour}
	name, _, err := Export(path, access)
	config := clientcmd.GetConfigFromFileOrDie(path)
	if err != nil || name != "dev-01" || config.CurrentContext != name || config.Contexts["dev"].Cluster != "old" {
		t.Fatalf("the context %q among %v: %v", name, config.Contexts, err)
	}
	pair, err := tls.X509KeyPair(config.AuthInfos[name].ClientCertificateData, config.AuthInfos[name].ClientKeyData)
	check(t, err)
	if time.Until(pair.Leaf.NotAfter) > time.Hour || pair.Leaf.Subject.Organization[0] != "kubeadm:cluster-admins" {
		t.Fatalf("the certificate is %+v", pair.Leaf)
	}

	err = Unexport(path, "dev-01")
	config = clientcmd.GetConfigFromFileOrDie(path)
	if err != nil || len(config.Contexts) != 1 || len(config.Clusters) != 1 || len(config.AuthInfos) != 0 {
		t.Errorf("%v stay: %v", config.Contexts, err)
	}
}
