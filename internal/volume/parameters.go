package volume

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"cleat/internal/config"
)

// The limits on the parameters of a class. Kubernetes allows a StorageClass the same number.
const (
	maxParameters  = 512
	maxKeyBytes    = 320
	maxValueBytes  = 4096
	sidecarsPrefix = "csi.storage.k8s.io/"
)

const backupTimeKey = "backup-max-duration-seconds-per-gb"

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

	if _, err := BoolParameter(parameters, "unwiped-backend"); err != nil {
		return nil, err
	}

	known := []string{"type", "availability", "encrypted", "unwiped-backend"}
	mayBeMeant := slices.Concat(known, []string{"fsType"}, ProvisionerParameters())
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
			notes = append(notes, ignoredNote(key, mayBeMeant))
		}
	}
	return notes, nil
}

// ReadSnapshotClass returns what a VolumeSnapshotClass asks for. It fails and gives notes as ReviewClass does.
func ReadSnapshotClass(parameters map[string]string) (want SnapshotSpec, notes []string, err error) {
	notes, err = reviewSnapshotKeys(parameters)
	if err != nil {
		return want, nil, err
	}

	kind := cmp.Or(parameters["type"], "snapshot")
	if kind != "snapshot" && kind != "backup" {
		return want, nil, invalidParameter("type", kind, "use snapshot or backup")
	}
	seconds, err := strconv.ParseUint(cmp.Or(parameters[backupTimeKey], "20"), 10, 32)
	if err != nil && kind == "backup" {
		return want, nil, invalidParameter(backupTimeKey, parameters[backupTimeKey], "use a whole number of seconds")
	}

	// A value such as "yes" counts as false and is no error, since such a class works for detached volumes.
	// The error for an attached volume says what to write.
	force, err := BoolParameter(parameters, "force-create")
	if err != nil {
		notes = append(notes, `the parameter force-create is neither "true" nor "false", and counts as "false"`)
	}

	encrypted, err := BoolParameter(parameters, "encrypted")
	return SnapshotSpec{
		Force:            force,
		Encrypted:        encrypted,
		Backup:           kind == "backup",
		BackupZone:       parameters["availability"],
		BackupWaitPerGiB: time.Duration(uint32(seconds)) * time.Second,
	}, notes, err
}

func reviewSnapshotKeys(parameters map[string]string) (notes []string, err error) {
	if err := CheckParameterLimits(parameters); err != nil {
		return nil, err
	}
	encrypted, err := BoolParameter(parameters, "encrypted")
	if err != nil {
		return nil, err
	}

	known := []string{"type", "availability", "encrypted", "force-create", backupTimeKey}
	mayBeMeant := slices.Concat(known, SnapshotterParameters())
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
			notes = append(notes, ignoredNote(key, mayBeMeant))
		}
	}
	return notes, nil
}

// ReadAttributesClass returns what a VolumeAttributesClass asks for. Unlike the other classes, it may have no unknown
// parameter, since Kubernetes would show the change as made.
func ReadAttributesClass(parameters map[string]string) (change RetypeSpec, err error) {
	if err := CheckParameterLimits(parameters); err != nil {
		return change, err
	}
	known := []string{"type", "migration-policy", "encrypted"}
	if unknown := unknownKeys(parameters, known); len(unknown) > 0 {
		problem := faultf(ErrInvalid,
			"%q cannot be changed; a VolumeAttributesClass takes type, migration-policy and encrypted", unknown[0])
		if nearest := config.Nearest(unknown[0], known); nearest != "" {
			return change, problem.WithFix("write %s in its place", nearest)
		}
		return change, problem.WithFix("leave it out")
	}

	policy := cmp.Or(parameters["migration-policy"], "never")
	if policy != "never" && policy != "on-demand" {
		return change, invalidParameter("migration-policy", policy, "use never or on-demand")
	}

	change = RetypeSpec{Type: parameters["type"], Migrate: policy == "on-demand"}
	if parameters["encrypted"] == "" {
		return change, nil
	}
	encrypted, err := BoolParameter(parameters, "encrypted")
	change.Encrypted = &encrypted
	return change, err
}

func invalidParameter(key, value, fix string) error {
	return faultf(ErrInvalid, "the parameter %s is %.64q", key, value).WithFix("%s", fix)
}

// BoolParameter reads a parameter that is false if it is missing or empty.
func BoolParameter(parameters map[string]string, key string) (bool, error) {
	if parameters[key] == "" {
		return false, nil
	}
	value, err := strconv.ParseBool(parameters[key])
	if err != nil {
		return false, invalidParameter(key, parameters[key], `use "true" or "false"`)
	}
	return value, nil
}

// IsSidecarParameter reports whether a parameter is the sidecars' own. They refuse those that they do not know.
func IsSidecarParameter(key string) bool { return strings.HasPrefix(key, sidecarsPrefix) }

// ProvisionerParameters lists the keys of a StorageClass that csi-provisioner v6.3 takes for its own.
func ProvisionerParameters() []string {
	secrets := secretParameters("", "provisioner-", "controller-publish-", "controller-expand-", "controller-modify-",
		"node-stage-", "node-publish-", "node-expand-")
	return append(secrets, sidecarsPrefix+"fstype")
}

// SnapshotterParameters lists the keys of a VolumeSnapshotClass that csi-snapshotter v8.6 takes for its own.
func SnapshotterParameters() []string {
	return secretParameters("snapshotter-", "snapshotter-list-", "group-snapshotter-", "group-snapshotter-get-")
}

func secretParameters(calls ...string) []string {
	var keys []string
	for _, call := range calls {
		keys = append(keys, sidecarsPrefix+call+"secret-name", sidecarsPrefix+call+"secret-namespace")
	}
	return keys
}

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
