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

func TestNoMemberIsRemovedAtTheCostOfQuorum(t *testing.T) {
	// The first member is the one to remove: h is healthy, d is down, l is a learner.
	for members, allowed := range map[string]bool{
		"h": false, "hh": true, "hd": false, "dh": false, "lh": true, "hl": false,
		"hhh": true, "dhh": true, "hhd": false, "ddh": false, "hhhd": true, "dhhd": false, "hhdl": false, "dhhhd": true, "hhhdd": false,
	} {
		var all Members
		for i, kind := range members {
			all = append(all, Member{ID: uint64(i), Name: "m", Learner: kind == 'l', Fault: map[rune]error{'d': errors.New("down")}[kind]})
		}
		if err := all.CheckRemoval(all[0]); (err == nil) != allowed {
			t.Errorf("%s: %v", members, err)
		}
	}
}

func TestAFailingAPIServerLosesItsConnection(t *testing.T) {
	var first atomic.Value
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if first.CompareAndSwap(nil, r.RemoteAddr); first.Load() == r.RemoteAddr {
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
	const theirs = "apiVersion: v1\nkind: Config\ncontexts: [{name: dev, context: {cluster: old}}]\nclusters: [{name: old, cluster: {server: 'https://old.invalid'}}]\n"
	if err := errors.Join(err, os.WriteFile(path, []byte(theirs), 0o600)); err != nil {
		t.Fatal(err)
	}
	name, _, err := Export(path, Access{Name: "dev", Mark: "dev-01", Server: "https://192.0.2.1:6443", Keys: keys, Life: time.Hour})
	config := clientcmd.GetConfigFromFileOrDie(path)
	if err != nil || name != "dev-01" || config.CurrentContext != name || config.Contexts["dev"].Cluster != "old" {
		t.Fatalf("the context %q among %v: %v", name, config.Contexts, err)
	}
	pair, err := tls.X509KeyPair(config.AuthInfos[name].ClientCertificateData, config.AuthInfos[name].ClientKeyData)
	if err != nil || time.Until(pair.Leaf.NotAfter) > time.Hour || pair.Leaf.Subject.Organization[0] != "kubeadm:cluster-admins" {
		t.Fatalf("%v: %+v", err, pair.Leaf)
	}
	err = Unexport(path, "dev-01")
	if config = clientcmd.GetConfigFromFileOrDie(path); err != nil || len(config.Contexts) != 1 || len(config.Clusters) != 1 || len(config.AuthInfos) != 0 {
		t.Errorf("%v stay: %v", config.Contexts, err)
	}
}
