package contract

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
)

func (c *cloud) passwordLogin(password, scope string) answer {
	return c.keystone.post("auth/tokens", `{"auth": {"identity": {"methods": ["password"], "password": {"user":
		{"name": %q, "password": %q, "domain": {"name": "Default"}}}} %s}}`, c.auth.Username, password, scope)
}

func projectScope(name string) string {
	return fmt.Sprintf(`, "scope": {"project": {"name": %q, "domain": {"id": "default"}}}`, name)
}

// withToken returns a client that uses another token.
func (a api) withToken(token string) api {
	client := *a.ServiceClient
	client.ProviderClient = &gophercloud.ProviderClient{TokenID: token}
	return api{ServiceClient: &client, t: a.t}
}

func TestVersionDocuments(t *testing.T) {
	c := connect(t)
	c.keystone.root().withToken("").get("").is(300).has("versions.values.0.id", `"v3.14"`)
	c.keystone.withToken("").get("").is(200).has("version.status", `"stable"`)
	c.nova.root().withToken("").get("").
		is(200).has("versions.*.id", `["v2.0", "v2.1"]`).has("versions.1.version", "%q", byRelease("2.93", "2.100"))
	c.nova.get("").is(200).has("version.min_version", `"2.1"`)
	c.neutron.root().withToken("").get("").is(200).has("versions.*.id", `["v2.0"]`)
	newest := byRelease("26", "30")
	c.octavia.root().withToken("").get("").
		is(200).has("versions."+newest+".id", `"v2.%s"`, newest).has("versions."+newest+".status", `"CURRENT"`)
}

func TestErrorBodiesAndRequestIDs(t *testing.T) {
	c := connect(t)
	for _, reply := range []answer{
		c.nova.get("servers/"+unknownID).is(404).
			has("", `{"itemNotFound": {"code": 404, "message": "Instance %s could not be found."}}`, unknownID),
		c.neutron.get("ports/"+unknownID).is(404).
			has("", `{"NeutronError": {"type": "PortNotFound", "message": "Port %s could not be found.", "detail": ""}}`,
				unknownID),
		c.octavia.get("lbaas/loadbalancers/"+unknownID).is(404).
			has("", `{"faultcode": "Client", "faultstring": "Load Balancer %s not found.", "debuginfo": null}`, unknownID),
		c.passwordLogin("wrong", "").is(401).has("error.title", `"Unauthorized"`),
	} {
		if id := reply.header.Get("X-Openstack-Request-Id"); !strings.HasPrefix(id, "req-") {
			t.Errorf("%s: the request ID is %q", reply.request, id)
		}
	}
	c.nova.get("nonsense").is(404, "404 Not Found")
	c.neutron.get("nonsense").is(404).has("NeutronError.type", `"HTTPNotFound"`)
	c.octavia.get("nonsense").is(404).has("", `{"code": 404, "title": "Not Found", "description": ""}`)
	for path, service := range map[string]api{"servers": c.nova, "ports": c.neutron, "lbaas/pools": c.octavia} {
		service.withToken("stale").get(path).is(401).
			has("error", `{"code": 401, "title": "Unauthorized",
				"message": "The request you have made requires authentication."}`)
	}
}

func TestPasswordAndTokenLogins(t *testing.T) {
	c := connect(t)
	scoped := c.passwordLogin(c.auth.Password, projectScope("demo")).
		is(201, `"compute"`).has("token.project.name", `"demo"`)
	same(t, "endpoint", scoped.keys("token.catalog.0.endpoints.0"),
		[]string{"id", "interface", "region", "region_id", "url"})
	c.passwordLogin(c.auth.Password, projectScope("other")).is(401)
	c.passwordLogin(c.auth.Password, projectScope("nowhere")).is(401)
	c.passwordLogin(c.auth.Password, `, "scope": {"domain": {"id": "default"}}`).is(401)
	c.passwordLogin(c.auth.Password, `, "scope": {"project": {"name": "demo"}}`).
		is(400, "Expecting to find domain in project")
	c.passwordLogin(c.auth.Password, `, "scope": {"OS-TRUST:trust": {"id": "0123"}}`).is(401)

	unscoped := c.passwordLogin(c.auth.Password, "").is(201)
	same(t, "catalog of an unscoped token", unscoped.at("token.catalog"), any(absent{}))
	token := unscoped.header.Get("X-Subject-Token")
	c.keystone.withToken(token).get("auth/projects").is(200).has("projects.*.name", `["demo"]`)
	c.keystone.withToken(token).get("auth/catalog").is(403)
	servers := c.nova.withToken(token).get("servers/detail").is(byRelease(200, 403))
	if !onWire() {
		servers.has("servers", "[]")
	}
	c.nova.withToken(token).get("flavors/1").is(403)
	c.neutron.withToken(token).get("ports").is(200).has("ports", "[]")
	c.octavia.withToken(token).get("lbaas/loadbalancers").is(403)

	const byToken = `{"auth": {"identity": {"methods": ["token"], "token": {"id": %q}} %s}}`
	c.keystone.post("auth/tokens", byToken, token, projectScope("demo")).
		is(201).has("token.expires_at", "%q", unscoped.text("token.expires_at"))
	c.keystone.post("auth/tokens", byToken, "stale", projectScope("demo")).is(404)
}

func TestAnApplicationCredentialsRoleMayBeGivenByItsID(t *testing.T) {
	c := connect(t)
	login := c.passwordLogin(c.auth.Password, projectScope("demo"))
	list := "users/" + login.text("token.user.id") + "/application_credentials"
	created := c.keystone.post(list, `{"application_credential": {"name": %q, "roles": [{"id": %q}]}}`,
		uniqueName(), login.text("token.roles.0.id")).is(201)
	c.keystone.deleteLater(list + "/" + created.text("application_credential.id"))

	names, _ := created.at("application_credential.roles.*.name").([]any)
	same(t, "whether it has the role", slices.Contains(names, login.at("token.roles.0.name")), true)
}

func TestApplicationCredentials(t *testing.T) {
	c := connect(t)
	user, name := c.passwordLogin(c.auth.Password, "").text("token.user.id"), uniqueName()
	list := "users/" + user + "/application_credentials"
	opts := applicationcredentials.CreateOpts{Name: name}
	cred := must(applicationcredentials.Create(t.Context(), c.keystone.ServiceClient, user, opts).Extract())(t)
	c.keystone.deleteLater(list + "/" + cred.ID)
	c.keystone.post(list, `{"application_credential": {"name": %q}}`, name).
		is(409, "Duplicate entry found with name "+name)

	provider := must(openstack.AuthenticatedClient(t.Context(), gophercloud.AuthOptions{
		IdentityEndpoint: c.auth.IdentityEndpoint, ApplicationCredentialID: cred.ID, ApplicationCredentialSecret: cred.Secret,
	}))(t)
	c.nova.withToken(provider.Token()).get("flavors").is(200)
	c.keystone.withToken(provider.Token()).post(list, `{"application_credential": {"name": "%s-2"}}`, name).is(403)
	c.keystone.withToken(provider.Token()).delete(list+"/"+cred.ID).
		is(403, "not allowed for managing additional application credentials")
	listed := c.keystone.withToken(provider.Token()).get(list+"?name="+name).
		is(200).has("application_credentials.*.id", "[%q]", cred.ID)
	same(t, "the secret in a list", listed.at("application_credentials.0.secret"), any(absent{}))
	c.keystone.get(list+"?name="+name+"-2").has("application_credentials", "[]")
	c.other().keystone.get(list).is(403)

	const request = `{"auth": {"identity": {"methods": ["application_credential"],
		"application_credential": {%s, "secret": %q}} %s}}`
	byID, byName := fmt.Sprintf(`"id": %q`, cred.ID), fmt.Sprintf(`"name": %q, "user": {"id": %q}`, name, user)
	c.keystone.post("auth/tokens", request, byName, cred.Secret, "").
		is(201).has("token.application_credential.restricted", "true")
	c.keystone.post("auth/tokens", request, byID, "wrong", "").is(401)
	c.keystone.post("auth/tokens", request, byID, cred.Secret, projectScope("demo")).
		is(401, "Application credentials cannot request a scope.")

	c.keystone.delete(list + "/" + cred.ID).is(204)
	c.keystone.post("auth/tokens", request, byID, cred.Secret, "").
		is(404, "Could not find Application Credential: "+cred.ID)
	c.eventually("the token to be refused", func() bool {
		return c.nova.withToken(provider.Token()).get("flavors").status == 401
	})
}
