//go:build e2e

package boot

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"cleat/internal/cluster/spec"
)

const (
	// mirrorHost has no address: guests reach it only through the proxy, and trust it only by the extra CA.
	mirrorHost = "mirror.test"
	// proxyPassword means something to a shell and to systemd.
	proxyPassword = "pa$s'%n word"
	manifestType  = "application/vnd.oci.image.manifest.v1+json"
)

// mirror is all that a closed network offers: a proxy, and behind it an apt repository and an image registry.
type mirror struct {
	bootstrap spec.Bootstrap
	version   string
	manifests map[string][]byte // by the image's path, whatever the tag
	blobs     map[string][]byte // by digest
}

func startMirror(t *testing.T) *mirror {
	t.Helper()
	m := &mirror{manifests: map[string][]byte{}, blobs: map[string][]byte{}}
	m.version = strings.Trim(run(t, setting(t, "KUBEBUILDER_ASSETS")+"/kubeadm", "version", "-o", "short"), "v\n")
	m.buildImages(t)

	chain, key, err := cert.GenerateSelfSignedCertKey(mirrorHost, nil, nil)
	must(t, err)
	pair, err := tls.X509KeyPair(chain, key)
	must(t, err)
	mux := http.NewServeMux()
	folder := "/v" + m.version[:strings.LastIndex(m.version, ".")] + "/"
	mux.Handle(folder, http.StripPrefix(folder, http.FileServer(http.Dir(setting(t, "BOOT_DIR")+"/repository"))))
	mux.HandleFunc("/v2/", m.serveRegistry)
	site := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// apt asks for paths with /./ in them, and garbles the redirect with which the mux would answer.
		r.URL.Path, r.URL.RawPath = path.Clean(r.URL.Path), ""
		mux.ServeHTTP(w, r)
	}))

	site.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	site.StartTLS()
	t.Cleanup(site.Close)

	_, authority := pem.Decode(chain)
	m.bootstrap = spec.Bootstrap{
		PackageRepository: "https://" + mirrorHost + "/v{minor}", ImageRegistry: mirrorHost, ExtraCA: string(authority),
		Proxy: startProxy(t, netip.MustParseAddrPort(site.Listener.Addr().String())),
	}
	return m
}

func startProxy(t *testing.T, site netip.AddrPort) string {
	address := netip.AddrPortFrom(gateway, 3128)
	login := "Basic " + base64.StdEncoding.EncodeToString([]byte("guest:"+proxyPassword))
	serve(t, address, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Host != mirrorHost+":443" || r.Header.Get("Proxy-Authorization") != login {
			t.Errorf("the proxy was asked for %s %s, with the login %q", r.Method, r.Host, r.Header.Get("Proxy-Authorization"))
			w.WriteHeader(http.StatusForbidden)
			return
		}
		if client, _, err := http.NewResponseController(w).Hijack(); err == nil {
			fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
			forward(t.Context(), client, []netip.AddrPort{site})
		}
	}))
	return (&url.URL{Scheme: "http", User: url.UserPassword("guest", proxyPassword), Host: address.String()}).String()
}

func serve(t *testing.T, address netip.AddrPort, handler http.Handler) string {
	server := &httptest.Server{Listener: listen(t, address), Config: &http.Server{Handler: handler}}
	server.Start()
	t.Cleanup(server.Close)
	return server.URL
}

func (m *mirror) serveRegistry(w http.ResponseWriter, r *http.Request) {
	folder, reference := path.Split(strings.TrimPrefix(r.URL.Path, "/v2/"))
	content := m.blobs[reference]
	if image, ok := strings.CutSuffix(folder, "/manifests/"); ok {
		content = m.manifests[image]
		w.Header().Set("Content-Type", manifestType)
		w.Header().Set("Docker-Content-Digest", digest(content))
	}
	if content == nil {
		http.NotFound(w, r)
		return
	}
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}

func (m *mirror) buildImages(t *testing.T) {
	built, kube := setting(t, "BOOT_DIR"), setting(t, "KUBEBUILDER_ASSETS")
	base, err := os.ReadFile(built + "/base.tar")
	must(t, err)
	// The first of each pair of files is the path in the image. The first file is the entry point.
	add := func(image string, files ...string) { m.addImage(image, "/"+files[0], base, layer(t, files)) }
	for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		add(name, "usr/local/bin/"+name, kube+"/"+name)
	}

	add("kube-proxy", "usr/local/bin/kube-proxy", "testdata/kube-proxy", "kube-proxy", kube+"/kube-proxy")
	add("etcd", "usr/local/bin/etcd", built+"/bin/etcd")
	add("coredns/coredns", "coredns", built+"/bin/coredns")
	add("flannel-io/flannel", "opt/bin/flanneld", built+"/bin/flanneld", "opt/bin/install-conf", built+"/bin/install-conf")
	add("cleat", "usr/bin/cleat", setting(t, "CLEAT_BINARY"))
	// The rest are stand-ins.
	add("flannel-io/flannel-cni-plugin", "flannel", "testdata/flannel-cni")
	add("pause", "idle", "testdata/idle")
	for _, name := range []string{
		"csi-node-driver-registrar", "livenessprobe", "csi-provisioner", "csi-attacher", "csi-resizer",
	} {
		add("sig-storage/"+name, "idle", "testdata/idle", "www/healthz", "testdata/idle")
	}
}

func layer(t *testing.T, files []string) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for i := 0; i < len(files); i += 2 {
		content, err := os.ReadFile(files[i+1])
		must(t, err)
		must(t, archive.WriteHeader(&tar.Header{Name: files[i], Mode: 0o755, Size: int64(len(content))}))
		_, err = archive.Write(content)
		must(t, err)
	}
	must(t, archive.Close())
	return out.Bytes()
}

func digest(content []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(content)) }

func (m *mirror) addImage(image, entry string, base, top []byte) {
	describe := func(kind string, content []byte) string {
		m.blobs[digest(content)] = content
		return fmt.Sprintf(`{"mediaType": "application/vnd.oci.image.%s", "digest": %q, "size": %d}`,
			kind, digest(content), len(content))
	}
	config := fmt.Appendf(nil, `{"os": "linux", "architecture": "amd64",
		"rootfs": {"type": "layers", "diff_ids": [%q, %q]},
		"config": {"Entrypoint": [%q], "Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin"]}}`, digest(base), digest(top), entry)
	m.manifests[image] = fmt.Appendf(nil, `{"schemaVersion": 2, "mediaType": %q, "config": %s, "layers": [%s, %s]}`,
		manifestType, describe("config.v1+json", config), describe("layer.v1.tar", base), describe("layer.v1.tar", top))
}
