package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strconv"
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

// versionRequest is the value of the controller's --version. In Kubernetes' programs that flag also takes "raw", and
// a version such as v1.2.3 to report instead of the real one. The controller accepts those, and reports the real one.
type versionRequest bool

func (v *versionRequest) String() string { return strconv.FormatBool(bool(*v)) }
func (v *versionRequest) Type() string   { return "bool" }

func (v *versionRequest) Set(value string) error {
	if value == "raw" || strings.HasPrefix(value, "v") {
		*v = value == "raw"
		return nil
	}
	asked, err := strconv.ParseBool(value)
	*v = versionRequest(asked)
	return err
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
