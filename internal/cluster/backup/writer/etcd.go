package writer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"k8s.io/client-go/util/cert"
)

const quorumTimeout = 30 * time.Second

// Etcd is one member of etcd.
type Etcd struct {
	// Address is HOST:PORT.
	Address string
	// Certificates is a folder with ca.crt, client.crt and client.key. They are read for each snapshot, since they
	// are renewed.
	Certificates string
}

// Snapshot writes the member's database with its checksum, as "etcdctl snapshot save" does.
func (e Etcd) Snapshot(ctx context.Context, out io.Writer) error {
	if err := e.snapshot(ctx, out); err != nil {
		return fmt.Errorf("take a snapshot of etcd at %s: %w", e.Address, err)
	}
	return nil
}

func (e Etcd) snapshot(ctx context.Context, out io.Writer) error {
	conn, err := e.connect()
	if err != nil {
		return err
	}
	defer conn.Close()

	if err := checkQuorum(ctx, conn); err != nil {
		return err
	}
	stream, err := etcdserverpb.NewMaintenanceClient(conn).Snapshot(ctx, &etcdserverpb.SnapshotRequest{})
	if err != nil {
		return err
	}
	for {
		block, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if _, err := out.Write(block.Blob); err != nil {
			return err
		}
	}
}

// checkQuorum fails for a member that is cut off from the others. It would give a snapshot too, but of old data.
func checkQuorum(ctx context.Context, conn *grpc.ClientConn) error {
	ctx, cancel := context.WithTimeout(ctx, quorumTimeout)
	defer cancel()
	_, err := etcdserverpb.NewKVClient(conn).Range(ctx, &etcdserverpb.RangeRequest{Key: []byte("health")})
	return err
}

func (e Etcd) connect() (*grpc.ClientConn, error) {
	in := func(name string) string { return filepath.Join(e.Certificates, name) }
	authority, err := cert.NewPool(in("ca.crt"))
	if err != nil {
		return nil, err
	}
	client, err := tls.LoadX509KeyPair(in("client.crt"), in("client.key"))
	if err != nil {
		return nil, err
	}

	settings := &tls.Config{RootCAs: authority, Certificates: []tls.Certificate{client}, MinVersion: tls.VersionTLS12}
	return grpc.NewClient("passthrough:///"+e.Address,
		grpc.WithTransportCredentials(credentials.NewTLS(settings)), grpc.WithNoProxy())
}
