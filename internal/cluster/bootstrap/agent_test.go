package bootstrap

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// installer runs the agent's steps that install software, with its paths moved into the working directory.
const installer = `
import json, pathlib, sys, agent
here = pathlib.Path.cwd()
agent.STATE = agent.SECRET = here
agent.APT_HELPER, agent.APT_KEYRING, agent.APT_SOURCE = "apt-helper", here / "keyring", here / "source.list"
settings = json.load(sys.stdin)
agent.note_secrets(settings)
try:
    agent.install(settings)
    agent.check_containerd(settings)
except agent.Failure as failure:
    agent.say(f"FAILED: {failure}")
`

// aptStandIns serve the files key-MINOR as Release.key, and accept a repository only with the key "renewed".
var aptStandIns = map[string]string{
	"timeout":  `shift 2; exec "$@"`,
	"dpkg":     "",
	"apt-mark": "",
	"apt-helper": `minor=${4#*/v}; minor=${minor%%/*}
read -r key <"key-$minor" || { echo "E: Failed to fetch $4 404"; exit 100; }
echo "$key" >"$5"`,
	"apt-get": `[ ! -f keyring ] || read -r key <keyring
if [ -f keyring ] && [ "$key" != renewed ]; then
	echo "W: GPG error: The following signatures were invalid: EXPKEYSIG 234654DA9A296436"
	echo "E: The repository 'InRelease' is not signed."
	exit 100
fi
echo "ran apt-get $*"`,
}

// pythonPath finds the interpreter itself, since a wrapper on the PATH would not work with the stand-ins' PATH.
var pythonPath = sync.OnceValues(func() ([]byte, error) {
	return exec.Command("python3", "-c", "import sys; print(sys.executable, end='')").Output()
})

// install returns the console of a server that has these further commands, and whose repositories have these keys.
func install(t *testing.T, s Server, commands, keys map[string]string) string {
	t.Helper()
	python, err := pythonPath()
	if err != nil {
		t.Skip("this needs python3:", err)
	}
	folder := t.TempDir()
	write := func(name, content string) {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(content+"\n"), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	write("agent.py", string(agent))
	for _, scripts := range []map[string]string{aptStandIns, commands} {
		for name, script := range scripts {
			write(name, "#!/bin/sh\n"+script)
		}
	}
	for minor, key := range keys {
		write("key-"+minor, key)
	}

	command := exec.CommandContext(t.Context(), string(python), "-c", installer)
	command.Dir, command.Env = folder, []string{"PATH=" + folder}
	command.Stdin = strings.NewReader(string(must(json.Marshal(settingsOf(t, s)))))
	console, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%v:\n%s", err, console)
	}
	source, _ := os.ReadFile(filepath.Join(folder, "source.list"))
	if len(source) > 0 && !strings.HasPrefix(string(source), "deb [signed-by="+folder+"/keyring] ") {
		t.Errorf("apt's source does not insist on the key: %s", source)
	}
	return string(console)
}

func TestAStaleReleaseKeyIsReplacedByALaterMinorsOrNamed(t *testing.T) {
	t.Parallel()
	const installed = "kubeadm=1.34.1-*"
	for name, test := range map[string]struct {
		keys             map[string]string
		packageKey, want string
	}{
		"a good key":      {keys: map[string]string{"1.34": "renewed", "1.35": "stale"}, want: installed},
		"a later minor's": {keys: map[string]string{"1.34": "stale", "1.35": "stale", "1.37": "renewed"}, want: installed},
		"none that is good": {
			keys: map[string]string{"1.34": "stale", "1.35": "stale"},
			want: "signing key has probably expired",
		},
		"the spec's own is kept": {
			keys:       map[string]string{"1.34": "renewed", "1.35": "renewed"},
			packageKey: "stale",
			want:       "bootstrap.packageKey has expired",
		},
		"out of reach": {keys: map[string]string{"1.35": "renewed"}, want: "FAILED: apt-helper"},
	} {
		s := worker()
		s.Cluster.Bootstrap.PackageRepository = "https://me:hunter2@repo/v{minor}/"
		s.Cluster.Bootstrap.PackageKey = test.packageKey
		console := install(t, s, nil, test.keys)
		wrongEnd := strings.Contains(console, "FAILED") == (test.want == installed)
		if wrongEnd || !strings.Contains(console, test.want) || strings.Contains(console, "hunter2") {
			t.Errorf("%s: want %q and no password in:\n%s", name, test.want, console)
		}
	}
}

func TestEachVersionGetsWhatItsKubeadmDemands(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ version, inImage, containerd, want string }{
		{version: "1.31.9", inImage: "1.31.9", containerd: "1.7.24", want: "iptables conntrack\n"},
		{version: "1.31.9", inImage: "1.34.1", containerd: "1.7.24", want: "FAILED: the image has kubeadm 1.34.1"},
		{version: "1.32.0", inImage: "1.32.0", containerd: "1.7.24", want: "installing nothing\n"},
		{version: "1.37.3", inImage: "1.37.3", containerd: "1.7.24", want: "installing nothing\n"},
		{
			version: "1.38.0", inImage: "1.38.0", containerd: "1.7.24~ds1",
			want: "FAILED: this server has containerd 1.7.24~ds1, but Kubernetes 1.38.0 needs containerd 2",
		},
		{version: "1.38.0", inImage: "1.38.0", containerd: "v2.2.1", want: "installing nothing\n"},
	} {
		s := worker()
		s.Cluster.KubernetesVersion = test.version
		console := install(t, s, map[string]string{
			"kubeadm": "echo v" + test.inImage, "kubelet": "echo Kubernetes v" + test.inImage,
			"containerd": "echo containerd github.com/containerd/containerd/v2 " + test.containerd + " abc123",
		}, nil)
		wrongEnd := strings.Contains(console, "FAILED") != strings.Contains(test.want, "FAILED")
		if wrongEnd || !strings.Contains(console, test.want) {
			t.Errorf("%+v gives:\n%s", test, console)
		}
	}
}
