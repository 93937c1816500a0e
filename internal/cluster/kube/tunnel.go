package kube

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/transport/spdy"
)

const (
	etcdPort = "2379"
	// forwardProtocol is that of "kubectl port-forward".
	forwardProtocol = "portforward.k8s.io"
)

// etcdNodes lists the Nodes that have an etcd pod of kubeadm's.
func (c *Client) etcdNodes(ctx context.Context) (nodes []string, err error) {
	pods, err := c.CoreV1().Pods(system).List(ctx, metav1.ListOptions{LabelSelector: "component=etcd,tier=control-plane"})
	if err != nil {
		return nil, fmt.Errorf("list etcd's pods: %w", err)
	}
	for _, pod := range pods.Items {
		if pod.Name == "etcd-"+pod.Spec.NodeName {
			nodes = append(nodes, pod.Spec.NodeName)
		}
	}
	return nodes, nil
}

// withEtcd calls the etcd on a Node through the API server, so that etcd's port stays closed to the world.
func (c *Client) withEtcd(ctx context.Context, node string, call func(context.Context, *grpc.ClientConn) error) error {
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	pair, err := c.keys.EtcdCA.Client("cleat", "cleat", certificateLife)
	if err != nil {
		return err
	}
	certificate, err := tls.X509KeyPair([]byte(pair.Public), []byte(pair.Key))
	if err != nil {
		return err
	}
	settings := &tls.Config{Certificates: []tls.Certificate{certificate}, RootCAs: x509.NewCertPool(), ServerName: "localhost", MinVersion: tls.VersionTLS12}
	settings.RootCAs.AppendCertsFromPEM([]byte(c.keys.EtcdCA.Public))
	conn, err := grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(credentials.NewTLS(settings)),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return c.forward(ctx, "etcd-"+node, etcdPort) }))
	if err != nil {
		return err
	}
	defer conn.Close()
	if err = call(ctx, conn); err != nil {
		return errors.New(strings.TrimPrefix(status.Convert(err).Message(), "connection error: desc = "))
	}
	return nil
}

// forward connects to a pod's port until ctx ends. Unlike client-go's forwarder, it opens no local port.
func (c *Client) forward(ctx context.Context, pod, port string) (net.Conn, error) {
	transport, upgrader, err := spdy.RoundTripperFor(c.Config)
	if err != nil {
		return nil, err
	}
	target := c.CoreV1().RESTClient().Post().Namespace(system).Resource("pods").Name(pod).SubResource("portforward").URL()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), nil)
	if err != nil {
		return nil, err
	}
	tunnel, _, err := spdy.NegotiateStreaming(upgrader, &http.Client{Transport: transport}, request, forwardProtocol)
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	context.AfterFunc(ctx, func() { _, _ = tunnel.Close(), far.Close() })
	var stream io.ReadWriter
	for _, kind := range []string{corev1.StreamTypeError, corev1.StreamTypeData} { // the kubelet waits for both
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, port)
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		if stream, err = tunnel.CreateStream(headers); err != nil {
			return nil, err
		}
	}
	go func() { _, _ = io.Copy(stream, far) }()
	go func() {
		_, _ = io.Copy(far, stream)
		_ = far.Close()
	}()
	return near, nil
}
