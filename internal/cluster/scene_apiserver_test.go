package cluster_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"cleat/internal/cluster/pki"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/config"
	"cleat/internal/localkube/kubetest"
	"cleat/internal/sim/simtest"
)

// newScene builds the cloud's side of a cluster with one control plane server, and starts a real API server. No server
// has joined. The test does the work of the kubelets and of the controller manager.
func newScene(t *testing.T, workers int, changes ...func(*spec.Cluster)) *scene {
	t.Helper()
	s := baseScene(t, workers, changes)
	cloudURL := simtest.Serve(t, s.cloud)
	path := simtest.ConfigFile(t, s.cloud.CloudConf(cloudURL))
	s.logIn(must(config.Load(config.Source{Path: path}))(t))

	s.ok(s.store.Create(t.Context(), must(s.spec.YAML())(t)))
	s.startAPIServer()
	s.ok(s.update(infrastructureOnly))
	return s
}

// startAPIServer puts the API server behind a certificate from the cluster's own authority, which cleat insists on.
func (s *scene) startAPIServer() {
	t, api := s.t, kubetest.Start(s.t)
	unlimited := rest.CopyConfig(api.Config)
	unlimited.QPS = -1
	s.client = must(kubernetes.NewForConfig(unlimited))(t)

	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(api.Config.Host))(t))
	proxy.Transport = must(rest.TransportFor(api.Config))(t)
	front := httptest.NewUnstartedServer(s.inFrontOf(proxy))
	s.ok(s.with(func(ctx context.Context, stored *state.Cluster) error {
		keys := must(stored.Secrets(ctx))(t).PKI
		front.TLS = &tls.Config{Certificates: []tls.Certificate{serverCertificate(t, keys)}}
		return nil
	}))
	front.StartTLS()
	t.Cleanup(front.Close)
	s.options.APIServer = front.URL

	var running sync.WaitGroup
	running.Go(func() { wait.UntilWithContext(t.Context(), s.actAsCluster, 200*time.Millisecond) })
	t.Cleanup(running.Wait)
}

// inFrontOf passes cleat's requests on to an API unless that is to be down, and counts the evictions.
func (s *scene) inFrontOf(api http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.apiDown.Load() {
			http.Error(w, "down", http.StatusBadGateway)
			return
		}
		if strings.HasSuffix(r.URL.Path, "/eviction") {
			s.noteEviction()
		}
		api.ServeHTTP(w, r)
	})
}

func serverCertificate(t *testing.T, keys *pki.Bundle) tls.Certificate {
	issuer := must(tls.X509KeyPair([]byte(keys.CA.Public), []byte(keys.CA.Key)))(t)
	pair := must(keys.CA.Client("api", "api", time.Hour))(t)
	own := must(tls.X509KeyPair([]byte(pair.Public), []byte(pair.Key)))(t)

	template := &x509.Certificate{DNSNames: []string{"kubernetes"}, NotAfter: time.Now().Add(time.Hour)}
	signed := must(x509.CreateCertificate(rand.Reader, template, issuer.Leaf, own.Leaf.PublicKey, issuer.PrivateKey))(t)
	return tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: own.PrivateKey}
}

// actAsCluster ends evicted pods and completes rollouts. What fails is tried again in the next pass.
func (s *scene) actAsCluster(ctx context.Context) {
	pods, podsErr := s.client.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
	sets, setsErr := s.client.AppsV1().DaemonSets(system).List(ctx, metav1.ListOptions{})
	deployments, err := s.client.AppsV1().Deployments(system).List(ctx, metav1.ListOptions{})
	if errors.Join(podsErr, setsErr, err) != nil {
		return
	}
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp != nil {
			_ = s.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
		}
	}

	if s.rolloutsStalled.Load() {
		return
	}
	for _, set := range sets.Items {
		if set.Status.ObservedGeneration < set.Generation {
			set.Status = rolledOutDaemonSet(&set)
			_, _ = s.client.AppsV1().DaemonSets(system).UpdateStatus(ctx, &set, metav1.UpdateOptions{})
		}
	}
	for _, d := range deployments.Items {
		if d.Status.ObservedGeneration < d.Generation {
			d.Status = rolledOutDeployment(&d)
			_, _ = s.client.AppsV1().Deployments(system).UpdateStatus(ctx, &d, metav1.UpdateOptions{})
		}
	}
}

func rolledOutDaemonSet(set *appsv1.DaemonSet) appsv1.DaemonSetStatus {
	return appsv1.DaemonSetStatus{
		ObservedGeneration:     set.Generation,
		DesiredNumberScheduled: 1, CurrentNumberScheduled: 1, UpdatedNumberScheduled: 1, NumberReady: 1, NumberAvailable: 1,
	}
}

func rolledOutDeployment(d *appsv1.Deployment) appsv1.DeploymentStatus {
	n := *d.Spec.Replicas
	return appsv1.DeploymentStatus{
		ObservedGeneration: d.Generation, Replicas: n, UpdatedReplicas: n, ReadyReplicas: n, AvailableReplicas: n,
	}
}
