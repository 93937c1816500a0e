package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"cleat/internal/cluster"
	"cleat/internal/cluster/state"
	"cleat/internal/table"
)

// backupReport is the JSON that "backup cluster" prints.
type backupReport struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster"`
	Backup  string `json:"backup"`
}

func newBackupCommand(overrides clusterOverrides) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "cluster [NAME]",
		Short:   "Have a cluster back up its etcd now",
		Long:    "Have a cluster back up its etcd now, beside its schedule, and print the backup's name.",
		Example: "  cleat backup cluster --name dev.k8s.local --state swift://clusters",
	}

	c := &changeCommand{target: newTarget(cmd, overrides)}
	flags := cmd.Flags()
	addRouteFlags(flags, &c.options.Route)
	c.format = addOutputFlag(flags)
	flags.DurationVar(&c.options.Wait, "wait", 10*time.Minute, "How long the backup may take.")
	requirePositive(flags, "wait")

	cmd.RunE = func(_ *cobra.Command, args []string) error { return c.withCluster(args, c.backUp) }
	return newGroup("backup", "Back up a cluster's etcd", cmd, newBackupServeCommand())
}

func (c *changeCommand) backUp(ctx context.Context, stored *state.Cluster) error {
	run, stop, err := c.start(ctx, stored)
	if err != nil {
		return err
	}
	defer stop()

	name, err := run.Backup(ctx)
	if err != nil {
		return err
	}
	if *c.format == outputJSON {
		return printJSON(c.cmd.OutOrStdout(), backupReport{Version: reportVersion, Cluster: stored.Name, Backup: name})
	}
	_, err = fmt.Fprintln(c.cmd.OutOrStdout(), table.Printable(name))
	return err
}

// backupsReport is the JSON that "get backups" prints.
type backupsReport struct {
	Version int                    `json:"version"`
	Backups []cluster.StoredBackup `json:"backups"`
}

func newGetBackupsCommand(overrides clusterOverrides) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "backups [NAME]",
		Aliases: []string{"backup"},
		Short:   "List a cluster's backups, newest first",
		Long:    "List a cluster's backups, newest first. It asks the cloud, and works while the cluster is down.",
		Example: "  cleat get backups --name dev.k8s.local --state swift://clusters",
	}

	c := &changeCommand{target: newTarget(cmd, overrides)}
	c.format = addOutputFlag(cmd.Flags())
	cmd.RunE = func(_ *cobra.Command, args []string) error { return c.withCluster(args, c.listBackups) }
	return cmd
}

func (c *changeCommand) listBackups(ctx context.Context, stored *state.Cluster) error {
	run, stop, err := c.start(ctx, stored)
	if err != nil {
		return err
	}
	defer stop()

	backups, listErr := run.Backups(ctx)
	switch {
	case *c.format == outputJSON:
		err = printJSON(c.cmd.OutOrStdout(), backupsReport{Version: reportVersion, Backups: backups})
	case len(backups) > 0:
		err = printBackups(c.cmd.OutOrStdout(), backups)
	case listErr == nil:
		c.notef("Cluster %s has no backup.", stored.Name)
	}
	return errors.Join(listErr, err)
}

func printBackups(w io.Writer, backups []cluster.StoredBackup) error {
	rows := [][]string{{"NAME", "AGE", "KUBERNETES", "SIZE", "LOCATION"}}
	var problems []string
	for _, b := range backups {
		age, size := duration.HumanDuration(time.Since(b.Taken)), fmt.Sprintf("%.1f MB", float64(b.Size)/1e6)
		rows = append(rows, []string{b.Name, age, b.KubernetesVersion, size, b.Location})
		if b.Problem != "" {
			problems = append(problems, b.Problem)
		}
	}
	err := table.Write(w, rows)
	printWarnings(w, problems)
	return err
}
