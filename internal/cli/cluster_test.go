package cli

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/cluster/state"
	"cleat/internal/config"
	"cleat/internal/graph"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const createDev = "create cluster --name dev.k8s.local --image ubuntu-24.04 --cleat-image example.com/cleat:1 --master-size m1.medium --node-size m1.small "

// inEmptyHome keeps a test from the settings of whoever runs it.
func inEmptyHome(t *testing.T) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); regexp.MustCompile(`^(OS_|KOPS_|XDG_|CLEAT_|KUBECONFIG|VISUAL)`).MatchString(name) {
			t.Setenv(name, "")
		}
	}
	home := t.TempDir()
	t.Chdir(home)
	t.Setenv("HOME", home)
	t.Setenv("TMPDIR", home)
	t.Setenv("KUBECONFIG", filepath.Join(home, "kubeconfig"))
}

func expect(t *testing.T, status int, line string, words ...string) (stdout string) {
	t.Helper()
	var out, errs strings.Builder
	got := Main(strings.Fields("cleat "+line), &out, &errs)
	for _, word := range append(words, "") {
		if all := out.String() + errs.String(); got != status || !strings.Contains(all, word) {
			t.Fatalf("cleat %s: want status %d and %q, got %d:\n%s", line, status, word, got, all)
		}
	}
	return out.String()
}

func TestAClusterFromCreateToDeleteOnContrail(t *testing.T) {
	inEmptyHome(t)
	cloud := sim.New(sim.Contrail())
	conf := simtest.ConfigFile(t, cloud.CloudConf(simtest.Serve(t, cloud)))
	const at = " --name dev.k8s.local --state swift://clusters"
	t.Setenv(state.PassphraseVariable, "open sesame")
	expect(t, exitOK, createDev+"--state swift://clusters --zones az1,az2,az3 --os-ext-net public --control-plane-count 3 --cloud-config "+conf, "is sealed")
	before := cloud.Resources("")
	cloud.ResetRequests()
	expect(t, exitOK, "update cluster"+at, "Neutron LBaaS v2", "+ create  server", "dev-control-plane-3", "m1.medium, ubuntu-24.04, az3", "Add --yes")
	expect(t, exitFailed, "export kubeconfig"+at, "has not been built")
	expect(t, exitFailed, "rolling-update cluster --yes"+at, "has not been built")
	if writes := cloud.Requests().Writes(); len(writes) > 0 {
		t.Errorf("without --yes it wrote %s", writes)
	}

	var report struct {
		Version int
		Applied bool
		API     string
		Changes []struct{ Action, Kind, Name string }
	}
	out := expect(t, exitOK, "update cluster --yes --wait-for infrastructure -o json"+at, "done    create server dev-nodes-2")
	if err := json.Unmarshal([]byte(out), &report); err != nil || report.Version != 1 || !report.Applied || report.Changes[0].Kind != "network" ||
		report.API != "https://"+cloud.FloatingIPs()[0].FloatingIPAddress+":6443" {
		t.Fatalf("%v in %s", err, out)
	}
	expect(t, exitOK, "get clusters --state swift://clusters", "dev.k8s.local", report.API, "unfinished")
	expect(t, exitOK, "get instances"+at, cloud.Servers()[0].ID)
	expect(t, exitOK, "export kubeconfig --admin"+at, "The context dev.k8s.local")
	expect(t, exitFailed, "update cluster --cluster-cloud-config "+conf+at, "logs in by password, which cleat gives to no cluster")
	expect(t, exitOK, "delete cluster --unregister"+at, "= keep", cloud.Servers()[0].ID, "Add --yes")
	expect(t, exitOK, "delete cluster"+at, "- delete  server", "Add --yes")
	expect(t, exitOK, "delete cluster --yes"+at, "is deleted")
	kubeconfig, err := os.ReadFile("kubeconfig")
	if after := cloud.Resources(""); len(after) != len(before) || len(cloud.Containers()[0].Objects) > 0 || err != nil || strings.Contains(string(kubeconfig), "dev") {
		t.Errorf("the project has %v, and the kubeconfig %s: %v", after, kubeconfig, err)
	}
}

func TestThePlanShowsTheOverridesAndWarningsOfTheClustersCloudConfig(t *testing.T) {
	inEmptyHome(t)
	cloud := sim.New(sim.Options{})
	address := simtest.Serve(t, cloud)
	const at = " --name dev.k8s.local --state store"
	expect(t, exitOK, createDev+"--state store --zones az1 --cloud-config "+simtest.ConfigFile(t, cloud.CloudConf(address)))

	given := cloud.CloudConfFor(address, cloud.AddApplicationCredential(sim.ApplicationCredential{}))
	given = strings.Replace(given, "[Global]\n", "[Global]\ncolour = blue\nkey-manager-endpoint-override = "+address+"/keys\n", 1)
	expect(t, exitOK, "update cluster --cluster-cloud-config "+simtest.ConfigFile(t, given)+at,
		"Warning: --cluster-cloud-config", "colour", "the cluster gets key-manager-endpoint-override = "+address+"/keys from --cluster-cloud-config")
}

func TestASpecIsKeptAsItIsWritten(t *testing.T) {
	inEmptyHome(t)
	text := "# ours\n" + expect(t, exitOK, createDev+"--dry-run -o yaml --cloud openstack --topology private --control-plane-zones a,b,c", "count: 3")
	if err := errors.Join(os.WriteFile("spec.yaml", []byte(text), 0o600), os.WriteFile(".kops.yaml", []byte("kops_state_store: ~/store"), 0o600)); err != nil {
		t.Fatal(err)
	}
	expect(t, exitFailed, "replace -f spec.yaml", "no cluster named")
	expect(t, exitOK, "replace --force -f spec.yaml", "Saved cluster dev.k8s.local")
	expect(t, exitFailed, "create -f spec.yaml", "exists")
	t.Setenv("KOPS_CLUSTER_NAME", "dev.k8s.local")

	t.Setenv("EDITOR", "sed -i.old s/flavor:/flavour:/")
	expect(t, exitFailed, "edit cluster", `did you mean "flavor"?`, "Your edit is kept in")
	t.Setenv("EDITOR", "sed -i.old s/m1.small/m1.large/")
	expect(t, exitOK, "edit ig nodes", "Saved the spec")
	if got := expect(t, exitOK, "get -o yaml"); got != strings.Replace(text, "m1.small", "m1.large", 1) {
		t.Errorf("the store has:\n%s", got)
	}
	expect(t, exitOK, "get ig nodes", "m1.large")
	expect(t, exitFailed, "edit ig nodez", `has no group "nodez"`)
	if out := expect(t, exitOK, "get -o json"); strings.Count(out, "ubuntu-24.04") != 1 {
		t.Errorf("the groups have taken the image as their own:\n%s", out)
	}
	expect(t, exitOK, "unlock cluster", "There is no lock")
	expect(t, exitOK, "delete cluster --yes", "The state of dev.k8s.local is deleted") // with no cloud, since nothing was built
}

func TestWrongUsageOfClusterCommands(t *testing.T) {
	inEmptyHome(t)
	for line, want := range map[string]string{
		createDev:                                       "no state store is named",
		createDev + "--bastion":                         "--bastion is a flag of kops that cleat does not support",
		createDev + "--networking cilium":               `"--networking" flag: cleat supports only flannel`,
		createDev + "--subnets a,b":                     "name one",
		createDev + "--admin-access=":                   "--admin-access is empty",
		createDev + "--state s -o yaml":                 "add --dry-run",
		createDev + "--state s --yes --wait-for ever":   "use infrastructure or cluster",
		"create cluster dev --state s":                  "(--node-size)",
		"update cluster --state s":                      "no cluster is named",
		"update cluster dev --phase network":            "--phase is a flag of kops",
		"update cluster dev --api-server http://x":      "https://HOST",
		"delete cluster dev --name prod --state s":      "give one name",
		"delete ig nodes --name dev":                    "where the groups are",
		"create clutser --zones a":                      `did you mean "cluster"?`,
		"export kubeconfig --name dev --admin 2h":       "--admin=2h",
		"delete cluster --name= --state s":              "--name is empty",
		"delete cluster dev --state s3://bucket":        "s3:// is not supported",
		"rolling-update cluster dev --instance-group=":  "would mean every group",
		"rolling-update cluster dev --cloudonly":        "--cloudonly is a flag of kops",
		"export kubeconfig dev --state s --admin=-1h":   "positive duration",
		"rolling-update cluster dev --drain-timeout 0s": "positive duration",
	} {
		expect(t, exitUsage, line, want)
	}
	if files, _ := os.ReadDir("."); len(files) > 0 {
		t.Errorf("it has written %v", files)
	}
}

func TestVersion1OfTheLoginNote(t *testing.T) {
	inEmptyHome(t)
	store, _ := state.Open("swift://clusters", state.Options{})
	root, _ := os.UserConfigDir()
	file := filepath.Join(root, "cleat", "logins", "49bde725580ff160", "dev.json")
	const sample = `{"version":1,"store":"swift://clusters","cloudConfig":"/etc/clouds.yaml","osCloud":"prod"}`
	if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(sample), 0o600)); err != nil {
		t.Fatal(err)
	}
	if err := rememberLogin(store, "other", config.Source{Cloud: "staging"}); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"dev": "/etc/clouds.yaml prod", "other": " staging", "unknown": " ", "": " "} {
		if path, cloud := recallLogin(store, name); path+" "+cloud != want {
			t.Errorf("%q: %q and %q", name, path, cloud)
		}
	}
}

func TestLiveProgressRedrawsOnlyWhatRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var screen strings.Builder
		p := newLiveProgress(&screen, func() (int, int) { return 16, 4 })
		for _, task := range []string{"a\x1b", "a very long name", "c"} {
			p.report(graph.Event{Task: task})
		}
		time.Sleep(1500 * time.Millisecond)
		p.report(graph.Event{Task: "a\x1b", Done: true, Took: time.Second})
		p.stop()
		const want = "\x1b[2F\x1b[J… a? (1s)\n… and 2 more\n\x1b[2F\x1b[J✓ a? (1s)\n… a very long n\n… c (2s)\n"
		if !strings.HasSuffix(screen.String(), want) {
			t.Errorf("got %q", screen.String())
		}
	})
}
