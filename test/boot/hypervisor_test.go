//go:build e2e

package boot

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/instanceactions"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"k8s.io/apimachinery/pkg/util/wait"
)

// hypervisor runs a guest for each server of a project, and does to it what Nova and Cinder have recorded.
// In the lab, a server is only a network namespace with its ports.
type hypervisor struct {
	*project
	t          *testing.T
	dir        string
	namespaces string // the lab's folder of them
	stockDisk  string

	mutex        sync.Mutex
	preparedDisk string
	instances    map[string]*instance // by server ID
}

// instance is a guest, with what the hypervisor has last seen of its server.
type instance struct {
	*guest
	booted  time.Time
	updated time.Time
	reboots int
}

// startHypervisor follows the cloud until the test's later clean-ups have run.
func startHypervisor(t *testing.T, p *project) *hypervisor {
	// The path of QEMU's socket must be short, which that of t.TempDir is not.
	dir, err := os.MkdirTemp("", "guests")
	must(t, err)
	h := &hypervisor{
		project: p, t: t, dir: dir, namespaces: setting(t, "LAB_GUESTS"), stockDisk: stockDisk(t),
		instances: map[string]*instance{},
	}

	ctx, stop := context.WithCancel(context.Background())
	var following sync.WaitGroup
	following.Go(func() {
		wait.UntilWithContext(ctx, func(context.Context) {
			if err := h.follow(); err != nil {
				h.logf("will try again: %v", err)
			}
		}, 2*time.Second)
	})
	t.Cleanup(func() {
		stop()
		following.Wait()
		for _, i := range h.instances {
			i.powerOff()
		}
		must(t, os.RemoveAll(dir))
	})
	return h
}

func (h *hypervisor) logf(format string, args ...any) {
	fmt.Printf("%s hypervisor: %s\n", time.Now().Format(time.TimeOnly), fmt.Sprintf(format, args...))
}

// setPreparedDisk chooses the disk of the next servers whose image is not the stock one.
func (h *hypervisor) setPreparedDisk(path string) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.preparedDisk = path
}

// guests returns a copy of each instance whose name has that part, in the order of their names.
func (h *hypervisor) guests(part string) []instance {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	var found []instance
	for _, i := range h.instances {
		if strings.Contains(i.name, part) {
			g, copied := *i.guest, *i
			copied.guest = &g
			found = append(found, copied)
		}
	}
	slices.SortFunc(found, func(a, b instance) int { return strings.Compare(a.name, b.name) })
	return found
}

// follow brings every guest in line with its server.
func (h *hypervisor) follow() error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	all, err := listAll(servers.List(h.nova, servers.ListOpts{AllTenants: true, TenantID: h.id}), servers.ExtractServers)
	if err != nil {
		return err
	}

	var failures []error
	deleted := maps.Clone(h.instances)
	for _, s := range all {
		delete(deleted, s.ID)
		failures = append(failures, h.followServer(s))
	}
	for id, i := range deleted {
		h.logf("%s is deleted", i.name)
		i.powerOff()
		delete(h.instances, id)
		failures = append(failures, os.RemoveAll(i.dir))
	}
	return errors.Join(failures...)
}

func (h *hypervisor) followServer(s servers.Server) error {
	if h.instances[s.ID] == nil {
		if s.Status != "ACTIVE" || s.TaskState != "" {
			return nil
		}
		g, err := h.install(s)
		if err != nil {
			return fmt.Errorf("install %s: %w", s.Name, err)
		}
		h.instances[s.ID] = &instance{guest: g}
	}

	i := h.instances[s.ID]
	i.metadata = s.Metadata
	if err := h.followPower(i, s); err != nil {
		return fmt.Errorf("power of %s: %w", s.Name, err)
	}
	if !i.isVirtual || i.cutPower == nil {
		return nil
	}
	return h.followVolumes(i.guest, s)
}

func (h *hypervisor) install(s servers.Server) (*guest, error) {
	if !s.ConfigDrive || s.Userdata == nil {
		return nil, errors.New("it lacks a config drive or user-data")
	}
	userData, err := base64.StdEncoding.DecodeString(*s.Userdata)
	if err != nil {
		return nil, err
	}

	image := h.images[fmt.Sprint(s.Image["id"])]
	g := &guest{
		name: s.Name, id: s.ID, zone: s.AvailabilityZone, userData: userData,
		disk: h.preparedDisk, isVirtual: image == virtualImage, hostNet: filepath.Join(h.namespaces, s.ID),
	}
	if image == stockImage {
		g.disk = h.stockDisk
	}
	if err := g.install(h.t, filepath.Join(h.dir, s.ID)); err != nil {
		return nil, err
	}
	if g.nics, err = bridgePorts(g.hostNet); err != nil {
		return nil, err
	}

	// test/boot/look finds the guest's shell by this file.
	where := fmt.Appendf(nil, "%s %s\n", g.hostNet, g.address())
	return g, os.WriteFile(strings.TrimSuffix(g.console, ".log")+".shell", where, 0o600)
}

// followPower cuts the power of a server that is stopped or rebooted, and turns on one that is active.
func (h *hypervisor) followPower(i *instance, s servers.Server) error {
	reboots := i.reboots
	if !s.Updated.Equal(i.updated) {
		actions, err := listAll(instanceactions.List(h.nova, s.ID, nil), instanceactions.ExtractInstanceActions)
		if err != nil {
			return err
		}
		reboots = len(slices.DeleteFunc(actions, func(a instanceactions.InstanceAction) bool { return a.Action != "reboot" }))
	}

	mustStop := s.Status == "SHUTOFF" || reboots > i.reboots
	i.updated, i.reboots = s.Updated, reboots
	if mustStop && i.cutPower != nil {
		h.logf("%s loses its power", i.name)
		i.powerOff()
	}
	if s.Status != "ACTIVE" || i.cutPower != nil {
		return nil
	}

	h.logf("%s boots at %s", i.name, i.address())
	i.booted = time.Now()
	return i.powerOn()
}

func (h *hypervisor) followVolumes(g *guest, s servers.Server) error {
	detached := maps.Clone(g.volumes)
	for _, attached := range s.AttachedVolumes {
		delete(detached, attached.ID)
		if err := h.followVolume(g, attached.ID); err != nil {
			return err
		}
	}

	for id := range detached {
		h.logf("%s loses volume %s", g.name, id)
		if err := g.unplugVolume(id); err != nil {
			return err
		}
		delete(g.volumes, id)
	}
	return nil
}

func (h *hypervisor) followVolume(g *guest, id string) error {
	volume, err := volumes.Get(context.Background(), h.cinder, id).Extract()
	if err != nil {
		return err
	}

	size, isPlugged := g.volumes[id]
	switch {
	case !isPlugged:
		err = g.plugVolume(id, volume.Size)
	case size != volume.Size:
		err = g.resizeVolume(id, volume.Size)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	h.logf("%s has volume %s with %d GiB", g.name, id, volume.Size)
	g.volumes[id] = volume.Size
	return nil
}
