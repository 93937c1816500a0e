package sim

import (
	"cmp"
	"time"
)

// Options say what kind of cloud to be. The zero value is a cloud like the test lab, only faster.
type Options struct {
	// RandomSeed decides IDs and shuffling.
	RandomSeed uint64
	// Region is the region in the catalog; RegionOne by default.
	Region string
	// Catalog, if set, reshapes the catalog of each new token. It must not call the cloud.
	Catalog func(usual []CatalogEntry) []CatalogEntry
	// AdvertisedURL replaces the cloud's base URL in version documents and paging links, as
	// happens behind a badly configured proxy.
	AdvertisedURL string

	// TokenLife is an hour by default.
	TokenLife time.Duration
	// TokenCache is how long tokens keep working after their credential is deleted.
	TokenCache time.Duration

	// PageSize is the largest page of any list; 1000 by default.
	PageSize int
	// OctaviaUnlimitedPages is a negative pagination_max_limit: a list comes whole, with a next link that says
	// limit=None, and a request that has a limit fails.
	OctaviaUnlimitedPages bool
	// IgnoreFilters makes lists disregard their filters. Paging and project isolation still apply.
	IgnoreFilters bool
	// Shuffle varies the order of lists, and of the networks in a server's addresses.
	Shuffle bool
	// ReadLag makes a service's GETs and HEADs show the cloud as it was that long ago, while writes act on the
	// present. What a test adds with AddServer and the like lags too, so add that first and set the lag afterwards,
	// with Configure: no read shows a time before the cloud had any lag.
	ReadLag map[Service]time.Duration
	// SwiftIgnoresIfNoneMatch lets a conditional create overwrite an object, as Ceph's Swift API does.
	SwiftIgnoresIfNoneMatch bool

	// Extensions are the aliases that Neutron lists; nil means DefaultExtensions.
	Extensions []string
	// PortSecurityOff makes new networks have no port security unless they ask for it, as at OVH.
	PortSecurityOff bool
	// ShowExternalSubnets lets members read the subnets of external networks.
	ShowExternalSubnets bool
	// AllowFloatingIPAddress lets members choose the address of a new floating IP, which Neutron's
	// default policy leaves to administrators.
	AllowFloatingIPAddress bool
	// AllowGatewayAddress does the same for the external_fixed_ips of a router's gateway.
	AllowGatewayAddress bool
	// StatelessGroups makes a security group stateless unless its request says otherwise. The default groups too.
	StatelessGroups bool
	// ContrailPlugin gives Neutron the quirks of Contrail. See Contrail for the whole profile.
	ContrailPlugin bool

	// OctaviaVersion is the newest API version; "2.26" by default.
	OctaviaVersion string
	// DefaultProvider serves load balancers that name none: "amphora" (the default) or "ovn".
	DefaultProvider string
	// Providers are those that are enabled; nil means "amphora", its old name "octavia", and "ovn".
	Providers []string
	// SerialProvider makes the providers refuse populated creates and batch member updates.
	SerialProvider bool
	// ExternalCertificates makes Octavia accept TLS references that are not in Barbican.
	ExternalCertificates bool

	Quotas    Quotas
	Durations Durations
	Latency   Latency
	Nova      NovaOptions
	Cinder    CinderOptions

	// NoRequestLog turns off the request log, which otherwise grows without bound.
	NoRequestLog bool
}

// Quotas limit each project. Zero means no limit, unless a field says otherwise.
type Quotas struct {
	Ports, FloatingIPs, SecurityGroups, SecurityGroupRules int
	LoadBalancers, Listeners, Pools, Members, Monitors     int
	L7Policies, L7Rules, Secrets                           int
	Networks, Subnets, Routers                             int
	// RAM is in MiB. KeyPairs is per user, and ServerGroupMembers per group.
	Instances, Cores, RAM, ServerGroups, ServerGroupMembers, KeyPairs int
	// Routes is per router; 1000 by default, as in the test lab. OpenStack ships with 30.
	Routes int
	// AddressPairs is per port; 10 by default.
	AddressPairs int
}

// Durations say how long work stays pending.
type Durations struct {
	LoadBalancerCreate time.Duration // 300 ms by default
	LoadBalancerChange time.Duration // 50 ms by default
	LoadBalancerDelete time.Duration // 100 ms by default
	ServerBoot         time.Duration // 100 ms by default; servers from AddServer run at once
	ServerDelete       time.Duration // 100 ms by default
	// OneWorker makes each piece of Octavia's work wait for those before it, whatever their load balancer.
	OneWorker bool
}

// Latency is how long each request takes before the cloud acts and answers. Requests do not queue
// behind each other. One whose client gives up meanwhile still takes effect, at that moment.
type Latency struct {
	Read  time.Duration // GET and HEAD
	Write time.Duration // all others, logins included
	// PerItem passes for each item of a list, between the reading and the answer.
	PerItem time.Duration
}

// LabDurations are about what the real services take. Under testing/synctest they cost nothing.
func LabDurations() Durations {
	return Durations{
		LoadBalancerCreate: 12 * time.Second,
		LoadBalancerChange: 2 * time.Second,
		LoadBalancerDelete: 4 * time.Second,
		ServerBoot:         5 * time.Second,
		ServerDelete:       3 * time.Second,
	}
}

func (o Options) withDefaults() Options {
	o.Region = cmp.Or(o.Region, "RegionOne")
	o.TokenLife = cmp.Or(o.TokenLife, time.Hour)
	o.PageSize = cmp.Or(o.PageSize, 1000)
	o.OctaviaVersion = cmp.Or(o.OctaviaVersion, "2.26")
	o.DefaultProvider = cmp.Or(o.DefaultProvider, "amphora")
	o.Quotas.Routes = cmp.Or(o.Quotas.Routes, 1000)
	o.Quotas.AddressPairs = cmp.Or(o.Quotas.AddressPairs, 10)
	d := &o.Durations
	d.LoadBalancerCreate = cmp.Or(d.LoadBalancerCreate, 300*time.Millisecond)
	d.LoadBalancerChange = cmp.Or(d.LoadBalancerChange, 50*time.Millisecond)
	d.LoadBalancerDelete = cmp.Or(d.LoadBalancerDelete, 100*time.Millisecond)
	d.ServerBoot = cmp.Or(d.ServerBoot, 100*time.Millisecond)
	d.ServerDelete = cmp.Or(d.ServerDelete, 100*time.Millisecond)
	o.Nova.Microversion = cmp.Or(o.Nova.Microversion, 93)
	if o.ContrailPlugin { // writes that take no time never overlap
		o.Latency.Write = cmp.Or(o.Latency.Write, 20*time.Millisecond)
	}
	if o.Providers == nil {
		o.Providers = []string{"amphora", "octavia", providerOVN}
	}
	if o.Extensions == nil {
		o.Extensions = DefaultExtensions()
	}
	return o
}

// exceeds reports whether count is more than a quota allows.
func exceeds(count, quota int) bool { return quota > 0 && count > quota }
