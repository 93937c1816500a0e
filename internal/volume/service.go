package volume

import (
	"context"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"cleat/internal/config"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// GiB is Cinder's unit of size, in bytes.
const GiB = 1 << 30

// These are stored on cloud resources, where cloud-provider-openstack writes the same.
const (
	clusterKey  = "cinder.csi.openstack.org/cluster"
	description = "Created by OpenStack Cinder CSI driver"
)

const (
	// needsKey is the metadata that lists what a new volume must be: needEncrypted, needMultiattach or both, with a
	// comma. Its value becomes needsMet before the volume is returned to a caller. So a volume that still lists a need
	// which it does not meet was never returned, and can be deleted.
	needsKey        = "cleat.v1.needs"
	needEncrypted   = "encrypted"
	needMultiattach = "multiattach"
	needsMet        = "met"

	// restoredKey is where Cinder notes the backup that a volume was restored from.
	restoredKey = "src_backup_id"
)

// Cinder's statuses.
const (
	statusAvailable = "available"
	statusInUse     = "in-use"
	statusError     = "error"
	statusDeleting  = "deleting"
	statusDetaching = "detaching"
	statusBackingUp = "backing-up"

	statusRestoring     = "restoring-backup"
	statusRestoreFailed = "error_restoring"
)

// Volume is a Cinder volume.
type Volume = openstack.Volume

// Options are the settings of a Service.
type Options struct {
	// Cluster is written to the metadata of what is created.
	Cluster      string
	BlockStorage config.BlockStorage
	Log          *slog.Logger
}

// Service manages one cloud's volumes. It is safe for concurrent use.
type Service struct {
	cloud   *openstack.Client
	options Options
	log     *slog.Logger
	started time.Time

	volumes   *records[Volume]
	snapshots snapshotRecords
	backups   snapshotRecords
	// serverVolumes reads the IDs of the volumes that Nova lists on a server.
	serverVolumes *inventory.Watched[[]string]
	types         *inventory.Cached[[]openstack.VolumeType]
	zones         *inventory.Cached[zones]
	quotas        *inventory.Cached[map[string]openstack.VolumeQuota]

	// busy has the subjects of the running operations as its keys.
	busy sync.Map
	// uncertainCreates maps a subject to its uncertainCreate.
	uncertainCreates sync.Map
	// uncertainAttaches maps a volume's ID to the time.Time until which an attach of it may still take effect.
	uncertainAttaches sync.Map
	// unfinishedDetaches maps a volume's ID to the ID of the server from which its detach has not finished.
	unfinishedDetaches sync.Map
	runningAttaches    runningAttaches
	// recentlyHandled has the volumes that this process has lately created, attached or detached. No attach that an
	// earlier process began can still be under way for those.
	recentlyHandled inventory.Recent
}

// New returns a Service whose shared reads run under ctx.
func New(ctx context.Context, cloud *openstack.Client, options Options) *Service {
	log := options.Log
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	zoneSource := &zoneReader{cloud: cloud}

	return &Service{
		cloud:         cloud,
		options:       options,
		log:           log,
		started:       time.Now(),
		volumes:       newVolumeRecords(ctx, cloud),
		snapshots:     newSnapshotRecords(ctx, cloud, openstack.KindSnapshot),
		backups:       newSnapshotRecords(ctx, cloud, openstack.KindBackup),
		serverVolumes: inventory.NewWatched(ctx, cloud.ServerVolumes, nil),
		types:         inventory.NewCached(ctx, cloud.VolumeTypes),
		zones:         inventory.NewCached(ctx, zoneSource.read),
		quotas:        inventory.NewCached(ctx, cloud.VolumeQuotas),
	}
}

// Get reads a volume afresh. It returns ErrNotFound only on proof, which takes a second.
func (s *Service) Get(ctx context.Context, id string) (Volume, error) {
	if !isID(id) {
		return Volume{}, errorf(ErrNotFound, "volume %.64q does not exist: Cinder's IDs are UUIDs", id)
	}
	return s.volumes.get(ctx, id)
}

// Peek reads a volume once. If it is not found, it may exist all the same.
func (s *Service) Peek(ctx context.Context, id string) (v Volume, found bool) {
	if !isID(id) {
		return v, false
	}
	v, err := s.volumes.byID.Get(ctx, id)
	return v, err == nil
}

func (s *Service) startedWithin(age time.Duration) bool { return time.Since(s.started) < age }

// metadata returns the cluster's mark together with extra.
func (s *Service) metadata(extra map[string]string) map[string]string {
	metadata := map[string]string{clusterKey: s.options.Cluster}
	maps.Copy(metadata, extra)
	return metadata
}

func (s *Service) hasClusterMark(v Volume) bool {
	cluster, marked := v.Metadata[clusterKey]
	return marked && cluster == s.options.Cluster
}

func isID(text string) bool { return uuid.Validate(text) == nil }

func sameID(a, b string) bool { return strings.EqualFold(a, b) }

// checkName refuses a name that Cinder would alter or cut, since it could then never be found again.
func checkName(name string) error {
	const longest = 255
	if name != strings.TrimSpace(name) || len([]rune(name)) > longest {
		return errorf(ErrInvalid,
			"the name %.64q must have at most %d characters and no blank at either end", name, longest)
	}
	return nil
}
