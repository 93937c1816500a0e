package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/rollout"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/graph"
	"cleat/internal/inventory"
)

// A server boots with a bootstrap token in its user-data, and waits until the cluster knows that token. So cleat
// decides when a server joins: it creates the token's Secret, waits for the Node, and deletes the Secret again.

const (
	// maxConsoleLogs keeps an error readable when a whole group fails in the same way.
	maxConsoleLogs = 2
	// tokenMargin lengthens a token's life, for a server whose clock is ahead or that starts at the last moment.
	tokenMargin = 15 * time.Minute
	// earlierJoinTime is how long a control plane join that an earlier run began gets, before it counts as failed.
	earlierJoinTime = 2 * time.Minute
	// oneLookTime is enough for one list of the Nodes.
	oneLookTime = 2 * time.Second
)

var errNoNode = errors.New("it has no Node")

// joiner has servers join the cluster. Its methods run concurrently, one for each server.
type joiner struct {
	*Run
	// nodes lists the Nodes once for all who wait.
	nodes       *inventory.Poller[*corev1.Node]
	failedJoins atomic.Int32
}

// joinAll has every server join that is neither serving nor retiring, and waits until each is Ready.
func (r *Run) joinAll(ctx context.Context, retiring []string) error {
	joining := r.machines(func(m state.Machine) bool {
		return !m.Stage.Reached(state.Serving) && !slices.Contains(retiring, m.Name)
	})
	if len(joining) == 0 {
		return nil
	}
	if err := r.cluster.Hold(ctx); err != nil {
		return err
	}

	polling, stopPolling := context.WithCancel(ctx)
	defer stopPolling()
	client := r.kube // convergeCloud replaces r.kube while the poller may still run
	listNodes := func(ctx context.Context, _ []string) (map[string]*corev1.Node, error) { return client.Nodes(ctx) }
	j := &joiner{Run: r, nodes: inventory.NewPoller(polling, listNodes)}

	if err := graph.Run(ctx, j.tasks(joining), 1, r.Report); err != nil {
		return err
	}
	if !slices.ContainsFunc(joining, state.Machine.IsControlPlane) {
		return nil
	}
	return r.convergeCloud(ctx) // the new control plane servers become members of the load balancer
}

// tasks returns for each machine its join, unless that is done, and the wait for its Node to be Ready.
func (j *joiner) tasks(joining []state.Machine) []graph.Task {
	joinTask := func(machine string) string { return "join " + machine }
	joinsAfter := rollout.JoinsAfter(joining)

	var tasks []graph.Task
	for _, m := range joining {
		if !m.Stage.Reached(state.Joined) {
			var needs []string
			for _, earlier := range joinsAfter[m.Name] {
				needs = append(needs, joinTask(earlier))
			}
			tasks = append(tasks, graph.Task{
				Name:  joinTask(m.Name),
				Needs: needs,
				Waits: true,
				Run:   func(ctx context.Context) error { return j.join(ctx, m) },
			})
		}

		tasks = append(tasks, graph.Task{
			Name:  "await Node " + m.Name,
			Needs: []string{joinTask(m.Name)},
			Waits: true,
			Run:   func(ctx context.Context) error { return j.awaitReady(ctx, m) },
		})
	}
	return tasks
}

// join lets one server in, and then takes away its token and the key of its user-data, which any of its pods can read.
func (j *joiner) join(ctx context.Context, m state.Machine) error {
	if !m.First {
		if err := j.invite(ctx, m); err != nil {
			return err
		}
	}

	joinErr := j.awaitJoined(ctx, m, j.Wait)
	if ctx.Err() != nil {
		return context.Cause(ctx) // the token stays until it expires, so that the join can finish
	}
	tokenErr := j.deleteToken(ctx, m.Name)
	if joinErr != nil {
		failure := j.describeFailedJoin(ctx, m, joinErr)
		return errors.Join(failure, tokenErr)
	}
	if tokenErr != nil {
		return tokenErr
	}

	group, _ := j.cluster.Spec.Group(m.Group)
	if err := kube.Retry(ctx, func() error { return j.kube.ApplyGroup(ctx, m.Name, group) }); err != nil {
		return err
	}
	if err := j.infra.WithdrawKey(ctx, m.Name); err != nil {
		return err
	}
	return j.advance(ctx, m.Name, state.Joined)
}

// invite makes a server's token valid, unless the server has joined with the token of an earlier run.
func (j *joiner) invite(ctx context.Context, m state.Machine) error {
	if m.IsControlPlane() {
		joined := j.awaitEarlierJoin(ctx, m)
		if joined {
			return nil
		}
		if err := j.prepareControlPlaneJoin(ctx, m); err != nil {
			return err
		}
	}

	// The stage is stored first, since the server may be in the cluster from the moment that its token is valid.
	if err := j.advance(ctx, m.Name, state.Invited); err != nil {
		return err
	}
	return kube.Retry(ctx, func() error {
		return j.kube.CreateToken(ctx, m.Name, j.secrets.Token(m.Name), j.Wait+tokenMargin)
	})
}

// awaitEarlierJoin gives a control plane join that an earlier run began the time to finish, and reports whether it
// has. Starting anew would remove the etcd member that this join is setting up.
func (j *joiner) awaitEarlierJoin(ctx context.Context, m state.Machine) (joined bool) {
	if m.Stage != state.Invited {
		return false
	}

	limit := oneLookTime
	hasToken, err := j.kube.HasToken(ctx, j.secrets.Token(m.Name))
	mayBeJoining := hasToken || err != nil
	if mayBeJoining {
		limit = max(limit, min(j.Wait, earlierJoinTime))
	}
	return j.awaitJoined(ctx, m, limit) == nil
}

func (r *Run) deleteToken(ctx context.Context, machine string) error {
	return kube.Retry(ctx, func() error { return r.kube.DeleteToken(ctx, r.secrets.Token(machine)) })
}

// awaitJoined waits until kubeadm has finished on a server.
func (j *joiner) awaitJoined(ctx context.Context, m state.Machine, limit time.Duration) error {
	return j.awaitNode(ctx, m, limit, func(node *corev1.Node) error {
		if m.IsControlPlane() && !kube.IsControlPlane(node) {
			return errors.New("it has a Node, but kubeadm has not finished with its control plane")
		}
		return nil
	})
}

// awaitReady waits until a server that has joined can take pods, and records it as serving. In a new cluster whose pod
// network is the operator's to install, it stops short of that.
func (j *joiner) awaitReady(ctx context.Context, m state.Machine) error {
	var lacksPodNetwork bool
	err := j.awaitNode(ctx, m, j.Wait, func(node *corev1.Node) error {
		lacksPodNetwork = j.mayLackPodNetwork() && kube.LacksPodNetwork(node)
		if !lacksPodNetwork {
			if err := checkNodeWorks(ctx, j.kube, m, node); err != nil {
				return err
			}
		}
		return j.kube.CheckServingCertificate(ctx, m.Name)
	})
	if err != nil {
		hint := j.notReadyHint(ctx)
		return fault.Errorf("after %s %w: %s", j.Wait, err, hint).WithFix("%s", j.fixForFailedServer(m))
	}
	if lacksPodNetwork {
		return nil
	}
	return j.advance(ctx, m.Name, state.Serving)
}

// awaitNode waits until a machine has a Node that passes a check. When the time is up it returns the last failure.
func (j *joiner) awaitNode(
	ctx context.Context, m state.Machine, limit time.Duration, check func(*corev1.Node) error,
) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()

	serverID, lastErr := j.serverID(m.Name), errNoNode
	passes := func(node *corev1.Node, _ bool) bool {
		lastErr = checkNodeIsOfServer(node, serverID)
		if lastErr == nil {
			lastErr = check(node)
		}
		return lastErr == nil
	}

	// The poller gives up after a few failed lists, but the API may be down for longer while a control plane joins.
	for ctx.Err() == nil {
		_, _, err := j.nodes.Wait(ctx, m.Name, passes)
		if err == nil {
			return nil
		}
		if ctx.Err() == nil {
			lastErr = err
		}
	}
	return lastErr
}

func checkNodeIsOfServer(node *corev1.Node, serverID string) error {
	if node == nil {
		return errNoNode
	}
	if !kube.RunsOn(node, serverID) {
		return fault.Errorf("a Node of that name has the provider ID %q, which is not this server's", node.Spec.ProviderID).
			WithFix("delete that Node")
	}
	return nil
}

// describeFailedJoin adds the fix to the reason why a server has not joined, and for the first few its console log.
func (j *joiner) describeFailedJoin(ctx context.Context, m state.Machine, reason error) error {
	var console string
	failures := j.failedJoins.Add(1)
	if failures <= maxConsoleLogs {
		console = j.consoleExcerpt(ctx, m.Name)
	}

	failure := fault.Errorf("server %s has not joined after %s: %w", j.serverID(m.Name), j.Wait, reason).
		WithFix("%s", j.fixForFailedServer(m))
	return fmt.Errorf("%w.%s", failure, console)
}

// fixForFailedServer says what to do about a server that has not joined, or has not become Ready.
func (r *Run) fixForFailedServer(m state.Machine) string {
	const again = "correct the cause and run this command again"
	if r.restoring {
		return again + "; if it lies in this server, delete the server first"
	}
	if m.First {
		return again + "; if it lies in this first server, delete the cluster and create it anew"
	}
	return again + ", which replaces the server if its spec has changed or you have deleted it"
}
