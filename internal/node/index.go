package node

import (
	"net/netip"
	"strings"

	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// index spares each of many Nodes a walk through the whole list of servers.
type index struct {
	list *inventory.ServerList
	// byLabel is keyed by the first label of each host name that a server may have.
	byLabel   map[string][]string
	byAddress map[netip.Addr][]string
}

func newIndex(list *inventory.ServerList) *index {
	x := &index{list: list, byLabel: map[string][]string{}, byAddress: map[netip.Addr][]string{}}
	for id, server := range list.ByID {
		dotted, dashed := hostnames(server.Name)
		for _, form := range []string{strings.ToLower(server.Name), dotted, dashed} {
			x.byLabel[firstLabel(form)] = append(x.byLabel[firstLabel(form)], id)
		}
		for _, entries := range server.Addresses {
			for _, entry := range entries {
				x.byAddress[entry.Address] = append(x.byAddress[entry.Address], id)
			}
		}
	}
	return x
}

func firstLabel(name string) string {
	label, _, _ := strings.Cut(name, ".")
	return label
}

// candidates returns every server that meets a criterion, and few others.
func (x *index) candidates(e evidence) map[string]openstack.Server {
	found := map[string]openstack.Server{}
	add := func(ids []string) {
		for _, id := range ids {
			if server, listed := x.list.ByID[id]; listed {
				found[id] = server
			}
		}
	}

	add(e.uuids)
	add(x.byLabel[firstLabel(e.name)])
	for _, address := range e.addresses {
		add(x.byAddress[address])
	}
	return found
}
