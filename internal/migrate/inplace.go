package migrate

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/installed"
)

const peerRepository = "https://kubernetes.github.io/cloud-provider-openstack"

func (p *planner) moveInPlace() {
	if len(p.plan.Installations) == 0 {
		p.blockf("No Deployment, StatefulSet or DaemonSet of this cluster runs %s. To install cleat, use its chart.", Peer)
		return
	}

	for _, i := range p.plan.Installations {
		if startsAsCleat(i.program) {
			p.warnf("%s is cleat's own, and is left as it is.", i.Object)
			continue
		}
		p.checkCleatCanServe(i.program)
		if i.Method != ByHelm && len(i.overwrittenSidecars()) > 0 {
			p.blockf("The sidecars of %s have cleat's image. Apply its manifest again first.", i.Object)
		}
		if !sharesLease(i.program) && i.program.Workload == installed.Deployment {
			p.warnf("%s may not elect a leader, so an old and a new pod could both work during the rollout.", i.Object)
		}
	}
	toMove := slices.DeleteFunc(slices.Clone(p.plan.Installations), func(i Installation) bool {
		return startsAsCleat(i.program)
	})
	p.changeImages(toMove, func(Installation) Image { return p.Image })
}

// changeImages gives each installation an image, in the place where it will last.
func (p *planner) changeImages(all []Installation, imageFor func(Installation) Image) {
	var done []string
	for _, i := range all {
		// The driver's two workloads take their image from one value, in a chart and in kops.
		sharedValue := fmt.Sprint(i.Method, i.Program, i.Release)
		if i.Method != ByManifests && slices.Contains(done, sharedValue) {
			continue
		}
		done = append(done, sharedValue)

		switch image := imageFor(i); {
		case i.Method == ByKops:
			p.changeKopsSpec(i, image)
		case i.ManagedBy != "":
			p.changeAtSource(i, image)
		case i.Method == ByManifests:
			p.changeWorkload(i, image)
		case i.release == nil:
			p.blockf("%s belongs to the Helm release %s, of which the cluster has no Secret. "+
				"Set the image's values with the tool that installed it.", i.Object, i.Release)
		default:
			p.changeRelease(i.release, image)
		}
	}
}

// peerValues are the values of the peer's two charts that a move sets.
type peerValues struct {
	Image  *Image      `json:"image,omitempty"`
	CSI    *peerCSI    `json:"csi,omitempty"`
	Secret *peerSecret `json:"secret,omitempty"`
}

type peerCSI struct {
	Plugin struct {
		Image Image `json:"image"`
	} `json:"plugin"`
}

type peerSecret struct {
	Create bool `json:"create"`
}

func imageValues(kind installed.Kind, image Image) peerValues {
	if kind == installed.Controller {
		return peerValues{Image: &image}
	}
	values := peerValues{CSI: &peerCSI{}}
	values.CSI.Plugin.Image = image
	return values
}

// changeRelease upgrades a release of the peer to the version that it has, with another image.
func (p *planner) changeRelease(release *Release, image Image) {
	p.checkSettled(release)
	p.warnOfClusterAPI()
	revision, running := release.current(), p.cluster.programsOf(release)
	kind := kindOfChart(revision.Chart)
	if kind == "" { // the pods of a retired release are still going
		p.blockf("The Helm release %s has moved to cleat's chart. Run the doctor again when its pods have gone.", release)
		return
	}

	values := imageValues(kind, image)
	var commands []string
	if detached := p.secretsToDetach(release, revision); len(detached) > 0 {
		values.Secret = &peerSecret{Create: false}
		commands = p.keep(detached)
	}
	file := yamlFile(release.Name+"-image.yaml", values)

	description, title := movedBack, "Give the Helm release %s the image of "+string(Peer)+" again."
	if p.Route == InPlace {
		description, title = movedInPlace, "Give the Helm release %s cleat's image. Its other values stay."
		p.warnf("Add the values in %s to your own values for %s. A helm upgrade with -f or --set, and without "+
			"--reuse-values, otherwise brings back %s.", file.Name, release, Peer)
	} else {
		p.warnf("Remove cleat's image from your own values for %s, or the next helm upgrade brings it back.", release)
	}

	upgrade := slices.Concat([]string{"upgrade", release.Name}, p.peerChart(revision),
		[]string{"--reuse-values", "-f", file.Name, "--description", description})
	if revision.ServerSide && imagesDiffer(running, revision.Programs) {
		upgrade = append(upgrade, "--force-conflicts") // or Helm refuses to replace an image that kubectl has set
	}
	p.checkNoHandEdits(release, running, revision.Programs)
	commands = append(commands, p.helm(release.Namespace, upgrade...))
	p.stepWithFile(fmt.Sprintf(title, release), file, append(commands, p.rollouts(running)...)...)
}

// peerChart returns helm's arguments for the chart of a revision.
func (p *planner) peerChart(revision *Revision) []string {
	if given := p.PeerCharts[kindOfChart(revision.Chart)]; given != "" {
		return []string{given, "--version", revision.ChartVersion}
	}
	return []string{revision.Chart, "--repo", peerRepository, "--version", revision.ChartVersion}
}

// checkSettled blocks a move if helm would refuse to upgrade a release.
func (p *planner) checkSettled(release *Release) {
	status := release.last().Status
	if status != "deployed" && status != "failed" {
		p.blockf("The Helm release %s is %s. Wait for helm to finish, or run helm rollback.", release, status)
	}
}

// secretsToDetach returns the Secrets that a revision makes, if one of them no longer holds what the values say, as
// after a rotation. An upgrade would put the old credential back, so the caller must set secret.create to false. Helm
// then deletes the Secret that this value stands for, whether edited or not, unless it is marked to be kept.
func (p *planner) secretsToDetach(release *Release, revision *Revision) []*Object {
	var secrets []*Object
	anyEdited := false
	for _, object := range revision.Objects {
		stored, exists := p.cluster.Secrets[object.Namespace+"/"+object.Name]
		if object.Kind != "Secret" || !exists {
			continue
		}
		secrets = append(secrets, object)
		for key, data := range object.Data {
			if !bytes.Equal(stored[key], data) {
				anyEdited = true
				p.warnf("The Secret %s/%s was edited since Helm wrote it. So that it is not overwritten, "+
					"the release %s gets secret.create=false.", object.Namespace, object.Name, release)
			}
		}
	}
	if !anyEdited {
		return nil
	}
	return secrets
}

// eachPair calls compare with each running workload and the same workload in a manifest.
func eachPair(running, rendered []installed.Program, compare func(running, rendered installed.Program)) {
	for _, a := range running {
		for _, b := range rendered {
			if a.Object() == b.Object() {
				compare(a, b)
			}
		}
	}
}

func imagesDiffer(running, rendered []installed.Program) (differ bool) {
	sameImage := func(a, b corev1.Container) bool { return a.Image == b.Image }
	eachPair(running, rendered, func(a, b installed.Program) {
		differ = differ || !slices.EqualFunc(a.Pod.Containers, b.Pod.Containers, sameImage)
	})
	return differ
}

// checkNoHandEdits blocks an upgrade that would undo an edit of the flags: one of --cluster-name renames everything.
func (p *planner) checkNoHandEdits(release *Release, running, rendered []installed.Program) {
	eachPair(running, rendered, func(a, b installed.Program) {
		if !slices.Equal(a.Flags(), b.Flags()) {
			p.blockf("The flags of %s differ from those that the Helm release %s gives it, and an upgrade would undo "+
				"that. Put them into the release's values first.", a.Object(), release)
		}
	})
}

// changeWorkload sets the image of the one container that runs the program.
func (p *planner) changeWorkload(i Installation, image Image) {
	p.warnOfClusterAPI()
	program := i.program
	namespace, name := program.Meta.Namespace, nameOf(program)
	p.warnf("In your manifest of %s, give the container %s the image %s too, or the next kubectl apply undoes the move.",
		i.Object, program.Container.Name, image)

	var commands []string
	if p.Route == InPlace && i.Runs != Cleat && i.Image != image.String() {
		commands = append(commands, p.kubectl(namespace, "annotate", "--overwrite", name, previousImageKey+"="+i.Image))
	}
	commands = append(commands, p.kubectl(namespace, "set", "image", name, program.Container.Name+"="+image.String()))
	if p.Route == Back {
		commands = append(commands, p.kubectl(namespace, "annotate", name, previousImageKey+"-"))
	}
	commands = append(commands, p.rollouts([]installed.Program{program})...)
	p.step(fmt.Sprintf("Change the image of %s. Its other containers keep theirs.", i.Object), commands...)
}

// imagePatch is a strategic merge patch, for kustomize and for `kubectl patch --patch-file`.
const imagePatch = `apiVersion: apps/v1
kind: %s
metadata:
  name: %q
  namespace: %q
spec:
  template:
    spec:
      containers:
        - name: %q
          image: %q
`

// changeAtSource writes the change as a file, for the operator to put where the workload's manager reads it.
func (p *planner) changeAtSource(i Installation, image Image) {
	program := i.program
	file, what := yamlFile(i.Program+"-image.yaml", imageValues(program.Kind, image)), "these values"
	if i.Method == ByManifests {
		what = "this patch"
		file = File{
			Name: strings.ToLower(program.Workload) + "-" + program.Meta.Name + "-patch.yaml",
			Content: fmt.Sprintf(imagePatch,
				program.Workload, program.Meta.Name, program.Meta.Namespace, program.Container.Name, image.String()),
		}
	}
	p.stepWithFile(fmt.Sprintf("The %s is managed by %s, which would undo a change in the cluster. Put %s into %s.",
		i.Program, i.ManagedBy, what, i.source), file)
}

// The fields of a kops cluster, as `kops edit cluster` shows them.
const (
	kopsControllerImage = "spec:\n  cloudControllerManager:\n    image: %q\n"
	kopsDriverImage     = "spec:\n  cloudConfig:\n    openstack:\n      blockStorage:\n        csiPluginImage: %q\n"
)

func (p *planner) changeKopsSpec(i Installation, image Image) {
	format, reference := kopsDriverImage, image.String()
	if i.program.Kind == installed.Controller {
		format = kopsControllerImage
	}
	if p.Route == Back {
		reference = "" // kops then chooses the image for the cluster's version
	}
	p.stepWithFile(fmt.Sprintf("kops would undo a change of the %s in the cluster. Set this field with "+
		"`kops edit cluster`, and then run `kops update cluster --yes`.", i.Program),
		File{Name: "kops-" + i.Program + ".yaml", Content: fmt.Sprintf(format, reference)})
}
