package volume

import (
	"context"
	"slices"
	"sync"
)

const attachLimitFix = "run the pod on another node, " +
	"and set [BlockStorage] node-volume-attach-limit to what a server can take"

// reserveSlot holds a server to the configured limit of volumes. The caller calls release when its attach has ended.
// Like the scheduler it does not count the root disk or other volumes from outside the cluster, so it never refuses
// what the scheduler allowed.
func (s *Service) reserveSlot(ctx context.Context, v Volume, serverID string) (release func(), err error) {
	limit := s.options.BlockStorage.NodeVolumeAttachLimit
	if limit <= 0 {
		return func() {}, nil
	}

	// The running attaches are taken before Nova's list, so that one which ends in between is in either.
	counted := s.runningAttaches.to(serverID)
	listed, err := s.serverVolumes.Get(ctx, serverID)
	if err != nil {
		return nil, err
	}
	volumes, err := s.volumes.byID.GetAll(ctx, listed)
	if err != nil {
		return nil, err
	}
	for _, other := range volumes {
		_, ofCluster := other.Metadata[clusterKey]
		if ofCluster && other.ID != v.ID && other.Status != statusDetaching {
			counted = append(counted, other.ID)
		}
	}

	added := s.runningAttaches.addWithinLimit(v.ID, serverID, counted, limit)
	if !added {
		return nil, faultf(ErrExhausted,
			"server %s has the %d volumes that [BlockStorage] node-volume-attach-limit allows", serverID, limit).
			WithFix("run the pod on another node")
	}
	return func() { s.runningAttaches.remove(v.ID) }, nil
}

// runningAttaches are the volumes that this process is attaching, which Nova may not list yet.
type runningAttaches struct {
	mu sync.Mutex
	// serverOf maps a volume's ID to that of the server.
	serverOf map[string]string
}

// to returns the IDs of the volumes that are being attached to a server.
func (a *runningAttaches) to(serverID string) []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.union(serverID, nil)
}

// union returns ids and the volumes that are being attached to a server, each once. The caller holds the lock.
func (a *runningAttaches) union(serverID string, ids []string) []string {
	for id, server := range a.serverOf {
		if server == serverID {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// addWithinLimit records an attach, unless the counted volumes and the running attaches already fill the server.
func (a *runningAttaches) addWithinLimit(id, serverID string, counted []string, limit int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()

	if len(a.union(serverID, counted)) >= limit {
		return false
	}
	if a.serverOf == nil {
		a.serverOf = map[string]string{}
	}
	a.serverOf[id] = serverID
	return true
}

func (a *runningAttaches) remove(id string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.serverOf, id)
}
