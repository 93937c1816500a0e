package config

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"cleat/internal/fault"
)

// MaxFileSize is the limit of every file that cleat reads settings, certificates or keys from.
const MaxFileSize = 1 << 20

// pipeTimeout is how long a pipe or a device may take to end.
const pipeTimeout = 3 * time.Second

// ErrTooLarge is the cause for input past MaxFileSize.
var ErrTooLarge = fault.Errorf("it is larger than 1 MiB, too large for a configuration file").WithFix("check the path")

// ReadFile is ReadAll for a path that a user gives, which may name a device or a pipe that never ends.
func ReadFile(path string) ([]byte, error) {
	data, err := readLimited(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: path, Err: err}
	}
	return data, nil
}

func readLimited(path string) ([]byte, error) {
	// Without O_NONBLOCK, opening a FIFO waits for a writer for ever.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) //nolint:gosec // the user names the file
	if err != nil {
		return nil, err
	}
	defer file.Close()

	_ = file.SetReadDeadline(time.Now().Add(pipeTimeout)) // regular files take no deadline and need none
	data, err := ReadAll(file)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, fault.Errorf("the pipe or device did not end within %s", pipeTimeout).WithFix("give a regular file")
	}
	return data, err
}

// ReadAll reads a user's text file, and returns it as DecodeText does. It stops reading at MaxFileSize.
func ReadAll(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxFileSize+1))
	if len(data) > MaxFileSize {
		return nil, ErrTooLarge
	}
	if err != nil {
		return nil, err
	}
	return DecodeText(data)
}

// readText reads a file of settings, and returns its text with "\n" line ends.
func (r *reader) readText(path string) (string, error) {
	text, err := ReadFile(path)
	if err != nil {
		return "", err
	}
	r.config.Files = append(r.config.Files, path)
	return settingsText(path, string(text))
}
