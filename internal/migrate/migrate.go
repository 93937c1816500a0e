// Package migrate plans the move from cloud-provider-openstack to cleat, and the way back, as commands for an operator
// to run. Observe reads the cluster, and Make plans without I/O. Nothing here writes, and no plan holds a secret.
//
// In this package "the peer" is cloud-provider-openstack.
package migrate

import (
	"fmt"
	"slices"
	"strings"

	"cleat/internal/installed"
)

// Version is that of the JSON form of a Plan. Fields may be added within a version.
const Version = 1

// Route is a way to move.
type Route string

// The routes.
const (
	// InPlace changes the image in whatever installs the peer.
	InPlace Route = "in-place"
	// Chart replaces the peer's Helm releases with cleat's chart.
	Chart Route = "chart"
	// Back undoes either.
	Back Route = "back"
)

// Request says which move to plan.
type Request struct {
	Route Route
	// Image is cleat's, and Chart is where helm finds cleat's chart.
	Image Image
	Chart string
	// PeerCharts say where helm finds the peer's charts, if not in their public repository.
	PeerCharts map[installed.Kind]string
	// Kubeconfig and Context go into every command, so that it reaches the cluster that was observed.
	Kubeconfig, Context string
	// CloudConfig is a copy of the driver's cloud.conf, for a driver that does not have it in a Secret.
	CloudConfig []byte
	// HasFlag reports whether cleat's program of that kind accepts a flag.
	HasFlag func(kind installed.Kind, name string) bool
}

// Plan is a move. One with blockers has no steps.
type Plan struct {
	Version       int            `json:"version"`
	Route         Route          `json:"route"`
	Installations []Installation `json:"installations"`
	Blockers      []string       `json:"blockers"`
	Warnings      []string       `json:"warnings"`
	// Preconditions are commands that change nothing. All must succeed before the first step.
	Preconditions []string `json:"preconditions"`
	Steps         []Step   `json:"steps"`
}

// Step is one part of a move. Its commands are for a POSIX shell, and each must succeed before the next one runs.
type Step struct {
	Title string `json:"title"`
	// ByHand is set if the commands only write File, and the title says what the operator must do with it.
	ByHand   bool     `json:"byHand,omitempty"`
	Commands []string `json:"commands"`
	// File is what the first commands write.
	File *File `json:"file,omitempty"`
}

// File is a file in the working directory.
type File struct {
	Name    string `json:"name"`
	Content string `json:"content"`
}

// planner holds a plan while it is made.
type planner struct {
	Request
	cluster *Cluster
	plan    Plan
}

// Make plans a move.
func Make(cluster *Cluster, request Request) *Plan {
	p := &planner{Request: request, cluster: cluster, plan: Plan{
		Version: Version, Route: request.Route, Installations: cluster.Installations(),
		Blockers: []string{}, Warnings: []string{}, Preconditions: []string{}, Steps: []Step{},
	}}
	switch request.Route {
	case InPlace:
		p.moveInPlace()
	case Chart:
		p.moveToChart()
	case Back:
		p.moveBack()
	}

	if slices.ContainsFunc(p.plan.Steps, func(step Step) bool { return !step.ByHand }) {
		p.requireObservedWorkloads()
	}
	if len(p.plan.Blockers) > 0 {
		p.plan.Preconditions, p.plan.Steps = []string{}, []Step{}
	}
	return &p.plan
}

func (p *planner) blockf(format string, args ...any) {
	p.plan.Blockers = appendOnce(p.plan.Blockers, fmt.Sprintf(format, args...))
}

func (p *planner) warnf(format string, args ...any) {
	p.plan.Warnings = appendOnce(p.plan.Warnings, fmt.Sprintf(format, args...))
}

// step adds a step, unless it has no commands.
func (p *planner) step(title string, commands ...string) {
	if len(commands) > 0 {
		p.plan.Steps = append(p.plan.Steps, Step{Title: title, Commands: commands})
	}
}

// stepWithFile adds a step that writes a file before its commands. Without commands, the rest is up to the operator.
func (p *planner) stepWithFile(title string, file File, commands ...string) {
	p.plan.Steps = append(p.plan.Steps, Step{
		Title: title, ByHand: len(commands) == 0, Commands: append(file.commands(), commands...), File: &file,
	})
}

// checkCleatCanServe blocks a move if cleat would not start with a program's flags, or pods would lose their volumes.
func (p *planner) checkCleatCanServe(program installed.Program) {
	for _, flag := range program.Flags() {
		if !p.HasFlag(program.Kind, flag.Name) {
			p.blockf("%s passes --%s, which cleat does not have. Remove that flag first.", program.Object(), flag.Name)
		}
	}

	const shownPods = 5
	if pods := p.cluster.InlinePods; program.Kind == installed.Driver && len(pods) > 0 {
		p.blockf("cleat has no inline CSI volumes, and these pods use one (%d in all): %s. "+
			"Give them generic ephemeral volumes first.", len(pods), strings.Join(pods[:min(len(pods), shownPods)], ", "))
	}
}

func appendOnce[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
