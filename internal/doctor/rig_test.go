package doctor

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/checkup"
	"cleat/internal/config"
	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const absentID = "0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d"

// rig is a simulated cloud, and a healthy cloud.conf that ends in [LoadBalancer].
type rig struct {
	*sim.Cloud
	t       *testing.T
	seed    sim.Seed
	conf    string
	options Options
}

func newRig(t *testing.T, options sim.Options) *rig {
	cloud := sim.New(options)
	return &rig{
		Cloud: cloud, t: t, seed: cloud.Seed(), conf: cloud.CloudConf("https://openstack.invalid"),
		options: Options{Timeout: time.Minute, Cloud: openstack.Options{Transport: cloud}},
	}
}

// inBubble runs a subtest on a fake clock.
func inBubble(t *testing.T, name string, options sim.Options, test func(*rig)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			test(newRig(t, options))
			time.Sleep(time.Minute) // for the shared reads to end
		})
	})
}

// with is the healthy file with the line of a key replaced.
func (r *rig) with(key string, lines ...string) string {
	all := strings.Split(r.conf, "\n")
	i := slices.IndexFunc(all, func(line string) bool { return strings.HasPrefix(line, key+"=") })
	return strings.Join(slices.Replace(all, i, i+1, lines...), "\n")
}

// outcome is a report, with everything that can be printed of it.
type outcome struct {
	*Report
	t       *testing.T
	printed string
}

func (r *rig) run(conf string) outcome {
	r.t.Helper()
	return r.runFile(simtest.ConfigFile(r.t, conf))
}

// runFile also holds every run to two promises: the cloud gets only reads and logins, and no secret is printed.
func (r *rig) runFile(path string) outcome {
	r.t.Helper()
	var printed strings.Builder
	r.ResetRequests()
	options := r.options
	options.Source, options.Trace = config.Source{Path: path}, &printed
	report, err := Run(r.t.Context(), options)
	ok(r.t, err)
	ok(r.t, report.Write(&printed, Style{Verbose: true}))
	ok(r.t, json.NewEncoder(&printed).Encode(report))
	o := outcome{Report: report, t: r.t, printed: printed.String()}
	if writes := r.Requests().Writes(); len(writes) > 0 {
		r.t.Errorf("the doctor wrote to the cloud:\n%s", writes)
	}
	o.hides(r.seed.Password)
	for _, request := range r.Requests() {
		o.hides(request.Header.Get("X-Auth-Token"))
	}
	return o
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (o outcome) hides(secrets ...string) {
	o.t.Helper()
	for _, secret := range secrets {
		if secret != "" && strings.Contains(o.printed, secret) {
			o.t.Errorf("the secret %q is in:\n%s", secret, o.printed)
		}
	}
}

// finds takes one text for each finding, in order, and allows no others. A text has parts with " … " between them,
// of a line like "ID STATUS OBJECT: PROBLEM | LINE | FIX | CHOICES".
func (o outcome) finds(wanted ...string) outcome {
	o.t.Helper()
	var lines []string
	for _, c := range o.Checks {
		for _, f := range c.Findings {
			setting := ""
			if f.Setting != nil {
				setting = f.Setting.String()
			}
			line := fmt.Sprintf("%s %s %s: %s | %s | %s | %s", c.ID, f.Status, f.Object, f.Problem, setting, f.Fix, f.Choices)
			lines = append(lines, line)
		}
	}
	fits := func(line, want string) bool {
		isMissing := func(part string) bool { return !strings.Contains(line, part) }
		return !slices.ContainsFunc(strings.Split(want, " … "), isMissing)
	}
	if !slices.EqualFunc(lines, wanted, fits) {
		o.t.Errorf("found:\n%s\nwant:\n%s", strings.Join(lines, "\n"), strings.Join(wanted, "\n"))
	}
	return o
}

func (o outcome) says(id string, status checkup.Status, part string) outcome {
	o.t.Helper()
	i := slices.IndexFunc(o.Checks, func(c checkup.Result) bool { return c.ID == id })
	if i < 0 {
		o.t.Fatalf("there is no check %s", id)
	}
	if c := o.Checks[i]; c.Status != status || !strings.Contains(c.Summary, part) {
		o.t.Errorf("%s is %s: %s; want %s: %s", id, c.Status, c.Summary, status, part)
	}
	return o
}

func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	ok(t, os.MkdirAll(filepath.Dir(path), 0o700))
	ok(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
