// Package metadata tells a server who it is, from its config drive or from the metadata service.
// It needs no mount, no other program and no cloud credential, and consults only the sources it is given.
package metadata

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"cleat/internal/config"
	"cleat/internal/fault"
)

// The sources, as [Metadata] search-order names them.
const (
	SourceConfigDrive = "configDrive"
	SourceService     = "metadataService"
)

// The settings that errors name.
const (
	settingSearchOrder    = "[Metadata] search-order"
	settingConfigDrive    = "[Metadata] config-drive"
	settingServiceURL     = "[Metadata] service-url"
	settingServiceTimeout = "[Metadata] service-timeout"
	settingCAFile         = "[Metadata] ca-file"
)

// maxDocument is far above what Nova's quotas let meta_data.json grow to.
const maxDocument = 4 << 20

// Identity is what a server is told about itself.
type Identity struct {
	// UUID is the server's ID, in lower case.
	UUID string `json:"uuid"`
	// AvailabilityZone is as Nova spells it, which need not be a valid label value.
	AvailabilityZone string `json:"availability_zone"`
	Name             string `json:"name"`
	// Devices has only tagged devices. A config drive knows only those that were there when it was written.
	Devices []Device `json:"devices"`
	// Source is SourceConfigDrive or SourceService.
	Source string `json:"source"`
}

// Device is a disk or a network interface of the server.
type Device struct {
	Type    string   `json:"type"`
	Bus     string   `json:"bus,omitempty"`
	Serial  string   `json:"serial,omitempty"`
	Address string   `json:"address,omitempty"`
	Tags    []string `json:"tags,omitempty"`
}

// Read asks the sources in the search order and returns the first answer. If none has one, the error gives
// each one's reason. Nothing is cached.
func Read(ctx context.Context, settings config.Metadata) (Identity, error) {
	return read(ctx, settings, "/dev")
}

// read is Read, with the folder in which to look for disks.
func read(ctx context.Context, settings config.Metadata, deviceFolder string) (Identity, error) {
	order := cmp.Or(settings.SearchOrder, config.Defaults().Metadata.SearchOrder)
	var failures []error
	for _, source := range sources(order) {
		if err := CheckSearchOrder(source); err != nil {
			failures = append(failures, fmt.Errorf("  %w", fault.Wrap(err).WithSetting(settingSearchOrder)))
			continue
		}

		identity, err := readSource(ctx, source, settings, deviceFolder)
		if err == nil {
			identity.Source = source
			return identity, nil
		}
		failures = append(failures, fmt.Errorf("  %s: %w", source, err))
	}
	return Identity{}, fmt.Errorf("no source gave this server's identity:\n%w", errors.Join(failures...))
}

func readSource(ctx context.Context, source string, settings config.Metadata, deviceFolder string) (Identity, error) {
	switch {
	case ctx.Err() != nil:
		return Identity{}, ctx.Err()
	case source == SourceService:
		return askService(ctx, settings)
	case settings.ConfigDrive != "":
		return readNamedDrive(ctx, settings.ConfigDrive)
	default:
		return searchDrive(ctx, deviceFolder)
	}
}

// CheckSearchOrder refuses a list that names anything but the two sources.
func CheckSearchOrder(order string) error {
	for _, source := range sources(order) {
		if source != SourceConfigDrive && source != SourceService {
			return fmt.Errorf("%q is neither %s nor %s", source, SourceConfigDrive, SourceService)
		}
	}
	return nil
}

// sources splits a search order, and drops repeated names.
func sources(order string) []string {
	var all []string
	for source := range strings.SplitSeq(order, ",") {
		source = strings.TrimSpace(source)
		if !slices.Contains(all, source) {
			all = append(all, source)
		}
	}
	return all
}

var serverID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// parse reads meta_data.json. Its errors continue a sentence about the document, and quote nothing of it
// but the ID: it may hold the server's password.
func parse(document []byte) (Identity, error) {
	document, err := config.DecodeText(document)
	if err != nil || !utf8.Valid(document) {
		return Identity{}, errors.New("is not UTF-8 text")
	}

	var identity Identity
	err = json.Unmarshal(document, &identity)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return Identity{}, fmt.Errorf("stops being JSON at byte %d of %d", syntax.Offset, len(document))
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := cmp.Or(mismatch.Field, "the whole document")
		return Identity{}, fmt.Errorf("has the wrong kind of value for %s", field)
	}
	if err != nil {
		return Identity{}, fmt.Errorf("cannot be decoded: %w", err)
	}

	identity.UUID = strings.ToLower(identity.UUID)
	isAllZeros := strings.Trim(identity.UUID, "0-") == ""
	switch {
	case identity.UUID == "":
		return Identity{}, errors.New("has no uuid")
	case !serverID.MatchString(identity.UUID) || isAllZeros:
		return Identity{}, fmt.Errorf("has the uuid %.60q, which is not the UUID of a server", identity.UUID)
	}
	if identity.Devices == nil {
		identity.Devices = []Device{}
	}
	return identity, nil
}
