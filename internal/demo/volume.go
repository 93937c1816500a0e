package demo

import (
	"context"
	"fmt"
	"slices"
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	gib = 1 << 30
	// zoneKey is the label by which the driver's node service tells a Node's zone.
	zoneKey = "topology.cinder.csi.openstack.org/zone"
)

// claim is a volume that a pod on one Node needs. Its methods call the driver as the sidecars do.
type claim struct {
	*environment
	driver spec.ControllerClient
	access *spec.VolumeCapability

	node, serverID, zone string
	volumeID             string
}

func (e *environment) useVolume(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	node, err := e.kube.Client.CoreV1().Nodes().Get(ctx, "worker-2", metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("read Node worker-2: %w", err)
	}

	plainText := grpc.WithTransportCredentials(insecure.NewCredentials())
	conn, err := grpc.NewClient(e.driverAddress, plainText, grpc.WithNoProxy())
	if err != nil {
		return fmt.Errorf("connect to the volume driver: %w", err)
	}
	defer conn.Close()

	c := &claim{
		environment: e,
		driver:      spec.NewControllerClient(conn),
		node:        node.Name,
		serverID:    strings.TrimPrefix(node.Spec.ProviderID, "openstack:///"),
		zone:        node.Labels[corev1.LabelTopologyZone],
		access: &spec.VolumeCapability{
			AccessType: &spec.VolumeCapability_Mount{Mount: &spec.VolumeCapability_MountVolume{}},
			AccessMode: &spec.VolumeCapability_AccessMode{Mode: spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
		},
	}

	for _, call := range []func(context.Context) error{c.create, c.attach, c.grow, c.release} {
		if err := call(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *claim) create(ctx context.Context) error {
	zone := []*spec.Topology{{Segments: map[string]string{zoneKey: c.zone}}}
	created, err := c.driver.CreateVolume(ctx, &spec.CreateVolumeRequest{
		Name:                      "data",
		CapacityRange:             &spec.CapacityRange{RequiredBytes: 10 * gib},
		VolumeCapabilities:        []*spec.VolumeCapability{c.access},
		AccessibilityRequirements: &spec.TopologyRequirement{Requisite: zone, Preferred: zone},
	})
	if err != nil {
		return fmt.Errorf("create the volume: %w", err)
	}

	c.volumeID = created.GetVolume().GetVolumeId()
	volumes := c.cloud.Volumes()
	if len(volumes) != 1 || volumes[0].ID != c.volumeID {
		return fmt.Errorf("the cloud should hold volume %s and no other, but has %+v", c.volumeID, volumes)
	}
	c.sayf("%s is %d GiB, in zone %s", volumes[0].Name, volumes[0].Size, volumes[0].Zone)
	return nil
}

func (c *claim) attach(ctx context.Context) error {
	_, err := c.driver.ControllerPublishVolume(ctx, &spec.ControllerPublishVolumeRequest{
		VolumeId: c.volumeID, NodeId: c.serverID, VolumeCapability: c.access,
	})
	if err != nil {
		return fmt.Errorf("attach the volume: %w", err)
	}
	if !slices.Contains(c.cloud.ServerVolumes(c.serverID), c.volumeID) {
		return fmt.Errorf("volume %s should be attached to server %s", c.volumeID, c.serverID)
	}
	c.sayf("attached to %s", c.node)
	return nil
}

func (c *claim) grow(ctx context.Context) error {
	const size = 20 * gib
	_, err := c.driver.ControllerExpandVolume(ctx, &spec.ControllerExpandVolumeRequest{
		VolumeId: c.volumeID, CapacityRange: &spec.CapacityRange{RequiredBytes: size}, VolumeCapability: c.access,
	})
	if err != nil {
		return fmt.Errorf("grow the volume: %w", err)
	}

	err = c.await(ctx, "the server's disk to grow", func() (bool, error) {
		return c.cloud.AttachedBytes(c.serverID)[c.volumeID] == size, nil
	})
	if err == nil {
		c.sayf("grown to %d GiB while attached", size/gib)
	}
	return err
}

func (c *claim) release(ctx context.Context) error {
	_, err := c.driver.ControllerUnpublishVolume(ctx, &spec.ControllerUnpublishVolumeRequest{
		VolumeId: c.volumeID,
		NodeId:   c.serverID,
	})
	if err != nil {
		return fmt.Errorf("detach the volume: %w", err)
	}
	if _, err = c.driver.DeleteVolume(ctx, &spec.DeleteVolumeRequest{VolumeId: c.volumeID}); err != nil {
		return fmt.Errorf("delete the volume: %w", err)
	}

	err = c.await(ctx, "the volume to go", func() (bool, error) { return len(c.cloud.Volumes()) == 0, nil })
	if err == nil {
		c.sayf("detached and deleted")
	}
	return err
}
