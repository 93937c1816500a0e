package infra

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/config"
	"cleat/internal/openstack"
)

// serversReleased is what the steps give that delete machines.
const serversReleased = "servers released"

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
			b.Warnf("Neutron does not show the port of server %s: if that is gone, the server is cut off, so delete it, and the next update replaces it", m.Name)
		case !slices.Contains(port.SecurityGroups, b.idOf(groupOfRole(m.Role))):
			b.add(step{
				Change: Change{Update, noun(kindPort), port.Name, port.ID, "security group " + b.nameOf(groupOfRole(m.Role))}, needs: []string{groupOfRole(m.Role)},
				run: func(ctx context.Context) error { return b.joinGroup(ctx, port.ID, groupOfRole(m.Role), false) },
			})
		}
	}
	b.planOldServerGroups()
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
		needs = append(needs, kindLoadBalancer) // or the port might take the address that the load balancer needs back
	}
	b.demand["port"]++
	s := b.creation(key, "", needs, func(ctx context.Context) error {
		record := b.cluster.Record()
		var port openstack.Port
		id, err := b.create(ctx, key, func() (_ string, err error) {
			port, err = b.cloud.CreatePort(ctx, openstack.NewPort{
				Name: b.nameOf(key), NetworkID: record.Layout.NetworkID, SubnetID: record.Layout.SubnetID,
				SecurityGroups: append([]string{record.Resources[groupOfRole(m.Role)].ID}, extra...), EnablePortSecurity: b.portSecurityOff,
			})
			return port.ID, err
		})
		if err == nil && port.ID == "" {
			port, err = b.awaitPort(ctx, id, func(openstack.Port) bool { return true })
		}
		if err != nil {
			return err
		}
		if len(port.FixedIPs) == 0 {
			return fmt.Errorf("port %s got no address on subnet %s: delete the port, and ask the cloud's operator why", id, record.Layout.SubnetID)
		}
		return b.cluster.Change(ctx, func(r *state.Record) {
			r.Machine(m.Name).Address = port.FixedIPs[0].Address
			noteFixedAddress(r)
		})
	})
	s.unlisted = true
	s.fix = "check that the subnet has free addresses, and that its network allows security groups: " +
		"its owner can turn those on with \"openstack network set --enable-port-security\""
	b.add(s)
}

// awaitPort returns a port once a read shows it and accept agrees.
func (p *Provisioner) awaitPort(ctx context.Context, id string, accept func(openstack.Port) bool) (port openstack.Port, err error) {
	err = awaitShown(ctx, "port "+id, func() (shown bool, err error) {
		port, err = p.cloud.Port(ctx, id)
		return accept(port), err
	})
	return port, err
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
	needs := []string{key + " gone", keyOf(kindPort, m.Name), kindInterface, kindLoadBalancer}
	if m.First || b.layout.Exposure == spec.None {
		needs = append(needs, kindFloatingIP)
	}
	if front, _ := frontMachine(b.record); b.layout.FixedAddress {
		needs = append(needs, keyOf(kindPort, front.Name))
	}
	needs = append(needs, slices.DeleteFunc([]string{groupKey, keypairKey}, func(key string) bool { return key == "" })...)
	b.countServer(b.demand, m.Inputs.FlavorID, 1)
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

// planRelease deletes what a machine has in the cloud, and forgets it.
func (b *builder) planRelease(m state.Machine) {
	id := ServerID(b.record, m.Name)
	s := step{Change: Change{Delete, noun(kindServer), m.Name, id, ""}, gives: serversReleased, waits: true, run: func(ctx context.Context) error {
		if b.CheckRelease != nil {
			if err := b.CheckRelease(ctx, m); err != nil {
				return err
			}
		}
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
	if was := b.cluster.Record().Machine(m.Name); id == "" {
		s.Kind = "remains of"
	} else if was != nil && !was.Stage.Reached(state.Invited) {
		s.Detail = "it has not joined, and no longer fits the spec"
	}
	if s.needs = []string{"twins"}; m.Role == spec.ControlPlane {
		s.needs = append(s.needs, "old members")
	}
	b.add(s)
}
