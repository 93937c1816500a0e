package infra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/machineset"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/config"
	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// serverTimeout is how long Nova may take to boot or to delete a server.
const serverTimeout = 20 * time.Minute

func (b *buildPlanner) planServer(g spec.Group, m state.Machine) {
	key := keyOf(kindServer, m.Name)
	serverGroupKey := b.planServerGroup(g)
	keypairKey := b.planKeypair()

	detail := strings.Trim(strings.Join([]string{g.Flavor, g.Image, m.Zone}, ", "), ", ")
	b.capabilities.countServers(b.quotaNeeded, m.Inputs.FlavorID, 1)
	if volume := g.RootVolume; volume.SizeGB > 0 {
		detail += fmt.Sprintf(", %d GB volume", volume.SizeGB)
		volumeType, _ := b.capabilities.volumeType("", volume.Type)
		for _, suffix := range []string{"", "_" + volumeType.Name} { // Cinder has quotas in all, and for each type.
			b.quotaNeeded["volumes"+suffix]++
			b.quotaNeeded["gigabytes"+suffix] += int64(volume.SizeGB)
		}
	}

	request := serverRequest{
		group:          g,
		serverGroupKey: serverGroupKey,
		keypairKey:     keypairKey,
		networks:       b.resolveFurtherNetworks(g),
		usersGroupIDs:  b.resolveSecurityGroups(g),
	}
	b.quotaNeeded["port"] += int64(len(request.networks.ids))

	s := b.createStep(key, detail, func(ctx context.Context) error { return b.createServer(ctx, m, request) })
	s.fix = "check the group's flavor, image, zones and rootVolume"
	s.needs = filter([]string{serverGroupKey, keypairKey}, func(key string) bool { return key != "" })
	s.needs = append(s.needs, failedOneDeleted(key), keyOf(kindPort, m.Name), kindRouterInterface)

	// The user-data holds the addresses of the API, so those must be known.
	s.needs = append(s.needs, kindLoadBalancer)
	if m.First || b.layout.Exposure == spec.None {
		s.needs = append(s.needs, kindFloatingIP)
	}
	if b.layout.FixedAddress {
		apiMachine, _ := machineset.APIMachine(b.record.Machines)
		s.needs = append(s.needs, keyOf(kindPort, apiMachine.Name))
	}
	b.plan.add(s)
}

// serverRequest is what the plan has settled about a new server.
type serverRequest struct {
	group                      spec.Group
	serverGroupKey, keypairKey string
	networks                   furtherNetworks
	usersGroupIDs              []string
}

func (b *buildPlanner) createServer(ctx context.Context, m state.Machine, planned serverRequest) error {
	p, g := b.provisioner, planned.group
	record := p.cluster.Record()
	var restore *bootstrap.Restore
	if m.First && record.Restore.IsUnderWay() {
		restore = &bootstrap.Restore{VolumeID: record.Restore.VolumeID}
	}
	userData, err := b.userData(g, *record.Machine(m.Name), record.Layout, restore)
	if err != nil {
		return err
	}

	bootKey := b.request.Secrets.Key(m.Name)
	request := openstack.NewServer{
		Name:           m.Name,
		FlavorID:       m.Inputs.FlavorID,
		ImageID:        m.Inputs.ImageID,
		PortID:         machinePortID(record, m.Name),
		Zone:           m.Zone,
		Keypair:        record.Resources[planned.keypairKey].ID,
		ServerGroupID:  record.Resources[planned.serverGroupKey].ID,
		Networks:       planned.networks.ids,
		RootVolumeGB:   g.RootVolume.SizeGB,
		RootVolumeType: g.RootVolume.Type,
		UserData:       userData,
		Secret:         config.Secret(bootKey),
		Metadata:       map[string]string{metadataClusterID: p.clusterID, metadataGroup: g.Name, bootstrap.KeyItem: bootKey},
	}
	if planned.networks.takeGroups {
		request.SecurityGroups = append([]string{p.storedID(securityGroupOf(m.Role))}, planned.usersGroupIDs...)
	}
	_, err = p.create(ctx, keyOf(kindServer, m.Name), func() (string, error) { return p.cloud.CreateServer(ctx, request) })
	return err
}

func (b *buildPlanner) userData(
	g spec.Group, m state.Machine, layout state.Layout, restore *bootstrap.Restore,
) ([]byte, error) {
	cluster, secrets := *b.spec, b.request.Secrets
	cluster.KubernetesVersion, cluster.EtcdVersion = m.Inputs.KubernetesVersion, m.Inputs.EtcdVersion
	flavor, _ := b.capabilities.flavor(g) // checkGroup reports one that is not found
	return bootstrap.Render(bootstrap.Server{
		Cluster:       &cluster,
		Group:         g,
		Name:          m.Name,
		Address:       m.Address,
		Subnet:        layout.Subnet,
		Endpoint:      apiEndpoint(layout),
		PublicAddress: layout.PublicAddress,
		First:         m.First,
		Restore:       restore,
		CPUs:          flavor.VCPUs,
		MemoryMB:      flavor.RAMMB,
		PKI:           secrets.PKI,
		EncryptionKey: secrets.EncryptionKey(),
		Protection:    ProtectionOf(m),
		Token:         secrets.Token(m.Name),
		Key:           secrets.Key(m.Name),
	})
}

// ProtectionOf returns what a control plane machine's API server is to do.
func ProtectionOf(m state.Machine) bootstrap.Protection {
	return bootstrap.Protection{EncryptsSecrets: m.Inputs.EncryptsSecrets, VerifiesKubelets: m.Inputs.VerifiesKubelets}
}

// planKeypair returns the key of the keypair for new servers, or "" if the spec has no public key.
func (b *buildPlanner) planKeypair() string {
	publicKey := strings.TrimSpace(b.spec.SSH.PublicKey)
	if publicKey == "" {
		return ""
	}
	cloud := b.provisioner.cloud
	key := keyOf(kindKeypair, cloud.Login().UserID, shortHash([]byte(publicKey)))
	if b.idOf(key) != "" || b.plan.provides(key) {
		return key
	}

	s := b.simpleCreateStep(key, func(ctx context.Context) (string, error) {
		if err := cloud.CreateKeypair(ctx, b.nameOf(key), publicKey); err != nil {
			return "", err
		}
		return b.nameOf(key), nil // Nova knows a keypair by its name.
	})
	s.fix = "use another kind of key in ssh.publicKey: an old Nova takes only RSA"
	b.plan.add(s)
	return key
}

// awaitServer waits until done accepts a server. what completes "waited for the server to".
func (p *Provisioner) awaitServer(
	ctx context.Context, id, what string, done func(server openstack.Server, found bool) bool,
) (server openstack.Server, found bool, err error) {
	limited, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()

	err = retry(limited, isTransient, func() (err error) {
		server, found, err = p.serverPoller.Wait(limited, id, done)
		return err
	})
	if limited.Err() != nil && ctx.Err() == nil {
		err = fault.
			Errorf("waited %s for server %s to %s, and it is still %s", serverTimeout, id, what, server.Status).
			WithFix(fixAskOperator)
	}
	return server, found, err
}

// awaitBuilt waits for a server to leave BUILD. found is false only if Nova has not shown it for inventory.MaxLag.
func (p *Provisioner) awaitBuilt(ctx context.Context, id string) (openstack.Server, bool, error) {
	var notFoundSince time.Time
	return p.awaitServer(ctx, id, "boot", func(server openstack.Server, found bool) bool {
		if found {
			notFoundSince = time.Time{}
			return server.Status != machineset.StatusBuilding
		}
		if notFoundSince.IsZero() {
			notFoundSince = time.Now()
		}
		return time.Since(notFoundSince) >= inventory.MaxLag
	})
}

// awaitBoot waits for a new machine's server to be ACTIVE, and records that.
func (p *Provisioner) awaitBoot(ctx context.Context, g spec.Group, m state.Machine) error {
	id := ServerID(p.cluster.Record(), m.Name)
	server, found, err := p.awaitBuilt(ctx, id)
	switch {
	case err != nil:
		return err
	case !found || server.Status == machineset.StatusSoftDeleted:
		return fault.
			Errorf("Nova no longer shows server %s, which was booting", id).
			WithFix("run this command again, which replaces it if it is gone")
	case server.Status == machineset.StatusError:
		return p.deleteFailedServer(ctx, g, m, server)
	}
	return p.cluster.Change(ctx, func(r *state.Record) { r.Machine(m.Name).Stage = state.Booted })
}

// deleteFailedServer deletes a server that went from BUILD to ERROR, and so holds no data, with its port. It always
// returns an error, and does not try again: the same request would fail too.
func (p *Provisioner) deleteFailedServer(
	ctx context.Context, g spec.Group, m state.Machine, server openstack.Server,
) error {
	// A list leaves out the fault of a server that found no host.
	if detailed, err := p.cloud.Server(ctx, server.ID); err == nil {
		server = detailed
	}
	key, id, message := keyOf(kindServer, m.Name), server.ID, server.Fault.Message

	// The server of an unanswered create may be running on the port, and would be cut off without it.
	portMayBeInUse := p.cluster.Record().Resources[key].Unanswered > 0
	if portMayBeInUse {
		deleteErr := p.deleteAndForget(ctx, key, id)
		failure := fault.
			Errorf("server %s failed, and is deleted; Nova says %q; an earlier create may have taken its port", id, message).
			WithFix("run this command again")
		return errors.Join(failure, deleteErr)
	}

	cause, fix := explainBootFailure(g, m, message)
	if err := p.deleteMachineResources(ctx, m.Name); err != nil {
		return fault.
			Errorf("server %s failed, Nova says %q%s; and deleting it failed: %w", id, message, cause, err).
			WithFix("%s", fix)
	}
	saveErr := p.cluster.Change(ctx, func(r *state.Record) { r.Machine(m.Name).Address = netip.Addr{} })
	failure := fault.
		Errorf("server %s failed, and is deleted; Nova says %q%s", id, cmp.Or(message, "nothing"), cause).
		WithFix("%s", fix)
	return errors.Join(failure, saveErr)
}

// explainBootFailure reads Nova's fault. cause is empty, or a clause to append to Nova's words.
func explainBootFailure(g spec.Group, m state.Machine, novaMessage string) (cause, fix string) {
	switch {
	case !strings.Contains(novaMessage, "No valid host"):
		return "", "choose another flavor, image or zone, or ask the cloud's operator"
	case g.Placement == "anti-affinity" || g.Placement == "affinity":
		cause = fmt.Sprintf("; the likely cause is the placement %s of group %q, for which the zone has too few hosts",
			g.Placement, g.Name)
		return cause, "use soft-" + g.Placement
	default:
		cause = fmt.Sprintf("; no host has room for flavor %s in zone %q", g.Flavor, m.Zone)
		return cause, "choose another flavor or zone, or ask the cloud's operator"
	}
}

// ConsoleLog returns the end of what a machine's server wrote to its console.
func (p *Provisioner) ConsoleLog(ctx context.Context, machine string, lines int) (string, error) {
	return p.cloud.ConsoleLog(ctx, ServerID(p.cluster.Record(), machine), lines)
}

// WithdrawKey deletes the key of a machine's user-data from its server's metadata. It returns once Nova shows the
// server without it, since a 404 to the delete may also mean that Nova has lost sight of the server.
func (p *Provisioner) WithdrawKey(ctx context.Context, machine string) error {
	id := ServerID(p.cluster.Record(), machine)
	what := "the deletion of " + bootstrap.KeyItem + " from the metadata of server " + id
	return awaitVisible(ctx, what, func() (bool, error) {
		err := retryWrite(ctx, func() error { return p.cloud.DeleteServerMetadata(ctx, id, bootstrap.KeyItem) })
		if err != nil {
			return false, err
		}
		server, err := p.cloud.Server(ctx, id)
		return server.Metadata[bootstrap.KeyItem] == "", err
	})
}
