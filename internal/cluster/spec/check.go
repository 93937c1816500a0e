package spec

import (
	"encoding/pem"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/version"

	"cleat/internal/fault"
)

const (
	maxName  = 100
	maxCount = 5000
	// maxServerPrefix leaves room for a serial number in a host name's 63 characters.
	maxServerPrefix = 56
	// oldestMinor is the first minor version of Kubernetes whose kubeadm reads the configuration v1beta4.
	oldestMinor = 31
)

// CheckName refuses what could not be part of a path, a host name and a tag.
func CheckName(name string) error {
	if len(name) > maxName || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fault.Errorf("the cluster's name is %q", name).
			WithFix("use up to %d lower-case letters, digits, '-' and '.', like dev.k8s.local", maxName)
	}
	return nil
}

var (
	fullVersion = regexp.MustCompile(`^1\.(0|[1-9]\d{0,2})\.(0|[1-9]\d{0,2})$`)
	imageName   = regexp.MustCompile(`^[A-Za-z0-9\[][\w.:/@\[\]-]*$`)
	// imageReference is [HOST[:PORT]/]PATH[:TAG][@DIGEST], whose path is in lower case.
	imageReference = regexp.MustCompile(`^([\w.:\[\]-]+/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]*)?(@\w+:[0-9a-f]+)?$`)
	fileMode       = regexp.MustCompile(`^0?[0-7]{3}$`)
	noProxyItem    = regexp.MustCompile(`^[\w.:/*-]+$`)
)

// problems checks a spec whose defaults are filled in.
func (c *Cluster) problems() (p Problems) {
	p.Add(CheckName(c.Name))
	if !fullVersion.MatchString(c.KubernetesVersion) || Minor(c.KubernetesVersion) < oldestMinor {
		p.Addf("kubernetesVersion is %q: give all three numbers of version 1.%d or later, like %s",
			c.KubernetesVersion, oldestMinor, DefaultKubernetesVersion)
	}
	if !imageReference.MatchString(c.CleatImage) {
		p.Addf("cleatImage (--cleat-image) is %q: name cleat's container image in a registry that the servers can reach",
			withoutLogin(c.CleatImage))
	}

	c.checkEtcdVersion(&p)
	c.Network.check(&p)
	c.checkAPI(&p)
	c.checkAccess(&p)
	c.API.checkExtraNames(&p)
	c.SSH.checkPublicKey(&p)
	c.Bootstrap.check(&p)
	c.checkGroups(&p)
	return p
}

func (c *Cluster) checkGroups(p *Problems) {
	var names []string
	controlPlanes, servers := 0, 0
	for _, g := range c.Groups {
		if slices.Contains(names, g.Name) {
			p.Addf("two groups are named %q: rename one", g.Name)
		}
		names = append(names, g.Name)
		if g.Role == ControlPlane {
			controlPlanes++
		}
		servers += g.Count
		g.check(p, c)
	}

	c.Network.checkRoomForNodes(p, servers)
	if servers > maxServers {
		p.Addf("the groups have %d servers in all: use at most %d", servers, maxServers)
	}
	if controlPlanes != 1 {
		p.Addf("%d groups have the role %s: exactly one must", controlPlanes, ControlPlane)
	}
}

// checkRoomForNodes reports a pod range without a /24 for each server, and one more for a rolling update.
func (n Network) checkRoomForNodes(p *Problems, servers int) {
	pods, _ := netip.ParsePrefix(n.PodCIDR)
	if !pods.Addr().Is4() || pods.Bits() > smallestPodRange {
		return // Network.check reports it
	}

	room := 1 << (24 - pods.Bits())
	if servers >= room {
		p.Addf("network.podCIDR %s has a /24 for each of %d Nodes, but %d servers and one successor need more: "+
			"use a larger range, or fewer servers", pods, room, servers)
	}
}

// withoutLogin hides the USER:PASSWORD@ of a URL that was written where none belongs.
func withoutLogin(value string) string {
	if at := strings.LastIndex(value, "@"); at >= 0 {
		return "…" + value[at:]
	}
	return value
}

// Minor returns the middle number of a Kubernetes version, or 0.
func Minor(kubernetesVersion string) int {
	parsed, err := version.ParseGeneric(kubernetesVersion)
	if err != nil {
		return 0
	}
	return int(parsed.Minor()) //nolint:gosec // three digits
}

// The prefix lengths that the ranges of a spec may have.
const (
	largestPodRange, smallestPodRange         = 8, 22
	largestServiceRange, smallestServiceRange = 12, 27
	smallestSubnet                            = 28
	singleAddress                             = 32
)

// checkRange parses an IPv4 range whose prefix may have up to longest bits.
func checkRange(p *Problems, field, text string, longest int) netip.Prefix {
	prefix, err := netip.ParsePrefix(text)
	switch {
	case err != nil || !prefix.Addr().Is4():
		p.Addf("%s has %q: write an IPv4 range, like 192.0.2.0/24", field, text)
	case prefix != prefix.Masked():
		p.Addf("%s has %q, which is not the start of its range: write %s, or %s/32 for one address",
			field, text, prefix.Masked(), prefix.Addr())
	case prefix.Bits() > longest:
		p.Addf("%s has %q, which is too small: use /%d or a larger range", field, text, longest)
	}
	return prefix
}

func (n Network) check(p *Problems) {
	pods := checkRange(p, "network.podCIDR", n.PodCIDR, smallestPodRange)
	services := checkRange(p, "network.serviceCIDR", n.ServiceCIDR, smallestServiceRange)
	podsTooLarge := pods.IsValid() && pods.Bits() < largestPodRange
	servicesTooLarge := services.IsValid() && services.Bits() < largestServiceRange
	if podsTooLarge || servicesTooLarge {
		p.Addf("Kubernetes takes at most a /8 as network.podCIDR and a /12 as network.serviceCIDR: use a smaller range")
	}
	if pods.Overlaps(services) {
		p.Addf("network.podCIDR %s overlaps network.serviceCIDR %s: change one", pods, services)
	}

	if n.Subnet == "" {
		subnet := checkRange(p, "network.cidr", n.CIDR, smallestSubnet)
		n.CheckOverlap(p, subnet)
	} else if n.CIDR != "" || len(n.DNSServers) > 0 {
		p.Addf("network.cidr and network.dnsServers describe a new subnet, but network.subnet names an existing one: " +
			"remove them")
	}

	for _, server := range n.DNSServers {
		if _, err := netip.ParseAddr(server); err != nil {
			p.Addf("network.dnsServers has %q: write an IP address", server)
		}
	}
}

// CheckOverlap reports a subnet whose addresses pods or Services would use too.
func (n Network) CheckOverlap(p *Problems, subnet netip.Prefix) {
	fields := []string{"podCIDR", "serviceCIDR"}
	for i, inner := range Prefixes([]string{n.PodCIDR, n.ServiceCIDR}) {
		if inner.Overlaps(subnet) {
			p.Addf("the subnet %s overlaps network.%s %s: change one", subnet, fields[i], inner)
		}
	}
}

func (c *Cluster) checkAPI(p *Problems) {
	api := c.API
	switch {
	case !slices.Contains([]Exposure{Auto, Public, Internal, None}, api.LoadBalancer):
		p.Addf("api.loadBalancer is %q: use auto, public, internal or none", api.LoadBalancer)
	case api.LoadBalancer == None && c.ControlPlane().Count > 1:
		p.Addf("%d control plane servers need a load balancer: set api.loadBalancer to public, or their count to 1",
			c.ControlPlane().Count)
	case api.LoadBalancer == Internal && api.FloatingIP+api.FloatingSubnet != "":
		p.Addf("an internal load balancer has no floating IP: remove api.floatingIP and api.floatingSubnet")
	}

	if api.FloatingIP != "" && !isIPAddress(api.FloatingIP) {
		p.Addf("api.floatingIP is %q: write the address itself", api.FloatingIP)
	}
}

func isIPAddress(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil
}

func (c *Cluster) checkAccess(p *Problems) {
	if len(c.API.Access) == 0 {
		p.Addf("api.access is empty, which would lock cleat out too: list your own range")
	}
	for _, text := range c.API.Access {
		checkRange(p, "api.access (--admin-access)", text, singleAddress)
	}

	// ssh.access is a copy of api.access by default, and one mistake must not be reported twice.
	for _, text := range c.SSH.Access {
		if !slices.Contains(c.API.Access, text) {
			checkRange(p, "ssh.access (--ssh-access)", text, singleAddress)
		}
	}
}

func (api API) checkExtraNames(p *Problems) {
	for _, name := range api.ExtraNames {
		isHostName := len(validation.IsDNS1123Subdomain(strings.TrimPrefix(name, "*."))) == 0
		if !isHostName && !isIPAddress(name) {
			p.Addf("api.extraNames has %q: write a lower-case host name or an IP address", name)
		}
	}
}

func (s SSH) checkPublicKey(p *Problems) {
	if s.PublicKey == "" {
		return
	}

	key := strings.TrimSpace(s.PublicKey)
	_, _, _, _, err := ssh.ParseAuthorizedKey([]byte(key))
	if err != nil || strings.Contains(key, "\n") {
		// The text is left out of the message, since it may be a private key.
		p.Addf("ssh.publicKey (--ssh-public-key) is not one OpenSSH public key: " +
			"use the line from a file like id_ed25519.pub")
	}
}

func (b Bootstrap) check(p *Problems) {
	checkURL(p, "bootstrap.packageRepository", strings.ReplaceAll(b.PackageRepository, "{minor}", "1.0"))
	checkURL(p, "bootstrap.proxy", b.Proxy)
	if b.ImageRegistry != "" && !isRegistry(b.ImageRegistry) {
		p.Addf("bootstrap.imageRegistry is %q: write HOST[:PORT][/PATH], without a scheme", withoutLogin(b.ImageRegistry))
	}
	for _, item := range b.NoProxy {
		if !noProxyItem.MatchString(item) {
			p.Addf("bootstrap.noProxy has %q: write one host, domain or range for each item", withoutLogin(item))
		}
	}

	if b.PackageKey != "" && !strings.Contains(b.PackageKey, "BEGIN PGP PUBLIC KEY BLOCK") {
		p.Addf(`bootstrap.packageKey is not an ASCII-armoured public key: paste what "gpg --export --armor" prints`)
	}
	if b.ExtraCA != "" && !isCertificateBundle(b.ExtraCA) {
		p.Addf("bootstrap.extraCA must hold PEM certificates and no key: paste the text, not a file's name")
	}
	b.checkFiles(p)
}

// checkURL checks an optional URL. It leaves the URL out of the message, since that may hold a password.
func checkURL(p *Problems, field, text string) {
	if text != "" && !isHTTPURL(text) {
		p.Addf("%s is not a URL: write it as http://HOST[:PORT] or https://HOST[/PATH]", field)
	}
}

func isHTTPURL(text string) bool {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Host == "" || strings.ContainsAny(text, " \t\r\n") {
		return false
	}
	return parsed.Scheme == "http" || parsed.Scheme == "https"
}

func isRegistry(text string) bool {
	return imageName.MatchString(text) && !strings.Contains(text, "//") && !strings.HasSuffix(text, "/")
}

func isCertificateBundle(text string) bool {
	block, _ := pem.Decode([]byte(text))
	return block != nil && block.Type == "CERTIFICATE" && !strings.Contains(text, "PRIVATE KEY")
}

func (b Bootstrap) checkFiles(p *Problems) {
	var paths []string
	for _, file := range b.Files {
		isCleanAndAbsolute := path.IsAbs(file.Path) && path.Clean(file.Path) == file.Path
		namesAFile := file.Path != "/" && !strings.ContainsRune(file.Path, 0)
		if !isCleanAndAbsolute || !namesAFile || slices.Contains(paths, file.Path) {
			p.Addf(`bootstrap.files has the path %q: each must be absolute, without "..", and given once`, file.Path)
		}
		paths = append(paths, file.Path)

		if file.Mode != "" && !fileMode.MatchString(file.Mode) {
			p.Addf("bootstrap.files: the mode of %q is %q: write it in octal, like 0644", file.Path, file.Mode)
		}
	}
}

// addProblem adds a problem that names the group.
func (g Group) addProblem(p *Problems, format string, args ...any) {
	p.Addf("group %q: %s", g.Name, fmt.Sprintf(format, args...))
}

func (g Group) check(p *Problems, c *Cluster) {
	serverPrefix := c.ShortName() + "-" + g.Name
	if len(validation.IsDNS1123Label(g.Name)) > 0 {
		g.addProblem(p, "a name may have lower-case letters, digits and '-'")
	} else if len(serverPrefix) > maxServerPrefix {
		g.addProblem(p, "its servers' names would start with %q, which is over %d characters: "+
			"shorten the group's name or the cluster's", serverPrefix, maxServerPrefix)
	}

	switch {
	case g.Role != ControlPlane && g.Role != Worker:
		g.addProblem(p, "role is %q: use %s or %s", g.Role, ControlPlane, Worker)
	case g.Role == ControlPlane && !slices.Contains([]int{1, 3, 5}, g.Count):
		g.addProblem(p, "count is %d: use 1, 3 or 5, since etcd needs a majority", g.Count)
	case g.Count < 0 || g.Count > maxCount:
		g.addProblem(p, "count is %d: use 0 to %d", g.Count, maxCount)
	}

	g.checkServers(p)
	g.checkLabels(p)
	g.checkTaints(p)
}

// checkServers checks what Nova makes the group's servers from.
func (g Group) checkServers(p *Problems) {
	if g.Flavor == "" {
		g.addProblem(p, "it has no flavor (--%s-size): name one", g.Role)
	}
	if g.Image == "" {
		p.Addf("image (--image) is not set: name an Ubuntu or Debian cloud image")
	}

	hasTypeWithoutSize := g.RootVolume.Type != "" && g.RootVolume.SizeGB == 0
	if g.RootVolume.SizeGB < 0 || hasTypeWithoutSize {
		g.addProblem(p, "rootVolume.sizeGB is %d: give the volume's size", g.RootVolume.SizeGB)
	}

	policies := []string{"soft-anti-affinity", "anti-affinity", "soft-affinity", "affinity", NoServerGroup}
	if g.Placement != "" && !slices.Contains(policies, g.Placement) {
		g.addProblem(p, "placement is %q: use one of %s", g.Placement, strings.Join(policies, ", "))
	}
}

func (g Group) checkLabels(p *Problems) {
	for _, key := range slices.Sorted(maps.Keys(g.Labels)) {
		if problems := pairProblems(key, g.Labels[key]); len(problems) > 0 {
			g.addProblem(p, "the label %q is not valid: %s", key+"="+g.Labels[key], problems[0])
		}
	}
}

func (g Group) checkTaints(p *Problems) {
	if g.Role == ControlPlane && len(g.Taints) > 0 {
		g.addProblem(p, "the control plane has its own taint, and another would keep cleat's controller off it: "+
			"remove taints")
	}

	effects := []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}
	for _, taint := range g.Taints {
		pair, effect, _ := strings.Cut(taint, ":")
		key, value, _ := strings.Cut(pair, "=")
		if len(pairProblems(key, value)) > 0 || !slices.Contains(effects, effect) {
			g.addProblem(p, "the taint %q is not valid: write KEY[=VALUE]:EFFECT, "+
				"with the effect NoSchedule, PreferNoSchedule or NoExecute", taint)
		}
	}
}

// pairProblems returns what Kubernetes objects to in the key and the value of a label or a taint.
func pairProblems(key, value string) []string {
	return slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(value))
}
