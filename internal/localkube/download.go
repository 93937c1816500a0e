package localkube

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
)

const maxArchiveSize = 256 << 20

// archive is a .tar.gz that holds both programs.
type archive struct {
	url, sha512 string
}

// envtestArchive is the file that envtest downloads. The sums are those of its release index,
// envtest-releases.yaml in sigs.k8s.io/controller-tools.
func envtestArchive(system, arch string) archive {
	const releases = "https://github.com/kubernetes-sigs/controller-tools/releases/download/"
	const release = "envtest-v" + kubernetesSeries + ".1"
	sums := map[string]string{
		"darwin-amd64": "d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651" +
			"b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0",
		"darwin-arm64": "43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffc" +
			"af759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809",
		"linux-amd64": "c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0" +
			"f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd",
		"linux-arm64": "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63" +
			"d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903",
		"linux-ppc64le": "c03178532caff51c98f23f64744889410fc2020ebba413c613e5449ea089586e" +
			"029eea8789ac8b5ddf2a96bbcbbf6bce7f8f3edf452d3ea8a4f16cc98db303e7",
		"linux-s390x": "222bbc39fed726a31ea89bbbb67845e58fed4aca5a30095eedc2523e928d2951" +
			"445919776ae12e08edddcbc489770b53ff4851237572176d09e72f6e8de1eb09",
	}

	platform := system + "-" + arch
	return archive{
		url:    releases + release + "/" + release + "-" + platform + ".tar.gz",
		sha512: sums[platform],
	}
}

// install replaces the folder prefix with one that has the archive's programs in bin.
func (a archive) install(ctx context.Context, prefix string) error {
	if a.sha512 == "" {
		return errors.New("envtest has no archive for this system")
	}
	content, err := a.fetch(ctx)
	if err != nil {
		return fmt.Errorf("download %s: %w", a.url, err)
	}
	if err = os.RemoveAll(prefix); err != nil {
		return err
	}
	if err = unpack(content, filepath.Join(prefix, "bin")); err != nil {
		return fmt.Errorf("unpack %s: %w", a.url, err)
	}
	return nil
}

func (a archive) fetch(ctx context.Context) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, a.url, http.NoBody)
	if err != nil {
		return nil, err
	}

	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()

	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the answer was %s", response.Status)
	}
	content, err := io.ReadAll(io.LimitReader(response.Body, maxArchiveSize))
	if err != nil {
		return nil, err
	}
	if sum := sha512.Sum512(content); hex.EncodeToString(sum[:]) != a.sha512 {
		return nil, errors.New("its SHA-512 sum is not the published one")
	}
	return content, nil
}

// unpack writes every file of a .tar.gz straight into the folder bin, whatever its path was.
func unpack(content []byte, bin string) error {
	if err := os.MkdirAll(bin, 0o750); err != nil {
		return err
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(content))
	if err != nil {
		return err
	}

	files := tar.NewReader(unzipped)
	for {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && header.Typeflag == tar.TypeReg {
			err = writeProgram(filepath.Join(bin, path.Base(header.Name)), files)
		}
		if err != nil {
			return err
		}
	}
}

func writeProgram(name string, content io.Reader) error {
	//nolint:gosec // A program must be executable.
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
