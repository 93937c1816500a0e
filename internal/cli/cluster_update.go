package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"cleat/internal/cluster"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/state"
	"cleat/internal/graph"
)

// changeCommand is a command that makes a plan, and with --yes runs it.
type changeCommand struct {
	*target
	options        cluster.Options
	format         *outputFormat
	yes            bool
	credentialFile string
	// events are what the run's tasks have reported.
	events []graph.Event

	// Only "update" and "create" have flags for these.
	waitFor    string
	export     bool
	kubeconfig *kubeconfigFlags
}

func addBuildFlags(t *target, yesUsage string) *changeCommand {
	c := &changeCommand{target: t, waitFor: "cluster"}
	flags := t.cmd.Flags()
	flags.BoolVarP(&c.yes, "yes", "y", false, yesUsage)
	addRouteFlags(flags, &c.options.Route)
	flags.StringVar(&c.credentialFile, "cluster-cloud-config", "",
		"A `file` with an application credential for the cluster, in place of one that cleat makes.")
	flags.DurationVar(&c.options.Wait, "validation-timeout", 15*time.Minute,
		"How long a server may take to join, again to be Ready, and the add-ons to roll out.")
	flags.DurationVar(&c.options.DrainTime, "drain-timeout", 15*time.Minute,
		"How long the pods of one Node may take to leave.")
	requirePositive(flags, "validation-timeout", "drain-timeout")
	flags.BoolVar(&c.options.Allow.UnmanagedPods, "delete-unmanaged-pods", false,
		"Let a drain delete pods that have no controller, which nothing starts again.")
	flags.BoolVar(&c.options.Allow.LocalVolumes, "delete-local-volumes", false,
		"Let a server be deleted with the data of its local PersistentVolumes.")
	return c
}

func addUpdateFlags(t *target, yesUsage string) *changeCommand {
	c := addBuildFlags(t, yesUsage)
	flags := t.cmd.Flags()
	flags.StringVar(&c.waitFor, "wait-for", c.waitFor,
		"The `end` of the run: infrastructure, which never contacts the Kubernetes API, or cluster, "+
			"when every Node is Ready.")
	checkFlag(flags, "wait-for", func(value string) error { return checkChoice(value, "infrastructure", "cluster") })
	flags.BoolVar(&c.export, "create-kube-config", true, "At the end, add the cluster to the kubeconfig.")
	c.kubeconfig = addKubeconfigFlags(flags)
	return c
}

// addReportFlags adds -o and --detailed-exitcode.
func (c *changeCommand) addReportFlags() {
	c.format = addOutputFlag(c.cmd.Flags())
	addDetailedExitFlag(c.cmd.Flags())
}

// check refuses flags that cannot go together.
func (c *changeCommand) check() error {
	if c.yes && c.isSet(detailedExitFlag) {
		return usagef("--%s is for a preview, and --yes makes the changes", detailedExitFlag).withFix("leave one out")
	}
	if c.kubeconfig != nil && c.kubeconfig.path == kube.StandardOutput {
		return usagef("the standard output has this command's plan").
			withFix(`leave out --kubeconfig -, and use "cleat export kubeconfig --kubeconfig -"`)
	}
	if c.kubeconfig != nil {
		return c.kubeconfig.check()
	}
	return nil
}

// start logs in, and returns a Run whose progress is shown until stop is called.
func (c *changeCommand) start(ctx context.Context, stored *state.Cluster) (run *cluster.Run, stop func(), err error) {
	c.options.InfrastructureOnly = c.waitFor == "infrastructure"
	c.options.Cloud, err = c.connect(ctx)
	if err != nil {
		return nil, nil, err
	}

	c.options.Login = c.settings.Global
	if c.credentialFile != "" {
		c.options.Credential, err = c.clusterCredential(ctx, c.credentialFile, c.cloud)
		if err != nil {
			return nil, nil, clusterCredentialError{err}
		}
	}

	shown := newProgress(c.cmd.ErrOrStderr())
	c.options.Report = func(event graph.Event) {
		c.events = append(c.events, event)
		shown.report(event)
	}
	run, err = cluster.New(ctx, stored, c.options)
	if err != nil {
		shown.stop()
		return nil, nil, err
	}
	return run, shown.stop, nil
}

func newUpdateCommand(overrides clusterOverrides) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster [NAME]",
		Short: "Show how a cluster differs from its spec, and with --yes build it",
		Long: "Show how the cloud and the cluster differ from the spec. " +
			"With --yes, create what is missing, drain and delete\n" +
			"the servers that are too many, and wait until every Node is Ready and the add-ons run. Servers whose image,\n" +
			"flavor or version is outdated stay until \"cleat rolling-update cluster\".\n" +
			"A run that is cut short continues when it is repeated.",
		Example: "  cleat update cluster --name dev.k8s.local --state swift://clusters\n" +
			"  cleat update cluster --name dev.k8s.local --state swift://clusters --yes",
	}

	t := newTarget(cmd, overrides)
	c := addUpdateFlags(t, "Make the changes.")
	c.addReportFlags()
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if err := c.check(); err != nil {
			return err
		}
		return c.withCluster(args, c.update)
	}
	return newGroup("update", "Build a cluster, or bring it to its spec", cmd)
}

func (c *changeCommand) update(ctx context.Context, stored *state.Cluster) error {
	run, stop, err := c.start(ctx, stored)
	if err != nil {
		return c.reportUnplanned(stored, err)
	}
	defer stop()

	plan, err := run.Plan(ctx)
	if err != nil {
		return c.reportUnplanned(stored, err)
	}

	return c.showAndApply(stored, plan, func(report *changeReport) (err error) {
		report.Health, err = run.Update(ctx, plan)
		if err != nil {
			return err
		}

		report.API = c.options.URL(stored.Record().Layout)
		if c.options.InfrastructureOnly {
			report.summary = infrastructureSummary(stored.Name, len(plan.Retire) > 0)
			return nil
		}

		report.summary = "Cluster " + stored.Name + " is ready at " + report.API + "."
		if report.Health.AwaitsPodNetwork {
			report.summary = "The servers of " + stored.Name + " have joined at " + report.API +
				", and wait for a pod network. Install one, and run this command again."
		}
		if c.export {
			var line string
			line, err = c.kubeconfig.export(ctx, stored, c.options.Route, kube.Access{})
			report.summary += "\n" + line
		}
		return err
	})
}

// infrastructureSummary says what is left to do after an update with --wait-for infrastructure.
func infrastructureSummary(name string, serversMustLeave bool) string {
	const later = "when this is run without --wait-for infrastructure."
	if serversMustLeave {
		return "The update of " + name + " is not finished: servers leave only " + later
	}
	return "The cloud resources of " + name + " are ready. Its servers join " + later
}
