package sim

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	kindSecrets = "secrets"
	// maxSecretBytes is Barbican's default. It counts the payload as sent, so in base64.
	maxSecretBytes = 20000
)

// Secrets returns the secrets of all projects, oldest first, without the containers.
func (c *Cloud) Secrets() []Secret {
	defer c.lock()()
	secrets := c.secrets.where(func(s *Secret) bool { return s.kind == kindSecrets })
	return each(secrets, func(s *Secret) Secret { return *deepCopy(s) })
}

func badSecret(cause string) error {
	return refuse(http.StatusBadRequest, "Provided object does not match schema 'Secret': %s", cause)
}

func (c *Cloud) createSecret(r *call) (reply, error) {
	var request struct {
		Name        string `json:"name"`
		Payload     string `json:"payload"`
		ContentType string `json:"payload_content_type"`
		Encoding    string `json:"payload_content_encoding"`
	}
	if json.Unmarshal(r.body, &request) != nil {
		return reply{}, refuse(http.StatusBadRequest, "Malformed JSON")
	}

	payload := []byte(request.Payload)
	switch binary := request.ContentType == "application/octet-stream"; {
	case utf8.RuneCountInString(request.Name) > 255:
		return reply{}, badSecret("'" + request.Name + "' is too long. Invalid property: 'name'")
	case request.Payload == "":
		return reply{}, badSecret("If 'payload' specified, must be non empty. Invalid property: 'payload'")
	case len(payload) > maxSecretBytes:
		return reply{}, refuse(http.StatusRequestEntityTooLarge, "Provided information too large to process")
	case request.ContentType == "":
		return reply{}, badSecret("If 'payload' is supplied, 'payload_content_type' must also be supplied.")
	case binary && request.Encoding != "base64":
		return reply{}, badSecret("payload_content_encoding is not one of ['base64']")
	case binary:
		var err error
		if payload, err = base64.StdEncoding.DecodeString(request.Payload); err != nil {
			return reply{}, badSecret("Invalid payload for payload_content_encoding.")
		}
	}

	own := c.secrets.where(func(s *Secret) bool { return s.kind == kindSecrets && s.ProjectID == r.project() })
	if quota := c.opts.Quotas.Secrets; exceeds(len(own)+1, quota) {
		return reply{}, refuse(http.StatusForbidden,
			"Quota reached for project %s. Only %d secrets are allowed.", r.project(), quota)
	}
	secret := &Secret{
		ID: c.newID(), Name: request.Name, ProjectID: r.project(), Payload: payload,
		kind: kindSecrets, created: c.timestamp(),
	}
	c.secrets.add(secret.ID, secret)
	return reply{status: http.StatusCreated, body: object{"secret_ref": secret.refAt(r)}}, nil
}

// removeSecret does not ask whether a listener has the secret, and neither does Barbican.
func (c *Cloud) removeSecret(r *call) (reply, error) {
	secret, err := c.findSecret(r, kindSecrets, "Secret", "deletion")
	if err != nil {
		return reply{}, err
	}
	c.secrets.remove(secret.ID)
	return noContent()
}

// listSecrets pages by offset. Its link to the next page drops the filter.
func (c *Cloud) listSecrets(r *call) (reply, error) {
	const defaultLimit, maxLimit = 10, 100
	query := r.URL.Query()
	limit, err := strconv.Atoi(query.Get("limit"))
	if err != nil {
		limit = defaultLimit
	}
	limit = min(max(limit, 1), maxLimit, c.opts.PageSize)
	offset, _ := strconv.Atoi(query.Get("offset")) // anything else is 0
	offset = max(offset, 0)

	name := likePattern("%")
	if query.Get("name") != "" && !c.opts.IgnoreFilters {
		name = likePattern(query.Get("name"))
	}
	found := c.secrets.where(func(s *Secret) bool {
		return s.kind == kindSecrets && s.ProjectID == r.project() && name.MatchString(s.Name) && !r.fault.omits(s.ID)
	})

	page := found[min(offset, len(found)):]
	page = page[:min(limit, len(page))]
	shown := each(page, func(s *Secret) object { return s.show(r) })
	body := object{"secrets": append([]object{}, shown...), "total": len(found)}
	if offset+limit < len(found) {
		body["next"] = fmt.Sprintf("%s/v1/secrets?limit=%d&offset=%d", r.self, limit, offset+limit)
	}
	return okay(body)
}

// likePattern translates SQL's LIKE: % is any text, _ is any character, a backslash escapes, and case is ignored.
func likePattern(like string) *regexp.Regexp {
	var pattern strings.Builder
	escaped := false
	for _, char := range like {
		switch {
		case escaped || !strings.ContainsRune(`\%_`, char):
			pattern.WriteString(regexp.QuoteMeta(string(char)))
		case char == '%':
			pattern.WriteString(".*")
		case char == '_':
			pattern.WriteString(".")
		}
		escaped = !escaped && char == '\\'
	}
	return regexp.MustCompile("(?is)^" + pattern.String() + "$")
}
