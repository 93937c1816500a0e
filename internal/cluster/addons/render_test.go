package addons

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"cleat/internal/cluster/spec"
)

// optionsWith returns the options of a small cluster whose spec has a text under addons.
func optionsWith(t *testing.T, addons string, change func(*Options)) Options {
	t.Helper()
	var given map[string]struct {
		Enabled *bool
		Values  json.RawMessage
	}
	if err := yaml.Unmarshal([]byte(addons), &given); err != nil {
		t.Fatal(err)
	}
	get := func(name string) spec.Addon {
		return spec.Addon{Enabled: given[name].Enabled, Values: spec.Document(given[name].Values)}
	}

	o := Options{
		ClusterName: "dev", ClusterID: "1a2b", Image: "images.test/cleat:1", PodCIDR: "10.244.0.0/16",
		Volumes: true, ControlPlaneCount: 1,
		Addons: spec.Addons{
			Cleat: get("cleat"), Flannel: get("flannel"), NetworkPolicy: get("networkPolicy"), Backup: get("backup"),
			MetricsServer: get("metricsServer"), SnapshotController: get("snapshotController"),
		},
	}
	if change != nil {
		change(&o)
	}
	return o
}

func inSwift(o *Options) {
	o.Backup = &Backup{Recipient: "age1secret", Interval: time.Hour, RetentionDays: 14, Container: `a: "$(B)"`}
}

func onVolume(o *Options) {
	o.Backup = &Backup{Interval: time.Hour, RetentionDays: 14, VolumeID: "0123abcd-ef", VolumeZone: "1", VolumeSizeGB: 5}
}

func TestOptionsAndValuesReachTheObjects(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name, addons string
		change       func(*Options)
		// want is a part of the object's JSON.
		object, want string
	}{
		{name: "certificates", object: "Deployment/cleat-controller", want: `"--manage-certificates"`},
		{
			name: "Gateways", addons: `cleat: {values: {gateway: {enabled: true}}}`,
			object: "Deployment/cleat-controller", want: `"--controllers=*,gateway","--responder-service=kube-system/cleat-`,
		},
		{
			name: "the responder", addons: `cleat: {values: {ingress: {enabled: true}}}`,
			object: "Deployment/cleat-responder", want: `"image":"images.test/cleat:1"`,
		},
		{
			name: "the parameters' CRD", addons: `cleat: {values: {ingress: {enabled: true}}}`,
			object: "CustomResourceDefinition/loadbalancerparameters.cleat.internal", want: `"sourceRanges"`,
		},
		{name: "Flannel's interface", object: "DaemonSet/flannel", want: `"--iface=$(NODE_ADDRESS)"`},
		{
			name: "arguments stay text", addons: `flannel: {values: {extraArgs: ["--a={{ b }}\nc: d"]}}`,
			object: "DaemonSet/flannel", want: `"--a={{ b }}\nc: d"]`,
		},
		{
			name: "resources are merged", addons: `networkPolicy: {values: {resources: {requests: {cpu: null, memory: 1Gi}}}}`,
			object: "DaemonSet/kube-network-policies", want: `"resources":{"requests":{"memory":"1Gi"}}`,
		},
		{
			name: "a mirror", addons: `metricsServer: {enabled: true}`, change: func(o *Options) { o.Registry = "m.test/" },
			object: "Deployment/metrics-server", want: `"m.test/metrics-server/metrics-server:v0.8.1"`,
		},
		{
			name: "an image is taken as it is given", addons: `metricsServer: {enabled: true, values: {image: own.test/m:1}}`,
			change: func(o *Options) { o.Registry = "m.test" }, object: "Deployment/metrics-server", want: `"own.test/m:1"`,
		},
		{
			name: "the snapshotter", addons: `snapshotController: {enabled: true}`,
			object: "Deployment/cleat-csi-controller", want: `"csi-snapshotter"`,
		},
		{
			name: "backups in Swift", change: inSwift, object: "Deployment/cleat-backup",
			want: `"--interval=1h0m0s","--retention-days=14","--listen=:9811","--container=a: \"$$(B)\""]`,
		},
		{
			name: "backups through a proxy", change: func(o *Options) { inSwift(o); o.Proxy = "http://proxy.test" },
			object: "Deployment/cleat-backup", want: `"HTTPS_PROXY"`,
		},
		{
			name: "backups on a volume", change: onVolume, object: "Deployment/cleat-backup",
			want: `"--volume-id=0123abcd-ef","--folder=/backups"]`,
		},
		{name: "the volume's zone", change: onVolume, object: "PersistentVolume/cleat-backup-0123abcd", want: `["1"]`},
		{
			name: "the backups' alert", addons: `backup: {values: {monitoring: {alerts: true, podMonitor: true}}}`,
			change: inSwift, object: "PrometheusRule/cleat-backup", want: `7800 or absent(`,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			o := optionsWith(t, test.addons, test.change)
			objects, err := render(o)
			if err != nil {
				t.Fatal(err)
			}
			var text []byte
			for _, object := range withProxy(objects, o, nil) {
				if object.entry().String() == test.object {
					text, _ = json.Marshal(object.Object)
				}
			}
			if !strings.Contains(string(text), test.want) {
				t.Errorf("%s lacks %s: %s", test.object, test.want, text)
			}
		})
	}
}

func TestWrongValuesAreRefusedByNameAndWithoutTheirSecrets(t *testing.T) {
	t.Parallel()
	cleat := func(values string) string { return "cleat: {values: {" + values + "}}" }
	for addons, want := range map[string]string{
		`cleat: {enabled: false}`:                             "csi: {enabled: false}",
		cleat(`controller: {enabled: false}`):                 "addons.cleat.values.controller.enabled cannot be changed",
		cleat(`controller: {manageCertificates: null}`):       "controller.manageCertificates cannot be changed",
		cleat(`controller: {replicas: 2}`):                    "no more than the control plane has servers (1)",
		cleat(`clusterName: hunter2`):                         "clusterName cannot be changed",
		cleat(`cloud: {config: hunter2}`):                     "cloud.config cannot be changed",
		cleat(`cloud: {key: "hunter2 !"}`):                    "cloud.key must match",
		cleat(`cloud: hunter2`):                               "cloud must be of the type object, not string",
		cleat(`imagePullPolicy: hunter2`):                     "imagePullPolicy is wrong",
		cleat(`csi: {node: {config: "[Global]\nhunter2"}}`):   "addons.cleat.values: csi.node.config has a [Global] section",
		cleat(`csi: {enabled: false}`):                        "csi.enabled is off, but the backups are on a volume",
		cleat(`commonLabels: {"a b": c}`):                     "metadata.labels: Invalid value",
		`flannel: {values: {cluster: {podCIDR: 10.0.0.0/8}}}`: "addons.flannel.values.cluster cannot be changed",
		`backup: {values: {extraArgs: [--folder=hunter2]}}`:   "extraArgs has --folder",
		`backup: {values: {tolerations: [{kye: hunter2}]}}`:   `unknown field "spec.template.spec.tolerations[1].kye"`,
		`metricsServer: {values: {replica: 2}}`:               "addons.metricsServer.values has no field replica",

		`flannel: {values: {resources: {limits: {memory: 1Mi}}}}`:                   "below the request of 48Mi",
		cleat(`controller: {extraArgs: [--configure_cloud_routes]}`):                "has --configure-cloud-routes",
		cleat(`extraObjects: [{apiVersion: v1, kind: Secrt, metadata: {name: a}}]`): "no such kind",

		cleat(`extraObjects: [{apiVersion: v1, kind: Secret, metadata: {name: cloud-config}}]`):          "has that name",
		cleat(`extraObjects: [{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {a: hunter2}}]`): "base64",
		cleat(`extraObjects: [{apiVersion: v1, kind: "", metadata: {name: a}, a: hunter2}]`):             "lacks its",
	} {
		_, err := Check(optionsWith(t, addons, onVolume))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: want an error with %q, got %v", addons, want, err)
		}
	}
}

func TestANewClusterIsOnlyWarnedOfAKindThatItWillLack(t *testing.T) {
	t.Parallel()
	const addons = `{cleat: {values: {monitoring: {alerts: true}}}, snapshotController: {enabled: true}}`
	warnings, err := Check(optionsWith(t, addons, nil))
	if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], "PrometheusRule") {
		t.Errorf("got %q, %v", warnings, err)
	}
}
