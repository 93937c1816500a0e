package kube

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport/spdy"

	"cleat/internal/cluster/pki"
	"cleat/internal/cluster/quorum"
)

const (
	etcdPort    = "2379"
	etcdTimeout = 15 * time.Second
	// forwardProtocol is that of "kubectl port-forward".
	forwardProtocol = "portforward.k8s.io"
)

// etcdTunnel is the Etcd of a real cluster. It reaches each member through the API server's port forwarding, so that
// etcd's port stays closed to the world.
type etcdTunnel struct {
	client kubernetes.Interface
	config *rest.Config
	// authority is etcd's certificate authority.
	authority pki.Pair
}

func (t etcdTunnel) Members(ctx context.Context, node string) (members quorum.Members, err error) {
	err = t.call(ctx, node, func(ctx context.Context, conn *grpc.ClientConn) error {
		// Of these three calls, only the read of a key needs a quorum.
		_, err := etcdserverpb.NewKVClient(conn).Range(ctx, &etcdserverpb.RangeRequest{Key: []byte("health")})
		if err != nil {
			return err
		}
		own, err := etcdserverpb.NewMaintenanceClient(conn).Status(ctx, &etcdserverpb.StatusRequest{})
		if err != nil {
			return err
		}
		list, err := etcdserverpb.NewClusterClient(conn).MemberList(ctx, &etcdserverpb.MemberListRequest{})
		if err != nil {
			return err
		}

		for _, m := range list.Members {
			members = append(members, quorum.Member{
				ID: m.ID, Name: m.Name, Address: peerAddress(m), Learner: m.IsLearner, Leader: m.ID == own.Leader,
			})
		}
		return nil
	})
	return members, err
}

// peerAddress returns the IP address at which the other members reach this one, or the zero value.
func peerAddress(member *etcdserverpb.Member) netip.Addr {
	if len(member.PeerURLs) == 0 {
		return netip.Addr{}
	}
	peer, err := url.Parse(member.PeerURLs[0])
	if err != nil {
		return netip.Addr{}
	}
	address, _ := netip.ParseAddr(peer.Hostname())
	return address
}

func (t etcdTunnel) MoveLeader(ctx context.Context, node string, to uint64) error {
	return t.call(ctx, node, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := etcdserverpb.NewMaintenanceClient(conn).MoveLeader(ctx, &etcdserverpb.MoveLeaderRequest{TargetID: to})
		return err
	})
}

func (t etcdTunnel) RemoveMember(ctx context.Context, node string, id uint64) error {
	return t.call(ctx, node, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := etcdserverpb.NewClusterClient(conn).MemberRemove(ctx, &etcdserverpb.MemberRemoveRequest{ID: id})
		return err
	})
}

// call runs a function with a new connection to the etcd on a Node.
func (t etcdTunnel) call(ctx context.Context, node string, do func(context.Context, *grpc.ClientConn) error) error {
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()

	settings, err := t.tlsConfig()
	if err != nil {
		return err
	}
	// gRPC's own context ends with the dial, while the forwarding must last as long as the call.
	dial := func(context.Context, string) (net.Conn, error) { return t.forward(ctx, etcdPod(node), etcdPort) }
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(credentials.NewTLS(settings)), grpc.WithContextDialer(dial))
	if err != nil {
		return err
	}
	defer conn.Close()

	if err := do(ctx, conn); err != nil {
		// gRPC puts its code and this prefix before the cause, which alone means something to the user.
		return errors.New(strings.TrimPrefix(status.Convert(err).Message(), "connection error: desc = "))
	}
	return nil
}

// tlsConfig has a new client certificate, and trusts etcd's authority alone.
func (t etcdTunnel) tlsConfig() (*tls.Config, error) {
	pair, err := t.authority.Client("cleat", "cleat", certificateLife)
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair([]byte(pair.Public), []byte(pair.Key))
	if err != nil {
		return nil, err
	}

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(t.authority.Public))
	return &tls.Config{
		Certificates: []tls.Certificate{certificate},
		RootCAs:      roots,
		ServerName:   "localhost",
		MinVersion:   tls.VersionTLS12,
	}, nil
}

// forward connects to a pod's port until ctx ends. Unlike client-go's forwarder, it opens no local port.
func (t etcdTunnel) forward(ctx context.Context, pod, port string) (net.Conn, error) {
	transport, upgrader, err := spdy.RoundTripperFor(t.config)
	if err != nil {
		return nil, err
	}
	target := t.client.CoreV1().RESTClient().Post().
		Namespace(system).Resource("pods").Name(pod).SubResource("portforward").URL()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), nil)
	if err != nil {
		return nil, err
	}
	tunnel, _, err := spdy.NegotiateStreaming(upgrader, &http.Client{Transport: transport}, request, forwardProtocol)
	if err != nil {
		return nil, err
	}

	// A stream is no net.Conn, so the caller gets one end of a pipe whose other end is copied to and from the stream.
	callerEnd, streamEnd := net.Pipe()
	context.AfterFunc(ctx, func() {
		_ = tunnel.Close()
		_ = streamEnd.Close()
	})

	// The kubelet starts to forward only once both streams are open.
	if _, err := tunnel.CreateStream(streamHeaders(corev1.StreamTypeError, port)); err != nil {
		return nil, err
	}
	stream, err := tunnel.CreateStream(streamHeaders(corev1.StreamTypeData, port))
	if err != nil {
		return nil, err
	}

	go func() { _, _ = io.Copy(stream, streamEnd) }()
	go func() {
		_, _ = io.Copy(streamEnd, stream)
		_ = streamEnd.Close()
	}()
	return callerEnd, nil
}

func streamHeaders(streamType, port string) http.Header {
	headers := http.Header{}
	headers.Set(corev1.StreamType, streamType)
	headers.Set(corev1.PortHeader, port)
	headers.Set(corev1.PortForwardRequestIDHeader, "0")
	return headers
}
