// Package cli turns arguments and the environment into calls of the programs, and their results
// into output and an exit status: 0 fine, 1 failed, 2 wrong usage, and on request 3 for pending changes.
package cli

import (
	"bytes"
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
	exitPending
)

// The names of the peer's programs. Run under one of them, cleat stands in for that program.
const (
	peerController = "openstack-cloud-controller-manager"
	peerCSIDriver  = "cinder-csi-plugin"
	peerIngress    = "octavia-ingress-controller"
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

// execute runs a command line, reports its error, and returns the exit status. With -o json it holds back the standard
// output until the command has ended, so that a failure becomes a part of the one document. A command therefore only
// has to print its result with printJSON, and to return its error.
func execute(ctx context.Context, root *cobra.Command, args []string, stdout, stderr io.Writer) int {
	line := commandLine(args)
	cmd, cmdArgs, _ := root.Find(line) // the run below reports an unknown command
	asJSON := asksForJSON(cmd, cmdArgs)

	var held bytes.Buffer
	root.SetOut(stdout)
	if asJSON {
		root.SetOut(&held)
	}
	root.SetErr(stderr)
	root.SetArgs(line)
	cmd, err := root.ExecuteContextC(ctx)
	if errors.Is(err, errBadFlag) {
		err = explainFlags(cmd, cmdArgs)
	}

	status := exitStatus(err)
	if asJSON {
		if printErr := releaseJSON(ctx, stdout, stderr, held.Bytes(), err); printErr != nil {
			err, status = errors.Join(err, printErr), exitFailed
		}
	}
	if err != nil {
		fmt.Fprintf(stderr, "cleat: %v\n", err)
	}
	if status == exitUsage {
		fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	}
	return status
}

func exitStatus(err error) int {
	// A failure that follows a preview, such as one to release a lock, is joined to it and counts for more.
	parts := fault.Split(err)
	switch {
	case err == nil:
		return exitOK
	case errors.As(err, new(usageError)):
		return exitUsage
	case len(parts) == 1 && errors.As(parts[0], new(pendingError)):
		return exitPending
	default:
		return exitFailed
	}
}

// commandLine drops the program's name, or replaces it with the command that the name stands for.
func commandLine(args []string) []string {
	switch filepath.Base(args[0]) {
	case peerController:
		return append([]string{"controller"}, args[1:]...)
	case peerCSIDriver:
		return append([]string{"csi"}, args[1:]...)
	case peerIngress:
		return append([]string{"ingress-controller"}, args[1:]...)
	default:
		return append([]string{}, args[1:]...) // never nil, for which cobra would read os.Args
	}
}

func newRootCommand(overrides clusterOverrides) *cobra.Command {
	root := newGroup("cleat", "Run Kubernetes on OpenStack")
	root.Example = "  cleat demo\n  cleat doctor --cloud-config cloud.conf"
	root.Version = buildVersion()
	addVersionFlag(root)
	root.SetVersionTemplate("cleat {{.Version}}\n")
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.SetFlagErrorFunc(noteFlagError)

	root.AddCommand(newControllerCommand(), newCSICommand(), newIngressCommand(), newResponderCommand())
	root.AddCommand(newConfigCommand(), newMetadataCommand(), newPlanCommand(), newDoctorCommand())
	root.AddCommand(newInventoryCommand())
	root.AddCommand(
		newCreateCommand(overrides),
		newReplaceCommand(overrides),
		newEditCommand(overrides),
		newGetCommand(overrides),
		newUnlockCommand(overrides),
		newUpdateCommand(overrides),
		newRollingUpdateCommand(overrides),
		newUpgradeCommand(overrides),
		newBackupCommand(overrides),
		newRestoreCommand(overrides),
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

// refuseEmpty fails for those of these flags that are given without a value.
func refuseEmpty(cmd *cobra.Command, flags ...string) error {
	var refused fault.List
	for _, name := range flags {
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
			refused = append(refused, refusalOf(flag, "is empty").WithFix("give it a value or leave it out"))
		}
	}
	if len(refused) > 0 {
		return usageError{refused}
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
	return usageError{fault.Errorf("--%s is %s", flag, value).WithSetting("--" + flag).WithFix("give a positive duration")}
}
