package cli

import (
	"encoding/json"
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

const createDev = "create cluster --name dev.k8s.local --image ubuntu-24.04 --cleat-image example.com/cleat:1 " +
	"--master-size m1.medium --node-size m1.small "

// inEmptyHome keeps a test from the settings of whoever runs it.
func inEmptyHome(t *testing.T) {
	settings := regexp.MustCompile(`^(OS_|KOPS_|XDG_|CLEAT_|KUBECONFIG|VISUAL)`)
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		if settings.MatchString(name) {
			t.Setenv(name, "")
		}
	}
	home := t.TempDir()
	t.Chdir(home)
	t.Setenv("HOME", home)
	t.Setenv("TMPDIR", home)
	t.Setenv("KUBECONFIG", filepath.Join(home, "kubeconfig"))
}

// terminal runs command lines in the test's own process.
type terminal struct {
	t         *testing.T
	overrides clusterOverrides
}

// newTerminal gives the test an empty home, and makes sealing a state cheap.
func newTerminal(t *testing.T) *terminal {
	inEmptyHome(t)
	return &terminal{t: t, overrides: clusterOverrides{workFactor: 2}}
}

// connect sends the commands' requests to the cloud in memory, so that they can run under testing/synctest.
// It returns the path of the cloud's cloud.conf.
func (sh *terminal) connect(cloud *sim.Cloud) string {
	sh.overrides.transport = cloud
	return simtest.ConfigFile(sh.t, cloud.CloudConf(sim.BaseURL))
}

// expect runs a command line. It stops the test unless that ends with the status, and has printed all the words.
func (sh *terminal) expect(status int, line string, words ...string) (stdout string) {
	sh.t.Helper()
	var out, errs strings.Builder
	got := execute(sh.t.Context(), newRootCommand(sh.overrides), strings.Fields("cleat "+line), &out, &errs)

	all := out.String() + errs.String()
	if got != status {
		sh.t.Fatalf("cleat %s: want status %d, got %d:\n%s", line, status, got, all)
	}

	for _, word := range words {
		if !strings.Contains(all, word) {
			sh.t.Fatalf("cleat %s: want %q in:\n%s", line, word, all)
		}
	}
	return out.String()
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestAClusterFromCreateToDeleteOnContrail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sh := newTerminal(t)
		cloud := sim.New(sim.Contrail())
		conf := sh.connect(cloud)
		const at = " --name dev.k8s.local --state swift://clusters"
		t.Setenv(state.PassphraseVariable, "open sesame")
		sh.expect(exitOK, createDev+"--state swift://clusters --zones az1,az2,az3 --os-ext-net public "+
			"--control-plane-count 3 --cloud-config "+conf, "is sealed")
		before := cloud.Resources("")

		cloud.ResetRequests()
		sh.expect(exitOK, "update cluster"+at,
			"Neutron LBaaS v2", "+ create  server", "dev-control-plane-3", "m1.medium, ubuntu-24.04, az3", "Add --yes")
		sh.expect(exitFailed, "export kubeconfig"+at, "has not been built")
		sh.expect(exitFailed, "rolling-update cluster --yes"+at, "has not been built")
		if writes := cloud.Requests().Writes(); len(writes) > 0 {
			t.Errorf("without --yes it wrote %s", writes)
		}

		var report struct {
			Version int
			Applied bool
			API     string
			Changes []struct{ Action, Kind, Name string }
		}

		out := sh.expect(exitOK, "update cluster --yes --wait-for infrastructure -o json"+at,
			"done    create server dev-nodes-2")
		err := json.Unmarshal([]byte(out), &report)
		api := "https://" + cloud.FloatingIPs()[0].FloatingIPAddress + ":6443"
		if err != nil || report.Version != 1 || !report.Applied || report.Changes[0].Kind != "network" || report.API != api {
			t.Fatalf("%v in %s", err, out)
		}

		sh.expect(exitOK, "get clusters --state swift://clusters", "dev.k8s.local", report.API, "unfinished")
		sh.expect(exitOK, "get instances"+at, cloud.Servers()[0].ID)
		sh.expect(exitOK, "export kubeconfig --admin"+at, "The context dev.k8s.local")
		sh.expect(exitOK, "export kubeconfig --internal --kubeconfig other"+at, `--internal --kubeconfig other" renews`)
		sh.expect(exitFailed, "update cluster --cluster-cloud-config "+conf+at,
			"logs in by password, which cleat gives to no cluster")

		sh.expect(exitOK, "delete cluster --unregister"+at, "= keep", cloud.Servers()[0].ID, "Add --yes")
		sh.expect(exitOK, "delete cluster"+at, "- delete  server", "Add --yes")
		sh.expect(exitOK, "delete cluster --yes"+at, "is deleted")
		if after := cloud.Resources(""); len(after) != len(before) || len(cloud.Containers()[0].Objects) > 0 {
			t.Errorf("the project has %v, and the store %d objects", after, len(cloud.Containers()[0].Objects))
		}

		kubeconfig, err := os.ReadFile("kubeconfig")
		if err != nil || strings.Contains(string(kubeconfig), "dev") {
			t.Errorf("the kubeconfig has %s: %v", kubeconfig, err)
		}
	})
}

func TestThePlanShowsTheOverridesAndWarningsOfTheClustersCloudConfig(t *testing.T) {
	sh := newTerminal(t)
	cloud := sim.New(sim.Options{})
	address := simtest.Serve(t, cloud)
	const at = " --name dev.k8s.local --state store"
	conf := simtest.ConfigFile(t, cloud.CloudConf(address))
	sh.expect(exitOK, createDev+"--state store --zones az1 --cloud-config "+conf)

	credential := cloud.AddApplicationCredential(sim.ApplicationCredential{})
	override := "key-manager-endpoint-override = " + address + "/keys"
	given := cloud.CloudConfFor(address, credential)
	given = strings.Replace(given, "[Global]\n", "[Global]\ncolour = blue\n"+override+"\n", 1)
	sh.expect(exitOK, "update cluster --cluster-cloud-config "+simtest.ConfigFile(t, given)+at,
		"Warning: --cluster-cloud-config", "colour", "the cluster gets "+override+" from --cluster-cloud-config")
}

func TestASpecIsKeptAsItIsWritten(t *testing.T) {
	sh := newTerminal(t)
	const dryRun = "--dry-run -o yaml --cloud openstack --topology private --control-plane-zones a,b,c"
	text := "# ours\n" + sh.expect(exitOK, createDev+dryRun, "count: 3")
	writeFile(t, "spec.yaml", text)
	writeFile(t, ".kops.yaml", "kops_state_store: ~/store")
	sh.expect(exitFailed, "replace -f spec.yaml", "no cluster named", "restore it from a backup")
	sh.expect(exitOK, "replace --force -f spec.yaml", "Saved cluster dev.k8s.local")
	sh.expect(exitFailed, "create -f spec.yaml", "exists")
	t.Setenv("KOPS_CLUSTER_NAME", "prod.k8s.local")
	sh.expect(exitOK, "replace -f spec.yaml", `is for dev.k8s.local, which spec.yaml names, and not for "prod.k8s.local"`)
	sh.expect(exitUsage, "replace -f spec.yaml --name prod.k8s.local", "is the spec of dev.k8s.local")
	t.Setenv("KOPS_CLUSTER_NAME", "dev.k8s.local")

	t.Setenv("EDITOR", "sed -i.old s/flavor:/flavour:/")
	sh.expect(exitFailed, "edit cluster", `did you mean "flavor"?`, "Your edit is kept in")
	t.Setenv("EDITOR", "sed -i.old s/m1.small/m1.large/")
	sh.expect(exitOK, "edit ig nodes", "Saved the spec")
	if got := sh.expect(exitOK, "get -o yaml"); got != strings.Replace(text, "m1.small", "m1.large", 1) {
		t.Errorf("the store has:\n%s", got)
	}

	sh.expect(exitOK, "get ig nodes", "m1.large")
	sh.expect(exitFailed, "edit ig nodez", `has no group "nodez"`)
	if out := sh.expect(exitOK, "get -o json"); strings.Count(out, "ubuntu-24.04") != 1 {
		t.Errorf("the groups have taken the image as their own:\n%s", out)
	}

	sh.expect(exitOK, "unlock cluster", "There is no lock")
	// Nothing was built, so this needs no cloud.
	sh.expect(exitOK, "delete cluster --yes", "The state of dev.k8s.local is deleted")
}

func TestWrongUsageOfClusterCommands(t *testing.T) {
	sh := newTerminal(t)
	for line, want := range map[string]string{
		createDev:               "no state store is named",
		createDev + "--bastion": "--bastion is a flag of kops that cleat does not support",
		createDev + "--state s --networking cilium":        "use flannel, or none",
		"export kubeconfig dev --state s --admin=25h":      "--long-lived",
		"restore cluster dev --state s --backup=":          "--backup is empty",
		"restore cluster dev --state s --cancel --force":   "--cancel restores nothing",
		"delete instance --name dev --state s":             "the name or the ID of one server",
		"delete cluster dev --unregister --delete-backups": "leaves the cloud as it is",
		createDev + "--subnets a,b":                        "name one",
		createDev + "--admin-access=":                      "--admin-access is empty",
		createDev + "--state s -o yaml":                    "add --dry-run",
		createDev + "--state s --yes --wait-for ever":      "the choices are infrastructure, cluster",
		"create cluster dev --state s":                     "(--node-size)",
		"update cluster --state s":                         "no cluster is named",
		"update cluster dev --phase network":               "--phase is a flag of kops",
		"update cluster dev --api-server http://x":         "https://HOST",
		"delete cluster dev --name prod --state s":         "give one name",
		"delete ig nodes --name dev":                       "where the groups are",
		"create clutser --zones a":                         `did you mean "cluster"?`,
		"export kubeconfig --name dev --admin 2h":          "--admin=2h",
		"delete cluster --name= --state s":                 "--name is empty",
		"delete cluster dev --state s3://bucket":           "s3:// is not supported",
		"rolling-update cluster dev --instance-group=":     "would mean every group",
		"rolling-update cluster dev --cloudonly":           "--cloudonly is a flag of kops",
		"export kubeconfig dev --state s --admin=-1h":      "positive duration",
		"rolling-update cluster dev --drain-timeout 0s":    "positive duration",
	} {
		sh.expect(exitUsage, line, want)
	}

	if files, _ := os.ReadDir("."); len(files) > 0 {
		t.Errorf("it has written %v", files)
	}
}

func TestVersion1OfTheLoginNoteIsStillRead(t *testing.T) {
	inEmptyHome(t)
	store, _ := state.Open("swift://clusters", state.Options{})
	root, _ := os.UserConfigDir()
	file := filepath.Join(root, "cleat", "logins", "49bde725580ff160", "dev.json")
	const sample = `{"version":1,"store":"swift://clusters","cloudConfig":"/etc/clouds.yaml","osCloud":"prod"}`
	writeFile(t, file, sample)
	if err := rememberLogin(store, "other", config.Source{Cloud: "staging"}); err != nil {
		t.Fatal(err)
	}

	for name, want := range map[string]string{
		"dev":     "/etc/clouds.yaml prod",
		"other":   " staging",
		"unknown": " ",
		"":        " ",
	} {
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
