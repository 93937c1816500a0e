package csi

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
	"cleat/internal/volume/disk/fakehost"
)

// testbed is a simulated cloud on loopback with one server, on which whole drivers run.
type testbed struct {
	t       *testing.T
	cloud   *sim.Cloud
	server  string
	env     params
	host    *fakehost.Host
	dir     string
	conf    string // a cloud.conf with the credential
	drive   string // a cloud.conf that makes the server's config drive the only source of metadata
	sockets int
}

func newTestbed(t *testing.T, options sim.Options) *testbed {
	s := &testbed{t: t, cloud: sim.New(options), host: fakehost.New(t.TempDir()), env: params{}}
	s.dir = must(os.MkdirTemp("", "csi"))(t) // t.TempDir can be too long for a socket
	t.Cleanup(func() { os.RemoveAll(s.dir) })
	s.server = s.cloud.AddServer(sim.ServerSpec{Name: "node", Zone: "az2"}).ID
	s.host.Follow(func() map[string]int64 { return s.cloud.AttachedBytes(s.server) })
	s.conf = simtest.ConfigFile(t, s.cloud.CloudConf(simtest.Serve(t, s.cloud)))
	document := filepath.Join(s.dir, "drive/openstack/latest/meta_data.json")
	check(t, os.MkdirAll(filepath.Dir(document), 0o700))
	check(t, os.WriteFile(document, fmt.Appendf(nil, `{"uuid": %q, "availability_zone": "az2"}`, s.server), 0o600))
	s.drive = simtest.ConfigFile(t, "[Metadata]\nsearch-order=configDrive\nconfig-drive="+s.dir+"/drive\n")
	return s
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// running is a driver, and clients of its services.
type running struct {
	spec.IdentityClient
	spec.ControllerClient
	spec.NodeClient
	target string
	log    *logBuffer
	// stop returns what Run did.
	stop func() error
}

// start runs a driver that must come up.
func (s *testbed) start(args ...string) *running {
	s.t.Helper()
	return must(s.try(args...))(s.t)
}

// try runs a driver on a new socket, unless args name another endpoint, and returns when it serves or has ended.
func (s *testbed) try(args ...string) (*running, error) {
	s.sockets++
	endpoint := fmt.Sprintf("--endpoint=unix://%s/%d.sock", s.dir, s.sockets)
	flags, err := parseFlags(slices.Concat([]string{endpoint}, args, []string{"--cloud-config=" + s.drive}))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	d, ended := &running{log: &logBuffer{}}, make(chan error, 1)
	env := Environment{Getenv: func(key string) string { return s.env[key] }, Version: "v9.9.9", Host: s.host}
	go func() {
		ended <- Run(ctx, flags, env, slog.New(slog.NewTextHandler(d.log, &slog.HandlerOptions{Level: callLevel})))
	}()
	d.stop = sync.OnceValue(func() error { cancel(); return <-ended })
	for d.target == "" {
		select {
		case err := <-ended:
			cancel()
			return nil, err
		case <-time.After(5 * time.Millisecond):
			d.target = d.log.address("Serving the CSI driver")
		}
	}
	if strings.HasPrefix(d.target, "/") {
		d.target = "unix://" + d.target
	}
	plaintext := grpc.WithTransportCredentials(insecure.NewCredentials())
	conn := must(grpc.NewClient(d.target, plaintext, grpc.WithNoProxy()))(s.t)
	s.t.Cleanup(func() {
		conn.Close()
		check(s.t, d.stop())
	})
	d.IdentityClient = spec.NewIdentityClient(conn)
	d.ControllerClient = spec.NewControllerClient(conn)
	d.NodeClient = spec.NewNodeClient(conn)
	return d, nil
}

func parseFlags(args []string) (*Flags, error) {
	set := pflag.NewFlagSet("csi", pflag.ContinueOnError)
	set.SetOutput(&logBuffer{})
	flags := NewFlags(set)
	if err := set.Parse(args); err != nil {
		return nil, err
	}
	return flags, flags.Validate()
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// address returns the address that was logged with a message, or nothing.
func (l *logBuffer) address(message string) string {
	if found := regexp.MustCompile(message + `".* address=(\S+)`).FindStringSubmatch(l.String()); found != nil {
		return found[1]
	}
	return ""
}

func wantText(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is missing from: %s", phrase, text)
		}
	}
}
