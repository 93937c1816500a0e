package csi

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"cleat/internal/volume"
)

// The parameters that the sidecars add with --extra-create-metadata.
const (
	claimNameKey      = "csi.storage.k8s.io/pvc/name"
	claimNamespaceKey = "csi.storage.k8s.io/pvc/namespace"
)

// volumeParameters reads a StorageClass's parameters. Unknown ones are ignored, since old classes have others.
func volumeParameters(parameters map[string]string) (volume.Spec, error) {
	encrypted, err := boolParameter(parameters, "encrypted")
	return volume.Spec{
		Type: parameters["type"], Encrypted: encrypted, Placement: volume.Placement{Zone: parameters["availability"]},
		Metadata: pick(parameters, claimNameKey, claimNamespaceKey, "csi.storage.k8s.io/pv/name"),
	}, err
}

// modification holds a VolumeAttributesClass's parameters.
type modification struct {
	volumeType string
	migrate    bool
}

func mutableParameters(parameters map[string]string) (modification, error) {
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		if key != "type" && key != "migration-policy" && !isFromSidecar(key) {
			return modification{}, invalidf("%q cannot be changed; a VolumeAttributesClass takes type and migration-policy", key)
		}
	}
	policy := cmp.Or(parameters["migration-policy"], "never")
	if policy != "never" && policy != "on-demand" {
		return modification{}, invalidf("the parameter migration-policy is %q; use never or on-demand", policy)
	}
	return modification{parameters["type"], policy == "on-demand"}, nil
}

func isFromSidecar(key string) bool { return strings.HasPrefix(key, "csi.storage.k8s.io/") }

// snapshotParameters reads a VolumeSnapshotClass's parameters.
func snapshotParameters(parameters map[string]string) (volume.SnapshotSpec, error) {
	const waitKey = "backup-max-duration-seconds-per-gb"
	kind := cmp.Or(parameters["type"], "snapshot")
	if kind != "snapshot" && kind != "backup" {
		return volume.SnapshotSpec{}, invalidf("the parameter type is %q; use snapshot or backup", kind)
	}
	seconds, err := strconv.ParseUint(cmp.Or(parameters[waitKey], "20"), 10, 32)
	if err != nil && kind == "backup" {
		return volume.SnapshotSpec{}, invalidf("the parameter %s is %q; use a whole number of seconds", waitKey, parameters[waitKey])
	}
	// Classes with a value such as "yes" have always worked for detached volumes, and an attached one is told what to write.
	force, _ := strconv.ParseBool(parameters["force-create"])
	return volume.SnapshotSpec{
		Force: force, Backup: kind == "backup", BackupZone: parameters["availability"], BackupWaitPerGiB: time.Duration(uint32(seconds)) * time.Second,
		Metadata: pick(parameters, "csi.storage.k8s.io/volumesnapshot/name", "csi.storage.k8s.io/volumesnapshot/namespace",
			"csi.storage.k8s.io/volumesnapshotcontent/name"),
	}, nil
}

func boolParameter(parameters map[string]string, key string) (bool, error) {
	value, err := strconv.ParseBool(cmp.Or(parameters[key], "false"))
	if err != nil {
		return false, invalidf(`the parameter %s is %q; use "true" or "false"`, key, parameters[key])
	}
	return value, nil
}

func pick(parameters map[string]string, keys ...string) map[string]string {
	picked := map[string]string{}
	for _, key := range keys {
		if value, ok := parameters[key]; ok {
			picked[key] = value
		}
	}
	return picked
}
