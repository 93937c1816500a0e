//go:build e2e

package boot

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/objectstorage/v1/objects"
)

// restoreLimit is how long a restore may take, beyond the boot of its servers.
const restoreLimit = 5 * time.Minute

func TestCleatRestoresASmallCluster(t *testing.T) {
	o := newOperator(t, idleAddons)
	o.build(o.newSpec(newMinor, 1))
	o.loseAndRestoreControlPlane()
}

// loseAndRestoreControlPlane ends by deleting the cluster.
func (o *operator) loseAndRestoreControlPlane() {
	t := o.t
	o.connect()
	size, workers := len(o.serverNames("")), o.serverNames(workerGroup)
	address := o.startWeb()
	secret := o.createSecret()
	o.checkEncryptedInEtcd(secret)
	o.cleat("backup", "cluster", clusterName)
	o.checkUnreadableInBackups(secret)
	later := o.createLaterService()

	o.deleteControlPlane()
	o.checkRestorePreview()
	report := o.restoreInTime()

	o.checkCluster(size)
	o.checkSecret(secret)
	if got := o.awaitWeb(); got != address {
		t.Errorf("the Service has the address %s, and had %s", got, address)
	}
	if got := o.serverNames(workerGroup); !slices.Equal(got, workers) {
		t.Errorf("the workers are %s, and were %s", got, workers)
	}
	if !strings.Contains(report, later.ID) && !strings.Contains(report, later.Name) {
		t.Errorf("the restore does not name the later Service's load balancer %s (%s)", later.Name, later.ID)
	}
	o.checkPodNetwork("restored")
	o.validate()
	if _, exists := o.loadBalancers()[later.ID]; !exists {
		t.Errorf("the later Service's load balancer %s is gone", later.Name)
	}

	o.checkDeletionKeepsBackups()
}

// backup is an item of `cleat get backups -o json`.
type backup struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// backups returns the newest first.
func (o *operator) backups() []backup {
	o.t.Helper()
	text, err := o.command("get", "backups", "--name", clusterName, "-o", "json").Output()
	must(o.t, err)
	var printed struct {
		Backups []backup `json:"backups"`
	}
	must(o.t, json.Unmarshal(text, &printed))
	return printed.Backups
}

func (o *operator) newestBackup() backup {
	o.t.Helper()
	backups := o.backups()
	if len(backups) == 0 {
		o.t.Fatal("cleat lists no backup")
	}
	return backups[0]
}

// storedBackups returns the name of the cluster's container in Swift, and the names of its objects.
func (o *operator) storedBackups() (container string, names []string) {
	o.t.Helper()
	containers := o.cloud.containers(o.t)
	i := slices.IndexFunc(containers, func(name string) bool {
		return strings.HasPrefix(name, clusterName+"-") && strings.HasSuffix(name, "-backups")
	})
	if i < 0 {
		o.t.Fatalf("Swift has no container for the backups, only %q", containers)
	}

	names = o.cloud.objects(o.t, containers[i])
	if len(names) == 0 {
		o.t.Fatalf("the container %s is empty", containers[i])
	}
	return containers[i], names
}

// checkUnreadableInBackups looks for the Secret's name too, which etcd has in the clear.
func (o *operator) checkUnreadableInBackups(s secret) {
	container, names := o.storedBackups()
	for _, name := range names {
		download := objects.Download(o.t.Context(), o.cloud.swift, container, name, nil)
		content, err := download.ExtractContent()
		must(o.t, err)
		// Compression alone would hide the words from a search, but not from a reader.
		if unpacked, err := gzip.NewReader(bytes.NewReader(content)); err == nil {
			content, err = io.ReadAll(unpacked)
			must(o.t, err)
		}
		if bytes.Contains(content, []byte(s.name)) || bytes.Contains(content, []byte(s.value)) {
			o.t.Errorf("the object %s shows the Secret's name or value", name)
		}
	}
}

// loadBalancers returns those of the project, by ID.
func (o *operator) loadBalancers() map[string]loadbalancers.LoadBalancer {
	byID := map[string]loadbalancers.LoadBalancer{}
	for _, lb := range list(o.t, loadbalancers.List(o.cloud.octavia, nil), loadbalancers.ExtractLoadBalancers) {
		byID[lb.ID] = lb
	}
	return byID
}

// createLaterService returns the load balancer of a Service that the backup does not know.
func (o *operator) createLaterService() loadbalancers.LoadBalancer {
	earlier := o.loadBalancers()
	o.kubectl("expose", "deployment", "web", "--name=later", "--type=LoadBalancer", "--port=80")
	o.awaitAddress("later")
	for id, lb := range o.loadBalancers() {
		if _, isEarlier := earlier[id]; !isEarlier {
			return lb
		}
	}
	o.t.Fatal("the later Service has no load balancer of its own")
	return loadbalancers.LoadBalancer{}
}

func (o *operator) deleteControlPlane() {
	for _, g := range o.cloud.guests(controlPlaneGroup) {
		must(o.t, servers.Delete(o.t.Context(), o.cloud.nova, g.id).ExtractErr())
	}
	await(o.t, "the end of the control plane", func() error {
		if left := o.serverNames(controlPlaneGroup); len(left) > 0 {
			return fmt.Errorf("%s are left", left)
		}
		return nil
	})
}

// checkRestorePreview checks that a restore without --yes changes neither the servers nor the state store.
func (o *operator) checkRestorePreview() {
	observe := func() string {
		pages := servers.List(o.cloud.nova, servers.ListOpts{AllTenants: true, TenantID: o.cloud.id})
		count := len(list(o.t, pages, servers.ExtractServers))
		state := run(o.t, "find", o.home+"/state", "-type", "f", "-exec", "sha256sum", "{}", "+")
		return fmt.Sprintf("%d servers, and the state\n%s", count, state)
	}

	before := observe()
	o.cleat("restore", "cluster", clusterName)
	if after := observe(); after != before {
		o.t.Errorf("the preview left %s\nand found %s", after, before)
	}
}

// restoreInTime returns what the restore prints.
func (o *operator) restoreInTime() string {
	start := time.Now()
	report := o.cleat("restore", "cluster", clusterName, "--yes")
	took := time.Since(start)

	// Servers may boot side by side, so this counts the time during which any was booting.
	guests := o.cloud.guests(controlPlaneGroup)
	slices.SortFunc(guests, func(a, b instance) int { return a.booted.Compare(b.booted) })
	var booting time.Duration
	var counted time.Time
	for _, g := range guests {
		ended := o.joinTime(g.guest)
		o.t.Logf("%s took %s from power to joining", g.name, ended.Sub(g.booted).Round(time.Second))
		if g.booted.After(counted) {
			counted = g.booted
		}
		if ended.After(counted) {
			booting += ended.Sub(counted)
			counted = ended
		}
	}

	o.t.Logf("the restore took %s, with %s for the servers' boot", took.Round(time.Second), booting.Round(time.Second))
	if took > restoreLimit+booting {
		o.t.Errorf("the restore took more than %s beyond the servers' boot", restoreLimit)
	}
	return report
}

// joinTime returns when a server's bootstrap agent noted that it had joined.
func (o *operator) joinTime(g *guest) time.Time {
	var printed string
	await(o.t, "the end of the boot of "+g.name, func() (err error) {
		printed, err = g.try("date --iso-8601=seconds --reference=/var/lib/cleat/joined")
		return err
	})
	ended, err := time.Parse(time.RFC3339, printed)
	must(o.t, err)
	return ended
}

func (o *operator) checkDeletionKeepsBackups() {
	newest := o.newestBackup()
	report := o.cleat("delete", "cluster", clusterName, "--yes")
	container, names := o.storedBackups()
	if !slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, newest.Name) }) {
		o.t.Errorf("the backup %s is not among the objects that are left: %q", newest.Name, names)
	}
	if !strings.Contains(report, container) && !strings.Contains(report, newest.Name) {
		o.t.Errorf("the deletion lists neither the container %s nor the backup %s", container, newest.Name)
	}
}
