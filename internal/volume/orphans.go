package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"cleat/internal/openstack"
	"cleat/internal/orphan"
)

// Content is what matters here of a VolumeSnapshotContent.
type Content struct {
	// Handle is the ID of its snapshot or backup. It is empty until the driver has answered.
	Handle string
	// Snapshot is the "namespace/name" of its VolumeSnapshot, and SnapshotUID is that object's UID.
	Snapshot, SnapshotUID string
}

// Storage is what Cinder and Kubernetes each know of a cluster's volumes. Cinder must have been read first, then the
// claims, and then the rest. A volume comes into being in the reverse order, so one that is being made is no orphan.
type Storage struct {
	// Driver is the CSI driver's name, and Cluster is its --cluster.
	Driver, Cluster string
	// ClusterIsID is set if that is the cluster's ID, and not a name that a person has chosen.
	ClusterIsID bool

	Volumes            []Volume
	Snapshots, Backups []openstack.Snapshot

	Claims     []corev1.PersistentVolumeClaim
	Persistent []corev1.PersistentVolume
	Contents   []Content
	Nodes      orphan.Nodes
}

// ReadObjects lists the Claims and then the Persistent.
func (s *Storage) ReadObjects(ctx context.Context, kube kubernetes.Interface) error {
	claims, err := kube.CoreV1().PersistentVolumeClaims(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list PersistentVolumeClaims: %w", err)
	}
	persistent, err := kube.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list PersistentVolumes: %w", err)
	}
	s.Claims, s.Persistent = claims.Items, persistent.Items
	return nil
}

// IDOf returns the ID of a PersistentVolume's Cinder volume, or "" if it is another driver's.
func IDOf(driver string, pv corev1.PersistentVolume) string {
	switch {
	case pv.Spec.CSI != nil && pv.Spec.CSI.Driver == driver:
		return pv.Spec.CSI.VolumeHandle
	case pv.Spec.Cinder != nil:
		return pv.Spec.Cinder.VolumeID
	}
	return ""
}

// Users returns, by the ID of each volume, snapshot and backup that is in use, the objects that it serves.
func (s Storage) Users() map[string][]string {
	users := map[string][]string{}
	for _, pv := range s.Persistent {
		if id := strings.ToLower(IDOf(s.Driver, pv)); id != "" {
			users[id] = append(users[id], describePersistent(pv))
		}
	}

	// The sidecars end the name of a volume or a snapshot with the UID of the object that asks for it.
	waiting := map[string]string{}
	for _, claim := range s.Claims {
		if claim.Status.Phase == corev1.ClaimPending {
			waiting[string(claim.UID)] = "PersistentVolumeClaim " + claim.Namespace + "/" + claim.Name + " (Pending)"
		}
	}
	for _, content := range s.Contents {
		object := "VolumeSnapshot " + content.Snapshot
		if id := strings.ToLower(content.Handle); id != "" {
			users[id] = append(users[id], object)
		}
		waiting[content.SnapshotUID] = object
	}

	addWaiting := func(id, name string) {
		if uid := uidIn(name); uid != "" && waiting[uid] != "" && len(users[id]) == 0 {
			users[id] = []string{waiting[uid]}
		}
	}
	for _, v := range s.Volumes {
		addWaiting(v.ID, v.Name)
	}
	for _, snapshot := range slices.Concat(s.Snapshots, s.Backups) {
		addWaiting(snapshot.ID, snapshot.Name)
	}
	return users
}

// uidIn returns the UUID that a name ends with, or "".
func uidIn(name string) string {
	const length = 36
	if end := name[max(len(name)-length, 0):]; isID(end) {
		return end
	}
	return ""
}

func describePersistent(pv corev1.PersistentVolume) string {
	claim := pv.Spec.ClaimRef
	if claim != nil && pv.Status.Phase == corev1.VolumeBound {
		return "PersistentVolumeClaim " + claim.Namespace + "/" + claim.Name
	}
	return fmt.Sprintf("PersistentVolume %s (%s, %s)", pv.Name, pv.Status.Phase, pv.Spec.PersistentVolumeReclaimPolicy)
}

// Unused is a volume that has the cluster's mark, and that none of its objects accounts for.
type Unused struct {
	Volume
	// Origin is an Original or an Unproven. A copy carries the mark too, but is its maker's business.
	Origin Origin
}

// UnusedVolumes lists them. It needs only the Volumes, the Claims and the Persistent.
func (s Storage) UnusedVolumes() []Unused {
	users, origins := s.Users(), Origins(s.Cluster, s.Volumes)

	var unused []Unused
	for _, v := range s.Volumes {
		origin := origins[v.ID]
		mayBeOurs := origin.Kind == Original || origin.Kind == Unproven
		if mayBeOurs && len(users[v.ID]) == 0 && v.Status != statusDeleting {
			unused = append(unused, Unused{Volume: v, Origin: origin})
		}
	}
	return unused
}

// Orphans returns the evidence on the unused volumes, snapshots and backups, and the doubts about the cluster's mark.
// Each holds data, so each has a Caution.
func (s Storage) Orphans() ([]orphan.Orphan, orphan.Doubts) {
	users := s.Users()
	doubts := orphan.Doubts{Name: s.whyNameMayBeWrong(users)}

	var orphans []orphan.Orphan
	for _, v := range s.UnusedVolumes() {
		orphans = append(orphans, s.orphanedVolume(v, &doubts))
	}

	copies := map[orphan.Kind][]openstack.Snapshot{orphan.Snapshot: s.Snapshots, orphan.Backup: s.Backups}
	for _, kind := range []orphan.Kind{orphan.Snapshot, orphan.Backup} {
		for _, snapshot := range copies[kind] {
			isUnused := len(users[snapshot.ID]) == 0 && snapshot.Status != statusDeleting
			if isUnused && s.mayHaveTaken(snapshot, users) {
				orphans = append(orphans, s.orphanedSnapshot(kind, snapshot, users))
			}
		}
	}
	return orphans, doubts
}

// markProof is what the cluster's mark on a volume amounts to.
func (s Storage) markProof() orphan.Proof {
	if s.ClusterIsID {
		return orphan.ByID
	}
	return orphan.ByName
}

// caution adds to the reason why an orphan's data may be wanted that its mark may be another cluster's too.
func caution(reason string, proof orphan.Proof) string {
	if proof == orphan.ByName {
		return reason + "; only the cluster's name marks it, and another cluster may have the same"
	}
	return reason
}

// whyNameMayBeWrong doubts the cluster's name if the volumes that it uses are all marked with other names.
func (s Storage) whyNameMayBeWrong(users map[string][]string) string {
	var doubt string
	for _, v := range s.Volumes {
		mark, marked := v.Metadata[clusterKey]
		if !marked || len(users[v.ID]) == 0 {
			continue
		}
		if mark == s.Cluster {
			return ""
		}
		doubt = fmt.Sprintf("the name %q may be wrong, since this cluster's volumes are marked for %q", s.Cluster, mark)
	}
	return doubt
}

func (s Storage) orphanedVolume(v Unused, doubts *orphan.Doubts) orphan.Orphan {
	o := orphan.Orphan{
		Kind: orphan.Volume, ID: v.ID, Name: v.Name, Created: v.Created.Time, Proof: s.markProof(),
		Why: "no PersistentVolume has it",
	}
	if v.Origin.Claim != "" {
		o.Why += "; it was made for the claim " + v.Origin.Claim
	}
	o.Caution = caution("it holds data, which its PersistentVolume may have said to retain", o.Proof)

	tie := s.Nodes.TieOf(v.Servers())
	if tie.SuggestsOtherCluster() && v.Origin.Kind == Original {
		doubts.AddRival(o.Proof, fmt.Sprintf("volume %s is attached to %s", v.ID, tie.Stranger))
	}
	switch {
	case len(v.Attachments) > 0:
		o.Obstacle = "it is attached to " + cmp.Or(tie.Stranger, describeHolder(tie.LiveNode))
	case v.Origin.Kind == Unproven:
		o.Obstacle = v.Origin.Reason
	default:
		o.Obstacle = cmp.Or(whyNotAtRest(v.Status), s.whyClaimed(v))
	}

	// Cinder deletes a volume only after its snapshots.
	for _, snapshot := range s.Snapshots {
		if snapshot.VolumeID == v.ID {
			o.Requires = append(o.Requires, snapshot.ID)
		}
	}
	return o
}

func describeHolder(node string) string {
	if node == "" {
		return "a host"
	}
	return "Node " + node
}

func whyNotAtRest(status string) string {
	if status == statusAvailable || status == statusError {
		return ""
	}
	return "its status is " + status
}

// whyClaimed looks for a claim that has lost its PersistentVolume, or that may be waiting for this very volume.
func (s Storage) whyClaimed(v Unused) string {
	for _, claim := range s.Claims {
		name := claim.Namespace + "/" + claim.Name
		madeForIt := string(claim.UID) == uidIn(v.Name) || name == v.Origin.Claim
		if madeForIt && claim.Status.Phase != corev1.ClaimBound {
			return fmt.Sprintf("PersistentVolumeClaim %s exists, and is %s", name, claim.Status.Phase)
		}
		hasLostIt := claim.Spec.VolumeName == v.Name && !slices.ContainsFunc(s.Persistent,
			func(pv corev1.PersistentVolume) bool { return pv.Name == v.Name })
		if hasLostIt && v.Name != "" {
			return fmt.Sprintf("PersistentVolumeClaim %s still names its PersistentVolume", name)
		}
	}
	return ""
}

// mayHaveTaken reports whether a snapshot or backup may be this cluster's. One without the cluster's key has only the
// description that every cluster's driver gives, so its volume decides for as long as that exists.
func (s Storage) mayHaveTaken(snapshot openstack.Snapshot, users map[string][]string) bool {
	if SnapshotOrigin(s.Cluster, snapshot).Kind != Original {
		return false
	}
	if _, marked := snapshot.Metadata[clusterKey]; marked || len(users[snapshot.VolumeID]) > 0 {
		return true
	}
	i := slices.IndexFunc(s.Volumes, func(v Volume) bool { return v.ID == snapshot.VolumeID })
	return i < 0 || originOf(s.Cluster, s.Volumes[i]).Kind != Foreign
}

func (s Storage) orphanedSnapshot(
	kind orphan.Kind, snapshot openstack.Snapshot, users map[string][]string,
) orphan.Orphan {
	o := orphan.Orphan{
		Kind: kind, ID: snapshot.ID, Name: snapshot.Name, Created: snapshot.Created.Time, Proof: s.markProof(),
		Why:      "no VolumeSnapshotContent has it",
		Obstacle: whyNotAtRest(snapshot.Status),
	}
	if madeFor := SnapshotOrigin(s.Cluster, snapshot).Claim; madeFor != "" {
		o.Why += "; it was made for the VolumeSnapshot " + madeFor
	}

	_, marked := snapshot.Metadata[clusterKey]
	switch {
	case len(users[snapshot.VolumeID]) > 0:
		o.Proof = orphan.Proved
	case !marked:
		o.Proof = orphan.ByName
		o.Obstacle = cmp.Or(o.Obstacle, "it carries no cluster's mark, so any cluster of the project may have made it")
	}
	o.Caution = caution("it holds data, which a backup tool may rely on", o.Proof)

	// Deleting a backup also deletes the snapshot that the driver took for it.
	isStaging := func(other openstack.Snapshot) bool {
		return other.ID == snapshot.SnapshotID && other.Name == snapshot.Name
	}
	if slices.ContainsFunc(s.Snapshots, isStaging) {
		o.Requires = []string{snapshot.SnapshotID}
	}
	return o
}

// ErrNoBackups marks the answer of a cloud that offers this user no backups.
var ErrNoBackups = errors.New("the cloud offers no backups")

// Backups returns the project's backups in every status, with their metadata.
func (s *Service) Backups(ctx context.Context) ([]openstack.Snapshot, error) {
	backups, err := s.cloud.BackupsWithMetadata(ctx)
	if s.backups.isNotOffered(err) {
		return nil, fmt.Errorf("%w: %w", ErrNoBackups, err)
	}
	return backups, err
}
