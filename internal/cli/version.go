package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"cleat/internal/fault"
)

// releaseVersion is set by the linker; see deploy/compile.
var releaseVersion string

// buildVersion is the release's version, or else the one that Go takes from the repository, or "devel".
func buildVersion() string {
	if releaseVersion != "" {
		return releaseVersion
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "devel"
}

// addVersionFlag gives the root --version, and has the commands refuse it that lack one of their own. Cobra would
// give them all a global flag of Kubernetes' libraries, with which they would run as if it were not there.
func addVersionFlag(root *cobra.Command) {
	root.Flags().Bool("version", false, "Print the version and exit.")
	inherited := root.PersistentFlags().VarPF(misplacedVersion{}, "version", "", "")
	inherited.NoOptDefVal, inherited.Hidden = "true", true
}

// misplacedVersion is the value of --version in a command that does not print the version.
type misplacedVersion struct{}

func (misplacedVersion) String() string { return "false" }
func (misplacedVersion) Type() string   { return "bool" }

func (misplacedVersion) Set(string) error {
	return fault.Errorf("is not a flag of this command").WithFix(`run "cleat version" for cleat's version`)
}

// versionReport is the JSON that "version" prints.
type versionReport struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print cleat's version",
		Example: "  cleat version\n  cleat version -o json",
		Args:    noArgs,
	}

	format := addOutputFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		build := versionReport{Version: buildVersion(), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
		if *format == outputJSON {
			return printJSON(cmd.OutOrStdout(), build)
		}
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "cleat %s (%s, %s)\n", build.Version, build.Go, build.Platform)
		return err
	}
	return cmd
}
