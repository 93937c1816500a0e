package migrate

import (
	"cmp"
	"fmt"
	"slices"

	"cleat/internal/installed"
)

func (p *planner) moveBack() {
	restored := p.leaveChart()

	var inPlace []Installation
	for _, i := range p.plan.Installations {
		valuesNameCleat := i.release != nil && i.release.runs(i.release.current(), Cleat)
		isPeer := i.Runs == Peer && !valuesNameCleat
		switch {
		case isPeer, slices.Contains(restored, i.release):
		case i.Method == ByCleat && i.ManagedBy == "" && i.release != nil: // leaveChart has seen to it
		case startsAsCleat(i.program):
			p.blockf("%s was not installed by a move that the doctor can undo: %s. Remove it where it is defined, "+
				"and then install %s.", i.Object, i, Peer)
		case i.Runs == Unknown && !valuesNameCleat:
			p.warnf("Nothing shows that the image %s of %s is cleat, so it is left as it is. If it is cleat, "+
				"set the earlier image yourself.", i.Image, i.Object)
		default:
			p.checkPeerTakesFlags(i.program)
			inPlace = append(inPlace, i)
		}
	}
	p.changeImages(inPlace, p.previousImage)

	if len(p.plan.Steps) == 0 && len(p.plan.Blockers) == 0 {
		p.blockf("Nothing in this cluster runs cleat, so there is nothing to move back.")
		return
	}
	p.warnf("%s cannot do all that cleat does. First check the limits of the way back, in "+
		"docs/reference/differences.md.", Peer)
}

func (p *planner) checkPeerTakesFlags(program installed.Program) {
	onlyCleat := []string{"os-cloud", "cluster-id", "resync-period", "drain-time", "manage-certificates"}
	for _, flag := range program.Flags() {
		if slices.Contains(onlyCleat, flag.Name) {
			p.blockf("%s passes --%s, which %s does not have. Remove that flag first.", program.Object(), flag.Name, Peer)
		}
	}
}

// previousImage returns the peer's image as it was before the move.
func (p *planner) previousImage(i Installation) Image {
	switch {
	case i.Method == ByHelm && i.release != nil:
		return p.previousImageOf(i.release, i.program.Kind)
	case i.Method != ByManifests:
		return publicPeerImage(i.program.Kind, "")
	}

	image, err := ParseImage(i.program.Meta.Annotations[previousImageKey])
	if err != nil {
		image = publicPeerImage(i.program.Kind, peerVersion)
		p.warnf("%s has no note of its earlier image, so these commands name %s. Put in the one that suits your cluster.",
			i.Object, image)
	}
	return image
}

func (p *planner) previousImageOf(release *Release, kind installed.Kind) Image {
	before := release.newest(func(r *Revision) bool { return len(r.Programs) > 0 && !release.runs(r, Cleat) })
	if before != nil {
		if image, err := ParseImage(before.Programs[0].Container.Image); err == nil {
			if !before.SetsTag {
				image.Tag = "" // it follows the chart's version, as it did
			}
			return image
		}
	}

	image := publicPeerImage(kind, "")
	p.warnf("The history of the Helm release %s no longer has the earlier image, so these commands name %s, "+
		"at the chart's version.", release, image.Repository)
	return image
}

// leaveChart plans the way from cleat's chart back to the peer's releases, and returns the releases that it restores.
func (p *planner) leaveChart() (restored []*Release) {
	var leaving []*Release
	var successors []installed.Program
	for _, release := range p.cluster.Releases {
		isManaged := slices.ContainsFunc(p.plan.Installations, func(i Installation) bool {
			return i.release == release && i.ManagedBy != ""
		})
		if release.current().Chart == cleatChart && !isManaged {
			p.checkSettled(release)
			leaving = append(leaving, release)
			successors = append(successors, release.current().Programs...)
		}
	}

	for _, kind := range []installed.Kind{installed.Controller, installed.Driver} {
		isReplaced := slices.ContainsFunc(successors, func(program installed.Program) bool { return program.Kind == kind })
		candidates := slices.DeleteFunc(slices.Clone(p.cluster.Releases), func(release *Release) bool {
			revision := release.peerRevision()
			needsRestoring := isReplaced || release.current().Chart == retiredChart
			return revision == nil || kindOfChart(revision.Chart) != kind || !needsRestoring
		})
		switch {
		case len(candidates) == 1:
			restored = append(restored, candidates[0])
			p.restore(candidates[0], leaving)
		case len(candidates) > 1:
			p.blockf("The Helm releases %v have all installed the %s. Uninstall those that are not to come back.",
				candidates, nounOf(kind))
		case isReplaced:
			p.blockf("cleat's chart runs the %s, and the cluster has no Helm release of %s to go back to. "+
				"docs/guides/migrate-back.md says how to install one.", nounOf(kind), Peer)
		}
	}

	for _, release := range leaving {
		p.uninstall(release)
	}
	var programs []installed.Program
	for _, release := range restored {
		programs = append(programs, release.peerRevision().Programs...)
	}
	p.step(fmt.Sprintf("Wait until %s runs everywhere.", Peer), p.rollouts(programs)...)
	return restored
}

// restore upgrades a release to the peer's chart again, with the values that it has kept.
func (p *planner) restore(release *Release, leaving []*Release) {
	p.checkSettled(release)
	revision := release.peerRevision()
	kind := kindOfChart(revision.Chart)
	inTheWay := p.compareWithCleat(release, leaving)

	var values peerValues
	if release.runs(revision, Cleat) {
		values = imageValues(kind, p.previousImageOf(release, kind))
	}
	detached := p.secretsToDetach(release, revision)
	if len(detached) > 0 {
		values.Secret = &peerSecret{Create: false}
	}

	if len(inTheWay) > 0 {
		p.step("Make sure that helm finds the chart, before anything stops.",
			shellLine(append([]string{"helm", "show", "chart"}, p.peerChart(revision)...)...))
		p.stop(inTheWay)
	}

	commands := slices.Concat(p.keep(detached), p.returnCSIDriver(release, revision), p.returnAdopted(release, leaving))
	upgrade := slices.Concat([]string{"upgrade", release.Name}, p.peerChart(revision),
		[]string{"--reuse-values", "--description", movedBack})
	file := yamlFile(release.Name+"-back.yaml", values)
	hasValues := values != peerValues{}
	if hasValues {
		upgrade = append(upgrade, "-f", file.Name)
	}
	controllers := slices.DeleteFunc(slices.Clone(revision.Programs), func(program installed.Program) bool {
		return roleOf(program) == roleDriverNode // its pods wait for cleat's to go
	})
	commands = slices.Concat(commands, []string{p.helm(release.Namespace, upgrade...)}, p.rollouts(controllers))

	title := fmt.Sprintf("Bring back the Helm release %s, with the values that it had.", release)
	if hasValues {
		p.stepWithFile(title, file, commands...)
	} else {
		p.step(title, commands...)
	}
}

// compareWithCleat checks that a release's values still fit the cluster, and returns those of cleat's workloads that
// must stop before its own start.
func (p *planner) compareWithCleat(release *Release, leaving []*Release) (stop []installed.Program) {
	revision := release.peerRevision()
	for _, key := range secretsMounted(revision.Programs) {
		if _, exists := p.cluster.Secrets[key]; !exists && !slices.Contains(revision.secretsMade(), key) {
			p.blockf("The Helm release %s needs the Secret %s, which no longer exists. Create it first.", release, key)
		}
	}

	var running []installed.Program
	for _, cleat := range leaving {
		running = append(running, p.cluster.programsOf(cleat)...)
	}
	for _, old := range revision.Programs {
		current, isRunning := withRole(running, roleOf(old))
		if !isRunning {
			continue
		}
		p.checkSameCluster(release, old, current)

		sameNamespace := old.Meta.Namespace == current.Meta.Namespace
		samePort := roleOf(old) == roleController && securePort(old) == securePort(current)
		if !toleratesTwin(old) || !toleratesTwin(current) || !sameNamespace || samePort {
			stop = append(stop, current)
		}
	}
	return stop
}

func (p *planner) checkSameCluster(release *Release, old, current installed.Program) {
	if roleOf(old) == roleDriverNode {
		return
	}
	if before, now := clusterNameOf(old), clusterNameOf(current); before != now {
		p.blockf("%s has the cluster name %q, but the Helm release %s had %q. Give cleat that name again first.",
			current.Object(), now, release, before)
	}
	had := secretsMounted([]installed.Program{old})
	for _, key := range secretsMounted([]installed.Program{current}) {
		if !slices.Contains(had, key) {
			p.warnf("cleat reads the Secret %s, and the Helm release %s does not. Check that its credential still works.",
				key, release)
		}
	}
}

// returnCSIDriver returns the command that lets a revision of the driver's chart have the CSIDriver.
func (p *planner) returnCSIDriver(release *Release, revision *Revision) []string {
	i := slices.IndexFunc(revision.Objects, func(o *Object) bool { return o.Kind == "CSIDriver" })
	if i < 0 || p.cluster.CSIDriver == nil {
		return nil
	}
	wanted, stored := revision.Objects[i].Modes, p.cluster.CSIDriver.Spec.VolumeLifecycleModes
	if len(wanted) > 0 && !slices.Equal(wanted, stored) {
		// It was made anew since the move, and its modes are immutable. Until the upgrade makes it again, Kubernetes
		// assumes a driver that attaches, which is right.
		return []string{p.kubectl("", "delete", "csidriver/"+driverName, "--ignore-not-found")}
	}
	return []string{p.reassignCSIDriver(release.Namespace, release.Name)}
}

// returnAdopted returns the commands that give a release back the Secret and the classes that cleat's has adopted.
func (p *planner) returnAdopted(release *Release, leaving []*Release) (commands []string) {
	for _, cleat := range leaving {
		for _, adopted := range cleat.objectsToKeep() {
			wasItsOwn := slices.ContainsFunc(release.peerRevision().Objects, func(o *Object) bool {
				return o.Kind == adopted.Kind && o.Name == adopted.Name
			})
			if wasItsOwn && adopted.Resource != "" && adopted.Kind != "CSIDriver" {
				commands = append(commands, p.reassign(adopted, release.Namespace, release.Name))
			}
		}
	}
	return commands
}

// uninstall removes a release of cleat's chart, but not the CSIDriver, the Secret and the classes.
func (p *planner) uninstall(release *Release) {
	p.warnOfClusterAPI()
	folder, chart := emptyChart("empty-chart")
	commands := append(p.keep(release.objectsToKeep()),
		p.helm(release.Namespace, "upgrade", release.Name, folder, "--reset-values"),
		p.helm(release.Namespace, "uninstall", release.Name))
	p.stepWithFile(fmt.Sprintf("Uninstall the release %s. The upgrade to a chart without templates comes first, since "+
		"that leaves the marked objects in place.", release), chart, commands...)
}

// clusterNameOf returns the name that a program writes on the cloud's resources. The driver has no default, but
// cleat's chart needs a name.
func clusterNameOf(program installed.Program) string {
	return cmp.Or(program.Flag(clusterNameFlag(program.Kind)), "kubernetes")
}

func clusterNameFlag(kind installed.Kind) string {
	if kind == installed.Driver {
		return "cluster"
	}
	return "cluster-name"
}
