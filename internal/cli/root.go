// Package cli turns arguments and the environment into calls of the programs, and their results
// into output and an exit status: 0 fine, 1 failed, 2 wrong usage.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

const (
	exitOK = iota
	exitFailed
	exitUsage
)

// usageError is a fault in the command line, as opposed to a failure of the command.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Main runs the command line args, whose first item is the program's name, and returns the exit status.
func Main(args []string, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	root := newRootCommand()
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.SetArgs(commandLine(args))
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitOK
	}
	fmt.Fprintf(stderr, "cleat: %v\n", err)
	if errors.As(err, new(usageError)) {
		fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
		return exitUsage
	}
	return exitFailed
}

// commandLine drops the program's name, or replaces it with the command that the name stands for.
func commandLine(args []string) []string {
	if filepath.Base(args[0]) == "openstack-cloud-controller-manager" {
		return append([]string{"controller"}, args[1:]...)
	}
	if filepath.Base(args[0]) == "cinder-csi-plugin" {
		return append([]string{"csi"}, args[1:]...)
	}
	return append([]string{}, args[1:]...)
}

func newRootCommand() *cobra.Command {
	root := newGroup("cleat", "Run Kubernetes on OpenStack")
	root.Example = "  cleat demo\n  cleat doctor --cloud-config cloud.conf"
	root.Version = buildVersion()
	root.Flags().Bool("version", false, "Print the version and exit.") // or cobra would take Kubernetes' global one
	root.SetVersionTemplate("cleat {{.Version}}\n")
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.SetFlagErrorFunc(explainFlagError)
	root.AddCommand(newConfigCommand())
	root.AddCommand(newMetadataCommand())
	root.AddCommand(newControllerCommand())
	root.AddCommand(newPlanCommand())
	root.AddCommand(newDoctorCommand())
	root.AddCommand(newCSICommand())
	root.AddCommand(newCreateCommand(), newReplaceCommand(), newEditCommand(), newGetCommand(), newUnlockCommand())
	root.AddCommand(newUpdateCommand(), newRollingUpdateCommand(), newValidateCommand(), newExportCommand(), newDeleteCommand())
	root.AddCommand(newSimCommand())
	root.AddCommand(newDemoCommand())
	root.AddCommand(newVersionCommand(), newCompletionCommand())
	completeOutputFormats(root)
	return root
}

// newGroup makes a command that only holds others, and shows the first example of each.
func newGroup(name, short string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use:                        name,
		Short:                      short,
		SuggestionsMinimumDistance: 2,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			if instead := insteadOfKopsCommand(cmd.Name(), args[0]); instead != "" {
				return usagef("cleat does not have this command of kops: %s", instead)
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return usagef("unknown command %q; did you mean %q?", args[0], near[0])
			}
			return usagef("unknown command %q", args[0])
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	group.AddCommand(commands...)
	var examples []string
	for _, command := range commands {
		first, _, _ := strings.Cut(command.Example, "\n")
		examples = append(examples, first)
	}
	group.Example = strings.Join(examples, "\n")
	return group
}

// explainFlagError names an unknown command rather than the flag that follows it.
func explainFlagError(cmd *cobra.Command, err error) error {
	if args := cmd.Flags().Args(); cmd.HasSubCommands() && len(args) > 0 {
		return cmd.ValidateArgs(args)
	}
	return usageError{err}
}

// refuseEmpty fails for one of these flags that is given without a value.
func refuseEmpty(cmd *cobra.Command, flags ...string) error {
	for _, name := range flags {
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
			return usagef("--%s is empty: give it a value or leave it out", name)
		}
	}
	return nil
}

func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usagef("%s takes no arguments, but got %q", cmd.CommandPath(), args[0])
	}
	return nil
}
