package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cleat/internal/cluster"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/spec"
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

// rollingFlags choose the servers of a rolling update, and its pace.
type rollingFlags struct {
	force                          bool
	groups, roles                  []string
	workerPause, controlPlanePause time.Duration
}

func addRollingFlags(flags *pflag.FlagSet) *rollingFlags {
	f := &rollingFlags{}
	flags.BoolVar(&f.force, "force", false, "Also replace servers that are up to date.")
	flags.StringSliceVar(&f.groups, "instance-group", nil, "Only the `groups` with these names.")
	flags.StringSliceVar(&f.roles, "instance-group-roles", nil, "Only the groups with these `roles`: control-plane, node.")
	flags.DurationVar(&f.workerPause, "node-interval", 15*time.Second, "The pause after each worker.")
	flags.DurationVar(&f.controlPlanePause, "control-plane-interval", 15*time.Second,
		"The pause after each control plane server.")
	return f
}

// rolling checks the flags, and returns what they ask for.
func (f *rollingFlags) rolling(flags *pflag.FlagSet) (cluster.Rolling, error) {
	rolling := cluster.Rolling{
		Force:  f.force,
		Groups: f.groups,
		Pauses: map[spec.Role]time.Duration{spec.Worker: f.workerPause, spec.ControlPlane: f.controlPlanePause},
	}

	for _, name := range f.roles {
		switch strings.ToLower(name) {
		case "node":
			rolling.Roles = append(rolling.Roles, spec.Worker)
		case "control-plane", "controlplane", "master":
			rolling.Roles = append(rolling.Roles, spec.ControlPlane)
		default:
			return rolling, usagef("--instance-group-roles has %q", name).withFix("use control-plane or node")
		}
	}

	emptyGroups := flags.Changed("instance-group") && len(f.groups) == 0
	emptyRoles := flags.Changed("instance-group-roles") && len(f.roles) == 0
	if emptyGroups || emptyRoles {
		return rolling, usagef("an empty --instance-group or --instance-group-roles would mean every group").
			withFix("give a value, or leave it out")
	}
	return rolling, nil
}

func newRollingUpdateCommand(overrides clusterOverrides) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster [NAME]",
		Short: "Show which servers are outdated, and with --yes replace them",
		Long: "Show which servers differ from the spec. " +
			"With --yes, do all that \"cleat update cluster\" would, and then replace\n" +
			"them one at a time, the control plane first. A server is drained only once its successor is Ready.",
		Example: "  cleat rolling-update cluster --name dev.k8s.local --state swift://clusters\n" +
			"  cleat rolling-update cluster --name dev.k8s.local --state swift://clusters --instance-group nodes --yes",
	}

	t := newTarget(cmd, overrides)
	c := addBuildFlags(t, "Replace the servers.")
	flags := cmd.Flags()
	flags.SetNormalizeFunc(acceptOldNames)
	c.addReportFlags()
	given := addRollingFlags(flags)

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		rolling, err := given.rolling(flags)
		if err != nil {
			return err
		}
		if err := c.check(); err != nil {
			return err
		}
		return c.withCluster(args, func(ctx context.Context, stored *state.Cluster) error {
			return c.roll(ctx, stored, rolling)
		})
	}
	return newGroup("rolling-update", "Replace a cluster's outdated servers", cmd)
}

func (c *changeCommand) roll(ctx context.Context, stored *state.Cluster, rolling cluster.Rolling) error {
	run, stop, err := c.start(ctx, stored)
	if err != nil {
		return c.reportUnplanned(stored, err)
	}
	defer stop()

	plan, err := run.PlanRolling(ctx, rolling)
	if err != nil {
		return c.reportUnplanned(stored, err)
	}

	return c.showAndApply(stored, plan, func(report *changeReport) (err error) {
		report.Health, err = run.RollingUpdate(ctx, plan, rolling)
		report.summary = "Cluster " + stored.Name + " is ready."
		return err
	})
}
