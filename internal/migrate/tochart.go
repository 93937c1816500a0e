package migrate

import (
	"fmt"
	"reflect"
	"slices"

	"cleat/internal/installed"
)

// part is the controller or the driver, as one release of the peer's chart installs it.
type part struct {
	kind     installed.Kind
	release  *Release
	programs []installed.Program
	shared   sharedValues
}

// successor is a release of cleat's chart, with the parts that it takes over.
type successor struct {
	name, namespace string
	parts           []part
}

func (p *planner) moveToChart() {
	parts := p.findParts()
	if len(parts) == 0 {
		if len(p.plan.Blockers) == 0 {
			p.blockf("This cluster has no Helm release of %s that helm alone manages. "+
				"For other installations, use --migrate in-place.", Peer)
		}
		return
	}
	if len(p.plan.Blockers) > 0 {
		return
	}
	p.warnOfClusterAPI()

	// A release of cleat's chart has one Secret and one cluster name, so parts that differ in those get one each.
	groups := [][]part{parts}
	if len(parts) == 2 && !fitOneRelease(parts[0], parts[1]) {
		groups = [][]part{parts[:1], parts[1:]}
		p.warnf("The controller and the driver differ in their namespace, cluster name, Secret, files or variables. " +
			"Each keeps its own, in a release of its own.")
	}
	var names []string
	for _, group := range groups {
		next := successor{namespace: group[0].release.Namespace, parts: group}
		isComplete := p.nameSuccessor(&next, names)
		names = append(names, next.name)
		p.handOver(next, isComplete)
	}
}

func fitOneRelease(a, b part) bool {
	return a.release.Namespace == b.release.Namespace && reflect.DeepEqual(a.shared, b.shared)
}

// findParts returns the controller and then the driver, as far as they can move to the chart.
func (p *planner) findParts() (parts []part) {
	var managed []*Release
	for _, i := range p.plan.Installations {
		isPlainRelease := i.Method == ByHelm && i.ManagedBy == "" && i.release != nil
		if !isPlainRelease && i.Method != ByCleat {
			managed = append(managed, i.release)
			p.warnf("This move leaves out %s, since %s. Use --migrate in-place for it.", i.Object, i)
		}
	}

	for _, kind := range []installed.Kind{installed.Controller, installed.Driver} {
		releases := slices.DeleteFunc(slices.Clone(p.cluster.Releases), func(release *Release) bool {
			return kindOfChart(release.current().Chart) != kind || slices.Contains(managed, release)
		})
		switch len(releases) {
		case 0:
		case 1:
			parts = append(parts, p.readPart(kind, releases[0]))
		default:
			p.blockf("The Helm releases %v all install the %s, and cleat's chart can take over only one. "+
				"Use --migrate in-place.", releases, nounOf(kind))
		}
	}
	return parts
}

// readPart takes each workload as it runs, with any edits. One that an interrupted move has stopped is taken from the
// release's manifest.
func (p *planner) readPart(kind installed.Kind, release *Release) part {
	p.checkSettled(release)
	found := part{kind: kind, release: release, programs: slices.Clone(release.current().Programs)}
	running := p.cluster.programsOf(release)
	for i, program := range found.programs {
		if live, ok := withRole(running, roleOf(program)); ok {
			found.programs[i] = live
		}
		p.checkCleatCanServe(found.programs[i])
		if program.Meta.Annotations[hookKey] != "" {
			p.blockf("%s is a Helm hook, which no upgrade removes. Use --migrate in-place.", program.Object())
		}
	}

	caller := roleController
	if kind == installed.Driver {
		caller = roleDriverController
	}
	program, hasCaller := withRole(found.programs, caller)
	_, hasNodes := withRole(found.programs, roleDriverNode)
	if !hasCaller || hasNodes != (kind == installed.Driver) {
		p.blockf("The Helm release %s lacks a workload that its chart usually has. Use --migrate in-place.", release)
		return found
	}
	found.shared = p.sharedValuesOf(program)
	return found
}

func (s successor) predecessors() (programs []installed.Program) {
	for _, part := range s.parts {
		programs = append(programs, part.programs...)
	}
	return programs
}

// workloads returns what cleat's chart makes in the place of some programs, as far as a wait needs to know.
func (s successor) workloads(predecessors []installed.Program) (programs []installed.Program) {
	for _, predecessor := range predecessors {
		program := installed.Program{Workload: installed.Deployment}
		if roleOf(predecessor) == roleDriverNode {
			program.Workload = installed.DaemonSet
		}
		program.Meta.Namespace, program.Meta.Name = s.namespace, s.name+"-"+string(roleOf(predecessor))
		programs = append(programs, program)
	}
	return programs
}

// nameSuccessor chooses the release, and reports whether it already has every workload. That is so when an interrupted
// move is taken up again. It never chooses a release whose upgrade would remove something else.
func (p *planner) nameSuccessor(next *successor, taken []string) (isComplete bool) {
	wanted := next.predecessors()
	for _, release := range p.cluster.Releases {
		taken = append(taken, release.Name) // in any namespace, since ClusterRoles are named after the release
		if release.current().Chart != cleatChart {
			continue
		}
		has := release.current().Programs
		if len(lackingIn(has, wanted)) == len(wanted) {
			continue
		}

		p.checkSettled(release)
		isComplete = len(lackingIn(p.cluster.programsOf(release), wanted)) == 0 && release.last().succeeded()
		runsMore := len(lackingIn(wanted, has)) > 0
		if release.Namespace != next.namespace || (runsMore && !isComplete) {
			p.blockf("The Helm release %s of cleat's chart has some of these workloads, but not as this move "+
				"would install them. Run --migrate back first.", release)
		}
		next.name = release.Name
		return isComplete
	}

	second := "cleat-cinder"
	if next.parts[0].kind == installed.Controller {
		second = "cleat-cloud"
	}
	for _, name := range []string{"cleat", second} {
		if !slices.Contains(taken, name) {
			next.name = name
			return false
		}
	}
	p.blockf("The names cleat and %s are both taken by other Helm releases.", second)
	return false
}

// lackingIn returns those of the wanted programs whose role none of the present ones has.
func lackingIn(present, wanted []installed.Program) []installed.Program {
	return slices.DeleteFunc(slices.Clone(wanted), func(program installed.Program) bool {
		_, isPresent := withRole(present, roleOf(program))
		return isPresent
	})
}

func (p *planner) handOver(next successor, isComplete bool) {
	var marks []string
	for _, part := range next.parts {
		marks = append(marks, p.keep(part.release.objectsToKeep())...)
		if part.kind == installed.Driver && p.cluster.CSIDriver != nil {
			marks = append(marks, p.reassignCSIDriver(next.namespace, next.name))
		}
	}
	p.step("Mark what must outlive the old releases.", marks...)

	predecessors := next.predecessors()
	isNode := func(program installed.Program) bool { return roleOf(program) == roleDriverNode }
	if isComplete {
		controllers := slices.DeleteFunc(slices.Clone(predecessors), isNode)
		p.step(fmt.Sprintf("The release %s is installed already. Wait for its controllers.", next.name),
			p.rollouts(next.workloads(controllers))...)
	} else {
		p.install(next)
	}

	folder, chart := emptyChart(retiredChart)
	var retire []string
	for _, part := range next.parts {
		retire = append(retire, p.helm(part.release.Namespace,
			"upgrade", part.release.Name, folder, "--reuse-values", "--description", movedToChart))
		p.warnf("The Helm release %s stays, empty, with its values for the way back. Take it out of whatever "+
			"runs helm upgrade for you, or %s is installed again.", part.release, Peer)
	}
	p.stepWithFile("Remove the old workloads, by an upgrade to a chart that has no templates.", chart, retire...)
	p.step("Wait until cleat runs everywhere.", p.rollouts(next.workloads(predecessors))...)
}

// install starts the controllers that can stand by, which proves the image and the credential, and then the rest.
func (p *planner) install(next successor) {
	file := yamlFile(next.name+"-values.yaml", p.chartValuesOf(next))
	p.requireNewFile(file.Name)
	install := []string{"upgrade", "--install", next.name, p.Chart, "-f", file.Name}
	enabled := map[role]string{
		roleController: "controller.enabled", roleDriverController: "csi.controller.enabled",
		roleDriverNode: "csi.node.enabled",
	}

	var standBy, inTheWay []installed.Program
	var later []string
	for _, program := range next.predecessors() {
		if !toleratesTwin(program) {
			inTheWay = append(inTheWay, program)
		}
		if toleratesTwin(program) && roleOf(program) != roleDriverNode {
			standBy = append(standBy, program)
		} else {
			later = append(later, "--set", enabled[roleOf(program)]+"=false")
		}
	}

	first := p.helm(next.namespace, slices.Concat(install, later)...)
	p.stepWithFile(fmt.Sprintf("Install the release %s beside the old pods. Its controllers log in to the cloud, and "+
		"wait for the Leases. Keep %s for later upgrades.", next.name, file.Name),
		file, append([]string{first}, p.rollouts(next.workloads(standBy))...)...)
	p.stop(inTheWay)
	if len(later) > 0 {
		p.step("Add the other workloads. On each Node, the driver's new pod starts when the old one has gone.",
			p.helm(next.namespace, install...))
	}
}
