package sim

import (
	"net/http"
	"time"
)

// Secret is a Barbican secret or container.
type Secret struct {
	ID, Name, ProjectID string
	// Payload is decoded. Octavia takes a secret without one for a valid certificate.
	Payload []byte

	kind    string // "secrets" or "containers"
	created time.Time
}

// Ref is the secret's or container's reference in a cloud served at baseURL.
func (s Secret) Ref(baseURL string) string {
	return baseURL + "/" + string(Barbican) + "/v1/" + s.kind + "/" + s.ID
}

// AddSecret adds a secret, by default to the seeded project, and returns it with its ID.
func (c *Cloud) AddSecret(secret Secret) Secret { return c.storeSecret(secret, kindSecrets) }

// AddContainer is AddSecret for a certificate container.
func (c *Cloud) AddContainer(container Secret) Secret { return c.storeSecret(container, "containers") }

// DeleteSecret deletes a secret or container.
func (c *Cloud) DeleteSecret(id string) {
	defer c.lock()()
	c.secrets.remove(c.secrets.mustGet(id).ID)
}

func (c *Cloud) storeSecret(secret Secret, kind string) Secret {
	defer c.lock()()
	secret.ID = c.idOrNew(secret.ID)
	secret.ProjectID = c.memberToken(secret.ProjectID).projectID
	secret.kind, secret.created = kind, c.timestamp()
	return *c.secrets.add(secret.ID, &secret)
}

func (c *Cloud) barbicanService() *service {
	s := &service{name: Barbican, project: "barbican", errorBody: func(r *refusal) any {
		return object{"code": r.status, "title": http.StatusText(r.status), "description": r.message}
	}}
	s.open("GET /{$}", func(r *call) (reply, error) {
		version := object{"id": "v1", "status": "stable", "links": selfLink(r.self + "/v1/")}
		return reply{status: http.StatusMultipleChoices, body: object{"versions": object{"values": []object{version}}}}, nil
	})
	s.handle("GET /v1/secrets", c.listSecrets)
	s.handle("POST /v1/secrets", c.createSecret)
	s.handle("GET /v1/secrets/{id}", c.getSecret(kindSecrets, "Secret"))
	s.handle("DELETE /v1/secrets/{id}", c.removeSecret)
	s.handle("GET /v1/containers/{id}", c.getSecret("containers", "Container"))
	return s
}

// findSecret returns the secret or container in a request's path. The noun and the act are words of its refusals.
func (c *Cloud) findSecret(r *call, kind, noun, act string) (*Secret, error) {
	secret := c.secrets.get(r.PathValue("id"))
	switch {
	case secret == nil || secret.kind != kind:
		return nil, refuse(http.StatusNotFound, "%s not found.", noun)
	case !r.owns(secret.ProjectID):
		return nil, refuse(http.StatusForbidden,
			"%s %s attempt not allowed - please review your user/project privileges", noun, act)
	}
	return secret, nil
}

func (c *Cloud) getSecret(kind, noun string) handler {
	return func(r *call) (reply, error) {
		secret, err := c.findSecret(r, kind, noun, "retrieval")
		if err != nil {
			return reply{}, err
		}
		return okay(secret.show(r))
	}
}

func (s Secret) refAt(r *call) string { return r.self + "/v1/" + s.kind + "/" + s.ID }

func (s Secret) show(r *call) object {
	created := s.created.Format("2006-01-02T15:04:05")
	shown := object{"name": s.Name, "status": statusActive, "created": created, "updated": created}
	if s.kind == kindSecrets {
		shown["secret_ref"], shown["secret_type"] = s.refAt(r), "opaque"
		shown["content_types"] = object{"default": "application/octet-stream"}
		return shown
	}
	shown["container_ref"], shown["type"] = s.refAt(r), "certificate"
	shown["secret_refs"], shown["consumers"] = []object{}, []object{}
	return shown
}
