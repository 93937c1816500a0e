package doctor

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"cleat/internal/checkup"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// The end-to-end tests hold the faults that the real services can be made to have. These are the rest.

func TestAWrongRegionHidesNoOtherFault(t *testing.T) {
	inBubble(t, "one region", sim.Options{}, func(r *rig) {
		r.run(r.with("region", "region=region")+"lb-provider=f5\n").finds(
			`catalog.region failed … region "region" is not in the catalog … cloud.conf:7: region = region … to "RegionOne"`,
			"references.octavia failed")
	})
	twoRegions := sim.Options{Catalog: func(usual []sim.CatalogEntry) []sim.CatalogEntry {
		usual[1].Endpoints = append(usual[1].Endpoints,
			sim.Endpoint{Interface: "public", Region: "Two", URL: "https://two.invalid"})
		return usual
	}}
	inBubble(t, "two regions leave a choice", twoRegions, func(r *rig) {
		r.run(r.with("region", "region=region")).finds("catalog.region failed … [RegionOne Two]").
			says("quota.network", checkup.Skipped, "needs catalog.region")
		r.run(r.with("region")).finds("catalog.region warning … region is not set … [RegionOne Two]")
	})
}

func TestAWrongSecretIsTriedOnce(t *testing.T) {
	inBubble(t, "", sim.Options{}, func(r *rig) {
		cred := r.AddApplicationCredential(sim.ApplicationCredential{})
		cred.Secret = "wrong-secret-1"
		byPassword := r.with("password", "password=wrong-secret-1")
		for _, conf := range []string{byPassword, r.CloudConfFor("https://openstack.invalid", cred)} {
			r.run(conf).finds("login.user failed").says("login.project", checkup.Skipped, "needs login.user").hides(cred.Secret)
			if logins := r.Requests().Logins(); len(logins) != 1 {
				r.t.Errorf("want one login, got:\n%s", logins)
			}
		}
	})
}

func TestFaultsOfALoginAreToldApart(t *testing.T) {
	inBubble(t, "token and trust", sim.Options{}, func(r *rig) {
		token := r.Token()
		r.run(r.with("password", "token="+token)).finds("login.expiry warning … the token expires").hides(token)
		r.run(r.with("password", "token=stale-token-1")).finds("login.user failed … refuses the token … token = ********").
			hides("stale-token-1")
		trustee := r.AddUser(sim.User{Name: "trustee", Password: "trustee-pass-1"})
		trust := fmt.Sprintf("trust-id=%s\ntrustee-id=%s\ntrustee-password=trustee-pass-1", r.AddTrust(trustee.ID).ID,
			trustee.ID)
		r.run(r.with("password", trust)).finds().says("login.expiry", checkup.Skipped, "trust").hides("trustee-pass-1")
	})
	inBubble(t, "project's ID as its name", sim.Options{}, func(r *rig) {
		r.run(r.with("tenant-id", "tenant-name="+r.seed.ProjectID)).finds(
			"login.project failed … ID, and not its name … write it as [Global] tenant-id")
	})
	inBubble(t, "a name as an ID", sim.Options{}, func(r *rig) {
		r.run(r.with("username", "user-id=demo")).finds(
			`login.user failed … [Global] user-id is "demo" … write it as [Global] username`)
		r.run(r.with("domain-name", "domain-id=Default")).finds("login.user failed … write it as [Global] domain-name")
	})
	inBubble(t, "expiry", sim.Options{}, func(r *rig) {
		conf := r.CloudConfFor("https://openstack.invalid",
			r.AddApplicationCredential(sim.ApplicationCredential{ExpiresAt: sim.ExpiringAt(time.Now().AddDate(0, 0, 20))}))
		r.run(conf).finds().says("login.expiry", checkup.OK, "valid until 2000-01-21")
		time.Sleep(10 * 24 * time.Hour)
		r.run(conf).finds("login.expiry warning … expires on 2000-01-21")
		time.Sleep(11 * 24 * time.Hour)
		r.run(conf).finds("login.user failed … it has expired")
	})
	for said, want := range map[string]string{
		"The account is locked for user: 1.":                           "locked or disabled (401",
		"The password is expired and needs to be changed for user: 1.": "the password has expired",
		"Bad body: demo-secret":                                        "Bad body: ********",
	} {
		inBubble(t, said, sim.Options{}, func(r *rig) {
			r.SetHook(simtest.Always(sim.Request.IsLogin,
				sim.Fault{Status: 401, Body: fmt.Sprintf(`{"error": {"message": %q}}`, said)}))
			r.run(r.conf).finds("login.user failed … " + want)
		})
	}
	inBubble(t, "a reader", sim.Options{}, func(r *rig) {
		r.options.Cloud.Transport = rewriting(r, `"member"`, `"viewer"`)
		r.run(r.conf).finds("login.roles warning … but not member")
	})
}

// rewriting replaces a text in the cloud's answers.
func rewriting(r *rig, from, to string) http.RoundTripper {
	return transportFunc(func(request *http.Request) (*http.Response, error) {
		response, err := r.RoundTrip(request)
		if err == nil {
			body, _ := io.ReadAll(response.Body)
			response.Body = io.NopCloser(strings.NewReader(strings.ReplaceAll(string(body), from, to)))
		}
		return response, err
	})
}

func TestWhatAnswersAtAuthURL(t *testing.T) {
	keystone := simtest.Match(sim.Keystone, "", "")
	for name, test := range map[string]struct {
		fault sim.Fault
		want  string
	}{
		"a web page": {
			sim.Fault{Status: 200, Body: "<html>Log in</html>"}, "connection.keystone failed … is not Keystone … auth-url =",
		},
		"an outage": {
			sim.Fault{Status: 503, Body: "<b>Down</b>"},
			"connection.keystone failed … out of service … 503 Service Unavailable: Down",
		},
		"a redirect": {
			sim.Fault{Status: 301, Header: http.Header{"Location": {"https://new.invalid/v3"}}},
			"connection.keystone failed … auth-url to https://new.invalid/v3",
		},
		"silence": {sim.Fault{Hang: true}, "connection.reach failed … did not answer in time … firewall"},
	} {
		inBubble(t, name, sim.Options{}, func(r *rig) {
			r.SetHook(simtest.Always(keystone, test.fault))
			r.run(r.conf).finds(test.want)
			sent := r.Requests().Where(func(q sim.Request) bool { return strings.Contains(q.Body, r.seed.Password) })
			if len(sent) > 0 {
				r.t.Errorf("the password went to what is not Keystone:\n%s", sent)
			}
		})
	}
	inBubble(t, "a gateway that lets only logins through", sim.Options{}, func(r *rig) {
		r.SetHook(simtest.Always(simtest.Match(sim.Keystone, http.MethodGet, ""), sim.Fault{Status: 403}))
		r.run(r.conf).finds().says("login.project", checkup.OK, "demo")
	})
	inBubble(t, "a proxy that wants a login", sim.Options{}, func(r *rig) {
		proxy := &url.URL{Scheme: "http", Host: "proxy.invalid:3128", User: url.UserPassword("me", "proxy-pass-1")}
		r.options.Cloud.Proxy = http.ProxyURL(proxy)
		r.SetHook(simtest.Always(keystone, sim.Fault{Status: http.StatusProxyAuthRequired}))
		r.run(r.CloudConf(sim.BaseURL)).finds("connection.reach failed … the proxy proxy.invalid:3128 … 407 … HTTP_PROXY").
			hides("proxy-pass-1")
	})
	inBubble(t, "no TLS, or none checked", sim.Options{}, func(r *rig) {
		r.run(r.CloudConf(sim.BaseURL)).finds("connection.tls warning … unencrypted")
		r.run(r.conf + "[Global]\ntls-insecure=true").finds(
			"connection.tls warning … not checked … cloud.conf:13: tls-insecure = true")
	})
}

func TestMissingOldAndSilentServicesAreReported(t *testing.T) {
	onlyNova := sim.Options{Catalog: sim.Without(sim.Neutron, sim.Octavia, sim.Barbican, sim.Cinder)}
	inBubble(t, "Nova alone", onlyNova, func(r *rig) {
		global, _, _ := strings.Cut(r.conf, "[LoadBalancer]")
		r.run(global).
			finds("catalog.network warning", "catalog.load-balancer warning … enabled = false",
				"catalog.block-storage warning").
			says("catalog.features", checkup.OK, "lacks load balancers, TLS certificates, volumes").
			says("quota.network", checkup.Skipped, "needs catalog.network")
		r.run(r.conf+"default-tls-container-ref=secrets/1").finds(
			"catalog.network failed", "catalog.load-balancer failed", "catalog.key-manager failed",
			"catalog.block-storage warning")
		r.run(r.conf+"enabled=false").finds("catalog.network warning", "catalog.block-storage warning")
	})
	inBubble(t, "an override stands in for the catalog", sim.Options{Catalog: sim.Without(sim.Octavia)}, func(r *rig) {
		r.run(r.conf+"[Global]\nload-balancer-endpoint-override="+sim.BaseURL+"/load-balancer").finds().
			says("catalog.load-balancer", checkup.OK, sim.BaseURL+"/load-balancer/v2.0")
	})
	old := sim.Options{OctaviaVersion: "2.5", Extensions: []string{"router"}, Cinder: sim.CinderOptions{Microversion: 44}}
	inBubble(t, "an old cloud", old, func(r *rig) {
		r.run(r.conf+"flavor-id=1\n[Route]\nrouter-id="+r.seed.RouterID).
			finds("references.router failed … take no routes … remove [Route] router-id",
				"references.octavia warning … is not used").
			says("catalog.features", checkup.OK, "PROXY protocol v2, SCTP, dual-stack load balancers, volumes from backups")
	})
	shaped := sim.Options{Catalog: func(usual []sim.CatalogEntry) []sim.CatalogEntry {
		for i, entry := range usual {
			if entry.Type == "network" {
				isPublic := func(e sim.Endpoint) bool { return e.Interface == "public" }
				public := entry.Endpoints[slices.IndexFunc(entry.Endpoints, isPublic)]
				stale := public
				stale.URL = "https://stale.invalid"
				usual[i].Endpoints = []sim.Endpoint{public, stale}
			}
		}
		return usual
	}}
	inBubble(t, "interfaces", shaped, func(r *rig) {
		r.run(r.conf).finds("catalog.endpoints warning … several URLs for the network service")
		r.run(r.conf+"[Global]\nos-endpoint-type=internal").
			finds(`catalog.endpoints failed … no "internal" endpoint, only "public" … os-endpoint-type = internal`).
			says("references.subnets", checkup.Skipped, "needs catalog.endpoints").says("catalog.compute", checkup.OK, "version")
	})
	inBubble(t, "silent services cost one time-out and hide nothing", sim.Options{}, func(r *rig) {
		r.SetHook(simtest.Always(func(q sim.Request) bool { return q.Service == sim.Nova || q.Service == sim.Cinder },
			sim.Fault{Hang: true}))
		start := time.Now()
		r.run(r.conf+"lb-provider=f5").finds(
			"catalog.compute failed … did not answer in time … os-endpoint-type", "catalog.block-storage failed",
			"references.octavia failed")
		if took := time.Since(start); took != r.options.Timeout {
			r.t.Errorf("took %s on the fake clock, want %s", took, r.options.Timeout)
		}
	})
}

func TestWhatTheSettingsNameIsLookedFor(t *testing.T) {
	inBubble(t, "classes", sim.Options{ShowExternalSubnets: true}, func(r *rig) {
		other := r.AddNetwork(sim.NetworkSpec{Name: "other", External: true})
		r.AddSubnet(sim.SubnetSpec{NetworkID: other.ID, CIDR: "203.0.113.0/24"})
		r.run(r.conf+"member-subnet-id="+absentID+"\n[LoadBalancerClass \"a\"]\nfloating-network-id="+other.ID+
			"\n[LoadBalancerClass \"b\"]\nfloating-subnet=dmz-*"+
			"\n[LoadBalancerClass \"c\"]\nfloating-subnet=public-*"+
			"\n[LoadBalancerClass \"d\"]\nfloating-subnet=~(").finds(
			"references.subnets failed … cloud.conf:12: member-subnet-id",
			`references.floating-ips failed … routed to the external network … cloud.conf:14: … `+
				`[LoadBalancerClass "a"] floating-network-id to `+r.seed.PublicNetworkID,
			"references.floating-ips failed … no subnet of the external network matches … cloud.conf:16: … (public-v4)",
			"references.floating-ips failed … no usable glob … cloud.conf:20:")
	})
	inBubble(t, "routers", sim.Options{}, func(r *rig) {
		closed, network := r.AddRouter(sim.RouterSpec{Name: "closed"}), r.AddNetwork(sim.NetworkSpec{Name: "inner"})
		r.run(r.conf + "[Route]\nrouter-id=" + closed.ID).finds("references.router failed … is on no subnet")
		inner := r.AddSubnet(sim.SubnetSpec{NetworkID: network.ID, CIDR: "10.5.0.0/24", RouterID: closed.ID})
		r.run(r.conf + "[Route]\nrouter-id=" + closed.ID).finds(
			"references.router warning … is not on subnet " + r.seed.SubnetID)
		r.run(r.with("subnet-id", "subnet-id="+inner.ID)).finds(
			"references.floating-ips failed … has no gateway … --external-gateway " + r.seed.PublicNetworkID)
		r.run(r.with("subnet-id", "subnet-id="+inner.ID, "internal-lb=true")).finds()
		r.run(r.conf + "network-id=" + network.ID).finds("references.subnets failed … is not on network-id … " + inner.ID)
	})
	inBubble(t, "a shared network's router is hidden", sim.Options{}, func(r *rig) {
		network := r.AddNetwork(sim.NetworkSpec{Name: "shared", ProjectID: r.AddProject("operator").ID, Shared: true})
		subnet := r.AddSubnet(sim.SubnetSpec{NetworkID: network.ID, CIDR: "10.6.0.0/24"})
		r.run(r.with("subnet-id", "subnet-id="+subnet.ID)).finds().says("references.floating-ips", checkup.OK, "not visible")
	})
	inBubble(t, "Octavia", sim.Options{}, func(r *rig) {
		flavor := r.AddLoadBalancerFlavor("small")
		r.run(r.conf + "flavor-id=" + flavor).finds()
		r.run(r.conf+"flavor-id=small\nlb-method=round-robin\nnode-selector=a b").finds(
			"flavor-id to "+flavor, "lb-method to ROUND_ROBIN", "cloud.conf:14: node-selector = a b")
	})
	inBubble(t, "values that Octavia refuses only with a Service", sim.Options{}, func(r *rig) {
		r.run(r.conf + "lb-method=SOURCE_IP_PORT").finds(
			"references.octavia failed … the amphora provider has no algorithm … [LEAST_CONNECTIONS ROUND_ROBIN SOURCE_IP]")
		r.run(r.conf + "lb-provider=ovn\nlb-method=LEAST_CONNECTIONS").finds(
			"references.octavia failed … the ovn provider … [SOURCE_IP SOURCE_IP_PORT]")
		r.run(r.conf + "lb-provider=ovn").finds()
		r.Configure(func(o *sim.Options) { o.Providers = []string{"ovn"} })
		r.run(r.conf).finds().says("references.octavia", checkup.OK, "provider ovn")
		r.run(r.conf + "lb-provider=amphora").finds(`references.octavia failed … no enabled provider "amphora"`)
		r.run(r.conf + "create-monitor=true\nmonitor-max-retries=20").finds(
			"references.octavia failed … cloud.conf:13: monitor-max-retries = 20 … from 1 to 10")
		r.run(r.conf + "monitor-max-retries-down=0").finds("references.octavia warning … monitor-max-retries-down is 0")
	})
	inBubble(t, "a failed read is not an empty list", sim.Options{}, func(r *rig) {
		r.SetHook(simtest.Always(simtest.Match(sim.Neutron, "", "subnets"), sim.Fault{Status: 500}))
		r.run(r.conf).finds(
			"references.subnets failed … could not be checked … 500", "references.floating-ips failed … could not be checked")
	})
}

func TestAQuotaWarnsWhenLowAndFailsWhenUsedUp(t *testing.T) {
	quotas := sim.Options{
		Quotas: sim.Quotas{FloatingIPs: 20, LoadBalancers: 5},
		Cinder: sim.CinderOptions{Quotas: map[string]int{"volumes": 1, "volumes_fast": 0}},
	}
	noOctavia := sim.Options{Quotas: sim.Quotas{FloatingIPs: 1}, Catalog: sim.Without(sim.Octavia)}
	inBubble(t, "no Octavia, so no floating IP is needed", noOctavia, func(r *rig) {
		r.AddFloatingIP(sim.FloatingIPSpec{})
		global, _, _ := strings.Cut(r.conf, "[LoadBalancer]")
		r.run(global).finds("catalog.load-balancer warning", "quota.network warning … used up")
	})
	withoutDetails := quotas
	withoutDetails.Extensions = slices.DeleteFunc(sim.DefaultExtensions(),
		func(alias string) bool { return alias == "quota_details" })
	for name, options := range map[string]sim.Options{"usual": quotas, "without details": withoutDetails} {
		inBubble(t, name, options, func(r *rig) {
			for range 18 {
				r.AddFloatingIP(sim.FloatingIPSpec{})
			}
			r.run(r.conf).finds().says("quota.network", checkup.OK, "2 of 20 floating IPs").
				says("quota.load-balancer", checkup.OK, "5 of 5 load balancers")
			r.AddFloatingIP(sim.FloatingIPSpec{})
			r.run(r.conf).finds("quota.network warning … only 1 of 20 floating IPs")
			r.AddFloatingIP(sim.FloatingIPSpec{})
			r.AddVolume(sim.Volume{})
			r.run(r.conf).finds("quota.network failed … used up (20 of 20)", "quota.block-storage failed … volumes is used up")
			r.run(r.conf+"internal-lb=true").finds("quota.network warning", "quota.block-storage failed")
		})
	}
}
