package sim

import (
	"net/http"
	"path"
	"strconv"
	"time"
)

// Secret is a Barbican secret or container. Nothing is stored in it, and Octavia takes it for a
// valid certificate.
type Secret struct {
	ID, Name, ProjectID string

	kind    string // "secrets" or "containers"
	created time.Time
}

// Ref is the secret's or container's reference in a cloud served at baseURL.
func (s Secret) Ref(baseURL string) string {
	return baseURL + "/" + string(Barbican) + "/v1/" + s.kind + "/" + s.ID
}

// AddSecret adds a secret, by default to the seeded project, and returns it with its ID.
func (c *Cloud) AddSecret(secret Secret) Secret { return c.storeSecret(secret, "secrets") }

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
	s.handle("GET /v1/secrets/{id}", c.getSecret("secrets", "Secret", func(ref string) object {
		return object{
			"secret_ref":    ref,
			"secret_type":   "opaque",
			"content_types": object{"default": "application/octet-stream"},
		}
	}))

	s.handle("GET /v1/containers/{id}", c.getSecret("containers", "Container", func(ref string) object {
		return object{"container_ref": ref, "type": "certificate", "secret_refs": []object{}, "consumers": []object{}}
	}))
	return s
}

func (c *Cloud) getSecret(kind, noun string, show func(ref string) object) handler {
	return func(r *call) (reply, error) {
		secret := c.secrets.get(r.PathValue("id"))
		switch {
		case secret == nil || secret.kind != kind:
			return reply{}, refuse(http.StatusNotFound, "%s not found.", noun)
		case !r.owns(secret.ProjectID):
			return reply{}, refuse(http.StatusForbidden,
				"%s retrieval attempt not allowed - please review your user/project privileges", noun)
		}

		created := secret.created.Format("2006-01-02T15:04:05")
		shown := show(r.self + r.URL.Path)
		shown["name"], shown["status"] = secret.Name, statusActive
		shown["created"], shown["updated"] = created, created
		return okay(shown)
	}
}

func (c *Cloud) canReadCertificate(r *call, ref string) bool {
	secret := c.secrets.get(path.Base(ref))
	return secret != nil && r.owns(secret.ProjectID)
}

func (c *Cloud) listSecrets(r *call) (reply, error) {
	const defaultLimit = 10
	own := c.secrets.where(func(s *Secret) bool { return s.kind == "secrets" && s.ProjectID == r.project() })
	limit, err := strconv.Atoi(r.URL.Query().Get("limit"))
	if err != nil {
		limit = defaultLimit
	}
	page := []object{}
	for _, s := range own[:min(len(own), max(limit, 1))] {
		page = append(page, object{"name": s.Name, "status": statusActive, "secret_ref": r.self + "/v1/secrets/" + s.ID})
	}
	return okay(object{"secrets": page, "total": len(own)})
}
