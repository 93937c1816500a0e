package state

import "maps"

// Deletion is what a delete has learnt and could not learn again once the control plane is gone. It is part of the
// stored record. Its maps are replaced, never changed in place.
type Deletion struct {
	// APIAnswered is set once the Kubernetes API has said what to keep.
	APIAnswered bool `json:"apiAnswered,omitempty"`
	// ReadsCaughtUp is set once the servers have been gone for so long that reads must show all that their pods created.
	ReadsCaughtUp bool `json:"quiet,omitempty"`
	// Keep says, by ID, why a volume or a snapshot stays.
	Keep map[string]string `json:"keep,omitempty"`
	// Claims gives the claim of each PersistentVolume as NAMESPACE/NAME, by the ID of its volume.
	Claims map[string]string `json:"claims,omitempty"`
	// Pending gives the kind, by ID, of each resource of a Service or a claim that is yet to be deleted. A list
	// that leaves out one of these is not believed.
	Pending map[string]string `json:"pending,omitempty"`
}

// Learn notes an answer of the Kubernetes API. Nothing that an earlier answer kept is forgotten.
func (d *Deletion) Learn(keep, claims map[string]string) {
	d.APIAnswered, d.Keep, d.Claims = true, union(d.Keep, keep), union(d.Claims, claims)
}

func union(older, newer map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, older)
	maps.Copy(all, newer)
	return all
}
