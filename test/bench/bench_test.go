// Package bench measures programs as processes, at the HTTP boundary. Start it with `make bench`;
// docs/explanation/performance.md has the method.
package bench

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	cloudapi "k8s.io/cloud-provider/api"

	"cleat/internal/localkube"
	"cleat/test/bench/rig"
)

// silence is longer than either program pauses while it waits for the cloud.
const silence = 15 * time.Second

// noAddressPass keeps the reading of all Nodes' addresses, due every five minutes, out of the count for other work.
const noAddressPass = "--node-status-update-frequency=1h"

// BenchmarkCompare gives the contenders the same work, one after the other.
func BenchmarkCompare(b *testing.B) {
	all := contenders(b)
	c := openCloud(b, 100)
	r := openReport(b, c.name)
	for _, work := range []struct {
		name string
		do   func(*trial, *cloud)
	}{
		{name: "nodes", do: nodes},
		{name: "services", do: services},
		{name: "routes", do: routes},
		{name: "volumes", do: volumes},
	} {
		b.Run(work.name, func(b *testing.B) {
			for _, who := range all {
				program := who.controller
				if work.name == "volumes" {
					program = who.driver
				}
				if program == nil {
					continue
				}
				b.Run(who.name, func(b *testing.B) {
					b.Cleanup(func() { c.deleteLeftovers(b) })
					work.do(newTrial(b, who, r), c)
				})
			}
		})
	}
}

func (t *trial) awaitInitialised(k *cluster, count int) time.Time {
	return t.await("the Nodes to be initialised", func() bool { return k.countNodes(localkube.Initialised) == count })
}

func nodes(t *trial, c *cloud) {
	k := newCluster(t.B)
	k.register(c.servers, nil)
	t.startController(k, c.config())
	done := t.awaitInitialised(k, len(c.servers))
	t.settle(2 * time.Second)
	t.finish("Initialise 100 Nodes", done, "")

	t.begin()
	inParallel(20, 8, func(i int) error {
		const notReady = `{"status": {"conditions": [{"type": "Ready", "status": "False"}]}}`
		_, err := k.CoreV1().Nodes().PatchStatus(t.Context(), c.servers[i].Name, []byte(notReady))
		return err
	})

	time.Sleep(20 * time.Second)
	server := "servers/" + c.servers[7].ID
	c.nova.send("POST", server+"/action", `{"os-stop": null}`)
	stopped, remark := time.Now(), "shutdown not noticed"
	noticed := t.within(time.Until(t.began.Add(time.Minute)), func() bool { return k.countNodes(isShutDown) == 1 })
	if noticed {
		remark = fmt.Sprintf("shutdown noticed in %.0f s", time.Since(stopped).Seconds())
	} else {
		t.missedGoal(remark)
	}

	time.Sleep(time.Until(t.began.Add(time.Minute)))
	t.finish("A minute with 20 of them NotReady", t.began, remark)
	c.nova.send("POST", server+"/action", `{"os-start": null}`)
	poll(t.B, "the server to run", func() bool { return c.nova.send("GET", server, "").Status == "ACTIVE" })
}

func isShutDown(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Key == cloudapi.TaintNodeShutdown
	})
}

func services(t *trial, c *cloud) {
	const count, ports, members = 10, 3, 20
	k := newCluster(t.B)
	k.register(c.servers[:members], nil)
	t.startController(k, c.config(), noAddressPass)
	t.awaitInitialised(k, members)
	t.settle(2 * time.Second)

	t.begin()
	k.expose(count, ports, nil)
	done := t.await("the Services' addresses", func() bool { return k.published() == count })
	t.awaitPools(c, count*ports, members)
	t.finish("Create 10 Services of 3 ports on 20 Nodes", done, "")

	t.begin()
	k.register(c.servers[members:members+1], nil)
	done = t.awaitPools(c, count*ports, members+1)
	t.finish("One Node joins those 30 pools", done, "")

	t.startController(k, c.config(), noAddressPass)
	done = t.awaitPools(c, count*ports, members+1)
	restart := t.finish("Restart on that cluster", done, "")
	if restart.Writes > 0 {
		t.missedGoal("the restart wrote to the cloud")
	}
}

// awaitPools returns the time of the last request before a silence in which the cloud is as it should be.
func (t *trial) awaitPools(c *cloud, count, members int) (done time.Time) {
	poll(t.B, "the pools to be whole", func() bool {
		done = t.settle(silence)
		whole := slices.DeleteFunc(c.octavia.list("lbaas/pools"), func(pool item) bool {
			return len(pool.Members) != members || pool.Provisioning != "ACTIVE"
		})
		return len(whole) == count
	})
	return done
}

func routes(t *trial, c *cloud) {
	const count, limit = 50, 90 * time.Second
	k := newCluster(t.B)
	k.register(c.servers[:count], func(i int, node *corev1.Node) {
		node.Spec.PodCIDRs = []string{fmt.Sprintf("10.244.%d.0/24", i)}
	})
	t.startController(k, c.config())
	t.awaitInitialised(k, count)

	t.startController(k, c.config()+"[Route]\nrouter-id="+c.routerID+"\n",
		"--cluster-cidr=10.244.0.0/16", "--allocate-node-cidrs")
	t.within(limit, func() bool { return k.countNodes(isRouted) == count })

	// The Nodes' conditions may be set before the cloud has everything, so the work is done when the cloud says so.
	var done time.Time
	var routes, pairs int
	isComplete := func() bool { return routes == count && pairs == count }
	_ = wait.PollUntilContextCancel(t.Context(), 5*time.Second, true, func(context.Context) (bool, error) {
		done = time.Now()
		routes, pairs = len(c.neutron.send("GET", "routers/"+c.routerID, "").Routes), len(c.pairedPorts())
		return isComplete() || time.Since(t.began) > limit, nil
	})

	if isComplete() {
		t.finish("Routes for 50 Nodes", done, "")
		return
	}

	remark := fmt.Sprintf("%d routes and %d address pairs after %.0f s", routes, pairs, limit.Seconds())
	t.finish("Routes for 50 Nodes", t.began, remark)
	t.missedGoal("the routes are incomplete")
}

func isRouted(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeNetworkUnavailable && c.Status == corev1.ConditionFalse
	})
}

func volumes(t *trial, c *cloud) {
	const count = 20
	sidecars := t.startDriver(c.config())
	t.begin()
	t.cycleVolumes(sidecars, count, c.servers)
	t.finish("Create, attach, detach and delete 20 volumes", time.Now(), "")
}

// cycleVolumes has as many workers as the provisioner by default.
func (t *trial) cycleVolumes(sidecars *rig.Sidecars, count int, servers []item) {
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	inParallel(count, 100, func(i int) error {
		return sidecars.Cycle(ctx, fmt.Sprint("pvc-", i), servers[i%len(servers)].ID)
	})
}
