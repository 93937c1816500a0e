package openstack

import (
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"cleat/internal/config"
)

// secretsPerPage is the most that Barbican lists at once by default.
const secretsPerPage = 100

// Secret is the record of a secret in Barbican, without its payload.
type Secret struct {
	// Ref is the URL by which a listener names the secret.
	Ref       string `json:"secret_ref"`
	Name      string `json:"name"`
	CreatedAt Time   `json:"created"`
}

// ID returns the secret's own.
func (s Secret) ID() string { return SecretID(s.Ref) }

// SecretID returns the ID in a reference. The rest of that depends on the address by which Barbican was asked.
func SecretID(ref string) string { return path.Base(ref) }

// SecretsNamed returns the project's secrets whose names start with a prefix.
func (c *Client) SecretsNamed(ctx context.Context, prefix string) ([]Secret, error) {
	req := request{
		service: Barbican, method: http.MethodGet, path: []string{"secrets"}, action: "list secrets", metric: "secret_list",
	}

	var found []Secret
	offset, total := 0, 0
	for range maxPages {
		// Barbican takes the name as a pattern of SQL's LIKE, in which an underscore matches any character.
		req.query = url.Values{
			"name": {prefix + "%"}, "limit": {strconv.Itoa(secretsPerPage)}, "offset": {strconv.Itoa(offset)},
		}
		var page struct {
			Secrets []Secret `json:"secrets"`
			Total   int      `json:"total"`
		}
		if err := c.do(ctx, req, &page); err != nil {
			return nil, err
		}
		if page.Secrets == nil {
			return nil, unreadable(req, errors.New(`no "secrets" in it`))
		}

		// Pages go by offset, so a secret that was deleted meanwhile has made another slip onto a page that is past.
		if offset > 0 && page.Total < total {
			found, offset = nil, 0
			continue
		}
		total = page.Total

		found = append(found, page.Secrets...)
		offset += len(page.Secrets)
		if len(page.Secrets) == 0 || offset >= page.Total {
			return slices.DeleteFunc(found, func(s Secret) bool { return !strings.HasPrefix(s.Name, prefix) }), nil
		}
	}
	return nil, tooManyPages(req)
}

// CreateSecret stores bytes under a name, and returns the reference of the new secret.
func (c *Client) CreateSecret(ctx context.Context, name string, payload []byte) (string, error) {
	encoded := base64.StdEncoding.EncodeToString(payload)
	req := request{
		service: Barbican, method: http.MethodPost, path: []string{"secrets"},
		action: "create secret", metric: "secret_create",
		body: struct {
			Name     string `json:"name"`
			Type     string `json:"secret_type"`
			Payload  string `json:"payload"`
			Format   string `json:"payload_content_type"`
			Encoding string `json:"payload_content_encoding"`
		}{Name: name, Type: "opaque", Payload: encoded, Format: "application/octet-stream", Encoding: "base64"},
		secret: config.Secret(encoded),
	}

	var created Secret
	if err := c.do(ctx, req, &created); err != nil {
		return "", err
	}
	if created.Ref == "" {
		return "", unreadable(req, errors.New(`no "secret_ref" in it`))
	}
	return created.Ref, nil
}

// DeleteSecret deletes a secret, given its ID or its reference. One that is gone already counts as deleted.
func (c *Client) DeleteSecret(ctx context.Context, ref string) error {
	secrets := resource[Secret]{service: Barbican, path: []string{"secrets"}, noun: "secret", metric: "secret"}
	return secrets.remove(ctx, c, SecretID(ref))
}
