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
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"cleat/internal/fault"
)

const (
	exitOK = iota
	exitFailed
	exitUsage
)

// The names of the peer's programs. Run under one of them, cleat stands in for that program.
const (
	peerController = "openstack-cloud-controller-manager"
	peerCSIDriver  = "cinder-csi-plugin"
)

// usageError is a mistake in the command line, as opposed to a failure of the command.
type usageError struct{ error }

func usagef(format string, args ...any) usageError { return usageError{fmt.Errorf(format, args...)} }

func (e usageError) Unwrap() error { return e.error }

// withFix adds what the user should do, formatted as by fmt.Sprintf.
func (e usageError) withFix(format string, args ...any) error {
	return usageError{fault.Wrap(e.error).WithFix(format, args...)}
}

// Main runs the command line args, whose first item is the program's name, and returns the exit status.
func Main(args []string, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	return execute(ctx, newRootCommand(clusterOverrides{}), args, stdout, stderr)
}

// execute runs a command line, reports its error, and returns the exit status.
func execute(ctx context.Context, root *cobra.Command, args []string, stdout, stderr io.Writer) int {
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
	switch filepath.Base(args[0]) {
	case peerController:
		return append([]string{"controller"}, args[1:]...)
	case peerCSIDriver:
		return append([]string{"csi"}, args[1:]...)
	default:
		return append([]string{}, args[1:]...) // never nil, for which cobra would read os.Args
	}
}

func newRootCommand(overrides clusterOverrides) *cobra.Command {
	root := newGroup("cleat", "Run Kubernetes on OpenStack")
	root.Example = "  cleat demo\n  cleat doctor --cloud-config cloud.conf"
	root.Version = buildVersion()
	root.Flags().Bool("version", false, "Print the version and exit.") // or cobra would take Kubernetes' global one
	root.SetVersionTemplate("cleat {{.Version}}\n")
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.SetFlagErrorFunc(explainFlagError)

	root.AddCommand(newControllerCommand(), newCSICommand())
	root.AddCommand(newConfigCommand(), newMetadataCommand(), newPlanCommand(), newDoctorCommand())
	root.AddCommand(
		newCreateCommand(overrides),
		newReplaceCommand(overrides),
		newEditCommand(overrides),
		newGetCommand(overrides),
		newUnlockCommand(overrides),
		newUpdateCommand(overrides),
		newRollingUpdateCommand(overrides),
		newValidateCommand(overrides),
		newExportCommand(overrides),
		newDeleteCommand(overrides),
	)

	root.AddCommand(newSimCommand(), newDemoCommand(), newVersionCommand(), newCompletionCommand())
	completeOutputFormats(root)
	return root
}

// newGroup makes a command that only holds others, and shows the first example of each.
func newGroup(name, short string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use:                        name,
		Short:                      short,
		SuggestionsMinimumDistance: 2,
		Args:                       refuseUnknownCommand,
		RunE:                       func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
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

// refuseUnknownCommand checks the arguments of a group. Cobra leaves one there only if it names no subcommand.
func refuseUnknownCommand(group *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if instead := insteadOfKopsCommand(group.Name(), args[0]); instead != "" {
		return usagef("cleat does not have this command of kops").withFix("%s", instead)
	}
	if near := group.SuggestionsFor(args[0]); len(near) > 0 {
		return usagef("unknown command %q; did you mean %q?", args[0], near[0])
	}
	return usagef("unknown command %q", args[0])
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
			return usagef("--%s is empty", name).withFix("give it a value or leave it out")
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

// onlyEmptyArgs is noArgs for a command that runs in a pod, where a chart's template may leave an empty argument.
func onlyEmptyArgs(cmd *cobra.Command, args []string) error {
	return noArgs(cmd, slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == "" }))
}

// notPositive refuses the value of a flag that takes a positive duration.
func notPositive(flag string, value time.Duration) error {
	return usagef("--%s is %s", flag, value).withFix("give a positive duration")
}
