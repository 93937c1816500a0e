package localkube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"k8s.io/apimachinery/pkg/util/wait"

	"cleat/internal/fault"
)

const (
	kubernetesSeries = "1.34"
	// completeMark is written last, so that an interrupted installation is never used.
	completeMark = "complete"
)

// Programs are the absolute paths of the two servers.
type Programs struct {
	APIServer, Etcd string
}

// Sources says where FindPrograms looks besides PATH.
type Sources struct {
	// Assets is the value of KUBEBUILDER_ASSETS. If set, both programs must be in that folder.
	Assets string
	// Cache is the user's cache folder; an installation goes below it. It may be empty if unknown.
	Cache string
	// Progress is told when an installation begins.
	Progress io.Writer
}

// FindPrograms takes the programs from Assets, else from PATH, else from the cache. It fills the
// cache with micromamba if there is one, else with envtest's archive. Any number of processes may
// call it at once.
func FindPrograms(ctx context.Context, sources Sources) (Programs, error) {
	return findPrograms(ctx, sources, envtestArchive(runtime.GOOS, runtime.GOARCH))
}

func findPrograms(ctx context.Context, sources Sources, fallback archive) (Programs, error) {
	if sources.Assets != "" {
		programs, err := programsIn(sources.Assets)
		if err != nil {
			return Programs{}, fault.Errorf("KUBEBUILDER_ASSETS must name a folder with kube-apiserver and etcd: %w", err).
				WithSetting("KUBEBUILDER_ASSETS").
				WithFix("correct or unset it")
		}
		return programs, nil
	}
	if programs, err := programsIn(""); err == nil {
		return programs, nil
	}

	programs, err := fromCache(ctx, sources, fallback)
	if err != nil {
		return Programs{}, fault.Errorf("obtain kube-apiserver and etcd: %w", err).
			WithFix("put them on PATH, or set KUBEBUILDER_ASSETS to their folder")
	}
	return programs, nil
}

// programsIn looks in the folder dir, or on PATH if that is empty.
func programsIn(dir string) (Programs, error) {
	if dir != "" {
		absolute, err := filepath.Abs(dir)
		if err != nil {
			return Programs{}, err
		}
		dir = absolute
	}

	apiServer, err := exec.LookPath(filepath.Join(dir, "kube-apiserver"))
	if err != nil {
		return Programs{}, err
	}

	etcd, err := exec.LookPath(filepath.Join(dir, "etcd"))
	if err != nil {
		return Programs{}, err
	}
	return Programs{APIServer: apiServer, Etcd: etcd}, nil
}

func fromCache(ctx context.Context, sources Sources, fallback archive) (Programs, error) {
	if sources.Cache == "" {
		return Programs{}, fault.Errorf("there is no cache folder to install them in").
			WithFix("set HOME or XDG_CACHE_HOME")
	}
	prefix, err := filepath.Abs(filepath.Join(sources.Cache, "cleat", "kubernetes-"+kubernetesSeries))
	if err != nil {
		return Programs{}, err
	}

	held, err := lock(ctx, prefix+".lock")
	if err != nil {
		return Programs{}, err
	}
	defer held.Close()

	bin, mark := filepath.Join(prefix, "bin"), filepath.Join(prefix, completeMark)
	if programs, err := programsIn(bin); err == nil && exists(mark) {
		return programs, nil
	}

	fmt.Fprintf(sources.Progress, "Installing kube-apiserver and etcd in %s; this happens once.\n", prefix)
	if err = install(ctx, prefix, fallback); err != nil {
		return Programs{}, err
	}

	programs, err := programsIn(bin)
	if err != nil {
		return Programs{}, err
	}
	return programs, os.WriteFile(mark, nil, 0o600)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// lock waits to be the only holder of the file at path. Closing the result, or dying, releases it.
func lock(ctx context.Context, path string) (io.Closer, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Clean(path), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}

	err = wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (bool, error) {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return false, nil
		}
		return err == nil, err
	})
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return file, nil
}

func install(ctx context.Context, prefix string, fallback archive) error {
	condaErr := installFromConda(ctx, prefix)
	if condaErr == nil || ctx.Err() != nil {
		return condaErr
	}
	if err := fallback.install(ctx, prefix); err != nil {
		return errors.Join(condaErr, err)
	}
	return nil
}

func installFromConda(ctx context.Context, prefix string) error {
	micromamba, err := exec.LookPath("micromamba")
	if err != nil {
		return err
	}
	if err = os.RemoveAll(prefix); err != nil {
		return err
	}

	// A root prefix of its own keeps the packages out of the user's, which may not be writable.
	root := prefix + ".packages"
	//nolint:gosec // The user's own micromamba.
	cmd := exec.CommandContext(ctx, micromamba, "create", "--quiet", "--yes",
		"--root-prefix", root, "--prefix", prefix, "--override-channels", "--channel", "conda-forge",
		"kubernetes-server="+kubernetesSeries, "etcd")
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("micromamba: %w\n%s", err, output)
	}
	removeErr := os.RemoveAll(root)
	return errors.Join(err, removeErr)
}
