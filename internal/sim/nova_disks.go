package sim

import (
	"cmp"
	"encoding/json"
	"net/http"
)

// disk is one entry of block_device_mapping_v2. Only a new volume, blank or from an image, is simulated.
type disk struct {
	Source      string      `json:"source_type"`
	Destination string      `json:"destination_type"`
	ImageID     string      `json:"uuid"`
	BootIndex   json.Number `json:"boot_index"`
	Size        int         `json:"volume_size"`
	Type        string      `json:"volume_type"`
	Delete      bool        `json:"delete_on_termination"`
}

func invalidMapping(format string, args ...any) error {
	return refuse(http.StatusBadRequest, "Block Device Mapping is Invalid: "+format, args...)
}

func (c *Cloud) readDisks(r *call, boot *bootRequest) error {
	schema := novaSchema{name: "block_device_mapping_v2", since: map[string]int{
		"source_type": 0, "destination_type": 0, "uuid": 0, "boot_index": 0, "volume_size": 0, "delete_on_termination": 0,
		"device_name": 0, "device_type": 0, "disk_bus": 0, "guest_format": 0, "tag": 42, "volume_type": 67,
	}}
	for _, raw := range boot.Mappings {
		var d disk
		if err := schema.read(r, raw, &d); err != nil {
			return err
		}
		if d.Source == "image" && d.Destination == "local" && d.ImageID == boot.Image {
			continue // says the same as imageRef
		}
		if err := c.checkDisk(r, d); err != nil {
			return err
		}
		boot.disks = append(boot.disks, d)
	}

	flavor := c.nova.flavors.mustGet(boot.Flavor)
	switch roots := where(boot.disks, func(d disk) bool { return d.BootIndex == "0" }); {
	case boot.Image == "" && len(boot.Mappings) == 0:
		return refuse(http.StatusBadRequest, "Missing imageRef attribute")
	case len(roots) == 0 && boot.Image != "":
		return c.checkRootImage(r, boot.Image, flavor, 0)
	case len(roots) != 1 || boot.Image != "":
		return invalidMapping("Boot sequence for the instance and image/block device mapping combination is not valid.")
	default:
		return c.checkRootImage(r, roots[0].ImageID, flavor, roots[0].Size)
	}
}

func (c *Cloud) checkDisk(r *call, d disk) error {
	_, unknownType := c.volumeType(d.Type)
	switch {
	case d.Destination != "volume", d.Source != "image" && d.Source != "blank":
		return refuse(http.StatusNotImplemented,
			"The simulator maps only images and blanks to volumes, not %s to %s.", d.Source, d.Destination)
	case d.Type != "" && unknownType != nil:
		return refuse(http.StatusBadRequest, "Volume type %s could not be found.", d.Type)
	case d.Source == "image" && c.visibleImage(r, d.ImageID) == nil:
		return invalidMapping("failed to get image %s.", d.ImageID)
	case d.Size <= 0:
		return refuse(http.StatusBadRequest, "Images with destination_type 'volume' need to have a non-zero size specified")
	}
	return nil
}

// checkRootImage checks that an image fits the flavor or, if volumeSize is not zero, a volume of that size.
func (c *Cloud) checkRootImage(r *call, id string, flavor *Flavor, volumeSize int) error {
	const gib = int64(1) << 30
	switch image := c.visibleImage(r, id); {
	case image == nil:
		return refuse(http.StatusBadRequest, "Can not find requested image")
	case image.Status != imageActive:
		return refuse(http.StatusBadRequest, "Image %s is not active.", id)
	case flavor.RAM < image.MinRAM:
		return refuse(http.StatusBadRequest, "Flavor's memory is too small for requested image.")
	case volumeSize > 0 && volumeSize < image.MinDisk:
		return refuse(http.StatusBadRequest, "Volume is smaller than the minimum size specified in image metadata. "+
			"Volume size is %d bytes, minimum size is %d bytes.", int64(volumeSize)*gib, int64(image.MinDisk)*gib)
	case volumeSize > 0:
	case flavor.Disk == 0 && !r.token.admin:
		return refuse(http.StatusForbidden, "Only volume-backed servers are allowed for flavors with zero disk.")
	case flavor.Disk == 0:
	case image.Size > int64(flavor.Disk)*gib:
		return refuse(http.StatusBadRequest,
			"Flavor's disk is too small for requested image. Flavor disk is %d bytes, image is %d bytes.",
			int64(flavor.Disk)*gib, image.Size)
	case image.MinDisk > flavor.Disk:
		return refuse(http.StatusBadRequest, "Flavor's disk is smaller than the minimum size specified in image metadata. "+
			"Flavor disk is %d bytes, minimum size is %d bytes.", int64(flavor.Disk)*gib, int64(image.MinDisk)*gib)
	}
	return nil
}

// makeDisk makes and attaches a volume. Only now does Cinder have its say on quota and zone.
func (c *Cloud) makeDisk(server *Server, d disk) error {
	want := Volume{ProjectID: server.ProjectID, Size: d.Size, Zone: server.Zone, ImageID: d.ImageID}
	if c.opts.Cinder.CrossZoneAttach {
		want.Zone = c.cinderZones()[0]
	}

	t := must(c.volumeType(cmp.Or(d.Type, "standard")))
	if err := c.checkNewVolume(want, Volume{}, t); err != nil {
		return err
	}

	v := c.newVolume(want, t)
	device := c.addMapping(server.ID, v.ID)
	if d.BootIndex == "0" {
		device = "/dev/sda"
	}

	c.completeAttachment(v, server.ID, device)
	if d.Delete {
		server.ownVolumes = append(server.ownVolumes, v.ID)
	}
	return nil
}
