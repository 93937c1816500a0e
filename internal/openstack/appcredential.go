package openstack

import (
	"context"
	"net/url"

	"cleat/internal/config"
)

// AppCredential is an application credential. Only the answer to its creation has the secret.
type AppCredential struct {
	ID     string        `json:"id"`
	Name   string        `json:"name"`
	Secret config.Secret `json:"secret"`
}

func appCredentials[T any](userID string) resource[T] {
	return resource[T]{
		service: Keystone, path: []string{"users", userID, "application_credentials"},
		key: "application_credential", noun: "application credential", metric: "application_credential",
	}
}

// AllAppCredentials is the Collection of the user's own.
func (c *Client) AllAppCredentials() Collection {
	return Collection{appCredentials[struct{}](c.Login().UserID)}
}

// AppCredentialsNamed returns the user's application credentials of exactly that name.
func (c *Client) AppCredentialsNamed(ctx context.Context, name string) ([]AppCredential, error) {
	return appCredentials[AppCredential](c.Login().UserID).list(ctx, c, url.Values{"name": {name}}, func(a AppCredential) bool { return a.Name == name })
}

// CreateAppCredential makes a restricted credential for the project, with these of the user's roles.
func (c *Client) CreateAppCredential(ctx context.Context, name, description string, roles []string) (AppCredential, error) {
	var named []envelope
	for _, role := range roles {
		named = append(named, envelope{"name", role})
	}
	return appCredentials[AppCredential](c.Login().UserID).create(ctx, c, struct {
		Name        string     `json:"name"`
		Description string     `json:"description"`
		Roles       []envelope `json:"roles,omitempty"`
	}{name, description, named})
}

// MayCreateCredentials is false for a login by trust or by a restricted application credential, which Keystone
// lets neither create nor delete another.
func (c *Client) MayCreateCredentials() bool {
	s := c.current.Load()
	return s.global.TrustID == "" && !s.proof.restricted
}
