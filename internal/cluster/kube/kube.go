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

	system = metav1.NamespaceSystem
)

// Client is an administrator of one cluster.
type Client struct {
	kubernetes.Interface
	Config *rest.Config
	keys   *pki.Bundle
}

// Connect contacts nothing. Each Client has connections of its own.
func Connect(server string, keys *pki.Bundle, proxy func(*http.Request) (*url.URL, error)) (*Client, error) {
	// The rights of system:masters need no binding, which a cluster that is being set up does not have yet.
	admin, err := keys.CA.Client("cleat", "system:masters", certificateLife)
	if err != nil {
		return nil, err
	}
	if proxy == nil {
		proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	}
	config := &rest.Config{
		Host: server, UserAgent: "cleat", Timeout: requestTimeout, QPS: 50, Burst: 100, Proxy: proxy, WarningHandler: rest.NoWarnings{},
		TLSClientConfig: rest.TLSClientConfig{ServerName: serverName, CAData: []byte(keys.CA.Public), CertData: []byte(admin.Public), KeyData: []byte(admin.Key)},
	}
	dialer := connrotation.NewDialer((&net.Dialer{Timeout: requestTimeout}).DialContext)
	config.Dial = dialer.DialContext
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return redialer{next, dialer} })
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("make a client for %s: %w", server, err)
	}
	return &Client{client, config, keys}, nil
}

// redialer drops the connections after a failure, so that the next request can reach another API server. One that
// has lost its etcd member keeps its connections, and answers late or never.
type redialer struct {
	next   http.RoundTripper
	dialer *connrotation.Dialer
}

func (r redialer) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(request)
	if err == nil && response.StatusCode >= http.StatusInternalServerError {
		text, _ := io.ReadAll(response.Body) // what has come is all that the error will show
		_ = response.Body.Close()
		response.Body = io.NopCloser(bytes.NewReader(text))
	} else if err == nil || errors.Is(err, context.Canceled) {
		return response, err
	}
	r.dialer.CloseAll()
	return response, err
}

// Ping succeeds once the API server is ready and has its system namespace.
func (c *Client) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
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
