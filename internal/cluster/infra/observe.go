package infra

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"cleat/internal/cluster/state"
	"cleat/internal/inventory"
)

// maxSurveyRounds bounds how often a survey starts over because it has proved something gone, or a list has failed it.
const maxSurveyRounds = 6

// survey reads the cloud until the cloud and the record agree. Where they differ, the cause may be a read that is
// behind, a list that is incomplete, a resource that is gone, or a record that is older than the cluster.
type survey struct {
	*Provisioner
	// everyKind also lists the kinds of which the record has none.
	everyKind bool
	// waited is set once inventory.MaxLag has passed, so that reads show every write from before the survey.
	waited bool
	// gone holds the keys of the recorded resources that are proved gone.
	gone []string
	// sighted holds the key, by ID, of each resource that some view has recorded again.
	sighted map[string]string
}

// observe reads all that the cluster may have, and brings a copy of the record into line with it. It forgets a
// resource only on proof, and fails on doubt.
func (p *Provisioner) observe(ctx context.Context) (*view, error) {
	s := &survey{Provisioner: p, everyKind: true, sighted: map[string]string{}}
	return s.run(ctx)
}

// observeForBuild is observe, but saves the lists that a cluster has no use for while its record holds true.
func (p *Provisioner) observeForBuild(ctx context.Context) (*view, error) {
	s := &survey{Provisioner: p, everyKind: !p.cluster.Record().Has(kindServer), sighted: map[string]string{}}
	return s.run(ctx)
}

func (s *survey) run(ctx context.Context) (*view, error) {
	for range maxSurveyRounds {
		v, err := s.awaitView(ctx)
		switch {
		case err != nil:
			return nil, err
		case len(v.doubts) > 0:
			continue
		case len(v.missing) == 0:
			return v, nil
		}

		if err := s.proveGone(ctx, v); err != nil {
			return nil, err
		}
	}
	return nil, errors.New("its answers keep contradicting each other: run this command again, and tell the cloud's operator if it stays so")
}

// awaitView returns the first view that more time would not change, or else the one after inventory.MaxLag. It fails if
// no view in all that time was free of doubt.
func (s *survey) awaitView(ctx context.Context) (*view, error) {
	var last *view
	var readErr error
	alwaysInDoubt := true
	err := inventory.AwaitCreated(ctx, "the cluster's resources", func(ctx context.Context) (bool, error) {
		last, readErr = s.look(ctx)
		if readErr != nil {
			return true, nil //nolint:nilerr // returned below, since a NotFound would count as "not yet" here
		}
		alwaysInDoubt = alwaysInDoubt && len(last.doubts) > 0
		return len(last.doubts) == 0 && (s.waited || !last.mayBeLagging()), nil
	})

	switch {
	case readErr != nil:
		return nil, readErr
	case !errors.Is(err, inventory.ErrNotShown):
		return last, err
	case alwaysInDoubt:
		return nil, errors.Join(last.doubts...)
	}
	s.waited = true
	return last, nil
}

// mayBeLagging reports whether reads that are behind could explain how the cloud differs from the record: they lack
// what was just created, and still show what was just deleted.
func (v *view) mayBeLagging() bool {
	mayBeNew := func(key string) bool {
		kind, name := kindOf(key)
		m := v.record.Machine(name)
		seenToRun := kind == kindServer && m != nil && m.Stage.Reached(state.Booted)
		return !seenToRun
	}
	return len(v.recovered) > 0 || slices.ContainsFunc(v.missing, mayBeNew)
}

// look reads the cloud once.
func (s *survey) look(ctx context.Context) (*view, error) {
	v := s.newView()
	v.lost = slices.Clone(s.gone)
	for _, key := range s.gone {
		v.record.Edit(key, func(r *state.Resource) { r.ID, r.Rules = "", nil })
	}

	if err := v.readAll(ctx, s.kindsToList(v.record)...); err != nil {
		return nil, err
	}
	if err := v.settle(ctx); err != nil {
		return nil, err
	}
	if err := s.checkSighted(ctx, v); err != nil {
		return nil, err
	}
	if len(v.recovered) > 0 {
		s.everyKind = true
	}

	if v.portsNetworkID != v.record.Layout.NetworkID || v.portsNetworkID == "" {
		if err := v.read(ctx, kindPort); err != nil {
			return nil, err
		}
	}
	return v, v.readBranches(ctx)
}

func (s *survey) kindsToList(record *state.Record) []string {
	kinds := []string{kindNetwork, kindSubnet, kindRouter, kindGroup, kindFloatingIP, kindServer}
	if record.Has(kindServer) && record.Layout.NetworkID != "" {
		kinds = append(kinds, kindPort)
	} else {
		kinds = append(kinds, projectPorts) // the network may have been built or chosen since the record was stored
	}

	for _, kind := range []string{kindLoadBalancer, kindServerGroup, kindKeypair, kindCredential} {
		mayHaveBeenRebuilt := kind == kindLoadBalancer && record.Layout.LoadBalancers != ""
		if s.everyKind || len(s.gone) > 0 || record.Has(kind) || mayHaveBeenRebuilt {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// checkSighted keeps one incomplete list from hiding an unrecorded resource that an earlier view has shown.
func (s *survey) checkSighted(ctx context.Context, v *view) error {
	for id, key := range s.sighted {
		if v.listed(key, id) {
			continue
		}
		exists, err := v.exists(ctx, key, id)
		if err != nil {
			return err
		}
		if exists {
			v.doubts = append(v.doubts, errUnlisted(key, id))
		} else {
			delete(s.sighted, id)
		}
	}

	for _, key := range v.recovered {
		s.sighted[v.idOf(key)] = key
	}
	return nil
}

// proveGone notes which of a view's missing resources are gone. One that shows after all is found by the next view.
func (s *survey) proveGone(ctx context.Context, v *view) error {
	type result struct {
		inventory.Verdict
		err error
	}
	results := inventory.Each(v.missing, func(key string) result {
		verdict, err := inventory.AwaitVerdict(ctx, func(ctx context.Context) (inventory.Verdict, error) {
			return s.absence(ctx, v.record, key, v.idOf(key))
		})
		return result{verdict, err}
	})

	var errs []error
	for i, key := range v.missing {
		kind, _ := kindOf(key)
		switch r := results[i]; {
		case r.err != nil:
			errs = append(errs, r.err)
		case r.Doubt != "":
			errs = append(errs, fmt.Errorf("the cloud denies %s %s (%s), but %s, so it may still exist: "+
				"run this command again later; if it is surely gone, delete what is left of it first", noun(kind), s.nameOf(key), v.idOf(key), r.Doubt))
		case r.Gone:
			s.gone = append(s.gone, key)
		}
	}
	return errors.Join(errs...)
}
