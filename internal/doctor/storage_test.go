package doctor

import (
	storagev1 "k8s.io/api/storage/v1"

	"cleat/internal/csi"
	"cleat/internal/sim"
)

func (s clusterRig) testParameters() {
	for name, parameters := range map[string]map[string]string{
		"a": {"encryption": "true"},
		"b": {"availabilitty": "az1", "fsType": "xfs"},
	} {
		create(s, s.kube.Client.StorageV1().StorageClasses(),
			&storagev1.StorageClass{ObjectMeta: named(name), Provisioner: csi.DriverName, Parameters: parameters})
	}
	s.serveSnapshotClasses(volumeClass{
		ObjectMeta: named("c"), Driver: csi.DriverName, Parameters: map[string]string{"Type": "backup"},
	})

	s.run(s.conf).finds(
		`failed StorageClass a … "encryption" … encrypted: "true"`,
		`warning StorageClass b … "availabilitty" … did you mean availability`,
		`failed VolumeSnapshotClass c … type: backup`)
}

func (s clusterRig) testCopies() {
	marks := map[string]string{
		csi.DriverName + "/cluster": "kubernetes", "csi.storage.k8s.io/pv/name": "pvc-1", "src_backup_id": absentID,
	}
	s.AddVolume(sim.Volume{Name: "rescue", Metadata: marks})
	const description = "Created by OpenStack Cinder CSI driver"
	doubtful := s.AddVolume(sim.Volume{Name: "pvc-1", Description: description, Metadata: marks})

	s.run(s.conf).finds("warning volume " + doubtful.ID + " … may be a copy … find out who made it")
}
