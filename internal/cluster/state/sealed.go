package state

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/json"
	"errors"

	"cleat/internal/fault"
)

// This file is the stored format of a sealed file. A change to it needs a new version and a migration.
//
// A cluster has one random key, which the passphrase encrypts with age. Every file carries that same encrypted key,
// so a run pays for scrypt once, and no file depends on another to open. The content is under AES-256-GCM, with the
// header as additional data. The key names the cluster and the header names the file, so nothing can be moved.
const sealedVersion = 2

const keySize = 32

// sealedFile is the JSON of a sealed file. A cleat that reads only version 1 stops at its version.
type sealedFile struct {
	header
	// Key is an armored age file that holds a keyContent.
	Key  string `json:"key"`
	Data []byte `json:"data"`
}

// header is the part of a sealed file that is authenticated but not secret.
type header struct {
	Version int    `json:"version"`
	File    string `json:"file"`
	// SpecRevision counts the saved specs. It is in the spec's header and the record's, so that the record gives
	// away an older spec that is put back.
	SpecRevision int `json:"specRevision,omitempty"`
	// Pending is in the record's header while a plain state is being sealed. It has the SHA-256 of each file that
	// is still plain, and no other plain file is accepted beside a sealed one.
	Pending map[string]string `json:"pending,omitempty"`
}

// keyContent is what the passphrase encrypts.
type keyContent struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	Key  []byte `json:"key"`
}

// sealKey seals and opens the files of one cluster.
type sealKey struct {
	name, id  string
	encrypted string
	aead      cipher.AEAD
}

func newSealKey(name, id string, options Options) (*sealKey, error) {
	content := keyContent{Name: name, ID: id, Key: make([]byte, keySize)}
	_, _ = rand.Read(content.Key) // never fails

	text, err := encode(content)
	if err != nil {
		return nil, err
	}
	encrypted, err := encryptWithPassphrase(text, options)
	if err != nil {
		return nil, err
	}
	return content.sealKey(string(encrypted))
}

func openSealKey(encrypted, passphrase string) (*sealKey, error) {
	text, err := decryptWithPassphrase([]byte(encrypted), passphrase)
	if err != nil {
		return nil, err
	}

	var content keyContent
	if err := json.Unmarshal(text, &content); err != nil || len(content.Key) != keySize {
		return nil, errDamaged
	}
	return content.sealKey(encrypted)
}

func (k keyContent) sealKey(encrypted string) (*sealKey, error) {
	block, err := aes.NewCipher(k.Key)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		return nil, err
	}
	return &sealKey{name: k.Name, id: k.ID, encrypted: encrypted, aead: aead}, nil
}

func (k *sealKey) seal(h header, content []byte) ([]byte, error) {
	h.Version = sealedVersion
	additional, err := json.Marshal(h)
	if err != nil {
		return nil, err
	}
	return encode(sealedFile{header: h, Key: k.encrypted, Data: k.aead.Seal(nil, nil, content, additional)})
}

// ErrTampered is the cause for a state that is not as a holder of its passphrase left it.
var ErrTampered = errors.New("the state was tampered with or is damaged")

// open returns the content of what is stored under the name file.
func (k *sealKey) open(file string, sealed *sealedFile) ([]byte, error) {
	additional, err := json.Marshal(sealed.header)
	if err != nil {
		return nil, err
	}
	content, err := k.aead.Open(nil, nil, sealed.Data, additional)
	if err != nil {
		return nil, errTamperedWith("it has been changed since it was sealed")
	}
	if sealed.File != file {
		return nil, errTamperedWith("it is a copy of " + sealed.File)
	}
	return content, nil
}

func errTamperedWith(evidence string) error {
	return fault.Errorf("%s, so %w", evidence, ErrTampered).WithFix("restore the file from a backup, or remove it")
}

// parseSealed returns nil for a plain file. A plain spec has no version of this kind, even if it is written as JSON.
func parseSealed(stored []byte) (*sealedFile, error) {
	if !bytes.HasPrefix(stored, []byte("{")) {
		return nil, nil
	}
	version, _ := versionOf(stored) // whoever reads it as a plain file reports the damage
	if version < sealedVersion || version == securedVersion {
		return nil, nil
	}
	if version > sealedVersion {
		return nil, errNewerFormat(version)
	}

	var sealed sealedFile
	if err := json.Unmarshal(stored, &sealed); err != nil || sealed.Key == "" {
		return nil, errDamaged
	}
	return &sealed, nil
}
