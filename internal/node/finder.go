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
	firstSeen memory[firstSeen]

	mu sync.Mutex
	// index is that of the last list of servers.
	index *index
}

// firstSeen is when a Node without a provider ID was first seen with its present evidence. Its server existed before
// it did, so every list of servers that was begun after that has the server, and thousands of Nodes can share one list.
type firstSeen struct {
	evidence evidence
	// since is moved to the end of each match, so that the next one needs a newer list.
	since time.Time
	// tried is set once a match has ended.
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
			Reason:  ReasonInvalidProviderID,
			Problem: err.Error(),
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
		f.noteSeen(node)
		f.servers.ExpectSearch(node.Name)
		return
	}
	if id, err := ParseProviderID(node.Spec.ProviderID); err == nil {
		f.servers.Expect(id.ServerID)
	}
}

func (f *Finder) forget(node *v1.Node) {
	f.firstSeen.drop(node)
	f.servers.Forget(node.Name)
	if id, err := ParseProviderID(node.Spec.ProviderID); err == nil {
		f.servers.Forget(id.ServerID)
	}
}

func (f *Finder) noteSeen(node *v1.Node) firstSeen {
	e := evidenceOf(node)
	return f.firstSeen.update(node, func(s *firstSeen) {
		if !e.equal(s.evidence) {
			*s = firstSeen{evidence: e, since: time.Now()}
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

// match finds the server of a Node without a provider ID. The result may become the provider ID, which can never be
// changed. So it uses only reads that are newer than the Node and than its last match, and fails if any read does.
func (f *Finder) match(ctx context.Context, node *v1.Node, inPass bool) (openstack.Server, error) {
	seen := f.noteSeen(node)
	e := seen.evidence
	defer func() { f.firstSeen.set(node, firstSeen{evidence: e, since: time.Now(), tried: true}) }()

	fresh := inventory.Freshness{MaxAge: matchMemory, Pass: inPass}
	if seen.tried {
		fresh.MaxAge = maxAge
	}

	var servers map[string]openstack.Server
	var err error
	list, listed := f.servers.ListForSearch(ctx, e.name, fresh, seen.since)
	if listed {
		servers = f.indexOf(list).candidates(e)
		server, mismatch := e.choose(servers)
		if mismatch == nil && e.isConclusiveFor(server) {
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

// isConclusiveFor reports whether a server that was chosen from a list can be taken without asking Nova for the system
// UUID. The list may omit the server that the UUID names, but name and address together outweigh that doubt.
func (e evidence) isConclusiveFor(server openstack.Server) bool {
	fitsNameAndAddress := e.fitsName(server) && e.fitsAddress(server)
	return len(e.uuids) == 0 || e.fitsUUID(server) || fitsNameAndAddress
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
		if err := f.addByPort(ctx, servers, port); err != nil {
			return nil, err
		}
	}
	return servers, nil
}

// addByPort adds the server that has a port to servers, if it is one of this project.
func (f *Finder) addByPort(ctx context.Context, servers map[string]openstack.Server, port openstack.Port) error {
	_, known := servers[port.DeviceID]
	ofServer := port.DeviceID != "" && strings.HasPrefix(port.DeviceOwner, "compute:")
	if known || !ofServer {
		return nil
	}

	// A shared network or an administrator's credential shows the ports of other projects too.
	server, err := f.cloud.Server(ctx, port.DeviceID)
	if openstack.Is(err, openstack.NotFound) || openstack.Is(err, openstack.Denied) {
		return nil
	}
	if err != nil {
		return err
	}
	if server.ProjectID == f.cloud.ProjectID() {
		servers[server.ID] = server
	}
	return nil
}

// addByUUID adds the server that the system UUID names to servers, if there is one.
func (f *Finder) addByUUID(ctx context.Context, servers map[string]openstack.Server, e evidence) error {
	if len(filter(servers, e.fitsUUID)) > 0 {
		return nil
	}

	for _, id := range e.uuids {
		server, err := f.cloud.Server(ctx, id)
		if openstack.Is(err, openstack.NotFound) {
			continue
		}
		if err != nil {
			return err
		}
		servers[server.ID] = server
		break
	}
	return nil
}
