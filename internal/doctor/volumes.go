package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/checkup"
	"cleat/internal/installed"
	"cleat/internal/inventory"
	"cleat/internal/node"
	"cleat/internal/volume"
)

// stuckAfter is how long a volume may keep a status that usually passes within seconds.
const stuckAfter = 15 * time.Minute

// storageState is what Cinder and Kubernetes each know of the cluster's volumes.
type storageState struct {
	volume.Storage
	attachments []storagev1.VolumeAttachment
	nodes       []*corev1.Node
}

// readStorage reads in the order that volume.Storage needs.
func (c *cluster) readStorage(ctx context.Context) (st storageState, err error) {
	st.Driver = c.Driver
	st.Cluster = cmp.Or(c.Name, c.program(installed.Driver).Flag("cluster"), defaultClusterName)
	st.Volumes, _, err = c.volumes().List(ctx, "", 0)
	if err != nil {
		return st, err
	}
	if err := st.ReadObjects(ctx, c.kube); err != nil {
		return st, err
	}
	attachments, err := c.kube.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	if err != nil {
		return st, err
	}
	st.attachments = attachments.Items
	st.nodes, err = c.nodes()
	return st, err
}

// volumeRead is Cinder's answer about the volume of a PersistentVolume.
type volumeRead struct {
	volume volume.Volume
	err    error
}

// readVolumes answers for each PersistentVolume in order. A volume that the list lacks is asked for by its ID, and all
// those together, since the proof that one is missing takes a second.
func (c *cluster) readVolumes(ctx context.Context, st storageState) []volumeRead {
	listed := map[string]volume.Volume{}
	for _, v := range st.Volumes {
		listed[v.ID] = v
	}
	return inventory.Each(st.Persistent, func(pv corev1.PersistentVolume) volumeRead {
		id := volume.IDOf(c.Driver, pv)
		if v, ok := listed[id]; ok || id == "" {
			return volumeRead{volume: v}
		}
		v, err := c.volumes().Get(ctx, id)
		return volumeRead{volume: v, err: err}
	})
}

func (c *cluster) checkVolumes(ctx context.Context, r *checkup.Result) {
	st, err := c.readStorage(ctx)
	if err != nil {
		readFailed(r, err)
		return
	}

	used := map[string]bool{}
	for i, read := range c.readVolumes(ctx, st) {
		pv, v, err := st.Persistent[i], read.volume, read.err
		id := volume.IDOf(c.Driver, pv)
		if id == "" {
			continue
		}
		used[strings.ToLower(id)] = true
		switch {
		case errors.Is(volume.KindOf(err), volume.ErrNotFound) && pv.DeletionTimestamp == nil:
			r.Fail(checkup.Finding{
				Object:  "PersistentVolume " + pv.Name,
				Problem: fmt.Sprintf("Cinder has no volume %s in this project and region", id),
				Fix: "check the project and [Global] region; " +
					"if the volume was deleted, delete the PersistentVolume and its claim",
			})
		case errors.Is(volume.KindOf(err), volume.ErrNotFound):
		case err != nil:
			r.ReadFailed(err)
			return
		default:
			st.checkVolume(r, pv, v)
		}
	}
	r.Passf("%s, none stuck or orphaned", checkup.Count(len(used), "volume"))
	c.checkAttachments(r, st)
	c.checkClaims(r, st)
	st.warnOfOrphans(r)
}

func (st storageState) checkVolume(r *checkup.Result, pv corev1.PersistentVolume, v volume.Volume) {
	object := "PersistentVolume " + pv.Name
	if problem, found := volume.Diagnose(v); found {
		severity := checkup.Warning
		if problem.Inaccessible {
			severity = checkup.Failed
		}
		r.Add(severity, checkup.FromError(problem.Err).About(object))
		return
	}

	briefStatuses := []string{"creating", "reserved", "attaching", "detaching", "extending", "deleting"}
	since := cmp.Or(v.Updated.Time, v.Created.Time)
	if slices.Contains(briefStatuses, v.Status) && !since.IsZero() && time.Since(since) > stuckAfter {
		date := since.UTC().Format("2006-01-02 15:04 UTC")
		r.Fail(checkup.Finding{
			Object:  object,
			Problem: fmt.Sprintf("volume %s is stuck: it has been %s since %s", v.ID, v.Status, date),
			Fix:     "ask the cloud's operator to finish or undo that (openstack volume set --state)",
		})
		return
	}

	if pv.Status.Phase == corev1.VolumeFailed {
		message := cmp.Or(pv.Status.Message, "Kubernetes gives no reason")
		r.Fail(becauseOfMessage("it could not be reclaimed", message).About(object))
	}
	for _, serverID := range v.Servers() {
		if !st.asksFor(pv.Name, serverID) {
			r.Warn(checkup.Finding{
				Object: object,
				Problem: fmt.Sprintf("volume %s is attached to server %s, which no VolumeAttachment asks for, "+
					"so no pod elsewhere can use it", v.ID, serverID),
				Fix: "make sure that the server does not use it, then run: openstack server remove volume " + serverID + " " + v.ID,
			})
		}
	}
}

// asksFor reports whether a VolumeAttachment wants a volume on a server. One whose Node has no known server counts too.
func (st storageState) asksFor(pvName, serverID string) bool {
	return slices.ContainsFunc(st.attachments, func(a storagev1.VolumeAttachment) bool {
		if name := a.Spec.Source.PersistentVolumeName; name == nil || *name != pvName {
			return false
		}
		i := slices.IndexFunc(st.nodes, func(n *corev1.Node) bool { return n.Name == a.Spec.NodeName })
		if i < 0 {
			return true
		}
		id, err := node.ParseProviderID(st.nodes[i].Spec.ProviderID)
		return err != nil || id.ServerID == serverID
	})
}

func (c *cluster) checkAttachments(r *checkup.Result, st storageState) {
	for _, a := range st.attachments {
		object := "VolumeAttachment " + a.Name
		switch {
		case a.Spec.Attacher != c.Driver:
		case a.Status.DetachError != nil:
			state := "the volume cannot be detached from Node " + a.Spec.NodeName
			r.Fail(becauseOfMessage(state, a.Status.DetachError.Message).About(object))
		case a.Status.AttachError != nil && !a.Status.Attached:
			state := "the volume cannot be attached to Node " + a.Spec.NodeName
			r.Fail(becauseOfMessage(state, a.Status.AttachError.Message).About(object))
		case !a.Status.Attached && a.DeletionTimestamp == nil && time.Since(a.CreationTimestamp.Time) > stuckAfter:
			problem := "nothing attaches the volume to Node " + a.Spec.NodeName
			r.Fail(checkup.Finding{Object: object, Problem: problem, Fix: readDriverLog})
		}
	}
}

const readDriverLog = "check that the volume driver's controller runs, and read its log and those of its sidecars"

func (c *cluster) checkClaims(r *checkup.Result, st storageState) {
	for _, claim := range st.Claims {
		// Kubernetes sets the annotation once it wants a volume, which may be only when a pod does.
		provisioner := claim.Annotations["volume.kubernetes.io/storage-provisioner"]
		if claim.Status.Phase != corev1.ClaimPending || provisioner != c.Driver {
			continue
		}
		object := "PersistentVolumeClaim " + claim.Namespace + "/" + claim.Name
		if event := c.lastWarning(&claim); event != "" {
			r.Fail(becauseOfMessage("it is pending, and its last warning says", event).About(object))
		} else if time.Since(claim.CreationTimestamp.Time) > stuckAfter {
			r.Fail(checkup.Finding{Object: object, Problem: "it is pending, and has no warning", Fix: readDriverLog})
		}
	}
}

// warnOfOrphans only warns: the cluster's name is all that marks a volume, and another cluster may have the same.
func (st storageState) warnOfOrphans(r *checkup.Result) {
	for _, v := range st.UnusedVolumes() {
		object := "volume " + checkup.Choice(v.ID, v.Name)
		if v.Origin.Kind == volume.Unproven {
			r.Warn(checkup.Finding{
				Object: object,
				Problem: fmt.Sprintf("it has the marks of cluster %q and is in no PersistentVolume, but %s",
					st.Cluster, v.Origin.Reason),
				Fix: "find out who made it; to keep it and end this warning, " +
					"run: openstack volume unset --property " + st.Driver + "/cluster " + v.ID,
			})
			continue
		}
		r.Warn(checkup.Finding{
			Object: object,
			Problem: fmt.Sprintf("it is orphaned: made for a cluster named %q, %s, of %d GiB, and in no PersistentVolume",
				st.Cluster, v.Status, v.GiB),
			Fix: "if no other cluster of that name uses it and its data is not needed, " +
				"delete it with: cleat inventory --prune --include " + v.ID,
		})
	}
}
