package node

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// maxAge is how old a reading of a server may be, except for matching and for calling it gone.
const maxAge = 15 * time.Second

// Finder looks up the servers of Nodes. It writes nothing, and concurrent calls share their reads.
type Finder struct {
	cloud     *openstack.Client
	servers   *inventory.Servers
	region    string
	sightings memory[sighting]

	mu    sync.Mutex
	index *index // of the last list
}

// sighting says which lists can decide a Node's match: those begun after since. Its server existed before the Node
// did, so a list from after the Node was first seen has it, and thousands of Nodes can share one.
type sighting struct {
	evidence evidence
	since    time.Time
	// tried is set if since is the end of an earlier match.
	tried bool
}

// NewFinder returns a Finder for the configured region, whose shared reads run under ctx.
func NewFinder(ctx context.Context, cloud *openstack.Client, region string) *Finder {
	return &Finder{cloud: cloud, servers: inventory.NewServers(ctx, cloud), region: region}
}

// ErrLeftAlone marks a Node that belongs elsewhere, and was therefore not looked up.
var ErrLeftAlone = errors.New("the Node is left alone")

// Find returns a Node's server. The error is ErrLeftAlone, a *MatchError, or a failed read; that is of the kind
// openstack.NotFound if Nova does not know the server that the provider ID names.
func (f *Finder) Find(ctx context.Context, node *v1.Node) (openstack.Server, error) {
	return f.find(ctx, node, inventory.Freshness{MaxAge: maxAge})
}

func (f *Finder) find(ctx context.Context, node *v1.Node, fresh inventory.Freshness) (openstack.Server, error) {
	if why := LeftAlone(node, f.region); why != "" {
		return openstack.Server{}, fmt.Errorf("%w, because %s", ErrLeftAlone, why)
	}
	if node.Spec.ProviderID == "" {
		return f.match(ctx, node, fresh.Pass)
	}
	id, err := ParseProviderID(node.Spec.ProviderID)
	if err != nil {
		return openstack.Server{}, &MatchError{
			Reason: ReasonInvalidProviderID, Problem: err.Error(),
			Fix: "correct the kubelet's --provider-id and delete the Node so that it registers again, " +
				"or label it " + UnmanagedLabel + "=true",
		}
	}
	return f.servers.Get(ctx, id.ServerID, fresh)
}

// Expect announces that a Node will soon be looked up, so that the first of many already shares a list.
func (f *Finder) Expect(node *v1.Node) {
	if LeftAlone(node, f.region) != "" {
		return
	}
	if node.Spec.ProviderID == "" {
		f.sight(node)
		f.servers.ExpectSearch(node.Name)
	} else if id, err := ParseProviderID(node.Spec.ProviderID); err == nil {
		f.servers.Expect(id.ServerID)
	}
}

func (f *Finder) forget(node *v1.Node) {
	f.sightings.drop(node)
	f.servers.Forget(node.Name)
	if id, err := ParseProviderID(node.Spec.ProviderID); err == nil {
		f.servers.Forget(id.ServerID)
	}
}

func (f *Finder) sight(node *v1.Node) sighting {
	e := evidenceOf(node)
	return f.sightings.update(node, func(s *sighting) {
		if !e.equal(s.evidence) {
			*s = sighting{evidence: e, since: time.Now()}
		}
	})
}

func (f *Finder) indexOf(list *inventory.ServerList) *index {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.index == nil || f.index.list != list {
		f.index = newIndex(list)
	}
	return f.index
}

// match decides only on reads that are newer than the Node and than its last match, and on none if one fails:
// a provider ID can never be changed.
func (f *Finder) match(ctx context.Context, node *v1.Node, inPass bool) (openstack.Server, error) {
	seen := f.sight(node)
	e, oldest := seen.evidence, matchMemory
	if seen.tried {
		oldest = maxAge
	}
	defer func() { f.sightings.set(node, sighting{e, time.Now(), true}) }()
	var servers map[string]openstack.Server
	var err error
	if list, listed := f.servers.ListForSearch(ctx, e.name, inventory.Freshness{MaxAge: oldest, Pass: inPass}, seen.since); listed {
		servers = f.indexOf(list).candidates(e)
		// A list may omit the server that the UUID names. Name and address together outweigh that doubt.
		server, err := e.choose(servers)
		if err == nil && (len(e.uuids) == 0 || e.fitsUUID(server) || (e.fitsName(server) && e.fitsAddress(server))) {
			return server, nil
		}
	} else {
		servers, err = f.search(ctx, e)
	}
	if err == nil {
		err = f.addByUUID(ctx, servers, e)
	}
	if err != nil {
		return openstack.Server{}, fmt.Errorf("find the server of Node %s: %w", e.name, err)
	}
	return e.choose(servers)
}

// search asks for the servers that have the Node's name or one of its addresses.
func (f *Finder) search(ctx context.Context, e evidence) (map[string]openstack.Server, error) {
	named, err := f.cloud.ServersNamed(ctx, namePattern(e.name), e.fitsName)
	if err != nil {
		return nil, err
	}
	servers := map[string]openstack.Server{}
	for _, server := range named {
		servers[server.ID] = server
	}
	ports, err := f.cloud.PortsWithAddresses(ctx, e.addresses...)
	if err != nil && !errors.Is(err, openstack.ErrNoService) {
		return nil, err
	}
	for _, port := range ports {
		if _, known := servers[port.DeviceID]; known || port.DeviceID == "" || !strings.HasPrefix(port.DeviceOwner, "compute:") {
			continue
		}
		// A shared network or an administrator's credential shows the ports of other projects too.
		switch server, err := f.cloud.Server(ctx, port.DeviceID); {
		case err == nil && server.ProjectID == f.cloud.ProjectID():
			servers[server.ID] = server
		case err != nil && !openstack.Is(err, openstack.NotFound) && !openstack.Is(err, openstack.Denied):
			return nil, err
		}
	}
	return servers, nil
}

func (f *Finder) addByUUID(ctx context.Context, servers map[string]openstack.Server, e evidence) error {
	if len(filter(servers, e.fitsUUID)) > 0 {
		return nil
	}
	for _, id := range e.uuids {
		server, err := f.cloud.Server(ctx, id)
		if err == nil {
			servers[server.ID] = server
		}
		if !openstack.Is(err, openstack.NotFound) {
			return err
		}
	}
	return nil
}
