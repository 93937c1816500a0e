package lb

import (
	"context"
	"errors"
	"slices"

	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// createMonitor gives a pool its health monitor.
type createMonitor struct {
	pool    poolRef
	request openstack.NewMonitor
}

func (a createMonitor) target() string { return a.pool.key + " " + a.request.Type }

func (a createMonitor) summary() Summary {
	return Summary{Verb: verbCreate, Kind: kindMonitor, Name: a.pool.key, Detail: a.request.Type}
}

func (a createMonitor) apply(ctx context.Context, x *executor) error {
	a.request.PoolID = x.idOf(a.pool.ref)
	if err := x.clients.api.CreateMonitor(ctx, a.request); err != nil {
		return err
	}
	return x.awaitWrite(ctx)
}

// updateMonitor sets the name and the timing of a health monitor.
type updateMonitor struct {
	id       string
	poolKey  string
	have     openstack.Monitor
	name     string
	settings openstack.MonitorSettings
}

func (a updateMonitor) target() string { return a.id }

func (a updateMonitor) summary() Summary {
	return Summary{Verb: verbUpdate, Kind: kindMonitor, Name: a.poolKey}
}

func (a updateMonitor) apply(ctx context.Context, x *executor) error {
	if err := x.clients.api.UpdateMonitor(ctx, a.id, a.name, a.settings); err != nil {
		return err
	}
	return x.awaitWrite(ctx)
}

// deleteMonitor deletes a health monitor for good.
type deleteMonitor struct {
	id          string
	label       string
	monitorType string
}

func (a deleteMonitor) target() string { return a.id }

func (a deleteMonitor) summary() Summary {
	return Summary{Verb: verbDelete, Kind: kindMonitor, Name: a.label, Detail: a.monitorType}
}

func (a deleteMonitor) apply(ctx context.Context, x *executor) error {
	if err := x.clients.api.DeleteMonitor(ctx, a.id); err != nil {
		return err
	}
	return x.awaitWrite(ctx, a.id)
}

// pauseMonitor deletes a health monitor that resumeMonitor makes again later in the plan. plan_probes.go says why.
type pauseMonitor struct {
	poolID  string
	monitor openstack.Monitor
}

// pausedMonitor is one that the executor has deleted, and is yet to make again.
type pausedMonitor struct {
	poolID  string
	monitor openstack.Monitor
	// awaited tells that Octavia was seen to finish the deletion.
	awaited bool
}

func (a pauseMonitor) target() string { return a.monitor.ID }

func (a pauseMonitor) summary() Summary {
	return Summary{Verb: verbDelete, Kind: kindMonitor, Name: a.monitor.ID, Detail: "while members are removed"}
}

func (a pauseMonitor) apply(ctx context.Context, x *executor) error {
	if err := x.clients.api.DeleteMonitor(ctx, a.monitor.ID); err != nil {
		return err
	}
	paused := &pausedMonitor{poolID: a.poolID, monitor: a.monitor}
	x.pausedMonitors = append(x.pausedMonitors, paused)

	err := x.awaitWrite(ctx, a.monitor.ID)
	paused.awaited = err == nil
	return err
}

// resumeMonitor makes a paused monitor again, with these settings. It does nothing if the pause has not taken place.
type resumeMonitor struct {
	poolID    string
	monitorID string
	settings  openstack.MonitorSettings
}

func (a resumeMonitor) target() string { return a.monitorID }

func (a resumeMonitor) summary() Summary {
	return Summary{Verb: verbCreate, Kind: kindMonitor, Name: "of pool " + a.poolID, Detail: "in place of " + a.monitorID}
}

func (a resumeMonitor) apply(ctx context.Context, x *executor) error {
	i := slices.IndexFunc(x.pausedMonitors, func(paused *pausedMonitor) bool { return paused.poolID == a.poolID })
	if i < 0 {
		return nil
	}
	if !x.pausedMonitors[i].awaited {
		_ = x.awaitWrite(ctx, a.monitorID) // the create may succeed even if reads still fail
	}

	m := x.pausedMonitors[i].monitor
	request := openstack.NewMonitor{
		MonitorSettings: a.settings,
		PoolID:          a.poolID,
		Name:            m.Name,
		Type:            m.Type,
		Tags:            m.Tags,
		Enabled:         m.Enabled,
	}
	if err := x.clients.api.CreateMonitor(ctx, request); err != nil {
		return err
	}
	x.pausedMonitors = slices.Delete(x.pausedMonitors, i, i+1)
	return x.awaitWrite(ctx)
}

// lostMonitors describes the monitors that were paused and not made again. A later pass makes those of a model again,
// but knows nothing of one that a person has made.
func (x *executor) lostMonitors() error {
	var errs []error
	for _, paused := range x.pausedMonitors {
		m := paused.monitor
		errs = append(errs, fault.Errorf("health monitor %s (name %q, type %s, delay %d, timeout %d, max retries %d) "+
			"of pool %s was deleted and could not be made again",
			m.ID, m.Name, m.Type, m.Delay, m.Timeout, m.MaxRetries, paused.poolID).
			WithFix("if it was made by hand, create it again"))
	}
	return errors.Join(errs...)
}
