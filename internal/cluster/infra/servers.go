package infra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/config"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// serverTime is how long Nova may take to boot or to delete a server.
const serverTime = 20 * time.Minute

func (b *builder) planMachines() {
	if name := b.spec.Storage.VolumeType; name != "" && b.offer.cinder {
		_, err := b.offer.volumeType("storage.volumeType", name)
		b.problem(err)
	}
	for _, g := range b.spec.Groups {
		b.checkGroup(g)
	}
	placed := map[string]int64{}
	for _, m := range b.record.Machines {
		g, _ := b.spec.Group(m.Group)
		switch port, found := b.port(b.idOf(keyOf(kindPort, m.Name))); {
		case m.Stage == state.Released:
			b.planRelease(m)
		case m.Stage == state.Planned:
			b.planMachine(g, m, placed)
		case m.Stage == state.Leaving:
		case !found:
			b.Warnf("the port of server %s is gone, so it is cut off: delete the server, and the next update replaces it", m.Name)
		case !slices.Contains(port.SecurityGroups, b.idOf(groupOfRole(m.Role))):
			b.add(step{
				Change: Change{Update, noun(kindPort), port.Name, port.ID, "security group " + b.nameOf(groupOfRole(m.Role))}, needs: []string{groupOfRole(m.Role)},
				run: func(ctx context.Context) error { return b.joinGroup(ctx, port.ID, groupOfRole(m.Role), false) },
			})
		}
	}
	b.planOldServerGroups()
}

// planOldServerGroups deletes those that the spec no longer has, with their last servers.
func (b *builder) planOldServerGroups() {
	stays := func(id string) bool {
		return !slices.ContainsFunc(b.record.Machines, func(m state.Machine) bool { return m.Stage == state.Released && ServerID(b.record, m.Name) == id })
	}
	for _, key := range b.keys(kindServerGroup) {
		group, _ := first(b.serverGroups, func(g openstack.ServerGroup) bool { return g.ID == b.idOf(key) })
		if group.ID != "" && !slices.ContainsFunc(group.Members, stays) && !slices.ContainsFunc(b.spec.Groups, func(g spec.Group) bool { return b.serverGroupKey(g) == key }) {
			s := b.removal(key, group.ID)
			s.needs = []string{"released"}
			b.add(s)
		}
	}
}

func (b *builder) planMachine(g spec.Group, m state.Machine, placed map[string]int64) {
	portKey, serverKey := keyOf(kindPort, m.Name), keyOf(kindServer, m.Name)
	server, found := b.server(m.Name)
	if b.needsServer(m) {
		if found {
			s := b.removal(serverKey, server.ID)
			s.Detail, s.gives = "it failed to boot", serverKey+" gone"
			b.add(s)
		}
		if b.idOf(portKey) == "" {
			b.planPort(g, m)
		}
		b.planServer(g, m, placed)
	}
	b.add(step{
		Change: Change{Await, noun(kindServer), m.Name, server.ID, ""}, needs: []string{serverKey}, waits: true, unlisted: b.needsServer(m),
		run: func(ctx context.Context) error { return b.awaitBoot(ctx, g, m) },
	})
}

func (b *builder) planPort(g spec.Group, m state.Machine) {
	key, extra := keyOf(kindPort, m.Name), b.extraGroups(g)
	needs := []string{kindSubnet, groupOfRole(m.Role)}
	if b.pinned() {
		needs = append(needs, kindBalancer) // or the port might take the address that the load balancer needs back
	}
	b.demand["port"]++
	s := b.creation(key, "", needs, func(ctx context.Context) error {
		record := b.cluster.Record()
		var port openstack.Port
		id, err := b.create(ctx, key, func() (_ string, err error) {
			port, err = b.cloud.CreatePort(ctx, openstack.NewPort{
				Name: b.nameOf(key), NetworkID: record.Layout.NetworkID, SubnetID: record.Layout.SubnetID,
				SecurityGroups: append([]string{record.Resources[groupOfRole(m.Role)].ID}, extra...),
			})
			return port.ID, err
		})
		if err == nil && port.ID == "" {
			err = fetch(ctx, &port, func(ctx context.Context) (openstack.Port, error) { return b.cloud.Port(ctx, id) })
		}
		if err != nil {
			return err
		}
		if len(port.FixedIPs) == 0 {
			return fmt.Errorf("port %s got no address on subnet %s: delete the port, and ask the cloud's operator why", id, record.Layout.SubnetID)
		}
		return b.cluster.Change(ctx, func(r *state.Record) { r.Machine(m.Name).Address = port.FixedIPs[0].Address })
	})
	s.unlisted, s.fix = true, "check that the subnet has free addresses, and that its network allows security groups"
	b.add(s)
}

// serverGroupKey is "" for a group that has none.
func (b *builder) serverGroupKey(g spec.Group) string {
	if g.Placement == spec.NoServerGroup || g.Placement == "" && !b.offer.softPolicies() {
		return ""
	}
	return keyOf(kindServerGroup, g.Name, cmp.Or(g.Placement, "soft-anti-affinity"))
}

// planServerGroup returns the key of the server group that a new server is to be in, or "".
func (b *builder) planServerGroup(g spec.Group, placed map[string]int64) string {
	key := b.serverGroupKey(g)
	if key == "" {
		return ""
	}
	group, _ := first(b.serverGroups, func(found openstack.ServerGroup) bool { return found.ID == b.idOf(key) })
	if quota, known := b.offer.quotas["server_group_members"]; known && quota.Limit >= 0 && int64(len(group.Members))+placed[key] >= quota.Limit {
		if g.Placement == "" {
			b.Warnf("group %q: a server group may have %d members here, so further servers are not spread over hosts", g.Name, quota.Limit)
			return ""
		}
		b.Problems.Addf("group %q: a server group may have only %d members here: split the group, remove its placement, or ask for a larger quota", g.Name, quota.Limit)
	}
	if placed[key]++; b.idOf(key) == "" && !b.gives(key) {
		b.demand["server_groups"]++
		s := b.creation(key, "", nil, func(ctx context.Context) error {
			_, err := b.create(ctx, key, func() (string, error) {
				return b.cloud.CreateServerGroup(ctx, b.nameOf(key), key[strings.LastIndex(key, "/")+1:])
			})
			return err
		})
		s.fix = "set the group's placement to none"
		b.add(s)
	}
	return key
}

// planKeypair returns the key of the keypair for new servers, or "".
func (b *builder) planKeypair() string {
	public := strings.TrimSpace(b.spec.SSH.PublicKey)
	if public == "" {
		return ""
	}
	key := keyOf(kindKeypair, b.cloud.Login().UserID, shortHash([]byte(public)))
	if b.idOf(key) == "" && !b.gives(key) {
		s := b.creation(key, "", nil, func(ctx context.Context) error {
			_, err := b.create(ctx, key, func() (string, error) {
				if err := b.cloud.CreateKeypair(ctx, b.nameOf(key), public); err != nil {
					return "", err
				}
				return b.nameOf(key), nil
			})
			return err
		})
		s.fix = "use another kind of key in ssh.publicKey: an old Nova takes only RSA"
		b.add(s)
	}
	return key
}

func (b *builder) planServer(g spec.Group, m state.Machine, placed map[string]int64) {
	key, groupKey, keypairKey := keyOf(kindServer, m.Name), b.planServerGroup(g, placed), b.planKeypair()
	needs := []string{key + " gone", keyOf(kindPort, m.Name), kindInterface, kindBalancer}
	if m.First || b.layout.Exposure == spec.None {
		needs = append(needs, kindFloatingIP)
	}
	needs = append(needs, slices.DeleteFunc([]string{groupKey, keypairKey}, func(key string) bool { return key == "" })...)
	size, _ := b.offer.size(g)
	b.demand["instances"]++
	b.demand["cores"] += int64(size.VCPUs)
	b.demand["ram"] += int64(size.RAMMB)
	detail := strings.Trim(strings.Join([]string{g.Flavor, g.Image, m.Zone}, ", "), ", ")
	if volume := g.RootVolume; volume.SizeGB > 0 {
		detail += fmt.Sprintf(", %d GB volume", volume.SizeGB)
		kind, _ := b.offer.volumeType("", volume.Type)
		for _, suffix := range []string{"", "_" + kind.Name} {
			b.demand["volumes"+suffix]++
			b.demand["gigabytes"+suffix] += int64(volume.SizeGB)
		}
	}
	s := b.creation(key, detail, needs, func(ctx context.Context) error {
		record := b.cluster.Record()
		userData, err := b.userData(g, *record.Machine(m.Name), record.Layout)
		if err != nil {
			return err
		}
		secret := b.Secrets.Key(m.Name)
		_, err = b.create(ctx, key, func() (string, error) {
			return b.cloud.CreateServer(ctx, openstack.NewServer{
				Name: m.Name, FlavorID: m.Inputs.FlavorID, ImageID: m.Inputs.ImageID, PortID: record.Resources[keyOf(kindPort, m.Name)].ID,
				Zone: m.Zone, Keypair: record.Resources[keypairKey].ID, ServerGroupID: record.Resources[groupKey].ID,
				RootVolumeGB: g.RootVolume.SizeGB, RootVolumeType: g.RootVolume.Type, UserData: userData, Secret: config.Secret(secret),
				Metadata: map[string]string{clusterItem: b.id, groupItem: g.Name, bootstrap.KeyItem: secret},
			})
		})
		return err
	})
	s.fix = "check the group's flavor, image, zones and rootVolume"
	b.add(s)
}

// Endpoint is where the servers reach the API.
func Endpoint(layout state.Layout) netip.AddrPort {
	if layout.Exposure == spec.None {
		return netip.AddrPortFrom(layout.PublicAddress, APIPort)
	}
	return netip.AddrPortFrom(layout.VIP, APIPort)
}

func (b *builder) userData(g spec.Group, m state.Machine, layout state.Layout) ([]byte, error) {
	cluster := *b.spec
	cluster.KubernetesVersion = m.Inputs.KubernetesVersion
	return bootstrap.Render(bootstrap.Server{
		Cluster: &cluster, Group: g, Name: m.Name, Address: m.Address, Subnet: layout.Subnet, Endpoint: Endpoint(layout),
		PublicAddress: layout.PublicAddress, First: m.First, PKI: b.Secrets.PKI, Token: b.Secrets.Token(m.Name), Key: b.Secrets.Key(m.Name),
	})
}

// readServers leaves out only servers that Nova says are gone.
func (p *Provisioner) readServers(ctx context.Context, ids []string) (map[string]openstack.Server, error) {
	found := map[string]openstack.Server{}
	if len(ids) > 1 {
		listed, err := p.listServers(ctx)
		if err != nil {
			return nil, err
		}
		for _, server := range listed {
			found[server.ID] = server
		}
	}
	missing := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return found[id].ID != "" })
	servers := make([]openstack.Server, len(missing))
	err := errors.Join(inventory.Each(missing, func(id string) (err error) {
		if servers[slices.Index(missing, id)], err = p.cloud.Server(ctx, id); openstack.Is(err, openstack.NotFound) {
			return nil
		}
		return err
	})...)
	for _, server := range servers {
		if server.ID != "" && server.Status != "DELETED" {
			found[server.ID] = server
		}
	}
	return found, err
}

func (p *Provisioner) awaitServer(ctx context.Context, id, what string, done func(openstack.Server, bool) bool) (server openstack.Server, found bool, err error) {
	limited, cancel := context.WithTimeout(ctx, serverTime)
	defer cancel()
	err = retry(limited, passing, func() (err error) {
		server, found, err = p.servers.Wait(limited, id, done)
		return err
	})
	if limited.Err() != nil && ctx.Err() == nil {
		err = fmt.Errorf("waited %s for server %s to %s, and it is still %s: ask the cloud's operator to look at it, and then run this command again",
			serverTime, id, what, server.Status)
	}
	return server, found, err
}

// awaitBoot removes a server that fails, with its port, and does not try again: the same request would fail too.
func (b *builder) awaitBoot(ctx context.Context, g spec.Group, m state.Machine) error {
	id := ServerID(b.cluster.Record(), m.Name)
	server, found, err := b.awaitServer(ctx, id, "boot", func(s openstack.Server, found bool) bool { return !found || s.Status != statusBuilding })
	switch {
	case err != nil:
		return err
	case !found || server.Status == statusSoftDeleted:
		return fmt.Errorf("server %s was deleted while it booted: run this command again", id)
	case server.Status != statusError:
		return b.cluster.Change(ctx, func(r *state.Record) { r.Machine(m.Name).Stage = state.Booted })
	}
	if detailed, err := b.cloud.Server(ctx, id); err == nil { // a list leaves out the fault of a server that found no host
		server = detailed
	}
	fix := "choose another flavor, image or zone, or ask the cloud's operator"
	if strings.Contains(server.Fault.Message, "No valid host") {
		fix = fmt.Sprintf("no host has room for flavor %s in zone %q: choose another flavor or zone, or ask the cloud's operator", g.Flavor, m.Zone)
		if g.Placement == "anti-affinity" || g.Placement == "affinity" {
			fix = fmt.Sprintf("the likely cause is the placement %s of group %q, for which the zone has too few hosts: use soft-%[1]s", g.Placement, g.Name)
		}
	}
	if key := keyOf(kindServer, m.Name); b.cluster.Record().Resources[key].Unanswered > 0 { // the port stays, since a twin may have won it
		return errors.Join(fmt.Errorf("server %s failed, and is deleted; Nova says %q; an earlier create may have taken its port: run this command again",
			id, server.Fault.Message), b.remove(ctx, key, id))
	}
	failure := fmt.Errorf("server %s failed, and is deleted; Nova says %q; %s", id, cmp.Or(server.Fault.Message, "nothing"), fix)
	if err := b.removeMachine(ctx, m.Name); err != nil {
		return fmt.Errorf("server %s failed, Nova says %q; %s; and deleting it failed: %w", id, server.Fault.Message, fix, err)
	}
	return errors.Join(failure, b.cluster.Change(ctx, func(r *state.Record) { r.Machine(m.Name).Address = netip.Addr{} }))
}

// removeMachine deletes a machine's server and port.
func (p *Provisioner) removeMachine(ctx context.Context, name string) error {
	for _, kind := range []string{kindServer, kindRootVolume, kindPort} {
		key := keyOf(kind, name)
		if id := p.cluster.Record().Resources[key].ID; id != "" {
			if err := p.remove(ctx, key, id); err != nil {
				return err
			}
		}
	}
	return nil
}

// planRelease deletes what a machine has in the cloud, and forgets it.
func (b *builder) planRelease(m state.Machine) {
	id := ServerID(b.record, m.Name)
	s := step{Change: Change{Delete, noun(kindServer), m.Name, id, ""}, gives: "released", waits: true, run: func(ctx context.Context) error {
		if err := b.removeMachine(ctx, m.Name); err != nil {
			return err
		}
		return b.cluster.Change(ctx, func(r *state.Record) {
			r.Machines = slices.DeleteFunc(r.Machines, func(other state.Machine) bool { return other.Name == m.Name })
			for i := range r.Machines {
				if r.Machines[i].Replaces == m.Name {
					r.Machines[i].Replaces = ""
				}
			}
		})
	}}
	if id == "" {
		s.Kind = "remains of"
	}
	if s.needs = []string{"twins"}; m.Role == spec.ControlPlane {
		s.needs = append(s.needs, "old members")
	}
	b.add(s)
}

// ConsoleLog returns the end of what a machine's server wrote to its console.
func (p *Provisioner) ConsoleLog(ctx context.Context, machine string, lines int) (string, error) {
	return p.cloud.ConsoleLog(ctx, ServerID(p.cluster.Record(), machine), lines)
}

// WithdrawKey deletes the key of a machine's user-data from its server's metadata.
func (p *Provisioner) WithdrawKey(ctx context.Context, machine string) error {
	return retry(ctx, contended, func() error {
		return p.cloud.DeleteServerMetadata(ctx, ServerID(p.cluster.Record(), machine), bootstrap.KeyItem)
	})
}
