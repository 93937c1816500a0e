package state

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"filippo.io/age/armor"

	"cleat/internal/cluster/pki"
	"cleat/internal/fault"
)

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

// EncryptionKey is that with which the API servers encrypt Secrets. Stored data depends on how it is derived.
func (s *Secrets) EncryptionKey() []byte { return s.derive("encryption", "v1") }

// BackupKey is the private key of the backups, which no server gets. Stored data depends on how it is derived.
func (s *Secrets) BackupKey() []byte { return s.derive("backup", "v1") }

// Token is one machine's bootstrap token.
func (s *Secrets) Token(machine string) string {
	const alphabet = "abcdefghijklmnopqrstuvwxyz012345"
	text := s.derive("token", machine)
	for i, b := range text {
		text[i] = alphabet[int(b)%len(alphabet)]
	}
	return string(text[:6]) + "." + string(text[6:22])
}

// newSecrets returns new keys as JSON.
func newSecrets() ([]byte, error) {
	bundle, err := pki.New()
	if err != nil {
		return nil, err
	}
	return encode(Secrets{Version: formatVersion, PKI: bundle, Seed: rand.Text() + rand.Text()})
}

// Secrets reads the cluster's keys.
func (c *Cluster) Secrets(context.Context) (*Secrets, error) {
	c.writing <- struct{}{}
	defer func() { <-c.writing }()
	return c.secrets()
}

func (c *Cluster) secrets() (*Secrets, error) {
	if !c.content.has(secretsFile) {
		return nil, fault.Errorf("%s is missing, and the cluster's keys cannot be made again", c.where(secretsFile)).
			WithFix(fixRestore)
	}

	// In a state that is not sealed, this one file may be encrypted by itself.
	if bytes.HasPrefix(c.content[secretsFile], []byte(armor.Header)) {
		text, err := decryptWithPassphrase(c.content[secretsFile], c.store.options.Passphrase)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", c.where(secretsFile), err)
		}
		c.content[secretsFile] = text
		c.secretsWereEncrypted = true
	}

	var secrets Secrets
	err := decode(c.content[secretsFile], &secrets)
	isIncomplete := secrets.PKI == nil || secrets.Seed == ""
	if err == nil && isIncomplete {
		err = errDamaged
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", c.where(secretsFile), err)
	}
	return &secrets, nil
}
