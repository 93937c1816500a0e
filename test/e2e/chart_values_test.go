//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"cleat/internal/localkube/kubetest"
)

// firstChart is version 0.1.0 of the chart, as `helm package` made it.
const firstChart = "testdata/cleat-0.1.0.tgz"

// deploy installs or upgrades the release, and returns what helm prints. Helm must not warn of the values.
func (u chartUser) deploy(t *testing.T, source string, args ...string) string {
	t.Helper()
	args = append([]string{"upgrade", "--install", "cleat", source, "-n=kube-system"}, args...)
	args = append(args, "--kubeconfig="+u.kubeconfig)
	output, err := labTool(t, "helm", args...).CombinedOutput()
	if err != nil || strings.Contains(string(output), "warning: ") {
		t.Fatalf("helm %q: %v\n%s", args, err, output)
	}
	return string(output)
}

// wantField compares what the API server has at a JSONPath of an object with a YAML text.
func (u chartUser) wantField(t *testing.T, object, path, want string) {
	t.Helper()
	var found []any
	printed := u.kubectl(t, "", "get "+object+" -o=jsonpath-as-json={"+path+"}")
	if err := json.Unmarshal([]byte(printed), &found); err != nil {
		t.Fatal(err)
	}
	var wanted []any
	if err := yaml.Unmarshal([]byte("["+want+"]"), &wanted); err != nil {
		t.Fatal(err)
	}
	wantEqual(t, object+" "+path, wanted, found)
}

func selectorOf(component string) string {
	return "app.kubernetes.io/name: cleat, app.kubernetes.io/instance: cleat, app.kubernetes.io/component: " + component
}

func TestChartValuesReachTheObjects(t *testing.T) {
	t.Parallel()
	u := chartUser{kubetest.Start(t).Kubeconfig}
	notes := u.deploy(t, chart, "--values=testdata/chart-values.yaml")
	wantEqual(t, "a note on the strict budget", true, strings.Contains(notes, "cleat-csi-controller lets no ready pod"))
	wantEqual(t, "a note on the other budget", false, strings.Contains(notes, "cleat-controller lets no ready pod"))

	const (
		controller, driver, nodes = "deploy/cleat-controller", "deploy/cleat-csi-controller", "ds/cleat-csi-node"

		pod          = ".spec.template.spec"
		terms        = pod + ".affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[*]"
		preferred    = ".preferredDuringSchedulingIgnoredDuringExecution[*].weight"
		controlPlane = "{key: node-role.kubernetes.io/control-plane, operator: Exists}"
		usual        = "{requests: {cpu: 10m, memory: 24Mi}}"
	)
	for _, field := range []struct{ object, path, want string }{
		{controller, pod + ".containers[0].image", `"images.test/controller:1.10"`},
		{nodes, pod + ".containers[0].image", `"images.test:5000/cleat:1.10"`},
		{nodes, pod + ".containers[*].imagePullPolicy", "Always, IfNotPresent, IfNotPresent"},
		{driver, pod + ".imagePullSecrets[*].name", `plain, "123"`},

		{controller, ".spec.selector.matchLabels", "{" + selectorOf("controller") + "}"},
		{controller, ".spec.template.metadata.labels", `{team: "true", tier: "no", ` + selectorOf("controller") + "}"},
		{nodes, ".spec.template.metadata.labels", `{team: "true", tier: "010", disk: "1.0", ` + selectorOf("csi-node") + "}"},
		{"cm/cleat-dashboard", ".metadata.labels['team','grafana_dashboard']", `observers, "1"`},

		{controller, terms, `{matchExpressions: [{key: zone, operator: In, values: ["1"]}, ` + controlPlane + `]},
			{matchExpressions: [` + controlPlane + `], matchFields: [{key: metadata.name, operator: In, values: [spare]}]}`},
		{driver, terms, "{matchExpressions: [" + controlPlane + "]}"},
		{driver, pod + ".affinity.nodeAffinity" + preferred, "5"},
		{driver, pod + ".affinity.podAntiAffinity" + preferred, "7, 100"},
		{nodes, terms, "{matchExpressions: [{key: metal, operator: DoesNotExist}]}"},
		{controller, pod + ".topologySpreadConstraints[*].labelSelector.matchLabels",
			"{" + selectorOf("controller") + `}, {team: "true"}`},
		{driver, pod + ".topologySpreadConstraints[*].topologyKey", "zone"},

		{controller + " " + driver + " " + nodes, ".items[*]" + pod + ".priorityClassName", `"1e3", lower`},
		{"pdb/cleat-controller", ".spec", `{minAvailable: "50%", unhealthyPodEvictionPolicy: AlwaysAllow,
			selector: {matchLabels: {` + selectorOf("controller") + "}}}"},
		{"pdb/cleat-csi-controller", ".spec['maxUnavailable','unhealthyPodEvictionPolicy']", "0, IfHealthyBudget"},

		{controller + " " + driver + " " + nodes, ".items[*]" + pod + ".dnsPolicy", "None, ClusterFirst, Default"},
		{controller, pod + ".dnsConfig", `{nameservers: [192.0.2.53], options: [{name: ndots, value: "1"}]}`},
		{nodes, pod + ".dnsConfig", "{searches: [cloud.test]}"},
		{controller + " " + driver, ".items[*]" + pod + ".hostAliases[*].ip", `"2001:db8::1", 192.0.2.1`},

		{controller + " " + driver + " " + nodes, ".items[*]" + pod + ".serviceAccountName", `"007", volumes, privileged`},
		{nodes, pod + ".automountServiceAccountToken", "false"},
		{"serviceaccounts", ".items[*].metadata.name", "volumes"},
		{"sa/volumes", ".metadata.annotations.note", `"a: #b {{ c }}\n---\nd\n"`},
		{"clusterrolebindings,rolebindings -l=team", ".items[*].subjects[*].name", `"007", volumes, "007", volumes`},

		{driver, pod + ".containers[1:3].resources",
			"{requests: {cpu: 10m, memory: 100Mi}, limits: {memory: 200Mi}}, " + usual},
		{nodes, pod + ".containers[1:].resources", `{requests: {cpu: 10m, memory: 24Mi}, limits: {cpu: "1"}}, ` + usual},

		{"secret/extra", ".metadata.labels['team','tier']", `"true", own`},
	} {
		u.wantField(t, field.object, field.path, strings.ReplaceAll(field.want, "\t", " "))
	}

	text := u.kubectl(t, "", "get secret/extra -o=go-template={{.data.text|base64decode}}")
	wantEqual(t, "the extra object's text", "{{ $labels.pod }}\n---\nkind: other\n", text)

	manifest := feed(t, "", labTool(t, "helm", "get", "manifest", "cleat", "-n=kube-system", "--kubeconfig="+u.kubeconfig))
	teams := u.kubectl(t, manifest, "get -f - --no-headers -o=custom-columns=:kind,:metadata.name,:metadata.labels.team")
	if strings.Contains(teams, "<none>") {
		t.Errorf("an object lacks commonLabels:\n%s", teams)
	}
}

func TestChartTakesEachFormOfImage(t *testing.T) {
	t.Parallel()
	digest := "sha256:" + strings.Repeat("0123", 16)
	for settings, want := range map[string]struct{ controller, driver string }{
		"image=x:1":                            {"x:1", "x:1"},
		"image=x:1,controller.image=y:2":       {"y:2", "x:1"},
		"image=x:1,controller.image=":          {"x:1", "x:1"},
		"image.repository=x,image.tag=0":       {"x:0", "x:0"},
		"image.repository=x,image.tag=1.10":    {"x:1.10", "x:1.10"},
		"image.repository=x,image.tag=2026123": {"x:2026123", "x:2026123"},

		"image.repository=x,image.digest=" + digest:                    {"x@" + digest, "x@" + digest},
		"image.repository=x,image.tag=1,controller.image=y":            {"y", "x:1"},
		"image=x,controller.image.repository=y,controller.image.tag=2": {"y:2", "x"},

		"image.repository=x,image.tag=1,controller.image.tag=2,image.digest=" + digest: {"x:2", "x:1@" + digest},
	} {
		cmd := labTool(t, "helm", "template", chart, "--set="+settings,
			"--show-only=templates/controller.yaml", "--show-only=templates/csi-controller.yaml")
		output := string(must(cmd.CombinedOutput())(t))
		controller, driver, _ := strings.Cut(output, "templates/csi-controller.yaml")
		isRight := strings.Contains(controller, fmt.Sprintf("image: %q", want.controller)) &&
			strings.Contains(driver, fmt.Sprintf("image: %q", want.driver))
		if !isRight || strings.Contains(output, "warning") {
			t.Errorf("%s: want %v and no warning, got:\n%s", settings, want, output)
		}
	}
}

func TestChartUpgradesAReleaseOfItsFirstVersion(t *testing.T) {
	t.Parallel()
	u := chartUser{kubetest.Start(t).Kubeconfig}
	u.kubectl(t, "", "create -f testdata/chart-crds.yaml")
	u.kubectl(t, "", "wait --for=condition=Established -f testdata/chart-crds.yaml")
	const images = ".items[*].spec.template.spec.containers[0].image"

	for name, values := range map[string]string{"defaults": "image: x", "everything": everything} {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "values.yaml")
			if err := os.WriteFile(file, []byte(values), 0o600); err != nil {
				t.Fatal(err)
			}
			u.clear(t)
			u.deploy(t, firstChart, "--values="+file)

			// A generation counts the changes of a spec, so neither controller restarts.
			for _, how := range []string{"--reuse-values", "--reset-then-reuse-values", "--values=" + file} {
				u.deploy(t, chart, how)
				u.wantField(t, "deployments", ".items[*].metadata.generation", "1, 1")
			}
		})
	}

	t.Run("new values beside the reused ones", func(t *testing.T) {
		u.clear(t)
		u.deploy(t, firstChart, "--set=image=x:1")
		u.deploy(t, chart, "--reuse-values", "--set=commonLabels.team=a,controller.podDisruptionBudget.enabled=true",
			"--set=csi.controller.serviceAccount.name=volumes,csi.sidecars.resizer.resources.limits.memory=1Gi")
		u.wantField(t, "poddisruptionbudgets,serviceaccounts -l=team=a", ".items[*].metadata.name",
			"cleat-controller, cleat-controller, volumes")

		// Helm warns here, since it keeps the old string among the reused defaults. The second run finds a stored number.
		for _, setting := range []string{"image.repository=x,image.tag=2", "logLevel=1"} {
			feed(t, "", labTool(t, "helm", "upgrade", "cleat", chart, "-n=kube-system", "--kubeconfig="+u.kubeconfig,
				"--reuse-values", "--set="+setting))
		}
		u.wantField(t, "deployments,daemonsets", images, `"x:2", "x:2", "x:2"`)
	})
}

func TestChartWorksAsASubchart(t *testing.T) {
	t.Parallel()
	parent := t.TempDir()
	if err := os.CopyFS(filepath.Join(parent, "charts/cleat"), os.DirFS(chart)); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"Chart.yaml": `{apiVersion: v2, name: platform, version: 1.0.0,
  dependencies: [{name: cleat, version: "*", alias: openstack, condition: openstack.enabled}]}`,
		"values.yaml": `{global: {domain: example.com}, openstack: {enabled: true, image: {repository: x, tag: v1}}}`,
	} {
		if err := os.WriteFile(filepath.Join(parent, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}

	u := chartUser{kubetest.Start(t).Kubeconfig}
	u.deploy(t, parent)
	u.wantField(t, "deployments,daemonsets", ".items[*].spec.template.spec.containers[0].image", `"x:v1", "x:v1", "x:v1"`)
}

func TestChartBudgetLetsOnePodGo(t *testing.T) {
	t.Parallel()
	server := kubetest.Start(t)
	manager := labTool(t, "kube-controller-manager", "--kubeconfig="+server.Kubeconfig,
		"--controllers=deployment,replicaset,disruption", "--leader-elect=false", "--secure-port=0")
	if err := manager.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = manager.Process.Kill()
		_ = manager.Wait() // it reports the signal
	})
	chartUser{server.Kubeconfig}.deploy(t, chart, "--set=image=x,controller.replicas=1",
		"--set=controller.podDisruptionBudget.enabled=true,csi.controller.podDisruptionBudget.enabled=true")

	pods := server.Client.CoreV1().Pods("kube-system")
	var all []corev1.Pod // the cloud controller's one, and then the driver's two
	eventually(t, "the pods", func(ctx context.Context) error {
		if all = must(pods.List(ctx, metav1.ListOptions{}))(t).Items; len(all) != 3 {
			return fmt.Errorf("there are %d", len(all))
		}
		return nil
	})
	for _, pod := range all {
		pod.Status.Phase = corev1.PodRunning
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		must(pods.UpdateStatus(t.Context(), &pod, metav1.UpdateOptions{}))(t)
	}

	evict := func(ctx context.Context, pod corev1.Pod) error {
		return pods.EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}})
	}
	for _, pod := range all[:2] {
		eventually(t, "the eviction of "+pod.Name, func(ctx context.Context) error { return evict(ctx, pod) })
	}
	if err := evict(t.Context(), all[2]); !apierrors.IsTooManyRequests(err) {
		t.Errorf("the eviction of the driver's last ready pod was not refused: %v", err)
	}
}
