package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cleat/internal/cluster"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/graph"
)

// changer is a command that makes a plan, and with --yes runs it.
type changer struct {
	*target
	options        cluster.Options
	format         *outputFormat
	yes            bool
	credentialFile string
	// events are what the run's tasks have reported.
	events []graph.Event

	// These are those of "update".
	waitFor    string
	export     bool
	kubeconfig *kubeconfigFlags
}

func addBuildFlags(t *target, yesUsage string) *changer {
	c, flags := &changer{target: t, waitFor: "cluster"}, t.cmd.Flags()
	flags.BoolVarP(&c.yes, "yes", "y", false, yesUsage)
	addRouteFlags(flags, &c.options.Route)
	flags.StringVar(&c.credentialFile, "cluster-cloud-config", "", "A `file` with an application credential for the cluster, in place of one that cleat makes.")
	flags.DurationVar(&c.options.Wait, "validation-timeout", 15*time.Minute, "How long a server may take to join, again to be Ready, and the add-ons to roll out.")
	flags.DurationVar(&c.options.DrainTime, "drain-timeout", 15*time.Minute, "How long the pods of one Node may take to leave.")
	flags.BoolVar(&c.options.Allow.UnmanagedPods, "delete-unmanaged-pods", false, "Let a drain delete pods that have no controller, which nothing starts again.")
	flags.BoolVar(&c.options.Allow.LocalVolumes, "delete-local-volumes", false, "Let a server be deleted with the data of its local PersistentVolumes.")
	return c
}

func addUpdateFlags(t *target, yesUsage string) *changer {
	c, flags := addBuildFlags(t, yesUsage), t.cmd.Flags()
	flags.StringVar(&c.waitFor, "wait-for", c.waitFor, "The `end` of the run: infrastructure, which never contacts the Kubernetes API, or cluster, when every Node is Ready.")
	flags.BoolVar(&c.export, "create-kube-config", true, "At the end, add the cluster to the kubeconfig.")
	c.kubeconfig = addKubeconfigFlags(flags)
	return c
}

func (c *changer) check() error {
	if c.options.InfrastructureOnly = c.waitFor == "infrastructure"; !c.options.InfrastructureOnly && c.waitFor != "cluster" {
		return usagef("--wait-for is %q: use infrastructure or cluster", c.waitFor)
	}
	if c.kubeconfig != nil && c.kubeconfig.path == kube.StandardOutput {
		return usagef("the standard output has this command's plan: leave out --kubeconfig -, and use \"cleat export kubeconfig --kubeconfig -\"")
	}
	return checkTimesAndRoute(c.cmd, "validation-timeout", "drain-timeout", "admin")
}

// start logs in, and returns a Run whose progress is shown until stop is called.
func (c *changer) start(ctx context.Context, stored *state.Cluster) (run *cluster.Run, stop func(), err error) {
	if c.options.Cloud, err = c.connect(ctx); err != nil {
		return nil, nil, err
	}
	if c.options.Login = c.settings.Global; c.credentialFile != "" {
		if c.options.Credential, err = c.clusterCredential(ctx, c.credentialFile, c.cloud); err != nil {
			return nil, nil, err
		}
	}
	shown := newProgress(c.cmd.ErrOrStderr())
	c.options.Report = func(event graph.Event) {
		c.events = append(c.events, event)
		shown.report(event)
	}
	if run, err = cluster.New(ctx, stored, c.options); err != nil {
		shown.stop()
		return nil, nil, err
	}
	return run, shown.stop, nil
}

func newUpdateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster [NAME]",
		Short: "Show how a cluster differs from its spec, and with --yes build it",
		Long: "Show how the cloud and the cluster differ from the spec. With --yes, create what is missing, drain and delete\n" +
			"the servers that are too many, and wait until every Node is Ready and the add-ons run. Servers whose image,\n" +
			"flavor or version is outdated stay until \"cleat rolling-update cluster\".\nA run that is cut short continues when it is repeated.",
		Example: "  cleat update cluster --name dev.k8s.local --state swift://clusters\n  cleat update cluster --name dev.k8s.local --state swift://clusters --yes",
	}
	c := addUpdateFlags(newTarget(cmd), "Make the changes.")
	c.format = addOutputFlag(cmd.Flags())
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if err := c.check(); err != nil {
			return err
		}
		return c.withCluster(args, c.update)
	}
	return newGroup("update", "Build a cluster, or bring it to its spec", cmd)
}

func (c *changer) update(ctx context.Context, stored *state.Cluster) error {
	run, stop, err := c.start(ctx, stored)
	if err != nil {
		return c.refuse(stored, err)
	}
	defer stop()
	plan, err := run.Plan(ctx)
	if err != nil {
		return c.refuse(stored, err)
	}
	return c.carryOut(stored, plan, func(report *changeReport) (err error) {
		if report.Health, err = run.Update(ctx, plan); err != nil {
			return err
		}
		report.API = c.options.URL(stored.Record().Layout)
		if c.options.InfrastructureOnly {
			report.end = "The cloud resources of " + stored.Name + " are ready. Its servers join when this is run without --wait-for infrastructure."
			if len(plan.Retire) > 0 {
				report.end = "The update of " + stored.Name + " is not finished: servers leave only when this is run without --wait-for infrastructure."
			}
			return nil
		}
		report.end = "Cluster " + stored.Name + " is ready at " + report.API + "."
		if c.export {
			var line string
			line, err = c.kubeconfig.export(ctx, stored, c.options.Route, kube.Access{})
			report.end += "\n" + line
		}
		return err
	})
}

func newRollingUpdateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster [NAME]",
		Short: "Show which servers are outdated, and with --yes replace them",
		Long: "Show which servers differ from the spec. With --yes, do all that \"cleat update cluster\" would, and then replace\n" +
			"them one at a time, the control plane first. A server is drained only once its successor is Ready.",
		Example: "  cleat rolling-update cluster --name dev.k8s.local --state swift://clusters\n" +
			"  cleat rolling-update cluster --name dev.k8s.local --state swift://clusters --instance-group nodes --yes",
	}
	c, flags := addBuildFlags(newTarget(cmd), "Replace the servers."), cmd.Flags()
	flags.SetNormalizeFunc(acceptOldNames)
	c.format = addOutputFlag(flags)
	var rolling cluster.Rolling
	flags.BoolVar(&rolling.Force, "force", false, "Also replace servers that are up to date.")
	flags.StringSliceVar(&rolling.Groups, "instance-group", nil, "Only the `groups` with these names.")
	roles := flags.StringSlice("instance-group-roles", nil, "Only the groups with these `roles`: control-plane, node.")
	nodePause := flags.Duration("node-interval", 15*time.Second, "The pause after each worker.")
	controlPause := flags.Duration("control-plane-interval", 15*time.Second, "The pause after each control plane server.")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		rolling.Pauses = map[spec.Role]time.Duration{spec.Worker: *nodePause, spec.ControlPlane: *controlPause}
		for _, name := range *roles {
			role, known := map[string]spec.Role{"node": spec.Worker, "control-plane": spec.ControlPlane, "controlplane": spec.ControlPlane, "master": spec.ControlPlane}[strings.ToLower(name)]
			if rolling.Roles = append(rolling.Roles, role); !known {
				return usagef("--instance-group-roles has %q: use control-plane or node", name)
			}
		}
		if flags.Changed("instance-group") && len(rolling.Groups) == 0 || flags.Changed("instance-group-roles") && len(*roles) == 0 {
			return usagef("an empty --instance-group or --instance-group-roles would mean every group: give a value, or leave it out")
		}
		if err := c.check(); err != nil {
			return err
		}
		return c.withCluster(args, func(ctx context.Context, stored *state.Cluster) error { return c.roll(ctx, stored, rolling) })
	}
	return newGroup("rolling-update", "Replace a cluster's outdated servers", cmd)
}

func (c *changer) roll(ctx context.Context, stored *state.Cluster, rolling cluster.Rolling) error {
	run, stop, err := c.start(ctx, stored)
	if err != nil {
		return c.refuse(stored, err)
	}
	defer stop()
	plan, err := run.PlanRolling(ctx, rolling)
	if err != nil {
		return c.refuse(stored, err)
	}
	return c.carryOut(stored, plan, func(report *changeReport) (err error) {
		report.Health, err = run.RollingUpdate(ctx, plan, rolling)
		report.end = "Cluster " + stored.Name + " is ready."
		return err
	})
}
