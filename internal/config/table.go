package config

import (
	"slices"
	"strings"
	"time"
)

const (
	sectionGlobal       = "Global"
	sectionNetworking   = "Networking"
	sectionRoute        = "Route"
	sectionLoadBalancer = "LoadBalancer"
	sectionClass        = "LoadBalancerClass"
	sectionBlockStorage = "BlockStorage"
	sectionMetadata     = "Metadata"
)

// section declares the keys of one part of cloud.conf. Parsing, comparing, showing and the
// reference page all work from these declarations.
type section struct {
	name string
	keys []key
	// retired keys were read by earlier cloud providers; installers still write them.
	retired []string
}

// key binds a name to a field of a Config. The field's type decides how text is read.
type key struct {
	name  string
	field any
	help  string
}

// Defaults returns the settings of an empty configuration.
func Defaults() *Config {
	return &Config{
		Global: Global{EndpointType: "public"},
		LoadBalancer: LoadBalancer{
			Enabled:               true,
			Provider:              "amphora",
			Method:                "ROUND_ROBIN",
			MonitorDelay:          5 * time.Second,
			MonitorTimeout:        3 * time.Second,
			MonitorMaxRetries:     1,
			MonitorMaxRetriesDown: 3,
			CascadeDelete:         true,
			IngressHostnameSuffix: "nip.io",
			ContainerStore:        "barbican",
			MaxSharedLB:           2,
		},
		Metadata: Metadata{
			SearchOrder:    "configDrive,metadataService",
			RequestTimeout: time.Minute,
			ServiceURL:     "http://169.254.169.254",
			ServiceTimeout: 10 * time.Second,
		},
	}
}

// sections declares every section that occurs once, bound to c.
func (c *Config) sections() []section {
	return []section{
		c.Global.section(), c.Networking.section(), c.Route.section(),
		c.LoadBalancer.section(), c.BlockStorage.section(), c.Metadata.section(),
	}
}

func (s section) find(name string) (key, bool) {
	i := slices.IndexFunc(s.keys, func(k key) bool { return k.name == name })
	if i < 0 {
		return key{}, false
	}
	return s.keys[i], true
}

func (s section) names() []string {
	names := make([]string, len(s.keys))
	for i, k := range s.keys {
		names[i] = k.name
	}
	return names
}

// sectionOf returns the name of the first section that has the key, or "" if none has.
func sectionOf(name string) string {
	for _, s := range new(Config).sections() {
		if _, ok := s.find(name); ok {
			return s.name
		}
	}
	return ""
}

// isSecretKey reports whether the named key of [Global] holds a secret.
func isSecretKey(name string) bool {
	k, _ := new(Global).section().find(name)
	return k.secret()
}

// isLoginKey reports whether the named key of [Global] gives the user, the secret, the project or a domain.
func isLoginKey(name string) bool {
	prefixes := []string{"user", "password", "token", "tenant-", "domain-", "application-credential-"}
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

func (g *Global) section() section {
	keys := []key{
		{name: "auth-url", field: (*webURL)(&g.AuthURL), help: "Keystone's URL. Required."},
		{name: "username", field: &g.Username, help: "The user's name. Needs the user's domain."},
		{name: "user-id", field: &g.UserID, help: "The user's ID."},
		{name: "password", field: &g.Password, help: "The user's password."},
		{name: "token", field: &g.Token, help: "A Keystone token to log in with. Needs a project or a domain."},
		{name: "tenant-id", field: &g.TenantID, help: "The project's ID."},
		{name: "tenant-name", field: &g.TenantName, help: "The project's name. Needs the project's domain."},
		{
			name: "domain-id", field: &g.DomainID,
			help: "ID of the domain of the user and of the project, where they name none.",
		},
		{
			name: "domain-name", field: &g.DomainName,
			help: "Name of the domain of the user and of the project, where they name none.",
		},
		{name: "user-domain-id", field: &g.UserDomainID, help: "ID of the user's domain."},
		{name: "user-domain-name", field: &g.UserDomainName, help: "Name of the user's domain."},
		{name: "tenant-domain-id", field: &g.TenantDomainID, help: "ID of the project's domain."},
		{name: "tenant-domain-name", field: &g.TenantDomainName, help: "Name of the project's domain."},
		{name: "application-credential-id", field: &g.ApplicationCredentialID, help: "The application credential's ID."},
		{
			name: "application-credential-name", field: &g.ApplicationCredentialName,
			help: "The application credential's name. Needs its user.",
		},
		{
			name: "application-credential-secret", field: &g.ApplicationCredentialSecret,
			help: "The application credential's secret.",
		},
		{name: "trust-id", field: &g.TrustID, help: "The Keystone trust to act under."},
		{name: "trustee-id", field: &g.TrusteeID, help: "With a trust, takes the place of `user-id`."},
		{name: "trustee-password", field: &g.TrusteePassword, help: "With a trust, takes the place of `password`."},
		{name: "region", field: &g.Region, help: "The region whose endpoints are used, and the nodes' region label."},
		{
			name: "os-endpoint-type", field: (*endpointType)(&g.EndpointType),
			help: "Which of the catalog's endpoints are used.",
		},
		{
			name: "ca-file", field: (*filePath)(&g.CAFile),
			help: "A PEM bundle to trust in place of the system's: its path, or its text.",
		},
		{name: "cafilecontents", field: &g.CAFileContents, help: "The PEM bundle itself, used when `ca-file` is empty."},
		{
			name: "cert-file", field: (*filePath)(&g.CertFile),
			help: "A TLS client certificate: its path, or its PEM text. Needs `key-file`.",
		},
		{
			name: "certfilecontents", field: &g.CertFileContents,
			help: "The certificate itself, used when `cert-file` is empty.",
		},
		{
			name: "key-file", field: (*filePath)(&g.KeyFile),
			help: "The client certificate's private key: its path, or its PEM text.",
		},
		{name: "keyfilecontents", field: &g.KeyFileContents, help: "The key itself, used when `key-file` is empty."},
		{
			name: "tls-insecure", field: (*exactBool)(&g.TLSInsecure),
			help: "Exactly `true` turns off the checking of server certificates.",
		},
		{name: "use-clouds", field: &g.UseClouds, help: "Read a clouds.yaml as well."},
		{name: "clouds-file", field: (*filePath)(&g.CloudsFile), help: "The path of that clouds.yaml."},
		{name: "cloud", field: &g.Cloud, help: "The entry to use in clouds.yaml."},
	}
	return section{
		name:    sectionGlobal,
		keys:    append(keys, g.Overrides.keys()...),
		retired: []string{"secret-name", "secret-namespace", "kubeconfig-path"},
	}
}

// globalAliases maps the names that other OpenStack tools use to the keys of [Global].
func globalAliases() map[string]string {
	return map[string]string{
		"project-id":          "tenant-id",
		"project-name":        "tenant-name",
		"project-domain-id":   "tenant-domain-id",
		"project-domain-name": "tenant-domain-name",
	}
}

// clientNames maps a name in clouds.yaml or an OS_* variable to its key of [Global], where the two differ.
func clientNames() map[string]string {
	names := globalAliases()
	names["region-name"] = "region"
	names["interface"] = "os-endpoint-type"
	names["endpoint-type"] = "os-endpoint-type"
	names["cacert"] = "ca-file"
	names["cert"] = "cert-file"
	names["key"] = "key-file"
	names["insecure"] = "tls-insecure"
	return names
}

func (n *Networking) section() section {
	return section{name: sectionNetworking, keys: []key{
		{name: "ipv6-support-disabled", field: &n.IPv6SupportDisabled, help: "Leave IPv6 addresses off Nodes."},
		{name: "public-network-name", field: &n.PublicNetworkNames, help: "A network whose addresses are ExternalIP."},
		{
			name: "internal-network-name", field: &n.InternalNetworkNames,
			help: "If given, only these networks give an InternalIP.",
		},
		{
			name: "address-sort-order", field: &n.AddressSortOrder,
			help: "Addresses in these ranges come first, in this order.",
		},
	}}
}

func (r *Route) section() section {
	return section{name: sectionRoute, keys: []key{
		{
			name: "router-id", field: &r.RouterID,
			help: "The router that carries pod routes. Without it, no routes are managed.",
		},
	}}
}

func (c *LoadBalancerClass) section() section {
	return section{name: sectionClass, keys: []key{
		{name: "floating-network-id", field: &c.FloatingNetworkID, help: "The external network that floating IPs come from."},
		{name: "floating-subnet-id", field: &c.FloatingSubnetID, help: "The external subnet, by ID."},
		{name: "floating-subnet", field: &c.FloatingSubnet, help: "The external subnet, by a pattern for its name."},
		{name: "floating-subnet-tags", field: &c.FloatingSubnetTags, help: "The external subnet, by its tags."},
		{name: "network-id", field: &c.NetworkID, help: "The network of the load balancer's own address."},
		{name: "subnet-id", field: &c.SubnetID, help: "The subnet of the load balancer's own address."},
		{name: "member-subnet-id", field: &c.MemberSubnetID, help: "The subnet on which members are reached."},
	}}
}

func (l *LoadBalancer) section() section {
	keys := []key{
		{name: "enabled", field: &l.Enabled, help: "Manage Services of type LoadBalancer."},
		{name: "lb-version", field: (*lbVersion)(&l.Version), help: "The load balancer API's version."},
		{
			name: "lb-provider", field: &l.Provider,
			help: "The Octavia provider. Empty leaves the choice to Octavia, as does the default on a cloud without " +
				"that provider.",
		},
		{name: "lb-method", field: &l.Method, help: "The pools' algorithm. The `ovn` provider needs `SOURCE_IP_PORT`."},
		{name: "internal-lb", field: &l.Internal, help: "Give no Service a floating IP."},
		{name: "create-monitor", field: &l.CreateMonitor, help: "Give pools a health monitor."},
		{name: "monitor-delay", field: &l.MonitorDelay, help: "The time between probes."},
		{name: "monitor-timeout", field: &l.MonitorTimeout, help: "The time limit of a probe."},
		{name: "monitor-max-retries", field: (*count)(&l.MonitorMaxRetries), help: "Good probes before a member is up."},
		{
			name: "monitor-max-retries-down", field: (*count)(&l.MonitorMaxRetriesDown),
			help: "Failed probes before a member is down.",
		},
		{
			name: "manage-security-groups", field: &l.ManageSecurityGroups,
			help: "Open each Service's node ports with a security group.",
		},
		{name: "node-selector", field: &l.NodeSelector, help: "Labels that a Node needs to become a member."},
		{name: "cascade-delete", field: &l.CascadeDelete, help: "Delete a load balancer and its parts in one request."},
		{name: "flavor-id", field: &l.FlavorID, help: "The Octavia flavor."},
		{name: "availability-zone", field: &l.AvailabilityZone, help: "The Octavia availability zone."},
		{
			name: "enable-ingress-hostname", field: &l.EnableIngressHostname,
			help: "With the PROXY protocol, report a host name in place of the address.",
		},
		{name: "ingress-hostname-suffix", field: &l.IngressHostnameSuffix, help: "The domain of that host name."},
		{
			name: "default-tls-container-ref", field: &l.DefaultTLSContainerRef,
			help: "A certificate with which every port of every Service terminates TLS.",
		},
		{
			name: "container-store", field: &l.ContainerStore,
			help: "Where certificates are kept. Only references into `barbican` are checked.",
		},
		{name: "max-shared-lb", field: &l.MaxSharedLB, help: "How many Services may share a load balancer."},
		{
			name: "provider-requires-serial-api-calls", field: &l.SerialAPICalls,
			help: "Create parts and change members one by one.",
		},
	}
	return section{
		name:    sectionLoadBalancer,
		keys:    append(l.LoadBalancerClass.section().keys, keys...),
		retired: []string{"use-octavia", "node-security-group"},
	}
}

func (b *BlockStorage) section() section {
	return section{name: sectionBlockStorage, keys: []key{
		{
			name: "node-volume-attach-limit", field: &b.NodeVolumeAttachLimit,
			help: "How many volumes a node may have, at most 256. 0 is an estimate from its disk bus.",
		},
		{
			name: "rescan-on-resize", field: &b.RescanOnResize,
			help: "No effect: a device is always rescanned, and its size checked.",
		},
		{
			name: "ignore-volume-az", field: &b.IgnoreVolumeAZ,
			help: "Report the zone that was asked for in place of the volume's, and let `availability` lie outside " +
				"the allowed topology.",
		},
		{
			name: "ignore-volume-microversion", field: &b.IgnoreVolumeMicroversion,
			help: "Do not expand attached volumes. Microversions are negotiated either way.",
		},
	}, retired: []string{"bs-version", "trust-device-path"}}
}

func (m *Metadata) section() section {
	return section{name: sectionMetadata, keys: []key{
		{
			name: "search-order", field: &m.SearchOrder,
			help: "Where a server looks for its identity: `configDrive`, `metadataService` or both.",
		},
		{
			name: "request-timeout", field: &m.RequestTimeout,
			help: "The time limit of each OpenStack API request. 0 means the default.",
		},
		{name: "service-url", field: (*webURL)(&m.ServiceURL), help: "The metadata service's base URL."},
		{name: "ca-file", field: (*filePath)(&m.CAFile), help: "A PEM bundle to trust for an https `service-url`."},
		{
			name: "service-timeout", field: &m.ServiceTimeout,
			help: "The time limit for the metadata service. 0 means the default.",
		},
		{
			name: "config-drive", field: (*filePath)(&m.ConfigDrive),
			help: "The config drive: a device, an image or a folder. Empty searches for the label `config-2`.",
		},
	}}
}
