package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/config"
	"cleat/internal/fault"
)

const createHelp = `Save the spec of a new cluster, with new keys. Nothing is built until "cleat update cluster --yes",
unless --yes is given here. With ` + state.PassphraseVariable + ` set, the state is encrypted and authenticated.
A state in Swift needs that.`

func newCreateCommand(overrides clusterOverrides) *cobra.Command {
	cmd := newGroup("create", "Save the spec of a new cluster", newCreateClusterCommand(overrides))
	cmd.Long = createHelp
	cmd.Example = "  cleat create -f cluster.yaml --state swift://clusters --cloud-config cloud.conf"
	t := newTarget(cmd, overrides)
	file := cmd.Flags().StringP("filename", "f", "", "The `file` with the spec; - is the standard input.")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().NFlag() == 0 {
			return cmd.Help()
		}
		text, err := t.readSpec(*file)
		if err != nil {
			return err
		}
		return t.withStore(func(ctx context.Context) error { return t.create(ctx, text, true) })
	}
	return cmd
}

// readSpec reads and checks the file of -f, and takes the cluster's name from it.
func (t *target) readSpec(file string) (text []byte, err error) {
	switch file {
	case "":
		return nil, usagef("name the spec's file with -f")
	case "-":
		text, err = config.ReadAll(t.cmd.InOrStdin())
	default:
		text, err = readInput(file)
	}

	if err != nil {
		return nil, fmt.Errorf("read the spec: %w", err)
	}
	parsed, err := spec.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if t.name != "" && t.name != parsed.Name {
		return nil, usagef("%s is the spec of %s, but --name is %q", file, parsed.Name, t.name).withFix("leave the flag out")
	}
	if other := os.Getenv("KOPS_CLUSTER_NAME"); t.name == "" && other != "" && other != parsed.Name {
		t.notef("warning: this command is for %s, which %s names, and not for %q of KOPS_CLUSTER_NAME",
			parsed.Name, file, other)
	}
	return text, t.chooseName([]string{parsed.Name})
}

// create saves the spec of a new cluster. With showNextStep it also says how to build the cluster.
func (t *target) create(ctx context.Context, text []byte, showNextStep bool) error {
	if err := t.checkCloudConfig(); err != nil {
		return err
	}
	if err := t.store.Create(ctx, text); err != nil {
		return err
	}
	if err := rememberLogin(t.store, t.name, *t.source); err != nil {
		t.notef("warning: later commands will need --cloud-config too, since its path could not be noted: %v", err)
	}

	t.notef("Saved cluster %s in %s.", t.name, t.store)
	if t.store.HasPassphrase() {
		t.notef("Its state is sealed. Keep the passphrase safe: every command needs it.")
	} else {
		t.notef("Its keys are there unencrypted, in files that only you can read (see %s).", state.PassphraseVariable)
	}
	if showNextStep {
		t.notef("To see the plan, and with --yes to build it:\n  %s", t.command("update"))
	}
	return nil
}

// checkCloudConfig reads the file of --cloud-config, so that a mistake in it is reported now. A store in a folder
// would not need it before the first update. A pipe is left alone, since it can be read only once.
func (t *target) checkCloudConfig() error {
	if t.source.Path == "" || isPipe(t.source.Path) {
		return nil
	}
	_, err := config.Load(*t.source)
	return err
}

// isPipe reports whether path names something that exists but is no regular file.
func isPipe(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular()
}

func newCreateClusterCommand(overrides clusterOverrides) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster [NAME]",
		Short: "Save the spec of a new cluster, from flags",
		Long:  createHelp,
		Example: "  cleat create cluster --name dev.k8s.local --state swift://clusters --cloud-config cloud.conf \\\n" +
			"    --image ubuntu-24.04 --zones az1,az2,az3 --os-ext-net public --cleat-image example.com/cleat:1 \\\n" +
			"    --control-plane-count 3 --control-plane-size m1.medium --node-count 3 --node-size m1.small",
	}

	t := newTarget(cmd, overrides)
	flags := cmd.Flags()
	flags.SetNormalizeFunc(acceptOldNames)
	described := addSpecFlags(flags)
	build := addUpdateFlags(t, "Also build the cluster.")
	dryRun := flags.Bool("dry-run", false, "Print the spec, and save nothing.")
	format := addSpecOutputFlag(cmd, "Output format: yaml or json with --dry-run, table or json with --yes.")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := t.needName(args); err != nil {
			return err
		}
		parsed, text, err := described.spec(t.name, flags)
		switch {
		case err != nil:
			return err
		case *dryRun && outputFormat(*format) == outputJSON:
			return printJSON(cmd.OutOrStdout(), parsed)
		case *dryRun:
			_, err = cmd.OutOrStdout().Write(text)
			return err
		case *format == outputYAML:
			return usagef("-o yaml prints the spec instead of saving it").withFix("add --dry-run")
		}

		build.format = (*outputFormat)(format)
		if err := build.check(); err != nil {
			return err
		}

		return t.withStore(func(ctx context.Context) error {
			return build.createAndBuild(ctx, text)
		})
	}
	return cmd
}

func (c *changeCommand) printSaved() error {
	if *c.format != outputJSON {
		return nil
	}
	report := newSpecReport(c.name)
	report.Saved = true
	return printJSON(c.cmd.OutOrStdout(), report)
}

// createAndBuild saves the spec of a new cluster, and with --yes builds it.
func (c *changeCommand) createAndBuild(ctx context.Context, text []byte) error {
	if err := c.create(ctx, text, !c.yes); err != nil {
		return err
	}
	if !c.yes {
		return c.printSaved()
	}

	if err := c.load(ctx, c.update); err != nil {
		// The error has a fix of its own. These lines only add the commands with which to apply it.
		return fault.Wrap(err).WithNote("The spec is saved. To correct it, and to go on:\n  %s\n  %s --yes",
			c.command("edit"), c.command("update"))
	}
	return nil
}
