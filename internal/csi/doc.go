// Package csi is the Cinder CSI driver's process and its gRPC layer. It validates requests and translates them for
// package volume, which holds all decisions about the cloud; that package's comment follows a volume from there.
//
// The calls of the controller service, in the order of a volume's life:
//
//   - CreateVolume and GetCapacity: create.go, with parameters.go, capability.go, topology.go and claims.go.
//   - ControllerPublishVolume, ControllerExpandVolume, ControllerModifyVolume, ControllerUnpublishVolume and
//     DeleteVolume: volume.go.
//   - Snapshots and backups: snapshot.go. Lists and look-ups: list.go. Health: health.go.
//
// Between publishing and unpublishing, the kubelet calls the node service, which is package nodeservice.
//
// errors.go gives each kind of failure the code that the CSI specification prescribes. process.go logs in and wires
// the services from the flags in flags.go, and server.go serves them.
package csi
