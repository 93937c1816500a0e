package openstack

import (
	"context"
	"net/url"
	"time"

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
	hasName := func(a AppCredential) bool { return a.Name == name }
	return appCredentials[AppCredential](c.Login().UserID).list(ctx, c, url.Values{"name": {name}}, hasName)
}

// CreateAppCredential makes a restricted credential for the project, with these of the user's roles.
func (c *Client) CreateAppCredential(
	ctx context.Context, name, description string, roles []string,
) (AppCredential, error) {
	var named []envelope
	for _, role := range roles {
		named = append(named, wrap("name", role))
	}
	return appCredentials[AppCredential](c.Login().UserID).create(ctx, c, struct {
		Name        string     `json:"name"`
		Description string     `json:"description"`
		Roles       []envelope `json:"roles,omitempty"`
	}{Name: name, Description: description, Roles: named})
}

// MayCreateCredentials is false for a login by trust or by a restricted application credential, which Keystone
// lets neither create nor delete another.
func (c *Client) MayCreateCredentials() bool {
	s := c.current.Load()
	return s.global.TrustID == "" && !s.secretInfo.restricted
}

// CredentialExpiry returns when the password, application credential or token in use stops working, or zero for never.
// Keystone does not show that for a trust.
func (c *Client) CredentialExpiry(ctx context.Context) (time.Time, error) {
	s := c.current.Load()
	if s.global.Method() == config.MethodToken {
		return s.ExpiresAt, nil // a token that was traded for another ends with it
	}
	if s.secretInfo.appCredentialID == "" {
		return s.secretInfo.passwordExpiresAt, nil
	}
	credential, err := appCredentials[struct {
		ExpiresAt Time `json:"expires_at"`
	}](s.UserID).get(ctx, c, s.secretInfo.appCredentialID)
	return credential.ExpiresAt.Time, err
}
