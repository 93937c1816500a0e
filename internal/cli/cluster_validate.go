package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"

	"cleat/internal/cluster"
	"cleat/internal/cluster/state"
	"cleat/internal/table"
)

// validateCommand is the command "validate cluster".
type validateCommand struct {
	*target
	route  cluster.Route
	format *outputFormat
	// timeout is how long checks may fail, and count is how many in a row must pass.
	timeout, interval time.Duration
	count             int
}

func newValidateCommand(overrides clusterOverrides) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster [NAME]",
		Short: "Check that every server runs and has a Ready Node, and that the add-ons run",
		Long: "Check that every server of the spec runs and has a Node that is Ready and initialised, " +
			"that every add-on\n" +
			"is installed and available, and that the newest backup is not stale. The exit status is 1 if not.",
		Example: "  cleat validate cluster --name dev.k8s.local --state swift://clusters --wait 10m",
	}

	v := &validateCommand{target: newTarget(cmd, overrides)}
	flags := cmd.Flags()
	addRouteFlags(flags, &v.route)
	v.format = addOutputFlag(flags)
	flags.DurationVar(&v.timeout, "wait", 0, "How long to go on checking while the cluster is not valid.")
	flags.IntVar(&v.count, "count", 1, "The `number` of checks in a row that must pass.")
	flags.DurationVar(&v.interval, "interval", 10*time.Second, "The pause between checks.")
	requirePositive(flags, "interval")

	cmd.RunE = func(_ *cobra.Command, args []string) error { return v.withCluster(args, v.run) }
	return newGroup("validate", "Check that a cluster works", cmd)
}

func (v *validateCommand) run(ctx context.Context, stored *state.Cluster) error {
	check, err := cluster.Validate(ctx, stored, v.route, v.connect)
	if err != nil {
		return err
	}
	health, err := v.awaitVerdict(ctx, check)
	if err != nil {
		return err
	}
	return printHealth(v.cmd.OutOrStdout(), stored.Name, health, *v.format)
}

// awaitVerdict repeats the check until enough in a row have passed, or one fails after the timeout.
// It returns the result of the last one.
func (v *validateCommand) awaitVerdict(
	ctx context.Context, check func(context.Context) *cluster.Health,
) (*cluster.Health, error) {
	deadline := time.Now().Add(v.timeout)
	var health *cluster.Health
	passedInARow := 0
	isDecided := func(ctx context.Context) (bool, error) {
		health = check(ctx)
		if len(health.Problems) == 0 {
			passedInARow++
			return passedInARow >= v.count, nil
		}

		passedInARow = 0
		if !time.Now().Before(deadline) {
			return true, nil
		}
		v.notef("Not valid yet: %s", health.Problems[0])
		return false, nil
	}

	// The pause starts when a check has ended, however long that took.
	const immediate, sliding = true, true
	pause := wait.Backoff{Duration: v.interval}.DelayFunc()
	if err := pause.Until(ctx, immediate, sliding, isDecided); err != nil {
		return nil, context.Cause(ctx)
	}
	return health, nil
}

// healthReport is the JSON that "validate cluster" prints.
type healthReport struct {
	Version int `json:"version"`
	*cluster.Health
}

// printHealth prints the result of a check. It returns an error if the cluster is not valid.
func printHealth(w io.Writer, name string, health *cluster.Health, format outputFormat) error {
	var err error
	switch {
	case format == outputJSON:
		err = printJSON(w, healthReport{Version: reportVersion, Health: health})
	case len(health.Nodes) > 0:
		err = printNodes(w, health.Nodes)
		printWarnings(w, health.Warnings)
		if len(health.Problems) == 0 {
			fmt.Fprintf(w, "Cluster %s is ready.\n", name)
		}
	}

	if len(health.Problems) > 0 {
		return fmt.Errorf("cluster %s is not ready: %w", name, health.Problems)
	}
	return err
}

func printNodes(w io.Writer, nodes []cluster.NodeHealth) error {
	rows := [][]string{{"NODE", "GROUP", "ZONE", "KUBERNETES", "READY"}}
	for _, node := range nodes {
		ready := "no"
		if node.Ready {
			ready = "yes"
		}
		rows = append(rows, []string{node.Name, node.Group, node.Zone, node.Version, ready})
	}
	return table.Write(w, rows)
}
