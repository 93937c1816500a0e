//go:build e2e

package e2e

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/trusts"

	"cleat/internal/localkube/child"
)

func TestWorkContinuesAcrossTokenExpiry(t *testing.T) {
	t.Parallel()
	l, c := newLab(t), newCluster(t)
	s := l.bootServers("machine")[0]
	keystone := watchKeystone(t, startKeystone(t, "30"))
	startController(l, c, l.configWith("auth-url="+keystone.url, "user-id="+l.userID(),
		"password="+labEnv(t, "OS_PASSWORD"), "tenant-id="+l.projectID))
	first := keystone.issued()[0]
	if err := l.callNovaWith(t.Context(), first); err != nil {
		t.Fatalf("Nova refuses the controller's first token from the start: %v", err)
	}
	wantNodeOf(t, c.join("worker-1", s), s)

	l.awaitRefusal(first)
	service := c.expose(newService("web"))
	loadBalancer, ip := l.wantExposed(service, s)
	c.deleteService(service)
	l.wantGone(loadBalancer, ip)
	if issued := keystone.issued(); len(issued) < 2 {
		t.Errorf("auth-url issued %d tokens, so the renewal went elsewhere", len(issued))
	}
}

func TestWorkContinuesAcrossRotation(t *testing.T) {
	t.Parallel()
	l, c := newLab(t), newCluster(t)
	s := l.bootServers("machine")[0]
	keystone := watchKeystone(t, labEnv(t, "OS_AUTH_URL"))
	config := func(id, secret string) string { return l.credentialConfig(keystone.url, id, secret) }
	old, next := l.addCredential("old"), l.addCredential("next")
	ctl := startController(l, c, config(old.ID, old.Secret))
	oldToken := keystone.issued()[0]

	ctl.setConfig(config(next.ID, "mistyped"))
	ctl.awaitMetric("cleat_config_reload_successful", "0")
	wantNodeOf(t, c.join("worker-1", s), s) // with the old credential

	ctl.setConfig(config(next.ID, next.Secret))
	ctl.awaitMetric("cleat_credential_rotations_total", "1")
	if err := applicationcredentials.Delete(t.Context(), l.keystone, l.userID(), old.ID).ExtractErr(); err != nil {
		t.Fatal(err)
	}
	l.awaitRefusal(oldToken)
	l.wantExposed(c.expose(newService("web")), s)

	ctl.awaitMetric("cleat_config_reload_successful", "1")
	leaked := ctl.Logged(old.Secret) || ctl.Logged(next.Secret) || ctl.Logged(oldToken)
	if leaked || !ctl.Logged("Refused the changed cloud configuration") {
		t.Error("the log must report the bad replacement, and hold no secret")
	}
	l.wantNoRequestRefused()
}

// wantNoRequestRefused wants cleat to have made requests other than logins, and none of them to have got 401.
func (l *lab) wantNoRequestRefused() {
	l.t.Helper()
	requests := slices.DeleteFunc(l.requests(), func(line string) bool { return strings.Contains(line, "/auth/tokens") })
	refused := slices.ContainsFunc(requests, func(line string) bool { return strings.Fields(line)[3] == "401" })
	if len(requests) == 0 || refused {
		l.t.Errorf("want requests of which none was refused, got:\n%s", strings.Join(requests, "\n"))
	}
}

// The other tests of this file log in by password and by application credential.
func TestTrustAndTokenLogins(t *testing.T) {
	t.Parallel()
	l, c := newLab(t), newCluster(t)
	s := l.bootServers("machine")[0]
	authURL := "auth-url=" + labEnv(t, "OS_AUTH_URL")
	trustee, trust := l.addTrust("other", "other-secret")
	for name, config := range map[string]string{
		"trust": l.configWith(authURL, "user-id="+trustee, "password=other-secret", "trust-id="+trust),
		"token": l.configWith(authURL, "token="+l.provider.Token(), "tenant-id="+l.projectID),
	} {
		ctl := startController(l, c, config)
		wantNodeOf(t, c.join("by-"+name, s), s)
		ctl.stop()
	}
}

// configWith is the lab's cloud.conf with these lines, and the region, as its [Global].
func (l *lab) configWith(global ...string) string {
	_, rest, _ := strings.Cut(l.configText, "[LoadBalancer]")
	region := labEnv(l.t, "OS_REGION_NAME")
	return "[Global]\nregion=" + region + "\n" + strings.Join(global, "\n") + "\n[LoadBalancer]" + rest
}

// credentialConfig is the lab's cloud.conf with a login by application credential.
func (l *lab) credentialConfig(authURL, id, secret string) string {
	return l.configWith("auth-url="+authURL, "application-credential-id="+id, "application-credential-secret="+secret)
}

func (l *lab) userID() string { return userIDOf(l.t, l.provider) }

func userIDOf(t *testing.T, provider *gophercloud.ProviderClient) string {
	t.Helper()
	return must(provider.GetAuthResult().(tokens.CreateResult).ExtractUser())(t).ID
}

func (l *lab) addCredential(name string) *applicationcredentials.ApplicationCredential {
	l.t.Helper()
	options := applicationcredentials.CreateOpts{Name: name + "-" + l.name}
	cred := must(applicationcredentials.Create(l.t.Context(), l.keystone, l.userID(), options).Extract())(l.t)
	l.removeLater("application credential "+cred.Name, func(ctx context.Context) error {
		return applicationcredentials.Delete(ctx, l.keystone, l.userID(), cred.ID).ExtractErr()
	})
	return cred
}

// addTrust lets another of the lab's users act in this project.
func (l *lab) addTrust(username, password string) (trusteeID, trustID string) {
	t := l.t
	t.Helper()
	trusteeID = userIDOf(t, must(openstack.AuthenticatedClient(t.Context(), gophercloud.AuthOptions{
		IdentityEndpoint: labEnv(t, "OS_AUTH_URL"), Username: username, Password: password,
		DomainName: labEnv(t, "OS_USER_DOMAIN_NAME"), TenantName: username,
	}))(t))
	trustID = must(trusts.Create(t.Context(), l.keystone, trusts.CreateOpts{
		TrustorUserID: l.userID(), TrusteeUserID: trusteeID, ProjectID: l.projectID,
		Impersonation: true, Roles: []trusts.Role{{Name: "member"}},
	}).Extract())(t).ID
	l.removeLater("trust "+trustID, func(ctx context.Context) error {
		return trusts.Delete(ctx, l.keystone, trustID).ExtractErr()
	})
	return trusteeID, trustID
}

func (l *lab) callNovaWith(ctx context.Context, token string) error {
	return callWith(ctx, token, l.nova.ServiceURL("flavors"))
}

func callWith(ctx context.Context, token, url string) error {
	client := &gophercloud.ProviderClient{TokenID: token}
	_, err := client.Request(ctx, http.MethodGet, url, &gophercloud.RequestOpts{}) //nolint:bodyclose // Request closes it.
	return err
}

// awaitRefusal waits until every service that the controller calls answers 401 to a token.
func (l *lab) awaitRefusal(token string) {
	l.t.Helper()
	for _, url := range []string{
		l.nova.ServiceURL("flavors"), l.neutron.ServiceURL("routers"), l.octavia.ServiceURL("lbaas", "providers"),
	} {
		eventually(l.t, url+" to refuse the old token", func(ctx context.Context) error {
			if err := callWith(ctx, token, url); !gophercloud.ResponseCodeIs(err, http.StatusUnauthorized) {
				return errors.Join(errors.New("no 401"), err)
			}
			return nil
		})
	}
}

// startKeystone runs a second Keystone, whose tokens last for so many seconds, and returns its URL.
// It shares the keys and database of the lab's, so that all services accept them.
func startKeystone(t *testing.T, seconds string) string {
	t.Helper()
	port := must(child.FreePorts(1))(t)[0]
	cmd := exec.Command("../lab/openstack", "keystone", port, seconds)
	process := must(child.Start(cmd, filepath.Join(t.TempDir(), "keystone.log")))(t)
	t.Cleanup(process.Kill)
	address := "http://127.0.0.1:" + port + "/v3"
	eventually(t, "the second Keystone", func(ctx context.Context) error {
		if err := process.Err(); err != nil {
			t.Fatal(err)
		}
		return callWith(ctx, "", address)
	})
	return address
}

// watchedKeystone passes requests on to a Keystone, and notes the tokens that it issues.
type watchedKeystone struct {
	url    string
	mu     sync.Mutex
	tokens []string
}

func watchKeystone(t *testing.T, authURL string) *watchedKeystone {
	t.Helper()
	watched := &watchedKeystone{}
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(strings.TrimSuffix(authURL, "/v3")))(t))
	proxy.ModifyResponse = func(response *http.Response) error {
		watched.mu.Lock()
		defer watched.mu.Unlock()
		if token := response.Header.Get("X-Subject-Token"); token != "" {
			watched.tokens = append(watched.tokens, token)
		}
		return nil
	}
	server := httptest.NewServer(proxy)
	t.Cleanup(server.Close)
	watched.url = server.URL + "/v3"
	return watched
}

func (w *watchedKeystone) issued() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.tokens)
}
