package migrate

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/installed"
)

func labelled(key, value string) func(*installed.Program) {
	return func(p *installed.Program) { metav1.SetMetaDataLabel(&p.Meta, key, value) }
}

func (s *scene) ofClusterAPI(fieldManager string) {
	annotations := map[string]string{"cluster.x-k8s.io/cluster-name": "prod"}
	s.Nodes = []*corev1.Node{{ObjectMeta: metav1.ObjectMeta{Annotations: annotations}}}
	s.edit(func(p *installed.Program) {
		p.Meta.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: fieldManager}}
	})
}

func TestTheMoveInPlaceChangesTheImageWhereItLasts(t *testing.T) {
	changesCluster := []string{"helm upgrade occm", "kubectl set", "kubectl annotate"}
	runRouteTests(t, InPlace, map[string]routeTest{
		"Helm releases": {
			want: []string{
				"Add the values in occm-image.yaml to your own",
				"image: repository: example.com/cleat-node tag: \"1\" EOF",
				"helm upgrade occm openstack-cloud-controller-manager --repo " + peerRepository +
					" --version 2.36.0 --reuse-values -f occm-image.yaml",
				"rollout status daemonset/occm",
				"csi: plugin: image: repository: example.com/cleat-node", "helm upgrade cinder openstack-cinder-csi",
				"rollout status deployment/cinder-controller", "rollout status daemonset/cinder-node",
			},
			never: []string{"set image", "secret:", "--force-conflicts"},
		},
		"a chart of one's own, in a cluster that is not the current one": {
			setUp: func(s *scene) {
				s.request.PeerCharts = map[installed.Kind]string{installed.Driver: "my charts/cinder"}
				s.request.Context = "admin@prod"
			},
			want: []string{"helm upgrade cinder 'my charts/cinder' --version", "--kube-context admin@prod", "--context admin@"},
		},
		"a rotated Secret is not overwritten": {
			setUp: func(s *scene) { s.Secrets[system+"/cloud-config"]["cloud.conf"] = []byte("rotated hunter2") },
			want:  []string{"secret: create: false", "secret/cloud-config " + keepAnnotation, "helm upgrade occm"},
		},
		"images that kubectl has set, under Helm 4": {
			setUp: func(s *scene) {
				s.driver().ServerSide = true
				s.setImage(cleatImage)
			},
			want: []string{"helm upgrade cinder", "--force-conflicts"},
		},
		"manifests keep their sidecars": {
			setUp: (*scene).withoutHelm,
			want: []string{
				"daemonset/occm " + previousImageKey + "=" + occmImage, "set image daemonset/occm manager=" + cleatImage + " -n",
				"set image deployment/cinder-controller plugin=" + cleatImage + " -n",
				"set image daemonset/cinder-node plugin=" + cleatImage + " -n",
			},
			never: []string{"*=", "helm "},
		},
		"a second move keeps the note of the first image": {
			setUp: func(s *scene) {
				s.withoutHelm()
				s.edit(func(p *installed.Program) { p.Container.Image = "example.com/cleat-node:0" })
			},
			never: []string{previousImageKey},
		},
		"pods that are replaced only by hand": {
			setUp: func(s *scene) { s.edit(func(p *installed.Program) { p.UpdatesOnDelete = true }) },
			want:  []string{"OnDelete"}, never: []string{"rollout status"},
		},
		"kops": {
			setUp: func(s *scene) {
				s.withoutHelm()
				s.edit(labelled("addon.kops.k8s.io/name", "openstack.addons.k8s.io"))
			},
			want:  []string{`cloudControllerManager: image: "` + cleatImage, `csiPluginImage: "` + cleatImage},
			never: append(changesCluster, "Step 3"),
		},
		"Flux": {
			setUp: func(s *scene) {
				s.edit(labelled("helm.toolkit.fluxcd.io/name", "cloud"))
				s.edit(labelled("helm.toolkit.fluxcd.io/namespace", "flux-system"))
			},
			want:  []string{"Git, in spec.values of the HelmRelease flux-system/cloud", "repository: example.com/cleat-node"},
			never: changesCluster,
		},
		"Argo CD renders the chart": {
			setUp: func(s *scene) {
				s.Releases = nil
				s.edit(func(p *installed.Program) {
					p.Meta.Annotations = map[string]string{"argocd.argoproj.io/tracking-id": "cloud"}
				})
			},
			want:  []string{"Put these values into Git", "csi: plugin: image:"},
			never: changesCluster,
		},
		"a HelmChartProxy": {
			setUp: func(s *scene) { s.ofClusterAPI("manager") },
			want:  []string{"spec.valuesTemplate of the HelmChartProxy"}, never: changesCluster,
		},
		"a ClusterResourceSet": {
			setUp: func(s *scene) {
				s.withoutHelm()
				s.ofClusterAPI("manager")
			},
			want:  []string{"ClusterResourceSet", `- name: "manager" image: "` + cleatImage},
			never: changesCluster,
		},
		"helm in a cluster of Cluster API": {
			setUp: func(s *scene) { s.ofClusterAPI("helm") },
			want:  []string{"Cluster API made this cluster", "helm upgrade occm"},
		},
		"a dependency of another chart": {
			setUp: func(s *scene) { s.release(system, "occm").current().Chart = "platform" },
			want:  []string{"under the name of that dependency"}, never: changesCluster,
		},
		"a flag that cleat lacks": {
			setUp: func(s *scene) { s.controller("--v=2", "--address=::1") }, blocker: "passes --address",
		},
		"a flag that was edited by hand": {
			setUp:   func(s *scene) { s.Programs[0].Container.Env = []corev1.EnvVar{{Name: "CLUSTER_NAME", Value: "x"}} },
			blocker: "The flags of DaemonSet kube-system/occm differ",
		},
		"an inline volume": {setUp: func(s *scene) { s.InlinePods = []string{"shop/web"} }, blocker: "shop/web"},
		"a busy release":   {setUp: func(s *scene) { s.driver().Status = "pending-upgrade" }, blocker: "is pending-upgrade"},
		"a hidden release": {setUp: func(s *scene) { s.Releases = nil }, blocker: "of which the cluster has no Secret"},
		"an empty cluster": {setUp: func(s *scene) { s.Programs = nil }, blocker: "No Deployment"},
		"overwritten sidecars without a release to restore them": {
			setUp: func(s *scene) {
				s.withoutHelm()
				s.setImage(cleatImage)
			},
			blocker: "Apply its manifest again",
		},
	})
}

func TestTheDoctorFindsAMoveThatDoesNotLast(t *testing.T) {
	tests := map[string]struct {
		setUp func(*scene)
		want  string
	}{
		"the peer": {setUp: func(*scene) {}},
		"a move":   {setUp: func(s *scene) { s.controller(occmImage, cleatImage) }},
		"the way back": {setUp: func(s *scene) {
			s.controller(occmImage, cleatImage)
			s.controller().Description = movedBack
		}},
		"an image that kubectl has set": {
			setUp: func(s *scene) { s.Programs[0].Container.Image = cleatImage }, want: "a helm upgrade would bring back",
		},
		"overwritten sidecars": {
			setUp: func(s *scene) { s.setImage(cleatImage) }, want: "the sidecars node-driver-registrar have",
		},
		"an upgrade that dropped an image of any name": {
			setUp: func(s *scene) {
				s.controller(occmImage, "example.com/cloud:1").Description = movedInPlace
				s.controller()
			},
			want: "revision 3 of the Helm release kube-system/occm has replaced cleat",
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			test.setUp(s)
			var problems string
			for _, installation := range s.Installations() {
				for _, fault := range installation.Faults() {
					problems += fault.Problem + "\n"
				}
			}
			if (problems == "") != (test.want == "") || !strings.Contains(problems, test.want) {
				t.Errorf("the faults are %q, want %q", problems, test.want)
			}
		})
	}
}
