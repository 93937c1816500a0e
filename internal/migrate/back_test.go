package migrate

import (
	"testing"

	"cleat/internal/installed"
)

func TestTheWayBackRestoresWhatWasThere(t *testing.T) {
	afterChart := func(more func(*scene)) func(*scene) {
		return func(s *scene) {
			s.movedToChart()
			more(s)
		}
	}
	runRouteTests(t, Back, map[string]routeTest{
		"in a release, the tag follows the chart again": {
			setUp: func(s *scene) { s.controller(occmImage, cleatImage) },
			want:  []string{`provider-os/openstack-cloud-controller-manager tag: ""`, "helm upgrade occm"},
			never: []string{"helm upgrade cinder"},
		},
		"in a release, a mirror and a pinned tag come back": {
			setUp: func(s *scene) {
				s.driver(csiImage, "example.com/mirror/cinder:v1.30.1").SetsTag = true
				s.driver(csiImage, cleatImage)
				s.driver(csiImage, "example.com/cleat-node:2")
			},
			want: []string{"repository: example.com/mirror/cinder tag: v1.30.1"},
		},
		"in a release that has lost its history": {
			setUp: func(s *scene) {
				s.release(system, "occm").Revisions = nil
				s.controller(occmImage, cleatImage)
			},
			want: []string{"no longer has the earlier image", "repository: registry.k8s.io/provider-os/"},
		},
		"in manifests": {
			setUp: func(s *scene) {
				s.withoutHelm()
				s.Programs[0].Container.Image = "example.com/cloud:1"
				s.Programs[0].Meta.Annotations[previousImageKey] = "example.com/occm:v1.33.0"
			},
			want:  []string{"set image daemonset/occm manager=example.com/occm:v1.33.0", previousImageKey + "-"},
			never: []string{"set image daemonset/cinder-node", "set image deployment/cinder-controller"},
		},
		"in kops": {
			setUp: func(s *scene) {
				s.withoutHelm()
				s.edit(labelled("k8s-addon", "storage-openstack.addons.k8s.io"))
				s.edit(func(p *installed.Program) { p.Container.Image = cleatImage })
			},
			want: []string{`image: ""`, `csiPluginImage: ""`},
		},
		"from the chart, the peer starts before cleat goes": {
			setUp: (*scene).movedToChart,
			want: []string{
				"helm upgrade occm openstack-cloud-controller-manager", "--version 2.36.0 --reuse-values", "status daemonset/occm",
				releaseNameKey + "=cinder ", "helm upgrade cinder", "status deployment/cinder-controller",
				"csidriver/" + driverName + " " + keepAnnotation, "helm upgrade cleat ./empty-chart", "helm uninstall cleat",
				"status daemonset/cinder-node",
			},
			never: []string{"kubectl delete", "-back.yaml", "configmap/"},
		},
		"from the chart, after a move in place": {
			setUp: func(s *scene) {
				s.controller(occmImage, cleatImage)
				s.movedToChart()
			},
			want: []string{"repository: registry.k8s.io/provider-os/openstack", "-f occm-back.yaml"},
		},
		"from a move to the chart that was given up": {
			setUp: func(s *scene) { s.upgrade("cleat", cleatChart, manifest(s.T, "cleat")) },
			want:  []string{releaseNameKey + "=cinder ", "helm uninstall cleat"},
		},
		"from the chart, with a rotated Secret": {
			setUp: afterChart(func(s *scene) { s.Secrets[system+"/cloud-config"]["cloud.conf"] = []byte("new") }),
			want:  []string{"secret: create: false", "-f occm-back.yaml"},
		},
		"from the chart, whose controller has the peer's port": {
			setUp: afterChart(func(s *scene) { s.upgrade("cleat", cleatChart, manifest(s.T, "cleat", "10268", "10258")) }),
			want:  []string{"helm show chart", "delete deployment/cleat-controller", "helm upgrade occm"},
		},
		"from the chart, with a CSIDriver of its own": {
			setUp: afterChart(func(s *scene) { s.CSIDriver.Spec.VolumeLifecycleModes = nil }),
			want:  []string{"delete csidriver/", "helm upgrade cinder"},
		},
		"from the chart, which has adopted a class": {
			setUp: afterChart(func(s *scene) {
				const class = "---\n{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: retain}}"
				s.upgrade("cleat", cleatChart, manifest(s.T, "cleat")+class)
			}),
			want: []string{"storageclass/retain " + releaseNameKey + "=cinder", "storageclass/retain " + keepAnnotation},
		},
		"from the chart, under another name": {
			setUp:   afterChart(func(s *scene) { s.upgrade("cleat", cleatChart, manifest(s.T, "cleat", "=prod", "=new")) }),
			blocker: `has the cluster name "new"`,
		},
		"from the chart, without the Secret": {
			setUp: afterChart(func(s *scene) { clear(s.Secrets) }), blocker: "needs the Secret kube-system/cloud-config",
		},
		"from the chart, without the old releases": {
			setUp: afterChart(func(s *scene) { s.Releases = s.Releases[2:] }), blocker: "no Helm release of",
		},
		"with a flag of cleat's own": {
			setUp:   func(s *scene) { s.controller(occmImage, cleatImage, "--v=2", "--drain-time=5s") },
			blocker: "passes --drain-time",
		},
		"without a move": {blocker: "nothing to move back"},
	})
}
