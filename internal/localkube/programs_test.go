package localkube

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// serveArchive serves an archive laid out like envtest's, and counts its downloads.
func serveArchive(t *testing.T) (archive, *atomic.Int64) {
	t.Helper()
	var content bytes.Buffer
	zipped := gzip.NewWriter(&content)
	files := tar.NewWriter(zipped)
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}

	check(files.WriteHeader(&tar.Header{Name: "controller-tools/envtest/", Typeflag: tar.TypeDir}))
	for _, name := range []string{"etcd", "kube-apiserver"} {
		check(files.WriteHeader(&tar.Header{Name: "controller-tools/envtest/" + name, Mode: 0o755}))
	}
	check(files.Close())
	check(zipped.Close())

	downloads := new(atomic.Int64)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		downloads.Add(1)
		_, _ = w.Write(content.Bytes())
	}))
	t.Cleanup(server.Close)
	return archive{url: server.URL, sha512: fmt.Sprintf("%x", sha512.Sum512(content.Bytes()))}, downloads
}

// folderWith makes a folder of programs that all run the script.
func folderWith(t *testing.T, script string, names ...string) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range names {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script+"\n"), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func wantProgramsIn(t *testing.T, dir string, sources Sources, fallback archive) {
	t.Helper()
	want := Programs{APIServer: filepath.Join(dir, "kube-apiserver"), Etcd: filepath.Join(dir, "etcd")}
	got, err := findPrograms(t.Context(), sources, fallback)
	if got != want || err != nil {
		t.Errorf("findPrograms = %v, %v; want %v", got, err, want)
	}
}

func newCache(t *testing.T) (sources Sources, bin string) {
	t.Helper()
	cache := t.TempDir()
	bin = filepath.Join(cache, "cleat", "kubernetes-"+kubernetesSeries, "bin")
	return Sources{Cache: cache, Progress: io.Discard}, bin
}

func TestAssetsComeBeforePath(t *testing.T) {
	assets, path := folderWith(t, "", "etcd", "kube-apiserver"), folderWith(t, "", "etcd", "kube-apiserver")
	t.Setenv("PATH", path)
	wantProgramsIn(t, assets, Sources{Assets: assets}, archive{})
	wantProgramsIn(t, path, Sources{}, archive{})

	t.Chdir(assets)
	wantProgramsIn(t, assets, Sources{Assets: "."}, archive{})
	_, err := findPrograms(t.Context(), Sources{Assets: t.TempDir()}, archive{})
	if err == nil || !strings.Contains(err.Error(), "KUBEBUILDER_ASSETS") {
		t.Errorf("an empty folder gave %v, want an error that names the variable", err)
	}
}

func TestCallersThatStartTogetherInstallOnce(t *testing.T) {
	t.Setenv("PATH", folderWith(t, "", "etcd")) // one of the two is not enough
	fallback, downloads := serveArchive(t)
	sources, bin := newCache(t)
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() { wantProgramsIn(t, bin, sources, fallback) })
	}
	callers.Wait()
	if downloads.Load() != 1 {
		t.Errorf("%d downloads, want 1", downloads.Load())
	}
}

func TestInterruptedInstallationIsDoneAgain(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	fallback, downloads := serveArchive(t)
	sources, bin := newCache(t)
	wantProgramsIn(t, bin, sources, fallback)
	if err := os.Remove(filepath.Join(bin, "..", completeMark)); err != nil {
		t.Fatal(err)
	}
	wantProgramsIn(t, bin, sources, fallback)
	if downloads.Load() != 2 {
		t.Errorf("%d downloads, want 2", downloads.Load())
	}
}

func TestDownloadFollowsAFailedMicromambaAndIsChecked(t *testing.T) {
	t.Setenv("PATH", folderWith(t, "echo no such package; exit 1", "micromamba"))
	fallback, _ := serveArchive(t)
	sources, bin := newCache(t)

	_, err := findPrograms(t.Context(), sources, archive{url: fallback.url, sha512: "another sum"})
	for _, want := range []string{"no such package", "SHA-512", "set KUBEBUILDER_ASSETS"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q is missing from: %v", want, err)
		}
	}

	if exists(bin) {
		t.Error("an archive with the wrong sum was unpacked")
	}
	wantProgramsIn(t, bin, sources, fallback)
}
