package sim

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

// KeyPair is a public SSH key. It belongs to a user, not to a project.
type KeyPair struct{ Name, UserID, PublicKey, Fingerprint string }

func (k *KeyPair) key() string { return k.UserID + "/" + k.Name }

// KeyPairs returns the key pairs of all users, oldest first.
func (c *Cloud) KeyPairs() []KeyPair {
	defer c.lock()()
	return c.nova.keyPairs.snapshot()
}

func (c *Cloud) keyPairsOf(userID string) []*KeyPair {
	return c.nova.keyPairs.where(func(k *KeyPair) bool { return k.UserID == userID })
}

func (c *Cloud) keyPairNamed(r *call, name string) *KeyPair {
	return first(c.keyPairsOf(r.token.userID), func(k *KeyPair) bool { return strings.EqualFold(k.Name, name) })
}

func (c *Cloud) keyPairRoutes(s *service) {
	onKey := func(h func(*call, *KeyPair) reply) handler {
		return func(r *call) (reply, error) {
			key := c.keyPairNamed(r, r.PathValue("name"))
			if key == nil {
				return reply{}, refuse(http.StatusNotFound, "Keypair %s not found for user %s", r.PathValue("name"), r.token.userID)
			}
			return h(r, key), nil
		}
	}

	s.handle("GET /v2.1/os-keypairs", c.listKeyPairs)
	s.handle("POST /v2.1/os-keypairs", c.importKeyPair)
	s.handle("GET /v2.1/os-keypairs/{name}", onKey(func(r *call, key *KeyPair) reply {
		return reply{status: http.StatusOK, body: showKeyPair(r, key, true)}
	}))
	s.handle("DELETE /v2.1/os-keypairs/{name}", onKey(func(r *call, key *KeyPair) reply {
		c.nova.keyPairs.remove(key.key())
		if r.minor < 2 {
			return reply{status: http.StatusAccepted}
		}
		return reply{status: http.StatusNoContent}
	}))
}

func showKeyPair(r *call, key *KeyPair, withUser bool) object {
	shown := object{"name": key.Name, "public_key": key.PublicKey, "fingerprint": key.Fingerprint}
	if withUser {
		shown["user_id"] = key.UserID
	}
	if r.minor >= 2 {
		shown["type"] = "ssh"
	}
	return object{"keypair": shown}
}

func (c *Cloud) listKeyPairs(r *call) (reply, error) {
	rows := c.keyPairsOf(r.token.userID)
	slices.SortFunc(rows, func(a, b *KeyPair) int { return strings.Compare(a.Name, b.Name) })
	show := func(key *KeyPair) object { return showKeyPair(r, key, false) }
	if r.minor < 35 { // no paging yet
		return okay(object{"keypairs": append([]object{}, each(rows, show)...)})
	}
	return listing[KeyPair]{
		plural: "keypairs", show: show, badMarker: novaBadMarker,
		id:     func(key *KeyPair) string { return key.Name },
		filter: func(string, []string) (func(*KeyPair) bool, error) { return everything, nil },
	}.serve(c, r, rows)
}

var keyPairName, keyPairNameSince92 = regexp.MustCompile(`^[\w -]*$`), regexp.MustCompile(`^[\w @.-]*$`)

// importKeyPair needs a public key at any microversion. Before 2.92 Nova would make one.
func (c *Cloud) importKeyPair(r *call) (reply, error) {
	var request struct {
		Name      string `json:"name"`
		PublicKey string `json:"public_key"`
	}
	schema := novaSchema{
		name:     "keypair",
		required: []string{"name", "public_key"},
		since:    map[string]int{"name": 0, "public_key": 0, "type": 2},
	}
	if err := schema.readBody(r, &request); err != nil {
		return reply{}, err
	}
	if err := checkLength("name", request.Name, 1, 255); err != nil {
		return reply{}, err
	}

	validName := keyPairName
	if r.minor >= 92 {
		validName = keyPairNameSince92
	}

	public, _, _, _, err := ssh.ParseAuthorizedKey([]byte(request.PublicKey)) //nolint:dogsled // only the key matters
	switch {
	case !validName.MatchString(request.Name):
		return reply{}, refuse(http.StatusBadRequest,
			"An invalid 'name' value was provided. The name must be: Only expected characters")
	case exceeds(len(c.keyPairsOf(r.token.userID))+1, c.opts.Quotas.KeyPairs):
		return reply{}, refuse(http.StatusForbidden, "Quota exceeded, too many key pairs.")
	case err != nil:
		return reply{}, refuse(http.StatusBadRequest, "Keypair data is invalid: failed to generate fingerprint")
	case c.keyPairNamed(r, request.Name) != nil:
		return reply{}, refuse(http.StatusConflict, "Key pair '%s' already exists.", request.Name)
	}

	key := &KeyPair{
		Name:        request.Name,
		UserID:      r.token.userID,
		PublicKey:   request.PublicKey,
		Fingerprint: ssh.FingerprintLegacyMD5(public),
	}

	c.nova.keyPairs.add(key.key(), key)
	if r.minor < 2 {
		return okay(showKeyPair(r, key, true))
	}
	return reply{status: http.StatusCreated, body: showKeyPair(r, key, true)}, nil
}
