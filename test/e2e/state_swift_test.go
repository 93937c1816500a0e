//go:build e2e

package e2e

import (
	"bytes"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/objectstorage/v1/containers"
	"github.com/gophercloud/gophercloud/v2/openstack/objectstorage/v1/objects"
)

const (
	stateContainer = "clusters"
	stateSpec      = `apiVersion: cleat/v1
kind: Cluster
name: ` + provisionedName + `
kubernetesVersion: 1.34.3
cleatImage: example.com/cleat:1
image: tiny
groups: [{name: cp, role: control-plane, count: 1, flavor: m1.medium}]
bootstrap: {proxy: 'http://user:hunter2@proxy:3128'}
`
	createState = "create -f spec.yaml --cloud-config cloud.conf"
)

var stateFileNames = []string{"cluster.yaml", "state.json", "secrets", "identity"}

// swiftMember reads and writes a cluster's objects, as any member of its project can.
type swiftMember struct {
	t     *testing.T
	swift *gophercloud.ServiceClient
}

// newSwiftMember also gives the operator the file spec.yaml.
func newSwiftMember(o *operator) swiftMember {
	o.t.Helper()
	if err := os.WriteFile(filepath.Join(o.home, "spec.yaml"), []byte(stateSpec), 0o600); err != nil {
		o.t.Fatal(err)
	}
	return swiftMember{t: o.t, swift: must(openstack.NewObjectStorageV1(o.provider, gophercloud.EndpointOpts{}))(o.t)}
}

func (m swiftMember) read() map[string]string {
	m.t.Helper()
	files := map[string]string{}
	for _, file := range stateFileNames {
		result := objects.Download(m.t.Context(), m.swift, stateContainer, provisionedName+"/"+file, nil)
		if !gophercloud.ResponseCodeIs(result.Err, http.StatusNotFound) {
			files[file] = string(must(result.ExtractContent())(m.t))
		}
	}
	return files
}

func (m swiftMember) write(files map[string]string) {
	m.t.Helper()
	must(containers.Create(m.t.Context(), m.swift, stateContainer, nil).Extract())(m.t)
	for file, content := range files {
		options := objects.CreateOpts{Content: strings.NewReader(content)}
		must(objects.Create(m.t.Context(), m.swift, stateContainer, provisionedName+"/"+file, options).Extract())(m.t)
	}
}

func (m swiftMember) wantSealed() map[string]string {
	m.t.Helper()
	files := m.read()
	for _, file := range stateFileNames {
		hasSecret := strings.Contains(files[file], "hunter2") || strings.Contains(files[file], "PRIVATE KEY")
		if hasSecret || !strings.Contains(files[file], `"version": 2`) {
			m.t.Errorf("%s is not sealed", file)
		}
	}
	return files
}

// withoutPassphrase returns all that a command prints.
func withoutPassphrase(o *operator, line string) (string, error) {
	cmd := o.command(strings.Fields(line)...)
	cmd.Env = append(cmd.Env, "CLEAT_STATE_PASSPHRASE=")
	out, err := cmd.CombinedOutput()
	return string(bytes.TrimSpace(out)), err
}

func TestStateInSwiftIsSealedAndTamperEvident(t *testing.T) {
	t.Parallel()
	o := newOperator(t, "swift://"+stateContainer)
	member := newSwiftMember(o)
	out, err := withoutPassphrase(o, createState)
	if err == nil || !strings.Contains(out, "needs a passphrase") || len(member.read()) > 0 {
		t.Fatalf("a create without a passphrase: %v: %s", err, out)
	}

	// A plain state in Swift is one that an earlier cleat has made.
	if out, err := withoutPassphrase(o, createState+" --state plain"); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	plain := map[string]string{}
	for _, file := range []string{"cluster.yaml", "state.json", "secrets"} {
		plain[file] = string(must(os.ReadFile(filepath.Join(o.home, "plain", provisionedName, file)))(t))
	}
	member.write(plain)
	const get = "get -o yaml --cloud-config cloud.conf"
	if out, err := withoutPassphrase(o, get); err != nil || !strings.Contains(out, "is not sealed") {
		t.Fatalf("a plain state: %v: %s", err, out)
	}
	o.run("replace -f spec.yaml --cloud-config cloud.conf")
	sealed := member.wantSealed()
	wantEqual(t, "the spec", stateSpec, o.run(get))

	forged := strings.Replace(stateSpec, "example.com", "forged.example", 1)
	member.write(map[string]string{"cluster.yaml": forged})
	o.fails(get, "tampered")
	member.write(plain)
	must(objects.Delete(t.Context(), member.swift, stateContainer, provisionedName+"/identity", nil).Extract())(t)
	o.fails("update cluster --yes --cloud-config cloud.conf", "was sealed and now is not")

	member.write(sealed)
	o.run("delete cluster --yes --cloud-config cloud.conf")
	wantEqual(t, "the state after the delete", map[string]string{}, member.read())
}

func TestStateInSwiftThatIgnoresIfNoneMatch(t *testing.T) {
	t.Parallel()
	o, proxy := newOperatorBehindProxy(t, "swift://"+stateContainer)
	member := newSwiftMember(o)
	dropCondition := func(*http.Request) proxyFault { return proxyFault{dropHeader: "If-None-Match"} }
	proxy.setRule(dropCondition)
	o.create("--api-loadbalancer-type none --node-count 0")
	before := member.wantSealed()

	proxy.setRule(func(r *http.Request) proxyFault {
		isSpec := r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/cluster.yaml")
		return proxyFault{dropHeader: "If-None-Match", deny: isSpec, emptyList: true}
	})
	o.fails(createState, "hold keys")
	if !maps.Equal(before, member.read()) {
		t.Fatal("a second create has replaced the state")
	}

	// The lock of a killed run counts as held for two minutes.
	proxy.setRule(dropCondition)
	o.startUntil(buildInfrastructure, "start   create").Kill()
	o.fails(buildInfrastructure, "take the lock", "held by")
	if proxy.faults() == 0 {
		t.Error("the proxy has dropped no header")
	}
	o.run("unlock cluster")
	o.run(buildInfrastructure)
	o.deleteCluster()
}

// A state of version 1 has the cluster's ID nowhere but in state.json.
func TestStateThatHasLostItsIDCanBeDeleted(t *testing.T) {
	t.Parallel()
	o := newOperator(t, "")
	o.create("--api-loadbalancer-type none --node-count 0")
	o.run(buildInfrastructure)
	for _, file := range []string{"state.json", "identity"} {
		if err := os.Remove(filepath.Join(o.store, provisionedName, file)); err != nil {
			t.Fatal(err)
		}
	}

	o.fails(buildInfrastructure, "state.json is missing")
	o.fails("delete cluster --yes --cluster-id 0123456789ab", "which no cluster of that name has")
	o.run("delete cluster --yes")
	wantEqual(t, "the project after the delete", o.before, o.resources())
}
