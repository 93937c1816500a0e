// Package config reads cloud.conf, clouds.yaml and openrc files into one set of settings.
// It never executes a file, never opens a network connection, and never puts a secret in a message.
//
// A load starts in load.go. table.go declares every key, and field.go parses their values. Each kind of source has a
// reader of its own: conf.go for cloud.conf, clouds.go for clouds.yaml, openrc.go for openrc files, environment.go
// for the OS_* variables, and ingress.go for the file of octavia-ingress-controller. All of them yield the keys of
// [Global], which credential.go checks. confedit.go edits a cloud.conf.
package config

import (
	"net/netip"
	"time"
)

// Config is the settings in effect, with defaults filled in.
type Config struct {
	Global       Global
	Networking   Networking
	Route        Route
	LoadBalancer LoadBalancer
	Classes      map[string]LoadBalancerClass
	BlockStorage BlockStorage
	Metadata     Metadata
	// Ingress is nil unless the settings come from the file of octavia-ingress-controller.
	Ingress *Ingress

	// Warnings are faults that do not stop the settings from being used.
	Warnings []string
	// Files are the files that were read, in order.
	Files []string
	// Origins says where each setting that is not a default came from, by names like "[Global] region".
	Origins map[string]Origin
}

// Global says which cloud to use and how to log in. Two values are equal when they mean the same.
type Global struct {
	AuthURL  string
	Username string
	UserID   string
	Password Secret
	Token    Secret

	TenantID         string
	TenantName       string
	DomainID         string
	DomainName       string
	UserDomainID     string
	UserDomainName   string
	TenantDomainID   string
	TenantDomainName string

	ApplicationCredentialID     string
	ApplicationCredentialName   string
	ApplicationCredentialSecret Secret

	TrustID         string
	TrusteeID       string
	TrusteePassword Secret

	Region string
	// EndpointType is "public", "internal" or "admin".
	EndpointType string
	Overrides    EndpointOverrides

	CAFile         string
	CAFileContents string
	CertFile       string
	// CertFileContents is secret because certificate and key often come as one text.
	CertFileContents Secret
	KeyFile          string
	KeyFileContents  Secret
	TLSInsecure      bool

	UseClouds  bool
	CloudsFile string
	Cloud      string
}

// Networking decides which of a server's addresses its Node gets.
type Networking struct {
	IPv6SupportDisabled  bool
	PublicNetworkNames   []string
	InternalNetworkNames []string
	AddressSortOrder     []netip.Prefix
}

// Route names the router that carries pod routes.
type Route struct {
	RouterID string
}

// LoadBalancerClass says where a load balancer and its floating IP are placed.
type LoadBalancerClass struct {
	FloatingNetworkID  string
	FloatingSubnetID   string
	FloatingSubnet     string
	FloatingSubnetTags string
	NetworkID          string
	SubnetID           string
	MemberSubnetID     string
}

// LoadBalancer holds the defaults for Services of that type.
type LoadBalancer struct {
	LoadBalancerClass

	Enabled                bool
	Version                string
	Provider               string
	Method                 string
	Internal               bool
	CreateMonitor          bool
	MonitorDelay           time.Duration
	MonitorTimeout         time.Duration
	MonitorMaxRetries      int
	MonitorMaxRetriesDown  int
	ManageSecurityGroups   bool
	NodeSelector           string
	CascadeDelete          bool
	FlavorID               string
	AvailabilityZone       string
	EnableIngressHostname  bool
	IngressHostnameSuffix  string
	DefaultTLSContainerRef string
	ContainerStore         string
	MaxSharedLB            int
	SerialAPICalls         bool
}

// BlockStorage holds the settings for volumes.
type BlockStorage struct {
	NodeVolumeAttachLimit    int
	RescanOnResize           bool
	IgnoreVolumeAZ           bool
	IgnoreVolumeMicroversion bool
}

// Metadata holds the sources of a server's identity, and the time limit of every API request.
type Metadata struct {
	SearchOrder    string
	RequestTimeout time.Duration

	// ServiceURL is the metadata service's base URL, without "/openstack/...".
	ServiceURL     string
	CAFile         string
	ServiceTimeout time.Duration
	// ConfigDrive is the path of a device, an image or a folder. Empty means to search by label.
	ConfigDrive string
}
