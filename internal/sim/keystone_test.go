package sim_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/sim"
)

const (
	login      = "POST /identity/v3/auth/tokens"
	byPassword = `{"auth": {"identity": {"methods": ["password"], "password": {"user": {"id": %q, "password": %q}}},
		"scope": {%q: {"id": %q}}}}`
	anyRead = "GET /compute/v2.1/servers"
)

func TestTokensExpireAndAreRevoked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, sim.Options{TokenLife: time.Minute, TokenCache: 10 * time.Second})
		time.Sleep(time.Minute - time.Second)
		c.expect(200, "", anyRead, "")
		time.Sleep(time.Second)
		c.expect(401, "requires authentication", anyRead, "")

		c.token = c.Token()
		c.ExpireTokens()
		c.expect(401, "", anyRead, "")

		c.token = c.Token()
		c.SetPassword(c.Seed().UserID, "new")
		c.expect(200, "", anyRead, "")
		time.Sleep(10 * time.Second)
		c.expect(401, "", anyRead, "")
	})
}

func TestOnlyTheTrusteeLogsInWithATrust(t *testing.T) {
	c := newClient(t, sim.Options{})
	trustee, seed := c.AddUser(sim.User{Name: "trustee", Password: "p"}), c.Seed()
	trust := c.AddTrust(trustee.ID)
	c.expect(201, seed.ProjectID, login, byPassword, trustee.ID, "p", "OS-TRUST:trust", trust.ID)
	c.expect(401, "", login, byPassword, trustee.ID, "p", "project", seed.ProjectID)
	c.expect(403, "", login, byPassword, seed.UserID, seed.Password, "OS-TRUST:trust", trust.ID)
}

func TestOptionsReshapeTheCatalog(t *testing.T) {
	c := newClient(t, sim.Options{Region: "north", Catalog: sim.Without(sim.Octavia)})
	seed := c.Seed()
	answer := c.expect(201, `"region":"north"`, login, byPassword, seed.UserID, seed.Password, "project", seed.ProjectID)
	if strings.Contains(answer, "octavia") {
		t.Errorf("Octavia is in the catalog: %s", answer)
	}

	c.Configure(func(o *sim.Options) {
		o.AdvertisedURL = "http://inside.invalid"
		o.Catalog = func([]sim.CatalogEntry) []sim.CatalogEntry {
			return []sim.CatalogEntry{{Type: "compute", Endpoints: []sim.Endpoint{{URL: "/v2/$(project_id)s"}}}}
		}
	})

	c.expect(200, `"url":"/v2/`+seed.ProjectID, "GET /identity/v3/auth/catalog", "")
	c.expect(200, "", "GET /compute/v2/"+seed.ProjectID+"/servers", "")
	c.expect(404, "404 Not Found", "GET /compute/v2.1/"+seed.ProjectID, "")
	c.expect(200, "http://inside.invalid/network/v2.0/", "GET /network/", "")
	c.expect(404, "", "GET /network/v2.0/v2.0/ports", "")
}

func TestAnAddedCredentialLogsInUntilItIsDeleted(t *testing.T) {
	c := newClient(t, sim.Options{})
	cred := c.AddApplicationCredential(sim.ApplicationCredential{})
	const request = `{"auth": {"identity": {"methods": ["application_credential"],
		"application_credential": {"id": %q, "secret": %q}}}}`
	c.expect(201, c.Seed().ProjectID, login, request, cred.ID, cred.Secret)
	conf := c.CloudConfFor(sim.BaseURL, cred)
	if !strings.Contains(conf, "\napplication-credential-secret="+cred.Secret+"\n") {
		t.Errorf("the credential is not in\n%s", conf)
	}
	c.DeleteApplicationCredential(cred.ID)
	c.expect(404, "", login, request, cred.ID, cred.Secret)
}
