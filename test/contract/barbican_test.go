package contract

import (
	"path"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/keymanager/v1/containers"
	"github.com/gophercloud/gophercloud/v2/openstack/keymanager/v1/secrets"

	"cleat/internal/sim"
)

// storeSecrets returns the IDs of a new secret and a new container. The simulator has no API for this.
func (c *cloud) storeSecrets(barbican api, name string) (secretID, containerID string) {
	c.t.Helper()
	if c.sim != nil {
		return c.sim.AddSecret(sim.Secret{Name: name}).ID, c.sim.AddContainer(sim.Secret{Name: name}).ID
	}
	ref := barbican.post("secrets", `{"name": %q, "payload": "x", "payload_content_type": "text/plain"}`, name).
		text("secret_ref")
	barbican.deleteLater("secrets/" + path.Base(ref))
	const certificate = `{"name": %q, "type": "certificate", "secret_refs": [{"name": "certificate", "secret_ref": %q}]}`
	containerID = path.Base(barbican.post("containers", certificate, name, ref).text("container_ref"))
	barbican.deleteLater("containers/" + containerID)
	return path.Base(ref), containerID
}

func TestSecretsAndContainers(t *testing.T) {
	c := connect(t)
	barbican, name := c.open(openstack.NewKeyManagerV1), uniqueName()
	secretID, containerID := c.storeSecrets(barbican, name)
	secret := must(secrets.Get(t.Context(), barbican.ServiceClient, secretID).Extract())(t)
	same(t, "secret", []string{secret.Name, secret.Status, path.Base(secret.SecretRef)},
		[]string{name, "ACTIVE", secretID})
	container := must(containers.Get(t.Context(), barbican.ServiceClient, containerID).Extract())(t)
	same(t, "container", []string{container.Name, container.Type, path.Base(container.ContainerRef)},
		[]string{name, "certificate", containerID})

	barbican.get("secrets/"+unknownID).
		is(404).has("", `{"code": 404, "title": "Not Found", "description": "Secret not found."}`)
	barbican.get("containers/"+secretID).is(404, "ontainer not found")
	c.other().open(openstack.NewKeyManagerV1).get("secrets/" + secretID).is(403)
}
