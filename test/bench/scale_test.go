package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// BenchmarkScale gives cleat some work on the simulator, and then ten times as much. It fails if requests or memory
// grow faster than that. Seconds are only reported, since they depend on the machine.
func BenchmarkScale(b *testing.B) {
	const growth, mostMiB = 10, 500
	who, r := ownProgram(b), openReport(b, "scale")
	for _, work := range []struct {
		name  string
		sizes [2]int
		do    func(t *trial, size int) []result
		// requests is how many times more of them the larger size may take.
		requests int
	}{
		{"cluster", [2]int{500, 5000}, largeCluster, growth + 1},  // the number of polls depends on the machine
		{"volumes", [2]int{1000, 10000}, manyVolumes, growth + 4}, // too many to list: 8 requests for each, in place of 6
	} {
		b.Run(work.name, func(b *testing.B) {
			var results [2][]result
			for i, size := range work.sizes {
				b.Run(fmt.Sprint(size), func(b *testing.B) { results[i] = work.do(newTrial(b, who, r), size) })
			}
			for i := range min(len(results[0]), len(results[1])) {
				if small, large := results[0][i], results[1][i]; large.Requests > work.requests*small.Requests || large.MiB > min(growth*small.MiB, mostMiB) {
					b.Errorf("%s: %d requests and %.0f MiB, after %d and %.0f for a tenth", large.Work, large.Requests, large.MiB, small.Requests, small.MiB)
				}
			}
		})
	}
	b.Run("strangers", func(b *testing.B) {
		var results []result
		for _, strangers := range []int{0, 5000} {
			b.Run(fmt.Sprint(strangers), func(b *testing.B) { results = append(results, amongStrangers(newTrial(b, who, r), strangers)) })
		}
		if len(results) == 2 && results[1].Requests > results[0].Requests+4 {
			b.Errorf("%d requests among strangers, and %d alone", results[1].Requests, results[0].Requests)
		}
	})
}

// simulate returns a cloud with servers, and its cloud.conf.
func simulate(t *trial, count int) (cloud *sim.Cloud, config string, servers []item) {
	cloud = sim.New(sim.Options{Durations: sim.LabDurations(), Latency: slowAPI(), NoRequestLog: true})
	seed := cloud.Seed()
	subnet := cloud.AddSubnet(sim.SubnetSpec{NetworkID: seed.NetworkID, CIDR: "10.64.0.0/16", RouterID: seed.RouterID})
	for i := range count {
		server := cloud.AddServer(sim.ServerSpec{Name: fmt.Sprint("node-", i), Ports: []sim.PortSpec{{FixedIPs: []sim.FixedIP{{SubnetID: subnet.ID}}}}})
		servers = append(servers, item{ID: server.ID, Name: server.Name})
	}
	return cloud, strings.ReplaceAll(cloud.CloudConf(simtest.Serve(t, cloud)), seed.SubnetID, subnet.ID), servers
}

// largeCluster has a Service for every five Nodes, which are its members.
func largeCluster(t *trial, size int) (results []result) {
	const members = 5
	services := size / members
	cloud, config, servers := simulate(t, size+1)
	k := newCluster(t.B)
	label := func(i int, node *corev1.Node) { node.Labels["group"] = fmt.Sprint(i % size / members) }
	k.register(servers[:size], label)
	t.startController(k, config, noAddressPass)
	done := t.awaitInitialised(k, size)
	t.settle(2 * time.Second)
	results = append(results, t.finish(fmt.Sprintf("Initialise %d Nodes", size), done, ""))

	t.begin()
	k.expose(services, 1, func(i int) map[string]string {
		return map[string]string{"loadbalancer.openstack.org/node-selector": fmt.Sprint("group=", i)}
	})
	done = t.await("the Services' addresses", func() bool { return k.published() == services })
	t.settle(silence)
	results = append(results, t.finish(fmt.Sprintf("Create %d Services", services), done, ""))

	t.begin()
	k.register(servers[size:], label)
	results = append(results, t.finish(fmt.Sprintf("One Node joins one of %d", services), t.settle(silence), ""))

	t.startController(k, config, noAddressPass)
	t.await("the members to be read", func() bool { return t.meter.calls("/members") >= services })
	results = append(results, t.finish(fmt.Sprintf("Restart on %d Nodes and %d Services", size, services), t.settle(silence), ""))

	var sizes []int
	for _, balancer := range cloud.LoadBalancers() {
		sizes = append(sizes, len(balancer.Pools[0].Members))
	}
	if slices.Sort(sizes); !slices.Equal(sizes, append(slices.Repeat([]int{members}, services-1), members+1)) || results[3].Writes > 0 {
		t.Errorf("the pools have the sizes %v, and the restart made %d writes", sizes, results[3].Writes)
	}
	return results
}

func manyVolumes(t *trial, size int) (results []result) {
	cloud, config, servers := simulate(t, 100)
	for i := range size {
		cloud.AddVolume(sim.Volume{Name: fmt.Sprint("old-", i)})
	}
	sidecars := t.startDriver(config)
	t.begin()
	if count, err := sidecars.Count(t.Context()); count != size {
		t.Fatalf("listed %d volumes of %d: %v", count, size, err)
	}
	results = append(results, t.finish(fmt.Sprintf("List %d volumes", size), time.Now(), ""))

	t.begin()
	t.cycleVolumes(sidecars, size/10, servers)
	results = append(results, t.finish(fmt.Sprintf("Create, attach, detach and delete %d more", size/10), time.Now(), ""))
	if left := len(cloud.Volumes()); left != size {
		t.Errorf("%d volumes are left, want %d", left, size)
	}
	return results
}

// amongStrangers covers a start, and then several of each periodic pass.
func amongStrangers(t *trial, strangers int) result {
	const size = 4
	_, config, servers := simulate(t, size+strangers)
	k := newCluster(t.B)
	k.register(servers[:size], func(_ int, node *corev1.Node) { node.Status.Conditions[0].Status = corev1.ConditionFalse })
	t.startController(k, config)
	t.awaitInitialised(k, size)
	time.Sleep(time.Until(t.began.Add(40 * time.Second)))
	return t.finish(fmt.Sprintf("40 s with 4 new Nodes, NotReady, among %d other servers", strangers), t.began, "")
}
