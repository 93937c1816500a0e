package volume

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"cleat/internal/config"
)

// The limits on the parameters of a class. Kubernetes allows a StorageClass the same number.
const (
	maxParameters  = 512
	maxKeyBytes    = 320
	maxValueBytes  = 4096
	sidecarsPrefix = "csi.storage.k8s.io/"
)

var (
	encryptionWords = regexp.MustCompile(`(?i)crypt|luks|kms|cipher`)
	noEncryption    = regexp.MustCompile(`(?i)(un|no[nt]?[-_ ]?)(en)?crypt`)
)

// CheckParameterLimits fails for parameters that are too many or too long.
func CheckParameterLimits(parameters map[string]string) error {
	if len(parameters) > maxParameters {
		return faultf(ErrInvalid, "there are %d parameters", len(parameters)).WithFix("give at most %d", maxParameters)
	}
	for key, value := range parameters {
		if len(key) > maxKeyBytes || len(value) > maxValueBytes {
			return faultf(ErrInvalid, "the parameter %.64q is too long", key).
				WithFix("give a key at most %d bytes, and a value %d", maxKeyBytes, maxValueBytes)
		}
	}
	return nil
}

// ReviewClass checks the parameters of a StorageClass. It fails if they ask for a protection that the volume would not
// get, and returns a note on each other parameter that is ignored. No note has a value, which could be a secret.
func ReviewClass(parameters map[string]string) (notes []string, err error) {
	if err := CheckParameterLimits(parameters); err != nil {
		return nil, err
	}
	encrypted, err := BoolParameter(parameters, "encrypted")
	if err != nil {
		return nil, err
	}

	known := []string{"type", "availability", "encrypted", "unwiped-backend"}
	for _, key := range unknownKeys(parameters, known) {
		switch value := parameters[key]; {
		case strings.EqualFold(key, "fsType"): // the provisioner reads it
		case !encrypted && asksForEncryption(key, value):
			return nil, faultf(ErrInvalid, "the parameter %q is unknown, so the volume might not be encrypted", key).
				WithFix(`write encrypted: "true" in its place, and set type to a volume type that encrypts`)
		case asksToRetain(key, value):
			return nil, faultf(ErrInvalid,
				"the parameter %q is unknown, so the volume might be deleted with its claim", key).
				WithFix("write reclaimPolicy: Retain beside parameters, not below it")
		default:
			notes = append(notes, ignoredNote(key, known))
		}
	}
	return notes, nil
}

// ReviewSnapshotClass is ReviewClass for a VolumeSnapshotClass.
func ReviewSnapshotClass(parameters map[string]string) (notes []string, err error) {
	if err := CheckParameterLimits(parameters); err != nil {
		return nil, err
	}
	encrypted, err := BoolParameter(parameters, "encrypted")
	if err != nil {
		return nil, err
	}

	known := []string{"type", "availability", "encrypted", "force-create", "backup-max-duration-seconds-per-gb"}
	for _, key := range unknownKeys(parameters, known) {
		switch value := parameters[key]; {
		case !encrypted && asksForEncryption(key, value):
			return nil, faultf(ErrInvalid, "the parameter %q is unknown, so the snapshot might not be encrypted", key).
				WithFix(`write encrypted: "true" in its place`)
		case parameters["type"] != "backup" && asksForBackup(key, value):
			return nil, faultf(ErrInvalid, "the parameter %q is unknown, so the result would be a snapshot, "+
				"which is lost with its volume's storage", key).
				WithFix("write type: backup in its place")
		default:
			notes = append(notes, ignoredNote(key, known))
		}
	}
	return notes, nil
}

// BoolParameter reads a parameter that is false if it is missing or empty.
func BoolParameter(parameters map[string]string, key string) (bool, error) {
	if parameters[key] == "" {
		return false, nil
	}
	value, err := strconv.ParseBool(parameters[key])
	if err != nil {
		return false, faultf(ErrInvalid, "the parameter %s is %.64q", key, parameters[key]).
			WithFix(`use "true" or "false"`)
	}
	return value, nil
}

// IsSidecarParameter reports whether a parameter is the sidecars' own. They refuse those that they do not know.
func IsSidecarParameter(key string) bool { return strings.HasPrefix(key, sidecarsPrefix) }

func unknownKeys(parameters map[string]string, known []string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(parameters)), func(key string) bool {
		return slices.Contains(known, key) || IsSidecarParameter(key)
	})
}

func ignoredNote(key string, known []string) string {
	if nearest := config.Nearest(key, known); nearest != "" {
		return fmt.Sprintf("the parameter %q is unknown and ignored (did you mean %s?)", key, nearest)
	}
	return fmt.Sprintf("the parameter %q is unknown and ignored", key)
}

// asksForEncryption reports whether an unknown parameter looks like an attempt to have the volume encrypted.
func asksForEncryption(key, value string) bool {
	if encryptionWords.MatchString(key) || config.Nearest(key, []string{"encrypted", "encryption"}) != "" {
		return !isOff(value)
	}
	// It is the type that encrypts, so a typo in that key loses the encryption too.
	namesType := strings.Contains(strings.ToLower(key), "type") || config.Nearest(key, []string{"type"}) != ""
	return namesType && encryptionWords.MatchString(value) && !noEncryption.MatchString(value)
}

func asksForBackup(key, value string) bool {
	if config.Nearest(key, []string{"backup"}) != "" {
		return !isOff(value)
	}
	return strings.EqualFold(strings.TrimSpace(value), "backup")
}

func asksToRetain(key, value string) bool {
	return config.Nearest(key, []string{"reclaimPolicy"}) != "" && strings.EqualFold(value, "Retain")
}

func isOff(value string) bool {
	offWords := []string{"", "false", "f", "no", "n", "off", "0", "none", "disabled"}
	return slices.Contains(offWords, strings.ToLower(strings.TrimSpace(value)))
}
