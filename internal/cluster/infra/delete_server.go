package infra

import (
	"context"
	"errors"
	"regexp"
	"strings"

	"cleat/internal/cluster/machineset"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// firstDisk matches the device of a root volume, on any bus.
var firstDisk = regexp.MustCompile(`^/dev/(h|s|v|xv)da$`)

// serverVolumes holds the IDs of a server's volumes.
type serverVolumes struct {
	attached []string
	// root is the volume that Nova made for the server, or "".
	root string
	// deleteOnTermination are the others that Nova would delete with the server. The CSI driver never asks for that,
	// so a user has attached them.
	deleteOnTermination []string
}

// readServerVolumes returns none for a server that Nova does not find.
func (p *Provisioner) readServerVolumes(
	ctx context.Context, record *state.Record, machine, serverID string,
) (volumes serverVolumes, err error) {
	shown, _, err := readOne(ctx, serverID, p.cloud.ServerDisks)
	if errors.Is(err, openstack.ErrTooOld) { // Such a Nova cannot attach a volume with delete_on_termination either.
		return volumes, nil
	}
	if err != nil {
		return volumes, err
	}

	m := record.Machine(machine)
	hasOnlyRoot := m != nil && m.Inputs.RootVolume.SizeGB > 0 && len(shown.Volumes) == 1
	for _, volume := range shown.Volumes {
		volumes.attached = append(volumes.attached, volume.ID)
		if !volume.DeleteOnTermination {
			continue
		}

		isRoot := hasOnlyRoot || volume.ID == record.Resources[keyOf(kindRootVolume, machine)].ID
		if !isRoot {
			isRoot, err = p.isFirstDisk(ctx, volume.ID, serverID)
		}
		switch {
		case err != nil:
			return volumes, err
		case isRoot:
			volumes.root = volume.ID
		default:
			volumes.deleteOnTermination = append(volumes.deleteOnTermination, volume.ID)
		}
	}
	return volumes, nil
}

func (p *Provisioner) isFirstDisk(ctx context.Context, volumeID, serverID string) (bool, error) {
	volume, err := retryRead(ctx, func(ctx context.Context) (openstack.Volume, error) {
		return p.cloud.Volume(ctx, volumeID)
	})
	attachment, _ := find(volume.Attachments, func(a openstack.VolumeAttachment) bool { return a.ServerID == serverID })
	return firstDisk.MatchString(attachment.Device), err
}

// checkNoneIsLost fails if deleting the server would delete a user's volume, and its data.
func (v serverVolumes) checkNoneIsLost(machine, serverID string) error {
	if len(v.deleteOnTermination) == 0 {
		return nil
	}
	return fault.
		Errorf("deleting server %s would delete volume %s, which the cluster did not create",
			machine, strings.Join(v.deleteOnTermination, ", ")).
		WithFix(`detach it, or run "openstack --os-compute-api-version 2.85 server volume set `+
			`--preserve-on-termination %s %s"`, serverID, v.deleteOnTermination[0])
}

// deleteServer records the server's root volume first, since Nova leaves that behind after some failures.
func (p *Provisioner) deleteServer(ctx context.Context, machine, id string) error {
	record := p.cluster.Record()
	volumes, err := p.readServerVolumes(ctx, record, machine, id)
	if err != nil {
		return err
	}
	if err := volumes.checkNoneIsLost(machine, id); err != nil {
		return err
	}
	if volumes.root != "" {
		err := p.editResource(ctx, keyOf(kindRootVolume, machine), func(r *state.Resource) { r.ID = volumes.root })
		if err != nil {
			return err
		}
	}

	portID := machinePortID(record, machine)
	gone, err := p.requestServerDeletion(ctx, id, portID)
	if gone || err != nil {
		return err
	}
	return p.awaitServerGone(ctx, id, portID)
}

func (p *Provisioner) proveServerAbsence(ctx context.Context, id, portID string) (inventory.Verdict, error) {
	return retryRead(ctx, func(ctx context.Context) (inventory.Verdict, error) {
		return inventory.ServerAbsence(ctx, p.cloud, id, portID)
	})
}

// requestServerDeletion returns when Nova has accepted the request, or when the server is proved to be gone already.
func (p *Provisioner) requestServerDeletion(ctx context.Context, id, portID string) (gone bool, err error) {
	var sendErr error
	verdict, err := inventory.AwaitVerdict(ctx, func(ctx context.Context) (inventory.Verdict, error) {
		sendErr = retryWrite(ctx, func() error { return p.cloud.DeleteOrFail(ctx, openstack.AllServers(), id) })
		if sendErr == nil {
			return inventory.Verdict{}, nil
		}
		if !openstack.Is(sendErr, openstack.NotFound) {
			return inventory.Verdict{}, fault.Wrap(sendErr).WithFix("if it is locked, unlock it, and run this command again")
		}

		verdict, err := p.proveServerAbsence(ctx, id, portID)
		if !verdict.Gone && verdict.Doubt == "" {
			verdict.Doubt = "Nova still shows it"
		}
		return verdict, err
	})
	if err == nil && verdict.Doubt != "" {
		err = fault.Errorf("%w; yet %s, so it may still run", sendErr, verdict.Doubt).WithFix(fixRunAgain)
	}
	return verdict.Gone, err
}

// awaitServerGone also waits out the moment in which Nova shows a server as DELETED, and still counts it.
func (p *Provisioner) awaitServerGone(ctx context.Context, id, portID string) error {
	return poll(ctx, serverTimeout, "server "+id+" to be deleted", func() (bool, error) {
		if err := p.completeServerDeletion(ctx, id); err != nil {
			return false, err
		}

		verdict, err := inventory.AwaitVerdict(ctx, func(ctx context.Context) (inventory.Verdict, error) {
			return p.proveServerAbsence(ctx, id, portID)
		})
		if err == nil && verdict.Doubt != "" {
			err = fault.
				Errorf("server %s is unknown to Nova, but %s, so it may still run", id, verdict.Doubt).
				WithFix("run this command again, or delete that port if the cloud's operator says that the server is gone")
		}
		return verdict.Gone, err
	})
}

// completeServerDeletion waits until Nova no longer shows a server whose deletion it has accepted. If Nova only
// soft-deletes it, the server keeps its port and its volume, so it is then deleted by force.
func (p *Provisioner) completeServerDeletion(ctx context.Context, id string) error {
	_, softDeleted, err := p.awaitServer(ctx, id, "be deleted", func(s openstack.Server, found bool) bool {
		return !found || s.Status == machineset.StatusSoftDeleted
	})
	if err != nil || !softDeleted {
		return err
	}

	if err := retryWrite(ctx, func() error { return p.cloud.ForceDeleteServer(ctx, id) }); err != nil {
		return err
	}
	_, _, err = p.awaitServer(ctx, id, "be deleted", func(_ openstack.Server, found bool) bool { return !found })
	return err
}
