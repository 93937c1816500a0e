package migrate

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/installed"
)

const (
	system     = "kube-system"
	cleatImage = "example.com/cleat-node:1"
	occmImage  = "registry.k8s.io/provider-os/openstack-cloud-controller-manager:v1.36.0"
	csiImage   = "registry.k8s.io/provider-os/cinder-csi-plugin:v1.36.0"
)

// scene is a cluster that a test sets up, and the request to plan for it.
type scene struct {
	*testing.T
	Cluster
	request Request
}

// manifest reads a file of testdata, with pairs of texts replaced.
func manifest(t *testing.T, name string, replacements ...string) string {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name + ".yaml")
	if err != nil {
		t.Fatal(err)
	}
	for old := range slices.Chunk(replacements, 2) {
		if !bytes.Contains(text, []byte(old[0])) {
			t.Fatalf("%s.yaml has no %q", name, old[0])
		}
	}
	return strings.NewReplacer(replacements...).Replace(string(text))
}

// releaseSecret stores a revision as Helm does.
func releaseSecret(t *testing.T, name string, stored storedRelease) *corev1.Secret {
	t.Helper()
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	if err := json.NewEncoder(zip).Encode(stored); err != nil {
		t.Fatal(err)
	}
	if err := zip.Close(); err != nil {
		t.Fatal(err)
	}
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: system, Name: fmt.Sprintf("sh.helm.release.v1.%s.v%d", name, stored.Version),
			Labels: map[string]string{"owner": "helm", "name": name, "status": stored.Info.Status},
		},
		Type: "helm.sh/release.v1",
		Data: map[string][]byte{"release": []byte(base64.StdEncoding.EncodeToString(packed.Bytes()))},
	}
}

func revisionOf(number int, status, chart, manifest string) (stored storedRelease) {
	stored.Version, stored.Info.Status, stored.Manifest = number, status, manifest
	stored.Chart.Metadata.Name, stored.Chart.Metadata.Version = chart, "2.36.0"
	return stored
}

// newScene has the peer's two releases, occm and cinder.
func newScene(t *testing.T) *scene {
	s := &scene{T: t, request: Request{
		Image: Image{Repository: "example.com/cleat-node", Tag: "1"}, Chart: "deploy/chart",
		HasFlag: func(_ installed.Kind, name string) bool { return name != "address" },
	}}
	s.Secrets = map[string]map[string][]byte{}
	s.CSIDriver = &storagev1.CSIDriver{Spec: storagev1.CSIDriverSpec{
		PodInfoOnMount: new(true), VolumeLifecycleModes: []storagev1.VolumeLifecycleMode{"Persistent", "Ephemeral"},
	}}
	s.controller()
	s.driver()
	return s
}

func (s *scene) controller(replacements ...string) *Revision {
	return s.upgrade("occm", peerControllerChart, manifest(s.T, "controller", replacements...))
}

func (s *scene) driver(replacements ...string) *Revision {
	return s.upgrade("cinder", peerDriverChart, manifest(s.T, "driver", replacements...))
}

// upgrade does what "helm upgrade --install" would.
func (s *scene) upgrade(name, chart, manifest string) *Revision {
	s.Helper()
	release := s.release(system, name)
	if release == nil {
		release = &Release{Namespace: system, Name: name}
		s.Releases = append(s.Releases, release)
	}
	stored := revisionOf(len(release.Revisions)+1, "deployed", chart, manifest)
	revision, err := decodeRevision(releaseSecret(s.T, name, stored))
	if err != nil {
		s.Fatal(err)
	}
	release.Revisions = append(release.Revisions, revision)

	for _, object := range revision.Objects {
		object.Resource = strings.ToLower(object.Kind)
		if object.Kind == "Secret" {
			s.Secrets[system+"/"+object.Name] = map[string][]byte{"cloud.conf": object.Data["cloud.conf"]}
		} else {
			object.Namespace = ""
		}
	}
	s.Programs = slices.DeleteFunc(s.Programs, func(p installed.Program) bool {
		return p.Meta.Annotations[releaseNameKey] == name
	})
	for _, program := range revision.Programs {
		program.Meta, program.Pod = *program.Meta.DeepCopy(), *program.Pod.DeepCopy()
		metav1.SetMetaDataAnnotation(&program.Meta, releaseNameKey, name)
		s.Programs = append(s.Programs, program)
	}
	return revision
}

// movedToChart is the state after that move.
func (s *scene) movedToChart() {
	s.upgrade("cleat", cleatChart, manifest(s.T, "cleat"))
	s.upgrade("occm", retiredChart, "")
	s.upgrade("cinder", retiredChart, "")
}

// withoutHelm leaves the workloads as kubectl or another tool would have made them.
func (s *scene) withoutHelm() {
	s.Releases = nil
	s.edit(func(p *installed.Program) {
		p.Meta.Labels, p.Meta.Annotations = map[string]string{}, map[string]string{}
	})
}

func (s *scene) edit(change func(*installed.Program)) {
	for i := range s.Programs {
		change(&s.Programs[i])
	}
}

// setImage does what "kubectl set image '*=IMAGE'" would.
func (s *scene) setImage(image string) {
	s.edit(func(p *installed.Program) {
		p.Container.Image = image
		for i := range p.Pod.Containers {
			p.Pod.Containers[i].Image = image
		}
	})
}

// routeTest is a row of a table: a cluster, and what the plan for it must say.
type routeTest struct {
	setUp func(*scene)
	// want are parts of the script, in their order, with all blanks and line breaks taken as one blank.
	want, never []string
	blocker     string
}

func runRouteTests(t *testing.T, route Route, tests map[string]routeTest) {
	t.Helper()
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.request.Route = route
			if test.setUp != nil {
				test.setUp(s)
			}
			test.check(t, Make(&s.Cluster, s.request))
		})
	}
}

func (test routeTest) check(t *testing.T, plan *Plan) {
	t.Helper()
	blockers := strings.Join(plan.Blockers, "\n")
	if (test.blocker == "") != (blockers == "") || !strings.Contains(blockers, test.blocker) {
		t.Fatalf("the blockers are %q, want %q", blockers, test.blocker)
	}
	if blockers != "" && len(plan.Steps) > 0 {
		t.Errorf("a blocked plan has steps: %v", plan.Steps)
	}

	var script strings.Builder
	if err := plan.WriteScript(&script); err != nil {
		t.Fatal(err)
	}
	text := strings.Join(strings.Fields(strings.ReplaceAll(script.String(), "\n# ", " ")), " ")
	for _, part := range append(test.never, "hunter2") {
		if strings.Contains(text+blockers, part) {
			t.Errorf("the plan has %q:\n%s", part, &script)
		}
	}
	for _, part := range test.want {
		_, rest, found := strings.Cut(text, part)
		if !found {
			t.Fatalf("the script lacks %q, or has it too early:\n%s", part, &script)
		}
		text = rest
	}
}
