package inventory

import (
	"context"
	"sync"
	"time"

	"cleat/internal/openstack"
)

const (
	flavorMaxAge = time.Hour
	// flavorRetryAge is how long a failure is remembered that may be temporary.
	flavorRetryAge = 5 * time.Second
)

// Flavors remembers flavors, which do not change.
type Flavors struct {
	ctx   context.Context //nolint:containedctx // shared work runs under its owner's context, not a caller's
	cloud *openstack.Client

	mu    sync.Mutex
	reads map[string]*Cached[reading[openstack.Flavor]]
}

// NewFlavors returns a Flavors whose reads run under ctx.
func NewFlavors(ctx context.Context, cloud *openstack.Client) *Flavors {
	return &Flavors{ctx: ctx, cloud: cloud, reads: map[string]*Cached[reading[openstack.Flavor]]{}}
}

// Get returns a flavor. A server's flavor may have been deleted, or be hidden from the project.
func (f *Flavors) Get(ctx context.Context, id string) (openstack.Flavor, error) {
	cached := f.cached(id)
	read, err := cached.Get(ctx, flavorMaxAge)
	if read.err != nil && !openstack.Is(read.err, openstack.NotFound) && !openstack.Is(read.err, openstack.Denied) {
		read, err = cached.Get(ctx, flavorRetryAge)
	}
	if err != nil {
		return openstack.Flavor{}, err
	}
	return read.value, read.err
}

func (f *Flavors) cached(id string) *Cached[reading[openstack.Flavor]] {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.reads[id] == nil {
		f.reads[id] = NewCached(f.ctx, func(ctx context.Context) (reading[openstack.Flavor], error) {
			flavor, err := f.cloud.Flavor(ctx, id)
			return reading[openstack.Flavor]{value: flavor, err: err}, nil
		})
	}
	return f.reads[id]
}
