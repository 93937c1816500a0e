package infra

import (
	"context"
	"errors"
	"slices"

	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/inventory"
)

// maxObserveRounds bounds how often an observer starts over because it has proved something gone, or because the
// cloud's answers contradict each other.
const maxObserveRounds = 6

// observer reads the cloud until the cloud and the record agree. Where they differ, the cause may be a stale read, an
// incomplete list, a resource that is gone, or a record that is older than the cluster.
type observer struct {
	provisioner *Provisioner
	// listAllKinds also lists the optional kinds of which the record has none.
	listAllKinds bool
	// lagIsOver is set once inventory.MaxLag has passed, so that reads show every write from before the observer began.
	lagIsOver bool
	// provedGone holds the keys of the recorded resources that are proved gone.
	provedGone []string
	// everRecovered holds the key, by ID, of each unrecorded resource that some observation has found.
	everRecovered map[string]string
}

// observeForDelete reads all that the cluster may have, and matches a copy of the record with it. It forgets a resource
// only on proof, and fails on doubt.
func (p *Provisioner) observeForDelete(ctx context.Context) (*observation, error) {
	r := &observer{provisioner: p, listAllKinds: true, everRecovered: map[string]string{}}
	return r.run(ctx)
}

// observeForBuild is observeForDelete, but saves the lists that a cluster has no use for while its record is accurate.
func (p *Provisioner) observeForBuild(ctx context.Context) (*observation, error) {
	hasServers := p.cluster.Record().Has(kindServer)
	r := &observer{provisioner: p, listAllKinds: !hasServers, everRecovered: map[string]string{}}
	return r.run(ctx)
}

func (r *observer) run(ctx context.Context) (*observation, error) {
	for range maxObserveRounds {
		o, err := r.observeWithoutLag(ctx)
		switch {
		case err != nil:
			return nil, err
		case len(o.contradictions) > 0:
			continue
		case len(o.notFound) == 0:
			return o, nil
		}

		if err := r.proveGone(ctx, o); err != nil {
			return nil, err
		}
	}
	return nil, fault.Errorf("its answers keep contradicting each other").WithFix(fixRunAgain)
}

// observeWithoutLag returns the first observation that more time would not change, or else the one after
// inventory.MaxLag. It fails if every observation in all that time had a contradiction.
func (r *observer) observeWithoutLag(ctx context.Context) (*observation, error) {
	var last *observation
	var readErr error
	anyConsistent := false
	err := inventory.AwaitCreated(ctx, "the cluster's resources", func(ctx context.Context) (bool, error) {
		last, readErr = r.observeOnce(ctx)
		if readErr != nil {
			return true, nil // It is returned below, since AwaitCreated would take a NotFound for "not yet".
		}

		consistent := len(last.contradictions) == 0
		anyConsistent = anyConsistent || consistent
		mayChange := !r.lagIsOver && last.mayBeStale()
		return consistent && !mayChange, nil
	})

	switch {
	case readErr != nil:
		return nil, readErr
	case !errors.Is(err, inventory.ErrNotShown):
		return last, err
	case !anyConsistent:
		return nil, errors.Join(last.contradictions...)
	}
	r.lagIsOver = true
	return last, nil
}

// mayBeStale reports whether stale reads could explain how the cloud differs from the record: they lack what was just
// created, and still show what was just deleted.
func (o *observation) mayBeStale() bool {
	mayBeNew := func(key string) bool {
		m := o.record.Machine(machineOf(key))
		wasSeenToRun := kindOf(key) == kindServer && m != nil && m.Stage.Reached(state.Booted)
		return !wasSeenToRun
	}
	return len(o.recovered) > 0 || slices.ContainsFunc(o.notFound, mayBeNew)
}

func (r *observer) observeOnce(ctx context.Context) (*observation, error) {
	o := r.provisioner.newObservation()
	o.vanished = slices.Clone(r.provedGone)
	for _, key := range r.provedGone {
		o.record.Edit(key, func(entry *state.Resource) { entry.ID, entry.Rules = "", nil })
	}

	if err := o.list(ctx, r.kindsToList(o.record)...); err != nil {
		return nil, err
	}
	if err := o.matchRecord(ctx); err != nil {
		return nil, err
	}
	if err := r.checkStillListed(ctx, o); err != nil {
		return nil, err
	}
	if len(o.recovered) > 0 {
		r.listAllKinds = true // A record that lacks one resource may lack others.
	}

	// The plans want the ports of the cluster's network, which may only now have been found.
	if o.portsNetworkID != o.record.Layout.NetworkID || o.portsNetworkID == "" {
		if err := o.list(ctx, kindPort); err != nil {
			return nil, err
		}
	}
	if err := o.listListeners(ctx); err != nil {
		return nil, err
	}
	return o, nil
}

func (r *observer) kindsToList(record *state.Record) []string {
	kinds := []string{kindNetwork, kindSubnet, kindRouter, kindSecurityGroup, kindFloatingIP, kindServer}
	if record.Has(kindServer) && record.Layout.NetworkID != "" {
		kinds = append(kinds, kindPort)
	} else {
		kinds = append(kinds, allProjectPorts) // The network may have been built or chosen since the record was stored.
	}

	for _, kind := range []string{kindLoadBalancer, kindServerGroup, kindKeypair, kindCredential} {
		mayHaveBeenRebuilt := kind == kindLoadBalancer && record.Layout.LoadBalancers != ""
		if r.listAllKinds || len(r.provedGone) > 0 || record.Has(kind) || mayHaveBeenRebuilt {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// checkStillListed keeps one incomplete list from hiding an unrecorded resource that an earlier observation has found.
func (r *observer) checkStillListed(ctx context.Context, o *observation) error {
	for id, key := range r.everRecovered {
		if o.isListed(key, id) {
			continue
		}
		exists, err := o.readByID(ctx, key, id)
		if err != nil {
			return err
		}
		if exists {
			o.contradictions = append(o.contradictions, errUnlisted(key, id))
		} else {
			delete(r.everRecovered, id)
		}
	}

	for _, key := range o.recovered {
		r.everRecovered[o.idOf(key)] = key
	}
	return nil
}

// proveGone notes which of the resources that were not found are really gone. One that shows after all is found by the
// next observation.
func (r *observer) proveGone(ctx context.Context, o *observation) error {
	type result struct {
		verdict inventory.Verdict
		err     error
	}
	results := inventory.Each(o.notFound, func(key string) result {
		verdict, err := inventory.AwaitVerdict(ctx, func(ctx context.Context) (inventory.Verdict, error) {
			return r.provisioner.proveAbsence(ctx, o.record, key)
		})
		return result{verdict: verdict, err: err}
	})

	var errs []error
	for i, key := range o.notFound {
		switch verdict, err := results[i].verdict, results[i].err; {
		case err != nil:
			errs = append(errs, err)
		case verdict.Doubt != "":
			errs = append(errs, fault.
				Errorf("the cloud denies %s %s (%s), but %s, so it may still exist",
					displayKind(key), o.nameOf(key), o.idOf(key), verdict.Doubt).
				WithFix("run this command again later; if it is surely gone, delete what is left of it first"))
		case verdict.Gone:
			r.provedGone = append(r.provedGone, key)
		}
	}
	return errors.Join(errs...)
}
