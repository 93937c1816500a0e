package infra

import (
	"context"
	"slices"
	"time"

	"cleat/internal/cluster/state"
	"cleat/internal/sim"
)

// restore puts an older record back, as a user does with a backup of state.json.
func (s *scene) restore(backup *state.Record) {
	s.t.Helper()
	s.ok(s.with(s.t.Context(), func(ctx context.Context, p *Provisioner) error {
		return p.cluster.Change(ctx, func(r *state.Record) { *r = *backup.Clone() })
	}))
}

// join does in Nova and in the record what the layer above does when every server joins.
func (s *scene) join() {
	s.t.Helper()
	s.ok(s.with(s.t.Context(), func(ctx context.Context, p *Provisioner) error {
		for _, m := range p.cluster.Record().Machines {
			if err := p.WithdrawKey(ctx, m.Name); err != nil {
				return err
			}
		}
		return nil
	}))
	s.serve()
}

// setStage notes what the layer above would of some machines.
func (s *scene) setStage(stage state.Stage, names ...string) {
	s.t.Helper()
	s.ok(s.with(s.t.Context(), func(ctx context.Context, p *Provisioner) error {
		return p.cluster.Change(ctx, func(r *state.Record) {
			for _, name := range names {
				r.Machine(name).Stage = stage
			}
		})
	}))
}

// replaceServer is one step of a rolling update.
func (s *scene) replaceServer(name string) {
	s.t.Helper()
	s.ok(s.tryUpdate(s.t.Context(), name))
	s.join()
	s.setStage(state.Released, name)
	s.update()
}

func (s *scene) lagReads(lag time.Duration, services ...sim.Service) {
	s.cloud.Configure(func(o *sim.Options) {
		o.ReadLag = map[sim.Service]time.Duration{}
		for _, service := range services {
			o.ReadLag[service] = lag
		}
	})
}

// recordedIDs returns the ID of each recorded resource, by key.
func (s *scene) recordedIDs() map[string]string {
	ids := map[string]string{}
	for key, entry := range s.record().Resources {
		ids[key] = entry.ID
	}
	return ids
}

// cloudWrites returns the writes since the last reset, without those to the state.
func (s *scene) cloudWrites() sim.Requests {
	return s.cloud.Requests().Writes().Where(func(r sim.Request) bool { return r.Service != sim.Swift })
}

// updateOnlyTheState runs an update that must write nothing to the cloud.
func (s *scene) updateOnlyTheState() {
	s.t.Helper()
	s.cloud.ResetRequests()
	s.ok(s.tryUpdate(s.t.Context(), ""))
	if writes := s.cloudWrites(); len(writes) > 0 {
		s.t.Errorf("the update wrote:\n%s", writes)
	}
}

// expectToOutlast makes what a test has just added by hand part of what must outlast the cluster.
func (s *scene) expectToOutlast(before []sim.Resource) {
	all := s.cloud.Resources("")
	s.before = slices.DeleteFunc(all, func(r sim.Resource) bool {
		return slices.Contains(before, r) && !slices.Contains(s.before, r)
	})
}
