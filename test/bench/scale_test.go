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
	"cleat/test/bench/rig"
)

const (
	growth, mostMiB = 10, 500
	// groupSize Nodes share a label, by which a Service selects them.
	groupSize = 5
	// polls is the allowance for polling requests, whose number depends on the machine. In longer work, the allowance
	// is one request in a hundred.
	polls = 20
)

// BenchmarkScale gives cleat some work on the simulator, and then ten times as much. It fails if the requests, or the
// memory above that of an idle process, grow faster than that. Seconds may grow twice as fast, since they depend on
// the machine.
func BenchmarkScale(b *testing.B) {
	who := ownProgram(b)
	r := openReport(b, "scale")

	type judgeFunc func(small, large result) bool
	// compare does some work at two sizes, and gives judge each pair of results.
	compare := func(name string, sizes [2]int, do func(t *trial, size int) []result, judge judgeFunc) {
		b.Run(name, func(b *testing.B) {
			var results [2][]result
			for i, size := range sizes {
				b.Run(fmt.Sprint(size), func(b *testing.B) { results[i] = do(newTrial(b, who, r), size) })
			}
			for i := range min(len(results[0]), len(results[1])) {
				if small, large := results[0][i], results[1][i]; !judge(small, large) || large.MiB > mostMiB {
					b.Errorf("the work grows too fast:\n%s %s%s %s", small.Work, r.row(small), large.Work, r.row(large))
				}
			}
		})
	}

	linear := func(idleMiB float64) judgeFunc {
		return func(small, large result) bool {
			requestsFit := large.Requests <= growth*small.Requests+max(polls, large.Requests/100)
			secondsFit := large.Seconds <= 2*growth*small.Seconds
			memoryFits := large.MiB-idleMiB <= growth*max(small.MiB-idleMiB, 1)
			return requestsFit && secondsFit && memoryFits
		}
	}

	controller, driver := idleMiB(b, who)
	compare("cluster", [2]int{500, 5000}, largeCluster, linear(controller))
	compare("groups", [2]int{500, 5000}, managedGroups, linear(controller))
	compare("routes", [2]int{500, 5000}, manyRoutes, linear(controller))
	compare("list", [2]int{1000, 10000}, listVolumes, linear(driver))
	cycleInLargeProject := func(t *trial, count int) []result { return cycleAmong(t, count, 10000) }
	compare("volumes", [2]int{100, 1000}, cycleInLargeProject, linear(driver))
	// In a project too large to list, a new volume's name is looked up before and after its creation.
	compare("project", [2]int{1000, 10000}, func(t *trial, others int) []result { return cycleAmong(t, 100, others) },
		func(small, large result) bool { return large.Requests <= small.Requests+2*100+polls })
	compare("strangers", [2]int{0, 5000}, amongOtherServers, func(small, large result) bool {
		return large.Requests <= small.Requests+4
	})
}

// idleMiB measures the programs before they have any work.
func idleMiB(b *testing.B, who contender) (controller, driver float64) {
	t := newTrial(b, who, nil)
	_, config, _ := simulate(t, 0)
	t.startController(newCluster(b), config)
	t.await("the checks at the start", func() bool { return t.meter.calls("/networks") > 0 })
	t.settle(2 * time.Second)
	controller = rig.Must(t.program.PeakMiB())
	t.startDriver(config)
	defer t.program.Kill()
	return controller, rig.Must(t.program.PeakMiB())
}

// simulate returns a cloud with servers, and its cloud.conf.
func simulate(t *trial, count int) (cloud *sim.Cloud, config string, servers []item) {
	cloud = sim.New(sim.Options{
		Durations:    sim.LabDurations(),
		Latency:      slowAPI(),
		NoRequestLog: true,
		Quotas:       sim.Quotas{Routes: count},
	})

	seed := cloud.Seed()
	subnet := cloud.AddSubnet(sim.SubnetSpec{NetworkID: seed.NetworkID, CIDR: "10.64.0.0/16", RouterID: seed.RouterID})
	for i := range count {
		server := cloud.AddServer(sim.ServerSpec{
			Name:  fmt.Sprint("node-", i),
			Ports: []sim.PortSpec{{FixedIPs: []sim.FixedIP{{SubnetID: subnet.ID}}}},
		})
		servers = append(servers, item{ID: server.ID, Name: server.Name})
	}
	return cloud, strings.ReplaceAll(cloud.CloudConf(simtest.Serve(t, cloud)), seed.SubnetID, subnet.ID), servers
}

// largeCluster has a Service for every group of Nodes.
func largeCluster(t *trial, size int) []result { return serveGroups(t, size, "", "") }

func managedGroups(t *trial, size int) []result {
	return serveGroups(t, size, "manage-security-groups=true\n", ", with managed groups")
}

func serveGroups(t *trial, size int, settings, variant string) (results []result) {
	services := size / groupSize
	cloud, config, servers := simulate(t, size+1)
	config += settings
	k := newCluster(t.B)
	label := func(i int, node *corev1.Node) { node.Labels["group"] = fmt.Sprint(i % size / groupSize) }
	k.register(servers[:size], label)
	t.startController(k, config, noAddressPass)
	done := t.awaitInitialised(k, size)
	t.settle(2 * time.Second)
	if variant == "" {
		results = append(results, t.finish(fmt.Sprintf("Initialise %d Nodes", size), done, ""))
	}

	t.begin()
	k.expose(services, 1, func(i int) map[string]string {
		return map[string]string{"loadbalancer.openstack.org/node-selector": fmt.Sprint("group=", i)}
	})
	done = t.await("the Services' addresses", func() bool { return k.published() == services })
	t.settle(silence)
	results = append(results, t.finish(fmt.Sprintf("Create %d Services%s", services, variant), done, ""))

	t.begin()
	k.register(servers[size:], label)
	done = t.settle(silence)
	results = append(results, t.finish(fmt.Sprintf("One Node joins one of %d%s", services, variant), done, ""))

	t.startController(k, config, noAddressPass)
	t.await("the members to be read", func() bool { return t.meter.calls("/members") >= services })
	done = t.settle(silence)
	restart := t.finish(fmt.Sprintf("Restart on %d Nodes and %d Services%s", size, services, variant), done, "")

	var sizes []int
	for _, loadBalancer := range cloud.LoadBalancers() {
		sizes = append(sizes, len(loadBalancer.Pools[0].Members))
	}

	slices.Sort(sizes)
	wantSizes := append(slices.Repeat([]int{groupSize}, services-1), groupSize+1)
	if !slices.Equal(sizes, wantSizes) || restart.Writes > 0 {
		t.Errorf("the pools have the sizes %v, and the restart made %d writes", sizes, restart.Writes)
	}
	if variant != "" {
		wantGroups(t, cloud, services)
	}
	return append(results, restart)
}

// wantGroups wants a security group for each Service, and just one of those on each server.
func wantGroups(t *trial, cloud *sim.Cloud, services int) {
	ours := map[string]bool{}
	for _, group := range cloud.SecurityGroups() {
		if strings.HasPrefix(group.Name, "lb-sg-") {
			ours[group.ID] = true
		}
	}

	wrong := slices.DeleteFunc(cloud.Servers(), func(server sim.Server) bool {
		groups := cloud.Port(server.PortIDs[0]).SecurityGroups
		return len(slices.DeleteFunc(groups, func(id string) bool { return !ours[id] })) == 1
	})
	if len(ours) != services || len(wrong) > 0 {
		t.Errorf("%d groups for %d Services, and %d servers do not have just one", len(ours), services, len(wrong))
	}
}

func manyRoutes(t *trial, size int) []result {
	cloud, config, servers := simulate(t, size)
	k := newCluster(t.B)
	k.register(servers, func(i int, node *corev1.Node) {
		node.Spec.PodCIDRs = []string{fmt.Sprintf("100.%d.%d.0/24", 64+i/256, i%256)}
	})
	t.startController(k, config, noAddressPass)
	t.awaitInitialised(k, size)

	routerID := cloud.Seed().RouterID
	t.startController(k, config+"[Route]\nrouter-id="+routerID+"\n", noAddressPass, "--cluster-cidr=100.64.0.0/10")
	done := t.await("the Nodes to be routed", func() bool { return k.countNodes(isRouted) == size })
	if router := cloud.Router(routerID); len(router.Routes) != size {
		t.Errorf("the router has %d routes, want %d", len(router.Routes), size)
	}
	return []result{t.finish(fmt.Sprintf("Routes for %d Nodes", size), done, "")}
}

// withVolumes starts the driver in a project that has volumes already.
func withVolumes(t *trial, count int) (*sim.Cloud, *rig.Sidecars, []item) {
	cloud, config, servers := simulate(t, 100)
	for i := range count {
		cloud.AddVolume(sim.Volume{Name: fmt.Sprint("old-", i)})
	}
	sidecars := t.startDriver(config)
	t.begin()
	return cloud, sidecars, servers
}

func listVolumes(t *trial, size int) []result {
	_, sidecars, _ := withVolumes(t, size)
	if count, err := sidecars.Count(t.Context()); count != size {
		t.Fatalf("listed %d volumes of %d: %v", count, size, err)
	}
	return []result{t.finish(fmt.Sprintf("List %d volumes", size), time.Now(), "")}
}

func cycleAmong(t *trial, count, others int) []result {
	cloud, sidecars, servers := withVolumes(t, others)
	t.cycleVolumes(sidecars, count, servers)
	if left := len(cloud.Volumes()); left != others {
		t.Errorf("%d volumes are left, want %d", left, others)
	}
	work := fmt.Sprintf("Create, attach, detach and delete %d volumes among %d", count, others)
	return []result{t.finish(work, time.Now(), "")}
}

// amongOtherServers covers a start, and then several of each periodic pass.
func amongOtherServers(t *trial, others int) []result {
	const size = 4
	_, config, servers := simulate(t, size+others)
	k := newCluster(t.B)
	k.register(servers[:size], func(_ int, node *corev1.Node) { node.Status.Conditions[0].Status = corev1.ConditionFalse })
	t.startController(k, config)
	t.awaitInitialised(k, size)
	time.Sleep(time.Until(t.began.Add(40 * time.Second)))
	work := fmt.Sprintf("40 s with 4 new Nodes, NotReady, among %d other servers", others)
	return []result{t.finish(work, t.began, "")}
}
