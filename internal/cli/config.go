package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cleat/internal/config"
	"cleat/internal/table"
)

// addCloudFlags adds the flags that say where the cloud's settings are.
func addCloudFlags(flags *pflag.FlagSet) *config.Source {
	source := &config.Source{Getenv: os.Getenv}
	flags.StringVar(&source.Path, "cloud-config", "",
		"A cloud.conf, clouds.yaml or openrc `file`. Without it, OS_CLOUD and the other OS_* variables are used.")
	flags.StringVar(&source.Cloud, "os-cloud", "", "The `name` of the entry to use in clouds.yaml.")
	return source
}

func newConfigCommand() *cobra.Command {
	show := &cobra.Command{
		Use:     "show",
		Short:   "Print the settings in effect, and where each came from",
		Long:    "Print the settings in effect, and where each came from. The cloud is not contacted.",
		Example: "  cleat config show --cloud-config cloud.conf\n  cleat config show --os-cloud prod -o json",
		Args:    noArgs,
	}

	source := addCloudFlags(show.Flags())
	format := addOutputFlag(show.Flags())
	showSecrets := show.Flags().Bool("show-secrets", false, "Print passwords, tokens and secrets in the clear.")
	show.RunE = func(cmd *cobra.Command, _ []string) error {
		loaded, err := config.Load(*source)
		if err != nil {
			return err
		}

		settings := loaded.Settings()
		if *showSecrets {
			settings = loaded.RevealedSettings()
		}
		if *format == outputJSON {
			return printJSON(cmd.OutOrStdout(), newConfigReport(loaded, settings))
		}

		for _, warning := range loaded.Warnings {
			fmt.Fprintf(cmd.ErrOrStderr(), "warning: %s\n", warning)
		}
		return printSettings(cmd.OutOrStdout(), loaded.Global.Method(), settings)
	}
	return newGroup("config", "Inspect the configuration", show)
}

// configReport is the JSON that "config show" prints.
type configReport struct {
	// Settings holds [Global], and Sections the rest.
	Settings map[string]string            `json:"settings"`
	Warnings []string                     `json:"warnings"`
	Method   config.Method                `json:"method"`
	Sections map[string]map[string]string `json:"sections"`
	Origins  map[string]config.Origin     `json:"origins"`
	Files    []string                     `json:"files"`
}

func newConfigReport(loaded *config.Config, settings []config.Setting) configReport {
	sections := map[string]map[string]string{}
	for _, s := range settings {
		if sections[s.Section] == nil {
			sections[s.Section] = map[string]string{}
		}
		sections[s.Section][s.Key] = s.Value
	}

	global := sections["Global"]
	delete(sections, "Global")
	return configReport{
		Settings: global,
		Warnings: append([]string{}, loaded.Warnings...),
		Method:   loaded.Global.Method(),
		Sections: sections,
		Origins:  loaded.Origins,
		Files:    append([]string{}, loaded.Files...),
	}
}

// printSettings leaves out the settings that are empty by default.
func printSettings(w io.Writer, method config.Method, settings []config.Setting) error {
	rows := [][]string{{"SETTING", "VALUE", "FROM"}}
	for _, s := range settings {
		origin := s.Origin.String()
		if origin == "" && s.Value == "" {
			continue
		}
		rows = append(rows, []string{s.Name(), visibleValue(s), cmp.Or(origin, "default")})
	}

	fmt.Fprintf(w, "Login method: %s\n\n", method)
	return table.Write(w, rows)
}

// visibleValue quotes a value whose edges or control characters would not show in a table.
func visibleValue(s config.Setting) string {
	switch {
	case s.Key == "cafilecontents":
		return fmt.Sprintf("(%d bytes)", len(s.Value))
	case s.Value == "" || s.Value != strings.TrimSpace(s.Value) || hasUnprintable(s.Value):
		return strconv.Quote(s.Value)
	}
	return s.Value
}

func hasUnprintable(text string) bool {
	return strings.ContainsFunc(text, func(c rune) bool { return !strconv.IsPrint(c) })
}
