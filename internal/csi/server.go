// Package csi is the Cinder CSI driver's gRPC layer. It validates requests and translates them for package volume,
// and gives each kind of failure the code that the CSI specification prescribes.
package csi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path"
	"strings"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
)

const (
	// stopGrace is how long running calls get to end. Any that is cut short can be repeated.
	stopGrace = 10 * time.Second
	// callLevel is klog's --v=4.
	callLevel = slog.Level(-4)
)

// Driver is what one process serves. Either service may be nil.
type Driver struct {
	Version      string
	WithTopology bool
	Controller   *Controller
	Node         spec.NodeServer
	Log          *slog.Logger
}

// Endpoint is an address to serve on.
type Endpoint struct{ Network, Address string }

// ParseEndpoint reads unix://PATH or tcp://HOST:PORT. A path is always taken from the root.
func ParseEndpoint(text string) (Endpoint, error) {
	scheme, address, _ := strings.Cut(text, "://")
	switch scheme = strings.ToLower(scheme); {
	case scheme == "unix" && address != "":
		return Endpoint{scheme, path.Join("/", address)}, nil
	case scheme == "tcp" && address != "":
		return Endpoint{scheme, address}, nil
	}
	return Endpoint{}, fmt.Errorf("%q is neither unix://PATH nor tcp://HOST:PORT", text)
}

// Listen opens the endpoint. It replaces an old socket, and no other kind of file.
func (e Endpoint) Listen() (net.Listener, error) {
	if e.Network == "unix" {
		if info, err := os.Lstat(e.Address); err == nil && info.Mode().Type() != fs.ModeSocket {
			return nil, fmt.Errorf("%s exists and is not a socket: choose another --endpoint", e.Address)
		}
		if err := os.Remove(e.Address); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("replace the old socket: %w", err)
		}
	}
	listener, err := net.Listen(e.Network, e.Address)
	if socket, ok := listener.(*net.UnixListener); ok {
		socket.SetUnlinkOnClose(false) // by then the path may be a successor's
	}
	return listener, err
}

// Serve answers calls until ctx ends.
func (d Driver) Serve(ctx context.Context, listener net.Listener) error {
	server := grpc.NewServer(grpc.UnaryInterceptor(d.logCall))
	spec.RegisterIdentityServer(server, identity{Driver: d})
	if d.Controller != nil {
		spec.RegisterControllerServer(server, d.Controller)
	}
	if d.Node != nil {
		spec.RegisterNodeServer(server, d.Node)
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return fmt.Errorf("serve on %s: %w", listener.Addr(), err)
	case <-ctx.Done():
	}
	// A handler may be stuck in the kernel or in a write to the cloud, so it is not awaited beyond the grace.
	stopped := make(chan struct{})
	go func() {
		server.GracefulStop()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(stopGrace):
		go server.Stop()
	}
	return nil
}

// logCall is the one place where a failed call is logged. Of a request it shows only the subject, since mount flags
// and contexts may hold passwords that the specification does not mark as secret.
func (d Driver) logCall(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	log := d.Log.With("method", path.Base(info.FullMethod))
	switch call := request.(type) {
	case interface{ GetVolumeId() string }:
		log = log.With("volume", call.GetVolumeId())
	case interface{ GetName() string }:
		log = log.With("name", call.GetName())
	case interface{ GetSnapshotId() string }:
		log = log.With("snapshot", call.GetSnapshotId())
	}
	start := time.Now()
	response, err := handler(ctx, request)
	if err != nil {
		log.Error("A call failed", "code", status.Code(err).String(), "err", status.Convert(err).Message())
	} else {
		log.Log(ctx, callLevel, "Answered a call", "took", time.Since(start))
	}
	return response, err
}
