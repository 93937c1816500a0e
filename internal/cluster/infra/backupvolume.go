package infra

import (
	"context"
	"slices"

	"cleat/internal/cluster/backup"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// The volume with the backups outlives the cluster, so the record does not list it among the resources to delete.

// BackupVolumes returns the cluster's, oldest first. There is one, unless a create took effect after it was repeated,
// or somebody has made a copy with the same name and metadata.
func BackupVolumes(ctx context.Context, cloud *openstack.Client, cluster *state.Cluster) ([]openstack.Volume, error) {
	record := cluster.Record()
	named, err := retryRead(ctx, func(ctx context.Context) ([]openstack.Volume, error) {
		return cloud.VolumesNamed(ctx, backup.VolumeName(cluster.Mark()))
	})
	if err != nil {
		return nil, err
	}
	volumes := filter(named, func(v openstack.Volume) bool { return v.Metadata[backup.ClusterItem] == record.ID })

	// The recorded one may have been renamed, or be too new for the list.
	id := record.Layout.Backups.VolumeID
	if id != "" && !slices.ContainsFunc(volumes, func(v openstack.Volume) bool { return v.ID == id }) {
		recorded, found, err := readOne(ctx, id, cloud.Volume)
		if err != nil {
			return nil, err
		}
		if found {
			volumes = append(volumes, recorded)
		}
	}
	slices.SortFunc(volumes, func(a, b openstack.Volume) int { return a.Created.Compare(b.Created.Time) })
	return volumes, nil
}

// BackupVolume returns the one that the cluster writes to, if there is any.
func (p *Provisioner) BackupVolume(ctx context.Context) (volume openstack.Volume, found bool, err error) {
	volumes, err := BackupVolumes(ctx, p.cloud, p.cluster)
	if len(volumes) == 0 {
		return volume, false, err
	}
	recorded := p.cluster.Record().Layout.Backups.VolumeID
	if volume, found := find(volumes, func(v openstack.Volume) bool { return v.ID == recorded }); found {
		return volume, true, nil
	}
	return volumes[0], true, nil
}

// EnsureBackupVolume creates the volume unless it exists, and records it once it can be used.
func (p *Provisioner) EnsureBackupVolume(ctx context.Context) error {
	volume, found, err := p.BackupVolume(ctx)
	if err == nil && !found {
		volume, err = p.createBackupVolume(ctx)
	}
	if err != nil {
		return fault.Wrap(err).WithFix("or choose another backup.store")
	}

	id := volume.ID
	err = poll(ctx, volumeTimeout, "volume "+id+" to be created", func() (bool, error) {
		volume, found, err = readOne(ctx, id, p.cloud.Volume)
		return found && volume.Status != "creating", err
	})
	if err != nil {
		return err
	}
	if volume.Status == "error" {
		return fault.Errorf("volume %s, which is for the backups, has the status error", id).
			WithFix(`see "openstack volume message list"; if it holds no backup, delete it and run this command again`)
	}

	return p.cluster.Change(ctx, func(r *state.Record) {
		backups := &r.Layout.Backups
		backups.VolumeID, backups.VolumeSizeGB, backups.Zone = id, int(volume.GiB), ""
		if slices.Contains(p.backupZones(r), volume.Zone) {
			backups.Zone = volume.Zone
		}
	})
}

// backupZones returns the zones of the control plane, unless Cinder's are known to be others.
func (p *Provisioner) backupZones(record *state.Record) (zones []string) {
	if p.cluster.Spec.Storage.IgnoreVolumeZone {
		return nil
	}
	for _, m := range record.Machines {
		if m.IsControlPlane() && m.Zone != "" && !m.Stage.Reached(state.Leaving) {
			zones = append(zones, m.Zone)
		}
	}
	return zones
}

func (p *Provisioner) createBackupVolume(ctx context.Context) (openstack.Volume, error) {
	wanted := p.cluster.Spec
	request := openstack.NewVolume{
		Name:        backup.VolumeName(p.mark),
		Description: "The encrypted backups of etcd of the cluster " + p.cluster.Name,
		GiB:         int64(wanted.Backup.VolumeSizeGB),
		Type:        wanted.Storage.VolumeType,
		Metadata:    map[string]string{backup.ClusterItem: p.clusterID},
	}

	cinderZones, _ := p.cloud.ZoneNames(ctx, openstack.Cinder) // without them, Cinder chooses
	request.Zone, _ = find(p.backupZones(p.cluster.Record()), func(zone string) bool {
		return slices.Contains(cinderZones, zone)
	})
	return p.cloud.CreateVolume(ctx, request)
}

// MoveBackupVolume returns once a volume is attached to one machine's server alone. With "" it is attached to none.
// The control plane servers that it is taken from must be stopped, or have unmounted it.
func (p *Provisioner) MoveBackupVolume(ctx context.Context, id, machine string) error {
	record := p.cluster.Record()
	target := ServerID(record, machine)

	return poll(ctx, volumeTimeout, "volume "+id+" to be moved", func() (bool, error) {
		volume, err := p.cloud.Volume(ctx, id)
		if err != nil {
			return false, err
		}

		others := filter(volume.Servers(), func(server string) bool { return server != target })
		switch {
		case volume.Status == "available" && target != "":
			return false, p.cloud.AttachVolume(ctx, target, volume)
		case volume.Status == "available":
			return true, nil
		case volume.Status != "in-use":
			return false, nil
		case len(others) == 0:
			return target != "", nil
		case !isControlPlaneServer(record, others[0]):
			return false, fault.Errorf("volume %s, which has the backups, is attached to server %s", id, others[0]).
				WithFix(`detach it with "openstack server remove volume", and run this command again`)
		default:
			return false, p.cloud.DetachVolume(ctx, others[0], id)
		}
	})
}

func isControlPlaneServer(record *state.Record, serverID string) bool {
	return slices.ContainsFunc(record.Machines, func(m state.Machine) bool {
		return m.IsControlPlane() && ServerID(record, m.Name) == serverID
	})
}

// DeleteBackupVolume deletes a volume with all the backups on it.
func (p *Provisioner) DeleteBackupVolume(ctx context.Context, id string) error {
	return p.deleteVolume(ctx, id)
}
