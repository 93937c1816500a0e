package doctor

import (
	"context"

	"cleat/internal/checkup"
	"cleat/internal/migrate"
)

// checkInstallation says what runs and how it is installed, and finds a move to cleat that will not last.
func (c *cluster) checkInstallation(ctx context.Context, r *checkup.Result) {
	programs, err := c.programs()
	if err != nil {
		readFailed(r, err)
		return
	}
	if len(programs) == 0 {
		r.Skip("no workload of this cluster runs a controller or volume driver")
		return
	}

	// Many who run the doctor may not read Secrets, and the workloads alone tell how they are installed.
	releases, err := migrate.ReleasesOf(ctx, c.kube, programs)
	if err != nil {
		r.Detailf("the Helm releases were not compared with what runs: %v", err)
	}
	nodes, _ := c.nodes() // they only show Cluster API, and the check of Nodes reports a failure

	known := migrate.Cluster{Programs: programs, Releases: releases, Nodes: nodes}
	all := known.Installations()
	for _, installation := range all {
		r.Detailf("%s: %s, with the image %s", installation.Object, installation, installation.Image)
		for _, fault := range installation.Faults() {
			severity := checkup.Warning
			if fault.Broken {
				severity = checkup.Failed
			}
			r.Add(severity, checkup.Finding{Object: fault.Object, Problem: fault.Problem, Fix: fault.Fix})
		}
	}
	r.Passf("%s", migrate.Summary(all))
}
