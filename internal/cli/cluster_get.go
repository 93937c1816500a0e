package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"cleat/internal/cluster"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/table"
)

func newGetCommand(overrides clusterOverrides) *cobra.Command {
	clusters := &cobra.Command{
		Use:     "clusters [NAME]",
		Aliases: []string{"cluster"},
		Short:   "List the clusters, or print a spec",
		Example: "  cleat get clusters --state swift://clusters\n" +
			"  cleat get cluster dev.k8s.local --state swift://clusters -o yaml > cluster.yaml",
	}

	groups := &cobra.Command{
		Use:     "groups [GROUP]",
		Aliases: []string{"group", "ig", "instancegroups", "instancegroup"},
		Short:   "List a cluster's groups",
		Example: "  cleat get groups --name dev.k8s.local --state swift://clusters",
	}

	servers := &cobra.Command{
		Use:     "servers",
		Aliases: []string{"instances"},
		Short:   "List a cluster's servers, as the last run left them",
		Example: "  cleat get servers --name dev.k8s.local --state swift://clusters",
		Args:    noArgs,
	}
	get := newGroup("get", "Show the clusters of a state store, and their parts",
		clusters, groups, servers, newGetBackupsCommand(overrides))
	get.Example = "  cleat get --name dev.k8s.local --state swift://clusters -o yaml\n" + get.Example

	setUpGetClusters(get, overrides)
	setUpGetClusters(clusters, overrides)
	setUpGetPart(groups, overrides, printGroups)
	setUpGetPart(servers, overrides, printServers)
	return get
}

// setUpGetClusters makes cmd list the clusters of a store, or print their specs.
func setUpGetClusters(cmd *cobra.Command, overrides clusterOverrides) {
	t := newTarget(cmd, overrides)
	format := addSpecOutputFlag(cmd, "Output format: table, yaml (the spec as it is stored) or json.")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if err := t.chooseName(args); err != nil {
			return err
		}
		return t.withStore(func(ctx context.Context) error { return t.getClusters(ctx, *format) })
	}
}

// partPrinter prints one part of a cluster, such as its groups.
type partPrinter func(io.Writer, *state.Cluster, outputFormat) error

// setUpGetPart makes cmd print a part of one cluster. An argument narrows the spec to the group of that name.
func setUpGetPart(cmd *cobra.Command, overrides clusterOverrides, show partPrinter) {
	t := newTarget(cmd, overrides)
	format := addOutputFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return t.withCluster(nil, func(_ context.Context, c *state.Cluster) error {
			if len(args) > 0 && c.Spec != nil {
				group, err := namedGroup(c, args[0])
				if err != nil {
					return err
				}
				c.Spec.Groups = []spec.Group{group}
			}
			return show(cmd.OutOrStdout(), c, *format)
		})
	}
}

// getClusters prints the named cluster, or all of them. One that cannot be read does not hide the others.
func (t *target) getClusters(ctx context.Context, format specFormat) error {
	names := []string{t.name}
	if t.name == "" {
		var err error
		names, err = t.store.Names(ctx)
		if err != nil {
			return err
		}
	}

	var clusters []*state.Cluster
	var problems spec.Problems
	for _, name := range names {
		c, err := t.loadToPrint(ctx, name, format)
		if err != nil {
			problems.Add(err)
			continue
		}
		clusters = append(clusters, c)
	}

	if len(clusters) == 0 && len(problems) > 0 {
		return problems
	}

	err := t.printClusters(clusters, format)
	if len(problems) > 0 {
		return problems
	}
	return err
}

// loadToPrint reads a cluster without taking its lock.
func (t *target) loadToPrint(ctx context.Context, name string, format specFormat) (*state.Cluster, error) {
	c, err := t.store.Load(ctx, name)
	if err != nil {
		return nil, err
	}
	t.warnIfUnsealed(c)

	// A spec that is not valid is still printed as YAML, so that it can be corrected.
	if format == outputYAML && !errors.Is(c.SpecErr, state.ErrSpecLost) {
		return c, nil
	}
	return c, c.SpecErr
}

func (t *target) printClusters(clusters []*state.Cluster, format specFormat) error {
	out := t.cmd.OutOrStdout()
	switch {
	case format == outputYAML:
		return printSpecTexts(out, clusters)
	case outputFormat(format) == outputJSON && t.name != "":
		return printJSON(out, writtenSpecs(clusters)[0])
	case outputFormat(format) == outputJSON:
		return printJSON(out, writtenSpecs(clusters))
	case len(clusters) == 0:
		t.notef("There is no cluster in %s.", t.store)
		return nil
	default:
		return printClusterTable(out, clusters)
	}
}

func printSpecTexts(w io.Writer, clusters []*state.Cluster) error {
	var texts []string
	for _, c := range clusters {
		texts = append(texts, strings.TrimSuffix(string(c.Text), "\n")+"\n")
	}
	_, err := io.WriteString(w, strings.Join(texts, "---\n"))
	return err
}

// writtenSpecs returns the specs without their defaults. With those filled in, a spec could not be edited and stored
// again: a group would no longer follow the cluster's image, for example.
func writtenSpecs(clusters []*state.Cluster) []*spec.Cluster {
	specs := []*spec.Cluster{}
	for _, c := range clusters {
		written, _ := spec.AsWritten(c.Text) // it was parsed when it was loaded
		specs = append(specs, written)
	}
	return specs
}

func printClusterTable(w io.Writer, clusters []*state.Cluster) error {
	rows := [][]string{{"NAME", "KUBERNETES", "SERVERS", "API", "STATE"}}
	for _, c := range clusters {
		if c.Spec == nil {
			continue
		}
		record := c.Record()
		servers, api := strconv.Itoa(len(record.Machines)), cluster.Route{}.URL(record.Layout)
		rows = append(rows, []string{c.Name, c.Spec.KubernetesVersion, servers, api, stateOf(record)})
	}
	return table.Write(w, rows)
}

func stateOf(record *state.Record) string {
	isNotServing := func(m state.Machine) bool { return m.Stage != state.Serving }
	switch {
	case record.Deleting:
		return "being deleted"
	case record.Restore.IsUnderWay():
		return "being restored"
	case len(record.Resources) == 0:
		return "not built"
	case !record.Initialised || slices.ContainsFunc(record.Machines, isNotServing):
		return "unfinished"
	}
	return "built"
}

func namedGroup(c *state.Cluster, name string) (spec.Group, error) {
	group, found := c.Spec.Group(name)
	if !found {
		return group, fault.Errorf("cluster %s has no group %q", c.Name, name).
			WithFix(`"cleat get groups" lists them, and "cleat edit cluster" can add one`)
	}
	return group, nil
}

func printGroups(w io.Writer, c *state.Cluster, format outputFormat) error {
	if c.SpecErr != nil {
		return c.SpecErr
	}
	if format == outputJSON {
		return printJSON(w, c.Spec.Groups)
	}

	rows := [][]string{{"NAME", "ROLE", "COUNT", "FLAVOR", "IMAGE", "ZONES"}}
	for _, g := range c.Spec.Groups {
		rows = append(rows, []string{
			g.Name, string(g.Role), fmt.Sprint(g.Count), g.Flavor, g.Image, strings.Join(g.Zones, ","),
		})
	}
	return table.Write(w, rows)
}

// serverReport is the JSON of one server.
type serverReport struct {
	Name              string `json:"name"`
	ID                string `json:"id"`
	Group             string `json:"group"`
	Zone              string `json:"zone"`
	Address           string `json:"address"`
	KubernetesVersion string `json:"kubernetesVersion"`
	Stage             string `json:"stage"`
}

func printServers(w io.Writer, c *state.Cluster, format outputFormat) error {
	record, servers := c.Record(), []serverReport{}
	for _, m := range record.Machines {
		address, _ := m.Address.MarshalText() // empty if it has none
		servers = append(servers, serverReport{
			Name:              m.Name,
			ID:                infra.ServerID(record, m.Name),
			Group:             m.Group,
			Zone:              m.Zone,
			Address:           string(address),
			KubernetesVersion: m.Inputs.KubernetesVersion,
			Stage:             string(m.Stage),
		})
	}

	slices.SortStableFunc(servers, func(a, b serverReport) int { return cmp.Compare(a.Group, b.Group) })
	if format == outputJSON {
		return printJSON(w, servers)
	}

	rows := [][]string{{"NAME", "ID", "GROUP", "ZONE", "ADDRESS", "KUBERNETES", "STAGE"}}
	for _, s := range servers {
		rows = append(rows, []string{s.Name, s.ID, s.Group, s.Zone, s.Address, s.KubernetesVersion, s.Stage})
	}
	return table.Write(w, rows)
}
