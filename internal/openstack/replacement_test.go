package openstack_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// droppedInternalURLs moves the internal endpoints to a path that the hook never answers.
func droppedInternalURLs(usual []sim.CatalogEntry) []sim.CatalogEntry {
	catalog := slices.Clone(usual)
	for i, entry := range catalog {
		catalog[i].Endpoints = slices.Clone(entry.Endpoints)
		for j, endpoint := range entry.Endpoints {
			if endpoint.Interface == "internal" {
				catalog[i].Endpoints[j].URL = sim.BaseURL + "/dropped/" + entry.Type + "/v3"
			}
		}
	}
	return catalog
}

func TestReplacementWhoseEndpointsNeverAnswerIsRefused(t *testing.T) {
	for name, before := range map[string]func(*rig){
		"after a read":    (*rig).call,
		"before any read": func(*rig) {},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, sim.Options{Catalog: droppedInternalURLs}, func(t *testing.T, r *rig) {
				r.cloud.SetHook(simtest.Always(simtest.Match("", "", "/dropped"), sim.Fault{Hang: true}))
				before(r)
				r.write("cloud.conf", r.passwordConf("os-endpoint-type=internal"))
				time.Sleep(noticeTime)

				r.wantMetric("cleat_credential_rotations_total", "", 0)
				r.keepCalling(2*time.Hour, time.Minute)
				r.wantMetric("cleat_config_reload_successful", "", 0)
				reports := r.log.lines("ERROR")
				if len(reports) != 1 {
					t.Errorf("want one report, got %q", reports)
				}
				wantText(t, strings.Join(reports, ""), "the previous credential stays in use", "os-endpoint-type")
			})
		})
	}
}

func TestReplacementIsNotTakenUpWhileItsNewEndpointsCannotBeJudged(t *testing.T) {
	inBubble(t, sim.Options{Catalog: droppedInternalURLs}, func(_ *testing.T, r *rig) {
		r.call()
		r.cloud.SetHook(simtest.Always(func(q sim.Request) bool { return q.Service != sim.Keystone }, sim.Fault{Hang: true}))
		r.write("cloud.conf", r.passwordConf("os-endpoint-type=internal"))
		time.Sleep(5 * time.Minute)
		r.wantMetric("cleat_credential_rotations_total", "", 0)
	})
}

func TestReplacementIsTakenUpDuringAnOutageOfTheSameEndpoints(t *testing.T) {
	inBubble(t, sim.Options{}, func(_ *testing.T, r *rig) {
		r.call()
		r.cloud.SetHook(simtest.Always(simtest.Match(sim.Neutron, "", ""), sim.Fault{Hang: true}))
		r.write("cloud.conf", credentialConf(r.newCredential()))
		time.Sleep(time.Minute)
		r.wantMetric("cleat_credential_rotations_total", "", 1)
	})
}

func TestCertificatesAndKeyAsPEMTextAreUsedAndNeverShown(t *testing.T) {
	server, clients := newAuthority(t), newAuthority(t)
	client, other := issueCertificate(t, &clients), issueCertificate(t, &clients)
	r := newTLSRig(t, server, clients)
	conf := func(key string) string {
		return r.conf("ca-file="+strconv.Quote(server.pem), "cert-file="+strconv.Quote(client.pem),
			"key-file="+strconv.Quote(key))
	}

	err := r.connect(conf(other.keyPEM))
	wantErrorText(t, err, "cert-file and key-file")
	if body := strings.Split(other.keyPEM, "\n")[1]; strings.Contains(err.Error(), body) {
		t.Errorf("the key is in: %v", err)
	}

	r.start(conf(client.keyPEM))
	r.call()
}

func TestEndlessCertificateFileIsRefused(t *testing.T) {
	r := newRig(t, sim.Options{})
	wantErrorText(t, r.connect(r.passwordConf("ca-file=/dev/zero")), "ca-file", "/dev/zero", "1 MiB")
}
