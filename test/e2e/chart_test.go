//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/localkube/kubetest"
)

const chart = "../../deploy/chart"

// everything turns on each part of the chart, with text that YAML or the kubelet could take for something else.
const everything = `
image: images.test/cleat:1
imagePullSecrets: ["123"]
clusterName: 'a "b": #c $(HOME)'
cloud:
  secretName: "true"
  key: clouds.yaml
  mountPath: /etc/kubernetes/
  config: "clouds:\n  it: {auth: {password: '{{ hunter2'}}\n"
  ca: PEM
  env: [{name: HTTPS_PROXY, value: "http://proxy.test"}]
  volumes: [{name: certificates, hostPath: {path: /etc/cacert}}]
  volumeMounts: [{name: certificates, mountPath: /etc/cacert}]
controller:
  image: images.test/controller:1
  clusterCIDR: 10.244.0.0/16,fd00::/48
  extraArgs: [--resync-period=1m]
  controlPlaneOnly: false
  nodeSelector: {pool: "1"}
  tolerations: [{key: dedicated, operator: Exists}]
  podAnnotations: {note: "yes"}
csi:
  controller: {hostNetwork: true, pvcAnnotations: true, cloudNames: [east, west], cloudSecrets: [east, west]}
  node:
    kubeletDir: /var/lib/k0s/kubelet/
    config: "[BlockStorage]\nnode-volume-attach-limit=10\n"
    podAnnotations: {note: "no"}
  storageClasses:
    cinder: null
    plain: {}
    fast:
      reclaimPolicy: Retain
      volumeBindingMode: Immediate
      parameters: {type: "1", encrypted: "true"}
      mountOptions: [noatime]
      allowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/region, values: [west]}]}]
  snapshots: {enabled: true, classes: {backup: {deletionPolicy: Retain, parameters: {type: backup}}}}
  sidecars: {registry: "mirror.test:5000", provisioner: {extraArgs: [--v=4]}}
monitoring: {serviceMonitor: true, alerts: true, dashboard: true, labels: {release: prometheus}}
`

// labTool prepares one of the programs that come with the lab's Kubernetes.
func labTool(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(filepath.Join(labEnv(t, "KUBEBUILDER_ASSETS"), name), args...)
	cmd.Env = []string{"HOME=" + t.TempDir()}
	return cmd
}

// feed runs a program with text as its input, and returns its output. The program must succeed.
func feed(t *testing.T, text string, cmd *exec.Cmd) string {
	t.Helper()
	cmd.Stdin, cmd.Stderr = strings.NewReader(text), t.Output()
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}

func TestChartManifestsAreCurrent(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	feed(t, "", exec.Command("env", "HELM="+labTool(t, "helm").Path, "../../deploy/generate", dir))
	for _, name := range []string{"manifests", "storageclass.yaml"} {
		output, err := exec.Command("diff", "-ru", "../../deploy/"+name, filepath.Join(dir, name)).CombinedOutput()
		if err != nil {
			t.Errorf("run `make generate`: %v\n%s", err, output)
		}
	}
}

func TestChartRefusesBadValues(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		`{}`:                                    "set image",
		`{image: x, controler: {}}`:             "controler",
		`{image: x, controller: {port: 443}}`:   "port",
		`{image: x, cloud: {key: ../password}}`: "key",
		`{image: x, cloud: {ca: PEM}}`:          "cloud.ca needs cloud.config",

		`{image: {tag: v1}}`:                                    "set image.repository",
		`{image: {repository: x}}`:                              "set image.tag or image.digest",
		`{image: {repository: "x:1", tag: v2}}`:                 "move its tag",
		`{image: {repository: x, tag: 1.10}}`:                   "put it in quotes",
		`{image: {repository: x, tag: 2.0}}`:                    "put it in quotes",
		`{image: {repository: x, digest: abc}}`:                 "digest",
		`{image: {repository: x, tags: v1}}`:                    "tags",
		`{image: x, controller: {image: {tag: v1}}}`:            "set controller.image.repository",
		`{image: x, controller: {dnsPolicy: None}}`:             "controller.dnsConfig.nameservers",
		`{image: x, extraObjects: [{kind: Secret}]}`:            "apiVersion",
		`{image: x, controller: {affinity: {nodeAfinity: {}}}}`: "nodeAfinity",
		`{image: x, secretNamespaces: ["a,b"]}`:                 "secretNamespaces",
		`{image: x, gateway: {class: {default: true}}}`:         "default",

		`{image: x, commonLabels: {app.kubernetes.io/name: other}}`:               "selects its pods",
		`{image: x, csi: {node: {podLabels: {app.kubernetes.io/component: ""}}}}`: "selects its pods",
		`{image: x, csi: {controller: {serviceAccount: {create: false}}}}`:        "csi.controller.serviceAccount.name",

		`{image: x, csi: {node: {serviceAccount: {create: true, name: release-name-controller}}}}`:           "both create",
		`{image: x, controller: {podDisruptionBudget: {enabled: true, minAvailable: 0, maxUnavailable: 1}}}`: "has both",

		`{image: x, csi: {storageClasses: {a: {parameters: {encrypted: true}}}}}`: "encrypted",
		`{image: x, csi: {node: {config: "[Metadata]\n [global]\npassword=x"}}}`:  "need no credential",
	} {
		cmd := labTool(t, "helm", "template", chart, "--values=-")
		cmd.Stdin = strings.NewReader(values)
		if output, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(output), want) {
			t.Errorf("%s: want an error with %q, got %v: %.300s", values, want, err, output)
		}
	}
}

func TestChartLintsAndAPIServerAcceptsIt(t *testing.T) {
	t.Parallel()
	server := kubetest.Start(t)
	kubectl := func(t *testing.T, input string, args ...string) string {
		t.Helper()
		args = append([]string{"--kubeconfig=" + server.Kubeconfig, "--warnings-as-errors"}, args...)
		return feed(t, input, labTool(t, "kubectl", args...))
	}
	kubectl(t, "", "create", "-f", "testdata/chart-crds.yaml")
	kubectl(t, "", "wait", "--for=condition=Established", "-f", "testdata/chart-crds.yaml")
	kubectl(t, "", "create", "namespace", "cloud")

	const controller = "ClusterRole ClusterRoleBinding Deployment Role RoleBinding ServiceAccount"
	for name, test := range map[string]struct{ values, kinds string }{
		"defaults": {values: `{image: x}`, kinds: controller + " CSIDriver DaemonSet StorageClass"},
		"controller": {
			values: `{controller: {image: x}, csi: {enabled: false}, monitoring: {metrics: true}}`,
			kinds:  controller + " Service",
		},
		"nodes": {
			values: `{image: x, controller: {enabled: false}, csi: {controller: {enabled: false}}}`,
			kinds:  "DaemonSet",
		},
		"ingress": {
			values: `{image: x, csi: {enabled: false}, ingress: {enabled: true}, secretNamespaces: [default, cloud]}`,
			kinds:  controller + " CustomResourceDefinition IngressClass PodDisruptionBudget Service",
		},
		"everything": {
			values: everything,
			kinds: controller + " CSIDriver DaemonSet StorageClass ConfigMap PrometheusRule Secret Service ServiceMonitor" +
				" VolumeSnapshotClass",
		},
	} {
		t.Run(name, func(t *testing.T) {
			feed(t, test.values, labTool(t, "helm", "lint", "--strict", chart, "--values=-"))
			rendered := feed(t, test.values, labTool(t, "helm", "template", "cleat", chart, "--namespace=cloud", "--values=-"))
			accepted := kubectl(t, rendered, "create", "--dry-run=server", "--validate=strict", "-o=json", "-f", "-")
			var kinds []string
			for decoder := json.NewDecoder(strings.NewReader(accepted)); decoder.More(); {
				var object renderedObject
				if err := decoder.Decode(&object); err != nil {
					t.Fatal(err)
				}
				kinds = append(kinds, object.Kind)
				object.check(t)
			}
			slices.Sort(kinds)
			wantEqual(t, "kinds", slices.Sorted(strings.FieldsSeq(test.kinds)), slices.Compact(kinds))
		})
	}
	t.Run("plain manifests", func(t *testing.T) {
		kubectl(t, "", "apply", "--validate=strict", "-f", "../../deploy/manifests")
	})
}

// renderedObject has the fields of several kinds.
type renderedObject struct {
	Kind     string
	Metadata metav1.ObjectMeta
	Data     map[string]string
	Spec     struct{ Template corev1.PodTemplateSpec }
}

// check holds the chart to what docs/reference/chart.md says of its pods.
func (o renderedObject) check(t *testing.T) {
	t.Helper()
	if dashboard, ok := o.Data["cleat.json"]; ok && !json.Valid([]byte(dashboard)) {
		t.Errorf("the dashboard is not JSON:\n%s", dashboard)
	}
	pod := o.Spec.Template.Spec
	hasSecret := slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Secret != nil })
	if o.Kind == "DaemonSet" {
		if hasSecret || *pod.AutomountServiceAccountToken || len(pod.Containers[0].Env) > 0 {
			t.Errorf("node pods have a credential: %v", pod)
		}
	}
	if o.Kind == "Deployment" {
		o.checkDeployment(t, hasSecret)
	}
}

func (o renderedObject) checkDeployment(t *testing.T, hasSecret bool) {
	t.Helper()
	pod := o.Spec.Template.Spec
	isResponder := o.Metadata.Name == "cleat-responder"
	if isResponder && (hasSecret || *pod.AutomountServiceAccountToken) {
		t.Errorf("the responder has a credential: %v", pod)
	}
	for _, c := range pod.Containers {
		s := c.SecurityContext
		if !*pod.SecurityContext.RunAsNonRoot || !*s.ReadOnlyRootFilesystem || *s.AllowPrivilegeEscalation {
			t.Errorf("%s of %s has privileges: %v", c.Name, o.Metadata.Name, s)
		}
		mounted := slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool {
			return m.Name == "cloud-config" && m.SubPath == ""
		})
		if mounted != (c.Name == "cleat" && !isResponder) {
			t.Errorf("only cleat must have the Secret, but %s of %s mounts %v", c.Name, o.Metadata.Name, c.VolumeMounts)
		}
	}

	// The real program must know every flag.
	cleat := pod.Containers[0]
	args := slices.Concat(cleat.Command[1:], cleat.Args, []string{"--help"})
	feed(t, "", exec.Command(os.Getenv("CLEAT_BINARY"), args...))
}
