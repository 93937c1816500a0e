// Package machineset decides which machines a cluster is to have: which to create and in which zone, which to keep,
// which to remove, and which a rolling update would replace. It does no I/O. Package infra reads the cloud for it,
// and turns its result into requests.
package machineset

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
)

// The statuses of a Nova server that the decisions depend on.
const (
	StatusActive      = "ACTIVE"
	StatusBuilding    = "BUILD"
	StatusError       = "ERROR"
	StatusSoftDeleted = "SOFT_DELETED"
)

// Resources are what the cloud has of one machine. The zero value is for a machine that has nothing there.
type Resources struct {
	HasServer bool
	// ServerStatus is Nova's status of that server.
	ServerStatus string
	// ServerZone is the availability zone of that server, once Nova has placed it.
	ServerZone string
	HasPort    bool
	// Address is the fixed IP of that port, if Neutron shows one.
	Address netip.Addr
}

// Input is all that the decisions are made from.
type Input struct {
	Spec *spec.Cluster

	// Machines, Serials and Initialised are those of the cluster's record.
	Machines    []state.Machine
	Serials     map[string]int
	Initialised bool

	// Resources holds what the cloud has of each machine, by the machine's name.
	Resources map[string]Resources
	// ImageIDs and FlavorIDs hold, by the name of a group, the IDs of the image and the flavor that the group names.
	// A name that the cloud does not know has no ID.
	ImageIDs  map[string]string
	FlavorIDs map[string]string
	// Seed is the cluster's secret seed, with which the hashes of settings are salted.
	Seed string

	// Replace names the machines that a rolling update wants replacements for.
	Replace []string
	// Restore, while it is under way, limits the plan to the one server that is to receive the backup.
	Restore state.Restore
	// FixedAddress is set if the API has neither a load balancer nor a floating IP. The Nodes then call it at
	// APIAddress, which is the address of the one control plane server.
	FixedAddress bool
	APIAddress   netip.Addr
}

// Result is what was decided. It may be acted on only if it has no problems.
type Result struct {
	// Machines and Serials take the place of the record's. A machine that is to be created is at the stage Planned.
	// One whose server can be deleted at once is at the stage Released.
	Machines []state.Machine
	Serials  map[string]int
	// Retire names the machines that may be in the cluster, and so must be drained before they are removed, in order.
	Retire []string
	// Outdated lists the machines that stay until a rolling update replaces them.
	Outdated []Outdated

	Warnings []string
	Problems []error
}

// Plan decides which machines the cluster is to have. It does not change its input.
func Plan(in Input) Result {
	p := &planner{in: in, out: Result{Machines: slices.Clone(in.Machines), Serials: map[string]int{}}}
	maps.Copy(p.out.Serials, in.Serials)
	p.plan()
	return p.out
}

// Staying returns the machines of a group that are not being removed.
func (r Result) Staying(group string) []state.Machine {
	var staying []state.Machine
	for _, m := range r.Machines {
		leaving := m.Stage.Reached(state.Leaving) || slices.Contains(r.Retire, m.Name)
		if m.Group == group && !leaving {
			staying = append(staying, m)
		}
	}
	return staying
}

// NeedsServer reports whether a server is to be created for a machine: it has none yet, or its first one failed to
// boot.
func NeedsServer(m state.Machine, has Resources) bool {
	lacksWorkingServer := !has.HasServer || has.ServerStatus == StatusError
	return m.Stage == state.Planned && lacksWorkingServer
}

// APIMachine returns the machine that has the API's address in a cluster without a load balancer.
func APIMachine(machines []state.Machine) (state.Machine, bool) {
	return find(machines, func(m state.Machine) bool {
		return m.Role == spec.ControlPlane && !m.Stage.Reached(state.Leaving)
	})
}

// formatName returns a name like "dev-nodes-3". shortName is the first label of the cluster's name.
func formatName(shortName, group string, serial int) string {
	return fmt.Sprintf("%s-%s-%d", shortName, group, serial)
}

// ParseName splits the name of a machine, like "dev-nodes-3". shortName is the first label of the cluster's name.
func ParseName(shortName, name string) (group string, serial int, ok bool) {
	rest, hasPrefix := strings.CutPrefix(name, shortName+"-")
	hyphen := strings.LastIndex(rest, "-")
	if !hasPrefix || hyphen < 1 {
		return "", 0, false
	}

	serial, err := strconv.Atoi(rest[hyphen+1:])
	if err != nil || serial < 1 {
		return "", 0, false
	}
	return rest[:hyphen], serial, true
}

func find(machines []state.Machine, match func(state.Machine) bool) (state.Machine, bool) {
	if i := slices.IndexFunc(machines, match); i >= 0 {
		return machines[i], true
	}
	return state.Machine{}, false
}
