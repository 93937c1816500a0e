package responder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"
)

const (
	// requestTimeout bounds the reading of a request and the writing of its answer, and thereby also a shutdown.
	requestTimeout = 5 * time.Second
	// maxHeaderBytes is above what HAProxy passes on.
	maxHeaderBytes = 32 << 10
	acceptRetry    = 50 * time.Millisecond
)

// Run serves all Ports and the HealthPort on an IP address, or on all addresses if that is empty. When ctx ends, it
// takes no more connections, and returns once those that it has are answered.
func Run(ctx context.Context, address string, log *slog.Logger) error {
	s := &server{log: log}
	defer s.stop()

	health := Port{Answer: "health", Number: HealthPort, Protocol: "TCP", Status: http.StatusOK}
	// The health port opens last, so that a ready pod has all the others.
	for _, port := range append(Ports(), health) {
		if _, err := s.open(port, net.JoinHostPort(address, strconv.Itoa(port.Number))); err != nil {
			return fmt.Errorf("open the port for the answer %s: %w", port.Answer, err)
		}
	}

	log.Info("Serving answers", "address", address)
	<-ctx.Done()
	return nil
}

// server owns the sockets, and the goroutines that serve them.
type server struct {
	log         *slog.Logger
	sockets     []io.Closer
	loops       sync.WaitGroup
	connections sync.WaitGroup
}

// open starts to serve a port's answer, and returns the address that it has bound.
func (s *server) open(port Port, address string) (net.Addr, error) {
	if port.Protocol == "UDP" {
		// Nothing reads the socket, so the kernel drops what does not fit into its buffer.
		socket, err := net.ListenPacket("udp", address)
		if err != nil {
			return nil, err
		}
		s.sockets = append(s.sockets, socket)
		return socket.LocalAddr(), nil
	}

	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	s.sockets = append(s.sockets, listener)
	if port.Status == 0 {
		s.loops.Go(func() { closeConnections(listener) })
	} else {
		s.loops.Go(func() { s.serveHTTP(listener, port.Status) })
	}
	return listener.Addr(), nil
}

// stop does not use http.Server.Shutdown, which drops a request that arrives on an accepted connection after the call.
func (s *server) stop() {
	for _, socket := range s.sockets {
		socket.Close()
	}
	s.loops.Wait()
	s.connections.Wait()
}

func (s *server) serveHTTP(listener net.Listener, status int) {
	httpServer := &http.Server{
		Handler:                      Handler(status),
		DisableGeneralOptionsHandler: true,
		ReadHeaderTimeout:            requestTimeout,
		ReadTimeout:                  requestTimeout,
		WriteTimeout:                 requestTimeout,
		MaxHeaderBytes:               maxHeaderBytes,
		ConnState:                    s.countConnection,
		ErrorLog:                     slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	// HAProxy could send a request on an idle connection just as a stopping pod closes it.
	httpServer.SetKeepAlivesEnabled(false)

	if err := httpServer.Serve(listener); !errors.Is(err, net.ErrClosed) {
		s.log.Error("Stopped serving a port", "address", listener.Addr(), "err", err)
	}
}

func (s *server) countConnection(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		s.connections.Add(1)
	case http.StateClosed:
		s.connections.Done()
	}
}

func closeConnections(listener net.Listener) {
	for {
		connection, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(acceptRetry) // the process may be out of file descriptors
		default:
			connection.Close()
		}
	}
}
