package state

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"filippo.io/age"
	"filippo.io/age/armor"

	"cleat/internal/cluster/pki"
)

// PassphraseVariable is the environment variable that holds the passphrase of the secrets.
const PassphraseVariable = "CLEAT_STATE_PASSPHRASE" //nolint:gosec // its name

// Secrets are the cluster's keys. They never change, and hold no cloud credential.
type Secrets struct {
	Version int         `json:"version"`
	PKI     *pki.Bundle `json:"pki"`
	// Seed gives each server its own token and key, so that none has to be stored.
	Seed string `json:"seed"`
}

// Format keeps the seed out of logs and errors.
func (Secrets) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, "(secrets)") }

func (s *Secrets) derive(purpose, machine string) []byte {
	mac := hmac.New(sha256.New, []byte(s.Seed))
	mac.Write([]byte(purpose + "/" + machine))
	return mac.Sum(nil)
}

// Key seals one machine's user-data.
func (s *Secrets) Key(machine string) string { return hex.EncodeToString(s.derive("key", machine)) }

// Token is one machine's bootstrap token.
func (s *Secrets) Token(machine string) string {
	const alphabet = "abcdefghijklmnopqrstuvwxyz012345"
	text := s.derive("token", machine)
	for i, b := range text {
		text[i] = alphabet[int(b)%len(alphabet)]
	}
	return string(text[:6]) + "." + string(text[6:22])
}

// newSecrets returns the stored form: JSON, inside an age file if there is a passphrase.
func newSecrets(passphrase string) ([]byte, error) {
	bundle, err := pki.New()
	if err != nil {
		return nil, err
	}
	plain, err := encode(Secrets{Version: formatVersion, PKI: bundle, Seed: rand.Text() + rand.Text()})
	if err != nil || passphrase == "" {
		return plain, err
	}
	recipient, err := age.NewScryptRecipient(passphrase)
	if err != nil {
		return nil, err
	}
	var sealed bytes.Buffer
	text := armor.NewWriter(&sealed)
	writer, err := age.Encrypt(text, recipient)
	if err != nil {
		return nil, err
	}
	_, err = writer.Write(plain)
	err = errors.Join(err, writer.Close(), text.Close())
	return sealed.Bytes(), err
}

func parseSecrets(stored []byte, passphrase string) (*Secrets, error) {
	if strings.HasPrefix(string(stored), armor.Header) {
		identity, err := age.NewScryptIdentity(passphrase)
		if err != nil {
			return nil, errors.New("it is encrypted: set " + PassphraseVariable)
		}
		reader, err := age.Decrypt(armor.NewReader(bytes.NewReader(stored)), identity)
		if errors.As(err, new(*age.NoIdentityMatchError)) {
			return nil, errors.New("the passphrase does not open it: correct " + PassphraseVariable)
		}
		if err == nil {
			stored, err = io.ReadAll(reader)
		}
		if err != nil {
			return nil, errDamaged
		}
	}
	var secrets Secrets
	if err := decode(stored, &secrets); err != nil {
		return nil, err
	}
	if secrets.PKI == nil || secrets.Seed == "" {
		return nil, errDamaged
	}
	return &secrets, nil
}

var errDamaged = errors.New("it is damaged: restore it from a backup")

func encode(value any) ([]byte, error) {
	text, err := json.MarshalIndent(value, "", "  ")
	return append(text, '\n'), err
}

// decode keeps the parser's words out of its error, since they may quote a key.
func decode(stored []byte, into any) error {
	var header struct {
		Version int `json:"version"`
	}
	if json.Unmarshal(stored, &header) != nil || header.Version < 1 {
		return errDamaged
	}
	if header.Version > formatVersion {
		return fmt.Errorf("it has format version %d, but this cleat reads up to %d: use a newer cleat", header.Version, formatVersion)
	}
	if json.Unmarshal(stored, into) != nil {
		return errDamaged
	}
	return nil
}
