package state

import (
	"bytes"
	"cmp"
	"errors"
	"io"

	"filippo.io/age"
	"filippo.io/age/armor"

	"cleat/internal/fault"
)

// The environment variables of a state's sealing.
const (
	// PassphraseVariable holds the passphrase.
	PassphraseVariable = "CLEAT_STATE_PASSPHRASE" //nolint:gosec // its name
	// RequireSealedVariable sets Options.RequireSealed.
	RequireSealedVariable = "CLEAT_STATE_REQUIRE_SEALED"
)

const (
	// workFactor is age's default, at which scrypt takes 256 MiB and about a second. No file may ask for more.
	workFactor = 18
	// maxAgeFile is several times the size of a cluster's keys.
	maxAgeFile = 64 << 10
)

// encryptWithPassphrase returns an armored age file.
func encryptWithPassphrase(plain []byte, options Options) ([]byte, error) {
	recipient, err := age.NewScryptRecipient(options.Passphrase)
	if err != nil {
		return nil, err
	}
	recipient.SetWorkFactor(min(cmp.Or(options.WorkFactor, workFactor), workFactor))

	var encrypted bytes.Buffer
	text := armor.NewWriter(&encrypted)
	writer, err := age.Encrypt(text, recipient)
	if err != nil {
		return nil, err
	}
	_, writeErr := writer.Write(plain)
	closeErr := writer.Close()
	armorErr := text.Close()
	return encrypted.Bytes(), errors.Join(writeErr, closeErr, armorErr)
}

// decryptWithPassphrase keeps age's words out of its errors, since they quote what anyone may have written.
func decryptWithPassphrase(encrypted []byte, passphrase string) ([]byte, error) {
	if len(encrypted) > maxAgeFile {
		return nil, errDamaged
	}
	identity, err := age.NewScryptIdentity(passphrase)
	if err != nil {
		return nil, fault.Errorf("it is encrypted").WithFix("set %s", PassphraseVariable)
	}
	identity.SetMaxWorkFactor(workFactor)

	reader, err := age.Decrypt(armor.NewReader(bytes.NewReader(encrypted)), identity)
	if errors.As(err, new(*age.NoIdentityMatchError)) {
		return nil, fault.Errorf("the passphrase does not open it").
			WithFix("correct %s, or if that is right, restore the state from a backup", PassphraseVariable)
	}
	if err != nil {
		return nil, fault.Errorf("it is damaged, or asks for a scrypt work factor above %d", workFactor).WithFix(fixRestore)
	}
	plain, err := io.ReadAll(reader)
	if err != nil {
		return nil, errDamaged
	}
	return plain, nil
}
