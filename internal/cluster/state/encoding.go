package state

import (
	"bytes"
	"encoding/json"

	"cleat/internal/fault"
)

// The limits of one stored file. A state.json with the most servers that a spec allows stays well below each.
const (
	maxFileSize = 32 << 20
	maxValues   = 500_000
	maxMachines = 20_000
)

// The fixes that many of this package's errors share.
const (
	fixRestore  = "restore it from a backup"
	fixRunAgain = "run this command again"
)

var (
	errDamaged  = fault.Errorf("it is damaged").WithFix(fixRestore)
	errTooLarge = fault.Errorf("it is larger than %d MiB, the limit of a state's file", maxFileSize>>20).
			WithFix(fixRestore)
	errTooMany = fault.Errorf("it has more than %d values or %d servers, the limits of a state's file",
		maxValues, maxMachines).WithFix(fixRestore)
)

func encode(value any) ([]byte, error) {
	text, err := json.MarshalIndent(value, "", "  ")
	return append(text, '\n'), err
}

// versionOf checks what can be checked without building a file's values, and returns its format version.
func versionOf(stored []byte) (int, error) {
	if bytes.Count(stored, []byte(",")) > maxValues {
		return 0, errTooMany
	}

	var outline struct {
		Version  int        `json:"version"`
		Machines []struct{} `json:"machines"`
	}
	if err := json.Unmarshal(stored, &outline); err != nil || outline.Version < 1 {
		return 0, errDamaged
	}
	if len(outline.Machines) > maxMachines {
		return 0, errTooMany
	}
	return outline.Version, nil
}

// decode reads a plain file, or the content of a sealed one. It keeps the parser's words out of its error, since
// they may quote a key.
func decode(stored []byte, into any) error {
	version, err := versionOf(stored)
	if err != nil {
		return err
	}
	_, isRecord := into.(*Record)
	isSecuredRecord := isRecord && version == securedVersion
	if version > formatVersion && !isSecuredRecord {
		return errNewerFormat(version)
	}
	if err := json.Unmarshal(stored, into); err != nil {
		return errDamaged
	}
	return nil
}

func errNewerFormat(version int) error {
	return fault.Errorf("it has format version %d, which this cleat does not read", version).WithFix("use a newer cleat")
}
