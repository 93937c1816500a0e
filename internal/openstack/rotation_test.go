package openstack_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/config"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func (r *rig) newCredential() sim.ApplicationCredential {
	return r.cloud.AddApplicationCredential(sim.ApplicationCredential{})
}

func TestRotatedCredentialIsUsedWithoutARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sim.Options{})
		old, next := r.newCredential(), r.newCredential()
		r.start(credentialConf(old))

		r.write("cloud.conf", credentialConf(next))
		r.keepCalling(noticeTime, time.Second)
		r.wantMetric("cleat_credential_rotations_total", "", 1)
		wantText(t, r.log.String(), "Switched to the changed cloud credential")

		r.cloud.DeleteApplicationCredential(old.ID)
		r.keepCalling(2*time.Hour, time.Minute)
		if refused := r.cloud.Requests().Where(func(q sim.Request) bool { return q.Status >= 400 }); len(refused) > 0 {
			t.Errorf("the cloud refused:\n%s", refused)
		}
	})
}

func TestBadReplacementIsReportedWhileTheOldOneServes(t *testing.T) {
	for name, c := range map[string]struct {
		conf func(*rig) string
		want string
	}{
		"wrong secret": {func(r *rig) string { return r.passwordConf("password=mistyped") }, "answered 401"},
		"deleted credential": {func(*rig) string {
			return credentialConf(sim.ApplicationCredential{ID: "deleted", Secret: "mistyped"})
		}, "may be deleted or expired"},
		"other project": {func(r *rig) string {
			project := r.cloud.AddProject("other")
			user := r.cloud.AddUser(sim.User{Name: "other", Password: "other-secret", ProjectIDs: []string{project.ID}})
			return globalConf("user-id="+user.ID, "password=other-secret", "tenant-id="+project.ID)
		}, "use a credential of that project"},
		"empty":          {func(*rig) string { return "" }, "cloud.conf"},
		"unclosed quote": {func(*rig) string { return globalConf(`password="mistyp`) }, "cloud.conf:3"},
		"no password":    {func(*rig) string { return globalConf("username=demo") }, "password"},
		"missing CA file": {
			func(r *rig) string { return r.passwordConf("ca-file=" + filepath.Join(r.dir, "none.pem")) }, "ca-file",
		},
		"half a CA bundle": {func(r *rig) string {
			first, second := newAuthority(r.t).pem, newAuthority(r.t).pem
			return r.passwordConf("ca-file=" + r.write("ca.pem", first+second[:len(second)/2]))
		}, "ca-file"},
		"interface that a service lacks": {func(r *rig) string {
			r.cloud.Configure(func(o *sim.Options) {
				o.Catalog = func([]sim.CatalogEntry) []sim.CatalogEntry {
					return []sim.CatalogEntry{listed("compute", sim.BaseURL+"/compute"), listed("network", sim.BaseURL+"/network")}
				}
			})
			return r.passwordConf("os-endpoint-type=internal")
		}, "os-endpoint-type"},
		"lost right": {func(r *rig) string {
			r.call()
			cred := r.cloud.AddApplicationCredential(sim.ApplicationCredential{Name: "narrow"})
			var narrow sync.Map // the tokens that follow a login with it
			var latest atomic.Bool
			r.cloud.SetHook(simtest.Always(func(req sim.Request) bool {
				if req.IsLogin() {
					latest.Store(strings.Contains(req.Body, cred.ID))
					return false
				}
				refused, _ := narrow.LoadOrStore(req.Header.Get("X-Auth-Token"), latest.Load())
				return refused == true
			}, sim.Fault{Status: http.StatusForbidden}))
			r.call()
			return credentialConf(cred)
		}, "fails where the previous one works"},
		"silent Keystone": {func(r *rig) string {
			r.cloud.SetHook(simtest.Always(simtest.Match("", "", "/silent"), sim.Fault{Hang: true}))
			return r.passwordConf("auth-url=" + sim.BaseURL + "/silent")
		}, "auth-url"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
				r.write("cloud.conf", c.conf(r))
				r.keepCalling(noticeTime, time.Second)
				r.wantMetric("cleat_config_reload_successful", "", 0)
				wantText(t, strings.Join(r.log.lines("ERROR"), ""), "the previous credential stays in use", c.want)

				r.keepCalling(2*time.Hour, time.Minute) // across two renewals
				r.wantMetric("cleat_credential_valid", "", 1)
				r.wantMetric("cleat_credential_rotations_total", "", 0)
				if reports := r.log.lines("ERROR"); len(reports) != 1 || strings.Contains(r.log.String(), "mistyp") {
					t.Errorf("want one report and no secret, got %q", reports)
				}

				r.write("cloud.conf", r.passwordConf())
				r.keepCalling(noticeTime, time.Second)
				r.wantMetric("cleat_config_reload_successful", "", 1)
			})
		})
	}
}

func TestEveryHalfWrittenFileLeavesTheClientWorking(t *testing.T) {
	inBubble(t, sim.Options{}, func(_ *testing.T, r *rig) {
		whole := strings.TrimSpace(credentialConf(r.newCredential()))
		for length := range len(whole) {
			r.write("cloud.conf", whole[:length])
			r.keepCalling(noticeTime, noticeTime/3)
			r.wantMetric("cleat_config_reload_successful", "", 0)
		}
		r.write("cloud.conf", whole)
		r.keepCalling(noticeTime, time.Second)
		r.wantMetric("cleat_credential_rotations_total", "", 1)
	})
}

func TestMissingFileLeavesTheClientWorking(t *testing.T) {
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		if err := os.Remove(filepath.Join(r.dir, "cloud.conf")); err != nil {
			t.Fatal(err)
		}
		r.keepCalling(2*time.Hour, time.Minute)
		r.wantMetric("cleat_config_reload_successful", "", 0)
	})
}

func TestOldCredentialIsRevokedRightAfterTheSwap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sim.Options{})
		old := r.newCredential()
		r.start(credentialConf(old))

		r.write("cloud.conf", credentialConf(r.newCredential()))
		r.cloud.DeleteApplicationCredential(old.ID)
		r.call()
		if logins := r.logins(); len(logins) != 2 || strings.Contains(logins[1].Body, old.ID) {
			t.Errorf("want one more login, with the new credential; got:\n%s", logins)
		}
	})
}

func TestWrongReplacementDoesNotLockTheAccount(t *testing.T) {
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		r.write("cloud.conf", r.passwordConf("password=mistyped"))
		r.keepCalling(time.Hour, time.Second)
		if failed := r.logins().Where(func(q sim.Request) bool { return q.Status >= 400 }); len(failed) != 8 {
			t.Errorf("an hour made these failed logins, want 8:\n%s", failed)
		}
	})
}

func TestFileChangesLongBeforeThePassword(t *testing.T) {
	inBubble(t, sim.Options{}, func(_ *testing.T, r *rig) {
		r.write("cloud.conf", r.passwordConf("password=the-next-one"))
		r.keepCalling(20*time.Minute, time.Minute)

		r.cloud.SetPassword(r.seed.UserID, "the-next-one")
		r.call()
		r.wantMetric("cleat_credential_rotations_total", "", 1)
		r.wantMetric("cleat_config_reload_successful", "", 1)
	})
}

func TestReplacementIsTakenUpWhileARenewalHangs(t *testing.T) {
	inBubble(t, sim.Options{}, func(_ *testing.T, r *rig) {
		r.cloud.SetHook(simtest.Always(func(q sim.Request) bool { return strings.Contains(q.Body, `"password"`) },
			sim.Fault{Hang: true}))
		time.Sleep(45*time.Minute + time.Second)

		r.write("cloud.conf", credentialConf(r.newCredential()))
		r.keepCalling(noticeTime, time.Second)
		r.wantMetric("cleat_credential_rotations_total", "", 1)
	})
}

func TestCloudsYAMLAndItsSecureFileAreWatched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sim.Options{})
		path := r.write("clouds.yaml",
			fmt.Sprintf("clouds:\n  main:\n    auth: {auth_url: %q, user_id: %q, project_id: %q}\n",
				sim.AuthURL(sim.BaseURL), r.seed.UserID, r.seed.ProjectID))
		secure := func(password string) {
			r.write("secure.yaml", "clouds:\n  main:\n    auth: {password: "+password+"}\n")
		}
		secure(r.seed.Password)
		r.options.Reload = func() (*config.Config, error) { return config.Load(config.Source{Path: path}) }
		r.start("")

		r.cloud.SetPassword(r.seed.UserID, "the-next-one")
		secure("the-next-one")
		time.Sleep(noticeTime)
		r.wantMetric("cleat_credential_rotations_total", "", 1)
		r.call()
	})
}

func TestChangedCertificateFileIsNoticedUnprompted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sim.Options{})
		r.start(r.passwordConf("ca-file=" + r.write("ca.pem", newAuthority(t).pem)))
		r.write("ca.pem", newAuthority(t).pem)
		r.keepCalling(noticeTime, time.Second)
		r.wantMetric("cleat_credential_rotations_total", "", 1)
	})
}

func TestSettingsThatNeedARestartAreNamed(t *testing.T) {
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		r.write("cloud.conf", r.passwordConf("region=Elsewhere", "[LoadBalancer]", "create-monitor=true"))
		r.keepCalling(10*time.Minute, time.Minute)
		r.wantMetric("cleat_config_settings_awaiting_restart", "", 2)
		warnings := r.log.lines("WARN")
		if len(warnings) != 1 || len(r.logins()) != 1 {
			t.Fatalf("want one warning and no new login, got %q and:\n%s", warnings, r.logins())
		}
		wantText(t, warnings[0], "only after a restart", "[Global] region, [LoadBalancer] create-monitor")

		r.write("cloud.conf", "# a comment\n"+r.passwordConf())
		r.keepCalling(noticeTime, time.Second)
		r.wantMetric("cleat_config_settings_awaiting_restart", "", 0)
		r.wantMetric("cleat_credential_rotations_total", "", 0)
	})
}
