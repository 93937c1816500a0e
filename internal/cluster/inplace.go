package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/diff"
	"cleat/internal/fault"
)

// This file has what an update changes in the cluster without replacing a server: labels, taints, and how Secrets are
// stored.

// nodeChange is a Node whose labels or taints are not those of its group.
type nodeChange struct {
	name   string
	group  spec.Group
	fields diff.Fields
}

func (r *Run) nodeChanges(
	record *state.Record, nodes map[string]*corev1.Node, retiring []string,
) (changes []nodeChange) {
	for _, m := range record.Machines {
		node := nodeOf(nodes, record, m.Name)
		group, groupExists := r.cluster.Spec.Group(m.Group)
		stays := !m.Stage.Reached(state.Leaving) && !slices.Contains(retiring, m.Name)
		if node == nil || !groupExists || !stays || !m.Stage.Reached(state.Joined) {
			continue
		}
		if differs, fields := kube.CompareWithGroup(node, group); differs {
			changes = append(changes, nodeChange{name: m.Name, group: group, fields: fields})
		}
	}
	return changes
}

// planInPlace runs after planAddons, which has connected to the API or has warned that it could not.
func (r *Run) planInPlace(ctx context.Context, plan *infra.Plan) {
	if !plan.Record.Initialised || plan.Uncompared != nil {
		return
	}
	if mustEncryptSecrets(plan.Record) {
		plan.Changes = append(plan.Changes, infra.Change{
			Action: infra.Update, Kind: "Secrets", Name: "all", Detail: "store them again, encrypted",
		})
	}

	nodes, err := r.kube.Nodes(ctx)
	if err != nil {
		plan.Uncompared = err
		plan.Warnf("the Nodes' labels and taints were not compared: %v", err)
		return
	}
	for _, change := range r.nodeChanges(plan.Record, nodes, plan.Retire) {
		line := infra.Change{Action: infra.Update, Kind: "Node", Name: change.name, Diff: change.fields}
		plan.Changes = append(plan.Changes, line)
		if kube.Evicts(change.fields) {
			plan.Warnf("group %q gets a NoExecute taint, which ends each pod that does not tolerate it at once, "+
				"whatever its disruption budget says", change.group.Name)
		}
	}
}

// updateNodes gives each Node that stays the labels and the taints of its group.
func (r *Run) updateNodes(ctx context.Context, retiring []string) error {
	nodes, err := r.readNodes(ctx)
	if err != nil {
		return err
	}
	for _, change := range r.nodeChanges(r.cluster.Record(), nodes, retiring) {
		err := r.step(ctx, "update Node "+change.name, func(ctx context.Context) error {
			return kube.Retry(ctx, func() error { return r.kube.ApplyGroup(ctx, change.name, change.group) })
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// allEncrypt reports whether every API server encrypts the Secrets that it writes.
func allEncrypt(record *state.Record) bool {
	return !slices.ContainsFunc(record.Machines, func(m state.Machine) bool {
		return m.IsControlPlane() && m.Stage != state.Released && !m.Inputs.EncryptsSecrets
	})
}

func mustEncryptSecrets(record *state.Record) bool {
	return !record.SecretsEncrypted && allEncrypt(record)
}

var errSecretsDenied = errors.New("admission denies a write of these Secrets, so they stay unencrypted")

// ignoreDeniedSecrets lets servers be replaced although some Secrets stay unencrypted. The validation warns of those.
func ignoreDeniedSecrets(err error) error {
	if errors.Is(err, errSecretsDenied) {
		return nil
	}
	return err
}

// encryptSecrets has the Secrets encrypted that were written before every API server did so.
func (r *Run) encryptSecrets(ctx context.Context) error {
	record := r.cluster.Record()
	if mustEncryptSecrets(record) {
		var denied []string
		err := r.step(ctx, "encrypt the stored Secrets", func(ctx context.Context) error {
			return kube.Retry(ctx, func() (err error) {
				denied, err = r.kube.RewriteSecrets(ctx)
				return err
			})
		})
		if err != nil {
			return err
		}
		if len(denied) > 0 {
			return fault.Errorf("%w: %s", errSecretsDenied, strings.Join(denied, ", ")).
				WithFix(`see why with "kubectl get secret NAME -o yaml | kubectl replace -f -"; ` +
					"correct or delete them, and run this again")
		}
	}
	return r.cluster.Change(ctx, func(changed *state.Record) { changed.SecretsEncrypted = allEncrypt(record) })
}
