// Package volume manages the Cinder volumes, snapshots and backups of one cloud, for the CSI controller service.
//
// Every call reads before it writes, so it can be repeated after a time-out or a crash, and it succeeds only once the
// cloud has finished. Reads may lag behind writes and a 404 may be wrong, so ErrNotFound is returned only on proof.
//
// # The life of a volume
//
//  1. Service.Create (create.go) resolves the type (types.go), the zone (placement.go) and the content (source.go).
//     Cinder accepts any number of volumes of one name, so unique.go looks before and after it creates, and
//     duplicates.go deletes the unused ones. createcheck.go decides whether the result is what was asked for.
//  2. Service.Attach (attach.go) asks Nova, within the server's limit (attachlimit.go), and waits for Cinder.
//  3. On the server, package disk finds the device, formats it and mounts it.
//  4. Service.Expand (size.go), Service.Retype (retype.go) and Service.CreateSnapshot (snapshotcreate.go) may follow.
//  5. Service.Detach (detach.go) returns when neither Nova nor Cinder has the attachment.
//  6. Service.Delete (delete.go) refuses a volume that is attached, and returns when it is gone.
//
// # When a Node leaves
//
// Nothing here watches Nodes. Kubernetes calls Service.Detach for each volume of the Node. If the server still exists,
// Nova detaches the volume as usual. If the server is shelved or deleted, detach.go hands over to lostserver.go,
// which removes an attachment from Cinder only on proof that the server is gone. No volume is deleted with its Node.
//
// # Shared by all calls
//
// operation.go admits one call per volume and holds the waits. records.go reads from Cinder and proves absence.
// errors.go sorts failures into the kinds that become gRPC codes. origin.go tells the driver's own volumes from copies.
package volume
