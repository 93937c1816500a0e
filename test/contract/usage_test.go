package contract

import (
	"net/http"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack"
)

func TestQuotaDetails(t *testing.T) {
	c := connect(t)
	path := "quotas/" + c.projectID() + "/details"
	details := c.neutron.get(path).is(200).has("quota.floatingip.limit", "-1")
	for _, name := range []string{
		"network", "subnet", "router", "floatingip", "port", "security_group", "security_group_rule",
	} {
		same(t, name, details.keys("quota."+name), []string{"limit", "reserved", "used"})
	}
	c.other().neutron.get(path).is(403)
}

func TestListOfSecrets(t *testing.T) {
	connect(t).other().open(openstack.NewKeyManagerV1).get("secrets?limit=1").is(200, `"secrets"`, `"total"`)
}

func TestExpiryOfApplicationCredentials(t *testing.T) {
	c := connect(t)
	list := "users/" + c.passwordLogin(c.auth.Password, "").text("token.user.id") + "/application_credentials"
	end := time.Now().UTC().Add(24 * time.Hour).Truncate(time.Second).Format("2006-01-02T15:04:05.000000")
	made := c.keystone.post(list, `{"application_credential": {"name": %q, "expires_at": %q}}`, uniqueName(), end).is(201)
	id := made.text("application_credential.id")
	c.keystone.deleteLater(list + "/" + id)

	token := c.keystone.post("auth/tokens", `{"auth": {"identity": {"methods": ["application_credential"],
		"application_credential": {"id": %q, "secret": %q}}}}`, id, made.text("application_credential.secret")).
		is(201).header.Get("X-Subject-Token")
	restricted := c.keystone.withToken(token)
	restricted.with("X-Subject-Token", token).get("auth/tokens?nocatalog=").
		is(200).has("token.application_credential.id", "%q", id)
	shown := restricted.get(list+"/"+id).is(200).has("application_credential.expires_at", "%q", end)
	same(t, "the secret", shown.at("application_credential.secret"), any(absent{}))
	c.other().keystone.get(list + "/" + id).is(http.StatusForbidden)
}
