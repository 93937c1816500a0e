package csi

import (
	"context"
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/timestamppb"

	"cleat/internal/volume"
)

// CreateSnapshot returns the snapshot or backup of the request's name once it is ready, and creates it unless it
// exists.
func (c *Controller) CreateSnapshot(
	ctx context.Context, req *spec.CreateSnapshotRequest,
) (*spec.CreateSnapshotResponse, error) {
	cloud, err := c.cloudFor(req.GetSecrets(),
		textField("name", req.GetName()),
		textField("source_volume_id", req.GetSourceVolumeId()))
	if err != nil {
		return nil, err
	}

	want, notes, err := snapshotParameters(req.GetParameters())
	if err != nil {
		return nil, err
	}
	c.logIgnored(req.GetName(), notes)
	want.Name, want.VolumeID = req.GetName(), req.GetSourceVolumeId()

	snapshot, err := cloud.CreateSnapshot(ctx, want)
	if err != nil {
		return nil, statusOf(err)
	}
	return &spec.CreateSnapshotResponse{Snapshot: describeSnapshot(snapshot)}, nil
}

// DeleteSnapshot succeeds once the snapshot or backup is gone, also if it already was.
func (c *Controller) DeleteSnapshot(
	ctx context.Context, req *spec.DeleteSnapshotRequest,
) (*spec.DeleteSnapshotResponse, error) {
	cloud, err := c.cloudFor(req.GetSecrets(), textField("snapshot_id", req.GetSnapshotId()))
	if err != nil {
		return nil, err
	}

	if err := cloud.DeleteSnapshot(ctx, req.GetSnapshotId()); err != nil {
		return nil, statusOf(err)
	}
	return &spec.DeleteSnapshotResponse{}, nil
}

// GetSnapshot reads a snapshot or backup, ready or not.
func (c *Controller) GetSnapshot(ctx context.Context, req *spec.GetSnapshotRequest) (*spec.GetSnapshotResponse, error) {
	cloud, err := c.cloudFor(req.GetSecrets(), textField("snapshot_id", req.GetSnapshotId()))
	if err != nil {
		return nil, err
	}

	snapshot, err := cloud.GetSnapshot(ctx, req.GetSnapshotId())
	if err != nil {
		return nil, statusOf(err)
	}
	return &spec.GetSnapshotResponse{Snapshot: describeSnapshot(snapshot)}, nil
}

// ListSnapshots lists the ready snapshots and backups, or the one that the request names.
func (c *Controller) ListSnapshots(
	ctx context.Context, req *spec.ListSnapshotsRequest,
) (*spec.ListSnapshotsResponse, error) {
	cloud, err := c.cloudFor(req.GetSecrets())
	if err != nil {
		return nil, err
	}

	limit := int(req.GetMaxEntries())
	if err := checkMaxEntries(limit); err != nil {
		return nil, err
	}
	snapshots, err := matchingSnapshots(ctx, cloud, req)
	if err != nil {
		return nil, statusOf(err)
	}

	response := &spec.ListSnapshotsResponse{}
	if limit > 0 && len(snapshots) > limit {
		snapshots = snapshots[:limit]
		response.NextToken = snapshots[limit-1].ID
	}
	for _, snapshot := range snapshots {
		entry := &spec.ListSnapshotsResponse_Entry{Snapshot: describeSnapshot(snapshot)}
		response.Entries = append(response.Entries, entry)
	}
	return response, nil
}

func matchingSnapshots(
	ctx context.Context, cloud *volume.Service, req *spec.ListSnapshotsRequest,
) ([]volume.Snapshot, error) {
	source := req.GetSourceVolumeId()
	if req.GetSnapshotId() == "" {
		return cloud.ListSnapshots(ctx, source, req.GetStartingToken())
	}

	snapshot, err := cloud.GetSnapshot(ctx, req.GetSnapshotId())
	if isNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if source != "" && !strings.EqualFold(source, snapshot.VolumeID) {
		return nil, nil
	}
	return []volume.Snapshot{snapshot}, nil
}

func describeSnapshot(s volume.Snapshot) *spec.Snapshot {
	return &spec.Snapshot{
		SnapshotId:     s.ID,
		SourceVolumeId: s.VolumeID,
		SizeBytes:      s.GiB * volume.GiB,
		CreationTime:   timestamppb.New(s.Created.Time),
		ReadyToUse:     s.Ready(),
	}
}
