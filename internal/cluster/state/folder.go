package state

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"

	"cleat/internal/fault"
)

// folder is a store on this machine. Its lock is the kernel's, so it ends with the process that holds it.
type folder struct{ root string }

func (f folder) path(name string) string { return filepath.Join(f.root, filepath.FromSlash(name)) }

func (f folder) read(_ context.Context, name string) ([]byte, error) {
	return readBounded(f.path(name))
}

// readBounded reads a regular file of limited size. It refuses a device or a pipe, whose read might never end.
func readBounded(path string) ([]byte, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fault.Errorf("it is not a regular file").WithFix(fixRestore)
	case info.Size() > maxFileSize:
		return nil, errTooLarge
	}
	return os.ReadFile(path) //nolint:gosec // the operator names the store
}

func (f folder) readState(ctx context.Context, cluster string) (files, error) {
	found := files{}
	err := readPresent(ctx, f, cluster, found)
	return found, err
}

// create needs no check of its own, since neither a folder's reads nor its lock can be wrong.
func (f folder) create(ctx context.Context, name string, data []byte) error {
	return f.write(ctx, name, data)
}

func (folder) checkReplacesInPlace(context.Context) error { return nil }

func (folder) account(context.Context) (string, error) { return "", nil }

func (f folder) write(_ context.Context, name string, data []byte) error {
	target := f.path(name)
	err := renameio.WriteFile(target, data, 0o600,
		renameio.WithTempDir(filepath.Dir(target)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}

	dir, err := os.Open(filepath.Dir(target))
	if err != nil {
		return err
	}
	_ = dir.Sync() // so that the rename survives a power cut, on file systems that can
	return dir.Close()
}

func (f folder) remove(_ context.Context, name string) error {
	if err := os.Remove(f.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (f folder) list(context.Context) ([]string, error) {
	if _, err := os.ReadDir(f.root); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err // Glob would take a folder that it cannot read for an empty one
	}
	return fs.Glob(os.DirFS(f.root), "*/*")
}

func (f folder) lock(_ context.Context, name string, by Holder) (lease, error) {
	content, err := encode(by)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(f.path(name)), 0o700); err != nil {
		return nil, err
	}
	held, err := lockPath(f.path(name), os.O_CREATE)
	if err != nil {
		return nil, err
	}

	err = held.file.Truncate(0)
	if err == nil {
		_, err = held.file.Write(content)
	}
	if err != nil {
		closeErr := held.file.Close()
		return nil, errors.Join(err, closeErr)
	}
	return held, nil
}

func (f folder) breakLock(ctx context.Context, name string) (Holder, error) {
	held, err := lockPath(f.path(name), 0)
	if err != nil {
		return Holder{}, err
	}
	content, _ := f.read(ctx, name)
	return parseHolder(content), held.release(ctx)
}

// fileLock is the lease of a folder: an open file on which this process holds the kernel's lock.
type fileLock struct{ file *os.File }

// lockPath takes the kernel's lock on a file without waiting. flags are added to those with which it is opened.
func lockPath(path string, flags int) (fileLock, error) {
	for {
		file, err := os.OpenFile(path, os.O_RDWR|flags, 0o600) //nolint:gosec // the operator names the store
		if err != nil {
			return fileLock{}, err
		}

		held := fileLock{file: file}
		err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) //nolint:gosec // a descriptor fits
		if err == nil && held.checkLinked() == nil {
			return held, nil
		}

		_ = file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			content, _ := readBounded(path)
			return fileLock{}, fault.Errorf("it is held by %s: that process is running", parseHolder(content)).
				WithFix("wait for it, or end it")
		}
		if err != nil {
			return fileLock{}, err
		}
		// The last holder removed the file after it was opened here, so the lock must be taken on a new one.
	}
}

func (l fileLock) check(context.Context) error { return l.checkLinked() }

// checkLinked fails if the locked file is no longer the one at its path.
func (l fileLock) checkLinked() error {
	mine, err := l.file.Stat()
	if err != nil {
		return err
	}
	if current, err := os.Stat(l.file.Name()); err != nil || !os.SameFile(mine, current) {
		return fault.Errorf("the lock %s was removed, so another run may be at work", l.file.Name()).WithFix(fixRunAgain)
	}
	return nil
}

func (l fileLock) release(context.Context) error {
	if l.checkLinked() == nil {
		_ = os.Remove(l.file.Name())               // a file that nobody holds is no lock
		_ = os.Remove(filepath.Dir(l.file.Name())) // works only if the cluster is gone
	}
	return l.file.Close()
}
