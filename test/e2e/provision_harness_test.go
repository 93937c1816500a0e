//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"

	"cleat/internal/cluster/spec"
	"cleat/internal/localkube/child"
)

const provisionedName = "dev.k8s.local"

// operator types cleat's cluster commands, in a project and a home folder of its own.
type operator struct {
	*lab
	home, store, cidr string
	before            []string
}

// newOperator keeps the state in a folder if store is empty.
func newOperator(t *testing.T, store string) *operator {
	t.Helper()
	var random [2]byte
	rand.Read(random[:])
	o := &operator{
		lab: newLab(t).inOwnProject(), home: t.TempDir(), store: store,
		cidr: fmt.Sprintf("10.%d.%d.0/24", 128+random[0]%64, random[1]),
	}
	if store == "" {
		o.store = filepath.Join(o.home, "clusters")
	}
	if err := os.WriteFile(filepath.Join(o.home, "cloud.conf"), []byte(o.configText), 0o600); err != nil {
		t.Fatal(err)
	}
	o.before = o.resources()
	t.Cleanup(func() {
		if t.Failed() {
			_, _ = o.try("delete", "cluster", "--yes", "--delete-volumes")
		}
	})
	return o
}

func (o *operator) command(args ...string) *exec.Cmd {
	cmd := exec.Command(labEnv(o.t, "CLEAT_BINARY"), args...)
	cmd.Dir = o.home
	cmd.Env = []string{"HOME=" + o.home, "KOPS_CLUSTER_NAME=" + provisionedName, "KOPS_STATE_STORE=" + o.store}
	if strings.HasPrefix(o.store, "swift://") {
		cmd.Env = append(cmd.Env, "CLEAT_STATE_PASSPHRASE=open sesame")
	}
	return cmd
}

// try returns the standard output, and a failure with the standard error.
func (o *operator) try(args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd, start := o.command(args...), time.Now()
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	fmt.Fprintf(o.t.Output(), "$ cleat %s  # %s\n%s%s",
		strings.Join(args, " "), time.Since(start).Round(time.Second), &stdout, &stderr)
	if err != nil {
		err = fmt.Errorf("%w: %s", err, &stderr)
	}
	return stdout.String(), err
}

func (o *operator) run(line string) string {
	o.t.Helper()
	return must(o.try(strings.Fields(line)...))(o.t)
}

// fails runs a command that must fail with all these words.
func (o *operator) fails(line string, words ...string) {
	o.t.Helper()
	_, err := o.try(strings.Fields(line)...)
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			o.t.Fatalf("cleat %s: want a failure with %q, got %v", line, word, err)
		}
	}
}

// startUntil starts a command, and returns while it runs, once it has printed a text.
func (o *operator) startUntil(line, text string) *child.Process {
	o.t.Helper()
	process := must(child.Start(o.command(strings.Fields(line)...), filepath.Join(o.t.TempDir(), "log")))(o.t)
	o.t.Cleanup(process.Kill)
	for !process.Logged(text) {
		if err := process.Err(); err != nil {
			o.t.Fatalf("it ended before %q: %v", text, err)
		}
		time.Sleep(20 * time.Millisecond)
	}
	fmt.Fprintf(o.t.Output(), "$ cleat %s &\n%s", line, process.Log())
	return process
}

// create is the only command that is told where the credentials are.
func (o *operator) create(flags string) {
	o.t.Helper()
	o.run("create cluster --cloud-config cloud.conf --image tiny --zones az1,az2,az3 --os-ext-net public " +
		"--cleat-image example.com/cleat:1 --kubernetes-version 1.34.3 " +
		"--control-plane-size m1.medium --node-size m1.tiny --network-cidr " + o.cidr + " " + flags)
}

func (o *operator) change(edit func(*spec.Cluster)) {
	o.t.Helper()
	c := must(spec.Parse([]byte(o.run("get -o yaml"))))(o.t)
	edit(c)
	if err := os.WriteFile(filepath.Join(o.home, "cluster.yaml"), must(c.YAML())(o.t), 0o600); err != nil {
		o.t.Fatal(err)
	}
	o.run("replace -f cluster.yaml")
}

// listed is what the tests read of any resource.
type listed struct {
	ID, Name, Status, Address string
	ProjectID                 string `json:"project_id"`
	PortID                    string `json:"port_id"`
	Keypair                   *listed
}

func (o *operator) list(client *gophercloud.ServiceClient, path, key string) (found []listed) {
	o.t.Helper()
	var body map[string]json.RawMessage
	response, err := client.Get(context.WithoutCancel(o.t.Context()), client.ServiceURL(path), &body, nil)
	if err == nil {
		err = errors.Join(response.Body.Close(), json.Unmarshal(body[key], &found))
	}
	if err != nil {
		o.t.Fatalf("%s: %v", path, err)
	}
	return slices.DeleteFunc(found, func(r listed) bool { return r.ProjectID != "" && r.ProjectID != o.projectID })
}

// resources lists all that the project has, as "kind name ID".
func (o *operator) resources() (all []string) {
	o.t.Helper()
	var anywhere gophercloud.EndpointOpts
	o.octavia = must(openstack.NewLoadBalancerV2(o.provider, anywhere))(o.t)
	for client, paths := range map[*gophercloud.ServiceClient]map[string]string{
		o.nova: {"servers": "servers", "server_groups": "os-server-groups", "keypairs": "os-keypairs"},
		o.neutron: {
			"networks": "networks", "subnets": "subnets", "routers": "routers", "ports": "ports",
			"floatingips": "floatingips", "security_groups": "security-groups",
		},
		o.octavia:  {"loadbalancers": "lbaas/loadbalancers"},
		o.keystone: {"application_credentials": "users/" + o.userID() + "/application_credentials"},
		must(openstack.NewBlockStorageV3(o.provider, anywhere))(o.t): {"volumes": "volumes"},
	} {
		for kind, path := range paths {
			for _, r := range o.list(client, path, kind) {
				if r.Keypair != nil {
					r = *r.Keypair
				}
				all = append(all, kind+" "+r.Name+" "+r.ID)
			}
		}
	}
	return slices.Sorted(slices.Values(all))
}

// addedSince returns the names, by kind, of what the project holds and did not before.
func (o *operator) addedSince(before []string) map[string][]string {
	o.t.Helper()
	names := map[string][]string{}
	for _, line := range o.resources() {
		if fields := strings.Split(line, " "); !slices.Contains(before, line) {
			names[fields[0]] = append(names[fields[0]], fields[1])
		}
	}
	return names
}

// memberAddresses are those of the API's load balancer.
func (o *operator) memberAddresses() (addresses []string) {
	o.t.Helper()
	for _, pool := range o.list(o.octavia, "lbaas/pools", "pools") {
		if strings.HasSuffix(pool.Name, "-api") {
			for _, member := range o.list(o.octavia, "lbaas/pools/"+pool.ID+"/members", "members") {
				addresses = append(addresses, member.Address)
			}
		}
	}
	return slices.Sorted(slices.Values(addresses))
}

// writes returns the provisioner's writes in this project, from the services' own access logs.
func (o *operator) writes() (lines []string) {
	o.t.Helper()
	for _, line := range o.accessLog("cleat-provisioner/") {
		fields := strings.Fields(line)
		mine := strings.Contains(line, " "+o.name+" ") || strings.Contains(line, o.projectID)
		readsOrLogsIn := fields[1] == "GET" || fields[1] == "HEAD" || strings.HasSuffix(fields[2], "/auth/tokens")
		if mine && !readsOrLogsIn {
			lines = append(lines, line)
		}
	}
	return lines
}

func (o *operator) wantNoWrites(line string) {
	o.t.Helper()
	before := o.writes()
	if len(before) == 0 {
		o.t.Fatal("the access logs do not show even the earlier writes")
	}
	if out := o.run(line); !strings.Contains(out, "No changes.") {
		o.t.Errorf("cleat %s has changes", line)
	}
	wantEqual(o.t, "writes of cleat "+line, before, o.writes())
}

func (o *operator) deleteCluster() {
	o.t.Helper()
	if out := o.run("delete cluster --yes --delete-backups"); strings.Contains(out, "warning") {
		o.t.Error("the delete has a warning")
	}
	wantEqual(o.t, "the project after the delete", o.before, o.resources())
	o.fails("get --cloud-config cloud.conf", "no cluster named "+provisionedName)
}
