package openstack_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestLoginMethods(t *testing.T) {
	trustee := func(r *rig) (user, trust string) {
		id := r.cloud.AddUser(sim.User{Name: "trustee", Password: "trustee-secret"}).ID
		return id, "trust-id=" + r.cloud.AddTrust(id).ID
	}
	for name, conf := range map[string]func(*rig) string{
		"password by ID": func(r *rig) string { return r.passwordConf() },
		"password by name": func(r *rig) string {
			return globalConf("username=demo", "password="+r.seed.Password, "tenant-name=demo", "domain-name=Default")
		},
		"password with separate domains": func(r *rig) string {
			return globalConf("username=demo", "password="+r.seed.Password, "tenant-name=demo",
				"domain-name=Elsewhere", "user-domain-id=default", "tenant-domain-name=Default")
		},
		"password with both IDs and names": func(r *rig) string {
			return r.passwordConf("username=demo", "tenant-name=demo", "domain-id=default", "domain-name=Default")
		},
		"application credential by ID": func(r *rig) string {
			return credentialConf(r.cloud.AddApplicationCredential(sim.ApplicationCredential{}))
		},
		"application credential by name, with a project that must not be sent": func(r *rig) string {
			cred := r.cloud.AddApplicationCredential(sim.ApplicationCredential{Name: "cluster"})
			return globalConf("application-credential-name=cluster", "application-credential-secret="+cred.Secret,
				"username=demo", "domain-name=Default", "tenant-name=demo")
		},
		"trust as Magnum writes it": func(r *rig) string {
			user, trust := trustee(r)
			return globalConf("user-id="+user, "password=trustee-secret", trust)
		},
		"trust with trustee keys": func(r *rig) string {
			user, trust := trustee(r)
			return globalConf("trustee-id="+user, "trustee-password=trustee-secret", trust)
		},
		"token": func(r *rig) string { return globalConf("token="+r.cloud.Token(), "tenant-id="+r.seed.ProjectID) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, sim.Options{})
				r.startUnwatched(conf(r))
				r.keepCalling(50*time.Minute, time.Minute)
				if logins := r.logins(); len(logins) != 2 || logins[0].Body != logins[1].Body {
					t.Errorf("want a login and an identical renewal, got:\n%s", logins)
				}
				if r.ProjectID() != r.seed.ProjectID {
					t.Errorf("ProjectID = %q, want %q", r.ProjectID(), r.seed.ProjectID)
				}
			})
		})
	}
}

func TestRefusedLoginNamesTheSettings(t *testing.T) {
	for _, c := range []struct {
		lines []string
		want  string
	}{
		{
			[]string{"username=demo", "domain-name=Default", "tenant-name=demo", "password=mistyped"},
			"check [Global] username, password",
		},
		{
			[]string{"application-credential-id=deleted", "application-credential-secret=mistyped"}, "may be deleted or expired",
		},
		{[]string{"user-id=nobody", "password=mistyped", "trust-id=deleted"}, "check [Global] trust-id"},
		{[]string{"token=mistyped", "tenant-id=p"}, "check [Global] token"},
	} {
		r := newRig(t, sim.Options{})
		err := r.connect(globalConf(c.lines...))
		wantErrorText(t, err, sim.AuthURL(sim.BaseURL), "(request req-", c.want)
		if !openstack.Is(err, openstack.Unauthorized) || len(r.logins()) != 1 {
			t.Errorf("want Unauthorized after one login, got %v after %d", err, len(r.logins()))
		}
	}
}

func TestAuthURLThatIsNotKeystone(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusNotFound, http.StatusMethodNotAllowed} {
		r := newRig(t, sim.Options{})
		r.cloud.SetHook(simtest.Always(sim.Request.IsLogin, sim.Fault{Status: status, Body: "<html>Dashboard</html>"}))
		wantErrorText(t, r.connect(r.passwordConf()), "auth-url is Keystone's URL")
	}
}

func TestTokenIsRenewedAheadOfExpiryWithItsScope(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sim.Options{TokenLife: 12 * time.Hour})
		r.startUnwatched(r.passwordConf())
		r.keepCalling(40*time.Hour, 10*time.Minute)

		if refused := r.cloud.Requests().Where(func(q sim.Request) bool { return q.Status >= 400 }); len(refused) > 0 {
			t.Errorf("the cloud refused:\n%s", refused)
		}
		if logins := r.logins(); len(logins) != 5 {
			t.Errorf("want a login every nine hours, got:\n%s", logins)
		}
		for _, login := range r.logins() {
			wantText(t, login.Body, `"scope":{"project":{"id":"`+r.seed.ProjectID)
		}
		r.wantMetric("cleat_logins_total", "success", 5)
		r.wantMetric("cleat_token_expiry_timestamp_seconds", "", float64(time.Now().Add(8*time.Hour).Unix()))
	})
}

func TestOneLoginServesAHundredCalls(t *testing.T) {
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		r.cloud.SetHook(func(sim.Request) sim.Fault { return sim.Fault{Delay: time.Second} })
		var calls sync.WaitGroup
		for range 100 {
			port := r.cloud.AddPort(sim.PortSpec{})
			calls.Go(func() {
				pairs := []openstack.AddressPair{{Address: port.FixedIPs[0].IPAddress + "/32"}}
				asRead := openstack.Port{ID: port.ID, Revision: port.RevisionNumber}
				if _, err := r.UpdatePort(t.Context(), asRead, openstack.PortChange{AddressPairs: &pairs}); err != nil {
					t.Error(err)
				} else if got := r.cloud.Port(port.ID).AllowedAddressPairs; len(got) != 1 || got[0].IPAddress != pairs[0].Address {
					t.Errorf("the replay wrote %v, want %v", got, pairs)
				}
			})
		}
		synctest.Wait()
		r.cloud.ExpireTokens()
		calls.Wait()

		if logins := r.logins(); len(logins) != 2 || logins[0].Body != logins[1].Body {
			t.Errorf("want one new login like the first, got:\n%s", logins)
		}
		for _, write := range r.cloud.Requests().Writes() {
			wantText(t, write.Header.Get("If-Match"), "revision_number=")
		}
	})
}

func TestServiceThatRejectsFreshTokens(t *testing.T) {
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		r.cloud.SetHook(simtest.Always(simtest.Match(sim.Neutron, "", ""),
			sim.Fault{Status: http.StatusUnauthorized, Delay: time.Second}))
		var calls sync.WaitGroup
		for range 100 {
			calls.Go(func() {
				if err := r.callErr(); !openstack.Is(err, openstack.Unauthorized) {
					t.Errorf("got %v, want Unauthorized", err)
				}
			})
		}
		calls.Wait()
		if sent, logins := len(r.cloud.Requests().To(sim.Neutron)), len(r.logins()); sent != 200 || logins != 2 {
			t.Errorf("%d requests and %d logins, want 200 and 2", sent, logins)
		}

		for range 20 {
			wantErrorText(t, r.callErr(), "refuses a token that Keystone has just issued")
		}
		if logins := r.logins(); len(logins) != 2 {
			t.Errorf("later calls logged in again:\n%s", logins)
		}
		r.cloud.SetHook(nil)
		r.call()
	})
}

func TestRefusedLoginsBackOff(t *testing.T) {
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		r.cloud.SetPassword(r.seed.UserID, "changed-elsewhere")
		r.cloud.ResetRequests()
		for range time.Hour / time.Second {
			wantErrorText(t, r.callErr(), "check [Global] username, password")
			time.Sleep(time.Second)
		}
		// After 0, 0.5, 1.5, 3.5, 7.5, 15.5, 30.5 and 45.5 minutes.
		if logins := r.logins(); len(logins) != 8 {
			t.Errorf("an hour of calls made these logins, want 8:\n%s", logins)
		}
		r.wantMetric("cleat_credential_valid", "", 0)
		r.wantMetric("cleat_logins_total", "failure", 8)

		r.write("cloud.conf", r.passwordConf("password=changed-elsewhere"))
		time.Sleep(noticeTime / 3)
		r.call()
		r.wantMetric("cleat_credential_valid", "", 1)
	})
}

func TestTokenServesThroughAKeystoneOutage(t *testing.T) {
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		r.cloud.SetHook(simtest.Always(sim.Request.IsLogin, sim.Fault{Status: http.StatusServiceUnavailable}))
		r.keepCalling(59*time.Minute, time.Minute)
		r.wantMetric("cleat_credential_valid", "", 0)
		wantText(t, strings.Join(r.log.lines("ERROR"), ""), "Could not renew the cloud token", "503")

		r.cloud.SetHook(nil)
		r.keepCalling(10*time.Minute, time.Second)
		r.wantMetric("cleat_credential_valid", "", 1)
	})
}

func TestKeystoneClockMayDiffer(t *testing.T) {
	for _, day := range []string{"1990-01-01", "2090-01-01"} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, sim.Options{})
			r.answerLogins(`{"issued_at": "` + day + `T10:00:00.000000Z", "expires_at": "` + day + `T11:00:00.000000Z",
				"project": {"id": "p"}, "catalog": [{"type": "compute"}]}`)
			r.start(r.passwordConf())
			time.Sleep(time.Hour)
			if logins := len(r.logins()); logins != 2 {
				t.Errorf("Keystone's date is %s: %d logins in an hour, want 2", day, logins)
			}
		})
	}
}

func TestConfiguredTokenEndsWithAClearError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sim.Options{})
		r.start(globalConf("token="+r.cloud.Token(), "tenant-id="+r.seed.ProjectID))
		time.Sleep(70 * time.Minute)
		wantErrorText(t, r.callErr(), "token, which may have expired")
		if logins := r.logins(); len(logins) > 15 {
			t.Errorf("too many logins:\n%s", logins)
		}
	})
}
