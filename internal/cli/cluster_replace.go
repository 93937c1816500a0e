package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"cleat/internal/checkup"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/diff"
	"cleat/internal/table"
)

// specReport is the JSON that "replace" prints, and "create cluster" without --yes.
type specReport struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster"`
	// Diff is empty for a new cluster, and if the stored spec is not valid.
	Diff diff.Fields `json:"diff"`
	// Pending is set if the store lacks this text of the spec, and Saved if the command has written it.
	Pending bool `json:"pending"`
	Saved   bool `json:"saved"`
}

func newSpecReport(cluster string) specReport {
	return specReport{Version: reportVersion, Cluster: cluster, Diff: diff.Fields{}}
}

// replaceCommand saves another spec for a cluster. "edit" uses it without its flags.
type replaceCommand struct {
	*target
	format        outputFormat
	dryRun, force bool
}

func newReplaceCommand(overrides clusterOverrides) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replace -f FILE",
		Short: "Save another spec for a cluster",
		Long: "Save another spec for the cluster that the file names, and show the old and new value of each field\n" +
			"that changes. The cloud changes at the next \"cleat update cluster --yes\".",
		Example: "  cleat replace -f cluster.yaml --state swift://clusters\n" +
			"  cleat replace -f cluster.yaml --state swift://clusters --dry-run --detailed-exitcode",
		Args: noArgs,
	}

	r := &replaceCommand{target: newTarget(cmd, overrides)}
	flags := cmd.Flags()
	file := flags.StringP("filename", "f", "", "The `file` with the spec; - is the standard input.")
	flags.BoolVar(&r.force, "force", false, "Create the cluster's state if there is none.")
	flags.BoolVar(&r.dryRun, "dry-run", false, "Check the spec and show what differs, and save nothing.")
	format := addOutputFlag(flags)
	addDetailedExitFlag(flags)

	cmd.RunE = func(*cobra.Command, []string) error {
		r.format = *format
		if r.isSet(detailedExitFlag) && !r.dryRun {
			return usagef("--%s is for a preview", detailedExitFlag).withFix("add --dry-run, or leave it out")
		}
		text, err := r.readSpec(*file)
		if err != nil {
			return err
		}
		return r.withStore(func(ctx context.Context) error { return r.replaceOrCreate(ctx, text) })
	}
	return cmd
}

func (r *replaceCommand) replaceOrCreate(ctx context.Context, text []byte) error {
	err := r.load(ctx, func(ctx context.Context, c *state.Cluster) error { return r.replace(ctx, c, text) })
	if !r.force || !errors.Is(err, state.ErrNoCluster) {
		return err
	}

	report := newSpecReport(r.name)
	if r.dryRun {
		r.notef("There is no cluster %s in %s. Without --dry-run, its state is created.", r.name, r.store)
		report.Pending = true
		return r.finish(report, "a new cluster")
	}
	if err := r.create(ctx, text, true); err != nil {
		return err
	}
	report.Saved = true
	return r.finish(report, "")
}

func (r *replaceCommand) replace(ctx context.Context, c *state.Cluster, text []byte) error {
	report := newSpecReport(c.Name)
	if bytes.Equal(text, c.Text) && c.SpecErr == nil {
		r.notef("The spec of %s is unchanged.", c.Name)
		if !r.dryRun {
			if err := c.Seal(ctx); err != nil {
				return err
			}
		}
		return r.finish(report, "")
	}

	parsed, err := c.CheckReplacement(text)
	if err != nil {
		return err
	}
	if c.SpecErr == nil {
		report.Diff = spec.Diff(c.Spec, parsed)
	}
	r.printDiff(report.Diff, c.SpecErr == nil)

	if r.dryRun {
		report.Pending = true
		return r.finish(report, "another text of the spec, with "+checkup.Count(len(report.Diff), "changed field"))
	}
	if err := c.Replace(ctx, text); err != nil {
		return err
	}
	r.notef("Saved the spec of %s. To see what that changes:\n  %s", c.Name, r.command("update"))
	report.Saved = true
	return r.finish(report, "")
}

func (r *replaceCommand) printDiff(fields diff.Fields, wasCompared bool) {
	switch {
	case !wasCompared:
		r.notef("The stored spec is not valid, so the two are not compared.")
	case len(fields) == 0:
		r.notef("The text differs, but no value does.")
	case r.format != outputJSON:
		for _, field := range fields {
			fmt.Fprintln(r.cmd.OutOrStdout(), "  ~ "+table.Printable(field.String()))
		}
	}
}

// finish prints the JSON, and returns what the command ends with. pending describes what a preview has found.
func (r *replaceCommand) finish(report specReport, pending string) error {
	if r.format == outputJSON {
		if err := printJSON(r.cmd.OutOrStdout(), report); err != nil {
			return err
		}
	}
	if report.Pending && r.isSet(detailedExitFlag) {
		return pendingf("%s", pending)
	}
	return nil
}
