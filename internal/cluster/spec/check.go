package spec

import (
	"encoding/pem"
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
		return fault.Errorf("the cluster's name is %q", name).WithSetting("name").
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
		p.Add(fault.Errorf("kubernetesVersion is %q", c.KubernetesVersion).WithSetting("kubernetesVersion").
			WithFix("give all three numbers of version 1.%d or later, like %s", oldestMinor, DefaultKubernetesVersion))
	}
	if !imageReference.MatchString(c.CleatImage) {
		p.Add(fault.Errorf("cleatImage (--cleat-image) is %q", withoutLogin(c.CleatImage)).WithSetting("cleatImage").
			WithFix("name cleat's container image in a registry that the servers can reach"))
	}

	c.checkEtcdVersion(&p)
	c.Network.check(&p)
	c.checkAPI(&p)
	c.checkAccess(&p)
	c.API.checkExtraNames(&p)
	c.SSH.checkPublicKey(&p)
	c.Bootstrap.check(&p)
	c.Backup.check(&p)
	c.checkNetworking(&p)
	c.checkControlPlane(&p)
	c.checkGroups(&p)
	return p
}

func (c *Cluster) checkGroups(p *Problems) {
	var names []string
	controlPlanes, servers, surge := 0, 0, 1
	for _, g := range c.Groups {
		if slices.Contains(names, g.Name) {
			p.Add(fault.Errorf("two groups are named %q", g.Name).WithSetting("groups").WithFix("rename one"))
		}
		names = append(names, g.Name)
		if g.Role == ControlPlane {
			controlPlanes++
		}
		servers += g.Count
		surge = max(surge, min(g.Surge(), g.Count))
		g.check(p, c)
	}

	c.Network.checkRoomForNodes(p, servers, surge)
	if servers > maxServers {
		p.Add(fault.Errorf("the groups have %d servers in all", servers).WithSetting("groups").
			WithFix("use at most %d", maxServers))
	}
	if controlPlanes != 1 {
		p.Add(fault.Errorf("%d groups have the role %s", controlPlanes, ControlPlane).WithSetting("groups").
			WithFix("give it to exactly one"))
	}
}

// checkRoomForNodes reports a pod range without a /24 for each server, and for each that a rolling update adds.
func (n Network) checkRoomForNodes(p *Problems, servers, surge int) {
	pods, _ := netip.ParsePrefix(n.PodCIDR)
	if !pods.Addr().Is4() || pods.Bits() > smallestPodRange {
		return // Network.check reports it
	}

	room := 1 << (24 - pods.Bits())
	if servers+surge > room {
		p.Add(fault.
			Errorf("network.podCIDR %s has a /24 for each of %d Nodes, but %d servers and %d more in a rolling update need more",
				pods, room, servers, surge).
			WithSetting("network.podCIDR").WithFix("use a larger range, or fewer servers"))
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
		p.Add(fault.Errorf("%s has %q", field, text).WithSetting(field).WithFix("write an IPv4 range, like 192.0.2.0/24"))
	case prefix != prefix.Masked():
		p.Add(fault.Errorf("%s has %q, which is not the start of its range", field, text).WithSetting(field).
			WithFix("write %s, or %s/32 for one address", prefix.Masked(), prefix.Addr()))
	case prefix.Bits() > longest:
		p.Add(fault.Errorf("%s has %q, which is too small", field, text).WithSetting(field).
			WithFix("use /%d or a larger range", longest))
	}
	return prefix
}

func (n Network) check(p *Problems) {
	pods := checkRange(p, "network.podCIDR", n.PodCIDR, smallestPodRange)
	services := checkRange(p, "network.serviceCIDR", n.ServiceCIDR, smallestServiceRange)
	podsTooLarge := pods.IsValid() && pods.Bits() < largestPodRange
	servicesTooLarge := services.IsValid() && services.Bits() < largestServiceRange
	if podsTooLarge || servicesTooLarge {
		p.Add(fault.Errorf("Kubernetes takes at most a /8 as network.podCIDR and a /12 as network.serviceCIDR").
			WithSetting("network").WithFix("use a smaller range"))
	}
	if pods.Overlaps(services) {
		p.Add(fault.Errorf("network.podCIDR %s overlaps network.serviceCIDR %s", pods, services).
			WithSetting("network.podCIDR").WithFix("change one"))
	}

	if n.Subnet == "" {
		subnet := checkRange(p, "network.cidr", n.CIDR, smallestSubnet)
		n.CheckOverlap(p, subnet)
	} else if n.CIDR != "" || len(n.DNSServers) > 0 {
		p.Add(fault.
			Errorf("network.cidr and network.dnsServers describe a new subnet, but network.subnet names an existing one").
			WithSetting("network.cidr").WithFix("remove them"))
	}

	for _, server := range n.DNSServers {
		if _, err := netip.ParseAddr(server); err != nil {
			p.Add(fault.Errorf("network.dnsServers has %q", server).WithSetting("network.dnsServers").
				WithFix("write an IP address"))
		}
	}
}

// CheckOverlap reports a subnet whose addresses pods or Services would use too.
func (n Network) CheckOverlap(p *Problems, subnet netip.Prefix) {
	fields := []string{"podCIDR", "serviceCIDR"}
	for i, inner := range Prefixes([]string{n.PodCIDR, n.ServiceCIDR}) {
		if inner.Overlaps(subnet) {
			p.Add(fault.Errorf("the subnet %s overlaps network.%s %s", subnet, fields[i], inner).
				WithSetting("network." + fields[i]).WithFix("change one"))
		}
	}
}

func (c *Cluster) checkAPI(p *Problems) {
	api := c.API
	switch {
	case !slices.Contains([]Exposure{Auto, Public, Internal, None}, api.LoadBalancer):
		p.Add(fault.Errorf("api.loadBalancer is %q", api.LoadBalancer).WithSetting("api.loadBalancer").
			WithFix("use auto, public, internal or none"))
	case api.LoadBalancer == None && c.ControlPlane().Count > 1:
		p.Add(fault.Errorf("%d control plane servers need a load balancer", c.ControlPlane().Count).
			WithSetting("api.loadBalancer").WithFix("set api.loadBalancer to public, or their count to 1"))
	case api.LoadBalancer == Internal && api.FloatingIP+api.FloatingSubnet != "":
		p.Add(fault.Errorf("an internal load balancer has no floating IP").WithSetting("api.loadBalancer").
			WithFix("remove api.floatingIP and api.floatingSubnet"))
	}

	if api.FloatingIP != "" && !isIPAddress(api.FloatingIP) {
		p.Add(fault.Errorf("api.floatingIP is %q", api.FloatingIP).WithSetting("api.floatingIP").
			WithFix("write the address itself"))
	}
}

func isIPAddress(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil
}

func (c *Cluster) checkAccess(p *Problems) {
	if len(c.API.Access) == 0 {
		p.Add(fault.Errorf("api.access is empty, which would lock cleat out too").WithSetting("api.access").
			WithFix("list your own range"))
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
			p.Add(fault.Errorf("api.extraNames has %q", name).WithSetting("api.extraNames").
				WithFix("write a lower-case host name or an IP address"))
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
		p.Add(fault.Errorf("ssh.publicKey (--ssh-public-key) is not one OpenSSH public key").WithSetting("ssh.publicKey").
			WithFix("use the line from a file like id_ed25519.pub"))
	}
}

func (b Bootstrap) check(p *Problems) {
	checkURL(p, "bootstrap.packageRepository", strings.ReplaceAll(b.PackageRepository, "{minor}", "1.0"))
	checkURL(p, "bootstrap.proxy", b.Proxy)
	if b.ImageRegistry != "" && !isRegistry(b.ImageRegistry) {
		p.Add(fault.Errorf("bootstrap.imageRegistry is %q", withoutLogin(b.ImageRegistry)).
			WithSetting("bootstrap.imageRegistry").WithFix("write HOST[:PORT][/PATH], without a scheme"))
	}
	for _, item := range b.NoProxy {
		if !noProxyItem.MatchString(item) {
			p.Add(fault.Errorf("bootstrap.noProxy has %q", withoutLogin(item)).WithSetting("bootstrap.noProxy").
				WithFix("write one host, domain or range for each item"))
		}
	}

	if b.PackageKey != "" && !strings.Contains(b.PackageKey, "BEGIN PGP PUBLIC KEY BLOCK") {
		p.Add(fault.Errorf("bootstrap.packageKey is not an ASCII-armoured public key").WithSetting("bootstrap.packageKey").
			WithFix(`paste what "gpg --export --armor" prints`))
	}
	if b.ExtraCA != "" && !isCertificateBundle(b.ExtraCA) {
		p.Add(fault.Errorf("bootstrap.extraCA must hold PEM certificates and no key").WithSetting("bootstrap.extraCA").
			WithFix("paste the text, not a file's name"))
	}
	checkFiles(p, "bootstrap.files", b.Files)
}

// checkURL checks an optional URL. It leaves the URL out of the message, since that may hold a password.
func checkURL(p *Problems, field, text string) {
	if text != "" && !isHTTPURL(text) {
		p.Add(fault.Errorf("%s is not a URL", field).WithSetting(field).
			WithFix("write it as http://HOST[:PORT] or https://HOST[/PATH]"))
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

func checkFiles(p *Problems, field string, files []File) {
	var paths []string
	for _, file := range files {
		if !isAbsolutePath(file.Path) || slices.Contains(paths, file.Path) {
			p.Add(fault.Errorf("%s has the path %q", field, file.Path).WithSetting(field).
				WithFix(`each must be absolute, without "..", and given once`))
		}
		paths = append(paths, file.Path)

		if file.Mode != "" && !fileMode.MatchString(file.Mode) {
			p.Add(fault.Errorf("%s: the mode of %q is %q", field, file.Path, file.Mode).WithSetting(field).
				WithFix("write it in octal, like 0644"))
		}
	}
}

// isAbsolutePath reports whether a text is the clean path of something below the root folder.
func isAbsolutePath(text string) bool {
	isClean := path.IsAbs(text) && path.Clean(text) == text
	return isClean && text != "/" && !strings.ContainsRune(text, 0)
}
