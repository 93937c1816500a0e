package holdings

import (
	"cmp"
	"slices"

	"cleat/internal/orphan"
)

// Version is that of the JSON form of a Report. Fields and values may be added within a version.
const Version = 1

// Report is what a cluster has in the cloud. Its lists are never null, and their order is stable.
type Report struct {
	Version   int        `json:"version"`
	Cluster   Cluster    `json:"cluster"`
	Resources []Resource `json:"resources"`
	// Orphans are in the order in which they are deleted.
	Orphans []Orphan `json:"orphans"`
	Totals  []Total  `json:"totals"`
	// Gaps name the kinds that the lists above lack, and why.
	Gaps     []Gap    `json:"gaps"`
	Warnings []string `json:"warnings"`
}

// Cluster says what was looked at.
type Cluster struct {
	Name string   `json:"name"`
	IDs  []string `json:"ids"`
	// VolumeName is the name with which the volume driver marks volumes.
	VolumeName  string `json:"volumeName"`
	Provisioned bool   `json:"provisioned"`
	APIServer   string `json:"apiServer"`
	ProjectID   string `json:"projectID"`
	Region      string `json:"region,omitempty"`
}

// Resource is one that is in use.
type Resource struct {
	Kind orphan.Kind `json:"kind"`
	// ID is that of the router for a route, and that of the port for an allowed address pair.
	ID     string `json:"id"`
	Name   string `json:"name"`
	Detail string `json:"detail,omitempty"`
	// Serves names the Kubernetes objects, as in "Service shop/web".
	Serves []string `json:"serves"`

	takes amounts
}

// Orphan is a resource that bears the cluster's mark, and that serves none of its objects.
type Orphan struct {
	Kind orphan.Kind `json:"kind"`
	ID   string      `json:"id"`
	Name string      `json:"name"`
	// Why says why it is an orphan.
	Why string `json:"why"`
	// Proof is what shows that it is this cluster's: "name", "id" or "proved".
	Proof string        `json:"proof"`
	Prune orphan.Action `json:"prune"`
	// StaysBecause is set unless Prune is "delete".
	StaysBecause string `json:"staysBecause,omitempty"`
	// Outcome is set by Prune for each orphan that it was to delete. Problem explains any but Deleted.
	Outcome Outcome `json:"outcome,omitempty"`
	Problem string  `json:"problem,omitempty"`

	// takes and unit are those of its candidate.
	takes amounts
	unit  string
}

// Outcome is what became of an orphan that was to be deleted.
type Outcome string

// The outcomes.
const (
	Deleted Outcome = "deleted"
	// Skipped is for an orphan to which no delete was sent.
	Skipped Outcome = "skipped"
	// Failed is for one that may or may not be gone.
	Failed Outcome = "failed"
)

// Total sets what the cluster takes of one quota against the project. A number that is not known is null.
type Total struct {
	Quota    string `json:"quota"`
	InUse    *int64 `json:"inUse"`
	Orphaned *int64 `json:"orphaned"`
	Project  *int64 `json:"project"`
	// Limit is -1 if there is none.
	Limit *int64 `json:"limit"`
}

// Gap stands for some kinds of resources that were not listed.
type Gap struct {
	Kinds  []orphan.Kind `json:"kinds"`
	State  GapState      `json:"state"`
	Reason string        `json:"reason"`
}

// GapState says why they were not.
type GapState string

// The states of a Gap.
const (
	// Absent is for a service that the cloud does not offer.
	Absent GapState = "absent"
	// Off is for what the cluster is set up not to have.
	Off GapState = "off"
	// Unknown is for a read that failed.
	Unknown GapState = "unknown"
)

func (h *Holdings) newReport() *Report {
	id, options := h.identity, h.options
	return &Report{
		Version: Version,
		Cluster: Cluster{
			Name:        id.name,
			IDs:         id.ids,
			VolumeName:  id.volumeName,
			Provisioned: id.provisionedID() != "",
			ProjectID:   options.Cloud.ProjectID(),
			Region:      options.Config.Global.Region,
		},
		Resources: []Resource{},
		Orphans:   []Orphan{},
		Gaps:      []Gap{},
		Warnings:  append([]string{}, id.warnings...),
	}
}

// addResources keeps the resources in order, and each once: the address of a cluster's API may be on a Node's port.
func (r *Report) addResources(resources []Resource) {
	order := []orphan.Kind{
		kindNetwork, kindSubnet, kindRouter, kindServerGroup, orphan.Server, orphan.Port, orphan.Route, orphan.AddressPair,
		orphan.LoadBalancer, orphan.FloatingIP, orphan.SecurityGroup, orphan.Secret,
		orphan.Volume, orphan.Snapshot, orphan.Backup,
	}
	listed := map[string]bool{}
	key := func(resource Resource) string { return string(resource.Kind) + resource.ID + resource.Name }
	for _, resource := range r.Resources {
		listed[key(resource)] = true
	}
	for _, resource := range resources {
		if !listed[key(resource)] {
			r.Resources = append(r.Resources, resource)
		}
	}

	slices.SortFunc(r.Resources, func(a, b Resource) int {
		return cmp.Or(
			cmp.Compare(slices.Index(order, a.Kind), slices.Index(order, b.Kind)),
			slices.Compare(a.Serves, b.Serves), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
}

func newOrphan(d orphan.Decision, c candidate) Orphan {
	proofs := map[orphan.Proof]string{orphan.ByName: "name", orphan.ByID: "id", orphan.Proved: "proved"}
	return Orphan{
		Kind: d.Kind, ID: d.ID, Name: d.Name, Why: d.Why, Proof: proofs[d.Proof],
		Prune: d.Action, StaysBecause: d.Reason, takes: c.takes, unit: c.unit,
	}
}

// lacks reports whether a Gap has a kind.
func (r *Report) lacks(kind orphan.Kind) bool {
	return slices.ContainsFunc(r.Gaps, func(gap Gap) bool { return slices.Contains(gap.Kinds, kind) })
}

// IsComplete reports whether every read has worked.
func (r *Report) IsComplete() bool {
	return !slices.ContainsFunc(r.Gaps, func(gap Gap) bool { return gap.State == Unknown })
}
