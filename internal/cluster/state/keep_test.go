package state

import (
	"bytes"
	"testing"

	"filippo.io/age/armor"
)

func TestKeptFilesAreEncryptedOnlyWithAPassphraseThatOpensTheState(t *testing.T) {
	t.Parallel()
	for _, passphrase := range []string{"", "the state's own passphrase"} {
		store := folderStore(t, passphrase)
		created(t, store, "dev")
		if passphrase == "" {
			store.options.Passphrase = "that of another cluster"
		}

		ok(t, with(t, store, "dev", func(c *Cluster) error {
			ok(t, c.Keep(t.Context(), map[string][]byte{".key": []byte("secret")}))
			kept, err := store.read(t.Context(), c.Mark()+".key")
			if isEncrypted := bytes.HasPrefix(kept, []byte(armor.Header)); isEncrypted != (passphrase != "") {
				t.Errorf("for a state with the passphrase %q, the file is %q", passphrase, kept)
			}
			return err
		}))
	}
}
