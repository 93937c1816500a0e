package openstack

import (
	"context"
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
	if s.proof.appCredentialID == "" {
		return s.proof.passwordExpiresAt, nil
	}
	credential, err := appCredentials[struct {
		ExpiresAt CinderTime `json:"expires_at"`
	}](s.UserID).get(ctx, c, s.proof.appCredentialID)
	return credential.ExpiresAt.Time, err
}
