package disk

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"

	mount "k8s.io/mount-utils"
	utilexec "k8s.io/utils/exec"
)

// Probe implements Host.
func (*Machine) Probe(device string) (Signature, error) {
	const nothingFound, severalFound = 2, 8
	// blkid passes over a missing device as silently as over a blank one.
	if _, err := os.Stat(device); err != nil {
		return Signature{}, err
	}

	out, err := run("blkid", "--probe", "--output", "export", device)
	failed, exited := errors.AsType[*toolError](err)
	switch {
	case exited && failed.status == nothingFound && failed.output == "":
		return Signature{}, nil
	case exited && failed.status == severalFound:
		return Signature{}, faultf(ErrRefused, "it has the signatures of several formats").
			WithFix(`list them with "wipefs %s"`, device)
	case err != nil:
		return Signature{}, err
	}

	values := parseValues(out, "=")
	found := Signature{
		Type:           values["TYPE"],
		IsFilesystem:   values["USAGE"] == "filesystem",
		PartitionTable: values["PTTYPE"],
	}
	if found == (Signature{}) {
		return found, fmt.Errorf("blkid found something but named no type: %q", out)
	}
	return found, nil
}

// Format implements Host. It does not use mount-utils' FormatAndMount, which probes once more,
// takes an unreadable disk for a blank one, and then forces the format.
func (*Machine) Format(device, fsType string) error {
	args := []string{device}
	if isExt(fsType) {
		args = []string{"-m0", device} // reserve nothing for root: this is no system disk
	}
	_, err := run("mkfs."+fsType, args...)
	return err
}

// Repair implements Host. XFS and btrfs repair themselves as they are mounted.
func (*Machine) Repair(device, fsType string) error {
	const damageRemains = 4
	if !isExt(fsType) {
		return nil
	}
	_, err := run("e2fsck", "-p", device)
	// Other statuses mean that it was repaired, or could not be checked: it is mounted already, or
	// newer than the tool. The kernel then decides.
	failed, exited := errors.AsType[*toolError](err)
	if exited && failed.status > 0 && failed.status&damageRemains == 0 {
		return nil
	}
	return err
}

// Grow implements Host.
func (*Machine) Grow(device, path string) error {
	_, err := mount.NewResizeFs(utilexec.New()).Resize(device, path)
	return err
}

// FilesystemSize implements Host. For ext and XFS, statfs leaves out an overhead that can exceed an expansion.
func (m *Machine) FilesystemSize(device, path, fsType string) (int64, error) {
	switch {
	case isExt(fsType):
		out, err := run("dumpe2fs", "-h", device)
		if err != nil {
			return 0, err
		}
		return product(parseValues(out, ":"), "Block size", "Block count")
	case fsType == "xfs":
		out, err := run("xfs_io", "-r", "-c", "statfs", path)
		if err != nil {
			return 0, err
		}
		return product(parseValues(out, "="), "geom.bsize", "geom.datablocks")
	}
	usage, err := m.Usage(path)
	return usage.Bytes.Total, err
}

func parseValues(text, separator string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(text) {
		if key, value, ok := strings.Cut(line, separator); ok {
			values[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
	}
	return values
}

func product(values map[string]string, keys ...string) (int64, error) {
	result := int64(1)
	for _, key := range keys {
		n, err := strconv.ParseInt(values[key], 10, 64)
		if err != nil {
			return 0, fmt.Errorf("read %q: %w", key, err)
		}
		result *= n
	}
	return result, nil
}

// toolError is a tool's exit with a status other than 0; the status is -1 after a signal.
type toolError struct {
	tool   string
	status int
	output string
}

func (e *toolError) Error() string {
	return fmt.Sprintf("%s ended with status %d: %s", e.tool, e.status, e.output)
}

func run(tool string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(tool, args...) //nolint:gosec,noctx // Host's comment says why there is no context.
	cmd.Env = append(cmd.Environ(), "LC_ALL=C")
	cmd.Stdout, cmd.Stderr = &stdout, &stderr

	err := cmd.Run()
	if exit, exited := errors.AsType[*exec.ExitError](err); exited {
		output := strings.TrimSpace(stderr.String() + stdout.String())
		return "", &toolError{tool: tool, status: exit.ExitCode(), output: output}
	}
	if err != nil {
		return "", fmt.Errorf("run %s, which the driver's image must have: %w", tool, err)
	}
	return stdout.String(), nil
}
