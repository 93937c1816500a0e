package sim

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"strings"
	"time"
)

// ApplicationCredential logs one user in to one project.
type ApplicationCredential struct {
	ID           string `json:"id"`
	Name         string `json:"name"`
	Description  string `json:"description"`
	Secret       string `json:"secret"`
	UserID       string `json:"user_id"`
	ProjectID    string `json:"project_id"`
	Unrestricted bool   `json:"unrestricted"`
	// ExpiresAt is nil for never; see ExpiringAt.
	ExpiresAt *string `json:"expires_at"`
	// Roles are those of its tokens. None means all of the user's.
	Roles []Role `json:"roles,omitempty"`
}

// Role names a role of Keystone. A request may give its ID in place of its name, as the openstack client does.
type Role struct {
	ID   string `json:"id,omitempty"`
	Name string `json:"name"`
}

// AddApplicationCredential adds a credential. Fields left empty are made up, or are the seed's.
func (c *Cloud) AddApplicationCredential(cred ApplicationCredential) ApplicationCredential {
	defer c.lock()()
	cred.UserID, cred.ProjectID = cmp.Or(cred.UserID, c.seed.UserID), cmp.Or(cred.ProjectID, c.seed.ProjectID)
	madeUpName := c.newHexID()
	cred.Name = cmp.Or(cred.Name, madeUpName)
	return *must(c.storeCredential(cred))
}

// DeleteApplicationCredential deletes a credential and revokes its tokens.
func (c *Cloud) DeleteApplicationCredential(id string) {
	defer c.lock()()
	c.dropCredential(c.keystone.credentials.mustGet(id))
}

func (c *Cloud) storeCredential(cred ApplicationCredential) (*ApplicationCredential, error) {
	if c.credentialNamed(cred.UserID, cred.Name) != nil {
		return nil, refuse(http.StatusConflict,
			"Conflict occurred attempting to store application_credential - Duplicate entry found with name %s.", cred.Name)
	}
	madeUpID := c.newHexID()
	cred.ID, cred.Secret = cmp.Or(cred.ID, madeUpID), cmp.Or(cred.Secret, rand.Text())
	return c.keystone.credentials.add(cred.ID, &cred), nil
}

func (c *Cloud) dropCredential(cred *ApplicationCredential) {
	c.keystone.credentials.remove(cred.ID)
	c.revoke(func(t *token) bool { return t.credential == cred })
}

func (c *Cloud) credentialNamed(userID, name string) *ApplicationCredential {
	return c.keystone.credentials.first(func(a *ApplicationCredential) bool {
		return a.UserID == userID && a.Name == name
	})
}

func credentialNotFound(id string) error {
	return refuse(http.StatusNotFound, "Could not find Application Credential: %s.", id)
}

// ApplicationCredentials returns the credentials of all users with their secrets, oldest first.
func (c *Cloud) ApplicationCredentials() []ApplicationCredential {
	defer c.lock()()
	return c.keystone.credentials.snapshot()
}

func (a *ApplicationCredential) withoutSecret() object {
	return object{
		"id": a.ID, "name": a.Name, "description": orNull(a.Description), "user_id": a.UserID, "project_id": a.ProjectID,
		"unrestricted": a.Unrestricted, "expires_at": a.ExpiresAt,
	}
}

// listCredentials lists a user's credentials for all projects.
func (c *Cloud) listCredentials(r *call) (reply, error) {
	if err := mayReadCredentials(r); err != nil {
		return reply{}, err
	}
	query := r.URL.Query()
	rows := c.keystone.credentials.where(func(a *ApplicationCredential) bool {
		nameMatches := !query.Has("name") || c.opts.IgnoreFilters || strings.EqualFold(a.Name, query.Get("name"))
		return a.UserID == r.token.userID && nameMatches
	})
	return okay(object{
		"application_credentials": append([]object{}, each(rows, (*ApplicationCredential).withoutSecret)...),
		"links":                   keystoneListLinks(r),
	})
}

func (c *Cloud) showCredential(r *call) (reply, error) {
	if err := mayReadCredentials(r); err != nil {
		return reply{}, err
	}
	cred := c.keystone.credentials.get(r.PathValue("id"))
	if cred == nil || cred.UserID != r.token.userID {
		return reply{}, credentialNotFound(r.PathValue("id"))
	}
	return okay(object{"application_credential": cred.withoutSecret()})
}

func mayReadCredentials(r *call) error {
	if r.PathValue("user") != r.token.userID {
		return refuse(http.StatusForbidden, "You are not authorized to perform the requested action.")
	}
	return nil
}

func mayManageCredentials(r *call) error {
	switch err := mayReadCredentials(r); {
	case err != nil:
		return err
	case r.token.credential != nil && !r.token.credential.Unrestricted:
		return refuse(http.StatusForbidden, "You are not authorized to perform the requested action: "+
			"Using method 'application_credential' is not allowed for managing additional application credentials.")
	}
	return nil
}

func (c *Cloud) createCredential(r *call) (reply, error) {
	if err := mayManageCredentials(r); err != nil {
		return reply{}, err
	}
	wanted, ok := unwrap[ApplicationCredential](r, "application_credential")
	if !ok || wanted.Name == "" {
		return reply{}, refuse(http.StatusBadRequest, "Invalid input for field/attribute name. 'name' is a required property")
	}
	if r.project() == "" {
		return reply{}, missingInRequest("project", "the token's scope")
	}

	wanted.ID, wanted.UserID, wanted.ProjectID = "", r.token.userID, r.project()
	for i, role := range wanted.Roles {
		wanted.Roles[i].Name = cmp.Or(role.Name, strings.TrimPrefix(role.ID, roleIDPrefix))
	}
	cred, err := c.storeCredential(wanted)
	return reply{status: http.StatusCreated, body: object{"application_credential": cred}}, err
}

func (c *Cloud) deleteCredential(r *call) (reply, error) {
	if err := mayManageCredentials(r); err != nil {
		return reply{}, err
	}
	cred := c.keystone.credentials.get(r.PathValue("id"))
	if cred == nil || cred.UserID != r.token.userID {
		return reply{}, credentialNotFound(r.PathValue("id"))
	}
	c.dropCredential(cred)
	return noContent()
}

func (c *Cloud) authenticateCredential(n *reference) (*token, error) {
	cred := c.keystone.credentials.get(n.ID)
	if n.ID == "" {
		user, err := c.findUser(n.User)
		if err != nil {
			return nil, err
		}
		cred = c.credentialNamed(user.ID, n.Name)
		if cred == nil {
			return nil, unauthorized()
		}
	}

	switch {
	case cred == nil:
		return nil, credentialNotFound(n.ID)
	case cred.Secret != n.Secret, cred.expiredBy(c.now):
		return nil, unauthorized()
	}
	return &token{userID: cred.UserID, projectID: cred.ProjectID, method: "application_credential", credential: cred}, nil
}

// credentialTime is how Keystone writes an application credential's end: in UTC, without a zone.
const credentialTime = "2006-01-02T15:04:05.000000"

// ExpiringAt returns a value for ApplicationCredential.ExpiresAt.
func ExpiringAt(t time.Time) *string { return new(t.UTC().Format(credentialTime)) }

func (a *ApplicationCredential) expiredBy(now time.Time) bool {
	return a.ExpiresAt != nil && !now.Before(must(time.Parse("2006-01-02T15:04:05", *a.ExpiresAt)))
}
