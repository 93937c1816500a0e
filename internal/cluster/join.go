package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/graph"
	"cleat/internal/inventory"
)

const (
	consoleLines = 30
	// maxConsoles keeps an error readable when a whole group fails in the same way.
	maxConsoles = 2
	// tokenMargin allows for a server's clock, and for a join that starts at the last moment.
	tokenMargin = 15 * time.Minute
	// joinGrace is what a control plane join that an earlier run began gets, before it counts as failed.
	joinGrace = 2 * time.Minute
)

// joiner lets servers into the cluster.
type joiner struct {
	*Run
	nodes    *inventory.Poller[*corev1.Node]
	consoles chan struct{}
}

// joinAll lets in every server that is not yet serving: workers at once, and the control plane one by one, since
// etcd takes one new member at a time.
func (r *Run) joinAll(ctx context.Context, leaving []string) error {
	newcomers := r.machines(func(m state.Machine) bool {
		return !m.Stage.Reached(state.Serving) && !slices.Contains(leaving, m.Name)
	})
	if len(newcomers) == 0 {
		return nil
	}
	if err := r.cluster.Hold(ctx); err != nil {
		return err
	}
	polling, stop := context.WithCancel(ctx)
	defer stop()
	client := r.kube
	j := &joiner{r, inventory.NewPoller(polling, func(ctx context.Context, _ []string) (map[string]*corev1.Node, error) { return client.Nodes(ctx) }),
		make(chan struct{}, maxConsoles)}
	var tasks []graph.Task
	var founder, last []string
	for _, m := range newcomers {
		if m.First {
			founder = []string{"join " + m.Name}
		}
	}
	for _, m := range newcomers {
		join := graph.Task{Name: "join " + m.Name, Waits: true, Run: func(ctx context.Context) error { return j.join(ctx, m) }}
		if !m.Stage.Reached(state.Joined) {
			if !m.First {
				join.Needs = founder
			}
			if !m.First && m.Role == spec.ControlPlane {
				join.Needs, last = slices.Concat(founder, last), []string{join.Name}
			}
			tasks = append(tasks, join)
		}
		tasks = append(tasks, graph.Task{
			Name: "await Node " + m.Name, Needs: []string{join.Name}, Waits: true, Run: func(ctx context.Context) error { return j.awaitReady(ctx, m) },
		})
	}
	if err := graph.Run(ctx, tasks, 1, r.Report); err != nil || !slices.ContainsFunc(newcomers, isControlPlane) {
		return err
	}
	return r.rebuild(ctx) // the new control plane servers become members of the load balancer
}

func isControlPlane(m state.Machine) bool { return m.Role == spec.ControlPlane }

// awaitNode waits for a check of a machine's Node to pass, and returns the check's last complaint.
func (j *joiner) awaitNode(ctx context.Context, m state.Machine, limit time.Duration, check func(*corev1.Node) error) error {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	serverID, complaint := infra.ServerID(j.cluster.Record(), m.Name), errors.New("it has no Node")
	for limited.Err() == nil {
		_, _, err := j.nodes.Wait(limited, m.Name, func(node *corev1.Node, _ bool) bool {
			if complaint = errors.New("it has no Node"); kube.RunsOn(node, serverID) {
				complaint = check(node)
			} else if node != nil {
				complaint = fmt.Errorf("a Node of that name has the provider ID %q, which is not this server's: delete that Node", node.Spec.ProviderID)
			}
			return complaint == nil
		})
		if err == nil {
			return nil
		}
		if limited.Err() == nil {
			complaint = err
		}
	}
	return complaint
}

func (j *joiner) awaitJoined(ctx context.Context, m state.Machine, limit time.Duration) error {
	return j.awaitNode(ctx, m, limit, func(node *corev1.Node) error {
		if _, marked := node.Labels[kube.ControlPlaneLabel]; m.Role == spec.ControlPlane && !marked {
			return errors.New("it has a Node, but kubeadm has not finished with its control plane")
		}
		return nil
	})
}

func (j *joiner) join(ctx context.Context, m state.Machine) error {
	token := j.secrets.Token(m.Name)
	if !m.First {
		if err := j.invite(ctx, m); err != nil {
			return err
		}
	}
	failure := j.awaitJoined(ctx, m, j.Wait)
	if ctx.Err() != nil {
		return context.Cause(ctx) // the token stays until it expires, so that the join can finish
	}
	err := kube.Retry(ctx, func() error { return j.kube.Withdraw(ctx, token) })
	if failure != nil {
		console := ""
		select {
		case j.consoles <- struct{}{}:
			console = j.console(ctx, m.Name)
		default:
		}
		return errors.Join(fmt.Errorf("server %s has not joined after %s: %w. %s%s",
			infra.ServerID(j.cluster.Record(), m.Name), j.Wait, failure, wayOut(m), console), err)
	}
	group, _ := j.cluster.Spec.Group(m.Group)
	if err == nil {
		err = kube.Retry(ctx, func() error { return j.kube.Label(ctx, m.Name, group.Labels) })
	}
	if err == nil {
		err = j.infra.WithdrawKey(ctx, m.Name)
	}
	if err != nil {
		return err
	}
	return j.advance(ctx, m.Name, state.Joined)
}

// wayOut is the remedy for a server that has not come to work.
func wayOut(m state.Machine) string {
	if m.First {
		return "Correct the cause and run this command again; if it lies in this first server, delete the cluster and create it anew."
	}
	return "Correct the cause and run this command again, which replaces the server if its spec has changed or you have deleted it."
}

// invite gives a server its token, unless an earlier run's invitation has got it in.
func (j *joiner) invite(ctx context.Context, m state.Machine) error {
	token := j.secrets.Token(m.Name)
	if m.Role == spec.ControlPlane {
		if m.Stage == state.Invited {
			grace := 2 * time.Second // one look
			if invited, err := j.kube.Invited(ctx, token); invited || err != nil {
				grace = max(grace, min(j.Wait, joinGrace))
			}
			if j.awaitJoined(ctx, m, grace) == nil {
				return nil
			}
		}
		if err := j.prepareControlPlane(ctx, m); err != nil {
			return err
		}
	}
	if err := j.advance(ctx, m.Name, state.Invited); err != nil {
		return err
	}
	return kube.Retry(ctx, func() error { return j.kube.Invite(ctx, m.Name, token, j.Wait+tokenMargin) })
}

func (j *joiner) awaitReady(ctx context.Context, m state.Machine) error {
	err := j.awaitNode(ctx, m, j.Wait, func(node *corev1.Node) error {
		if err := kube.Unfit(node); err != nil || m.Role != spec.ControlPlane {
			return err
		}
		return j.kube.ServesAPI(ctx, m.Name)
	})
	if err != nil {
		return fmt.Errorf("after %s %w: %s. %s", j.Wait, err, j.addonHint(ctx), wayOut(m))
	}
	return j.advance(ctx, m.Name, state.Serving)
}

// console returns the end of a server's console log as the last part of an error.
func (r *Run) console(ctx context.Context, machine string) string {
	log, err := r.infra.ConsoleLog(ctx, machine, consoleLines)
	if err != nil {
		return fmt.Sprintf(" Its console log could not be read: %v", err)
	}
	log = strings.Map(func(c rune) rune {
		if c != '\n' && unicode.IsControl(c) {
			return -1 // a console must not steer the reader's terminal
		}
		return c
	}, log)
	_, tokenSecret, _ := strings.Cut(r.secrets.Token(machine), ".")
	log = bootstrap.Redactor(r.cluster.Spec.Bootstrap, tokenSecret, r.secrets.Key(machine)).Replace(log)

	lines := strings.Split(strings.TrimSpace(log), "\n")
	if lines[0] == "" {
		return " Its console log is empty, so check that the image boots on this cloud"
	}
	return " The console log of " + machine + " ends:\n    | " + strings.Join(lines[max(len(lines)-consoleLines, 0):], "\n    | ")
}
