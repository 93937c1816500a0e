package csi

import "cleat/internal/volume"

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
func mutableParameters(parameters map[string]string) (volume.RetypeSpec, error) {
	change, err := volume.ReadAttributesClass(parameters)
	return change, statusOf(err)
}

// logIgnored reports the parameters of a class that have no effect on the volume or snapshot of a name.
func (c *Controller) logIgnored(name string, notes []string) {
	const limit = 10
	for _, note := range notes[:min(len(notes), limit)] {
		c.options.Log.Warn("Check the class", "name", truncate(name, maxSubjectBytes), "warning", note)
	}
}

// snapshotParameters reads a VolumeSnapshotClass's parameters. The notes are on those that it ignores.
func snapshotParameters(parameters map[string]string) (want volume.SnapshotSpec, notes []string, err error) {
	want, notes, err = volume.ReadSnapshotClass(parameters)
	want.Metadata = pick(parameters,
		"csi.storage.k8s.io/volumesnapshot/name",
		"csi.storage.k8s.io/volumesnapshot/namespace",
		"csi.storage.k8s.io/volumesnapshotcontent/name")
	return want, notes, statusOf(err)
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
