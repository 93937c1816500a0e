package openstack_test

import (
	"bytes"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"cleat/internal/config"
	"cleat/internal/openstack"
	"cleat/internal/sim"
)

// noticeTime is how soon a changed file must be in use, or reported.
const noticeTime = 30 * time.Second

// rig is a client of a simulated cloud, set up from files as the controller's is.
type rig struct {
	*openstack.Client
	t        *testing.T
	cloud    *sim.Cloud
	seed     sim.Seed
	dir      string
	options  openstack.Options
	registry *prometheus.Registry
	log      lockedBuffer
}

// newRig reaches the cloud in memory, and so suits testing/synctest.
func newRig(t *testing.T, options sim.Options) *rig {
	t.Helper()
	cloud := sim.New(options)
	r := &rig{t: t, cloud: cloud, seed: cloud.Seed(), dir: t.TempDir(), registry: prometheus.NewRegistry()}
	r.options = openstack.Options{
		Transport: cloud,
		Log:       slog.New(slog.NewTextHandler(&r.log, &slog.HandlerOptions{Level: slog.Level(-10)})),
		Metrics:   openstack.NewMetrics(r.registry),
		Reload: func() (*config.Config, error) {
			return config.Load(config.Source{Path: filepath.Join(r.dir, "cloud.conf")})
		},
	}
	return r
}

// inBubble runs a test on a fake clock, with a client that has logged in by password.
func inBubble(t *testing.T, options sim.Options, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, options)
		r.start(r.passwordConf())
		test(t, r)
	})
}

// globalConf is a cloud.conf with the given lines. Of two lines for one key, the later wins.
func globalConf(lines ...string) string {
	return "[Global]\nauth-url=" + sim.AuthURL(sim.BaseURL) + "\n" + strings.Join(lines, "\n") + "\n"
}

func (r *rig) passwordConf(more ...string) string {
	return globalConf(append([]string{"user-id=" + r.seed.UserID, "password=" + r.seed.Password,
		"tenant-id=" + r.seed.ProjectID}, more...)...)
}

func credentialConf(cred sim.ApplicationCredential) string {
	return globalConf("application-credential-id="+cred.ID, "application-credential-secret="+cred.Secret)
}

// write replaces a file in one step, and returns its path.
func (r *rig) write(name, content string) string {
	r.t.Helper()
	path := filepath.Join(r.dir, name)
	if err := os.WriteFile(path+".new", []byte(content), 0o600); err != nil {
		r.t.Fatal(err)
	}
	if err := os.Rename(path+".new", path); err != nil {
		r.t.Fatal(err)
	}
	return path
}

func (r *rig) connect(conf string) error {
	r.t.Helper()
	return r.connectWith(conf, r.options)
}

func (r *rig) connectWith(conf string, options openstack.Options) error {
	r.t.Helper()
	r.write("cloud.conf", conf)
	settings, err := r.options.Reload()
	if err != nil {
		r.t.Fatal(err)
	}
	r.Client, err = openstack.Connect(r.t.Context(), settings, options)
	if err != nil {
		return err
	}
	r.t.Cleanup(r.Close)
	return nil
}

func (r *rig) start(conf string) {
	r.t.Helper()
	if err := r.connect(conf); err != nil {
		r.t.Fatal(err)
	}
}

// startUnwatched is start for a test that changes no file. It saves parsing the file every five simulated seconds.
func (r *rig) startUnwatched(conf string) {
	r.t.Helper()
	options := r.options
	options.Reload = nil
	if err := r.connectWith(conf, options); err != nil {
		r.t.Fatal(err)
	}
}

// call makes one read, which must see the project's router.
func (r *rig) call() {
	r.t.Helper()
	routers, err := r.Routers(r.t.Context())
	if err != nil || len(routers) != 1 || routers[0].ID != r.seed.RouterID {
		r.t.Fatalf("Routers = %v, %v; want the seeded router", routers, err)
	}
}

func (r *rig) callErr() error {
	_, err := r.Routers(r.t.Context())
	return err
}

// writeErr makes one write, which empties a port's address pairs.
func (r *rig) writeErr(portID string) error {
	_, err := r.UpdatePort(r.t.Context(), openstack.Port{ID: portID},
		openstack.PortChange{AddressPairs: &[]openstack.AddressPair{}})
	return err
}

// keepCalling makes a call at every step of a period on the fake clock. None may fail.
func (r *rig) keepCalling(period, step time.Duration) {
	r.t.Helper()
	for range period / step {
		r.call()
		time.Sleep(step)
	}
	synctest.Wait()
}

func (r *rig) logins() sim.Requests { return r.cloud.Requests().Logins() }

// wantMetric checks a gauge or counter; label is the value of its only label, if it has one.
func (r *rig) wantMetric(name, label string, want float64) {
	r.t.Helper()
	families, err := r.registry.Gather()
	if err != nil {
		r.t.Fatal(err)
	}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == name && (label == "" || m.GetLabel()[0].GetValue() == label) {
				if got := m.GetGauge().GetValue() + m.GetCounter().GetValue(); got != want {
					r.t.Errorf("%s %s = %v, want %v", name, label, got, want)
				}
				return
			}
		}
	}
	r.t.Errorf("there is no metric %s %s", name, label)
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func wantErrorText(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
	}
	wantText(t, err.Error(), parts...)
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

// lines returns the log's records of one level.
func (b *lockedBuffer) lines(level string) []string {
	var lines []string
	for line := range strings.Lines(b.String()) {
		if strings.Contains(line, " level="+level+" ") {
			lines = append(lines, line)
		}
	}
	return lines
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
