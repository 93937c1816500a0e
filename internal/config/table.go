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
		{
			name: "auth-url", field: (*webURL)(&g.AuthURL),
			help: "The URL of Keystone, the identity service. It is required.",
		},
		{name: "username", field: &g.Username, help: "The user's name. The user's domain must be given too."},
		{name: "user-id", field: &g.UserID, help: "The user's ID."},
		{name: "password", field: &g.Password, help: "The user's password."},
		{
			name: "token", field: &g.Token,
			help: "A Keystone token to log in with. A project or a domain must be given too.",
		},
		{name: "tenant-id", field: &g.TenantID, help: "The project's ID."},
		{
			name: "tenant-name", field: &g.TenantName,
			help: "The project's name. The project's domain must be given too.",
		},
		{
			name: "domain-id", field: &g.DomainID,
			help: "The ID of the domain for the user and the project, unless they have domain keys of their own.",
		},
		{name: "domain-name", field: &g.DomainName, help: "The same domain, by its name."},
		{name: "user-domain-id", field: &g.UserDomainID, help: "The ID of the user's domain."},
		{name: "user-domain-name", field: &g.UserDomainName, help: "The name of the user's domain."},
		{name: "tenant-domain-id", field: &g.TenantDomainID, help: "The ID of the project's domain."},
		{name: "tenant-domain-name", field: &g.TenantDomainName, help: "The name of the project's domain."},
		{name: "application-credential-id", field: &g.ApplicationCredentialID, help: "The application credential's ID."},
		{
			name: "application-credential-name", field: &g.ApplicationCredentialName,
			help: "The application credential's name, in place of its ID. Its user must be given too.",
		},
		{
			name: "application-credential-secret", field: &g.ApplicationCredentialSecret,
			help: "The application credential's secret.",
		},
		{name: "trust-id", field: &g.TrustID, help: "The ID of a Keystone trust to log in with."},
		{name: "trustee-id", field: &g.TrusteeID, help: "With a trust, this takes the place of `user-id`."},
		{
			name: "trustee-password", field: &g.TrusteePassword,
			help: "With a trust, this takes the place of `password`.",
		},
		{
			name: "region", field: &g.Region,
			help: "The region whose endpoints are used. It also becomes the Nodes' label " +
				"`topology.kubernetes.io/region`.",
		},
		{
			name: "os-endpoint-type", field: (*endpointType)(&g.EndpointType),
			help: "The interface whose endpoints are taken from Keystone's catalog.",
		},
		{
			name: "ca-file", field: (*filePath)(&g.CAFile),
			help: "The CAs to trust in place of the system's, as the path of a PEM bundle or as its text.",
		},
		{
			name: "cafilecontents", field: &g.CAFileContents,
			help: "The text of the CA bundle. It is used only if `ca-file` is empty.",
		},
		{
			name: "cert-file", field: (*filePath)(&g.CertFile),
			help: "A TLS client certificate, as a path or as PEM text. `key-file` must be given too.",
		},
		{
			name: "certfilecontents", field: &g.CertFileContents,
			help: "The text of the client certificate. It is used only if `cert-file` is empty.",
		},
		{
			name: "key-file", field: (*filePath)(&g.KeyFile),
			help: "The client certificate's private key, as a path or as PEM text.",
		},
		{
			name: "keyfilecontents", field: &g.KeyFileContents,
			help: "The text of the private key. It is used only if `key-file` is empty.",
		},
		{
			name: "tls-insecure", field: (*exactBool)(&g.TLSInsecure),
			help: "Do not verify the cloud's TLS certificates. Only the exact value `true` counts.",
		},
		{name: "use-clouds", field: &g.UseClouds, help: "Take further settings from a clouds.yaml."},
		{name: "clouds-file", field: (*filePath)(&g.CloudsFile), help: "The path of that clouds.yaml."},
		{name: "cloud", field: &g.Cloud, help: "The name of the entry to use in that clouds.yaml."},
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
		{
			name: "ipv6-support-disabled", field: &n.IPv6SupportDisabled,
			help: "Leave IPv6 addresses out of the Nodes' status.",
		},
		{
			name: "public-network-name", field: &n.PublicNetworkNames,
			help: "The name of a network on which a Node's fixed IPs count as `ExternalIP`.",
		},
		{
			name: "internal-network-name", field: &n.InternalNetworkNames,
			help: "If this is set, only addresses on the named networks count as a Node's `InternalIP`.",
		},
		{
			name: "address-sort-order", field: &n.AddressSortOrder,
			help: "A Node's addresses in these ranges are listed first, in the order of the ranges.",
		},
	}}
}

func (r *Route) section() section {
	return section{name: sectionRoute, keys: []key{
		{
			name: "router-id", field: &r.RouterID,
			help: "The Neutron router that gets a route to each Node's pods. Without it, cleat manages no routes.",
		},
	}}
}

func (c *LoadBalancerClass) section() section {
	return section{name: sectionClass, keys: []key{
		{name: "floating-network-id", field: &c.FloatingNetworkID, help: "The external network that floating IPs come from."},
		{
			name: "floating-subnet-id", field: &c.FloatingSubnetID,
			help: "The subnet of that network that floating IPs come from, by its ID.",
		},
		{
			name: "floating-subnet", field: &c.FloatingSubnet,
			help: "The same subnet, by a glob or a regular expression for its name.",
		},
		{name: "floating-subnet-tags", field: &c.FloatingSubnetTags, help: "The same subnet, by its Neutron tags."},
		{name: "network-id", field: &c.NetworkID, help: "The network of the load balancer's own address, its VIP."},
		{name: "subnet-id", field: &c.SubnetID, help: "The subnet of the load balancer's VIP."},
		{
			name: "member-subnet-id", field: &c.MemberSubnetID,
			help: "The subnet on which the load balancer reaches its members, the Nodes.",
		},
	}}
}

func (l *LoadBalancer) section() section {
	keys := []key{
		{
			name: "enabled", field: &l.Enabled,
			help: "Manage Services of type LoadBalancer. Turn it off on a cloud without Octavia.",
		},
		{
			name: "lb-version", field: (*lbVersion)(&l.Version),
			help: "The version of the load balancer API. No other value than `v2` is accepted.",
		},
		{
			name: "lb-provider", field: &l.Provider,
			help: "The Octavia provider, such as `amphora` or `ovn`. Octavia chooses if the value is empty, or if the " +
				"key is left out and the cloud has no `amphora`.",
		},
		{
			name: "lb-method", field: &l.Method,
			help: "The pools' balancing algorithm. The `ovn` provider supports only `SOURCE_IP_PORT`.",
		},
		{
			name: "internal-lb", field: &l.Internal,
			help: "Make every load balancer internal, so that no Service gets a floating IP.",
		},
		{
			name: "create-monitor", field: &l.CreateMonitor,
			help: "Give each pool a health monitor, which probes its members.",
		},
		{name: "monitor-delay", field: &l.MonitorDelay, help: "The time between two probes of a health monitor."},
		{
			name: "monitor-timeout", field: &l.MonitorTimeout,
			help: "How long a health monitor waits for the answer to a probe.",
		},
		{
			name: "monitor-max-retries", field: (*count)(&l.MonitorMaxRetries),
			help: "How many probes must succeed before a member counts as up.",
		},
		{
			name: "monitor-max-retries-down", field: (*count)(&l.MonitorMaxRetriesDown),
			help: "How many probes must fail before a member counts as down.",
		},
		{
			name: "manage-security-groups", field: &l.ManageSecurityGroups,
			help: "Give the Nodes a security group for each Service, which opens its node ports.",
		},
		{
			name: "node-selector", field: &l.NodeSelector,
			help: "The labels that a Node must have to become a member of the pools.",
		},
		{name: "cascade-delete", field: &l.CascadeDelete, help: "Delete a load balancer and its parts in one request."},
		{name: "flavor-id", field: &l.FlavorID, help: "The ID of the Octavia flavor for new load balancers."},
		{
			name: "availability-zone", field: &l.AvailabilityZone,
			help: "The Octavia availability zone for new load balancers.",
		},
		{
			name: "enable-ingress-hostname", field: &l.EnableIngressHostname,
			help: "For a Service that uses the PROXY protocol, publish a host name in place of the IP address.",
		},
		{
			name: "ingress-hostname-suffix", field: &l.IngressHostnameSuffix,
			help: "The domain that follows the address in that host name.",
		},
		{
			name: "default-tls-container-ref", field: &l.DefaultTLSContainerRef,
			help: "The URL of a certificate in Barbican. If it is set, every port of every Service terminates TLS.",
		},
		{
			name: "container-store", field: &l.ContainerStore,
			help: "Where TLS certificates are kept. cleat checks that a certificate exists only if this is " +
				"`barbican`.",
		},
		{name: "max-shared-lb", field: &l.MaxSharedLB, help: "How many Services may share a load balancer."},
		{
			name: "provider-requires-serial-api-calls", field: &l.SerialAPICalls,
			help: "Create listeners, pools and members one request at a time, for a provider that refuses batches.",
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
			help: "How many volumes the scheduler may put on a Node, at most 256. With 0, the driver estimates it " +
				"from the server's disk bus.",
		},
		{
			name: "rescan-on-resize", field: &b.RescanOnResize,
			help: "This has no effect: a disk that grows is always rescanned, and its size is checked.",
		},
		{
			name: "ignore-volume-az", field: &b.IgnoreVolumeAZ,
			help: "Set this if the cloud attaches volumes across zones. A PersistentVolume is then tied to the zones " +
				"that Kubernetes asked for, wherever Cinder puts the volume.",
		},
		{
			name: "ignore-volume-microversion", field: &b.IgnoreVolumeMicroversion,
			help: "Grow a volume only while it is detached. API microversions are negotiated whatever this says.",
		},
	}, retired: []string{"bs-version", "trust-device-path"}}
}

func (m *Metadata) section() section {
	return section{name: sectionMetadata, keys: []key{
		{
			name: "search-order", field: &m.SearchOrder,
			help: "Where a server looks for its ID and zone: `configDrive`, `metadataService`, or both with a comma " +
				"between.",
		},
		{
			name: "request-timeout", field: &m.RequestTimeout,
			help: "The time limit of each request to any OpenStack API, despite the section's name. 0 means the " +
				"default.",
		},
		{name: "service-url", field: (*webURL)(&m.ServiceURL), help: "The metadata service's base URL."},
		{name: "ca-file", field: (*filePath)(&m.CAFile), help: "A PEM bundle to trust for an https `service-url`."},
		{
			name: "service-timeout", field: &m.ServiceTimeout,
			help: "The time limit for the metadata service. 0 means the default.",
		},
		{
			name: "config-drive", field: (*filePath)(&m.ConfigDrive),
			help: "The path of the config drive: a device, an image or a folder. If it is empty, the disks are " +
				"searched for the label `config-2`.",
		},
	}}
}
