//go:build e2e

package e2e

import (
	"context"
	"crypto/x509"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"

	"cleat/internal/localkube/child"
)

const absentID = "0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d"

// doctorCase is a cloud.conf with arguments, and every finding that they must give, as diagnosis.want takes them.
type doctorCase struct {
	config string
	want   [][]string
	args   []string
}

// finds returns a case with one finding, which starts with the first part and holds the others.
func finds(config string, parts ...string) doctorCase {
	return doctorCase{config: config, want: [][]string{parts}}
}

func runDoctorCases(t *testing.T, cases map[string]doctorCase, secrets ...string) {
	for name, a := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := diagnose(t, a.config, a.args...)
			d.want(t, a.want...)
			for _, secret := range append(secrets, labEnv(t, "OS_PASSWORD"), "gAAAAA") { // the start of every Fernet token
				if strings.Contains(d.output, secret) {
					t.Errorf("the output holds the secret %q", secret)
				}
			}
		})
	}
}

// edited is the lab's cloud.conf with the line of a key replaced, or removed if lines is empty.
func (l *lab) edited(key string, lines ...string) string {
	all := strings.Split(l.configText, "\n")
	i := slices.IndexFunc(all, func(line string) bool { return strings.HasPrefix(line, key+"=") })
	return strings.Join(slices.Replace(all, i, i+1, lines...), "\n")
}

func TestDoctorPassesAHealthyFileAndOnlyReads(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	config := l.configText + "default-tls-container-ref=" + l.storeCertificate() +
		"\n[Route]\nrouter-id=" + l.routerID + "\n[Networking]\ninternal-network-name=private\n"
	d := diagnose(t, config)
	d.want(t)
	for _, c := range d.Checks {
		if c.Status != "ok" {
			t.Errorf("%s is %s: %s", c.ID, c.Status, c.Summary)
		}
	}

	// The services' access logs hold the requests of every run of the doctor so far, also those of other tests.
	requests := l.accessLog(" cleat-doctor/")
	for _, line := range requests {
		fields := strings.Fields(line)
		isLogin := fields[1] == http.MethodPost && strings.HasSuffix(fields[2], "/auth/tokens")
		if fields[1] != http.MethodGet && !isLogin {
			t.Errorf("neither a read nor a login: %s", line)
		}
	}
	if len(requests) < 20 {
		t.Errorf("the access logs show only %d requests", len(requests))
	}
}

func TestDoctorOnTheConnection(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	at := func(url string, more ...string) string {
		return l.edited("auth-url", append([]string{"auth-url=" + url}, more...)...)
	}
	closed := "127.0.0.1:" + must(child.FreePorts(1))(t)[0]
	here, year := []net.IP{net.IPv4(127, 0, 0, 1)}, time.Now().AddDate(1, 0, 0)
	good, goodCA := keystoneWithTLS(t, x509.Certificate{IPAddresses: here, NotAfter: year})
	misnamed, misnamedCA := keystoneWithTLS(t, x509.Certificate{
		DNSNames: []string{"keystone.example.test"}, NotAfter: year,
	})
	expired, expiredCA := keystoneWithTLS(t, x509.Certificate{
		IPAddresses: here, NotAfter: time.Date(2020, 2, 3, 4, 5, 0, 0, time.UTC),
	})
	early := keystoneFront(t, time.Hour)
	early.Start()
	keystone := labEnv(t, "OS_AUTH_URL")
	cinder := must(openstack.NewBlockStorageV3(l.provider, gophercloud.EndpointOpts{}))(t)

	runDoctorCases(t, map[string]doctorCase{
		"healthy with TLS": {config: at(good, "ca-file="+goodCA)},
		// Go's resolver refuses this name by itself, so no query is sent.
		"unknown host": finds(at("https://keystone..invalid/v3"),
			"connection.reach failed", "cannot be resolved", "2: auth-url=", "correct [Global] auth-url"),
		"closed port": finds(at("http://"+closed+"/v3"),
			"connection.reach failed", "refuses the connection", "2: auth-url=", "correct [Global] auth-url"),
		"unknown CA": finds(at(good), "connection.tls failed", `unknown CA, "CN=Lab CA"`, "set [Global] ca-file"),
		"missing CA file": finds(at(good, "ca-file=/absent.pem"),
			"file.certificates failed", "no such file", "3: ca-file=/absent.pem", "readable file"),
		"another name": finds(at(misnamed, "ca-file="+misnamedCA),
			"connection.tls failed", "not for the name", "2: auth-url=", "[keystone.example.test]"),
		"expired": finds(at(expired, "ca-file="+expiredCA),
			"connection.tls failed", "expired on 2020-02-03", "renew"),
		"https to http": finds(at(strings.Replace(keystone, "http:", "https:", 1)),
			"connection.tls failed", "does not speak TLS", "needs http://"),
		"http to https": finds(at(strings.Replace(good, "https:", "http:", 1)),
			"connection.tls failed", "speaks only TLS", "with https://"),
		"Nova's URL": finds(at(l.nova.Endpoint),
			"connection.keystone failed", "another OpenStack service", "2: auth-url=", "set [Global] auth-url"),
		"Cinder's URL": finds(at(cinder.Endpoint),
			"connection.keystone failed", "another OpenStack service", "set [Global] auth-url to http://127.0.0.1:5000"),
		"a path too many": finds(at(strings.Replace(keystone, "/v3", "/identity/v3", 1)),
			"connection.keystone failed", "404", "set [Global] auth-url to "+keystone),
		"clock an hour off": finds(at(early.URL+"/v3"), "connection.clock warning", "behind the cloud's", "NTP"),
		"dead proxy": {
			config: at("https://keystone..invalid/v3"), args: []string{"HTTPS_PROXY=http://me:proxy-pass-1@" + closed},
			want: [][]string{{"connection.reach failed", "the proxy " + closed, "connection refused", "correct HTTPS_PROXY"}},
		},
	}, "proxy-pass-1")
}

func TestDoctorOnTheLogin(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	credential := func(id, secret string) string { return l.credentialConfig(labEnv(t, "OS_AUTH_URL"), id, secret) }
	// Deleting a credential revokes nothing but its own tokens.
	live, deleted := l.addCredential("live"), l.addCredential("deleted")
	if err := applicationcredentials.Delete(t.Context(), l.keystone, l.userID(), deleted.ID).ExtractErr(); err != nil {
		t.Fatal(err)
	}
	end := time.Now().UTC().Add(48 * time.Hour)
	options := applicationcredentials.CreateOpts{Name: l.name, ExpiresAt: &end}
	ending := must(applicationcredentials.Create(t.Context(), l.keystone, l.userID(), options).Extract())(t)
	l.removeLater("application credential "+ending.Name, func(ctx context.Context) error {
		return applicationcredentials.Delete(ctx, l.keystone, l.userID(), ending.ID).ExtractErr()
	})
	roleless := l.addProjectUser("roleless", "first#second-part")
	member := l.addProjectUser("member", "member-pass-1", "member")
	ownProject := l.projectID + " (demo, in domain default)"

	runDoctorCases(t, map[string]doctorCase{
		"healthy application credential": {config: credential(live.ID, live.Secret)},
		"password": finds(l.edited("password", "password=not-the-1"),
			"login.user failed", "refuses the password", "401", "4: password=********", "correct [Global] password"),
		"user's domain": finds(l.edited("domain-name", "domain-name=Other"),
			"login.user failed", `in domain "Other"`, "name or domain"),
		"another's project": finds(l.edited("tenant-id", "tenant-name=other"),
			"login.project failed", `no role in a project "other"`, "5: tenant-name=other", ownProject),
		"project's name as ID": finds(l.edited("tenant-id", "tenant-id=demo"),
			"login.project failed", "name, and not its ID", "set [Global] tenant-id to "+l.projectID),
		"project's domain": finds(l.edited("tenant-id", "tenant-name=demo", "tenant-domain-name=Other"),
			"login.project failed", `not in the domain "Other"`, "6: tenant-domain-name=Other", `tenant-domain-id to "default"`),
		"no project": {config: l.edited("tenant-id"), want: [][]string{
			{"file.settings warning", "no project is named"},
			{"login.project failed", "not scoped", ownProject},
		}},
		"no role": finds(roleless.config(t), "login.project failed", "no role in any project", "the role member"),
		"unknown trust": finds(l.edited("tenant-id", "trust-id="+strings.ReplaceAll(absentID, "-", "")),
			"login.project failed", "the trust is deleted", "5: trust-id="),
		"password cut by a comment": {config: strings.ReplaceAll(roleless.config(t), `"`, ""), want: [][]string{
			{"file.settings warning", "starts a comment", "4: password=", "double quotes"},
			{"login.user failed", "how the value is written"},
		}},
		"no role for Octavia": finds(member.config(t),
			"catalog.load-balancer failed", "403", "the role load-balancer_member"),
		"deleted credential": finds(credential(deleted.ID, deleted.Secret),
			"login.user failed", "it was deleted", "4: application-credential-id=", "create another"),
		"credential's secret": finds(credential(live.ID, deleted.Secret),
			"login.user failed", "its secret is wrong", "5: application-credential-secret=********"),
		"swapped credential": finds(credential(live.Secret, live.ID), "login.user failed", "is not an ID", "not swapped"),
		"ending credential": finds(credential(ending.ID, ending.Secret),
			"login.expiry warning", "expires on "+end.Format(time.DateOnly), "replace it"),
		"region's case": finds(l.edited("region", "region=regionone"),
			"catalog.region failed", "differs only in case", "7: region=regionone", "[RegionOne]"),
	}, live.Secret, deleted.Secret, ending.Secret, "not-the-1", "second-part", member.password)
}

func TestDoctorOnReferencesAndQuotas(t *testing.T) {
	t.Parallel()
	l, apart := newLab(t), newLab(t)
	apart.useOwnNetwork("10.77.0.0/24")
	full := l.addProjectUser("full", "full-pass-1", "member", "load-balancer_member", "creator")
	admin := l.administrator()
	for _, quota := range []struct {
		open func(*gophercloud.ProviderClient, gophercloud.EndpointOpts) (*gophercloud.ServiceClient, error)
		path string
		body any
	}{
		{openstack.NewNetworkV2, "quotas", map[string]any{"quota": map[string]int{"floatingip": 0}}},
		{openstack.NewLoadBalancerV2, "lbaas/quotas", map[string]any{"quota": map[string]int{"load_balancer": 0}}},
		{openstack.NewBlockStorageV3, "os-quota-sets", map[string]any{"quota_set": map[string]int{"gigabytes": 0}}},
	} {
		service := must(quota.open(admin, gophercloud.EndpointOpts{}))(t)
		url := service.ServiceURL(quota.path, full.projectID)
		accepted := &gophercloud.RequestOpts{OkCodes: []int{200, 202, 204}}
		must(service.Put(t.Context(), url, quota.body, nil, accepted))(t) //nolint:bodyclose // Put closes it.
		l.removeLater("the quota at "+url, func(ctx context.Context) error {
			options := &gophercloud.RequestOpts{OkCodes: accepted.OkCodes}
			_, err := service.Delete(ctx, url, options) //nolint:bodyclose // Delete closes it.
			return err
		})
	}

	certificate, public := l.storeCertificate(), l.publicNetworkID+" (public)"
	runDoctorCases(t, map[string]doctorCase{
		"unknown subnet": finds(l.edited("subnet-id", "subnet-id="+absentID),
			"references.subnets failed", "no subnet", "10: subnet-id="+absentID, l.subnetID+" (private-v4)"),
		"network as subnet": finds(l.edited("subnet-id", "subnet-id="+l.networkID),
			"references.subnets failed", `the network "private", and not a subnet`, l.subnetID),
		"not external": finds(l.edited("floating-network-id", "floating-network-id="+l.networkID),
			"references.floating-ips failed", "not an external network", "11: floating-network-id=", public),
		"name for an ID": finds(l.edited("floating-network-id", "floating-network-id=public"),
			"references.floating-ips failed", "to "+l.publicNetworkID+": it takes an ID"),
		"floating subnet": finds(l.configText+"floating-subnet-id="+l.subnetID,
			"references.floating-ips failed", "not an IPv4 subnet of the external network", "12: floating-subnet-id="),
		"no router": finds(apart.configText,
			"references.floating-ips failed", "no router joins subnet "+apart.subnetID, "openstack router add subnet"),
		"unknown router": finds(l.configText+"[Route]\nrouter-id="+absentID,
			"references.router failed", "no router", "13: router-id=", l.routerID+" (router)"),
		"network's name": finds(l.configText+"[Networking]\ninternal-network-name=privat",
			"references.networks failed", `no network named "privat"`, "internal-network-name to private"),
		"provider": finds(l.configText+"lb-provider=ovn",
			"references.octavia failed", `no enabled provider "ovn"`, "12: lb-provider=ovn", "amphora"),
		"flavor": finds(l.configText+"flavor-id="+absentID,
			"references.octavia failed", "no enabled flavor", "12: flavor-id="),
		"zone": finds(l.configText+"availability-zone=az1",
			"references.octavia failed", `no enabled availability zone "az1"`, "12: availability-zone=az1"),
		"certificate": finds(l.configText+"default-tls-container-ref=containers/"+absentID,
			"references.certificate failed", "404", "name a Barbican container", certificate),
		"quotas": {config: full.config(t), want: [][]string{
			{"quota.network failed", "floating IPs is used up", "larger quota"},
			{"quota.load-balancer failed", "load balancers is used up"},
			{"quota.block-storage failed", "gigabytes is used up"},
		}},
		"four at once": {
			config: l.edited("subnet-id", "subnet-id="+absentID, "monitor-delay=soon", "create-moniter=true", "lb-provider=f5"),
			want: [][]string{
				{"file.settings failed", "not a duration", "11: monitor-delay"},
				{"file.settings warning", "12: create-moniter", "did you mean create-monitor?"},
				{"references.subnets failed", "no subnet"},
				{"references.octavia failed", `provider "f5"`},
			},
		},
	}, full.password)
}
