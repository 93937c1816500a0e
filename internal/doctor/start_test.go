package doctor

import (
	"encoding/json"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"cleat/internal/checkup"
	"cleat/internal/config"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

type logged struct{ Check, Found, Line, Fix string }

// start logs in as a program does, and returns what its checks log.
func (r *rig) start(path string, checks func(checkup.Start, *openstack.Client)) (findings []logged) {
	var log strings.Builder
	settings, err := config.Load(config.Source{Path: path})
	ok(r.t, err)
	start := checkup.Start{Config: settings, Options: r.options.Cloud, Log: slog.New(slog.NewJSONHandler(&log, nil))}
	r.ResetRequests()
	if client, err := openstack.Connect(r.t.Context(), settings, start.Options); err != nil {
		start.Failure(r.t.Context(), err)
	} else {
		checks(start, client)
		client.Close()
	}
	const budget = 12
	requests := r.Requests()
	if len(requests.Logins()) != 1 || len(requests.Writes()) > 0 || len(requests) > budget {
		r.t.Errorf("want one login, no write and at most %d requests:\n%s", budget, requests)
	}
	for line := range strings.Lines(log.String()) {
		var entry logged
		ok(r.t, json.Unmarshal([]byte(line), &entry))
		if entry.Check != "" {
			findings = append(findings, entry)
		}
	}
	return findings
}

// asLogged returns the first finding of each of the checks, as a program would log it.
func (o outcome) asLogged(ids []string) []logged {
	var entries []logged
	for _, c := range o.Checks {
		if !slices.Contains(ids, c.ID) {
			continue
		}
		f := c.Findings[0]
		entry := logged{Check: c.ID, Found: f.Problem, Fix: f.Fix}
		if f.Setting != nil {
			entry.Line = f.Setting.String()
		}
		entries = append(entries, entry)
	}
	return entries
}

func sameButForRequestID(a, b logged) bool {
	a.Found, _, _ = strings.Cut(a.Found, "; request ")
	b.Found, _, _ = strings.Cut(b.Found, "; request ")
	return a == b
}

func TestProgramsSayTheSameAtTheStart(t *testing.T) {
	inBubble(t, "", sim.Options{Cinder: sim.CinderOptions{Quotas: map[string]int{"volumes": 0}}}, func(r *rig) {
		controller := func(s checkup.Start, client *openstack.Client) {
			s.Controller(r.t.Context(), client, inventory.NewNetwork(r.t.Context(), client), true)
		}
		driver := func(s checkup.Start, client *openstack.Client) { s.Driver(r.t.Context(), client) }
		deleted := r.AddApplicationCredential(sim.ApplicationCredential{})
		r.DeleteApplicationCredential(deleted.ID)
		twoFaults := r.with("subnet-id", "subnet-id="+absentID, "lb-provider=f5")

		for _, test := range []struct {
			conf    string
			program func(checkup.Start, *openstack.Client)
			ids     []string
		}{
			{r.conf, controller, nil},
			{twoFaults, controller, []string{"references.subnets", "references.octavia"}},
			{r.with("subnet-id", "subnet-id="+absentID), driver, []string{"quota.block-storage"}},
			{r.with("region", "region=region"), controller, []string{"catalog.region"}},
			{r.CloudConfFor("https://openstack.invalid", deleted), driver, []string{"login.user"}},
		} {
			path := simtest.ConfigFile(r.t, test.conf)
			want := r.runFile(path).asLogged(test.ids)
			got := r.start(path, test.program)
			if !slices.EqualFunc(got, want, sameButForRequestID) {
				r.t.Errorf("logged\n%q\nand the doctor says\n%q", got, want)
			}
		}
		// To tell the password from the project would take a second attempt at every restart.
		got := r.start(simtest.ConfigFile(r.t, r.with("password", "password=wrong-pass-1")), controller)
		if len(got) != 1 || !strings.Contains(got[0].Fix, "cleat doctor") {
			r.t.Errorf("for a wrong password, logged %q", got)
		}
	})
}
