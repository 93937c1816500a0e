package kube

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"cleat/internal/fault"
)

const (
	// maxConfigSize is room for about 1,500 clusters with their keys.
	maxConfigSize = 8 << 20
	maxLinks      = 40
)

// readRegular returns nil for a file that does not exist, and for /dev/null, which KUBECONFIG may list.
func readRegular(path string) ([]byte, error) {
	info, err := os.Stat(path) //nolint:gosec // the user's own
	switch {
	case errors.Is(err, fs.ErrNotExist), path == os.DevNull:
		return nil, nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fault.Errorf("it is not a regular file").WithFix("for the standard output, use --kubeconfig -")
	case info.Size() > maxConfigSize:
		return nil, fault.Errorf("it is larger than %d MiB", maxConfigSize>>20).WithFix("name another file in --kubeconfig")
	}
	return os.ReadFile(path) //nolint:gosec // the user's own
}

// followLinks returns the file that a write to path would reach. That file and its folder need not exist.
func followLinks(path string) (string, error) {
	for range maxLinks {
		folder, name := filepath.Split(path)
		folder, err := filepath.EvalSymlinks(folder + ".")
		if errors.Is(err, fs.ErrNotExist) {
			return filepath.Abs(path)
		} else if err != nil {
			return "", err
		}
		path = filepath.Join(folder, name)

		target, err := os.Readlink(path)
		if err != nil { // it is no link
			return filepath.Abs(path)
		}
		path = target
		if !filepath.IsAbs(target) {
			path = folder + string(filepath.Separator) + target
		}
	}
	return "", syscall.ELOOP
}

// replaceFile gives a file its new text whole, or leaves it as it is. It fails if the file no longer has the old text.
// A link stays a link, and the file keeps its owner, and its mode unless it is to be private.
func replaceFile(path string, old, text []byte, private bool) error {
	target, err := followLinks(path)
	if err != nil {
		return err
	}
	info, err := os.Stat(target) //nolint:gosec // the user's own
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = os.MkdirAll(filepath.Dir(target), 0o700) //nolint:gosec // the user's own
	case err == nil && !isWritableFile(info):
		err = fault.Errorf("it is read-only, or not a regular file").WithFix("name another in --kubeconfig")
	}
	if err != nil {
		return err
	}

	// This is the lock that kubectl takes.
	lock, err := os.OpenFile(path+".lock", os.O_CREATE|os.O_EXCL, 0) //nolint:gosec // the user's own
	if errors.Is(err, fs.ErrExist) {
		return fault.Wrap(err).WithFix("wait for the program that is changing it, or delete that lock")
	} else if err != nil {
		return err
	}
	defer os.Remove(lock.Name())
	defer lock.Close()

	now, err := readRegular(target)
	if err != nil {
		return err
	}
	if !bytes.Equal(now, old) {
		return fault.Errorf("another program has just changed it").WithFix("run this command again")
	}
	return writeAndRename(target, text, info, private)
}

func isWritableFile(info fs.FileInfo) bool {
	return info.Mode().IsRegular() && info.Mode()&0o200 != 0
}

// writeAndRename writes a temporary file and renames it to path. It takes the owner and the mode from replaced, which
// is nil for a new file.
func writeAndRename(path string, text []byte, replaced fs.FileInfo, private bool) error {
	draft, err := os.CreateTemp(filepath.Dir(path), ".cleat-kubeconfig-") // only its owner can read it
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())

	_, writeErr := draft.Write(text)

	var modeErr error
	if replaced != nil {
		if owner, ok := replaced.Sys().(*syscall.Stat_t); ok {
			_ = draft.Chown(int(owner.Uid), int(owner.Gid)) // this matters under sudo, and only root may
		}
		if !private {
			modeErr = draft.Chmod(replaced.Mode().Perm())
		}
	}

	syncErr := draft.Sync()
	closeErr := draft.Close()
	if err := errors.Join(writeErr, modeErr, syncErr, closeErr); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path) //nolint:gosec // the user's own
}
