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

	"cleat/internal/fault"
)

const (
	// stopGrace is how long running calls get to end. Any that is cut short can be repeated.
	stopGrace = 10 * time.Second
	// callLevel is klog's --v=4.
	callLevel = slog.Level(-4)
	// maxErrorBytes bounds an error's text, which goes to the log and to Events.
	maxErrorBytes = 2048
	// maxSubjectBytes bounds a logged name or ID.
	maxSubjectBytes = 256
)

// driver is what one process serves. Either service may be nil.
type driver struct {
	version      string
	withTopology bool
	controller   *Controller
	node         spec.NodeServer
	log          *slog.Logger
}

// endpoint is an address to serve on.
type endpoint struct{ network, address string }

// parseEndpoint reads unix://PATH or tcp://HOST:PORT. A path is always taken from the root.
func parseEndpoint(text string) (endpoint, error) {
	scheme, address, _ := strings.Cut(text, "://")
	scheme = strings.ToLower(scheme)
	switch {
	case scheme == "unix" && address != "":
		return endpoint{network: scheme, address: path.Join("/", address)}, nil
	case scheme == "tcp" && address != "":
		return endpoint{network: scheme, address: address}, nil
	}
	return endpoint{}, fmt.Errorf("%q is neither unix://PATH nor tcp://HOST:PORT", text)
}

// listen opens the endpoint. It replaces an old socket, and no other kind of file.
func (e endpoint) listen() (net.Listener, error) {
	if e.network == "unix" {
		if err := removeOldSocket(e.address); err != nil {
			return nil, err
		}
	}

	listener, err := net.Listen(e.network, e.address)
	if socket, ok := listener.(*net.UnixListener); ok {
		socket.SetUnlinkOnClose(false) // in a rolling update, the next process may have the path by then
	}
	return listener, err
}

func removeOldSocket(file string) error {
	info, err := os.Lstat(file)
	isOtherFile := err == nil && info.Mode().Type() != fs.ModeSocket
	if isOtherFile {
		return fault.Errorf("%s exists and is not a socket", file).WithFix("choose another --endpoint")
	}

	if err := os.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("replace the old socket: %w", err)
	}
	return nil
}

// serve answers calls until ctx ends.
func (d driver) serve(ctx context.Context, listener net.Listener) error {
	server := grpc.NewServer(grpc.UnaryInterceptor(d.logCall))
	spec.RegisterIdentityServer(server, identity{driver: d})
	if d.controller != nil {
		spec.RegisterControllerServer(server, d.controller)
	}
	if d.node != nil {
		spec.RegisterNodeServer(server, d.node)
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
func (d driver) logCall(
	ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler,
) (any, error) {
	log := d.log.With("method", path.Base(info.FullMethod))
	switch call := request.(type) {
	case interface{ GetVolumeId() string }:
		log = log.With("volume", truncate(call.GetVolumeId(), maxSubjectBytes))
	case interface{ GetName() string }:
		log = log.With("name", truncate(call.GetName(), maxSubjectBytes))
	case interface{ GetSnapshotId() string }:
		log = log.With("snapshot", truncate(call.GetSnapshotId(), maxSubjectBytes))
	}

	start := time.Now()
	response, err := handler(ctx, request)
	if err != nil {
		code := status.Code(err)
		message := truncate(status.Convert(err).Message(), maxErrorBytes)
		log.Error("A call failed", "code", code.String(), "err", message)
		return nil, status.Error(code, message)
	}
	log.Log(ctx, callLevel, "Answered a call", "took", time.Since(start))
	return response, nil
}

// truncate cuts the middle out of a long text. An error has its subject at the start and its fix at the end.
func truncate(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit/2]+"…"+text[len(text)-limit/2:], "")
}
