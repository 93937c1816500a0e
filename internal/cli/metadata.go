package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"cleat/internal/config"
	"cleat/internal/metadata"
	"cleat/internal/table"
)

func newMetadataCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "metadata",
		Short: "Print this server's identity, from its config drive or the metadata service",
		Long: "Print this server's identity, from its config drive or the metadata service.\n" +
			"Nothing is mounted and no credential is needed. Each flag replaces the [Metadata] key of its name.\n" +
			"Without --search-order, naming a drive or a URL limits the search to what is named.",
		Example: "  cleat metadata\n  cleat metadata --search-order configDrive --config-drive /dev/sr0 -o json",
		Args:    noArgs,
	}

	defaults, flags := config.Defaults().Metadata, cmd.Flags()
	var given config.Metadata
	file := flags.String("cloud-config", "", "A cloud.conf `file` to take the [Metadata] settings from.")
	flags.StringVar(&given.SearchOrder, "search-order", "",
		"The `sources` to ask, in order (default "+defaults.SearchOrder+").")
	flags.StringVar(&given.ConfigDrive, "config-drive", "",
		"The `path` of a device, an image or a folder (default: the disk labelled config-2).")
	flags.StringVar(&given.ServiceURL, "service-url", "",
		"The metadata service's base `URL` (default "+defaults.ServiceURL+").")
	flags.StringVar(&given.CAFile, "ca-file", "",
		"A PEM `file` with the CA of an HTTPS metadata service (default: the system's).")
	flags.DurationVar(&given.ServiceTimeout, "service-timeout", 0,
		"The time limit for the metadata service (default "+defaults.ServiceTimeout.String()+").")
	format := addOutputFlag(flags)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := checkMetadataFlags(cmd, given); err != nil {
			return err
		}
		settings, err := loadMetadataSettings(*file, cmd.ErrOrStderr())
		if err != nil {
			return err
		}

		identity, err := metadata.Read(cmd.Context(), overrideMetadata(settings, given))
		if err != nil {
			return err
		}
		if *format == outputJSON {
			return printJSON(cmd.OutOrStdout(), identity)
		}
		return printIdentity(cmd.OutOrStdout(), identity)
	}
	return cmd
}

func checkMetadataFlags(cmd *cobra.Command, given config.Metadata) error {
	// An unset shell variable must not send the search to another source than the one meant.
	if err := refuseEmpty(cmd, "cloud-config", "search-order", "config-drive", "service-url", "ca-file"); err != nil {
		return err
	}
	if given.ServiceTimeout < 0 {
		return notPositive("service-timeout", given.ServiceTimeout)
	}
	if err := metadata.CheckSearchOrder(given.SearchOrder); given.SearchOrder != "" && err != nil {
		return usagef("--search-order: %w", err)
	}
	return nil
}

func loadMetadataSettings(file string, warnings io.Writer) (config.Metadata, error) {
	if file == "" {
		return config.Defaults().Metadata, nil
	}
	// The loader lets a node plugin do without its file. Someone who types a name expects it to be read.
	if _, err := os.Stat(file); err != nil {
		return config.Metadata{}, fmt.Errorf("--cloud-config: %w", err)
	}

	loaded, err := config.LoadWithoutCredential([]string{file})
	if err != nil {
		return config.Metadata{}, err
	}

	for _, warning := range loaded.Warnings {
		fmt.Fprintf(warnings, "warning: %s\n", warning)
	}
	return loaded.Metadata, nil
}

// overrideMetadata puts the flags over the settings. A drive or a URL that is named becomes the only source. If it
// fails, the user must see that, and not the answer of another source about this machine.
func overrideMetadata(settings, given config.Metadata) config.Metadata {
	var named []string
	if given.ConfigDrive != "" {
		named = append(named, metadata.SourceConfigDrive)
	}
	if given.ServiceURL != "" {
		named = append(named, metadata.SourceService)
	}

	settings.SearchOrder = cmp.Or(given.SearchOrder, strings.Join(named, ","), settings.SearchOrder)
	settings.ConfigDrive = cmp.Or(given.ConfigDrive, settings.ConfigDrive)
	settings.ServiceURL = cmp.Or(given.ServiceURL, settings.ServiceURL)
	settings.CAFile = cmp.Or(given.CAFile, settings.CAFile)
	settings.ServiceTimeout = cmp.Or(given.ServiceTimeout, settings.ServiceTimeout)
	return settings
}

func printIdentity(w io.Writer, identity metadata.Identity) error {
	rows := [][]string{
		{"UUID:", identity.UUID},
		{"Name:", identity.Name},
		{"Availability zone:", identity.AvailabilityZone},
		{"Source:", identity.Source},
	}
	if len(identity.Devices) > 0 {
		rows = append(rows, nil, []string{"DEVICE", "BUS", "ADDRESS", "SERIAL", "TAGS"})
	}

	for _, d := range identity.Devices {
		rows = append(rows, []string{d.Type, d.Bus, d.Address, d.Serial, strings.Join(d.Tags, ",")})
	}

	for _, row := range rows {
		for i, cell := range row {
			if hasUnprintable(cell) {
				cell = strconv.Quote(cell)
			}
			row[i] = cmp.Or(cell, "-")
		}
	}
	return table.Write(w, rows)
}
