package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/state"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
	"cleat/internal/volume"
)

// A restore deletes nothing that the cluster made after the backup. This file finds those things, for its report.

const madeLater = "made after the backup"

// planLaterResources adds to a plan the workers, load balancers, volumes and snapshots that are newer than the backup.
func (r *Run) planLaterResources(ctx context.Context, plan *RestorePlan) {
	laterWorkers := func(ctx context.Context, since time.Time) ([]infra.Change, error) {
		return r.laterWorkers(ctx, plan.Record, since)
	}
	for _, find := range []func(context.Context, time.Time) ([]infra.Change, error){
		laterWorkers, r.laterLoadBalancers, r.laterVolumes, r.laterSnapshots,
	} {
		changes, err := find(ctx, plan.backup.Taken)
		plan.Changes = append(plan.Changes, changes...)
		if err != nil && !errors.Is(err, openstack.ErrNoService) {
			plan.Warnf(`not all that was %s is listed, and none of it is deleted; "cleat inventory" will show it: %v`,
				madeLater, err)
		}
	}
}

func (r *Run) laterWorkers(
	ctx context.Context, record *state.Record, since time.Time,
) (changes []infra.Change, err error) {
	servers, err := r.listServers(ctx, r.Cloud)
	for _, m := range record.Machines {
		server, found := servers[infra.ServerID(record, m.Name)]
		if found && isJoinedWorker(m) && server.Created.After(since) {
			changes = append(changes, infra.Change{
				Action: actionReboot, Kind: "server", Name: m.Name, ID: server.ID,
				Detail: madeLater + "; its kubelet registers again",
			})
		}
	}
	return changes, err
}

func isJoinedWorker(m state.Machine) bool {
	return !m.IsControlPlane() && m.Stage.Reached(state.Joined) && !m.Stage.Reached(state.Leaving)
}

func (r *Run) laterLoadBalancers(ctx context.Context, since time.Time) (changes []infra.Change, err error) {
	record := r.cluster.Record()
	all, err := r.Cloud.LoadBalancers(ctx)

	cluster := owner.Cluster{Name: r.cluster.Mark(), IDs: []string{record.ID}}
	footprint := cluster.FootprintIn(owner.Project{LoadBalancers: all})
	own := footprint.LoadBalancers
	for _, shared := range footprint.Shared { // without its listeners, any load balancer counts as shared
		own = append(own, shared.LoadBalancer)
	}

	for _, loadBalancer := range own {
		if !loadBalancer.CreatedAt.Before(since) {
			changes = append(changes, kept("load balancer", loadBalancer.Name, loadBalancer.ID, madeLater))
		}
	}
	return changes, err
}

// driverVolumes returns the volumes that carry the metadata of the cluster's driver, with their origins by ID.
func (r *Run) driverVolumes(ctx context.Context) (own []openstack.Volume, origins map[string]volume.Origin, err error) {
	record := r.cluster.Record()
	all, _, err := r.Cloud.Volumes(ctx, "", 0)

	origins = volume.Origins(record.ID, all)
	for _, v := range all {
		if origins[v.ID].Kind != volume.Foreign {
			own = append(own, v)
		}
	}
	return own, origins, err
}

func (r *Run) laterVolumes(ctx context.Context, since time.Time) (changes []infra.Change, err error) {
	volumes, origins, err := r.driverVolumes(ctx)
	for _, v := range volumes {
		if v.Created.Before(since) {
			continue
		}
		detail := fmt.Sprintf("%s; %d GiB", madeLater, v.GiB)
		if claim := origins[v.ID].Claim; claim != "" {
			detail += ", for claim " + claim
		}
		changes = append(changes, kept("volume", v.Name, v.ID, detail))
	}
	return changes, err
}

func (r *Run) laterSnapshots(ctx context.Context, since time.Time) (changes []infra.Change, err error) {
	record := r.cluster.Record()
	snapshots, err := r.Cloud.Snapshots(ctx, openstack.KindSnapshot, "")
	for _, snapshot := range snapshots {
		isOwn := volume.SnapshotOrigin(record.ID, snapshot).Kind == volume.Original
		if isOwn && !snapshot.Created.Before(since) {
			changes = append(changes, kept("snapshot", snapshot.Name, snapshot.ID, madeLater))
		}
	}
	return changes, err
}

func kept(kind, name, id, detail string) infra.Change {
	return infra.Change{Action: infra.Keep, Kind: kind, Name: name, ID: id, Detail: detail}
}

// warnOfMovedVolumes names each volume that the restored cluster wants on one Node, and that has moved to another
// server since the backup. Its pod cannot start until it is detached there.
func (r *Run) warnOfMovedVolumes(ctx context.Context, h *Health) {
	wantedOn, err := r.wantedAttachments(ctx)
	var volumes []openstack.Volume
	if err == nil && len(wantedOn) > 0 {
		volumes, _, err = r.Cloud.Volumes(ctx, "", 0)
	}
	if err != nil {
		h.warnf("the volumes were not compared with the restored cluster: %v", err)
		return
	}

	for _, v := range volumes {
		node, isWanted := wantedOn[v.ID]
		if !isWanted || v.Multiattach {
			continue
		}
		for _, server := range v.Servers() {
			if server != r.serverID(node) {
				h.warnf(`volume %s is attached to server %s, but the restored cluster needs it on Node %s: `+
					`run "openstack server remove volume %[2]s %[1]s"`, v.ID, server, node)
			}
		}
	}
}

// wantedAttachments returns, by a volume's ID, the Node on which the cluster wants it.
func (r *Run) wantedAttachments(ctx context.Context) (map[string]string, error) {
	attachments, err := r.kube.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	volumes, err := r.kube.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}

	handles := map[string]string{}
	for _, pv := range volumes.Items {
		if pv.Spec.CSI != nil {
			handles[pv.Name] = pv.Spec.CSI.VolumeHandle
		}
	}
	wantedOn := map[string]string{}
	for _, attachment := range attachments.Items {
		if id := handles[volumeNameOf(attachment)]; id != "" && attachment.DeletionTimestamp == nil {
			wantedOn[id] = attachment.Spec.NodeName
		}
	}
	return wantedOn, nil
}

func volumeNameOf(attachment storagev1.VolumeAttachment) string {
	if name := attachment.Spec.Source.PersistentVolumeName; name != nil {
		return *name
	}
	return ""
}
