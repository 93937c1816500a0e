package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"cleat/internal/checkup"
	"cleat/internal/config"
	"cleat/internal/controller/lbmanager"
	"cleat/internal/controller/services"
	"cleat/internal/csi"
	"cleat/internal/fault"
	"cleat/internal/holdings"
	"cleat/internal/openstack"
	"cleat/internal/table"
)

const inventoryHelp = `List every cloud resource of a cluster with the Kubernetes object that it serves,
the totals against the project's quotas, and the orphans: resources with the cluster's mark that serve
none of its objects.

--prune shows which orphans would be deleted, and why the others stay. Nothing is deleted without --yes,
and then only what is proved to be this cluster's and unused. A volume, a snapshot, a backup or a kept
floating IP goes only if --include names it.

The exit status is 1 if something could not be read or deleted.`

// inventoryFlags are those that do not go straight into holdings.Options.
type inventoryFlags struct {
	source              *config.Source
	format              *outputFormat
	kubeconfig, context string
	orphans, prune, yes bool
}

func newInventoryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inventory",
		Short: "List what a cluster has in the cloud, and prune its orphans",
		Long:  inventoryHelp,
		Example: "  cleat inventory --cloud-config cloud.conf\n" +
			"  cleat inventory --cloud-config cloud.conf --prune\n" +
			"  cleat inventory --cloud-config cloud.conf --prune --include 203.0.113.7 --yes",
		Args: noArgs,
	}

	options := holdings.Options{
		Wanted: services.Wanted, Unwanted: services.Unwanted, ClusterIDs: lbmanager.ClusterIDs, Driver: csi.DriverName,
	}
	flags := cmd.Flags()
	given := inventoryFlags{source: addCloudFlags(flags), format: addOutputFlag(flags)}
	flags.StringVar(&given.kubeconfig, "kubeconfig", "",
		"A kubeconfig `file`. Without it: KUBECONFIG, ~/.kube/config, or the pod's service account.")
	flags.StringVar(&given.context, "context", "", "The `name` of the kubeconfig's context, instead of its current one.")
	flags.StringVar(&options.Given.ClusterName, "cluster-name", "",
		"The controller's --cluster-name, a `name` (default: as in the installed controller, or kubernetes).")
	flags.StringVar(&options.Given.ClusterID, "cluster-id", "",
		"The controller's --cluster-id, an `ID` (default: as in the installed controller).")
	flags.StringVar(&options.Given.ClusterCIDR, "cluster-cidr", "",
		"The controller's --cluster-cidr, the `ranges` of routed pods (default: as in the installed controller).")
	flags.BoolVar(&given.orphans, "orphans", false, "Leave the resources in use and the totals out of the table.")
	flags.BoolVar(&given.prune, "prune", false, "Show which orphans would be deleted; with --yes, delete them.")
	flags.BoolVarP(&given.yes, "yes", "y", false, "With --prune, delete the orphans. Without it, nothing is written.")
	flags.StringSliceVar(&options.Named, "include", nil,
		"With --prune, also delete the orphan with this `ID`, or this floating IP. Can be repeated.")
	flags.DurationVar(&options.MinAge, "min-age", holdings.DefaultMinAge,
		"Keep every orphan that was created less than this long ago.")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := given.check(cmd, options); err != nil {
			return err
		}
		return given.run(cmd, options)
	}
	return cmd
}

func (f inventoryFlags) check(cmd *cobra.Command, options holdings.Options) error {
	// An unset shell variable must not turn into a prune of another cluster.
	err := refuseEmpty(cmd, "cloud-config", "os-cloud", "kubeconfig", "context", "cluster-name", "cluster-id")
	if err != nil {
		return err
	}
	if err := checkExpanded(cmd.Flags()); err != nil {
		return err
	}
	if err := lbmanager.CheckClusterID(options.Given.ClusterID); err != nil {
		return usageError{err}
	}
	if _, err := holdings.ParseRanges(options.Given.ClusterCIDR); err != nil && cmd.Flag("cluster-cidr").Changed {
		return usageError{err}
	}

	includes := cmd.Flag("include").Changed
	namesNothing := len(options.Named) == 0 || slices.Contains(options.Named, "")
	switch {
	case !f.prune && (f.yes || includes):
		return usagef("--yes and --include are for a prune").withFix("add --prune")
	case includes && namesNothing:
		return usagef("--include is empty").withFix("give it the ID of an orphan, or leave it out")
	case options.MinAge < 0:
		return usagef("--min-age is %s", options.MinAge).withFix("give a duration such as 1h, or 0")
	}
	return nil
}

func (f inventoryFlags) run(cmd *cobra.Command, options holdings.Options) error {
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel() // ends the shared reads

	cluster, err := findCluster(f.kubeconfig, f.context, "")
	if err != nil {
		return err
	}
	cluster.QPS, cluster.WarningHandler = -1, rest.NoWarnings{} // no limit
	options.Kube, err = kubernetes.NewForConfig(cluster)
	if err == nil {
		options.Dynamic, err = dynamic.NewForConfig(cluster)
	}
	if err != nil {
		return fault.Errorf("set up the Kubernetes client: %w", err).WithFix("check --kubeconfig")
	}

	options.Config, err = config.Load(*f.source)
	if err != nil {
		return err
	}
	options.Cloud, err = openstack.Connect(ctx, options.Config,
		openstack.Options{UserAgent: "cleat-inventory/" + buildVersion(), Proxy: http.ProxyFromEnvironment})
	if err != nil {
		return checkup.RespellError(options.Config, err)
	}
	defer options.Cloud.Close()

	taken, err := holdings.Take(ctx, options)
	if err != nil {
		return fmt.Errorf("cluster at %s: %w", cluster.Host, err)
	}
	taken.Report.Cluster.APIServer = cluster.Host
	return f.finish(ctx, cmd, taken)
}

// finish prunes if that was asked for, and prints the report even if the prune has failed.
func (f inventoryFlags) finish(ctx context.Context, cmd *cobra.Command, taken *holdings.Holdings) error {
	report, view := taken.Report, f.view()
	if *f.format != outputJSON {
		for _, warning := range report.Warnings {
			fmt.Fprintf(cmd.ErrOrStderr(), "warning: %s\n", table.Printable(warning))
		}
	}

	failure := taken.CheckNamed()
	if failure != nil {
		view = holdings.Refused
	} else if f.yes {
		view = holdings.Pruned
		failure = taken.Prune(ctx, func(o holdings.Orphan) {
			fmt.Fprintf(cmd.ErrOrStderr(), "Deleting %s %s\n", o.Kind, table.Printable(cmp.Or(o.Name, o.ID)))
		})
	}
	if !report.IsComplete() {
		failure = errors.Join(failure, errors.New("the inventory is incomplete, because a part could not be read"))
	}

	if *f.format == outputJSON {
		return errors.Join(printJSON(cmd.OutOrStdout(), report), failure)
	}
	return errors.Join(report.WriteTable(cmd.OutOrStdout(), view), failure)
}

func (f inventoryFlags) view() holdings.View {
	switch {
	case f.prune:
		return holdings.Preview
	case f.orphans:
		return holdings.OnlyOrphans
	default:
		return holdings.Everything
	}
}
