package volume

import (
	"slices"

	"cleat/internal/openstack"
)

// The sidecars pass these with --extra-create-metadata, and the driver stores them as metadata.
const (
	claimNameKey         = "csi.storage.k8s.io/pvc/name"
	claimNamespaceKey    = "csi.storage.k8s.io/pvc/namespace"
	persistentVolumeKey  = "csi.storage.k8s.io/pv/name"
	snapshotNameKey      = "csi.storage.k8s.io/volumesnapshot/name"
	snapshotNamespaceKey = "csi.storage.k8s.io/volumesnapshot/namespace"
	snapshotContentKey   = "csi.storage.k8s.io/volumesnapshotcontent/name"
)

// originalKey holds a volume's own ID if the driver restored it from a backup. A restore brings along the name, the
// description and the metadata of the volume that was backed up; only the ID is new.
const originalKey = "cleat.v1.original"

// OriginKind says who made a volume or snapshot.
type OriginKind string

// Only an Original may be deleted on the strength of its metadata.
const (
	// Foreign lacks the cluster's mark.
	Foreign OriginKind = "foreign"
	// Original was made by the cluster's driver, even if from a snapshot, a backup or another volume.
	Original OriginKind = "original"
	// Copy has the mark only because it was copied from a volume that had it.
	Copy OriginKind = "copy"
	// Unproven may be either. It is the cluster's only if a PersistentVolume of the cluster has its ID.
	Unproven OriginKind = "unproven"
)

// Origin is the answer to "did this cluster's driver make it, and for what?".
type Origin struct {
	Kind OriginKind
	// Reason is a clause for users on why a Copy or an Unproven is not taken for an Original.
	Reason string
	// Claim is the "namespace/name" of the PersistentVolumeClaim, or of a snapshot's VolumeSnapshot. It may be unknown,
	// and a Copy has that of its source.
	Claim string
	// PersistentVolume is likewise the name of the PersistentVolume, or of a snapshot's VolumeSnapshotContent.
	PersistentVolume string
}

// Origins judges all volumes of a project for a cluster, and returns the results by ID.
func Origins(cluster string, volumes []Volume) map[string]Origin {
	origins := make(map[string]Origin, len(volumes))
	taken := map[string]string{} // maps a name to the ID of its oldest original
	for _, v := range slices.SortedStableFunc(slices.Values(volumes), olderVolumeFirst) {
		origin := originOf(cluster, v)

		// Old releases of Cinder do not note a restore, but a copy is always younger than its source.
		older, nameTaken := taken[v.Name]
		if origin.Kind == Original && nameTaken {
			origin.Kind = Unproven
			origin.Reason = "the older volume " + older + " has the same name and marks, so it may be a copy"
		} else if origin.Kind == Original && v.Name != "" {
			taken[v.Name] = v.ID
		}
		origins[v.ID] = origin
	}
	return origins
}

func olderVolumeFirst(a, b Volume) int { return a.Created.Compare(b.Created.Time) }

// originOf judges a volume by its own record.
func originOf(cluster string, v Volume) Origin {
	kind, reason := classifyOrigin(cluster, v)
	return Origin{
		Kind:             kind,
		Reason:           reason,
		Claim:            namespacedName(v.Metadata[claimNamespaceKey], v.Metadata[claimNameKey]),
		PersistentVolume: v.Metadata[persistentVolumeKey],
	}
}

// classifyOrigin is the decision table of who made a volume. The first case that applies decides.
func classifyOrigin(cluster string, v Volume) (kind OriginKind, reason string) {
	var (
		owner, marked = v.Metadata[clusterKey]
		originalID    = v.Metadata[originalKey]
		backup        = v.Metadata[restoredKey]
		givenName     = v.Metadata[persistentVolumeKey]

		restoring = v.Status == statusRestoring || v.Status == statusRestoreFailed
		hasSource = backup != "" || v.SourceID != "" || v.SnapshotID != ""
		renamed   = givenName != "" && givenName != v.Name
		described = v.Description == description
		relabeled = renamed || !described
	)

	switch {
	case !marked || owner != cluster:
		return Foreign, ""
	case originalID != "" && originalID != v.ID:
		return Copy, "it is a copy of volume " + originalID
	case v.Status == "awaiting-transfer":
		return Unproven, "it is being transferred to another project"
	case originalID != "":
		return Original, ""
	case backup != "" && relabeled:
		return Copy, "it is a copy, restored by hand from backup " + backup
	case backup != "":
		return Unproven, "it was restored from backup " + backup + ", and may be a copy that was made by hand"
	case restoring:
		return Unproven, "a backup is being restored to it, so it may be a copy"
	case hasSource && !described && givenName == "":
		return Unproven, "it has a source and lacks the driver's description, so it may be a copy"
	case renamed:
		return Unproven, "it has the marks of " + givenName + " under another name, so it may be a copy"
	}
	return Original, ""
}

// SnapshotOrigin judges a snapshot or backup for a cluster. Neither inherits anything from its volume, so it is an
// Original or Foreign. One without the cluster's key, as a backup is on an old Cinder, is judged by its description.
func SnapshotOrigin(cluster string, s openstack.Snapshot) Origin {
	origin := Origin{
		Kind:             Original,
		Claim:            namespacedName(s.Metadata[snapshotNamespaceKey], s.Metadata[snapshotNameKey]),
		PersistentVolume: s.Metadata[snapshotContentKey],
	}
	owner, marked := s.Metadata[clusterKey]
	ofAnotherCluster := marked && owner != cluster
	if s.Description != description || ofAnotherCluster {
		origin.Kind = Foreign
	}
	return origin
}

func namespacedName(namespace, name string) string {
	if namespace == "" || name == "" {
		return name
	}
	return namespace + "/" + name
}
