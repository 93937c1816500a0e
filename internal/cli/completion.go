package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// newCompletionCommand replaces cobra's, which has no examples and answers an unknown shell with success.
func newCompletionCommand() *cobra.Command {
	shells := []string{"bash", "zsh", "fish", "powershell"}
	return &cobra.Command{
		Use:   "completion SHELL",
		Short: "Print a script that completes cleat's commands and flags",
		Long: "Print a script that completes cleat's commands and flags in bash, zsh, fish or powershell.\n" +
			"Load it from your shell's start-up file. bash needs the package bash-completion.",
		Example: "  source <(cleat completion bash)\n" +
			"  source <(cleat completion zsh)\n" +
			"  cleat completion fish > ~/.config/fish/completions/cleat.fish",
		ValidArgs: shells,
		RunE: func(cmd *cobra.Command, args []string) error {
			var shell string
			if len(args) == 1 {
				shell = args[0]
			}

			root, out := cmd.Root(), cmd.OutOrStdout()
			switch shell {
			case "bash":
				return root.GenBashCompletionV2(out, true)
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			case "powershell":
				return root.GenPowerShellCompletionWithDesc(out)
			default:
				return usagef("name one shell of %q", shells)
			}
		},
	}
}

// completeOutputFormats offers the values of -o, in a command and all below it.
func completeOutputFormats(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if _, ok := flag.Value.(*outputFormat); ok {
			formats := completeWith(string(outputTable), string(outputJSON))
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, formats) // fails only if the command has its own
		}
	})
	for _, below := range cmd.Commands() {
		completeOutputFormats(below)
	}
}

// completeWith offers these values for a flag, and no file names.
func completeWith(values ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)
}
