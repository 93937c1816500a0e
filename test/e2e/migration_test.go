//go:build e2e

package e2e

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These tests run the commands that the doctor prints. docs/testing.md says how to give them the peer's real charts and
// programs. They are not parallel, since a whole cluster keeps a small machine busy.
func TestTrafficAndWritesOutlastEachHelmRoute(t *testing.T) {
	m := startMigration(t, secretEach)

	m.step("to cleat in place", allCleat(), func() { m.followDoctor("in-place", "--image="+cleatImage) })
	m.step("an upgrade of the peer's releases", allCleat(), func() {
		// These are the two usual ways to upgrade. The new value makes Helm replace every pod.
		m.upgradePeer(peerController, "--reuse-values", "--set=logVerbosityLevel=3")
		m.upgradePeer(peerDriver, "--values=-", m.savedValues(peerReleases[peerDriver]+"-image.yaml"),
			"--set=logVerbosityLevel=3")
	})
	m.step("back in place", allPeer(), func() { m.followDoctor("back") })

	m.moveToChartAndBack("cleat", "cleat-cinder")
	m.wantEveryWrite()
}

func TestTrafficAndWritesOutlastTheMoveToOneRelease(t *testing.T) {
	m := startMigration(t, sharedSecret)
	m.moveToChartAndBack("cleat")
	m.wantEveryWrite()
}

// allPeer and allCleat give the images of the controller, the driver's controller and its node pod.
func allPeer() []string  { return []string{peerController, peerDriver, peerDriver} }
func allCleat() []string { return slices.Repeat([]string{programOf(cleatImage)}, len(allPeer())) }

// moveToChartAndBack expects the doctor to install cleat's chart as these releases.
func (m *migration) moveToChartAndBack(releases ...string) {
	m.t.Helper()
	cleatChart, old := must(filepath.Abs(chart))(m.t), slices.Collect(maps.Values(peerReleases))

	m.step("to cleat's chart", allCleat(), func() {
		m.followDoctor("chart", "--image="+cleatImage, "--chart="+cleatChart)
	})
	m.wantReleases(slices.Concat(old, releases))
	m.step("an upgrade of cleat's chart", allCleat(), func() {
		for _, release := range releases {
			m.helm("", "upgrade", release, cleatChart, m.savedValues(release+"-values.yaml"), "--set=logLevel=4")
		}
	})
	m.step("back to the peer's charts", allPeer(), func() { m.followDoctor("back") })
	m.wantReleases(old)

	// The operator's first values must serve again. Helm refuses them if an object still belongs to another release.
	for name := range peerReleases {
		m.upgradePeer(name, "--values=-", "--dry-run=server")
	}
}

// migration is a cluster that began with the peer's releases. A client uses its Service "web", and its pod "writer"
// writes to a volume. The Service "probe" and the claims "probe-N" show that new work is still done.
type migration struct {
	*wholeCluster
	// workDir is where the operator runs the doctor's commands.
	workDir string
	// values are the operator's, for each of the peer's charts.
	values map[string]string
	steps  int
	before lasting
}

func startMigration(t *testing.T, secrets secretLayout) *migration {
	t.Helper()
	m := &migration{wholeCluster: startWholeCluster(t), workDir: t.TempDir()}
	m.values = m.installPeer(secrets)
	m.bringUp(m.node)
	m.addClaim("writer")
	for _, name := range []string{"web", "probe"} {
		service := newService(name)
		service.Spec.Ports = []corev1.ServicePort{podServicePort(corev1.ProtocolTCP, 80)}
		m.cluster.addService(service)
		m.placePods(name, m.node)
	}
	m.startPod("writer", "writer", writerScript)
	m.cluster.awaitPublished("web")
	m.cluster.awaitPublished("probe")
	m.clients("web")[0].awaitServed(t)
	m.awaitMoreWrites()
	m.before = m.readLasting()
	return m
}

// step makes a change under traffic. Afterwards exactly the given programs must run, and do their work.
func (m *migration) step(what string, programs []string, change func()) {
	t := m.t
	t.Helper()
	t.Logf("==> %s", what)
	m.steps++
	result := during(func() {
		change()
		m.awaitPrograms(programs)
		m.wantNewWorkDone()
	}, m.clients("web")...)[0]

	t.Logf("%s: %s", what, result)
	if result.lost > 0 {
		t.Errorf("%s must cost no request", what)
	}
	m.awaitMoreWrites()
	wantEqual(t, "after "+what+", what must last", m.before, m.readLasting())
}

// followDoctor runs the script that the doctor prints for a route.
func (m *migration) followDoctor(route string, flags ...string) {
	t := m.t
	t.Helper()
	run := func(program string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir = m.workDir
		cmd.Env = []string{"HOME=" + m.workDir, "PATH=" + labEnv(t, "KUBEBUILDER_ASSETS") + ":" + os.Getenv("PATH")}
		return cmd
	}
	doctor := run(labEnv(t, "CLEAT_BINARY"), append([]string{
		"doctor", "--kubeconfig=" + m.cluster.kubeconfig, "--migrate=" + route,
		"--peer-controller-chart=" + peerChart(t, peerController), "--peer-driver-chart=" + peerChart(t, peerDriver),
	}, flags...)...)
	script := feed(t, "", doctor)
	t.Logf("%s\n%s", doctor, script)
	if err := os.WriteFile(filepath.Join(m.workDir, "move.sh"), []byte(script), 0o600); err != nil {
		t.Fatal(err)
	}

	output, err := run("sh", "move.sh").CombinedOutput()
	t.Logf("sh move.sh\n%s", output)
	if err != nil {
		t.Fatalf("the doctor's commands: %v", err)
	}
	if password := labEnv(t, "OS_PASSWORD"); strings.Contains(script+string(output), password) {
		t.Error("the doctor's commands, or their output, show the cloud's password")
	}
}

// upgradePeer upgrades the release of one of the peer's charts. The operator's own values are on standard input.
func (m *migration) upgradePeer(name string, flags ...string) {
	m.t.Helper()
	m.helm(m.values[name], append([]string{"upgrade", peerReleases[name], peerChart(m.t, name)}, flags...)...)
}

// savedValues returns helm's flag for a file that the doctor's commands have written.
func (m *migration) savedValues(file string) string {
	return "--values=" + filepath.Join(m.workDir, file)
}

func (m *migration) wantReleases(names []string) {
	m.t.Helper()
	m.t.Logf("helm list\n%s", m.helm("", "list"))
	wantEqual(m.t, "the Helm releases", names, strings.Fields(m.helm("", "list", "--short")))
}

// awaitPrograms waits until every rollout has ended, and the containers that are no sidecars have these images.
func (m *migration) awaitPrograms(want []string) {
	t := m.t
	t.Helper()
	m.kubectl("", "rollout", "status", "daemonsets,deployments", "--namespace=kube-system", "--timeout=2m")
	eventually(t, "the pods of the controller and the driver", func(ctx context.Context) error {
		var programs []string
		for _, pod := range must(m.cluster.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{}))(t).Items {
			for _, container := range pod.Spec.Containers {
				if !isSidecar(container.Image) {
					programs = append(programs, programOf(container.Image))
				}
			}
		}
		return difference(want, programs)
	})
}

// wantNewWorkDone has the controller move a Service to a new port, and the driver provision and mount a new volume.
// The driver also unmounts, detaches and deletes the volume that its predecessor made in the step before.
func (m *migration) wantNewWorkDone() {
	t := m.t
	t.Helper()
	m.cluster.editService("probe", func(service *corev1.Service) {
		service.Spec.Ports = []corev1.ServicePort{podServicePort(corev1.ProtocolTCP, int32(80+m.steps))}
	})
	m.placePods("probe", m.node)

	name := fmt.Sprint("probe-", m.steps)
	m.kubectl("", "delete", "pod,pvc", fmt.Sprint("probe-", m.steps-1), "--ignore-not-found", "--wait=false")
	m.addClaim(name)
	m.startPod(name, name, mountedScript)
	m.awaitOutput(name, corev1.PodRunning, func(log string) bool { return strings.Contains(log, "written") })
	m.storage().awaitVolumeCount(2)

	m.clients("probe")[0].awaitServed(t)
}

// lasting is what no step may change. An object that was deleted and made again has another UID.
type lasting struct {
	// Objects has the UID of each Secret, StorageClass and CSIDriver of the peer's releases.
	Objects map[string]string
	// Credentials has a hash of the data of each of those Secrets.
	Credentials map[string]string
	// LoadBalancers has the ID and the floating IP of each.
	LoadBalancers, Addresses, Routes []string
}

func (m *migration) readLasting() lasting {
	t, ctx, storage := m.t, m.t.Context(), m.cluster.StorageV1()
	t.Helper()
	found := lasting{Objects: map[string]string{}, Credentials: map[string]string{}, Routes: m.routes()}
	notOfHelm := metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeOpaque)}
	for _, secret := range must(m.cluster.CoreV1().Secrets(metav1.NamespaceSystem).List(ctx, notOfHelm))(t).Items {
		found.Objects[secret.Name] = string(secret.UID)
		found.Credentials[secret.Name] = fmt.Sprintf("%x", sha256.Sum256(secret.Data["cloud.conf"]))
	}
	for _, class := range must(storage.StorageClasses().List(ctx, metav1.ListOptions{}))(t).Items {
		found.Objects[class.Name] = string(class.UID)
	}
	found.Objects[csiDriverName] = string(must(storage.CSIDrivers().Get(ctx, csiDriverName, metav1.GetOptions{}))(t).UID)
	for _, b := range m.loadBalancerTrees() {
		found.LoadBalancers = append(found.LoadBalancers, b.ID+" "+b.Floating)
	}
	found.Addresses = slices.Concat(m.cluster.addressesOf("web"), m.cluster.addressesOf("probe"))
	return found
}
