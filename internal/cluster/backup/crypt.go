package backup

import (
	"compress/gzip"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"strings"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"golang.org/x/crypto/ssh"
)

// Key opens a cluster's backups. It is an Ed25519 key, since age takes such a key that is made from a seed.
type Key struct{ private ed25519.PrivateKey }

// NewKey takes 32 secret bytes.
func NewKey(seed []byte) Key { return Key{private: ed25519.NewKeyFromSeed(seed)} }

// Format keeps the key out of logs and errors.
func (Key) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, "(backup key)") }

// Recipient returns the public half, with which a backup is written. It is kept secret too, and a backup does not
// give it away: so one who may only write to the store cannot make a backup that this key opens.
func (k Key) Recipient() string {
	public, _ := ssh.NewPublicKey(k.private.Public()) // it fails only for another type of key
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(public)))
}

// PEM returns the key as a file for "age --identity".
func (k Key) PEM() ([]byte, error) {
	block, err := ssh.MarshalPrivateKey(k.private, "")
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(block), nil
}

// Encrypt writes a backup's stored bytes. snapshot must write etcd's snapshot to the writer that it gets.
func Encrypt(out io.Writer, recipient string, b Backup, snapshot func(io.Writer) error) error {
	parsed, err := agessh.ParseRecipient(recipient)
	if err != nil {
		return errors.New("the recipient of the backups is not a public key")
	}
	encrypted, err := age.Encrypt(out, parsed)
	if err != nil {
		return err
	}

	// The header is encrypted and authenticated with the data, so no backup can pass for one of another time.
	compressed := gzip.NewWriter(encrypted)
	compressed.Name, compressed.Comment = b.Name, b.KubernetesVersion
	if err := snapshot(compressed); err != nil {
		return err
	}
	if err := compressed.Close(); err != nil {
		return err
	}
	return encrypted.Close()
}

// Decrypt writes the snapshot in a backup's stored bytes. It fails if any of them is missing or changed.
func (k Key) Decrypt(out io.Writer, b Backup, stored io.Reader) error {
	identity, err := agessh.NewEd25519Identity(k.private)
	if err != nil {
		return err
	}
	compressed, err := age.Decrypt(stored, identity)
	if errors.As(err, new(*age.NoIdentityMatchError)) {
		return errors.New("it was not written for this cluster's key")
	}
	if err != nil {
		return err
	}

	snapshot, err := gzip.NewReader(compressed)
	if err != nil {
		return err
	}
	if snapshot.Name != b.Name || snapshot.Comment != b.KubernetesVersion {
		return fmt.Errorf("it holds the backup %q, of Kubernetes %q", snapshot.Name, snapshot.Comment)
	}
	_, err = io.Copy(out, snapshot) //nolint:gosec // the data is authenticated, and etcd's quota limits its size
	return err
}
