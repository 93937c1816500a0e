package cli

import (
	"context"
	"errors"
	"fmt"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/state"
)

// allowLostRecord lets a command that deletes open a cluster whose state.json is lost.
func (t *target) allowLostRecord() {
	t.deletes = true
	t.cmd.Flags().StringVar(&t.clusterID, "cluster-id", "",
		"The cluster's `ID`, as in the names of its resources. It is needed only if the state has lost it.")
}

// load opens the cluster for the time of a call.
func (t *target) load(ctx context.Context, do func(context.Context, *state.Cluster) error) error {
	c, err := t.open(ctx)
	if err != nil {
		return err
	}

	wasSealed := c.Sealed()
	err = t.warnOrSeal(ctx, c)
	if err == nil {
		err = do(ctx, c)
	}
	if c.Sealed() && !wasSealed {
		t.notef("Sealed the state of %s. Every command now needs %s.", c.Name, state.PassphraseVariable)
	}
	closeErr := c.Close(ctx)
	return errors.Join(err, closeErr)
}

func (t *target) open(ctx context.Context) (*state.Cluster, error) {
	if !t.deletes {
		return t.store.Load(ctx, t.name)
	}

	c, err := t.store.LoadToDelete(ctx, t.name, "")
	if errors.Is(err, state.ErrIDUnknown) {
		id, findErr := t.findID(ctx)
		if findErr != nil {
			return nil, fmt.Errorf("%w: %w", err, findErr)
		}
		return t.store.LoadToDelete(ctx, t.name, id)
	}
	if err == nil && t.clusterID != "" && t.clusterID != c.Record().ID {
		return nil, usagef("cluster %s in %s has the ID %s, not %q", t.name, t.store, c.Record().ID, t.clusterID).
			withFix("leave out --cluster-id")
	}
	return c, err
}

// findID asks the cloud for the ID that the state has lost.
func (t *target) findID(ctx context.Context) (string, error) {
	if t.isSet("unregister") {
		return "unknown", nil // nothing in the cloud is touched
	}
	cloud, err := t.connect(ctx)
	if err != nil {
		return "", err
	}
	secrets, _ := t.store.Secrets(ctx, t.name) // without them, only --cluster-id is believed
	return infra.ResolveClusterID(ctx, cloud, t.name, t.clusterID, secrets)
}

// isSet reports whether the command has a boolean flag of that name, and it is true.
func (t *target) isSet(flag string) bool {
	value, err := t.cmd.Flags().GetBool(flag)
	return err == nil && value
}
