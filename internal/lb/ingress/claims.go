package ingress

import (
	"slices"
	"strings"

	"cleat/internal/clip"
	"cleat/internal/fault"
	"cleat/internal/lb/l7"
	"cleat/internal/lb/model"
)

const commonNameOID = "2.5.4.3"

// HostsAnnotation records on a shared IngressClass to which namespace each host belongs, as in
// "shop/shop.example,blog/*.blog.example". Without it, an edit of an old Ingress could take the host of a newer one.
const HostsAnnotation = "cleat.v1/hosts"

// claims says to which namespace each host of a shared load balancer belongs. The claims of two namespaces never
// overlap. An Ingress that is not served has its claims too, so that a mistake in it does not give its hosts away.
type claims struct {
	// granted is in the order in which the hosts were claimed.
	granted []claim
	owners  map[l7.Host]string
	// under holds, for a wildcard, the first claim of each namespace to a host that it covers.
	under map[l7.Host][]claim
	// certificates holds, by namespace, the readable ones that its Ingresses name.
	certificates map[string][]model.Certificate
}

type claim struct {
	host      l7.Host
	namespace string
}

func (c claim) String() string { return c.namespace + "/" + c.host.Name }

// maxRecordBytes is half of what Kubernetes allows for all annotations of an object.
const maxRecordBytes = 128 << 10

// record returns the value of HostsAnnotation. If that would be too long, it leaves out the latest claims.
func (c *claims) record() string {
	var texts []string
	size := 0
	for _, granted := range c.granted {
		size += len(granted.String()) + 1
		if size > maxRecordBytes {
			break
		}
		texts = append(texts, granted.String())
	}
	return strings.Join(texts, ",")
}

// claimHosts leaves each recorded host with its namespace for as long as that names it. The other hosts go to the
// sites in their order, oldest first. A site that comes too late for a host gets a warning.
func claimHosts(sites []*site, record string) *claims {
	c := &claims{
		owners: map[l7.Host]string{}, under: map[l7.Host][]claim{}, certificates: map[string][]model.Certificate{},
	}
	for _, recorded := range stillNamed(sites, record) {
		c.grant(recorded)
	}
	for _, s := range sites {
		for _, host := range s.claimedHosts() {
			c.claim(s, host)
		}
		for _, certificate := range s.certificates {
			if certificate.IsReadable() {
				c.certificates[s.ingress.Namespace] = append(c.certificates[s.ingress.Namespace], certificate)
			}
		}
	}
	return c
}

func (s *site) claimedHosts() []l7.Host { return slices.Concat(s.ruleHosts(), s.namedTLSHosts()) }

// stillNamed returns the recorded claims that some site of their namespace makes.
func stillNamed(sites []*site, record string) []claim {
	named := map[string]claim{}
	for _, s := range sites {
		for _, host := range s.claimedHosts() {
			made := claim{host: host, namespace: s.ingress.Namespace}
			named[made.String()] = made
		}
	}

	var kept []claim
	for text := range strings.SplitSeq(record, ",") {
		if made, isNamed := named[text]; isNamed {
			kept = append(kept, made)
		}
	}
	return kept
}

func (c *claims) claim(s *site, host l7.Host) {
	wanted := claim{host: host, namespace: s.ingress.Namespace}
	if c.owners[host] == wanted.namespace {
		return
	}
	for _, older := range c.overlapping(host) {
		if older.namespace != wanted.namespace {
			s.warnings.add(ReasonRuleIgnored,
				fault.Errorf("the host %s is not served, since an Ingress in the namespace %s has named %s first",
					host.Name, older.namespace, older.host.Name).WithFix("use another host, or another IngressClass"))
			return
		}
	}
	c.grant(wanted)
}

func (c *claims) grant(wanted claim) {
	if _, isTaken := c.owners[wanted.host]; isTaken {
		return
	}
	c.granted = append(c.granted, wanted)
	c.owners[wanted.host] = wanted.namespace

	wildcard := wildcardOver(wanted.host)
	if !slices.ContainsFunc(c.under[wildcard], func(older claim) bool { return older.namespace == wanted.namespace }) {
		c.under[wildcard] = append(c.under[wildcard], wanted)
	}
}

// overlapping returns the claims that cover a host, and then those that it covers, one for each namespace.
func (c *claims) overlapping(host l7.Host) []claim {
	var found []claim
	for _, covering := range []l7.Host{host, wildcardOver(host)} {
		if namespace, isClaimed := c.owners[covering]; isClaimed {
			found = append(found, claim{host: covering, namespace: namespace})
		}
	}
	return append(found, c.under[host]...)
}

// ownedBy returns those of the hosts that belong to a site's namespace.
func (c *claims) ownedBy(s *site, hosts []l7.Host) []l7.Host {
	return slices.DeleteFunc(slices.Clone(hosts), func(host l7.Host) bool { return c.owners[host] != s.ingress.Namespace })
}

// holdForeignCertificates keeps those out that could be presented for another namespace's host. HAProxy chooses a
// certificate by the names in it, whatever spec.tls says.
//
// What is already presented from the same Secret stays. Otherwise a newcomer could end a site's HTTPS by naming any
// host of its certificate, and so would the renewal of one of two copies.
func (c *claims) holdForeignCertificates(s *site) {
	for i, certificate := range s.certificates {
		if err := c.checkCertificate(s.ingress.Namespace, certificate); err != nil {
			s.warnings.add(ReasonCertificateInvalid, err)
			s.certificates[i] = model.Certificate{Source: certificate.Source}
		}
	}
}

func (c *claims) checkCertificate(namespace string, certificate model.Certificate) error {
	isCopy := func(other model.Certificate) bool { return other.Fingerprint() == certificate.Fingerprint() }
	for _, name := range namesIn(certificate) {
		owner, isClaimed := c.ownerOfName(name)
		if !isClaimed || owner == namespace || slices.ContainsFunc(c.certificates[owner], isCopy) {
			continue
		}
		return fault.Errorf("the %s is not taken up or renewed, since it is also for %q of the namespace %s",
			certificate.Source, clip.Quote(name), owner).WithFix("use a certificate for this namespace's hosts alone")
	}
	return nil
}

// ownerOfName returns the namespace that may have certificates for a name. A wildcard gives way to a certificate for
// the exact name, so it takes nothing from the hosts under it unless they rely on the same wildcard.
func (c *claims) ownerOfName(name string) (namespace string, isClaimed bool) {
	host := hostNamed(name)
	hasName := func(certificate model.Certificate) bool { return slices.Contains(namesIn(certificate), name) }
	for _, claim := range c.overlapping(host) {
		reliesOnName := host.Covers(claim.host) && slices.ContainsFunc(c.certificates[claim.namespace], hasName)
		if claim.host.Covers(host) || reliesOnName {
			return claim.namespace, true
		}
	}
	return "", false
}

// namesIn returns the names for which HAProxy presents a certificate.
func namesIn(certificate model.Certificate) []string {
	if !certificate.IsReadable() {
		return nil
	}
	leaf := certificate.Chain[0]
	candidates := slices.Clone(leaf.DNSNames)
	// A subject may have several common names, of which leaf.Subject.CommonName is only the last.
	for _, attribute := range leaf.Subject.Names {
		if text, isText := attribute.Value.(string); isText && attribute.Type.String() == commonNameOID {
			candidates = append(candidates, text)
		}
	}

	var names []string
	for _, name := range candidates {
		if name != "" {
			names = append(names, strings.ToLower(name))
		}
	}
	return names
}
