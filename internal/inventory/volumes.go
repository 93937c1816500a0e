package inventory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"cleat/internal/openstack"
)

const (
	// volumesPerRead is how many volumes of a list cost Cinder about as much as one more request.
	volumesPerRead = 25
	// volumeListPause is how long no list is tried once lists have proved to save no requests.
	volumeListPause = time.Minute
	// maxMisses is how many lists in a row must lack the wanted volumes to prove that. One does not, since it also lacks
	// volumes that were just deleted.
	maxMisses = 3
)

// ErrUnlisted comes with Cinder's denial of a volume if a list of the whole project, read just before, lacked it too.
var ErrUnlisted = errors.New("nor does Cinder list it")

// VolumesByID reads volumes singly, or from a list of the newest when several are wanted at once.
// Only a single read says that one is gone.
func VolumesByID(ctx context.Context, client *openstack.Client) *Watched[openstack.Volume] {
	list := &newestVolumes{client: client}
	listedAll := false // whether the list that came before the single reads under way held the whole project

	one := func(ctx context.Context, id string) (openstack.Volume, error) {
		volume, err := client.Volume(ctx, id)
		if listedAll && openstack.Is(err, openstack.NotFound) {
			err = fmt.Errorf("%w; %w", err, ErrUnlisted)
		}
		return volume, err
	}
	many := func(ctx context.Context, ids []string) map[string]openstack.Volume {
		listed, whole := list.read(ctx, len(ids))
		listedAll = whole
		list.adapt(ids, listed, whole)

		byID := map[string]openstack.Volume{}
		for _, volume := range listed {
			byID[volume.ID] = volume
		}
		return byID
	}
	return NewWatched(ctx, one, many)
}

// VolumesByName finds all volumes of a name: with a filter, or from one list if that holds the whole project.
func VolumesByName(ctx context.Context, client *openstack.Client) *Watched[[]openstack.Volume] {
	list := &newestVolumes{client: client}
	return NewWatched(ctx, client.VolumesNamed, func(ctx context.Context, names []string) map[string][]openstack.Volume {
		listed, whole := list.read(ctx, len(names))
		if !whole {
			if len(listed) > 0 {
				list.pause(len(names))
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
	client *openstack.Client
	// Until pausedUntil, a list is tried only if more than pausedFor volumes are wanted.
	pausedFor   int
	pausedUntil time.Time
	// misses counts the lists in a row that held fewer than two of the wanted volumes.
	misses int
	// enough, if set, is a length that is likely to hold what is wanted: the volumes at work are mostly the newest.
	enough int
}

// read gives nothing if the list is not worth it or fails; the single reads then report any fault.
func (n *newestVolumes) read(ctx context.Context, wanted int) (listed []openstack.Volume, whole bool) {
	paused := wanted <= n.pausedFor && time.Now().Before(n.pausedUntil)
	if wanted < 2 || paused {
		return nil, false
	}

	length := wanted * volumesPerRead
	if n.enough > 0 {
		length = min(length, max(n.enough, 2*wanted))
	}
	listed, more, err := n.client.Volumes(ctx, "", length)
	return listed, err == nil && !more
}

// adapt sets the length of the next list by where the wanted volumes were in this one, or pauses lists that miss them.
func (n *newestVolumes) adapt(wantedIDs []string, listed []openstack.Volume, whole bool) {
	hits, deepest := 0, 0
	for i, volume := range listed {
		if slices.Contains(wantedIDs, volume.ID) {
			hits++
			deepest = i
		}
	}

	switch {
	case len(listed) == 0:
	case whole:
		n.misses, n.enough = 0, 0
	case hits >= 2:
		n.misses = 0
		n.enough = 2*max(deepest, len(wantedIDs)) + volumesPerRead
	default:
		n.misses++
		if n.misses >= maxMisses {
			n.enough = 0
			n.pause(len(wantedIDs))
		}
	}
}

func (n *newestVolumes) pause(wanted int) {
	n.pausedFor, n.pausedUntil = wanted, time.Now().Add(volumeListPause)
}
