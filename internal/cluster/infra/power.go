package infra

import (
	"context"
	"slices"
	"time"

	"cleat/internal/cluster/machineset"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

const (
	statusStopped = "SHUTOFF"
	// stopTimeout is several times what Nova gives a server to shut down. One whose host is down never stops.
	stopTimeout = 5 * time.Minute
)

// isHalted reports whether a server with this status of Nova's surely runs nothing, and will not go on by itself.
func isHalted(status string) bool {
	return slices.Contains([]string{statusStopped, "SHELVED", "SHELVED_OFFLOADED", machineset.StatusSoftDeleted}, status)
}

// StopServer returns once a machine's server is shut down, or gone.
func (p *Provisioner) StopServer(ctx context.Context, machine string) error {
	id := ServerID(p.cluster.Record(), machine)
	if id == "" {
		return nil
	}

	err := poll(ctx, stopTimeout, "server "+id+" to stop", func() (bool, error) {
		server, err := p.cloud.Server(ctx, id)
		switch {
		case openstack.Is(err, openstack.NotFound):
			return p.isGone(ctx, openstack.AllServers(), id, false)
		case err != nil || isHalted(server.Status):
			return err == nil, err
		}

		err = p.cloud.StopServer(ctx, id)
		mayBeStopping := server.Status == machineset.StatusActive || server.Status == machineset.StatusError
		if openstack.Is(err, openstack.Conflict) && mayBeStopping {
			return false, nil
		}
		return false, err
	})
	if err != nil {
		return fault.Wrap(err).WithFix("or delete server %s", id)
	}
	return nil
}

// StartServer starts a machine's server, if that is shut down.
func (p *Provisioner) StartServer(ctx context.Context, machine string) error {
	id := ServerID(p.cluster.Record(), machine)
	return retryWrite(ctx, func() error {
		server, err := p.cloud.Server(ctx, id)
		if err != nil || server.Status != statusStopped {
			return err
		}
		return p.cloud.StartServer(ctx, id)
	})
}

// RebootServer restarts a machine's server, if that runs.
func (p *Provisioner) RebootServer(ctx context.Context, machine string) error {
	id := ServerID(p.cluster.Record(), machine)
	return retryWrite(ctx, func() error {
		server, err := p.cloud.Server(ctx, id)
		if err != nil || server.Status != machineset.StatusActive {
			return err
		}
		return p.cloud.RebootServer(ctx, id)
	})
}
