package cli

import (
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/kubernetes"
	cliflag "k8s.io/component-base/cli/flag"

	"cleat/internal/checkup"
	"cleat/internal/controller"
	"cleat/internal/controller/plan"
	"cleat/internal/fault"
)

const planHelp = `Show what "cleat controller" would do to each Node, route, Service, Gateway and Ingress, and
list the resources of this cluster that no Kubernetes object accounts for. Nothing is written to the
cloud or to Kubernetes.

The cluster's name and the other flags that you leave out are taken from the running controller.
Every flag of the controller is accepted, so the arguments of its DaemonSet can be pasted. Those
below bear on the plan. The exit status is 1 if an object is blocked or could not be planned.`

func newPlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Show what the controller would change, and change nothing",
		Long:  planHelp,
		Example: "  cleat plan --cloud-config cloud.conf --cluster-name prod --cluster-cidr 10.244.0.0/16\n" +
			"  cleat plan --cloud-config cloud.conf --context staging -o json",
		Args: func(cmd *cobra.Command, args []string) error {
			// A DaemonSet's arguments start with the program, and a chart's template may leave an empty one.
			return noArgs(cmd, slices.DeleteFunc(slices.Clone(args), func(arg string) bool {
				return arg == "" || filepath.Base(arg) == peerController
			}))
		},
	}

	flags, err := controller.NewFlags()
	if err != nil {
		cmd.RunE = func(*cobra.Command, []string) error { return err }
		return cmd
	}

	addPlanFlags(cmd.Flags(), flags)
	kubeContext := cmd.Flags().String("context", "", "The context of the kubeconfig to use, instead of its current one.")
	format := addOutputFlag(cmd.Flags())
	addDetailedExitFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report, err := makePlan(cmd, flags, *kubeContext)
		if err != nil {
			return err
		}
		return printPlan(cmd, report, *format)
	}
	return cmd
}

// addPlanFlags adds all of the controller's flags, and hides those that have no effect on a plan.
func addPlanFlags(set *pflag.FlagSet, flags *controller.Flags) {
	shown := strings.Fields("cloud-config os-cloud kubeconfig master cluster-name cluster-id cluster-cidr " +
		"configure-cloud-routes controllers drain-time responder-service secret-namespaces user-agent v")
	set.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	for _, section := range flags.Sets.FlagSets {
		set.AddFlagSet(section)
	}
	set.VisitAll(func(flag *pflag.Flag) { flag.Hidden = !slices.Contains(shown, flag.Name) })
	set.Lookup("kubeconfig").Usage = "A kubeconfig file. " +
		"Without it: KUBECONFIG, ~/.kube/config, or the pod's service account."
	set.Lookup("controllers").Usage = "The controllers that would run: " +
		"cloud-node, cloud-node-lifecycle, route, service, gateway, ingress. " +
		"'*' is all but the last two, '-NAME' leaves one out."
	set.Lookup("v").Usage = "From 4, the log is shown; from 6, with each request."
}

func makePlan(cmd *cobra.Command, flags *controller.Flags, kubeContext string) (*plan.Report, error) {
	if err := checkExpanded(cmd.Flags()); err != nil {
		return nil, err
	}
	if err := flags.Validate(); err != nil {
		return nil, usageError{err}
	}

	log, err := flags.StartLogging()
	if err != nil {
		return nil, usageError{err}
	}
	if !log.Enabled(cmd.Context(), slog.LevelDebug) {
		log = slog.New(slog.DiscardHandler) // the report has the warnings
	}

	cluster, err := findCluster(flags.Stock.Generic.ClientConnection.Kubeconfig, kubeContext, flags.Stock.Master)
	if err != nil {
		return nil, err
	}
	kube, err := kubernetes.NewForConfig(cluster)
	if err != nil {
		return nil, fault.Errorf("set up the Kubernetes client: %w", err).WithFix("check --kubeconfig")
	}
	running, err := adoptRunningFlags(cmd.Context(), kube, cmd.Flags())
	if err != nil {
		return nil, fmt.Errorf("cluster at %s: %w", cluster.Host, err)
	}
	if err := flags.Validate(); err != nil {
		return nil, fmt.Errorf("the flags of %s: %w", running.program.Object(), err)
	}

	env := controller.Environment{Getenv: running.getenv, Proxy: http.ProxyFromEnvironment, Version: buildVersion()}
	report, err := controller.Plan(cmd.Context(), flags, env, cluster, log)
	if err != nil {
		return nil, err
	}
	report.Warnings = append(report.Warnings, running.warnings...)
	return report, nil
}

var podVariable = regexp.MustCompile(`\$\([A-Za-z_][A-Za-z0-9_]*\)`)

// checkExpanded catches pasted arguments that Kubernetes would have filled in. As a cluster's name, such a
// text would give a plan to rename every load balancer.
func checkExpanded(set *pflag.FlagSet) (err error) {
	set.Visit(func(flag *pflag.Flag) {
		if variable := podVariable.FindString(flag.Value.String()); variable != "" {
			err = usagef("--%s holds %s", flag.Name, variable).
				withFix("put in the value that this variable has in the controller's pod")
		}
	})
	return err
}

func printPlan(cmd *cobra.Command, report *plan.Report, format outputFormat) (err error) {
	if format == outputJSON {
		err = printJSON(cmd.OutOrStdout(), report)
	} else {
		for _, warning := range report.Warnings {
			fmt.Fprintf(cmd.ErrOrStderr(), "warning: %s\n", warning)
		}
		err = report.WriteTable(cmd.OutOrStdout())
	}
	if s := report.Summary; err == nil && s.Blocked+s.Unknown > 0 {
		return fmt.Errorf("the plan needs attention: %d blocked, %d unknown", s.Blocked, s.Unknown)
	}
	if detailed, _ := cmd.Flags().GetBool(detailedExitFlag); err == nil && detailed && report.Pending {
		return pendingf("%s", checkup.Count(report.Summary.Writes(), "write"))
	}
	return err
}
