package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// maxAge is how old a reading of a server may be, except for matching and for calling it gone.
const maxAge = 15 * time.Second

// Finder looks up the servers of Nodes. It writes nothing, and concurrent calls share their reads.
type Finder struct {
	cloud   *openstack.Client
	servers *inventory.Servers
	region  string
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
	if why := LeftAlone(node, f.region); why != "" {
		return openstack.Server{}, fmt.Errorf("%w, because %s", ErrLeftAlone, why)
	}
	if node.Spec.ProviderID == "" {
		return f.match(ctx, evidenceOf(node))
	}
	id, err := ParseProviderID(node.Spec.ProviderID)
	if err != nil {
		return openstack.Server{}, &MatchError{
			Reason: ReasonInvalidProviderID, Problem: err.Error(),
			Fix: "correct the kubelet's --provider-id and delete the Node so that it registers again, " +
				"or label it " + UnmanagedLabel + "=true",
		}
	}
	return f.servers.Get(ctx, id.ServerID, maxAge)
}

// Expect announces that a Node will soon be looked up, so that the first of many already shares a list.
func (f *Finder) Expect(node *v1.Node) {
	if LeftAlone(node, f.region) != "" {
		return
	}
	if node.Spec.ProviderID == "" {
		f.servers.ExpectSurvey(node.Name)
	} else if id, err := ParseProviderID(node.Spec.ProviderID); err == nil {
		f.servers.Expect(id.ServerID)
	}
}

// match decides on fresh reads only, and on none if one fails: a provider ID can never be changed.
func (f *Finder) match(ctx context.Context, e evidence) (openstack.Server, error) {
	servers, listed := f.servers.Survey(ctx, e.name)
	var err error
	if listed {
		// A list may omit the server that the UUID names. Name and address together outweigh that doubt.
		server, err := e.choose(servers)
		if err == nil && (len(e.uuids) == 0 || e.fitsUUID(server) || (e.fitsName(server) && e.fitsAddress(server))) {
			return server, nil
		}
		servers = maps.Clone(servers)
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
