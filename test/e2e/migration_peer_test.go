//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	// peerChartsVariable names a folder that holds the peer's two charts, with their dependencies.
	peerChartsVariable = "CLEAT_PEER_CHARTS"
	// peerDriverVariable names the peer's cinder-csi-plugin.
	peerDriverVariable = "CLEAT_PEER_CSI_BINARY"

	// Each of these names a chart's folder, its image and the program in it.
	peerController = "openstack-cloud-controller-manager"
	peerDriver     = "cinder-csi-plugin"

	cleatImage = "registry.example.com/cleat:v1"
	// peerClass is the StorageClass of the peer's chart whose volumes are deleted with their claims.
	peerClass = "csi-cinder-sc-delete"
)

// peerReleases gives the name of the release of each chart.
var peerReleases = map[string]string{peerController: "occm", peerDriver: "cinder"}

// secretLayout says where the driver gets its cloud.conf. The controller's release always makes a Secret.
type secretLayout int

const (
	secretEach secretLayout = iota
	sharedSecret
)

// The rest is left at the charts' defaults.
const (
	peerControllerValues = `
cluster: {name: %s}
controllerExtraArgs: "- --cluster-cidr=%s"
cloudConfig: %s
`
	peerDriverValues = `
clusterID: %s
secret: {enabled: true, %s}
`
)

func peerChart(t *testing.T, name string) string {
	t.Helper()
	return must(filepath.Abs(filepath.Join(cmp.Or(os.Getenv(peerChartsVariable), "testdata/peer-charts"), name)))(t)
}

// installPeer installs the peer's two releases, and gives the Node every image that a route can ask for.
// It returns the values of each chart.
func (w *wholeCluster) installPeer(secrets secretLayout) map[string]string {
	t := w.t
	t.Helper()
	const driveOnly = "[Metadata]\nsearch-order=configDrive\n"
	w.config = w.configText + "lb-provider=ovn\nlb-method=SOURCE_IP_PORT\n" + managedGroups + driveOnly + w.routeSection()
	secret := "create: false, name: cloud-config"
	if secrets == secretEach {
		secret = fmt.Sprintf("create: true, name: cinder-config, data: {cloud.conf: %q}", w.configText+driveOnly)
	}
	values := map[string]string{
		peerController: fmt.Sprintf(peerControllerValues, w.name, w.clusterCIDR(), sectionsAsJSON(t, w.config)),
		peerDriver:     fmt.Sprintf(peerDriverValues, w.name, secret),
	}

	manifests := w.helm("", "template", chart, "--set=image="+cleatImage)
	for name := range peerReleases {
		manifests += w.helm(values[name], "template", peerChart(t, name), "--values=-")
	}
	w.addImages(manifests)
	for name, release := range peerReleases {
		w.helm(values[name], "install", release, peerChart(t, name), "--values=-")
	}
	return values
}

// sectionsAsJSON turns a cloud.conf into the value cloudConfig of the controller's chart.
func sectionsAsJSON(t *testing.T, config string) []byte {
	t.Helper()
	sections := map[string]map[string]string{}
	var section string
	for _, line := range strings.Fields(config) {
		if key, value, isSetting := strings.Cut(line, "="); isSetting {
			sections[section][key] = value
			continue
		}
		name := strings.Trim(line, "[]")
		section = strings.ToLower(name[:1]) + name[1:]
		sections[section] = map[string]string{}
	}
	return must(json.Marshal(sections))(t)
}

// programOf returns the last part of an image's repository, such as csi-attacher.
func programOf(image string) string {
	name, _, _ := strings.Cut(path.Base(image), ":")
	return name
}

// addImages gives the Node an image under each name that the manifests use, since it can pull none.
func (w *wholeCluster) addImages(manifests string) {
	t := w.t
	t.Helper()
	var images []string
	for _, match := range regexp.MustCompile(`(?m)^[ -]*image: "?([^"\s]+)`).FindAllStringSubmatch(manifests, -1) {
		images = append(images, match[1])
	}
	slices.Sort(images)

	built := map[string]string{} // an image of each program
	for _, image := range slices.Compact(images) {
		program := programIn(t, image)
		if same, exists := built[program]; exists {
			w.kube("node-exec", w.node.name, "ctr", "--namespace=k8s.io", "images", "tag", same, image)
			continue
		}
		built[program] = image
		files := []string{program}
		if !isSidecar(image) {
			files = filesOfNodeImage(t, program)
		}
		w.kube(append([]string{"image", image}, files...)...)
	}
}

func isSidecar(image string) bool { return strings.Contains(image, "/sig-storage/") }

// programIn returns the file that runs in an image. cleat plays each of the peer's programs that is not given.
func programIn(t *testing.T, image string) string {
	t.Helper()
	cleat := labEnv(t, "CLEAT_BINARY")
	switch name := programOf(image); name {
	case programOf(cleatImage):
		return cleat
	case peerController:
		return cmp.Or(os.Getenv(peerVariable), cleat)
	case peerDriver:
		return cmp.Or(os.Getenv(peerDriverVariable), cleat)
	case "csi-provisioner", "csi-attacher":
		return filepath.Join(labEnv(t, "CLEAT_SIDECARS"), name)
	default:
		return labEnv(t, "CLEAT_STANDIN")
	}
}

// filesOfNodeImage returns a program under each name that cleat's image has for it, and the tools for ext4.
// The entry point is env, which runs its arguments just as an image without an entry point does.
func filesOfNodeImage(t *testing.T, program string) []string {
	t.Helper()
	tool := func(name string) string { return must(exec.LookPath(name))(t) }
	files := []string{tool("env"), tool("umount"), tool("isoinfo")}
	for _, name := range []string{"blkid", "blockdev", "fsck", "fsck.ext4", "e2fsck", "mkfs.ext4", "dumpe2fs"} {
		files = append(files, "/sbin/"+name)
	}

	links := map[string]string{peerController: program, peerDriver: program, "mount": tool("mount")}
	if program == labEnv(t, "CLEAT_BINARY") {
		links["cleat"] = program
	} else {
		links["mount"], links["util-linux-mount"] = "testdata/mount-without-iso9660", tool("mount")
	}
	folder := t.TempDir()
	for name, target := range links {
		link := filepath.Join(folder, name)
		if err := os.Symlink(must(filepath.Abs(target))(t), link); err != nil {
			t.Fatal(err)
		}
		files = append(files, link)
	}
	return files
}
