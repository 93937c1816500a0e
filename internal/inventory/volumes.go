package inventory

import (
	"context"
	"time"

	"cleat/internal/openstack"
)

const (
	// volumesPerRead is how many volumes of a list cost Cinder about as much as one more request.
	volumesPerRead = 25
	// volumeListRest is how long no list is tried after one that was of no use.
	volumeListRest = time.Minute
)

// VolumesByID reads volumes singly, or from a list of the newest when several are wanted at once.
// Only a single read says that one is gone.
func VolumesByID(ctx context.Context, client *openstack.Client) *Watched[openstack.Volume] {
	list := &newestVolumes{client: client}
	return NewWatched(ctx, client.Volume, func(ctx context.Context, ids []string) map[string]openstack.Volume {
		listed, whole := list.read(ctx, len(ids))
		byID := map[string]openstack.Volume{}
		for _, volume := range listed {
			byID[volume.ID] = volume
		}
		hits := 0
		for _, id := range ids {
			if _, ok := byID[id]; ok {
				hits++
			}
		}
		if len(listed) > 0 && !whole && hits < 2 {
			list.rest(len(ids))
		}
		return byID
	})
}

// VolumesByName finds all volumes of a name: with a filter, or from one list if that holds the whole project.
func VolumesByName(ctx context.Context, client *openstack.Client) *Watched[[]openstack.Volume] {
	list := &newestVolumes{client: client}
	return NewWatched(ctx, client.VolumesNamed, func(ctx context.Context, names []string) map[string][]openstack.Volume {
		listed, whole := list.read(ctx, len(names))
		if !whole {
			if len(listed) > 0 {
				list.rest(len(names))
			}
			return nil
		}
		byName := map[string][]openstack.Volume{}
		for _, name := range names {
			byName[name] = nil
		}
		for _, volume := range listed {
			byName[volume.Name] = append(byName[volume.Name], volume)
		}
		return byName
	})
}

// newestVolumes lists no more than the single reads it replaces would cost. It serves one Batch, so its
// calls never overlap.
type newestVolumes struct {
	client      *openstack.Client
	uselessFor  int // wanted volumes
	uselessTill time.Time
}

// read gives nothing if the list is not worth it or fails; the single reads then report any fault.
func (n *newestVolumes) read(ctx context.Context, wanted int) (listed []openstack.Volume, whole bool) {
	if wanted < 2 || wanted <= n.uselessFor && time.Now().Before(n.uselessTill) {
		return nil, false
	}
	listed, more, err := n.client.Volumes(ctx, "", wanted*volumesPerRead)
	return listed, err == nil && !more
}

func (n *newestVolumes) rest(wanted int) {
	n.uselessFor, n.uselessTill = wanted, time.Now().Add(volumeListRest)
}
