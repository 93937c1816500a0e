//go:build e2e

package boot

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	manifestType = "application/vnd.oci.image.manifest.v1+json"
	// releasedTag is that of the image with the released cleat. Any other tag has today's.
	releasedTag = "released"
)

// addonImages says which programs the images of the CSI sidecars and of kube-network-policies have.
type addonImages int

const (
	idleAddons addonImages = iota // stand-ins, for guests that can use neither a volume nor a NetworkPolicy
	realAddons
)

// descriptor points at a blob, as the OCI's image format does.
type descriptor struct {
	MediaType   string            `json:"mediaType"`
	Digest      string            `json:"digest"`
	Size        int               `json:"size"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// image answers for every tag that starts with tagPrefix.
type image struct {
	path, tagPrefix string
	preloadFor      []string // the minor versions whose preloaded disk has it
	manifest        descriptor
	parts           []descriptor // its configuration and layers
}

// registry serves container images that it makes from programs.
type registry struct {
	images []image           // the first that matches is served
	blobs  map[string][]byte // by digest
}

func newRegistry(t *testing.T, addons addonImages) *registry {
	r := &registry{blobs: map[string][]byte{}}
	built := setting(t, "BOOT_DIR")
	bin := built + "/bin/"
	base, tools := r.addArchive(t, built+"/base.tar"), r.addArchive(t, built+"/tools.tar")
	// The first of each pair of files is the path in the image. The first file is the entry point.
	add := func(i image, files ...string) { r.addImage(t, i, "/"+files[0], base, r.addLayer(t, files)) }
	common := func(path string) image { return image{path: path, preloadFor: []string{oldMinor, newMinor}} }

	for minor, etcd := range map[string]string{oldMinor: "3.5", newMinor: "3.6"} {
		versioned := func(path, tag string) image { return image{path: path, tagPrefix: tag, preloadFor: []string{minor}} }
		for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
			add(versioned(name, "v"+minor+"."), "usr/local/bin/"+name, kubernetesProgram(t, minor, name))
		}
		add(versioned("kube-proxy", "v"+minor+"."),
			"usr/local/bin/kube-proxy", "testdata/kube-proxy", "kube-proxy", kubernetesProgram(t, minor, "kube-proxy"))
		add(versioned("etcd", etcd+"."), "usr/local/bin/etcd", bin+"etcd-"+etcd,
			"usr/local/bin/etcdctl", bin+"etcdctl-"+etcd, "usr/local/bin/etcdutl", bin+"etcdutl-"+etcd)
	}
	add(common("coredns/coredns"), "coredns", bin+"coredns")
	add(common("flannel-io/flannel"), "opt/bin/flanneld", bin+"flanneld", "opt/bin/install-conf", bin+"install-conf")
	add(image{path: "metrics-server/metrics-server"}, "metrics-server", bin+"metrics-server")

	addCleat := func(i image, program string) {
		r.addImage(t, i, "/bin/cleat", base, tools, r.addLayer(t, []string{"usr/bin/cleat", program}))
	}
	addCleat(image{path: "cleat", tagPrefix: releasedTag}, bin+"cleat-released")
	addCleat(common("cleat"), setting(t, "CLEAT_BINARY"))

	sidecars := []string{"csi-node-driver-registrar", "csi-provisioner", "csi-attacher", "csi-resizer"}
	const policies, idle = "networking/kube-network-policies", "testdata/idle"
	if addons == realAddons {
		for _, name := range sidecars {
			add(common("sig-storage/"+name), name, bin+name)
		}
		add(common(policies), "usr/bin/netpol", "testdata/netpol", "netpol", bin+"netpol", "idle", idle)
	}

	// The rest are stand-ins.
	add(common("flannel-io/flannel-cni-plugin"), "flannel", "testdata/flannel-cni")
	add(common("pause"), "idle", idle)
	add(image{path: policies}, "usr/bin/netpol", idle)
	for _, name := range append(sidecars, "livenessprobe", "csi-snapshotter", "snapshot-controller") {
		add(image{path: "sig-storage/" + name}, "idle", idle, "www/healthz", idle)
	}
	return r
}

func (r *registry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	folder, reference := path.Split(strings.TrimPrefix(request.URL.Path, "/v2/"))
	if name, isManifest := strings.CutSuffix(folder, "/manifests/"); isManifest {
		reference = r.resolve(name, reference)
		w.Header().Set("Content-Type", manifestType)
		w.Header().Set("Docker-Content-Digest", reference)
	}

	content, found := r.blobs[reference]
	if !found {
		fmt.Printf("the mirror lacks %s\n", request.URL.Path)
		http.NotFound(w, request)
		return
	}
	http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(content))
}

// resolve returns the digest of a tag. Any other reference stays as it is.
func (r *registry) resolve(name, reference string) string {
	isDigest := strings.HasPrefix(reference, "sha256:")
	for _, i := range r.images {
		if !isDigest && i.path == name && strings.HasPrefix(reference, i.tagPrefix) {
			return i.manifest.Digest
		}
	}
	return reference
}

func (r *registry) addBlob(kind string, content []byte) descriptor {
	digest := fmt.Sprintf("sha256:%x", sha256.Sum256(content))
	r.blobs[digest] = content
	return descriptor{MediaType: "application/vnd.oci.image." + kind, Digest: digest, Size: len(content)}
}

func (r *registry) addArchive(t *testing.T, file string) descriptor {
	content, err := os.ReadFile(file)
	must(t, err)
	return r.addBlob("layer.v1.tar", content)
}

// addLayer takes pairs of a path in the image and a file of the machine.
func (r *registry) addLayer(t *testing.T, files []string) descriptor {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for pair := range slices.Chunk(files, 2) {
		content, err := os.ReadFile(pair[1])
		must(t, err)
		out.Grow(len(content) + 4096) // with room for the archive's headers, or the buffer would double
		must(t, archive.WriteHeader(&tar.Header{Name: pair[0], Mode: 0o755, Size: int64(len(content))}))
		_, err = archive.Write(content)
		must(t, err)
	}
	must(t, archive.Close())
	return r.addBlob("layer.v1.tar", out.Bytes())
}

func (r *registry) addImage(t *testing.T, i image, entry string, layers ...descriptor) {
	var digests []string
	for _, layer := range layers {
		digests = append(digests, layer.Digest)
	}
	config := r.addBlob("config.v1+json", marshal(t, object{
		"os": "linux", "architecture": "amd64",
		"rootfs": object{"type": "layers", "diff_ids": digests},
		"config": object{"Entrypoint": []string{entry}, "Env": []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin"}},
	}))

	i.parts = append([]descriptor{config}, layers...)
	i.manifest = r.addBlob("manifest.v1+json", marshal(t, object{
		"schemaVersion": 2, "mediaType": manifestType, "config": config, "layers": layers,
	}))
	r.images = append(r.images, i)
}

// writeLayout writes the images that a minor version's disk is to have to a new folder, in the OCI's layout.
func (r *registry) writeLayout(t *testing.T, dir, minor string) {
	must(t, os.MkdirAll(dir+"/blobs/sha256", 0o700))
	var manifests []descriptor
	for _, i := range r.images {
		if !slices.Contains(i.preloadFor, minor) {
			continue
		}
		for _, blob := range append(i.parts, i.manifest) {
			must(t, os.WriteFile(dir+"/blobs/"+strings.Replace(blob.Digest, ":", "/", 1), r.blobs[blob.Digest], 0o600))
		}
		i.manifest.Annotations = map[string]string{"io.containerd.image.name": "preloaded.test/" + i.path + ":layers"}
		manifests = append(manifests, i.manifest)
	}

	must(t, os.WriteFile(dir+"/index.json", marshal(t, object{"schemaVersion": 2, "manifests": manifests}), 0o600))
	must(t, os.WriteFile(dir+"/oci-layout", marshal(t, object{"imageLayoutVersion": "1.0.0"}), 0o600))
}

func marshal(t *testing.T, value any) []byte {
	text, err := json.Marshal(value)
	must(t, err)
	return text
}
