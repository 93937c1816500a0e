package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/spf13/cobra"

	"cleat/internal/cluster/state"
	"cleat/internal/fault"
)

func newEditCommand(overrides clusterOverrides) *cobra.Command {
	const help = "Open the cluster's spec, which holds its groups too, in KOPS_EDITOR, VISUAL, EDITOR or vi.\n" +
		"An edit that cannot be saved is kept in a file."
	whole := &cobra.Command{
		Use:     "cluster [NAME]",
		Short:   "Edit a cluster's spec",
		Long:    help,
		Example: "  cleat edit cluster dev.k8s.local --state swift://clusters",
	}
	t := newTarget(whole, overrides)
	whole.RunE = func(_ *cobra.Command, args []string) error { return t.withCluster(args, t.edit) }

	group := &cobra.Command{
		Use:     "group [GROUP]",
		Aliases: []string{"ig", "instancegroup"},
		Short:   "The same, under kops' name for it",
		Long:    help,
		Example: "  cleat edit ig nodes --name dev.k8s.local --state swift://clusters",
	}

	g := newTarget(group, overrides)
	group.RunE = func(_ *cobra.Command, args []string) error {
		return g.withCluster(nil, func(ctx context.Context, c *state.Cluster) error {
			if len(args) > 0 && c.Spec != nil {
				if _, err := namedGroup(c, args[0]); err != nil {
					return err
				}
			}
			return g.edit(ctx, c)
		})
	}
	return newGroup("edit", "Edit a cluster's spec", whole, group)
}

func (t *target) edit(ctx context.Context, c *state.Cluster) error {
	// The folder is private, since the editor's swap and backup files hold the spec's secrets too.
	folder, err := os.MkdirTemp("", "cleat-edit-")
	if err != nil {
		return fmt.Errorf("make a file to edit: %w", err)
	}

	path := filepath.Join(folder, c.Name+".yaml")
	if err := os.WriteFile(path, c.Text, 0o600); err != nil {
		removeErr := os.RemoveAll(folder)
		return errors.Join(fmt.Errorf("make a file to edit: %w", err), removeErr)
	}

	editorErr := t.runEditor(path)
	text, readErr := readInput(path)
	err = cmp.Or(editorErr, readErr)
	if err == nil {
		err = (&replaceCommand{target: t}).replace(ctx, c, text)
	}

	// An editor that was killed may have the changes only in a swap file.
	entries, _ := os.ReadDir(folder)
	hasOtherFiles := len(entries) > 1
	edited := hasOtherFiles || !bytes.Equal(text, c.Text)
	if err != nil && edited {
		t.notef("Your edit is kept in %s: correct it there, save it with \"cleat replace -f\", and remove that folder.", path)
		return err
	}
	removeErr := os.RemoveAll(folder)
	return errors.Join(err, removeErr)
}

func (t *target) runEditor(path string) error {
	editor := cmp.Or(os.Getenv("KOPS_EDITOR"), os.Getenv("VISUAL"), os.Getenv("EDITOR"), "vi")
	//nolint:gosec // as with git, the user's editor is a shell command
	run := exec.Command("sh", "-c", editor+` "$1"`, "sh", path)
	run.Stdin, run.Stdout, run.Stderr = t.cmd.InOrStdin(), t.cmd.OutOrStdout(), t.cmd.ErrOrStderr()
	if err := run.Run(); err != nil {
		return fault.Errorf("the editor %q failed (%w)", editor, err).WithFix("set EDITOR")
	}
	return nil
}

func newUnlockCommand(overrides clusterOverrides) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster [NAME]",
		Short: "Clear the lock of a run that has died",
		Long: "Clear the lock of a run that has died. " +
			"A lock in Swift also expires by itself, and one in a folder ends with\n" +
			"its process. A run that is still alive stops when it finds its lock in Swift gone.",
		Example: "  cleat unlock cluster dev.k8s.local --state swift://clusters",
	}

	t := newTarget(cmd, overrides)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if err := t.needName(args); err != nil {
			return err
		}
		return t.withStore(func(ctx context.Context) error {
			holder, found, err := t.store.Unlock(ctx, t.name)
			if found {
				t.notef("Cleared the lock of %s.", holder)
			} else if err == nil {
				t.notef("There is no lock on %s in %s.", t.name, t.store)
			}
			return err
		})
	}
	return newGroup("unlock", "Clear the lock of a run that has died", cmd)
}
