// Package kube is what the provisioner does through a cluster's Kubernetes API: join tokens, Nodes, drains, etcd's
// membership, and the administrator's kubeconfig.
package kube

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"cleat/internal/cluster/pki"
)

const (
	// serverName is in every API server's certificate, so it verifies whichever way the server is reached.
	serverName = "kubernetes"
	// certificateLife is that of cleat's own certificates, which never leave memory.
	certificateLife = 24 * time.Hour
	requestTimeout  = 20 * time.Second
	pingTimeout     = 5 * time.Second
	// fieldManager is cleat's name in the managed fields of the objects that it writes.
	fieldManager = "cleat-provisioner"

	system = metav1.NamespaceSystem
)

// Client is an administrator of one cluster.
type Client struct {
	kubernetes.Interface
	Config *rest.Config
	Etcd   Etcd
}

// Connect returns a client for the API at a URL, without contacting it. Each Client has connections of its own.
func Connect(server string, keys *pki.Bundle, proxy func(*http.Request) (*url.URL, error)) (*Client, error) {
	// The rights of system:masters need no binding, which a cluster that is being set up does not have yet.
	admin, err := keys.CA.Client("cleat", "system:masters", certificateLife)
	if err != nil {
		return nil, err
	}
	if proxy == nil {
		// client-go would take nil as a request to read the environment.
		proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	}

	dialer := connrotation.NewDialer((&net.Dialer{Timeout: requestTimeout}).DialContext)
	config := &rest.Config{
		Host:           server,
		UserAgent:      "cleat",
		Timeout:        requestTimeout,
		QPS:            50,
		Burst:          100,
		Proxy:          proxy,
		Dial:           dialer.DialContext,
		WarningHandler: rest.NoWarnings{},
		TLSClientConfig: rest.TLSClientConfig{
			ServerName: serverName,
			CAData:     []byte(keys.CA.Public),
			CertData:   []byte(admin.Public),
			KeyData:    []byte(admin.Key),
		},
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return redialer{next: next, dialer: dialer} })

	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("make a client for %s: %w", server, err)
	}
	etcd := etcdTunnel{client: client, config: config, authority: keys.EtcdCA}
	return &Client{Interface: client, Config: config, Etcd: etcd}, nil
}

// redialer drops the connections after a failure, so that the load balancer can send the next request to another API
// server. An API server that has lost its etcd member keeps its connections open, and answers late or never.
type redialer struct {
	next   http.RoundTripper
	dialer *connrotation.Dialer
}

func (r redialer) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(request)
	if err != nil {
		if !errors.Is(err, context.Canceled) {
			r.dialer.CloseAll()
		}
		return response, err
	}

	if response.StatusCode >= http.StatusInternalServerError {
		// The body has the server's message, so as much of it as arrives is read before its connection is closed.
		text, _ := io.ReadAll(response.Body)
		_ = response.Body.Close()
		response.Body = io.NopCloser(bytes.NewReader(text))
		r.dialer.CloseAll()
	}
	return response, nil
}

// Ping succeeds once the API server is ready and has its system namespace.
func (c *Client) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	for _, path := range []string{"/readyz", "/api/v1/namespaces/" + system} {
		if err := c.CoreV1().RESTClient().Get().AbsPath(path).MaxRetries(0).Do(ctx).Error(); err != nil {
			return err
		}
	}
	return nil
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
