//go:build e2e

package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cleat/internal/cluster/spec"
)

const buildInfrastructure = "update cluster --yes --wait-for infrastructure"

// checkInfrastructure goes on from a spec of 3 + 3 servers, however much of that is built.
func (o *operator) checkInfrastructure(want map[string]int) {
	t := o.t
	o.run(buildInfrastructure)
	maps.Copy(want, map[string]int{
		"servers": 6, "server_groups": 2, "networks": 1, "subnets": 1, "routers": 1,
		"security_groups": 2, "loadbalancers": 1, "floatingips": 1,
	})
	got := map[string]int{}
	for kind, names := range o.addedSince(o.before) {
		got[kind] = len(names)
	}
	want["ports"] = 8 // with the router's and the load balancer's
	wantEqual(t, "resources", want, got)
	wantEqual(t, "members", 3, len(o.memberAddresses()))
	for _, s := range o.list(o.nova, "servers/detail", "servers") {
		wantEqual(t, "status of "+s.Name, "ACTIVE", s.Status)
	}
	o.wantNoWrites(buildInfrastructure)

	built := o.resources()
	o.change(func(c *spec.Cluster) { c.Groups[1].Count = 5 })
	o.run(buildInfrastructure)
	added := o.addedSince(built)
	wantEqual(t, "new servers", []string{"dev-nodes-4", "dev-nodes-5"}, added["servers"])
	wantEqual(t, "new ports", 2, len(added["ports"]))
	wantEqual(t, "kinds of new resource", 2, len(added))
	o.deleteCluster()
}

func TestInfrastructureWithStateInAFolder(t *testing.T) {
	t.Parallel()
	o := newOperator(t, "")
	o.create("--control-plane-count 3 --node-count 3")
	if plan := o.run("update cluster"); strings.Count(plan, "+ create  server  ") != 6 || len(o.writes()) > 0 {
		t.Fatalf("the plan lacks a server, or wrote %q", o.writes())
	}
	first := o.startUntil(buildInfrastructure, "start   create server dev-")
	o.fails(buildInfrastructure, "take the lock", "that process is running")
	first.Kill()
	o.checkInfrastructure(map[string]int{})
}

func TestInfrastructureWithStateInSwift(t *testing.T) {
	t.Parallel()
	o := newOperator(t, "swift://clusters/with a space?#")
	const key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBgcGE7fUB0zv0wbrfnBSWtrDoTmzMPYAmSVRK5GJ2sA test"
	if err := os.WriteFile(filepath.Join(o.home, "key.pub"), []byte(key), 0o600); err != nil {
		t.Fatal(err)
	}
	o.create("--control-plane-count 3 --node-count 3 --ssh-public-key key.pub --admin-access 192.0.2.0/24 " +
		"--os-dns-servers 192.0.2.53 --control-plane-volume-size 1")
	interrupted := o.startUntil(buildInfrastructure, "start   create subnet")
	err := interrupted.Stop(time.Minute)
	if err == nil || !interrupted.Logged("interrupted") {
		t.Fatalf("it did not say that it was interrupted: %s", interrupted.Log())
	}
	o.startUntil(buildInfrastructure, "start   create server dev-").Kill()
	o.fails(buildInfrastructure, "take the lock", "cleat unlock cluster")
	o.run("unlock cluster")
	o.checkInfrastructure(map[string]int{"keypairs": 1, "volumes": 3})
}

// Each of the lab's zones has one host.
func TestInfrastructureWithTooFewHosts(t *testing.T) {
	t.Parallel()
	o := newOperator(t, "")
	o.create("--api-loadbalancer-type none --node-count 2")
	o.change(func(c *spec.Cluster) {
		c.Groups[1].Placement, c.Groups[1].Zones, c.Groups[1].Count = "anti-affinity", []string{"az1"}, 1
	})
	o.run(buildInfrastructure)
	built := o.resources()
	o.change(func(c *spec.Cluster) { c.Groups[1].Count = 2 })
	o.fails(buildInfrastructure, "No valid host", "the likely cause is the placement anti-affinity")
	wantEqual(t, "the project after the failure", built, o.resources())
	o.deleteCluster()
}
