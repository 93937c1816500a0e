package sim

import (
	"cmp"
	"net/http"
)

// restoreBackup restores a backup to a new volume. A restore to a volume that exists is not simulated.
//
// Backup drivers that store data bring back the metadata of the volume that was backed up, and also its name and
// description unless the request has a name. Cinder notes the backup last.
func (c *Cloud) restoreBackup(r *call) (reply, error) {
	request, _ := unwrap[struct {
		Name string `json:"name"`
	}](r, "restore")
	backup, err := c.backupKind().visible(r, r.PathValue("id"))
	if err != nil {
		return reply{}, err
	}
	if backup.Status != volumeAvailable {
		return reply{}, refuse(http.StatusBadRequest, "Invalid backup: Backup status must be available")
	}

	v := c.newVolume(Volume{
		Name: cmp.Or(request.Name, "restore_backup_"+backup.ID), Description: "auto-created_from_restore_from_backup",
		Status: "restoring-backup", Size: backup.Size, ProjectID: r.project(),
	}, must(c.volumeType("standard")))

	succeed := func() {
		if request.Name == "" && backup.VolumeName != "" {
			v.Name, v.Description = backup.VolumeName, backup.VolumeDescription
		}
		v.Metadata = merged(backup.VolumeMetadata, map[string]string{"src_backup_id": backup.ID})
		v.Status = volumeAvailable
	}

	c.startStorageWork(WorkCreate, succeed, func() { v.Status = "error_restoring" })
	restore := object{"backup_id": backup.ID, "volume_id": v.ID, "volume_name": v.Name}
	return reply{status: http.StatusAccepted, body: object{"restore": restore}}, nil
}
