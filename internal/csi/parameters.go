package csi

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"cleat/internal/fault"
	"cleat/internal/volume"
)

// The parameters that the sidecars add with --extra-create-metadata.
const (
	claimNameKey      = "csi.storage.k8s.io/pvc/name"
	claimNamespaceKey = "csi.storage.k8s.io/pvc/namespace"
)

// volumeParameters reads a StorageClass's parameters. The notes are on those that it ignores.
func volumeParameters(parameters map[string]string) (want volume.Spec, notes []string, err error) {
	notes, err = volume.ReviewClass(parameters)
	if err != nil {
		return want, nil, statusOf(err)
	}
	encrypted, err := boolParameter(parameters, "encrypted")
	return volume.Spec{
		Type:      parameters["type"],
		Encrypted: encrypted,
		Placement: volume.Placement{Zone: parameters["availability"]},
		Metadata:  pick(parameters, claimNameKey, claimNamespaceKey, "csi.storage.k8s.io/pv/name"),
	}, notes, err
}

// mutableParameters reads a VolumeAttributesClass's parameters.
func mutableParameters(parameters map[string]string) (change volume.RetypeSpec, err error) {
	if err := volume.CheckParameterLimits(parameters); err != nil {
		return change, statusOf(err)
	}
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		known := slices.Contains([]string{"type", "migration-policy", "encrypted"}, key)
		if !known && !volume.IsSidecarParameter(key) {
			return change, invalidArgument(fmt.Errorf(
				"%q cannot be changed; a VolumeAttributesClass takes type, migration-policy and encrypted", key))
		}
	}

	policy := cmp.Or(parameters["migration-policy"], "never")
	if policy != "never" && policy != "on-demand" {
		return change, invalidParameter("migration-policy", policy, "use never or on-demand")
	}

	change = volume.RetypeSpec{Type: parameters["type"], Migrate: policy == "on-demand"}
	if parameters["encrypted"] == "" {
		return change, nil
	}
	encrypted, err := boolParameter(parameters, "encrypted")
	change.Encrypted = &encrypted
	return change, err
}

// logIgnored reports the parameters of a class that have no effect on the volume or snapshot of a name.
func (c *Controller) logIgnored(name string, notes []string) {
	const limit = 10
	for _, note := range notes[:min(len(notes), limit)] {
		c.options.Log.Warn("Check the class", "name", truncate(name, maxSubjectBytes), "warning", note)
	}
}

// snapshotParameters reads a VolumeSnapshotClass's parameters.
func snapshotParameters(parameters map[string]string) (volume.SnapshotSpec, error) {
	const waitKey = "backup-max-duration-seconds-per-gb"
	kind := cmp.Or(parameters["type"], "snapshot")
	if kind != "snapshot" && kind != "backup" {
		return volume.SnapshotSpec{}, invalidParameter("type", kind, "use snapshot or backup")
	}

	seconds, err := strconv.ParseUint(cmp.Or(parameters[waitKey], "20"), 10, 32)
	if err != nil && kind == "backup" {
		return volume.SnapshotSpec{}, invalidParameter(waitKey, parameters[waitKey], "use a whole number of seconds")
	}

	// A value such as "yes" counts as false and is no error, since such a class works for detached volumes.
	// The error for an attached volume says what to write.
	force, _ := strconv.ParseBool(parameters["force-create"])
	encrypted, err := boolParameter(parameters, "encrypted")
	return volume.SnapshotSpec{
		Force:            force,
		Encrypted:        encrypted,
		Backup:           kind == "backup",
		BackupZone:       parameters["availability"],
		BackupWaitPerGiB: time.Duration(uint32(seconds)) * time.Second,
		Metadata: pick(parameters,
			"csi.storage.k8s.io/volumesnapshot/name",
			"csi.storage.k8s.io/volumesnapshot/namespace",
			"csi.storage.k8s.io/volumesnapshotcontent/name"),
	}, err
}

func invalidParameter(key, value, fix string) error {
	return invalidArgument(fault.Errorf("the parameter %s is %.64q", key, value).WithFix("%s", fix))
}

func boolParameter(parameters map[string]string, key string) (bool, error) {
	value, err := volume.BoolParameter(parameters, key)
	return value, statusOf(err)
}

// pick returns the parameters that have one of the keys.
func pick(parameters map[string]string, keys ...string) map[string]string {
	picked := map[string]string{}
	for _, key := range keys {
		if value, ok := parameters[key]; ok {
			picked[key] = value
		}
	}
	return picked
}
