package infra

// This file decides whose a resource is that has the name or the description which cleat gives to a key, but that the
// record does not hold under that key. Names have the cluster's random ID, but anyone can copy a name. What is judged
// to be the cluster's is used by it, and deleted with it.

// ownershipFacts is what is known of such a resource.
type ownershipFacts struct {
	// attachedElsewhere is set if it is connected to something that is not the cluster's.
	attachedElsewhere bool
	// attached is set if it is connected to the cluster's other resources, as cleat would have done.
	attached bool
	// mustBeAttached is set where a name never suffices: for servers, whose metadata a copy from a snapshot carries
	// too, and for floating IPs, which cannot be had back once they are released.
	mustBeAttached bool
	// notUnique is set if another resource has a claim to the key that is as good.
	notUnique bool
	// createUnanswered is set if a create of this key has an unknown outcome.
	createUnanswered bool
	// keyOccupied is set if the record holds another resource under this key.
	keyOccupied bool
	// recordIsOld is set if the record is known to be older than the cluster.
	recordIsOld bool
}

// ownership says whose such a resource is.
type ownership int

const (
	// foreignCopy is not the cluster's.
	foreignCopy ownership = iota
	// unproven may be the cluster's, but is neither used nor deleted.
	unproven
	// ambiguous is one of several, of which the cluster uses one. Only a person can tell which.
	ambiguous
	// createResult is the result of the create that was not answered.
	createResult
	// duplicate is a second result of a create that was repeated.
	duplicate
	// unrecorded was created by a run that the record does not know of.
	unrecorded
)

// decideOwnership is the decision table. The first row that applies decides.
func decideOwnership(f ownershipFacts) ownership {
	switch {
	case f.attachedElsewhere:
		return foreignCopy
	case f.createUnanswered && f.keyOccupied:
		return duplicate
	case f.createUnanswered:
		return createResult
	case f.keyOccupied:
		return foreignCopy
	case f.attached && f.notUnique:
		return ambiguous
	case f.attached:
		return unrecorded
	case f.mustBeAttached, f.notUnique, !f.recordIsOld:
		return unproven
	default:
		return unrecorded
	}
}
