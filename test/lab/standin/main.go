// Command standin plays the CSI sidecars that the lab does not build. It tells from its arguments which one it is:
//
//   - With --kubelet-registration-path it is the registrar, and registers the driver with the kubelet.
//   - With --leader-election it is the resizer or the snapshotter, and does nothing.
//   - Otherwise it is the liveness probe, and answers /healthz by probing the driver.
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	socket := pflag.String("csi-address", "", "the driver's socket")
	socketOnNode := pflag.String("kubelet-registration-path", "", "the driver's socket, as the kubelet sees it")
	address := pflag.String("http-endpoint", ":9808", "where the liveness probe listens")
	elected := pflag.Bool("leader-election", false, "marks a sidecar that the lab leaves idle")
	pflag.IntP("v", "v", 0, "ignored")
	pflag.CommandLine.ParseErrorsAllowlist.UnknownFlags = true
	pflag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	conn, err := grpc.NewClient("unix://"+*socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	driver := csi.NewIdentityClient(conn)

	switch {
	case *socketOnNode != "":
		return register(ctx, driver, *socketOnNode)
	case *elected:
		<-ctx.Done()
		return nil
	default:
		return serveHealth(ctx, driver, *address)
	}
}

// register treats its socket as the real registrar does: it replaces any socket of that name when it starts, and
// removes the name when it ends. So of two registrars on one Node, the one that ends takes the driver off the Node.
func register(ctx context.Context, driver csi.IdentityClient, socketOnNode string) error {
	info, err := driver.GetPluginInfo(ctx, &csi.GetPluginInfoRequest{}, grpc.WaitForReady(true))
	if err != nil {
		return fmt.Errorf("ask the driver for its name: %w", err)
	}
	path := "/registration/" + info.GetName() + "-reg.sock"
	if err = os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listener, err := net.Listen("unix", path) // closing it removes the name
	if err != nil {
		return err
	}

	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	server := grpc.NewServer()
	registration.RegisterRegistrationServer(server, registrar{name: info.GetName(), socket: socketOnNode, refuse: refuse})
	context.AfterFunc(ctx, server.Stop)
	if err = server.Serve(listener); err != nil {
		return err
	}
	if err = context.Cause(ctx); errors.Is(err, errRefused) {
		return err
	}
	return nil
}

var errRefused = errors.New("the kubelet refused the driver")

type registrar struct {
	registration.UnimplementedRegistrationServer
	name, socket string
	// refuse ends the program, so that the kubelet starts it again.
	refuse context.CancelCauseFunc
}

func (r registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{
		Type: registration.CSIPlugin, Name: r.name, Endpoint: r.socket, SupportedVersions: []string{"1.0.0"},
	}, nil
}

func (r registrar) NotifyRegistrationStatus(
	_ context.Context, status *registration.RegistrationStatus,
) (*registration.RegistrationStatusResponse, error) {
	if !status.GetPluginRegistered() {
		r.refuse(fmt.Errorf("%w: %s", errRefused, status.GetError()))
	}
	return &registration.RegistrationStatusResponse{}, nil
}

func serveHealth(ctx context.Context, driver csi.IdentityClient, address string) error {
	server := &http.Server{Addr: address, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := driver.Probe(r.Context(), &csi.ProbeRequest{}); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})}
	context.AfterFunc(ctx, func() { server.Close() })
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
