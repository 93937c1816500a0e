package state

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"cleat/internal/cluster/spec"
)

// This file defines the stored format of state.json. A new optional field needs a new version only if a cleat that
// does not know it would do harm by dropping it. Sealed files have the version between these two.
const (
	// formatVersion is that of every plain file but a state.json of securedVersion.
	formatVersion = 1
	// securedVersion has the same fields. It keeps a cleat away that would make servers which cannot read the Secrets.
	securedVersion = 3
)

// Record is what cleat knows about a cluster that it could not learn from the cloud.
type Record struct {
	Version int `json:"version"`
	// Name keeps a copy of the state under another name from acting on this cluster.
	Name string `json:"name"`
	// ID is random, and is part of the name or the metadata of everything that the cluster creates.
	ID string `json:"id"`
	// ProjectID and Region are set before the first write to the cloud.
	ProjectID string `json:"projectID,omitempty"`
	Region    string `json:"region,omitempty"`
	Layout    Layout `json:"layout,omitzero"`
	// Resources has keys like "network" and "server/dev-nodes-1".
	Resources map[string]Resource `json:"resources,omitempty"`
	// Machines are in the order in which they were planned.
	Machines []Machine `json:"machines,omitempty"`
	// Serials holds the last number given to a server of each group. None is used twice.
	Serials map[string]int `json:"serials,omitempty"`
	// Initialised is set once the Kubernetes API has answered. From then on no server runs kubeadm init.
	Initialised bool `json:"initialised,omitempty"`
	// MarksKeptAddresses is set if the cluster was created by a cleat whose controller records "keep" on the address.
	// A stored record without it is of a cluster whose addresses may be wanted although they have no such mark.
	MarksKeptAddresses bool `json:"marksKeptAddresses,omitempty"`
	// SecretsEncrypted is set once etcd is known to hold no Secret as plain text.
	SecretsEncrypted bool `json:"secretsEncrypted,omitempty"`
	// Restore is set from the start of a restore until the restored server is Ready.
	Restore Restore `json:"restore,omitzero"`
	// Restored names the backup from the end of that restore until an update has succeeded.
	Restored string `json:"restored,omitempty"`
	// Deleting is set once a delete has begun.
	Deleting bool `json:"deleting,omitempty"`
	// Deletion is what that delete has learnt.
	Deletion Deletion `json:"deletion,omitzero"`
	// Lost marks a record that stands in for a lost state.json, so that only the cloud can say what the cluster has.
	// Such a cluster can only be deleted.
	Lost bool `json:"lost,omitempty"`
}

// Restore is a rebuilding of the control plane from a backup.
type Restore struct {
	Backup string `json:"backup"`
	// KubernetesVersion is that of the new control plane.
	KubernetesVersion string `json:"kubernetesVersion"`
	// VolumeID and Zone are those of the volume that has the backup, if one does.
	VolumeID string `json:"volumeID,omitempty"`
	Zone     string `json:"zone,omitempty"`
	// Former has the stages that the control plane's machines had before, by their names. It is the way back.
	Former map[string]Stage `json:"former,omitempty"`
}

// IsUnderWay reports whether a restore has begun and not ended.
func (r Restore) IsUnderWay() bool { return r.Backup != "" }

// Backups says where the cluster writes its backups.
type Backups struct {
	// Store is never spec.AutoStore. It is empty while none is chosen.
	Store spec.Store `json:"store,omitempty"`
	// Since is when it was chosen.
	Since time.Time `json:"since,omitzero"`
	// VolumeID is set once the volume of a spec.VolumeStore exists. Zone is set if it can be attached only there.
	VolumeID     string `json:"volumeID,omitempty"`
	VolumeSizeGB int    `json:"volumeSizeGB,omitempty"`
	Zone         string `json:"zone,omitempty"`
}

// Layout is what was asked for and chosen when the cluster was built.
type Layout struct {
	Network spec.Network `json:"network"`
	API     spec.API     `json:"api"`
	// Exposure is never Auto.
	Exposure spec.Exposure `json:"exposure"`
	// FixedAddress is set if the API has neither a load balancer nor a floating IP. VIP is then the address of the
	// one control plane server.
	FixedAddress bool `json:"fixedAddress,omitempty"`
	// LoadBalancers is the catalog type of the service that has the load balancer.
	LoadBalancers string `json:"balancers,omitempty"`
	// Provider is that load balancer's, once it exists.
	Provider string `json:"provider,omitempty"`
	// Octavia and Cinder say what the cloud had at the last update.
	Octavia bool `json:"octavia,omitempty"`
	Cinder  bool `json:"cinder,omitempty"`
	// Unmonitored is set if that provider has no health monitors.
	Unmonitored bool `json:"unmonitored,omitempty"`
	// TimeoutsRefused is set if that provider does not let a listener's time-outs be chosen.
	TimeoutsRefused bool `json:"timeoutsRefused,omitempty"`
	// These four are IDs, whether the cluster created the resource or only uses it.
	ExternalID string `json:"externalID,omitempty"`
	NetworkID  string `json:"networkID,omitempty"`
	SubnetID   string `json:"subnetID,omitempty"`
	RouterID   string `json:"routerID,omitempty"`
	// FrontPortID is the port to which the floating IP is attached.
	FrontPortID string `json:"frontPortID,omitempty"`
	// Subnet is the range of SubnetID.
	Subnet netip.Prefix `json:"subnet,omitzero"`
	// VIP and PublicAddress are where the API answers.
	VIP           netip.Addr `json:"vip,omitzero"`
	PublicAddress netip.Addr `json:"publicAddress,omitzero"`
	// Egress holds the addresses of the router's gateway, from which servers reach PublicAddress.
	Egress []netip.Addr `json:"egress,omitempty"`
	// Readdressed is set if PublicAddress is no longer the one in the API servers' certificates.
	Readdressed bool    `json:"readdressed,omitempty"`
	Backups     Backups `json:"backups,omitzero"`
}

// HasFloatingIP reports whether the API has, or is to get, a floating IP.
func (l Layout) HasFloatingIP() bool { return l.Exposure != spec.Internal && !l.FixedAddress }

// Resource is one that the cluster has created, or may have.
type Resource struct {
	ID string `json:"id,omitempty"`
	// Unanswered counts the creates whose outcome is unknown. Only while there is one does a name prove ownership.
	Unanswered int `json:"unanswered,omitempty"`
	// Sent is when the last of those was sent, if the cloud may still be at work on it.
	Sent time.Time `json:"sent,omitzero"`
	// Rules are those that cleat has put in a security group. It removes no others.
	Rules []string `json:"rules,omitempty"`
	// Before holds the project's floating IPs at the time of a create that could not be marked.
	Before []string `json:"before,omitempty"`
}

// Stage is how far a machine has come.
type Stage string

// The stages, in order.
const (
	Planned  Stage = "planned"
	Booted   Stage = "booted"   // its server has been ACTIVE
	Invited  Stage = "invited"  // it has a join token, so it may be in the cluster
	Joined   Stage = "joined"   // it has a Node, and no secret is left for it
	Serving  Stage = "serving"  // its Node has been Ready
	Leaving  Stage = "leaving"  // it is drained, and there is no way back
	Released Stage = "released" // Kubernetes and etcd have forgotten it
)

// Reached reports whether s is other or comes after it.
func (s Stage) Reached(other Stage) bool {
	order := []Stage{Planned, Booted, Invited, Joined, Serving, Leaving, Released}
	return slices.Index(order, s) >= slices.Index(order, other)
}

// Machine is one server with its port and its Node, which all have its name.
type Machine struct {
	Name   string    `json:"name"`
	Group  string    `json:"group"`
	Role   spec.Role `json:"role"`
	Zone   string    `json:"zone,omitempty"`
	Inputs Inputs    `json:"inputs"`
	Stage  Stage     `json:"stage"`
	// Address is its port's, kept so that its etcd member can be told after the port is gone.
	Address netip.Addr `json:"address,omitzero"`
	// First marks the machine that runs kubeadm init.
	First bool `json:"first,omitempty"`
	// Replaces names the machine that leaves once this one serves.
	Replaces string `json:"replaces,omitempty"`
	// Forced marks a machine that a forced rolling update has yet to replace.
	Forced bool `json:"forced,omitempty"`
	// Cordoned is set while cleat may have cordoned its Node.
	Cordoned bool `json:"cordoned,omitempty"`
}

// IsControlPlane reports whether the machine runs an API server and a member of etcd.
func (m Machine) IsControlPlane() bool { return m.Role == spec.ControlPlane }

// SecureBaseline is the Baseline from which a kubelet reserves resources and asks the cluster's CA for its serving
// certificate, and a control plane server renews its certificates and can read encrypted Secrets.
const SecureBaseline = 1

// Inputs are what a server was made from and cannot change without a replacement.
type Inputs struct {
	KubernetesVersion string          `json:"kubernetesVersion"`
	Image             string          `json:"image"`
	ImageID           string          `json:"imageID"`
	Flavor            string          `json:"flavor"`
	FlavorID          string          `json:"flavorID"`
	RootVolume        spec.RootVolume `json:"rootVolume,omitzero"`
	// EtcdVersion is set on a control plane server that was not left with kubeadm's choice.
	EtcdVersion string `json:"etcdVersion,omitempty"`
	// Baseline numbers the defaults with which cleat made the server.
	Baseline int `json:"baseline,omitempty"`
	// These two are set on a control plane server that does so.
	EncryptsSecrets  bool `json:"encryptsSecrets,omitempty"`
	VerifiesKubelets bool `json:"verifiesKubelets,omitempty"`
	// Settings holds a hash of each other part of the spec that reaches the server, by its field's name.
	Settings map[string]string `json:"settings,omitempty"`
	// Unknown marks a server that was found in the cloud and recorded again. Its other fields may be empty.
	Unknown bool `json:"unknown,omitempty"`
}

// raiseVersion moves a record to securedVersion once it has backups or a server with the secure defaults.
func (r *Record) raiseVersion() {
	hasBaseline := func(m Machine) bool { return m.Inputs.Baseline >= SecureBaseline }
	if r.Layout.Backups != (Backups{}) || slices.ContainsFunc(r.Machines, hasBaseline) {
		r.Version = securedVersion
	}
}

// Machine returns the machine of that name, or nil.
func (r *Record) Machine(name string) *Machine {
	if i := slices.IndexFunc(r.Machines, func(m Machine) bool { return m.Name == name }); i >= 0 {
		return &r.Machines[i]
	}
	return nil
}

// Edit changes one resource's entry. It drops an entry that is left with neither an ID nor a create in doubt.
func (r *Record) Edit(key string, change func(*Resource)) {
	entry := r.Resources[key]
	change(&entry)
	if entry.Unanswered == 0 {
		entry.Sent = time.Time{}
	}

	mayExist := entry.ID != "" || entry.Unanswered != 0 || entry.Before != nil
	if mayExist {
		r.Resources[key] = entry
	} else {
		delete(r.Resources, key)
	}
}

// Clone copies all that is ever changed in place.
func (r *Record) Clone() *Record {
	clone := *r
	clone.Machines = slices.Clone(r.Machines)
	clone.Resources, clone.Serials = map[string]Resource{}, map[string]int{}
	maps.Copy(clone.Resources, r.Resources)
	maps.Copy(clone.Serials, r.Serials)
	return &clone
}
