package openstack

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"cleat/internal/config"
)

// CredentialExpiry returns when the password, application credential or token in use stops working, or zero for never.
// Keystone does not show that for a trust.
func (c *Client) CredentialExpiry(ctx context.Context) (time.Time, error) {
	s := c.current.Load()
	if s.global.Method() == config.MethodToken {
		return s.ExpiresAt, nil // a token that was traded for another ends with it
	}
	tokens := resource[struct {
		User struct {
			PasswordExpiresAt CinderTime `json:"password_expires_at"`
		} `json:"user"`
		Credential named `json:"application_credential"`
	}]{service: Identity, path: []string{"auth", "tokens"}, key: "token", noun: "the token's record", metric: "token"}
	req := tokens.request(http.MethodGet, "get")
	req.query, req.header = url.Values{"nocatalog": {""}}, http.Header{"X-Subject-Token": {s.token.Reveal()}}
	token, err := tokens.one(ctx, c, req)
	if err != nil || token.Credential.ID == "" {
		return token.User.PasswordExpiresAt.Time, err
	}
	credential, err := resource[struct {
		ExpiresAt CinderTime `json:"expires_at"`
	}]{
		service: Identity, path: []string{"users", s.UserID, "application_credentials"},
		key: "application_credential", noun: "application credential", metric: "application_credential",
	}.get(ctx, c, token.Credential.ID)
	return credential.ExpiresAt.Time, err
}
