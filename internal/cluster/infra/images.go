package infra

import (
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// readUnlistedImages looks for the images of the spec that Glance's default list lacks.
func (p *Provisioner) readUnlistedImages(ctx context.Context, machines []state.Machine, c *capabilities) error {
	var unlisted []string
	for _, g := range p.cluster.Spec.Groups {
		isNamed := func(i openstack.Image) bool { return i.ID == g.Image || i.Name == g.Image }
		if !slices.ContainsFunc(c.images, isNamed) && !slices.Contains(unlisted, g.Image) {
			unlisted = append(unlisted, g.Image)
		}
	}

	for _, wanted := range unlisted {
		if err := p.readUnlistedImage(ctx, wanted, machines, c); err != nil {
			return err
		}
	}
	return nil
}

// readUnlistedImage adds the images with an ID or a name to the capabilities. Any project can publish a community
// image, or share one, under any name. So those come last, and never take the place of the project's or the cloud's.
func (p *Provisioner) readUnlistedImage(
	ctx context.Context, wanted string, machines []state.Machine, c *capabilities,
) error {
	if uuid.Validate(wanted) == nil {
		// An image that cannot be read is reported as missing later.
		if image, err := p.cloud.Image(ctx, wanted); err == nil {
			c.addImages(image)
		}
		return nil
	}

	hidden, err := retryRead(ctx, func(ctx context.Context) ([]openstack.Image, error) {
		return p.cloud.HiddenImagesNamed(ctx, wanted)
	})
	if err != nil || len(hidden) > 0 {
		c.addImages(hidden...)
		return err
	}

	ofOtherProjects, err := retryRead(ctx, func(ctx context.Context) ([]openstack.Image, error) {
		return p.cloud.OfferedImagesNamed(ctx, wanted)
	})
	if err != nil {
		return err
	}
	for _, image := range ofOtherProjects {
		if err := p.checkPublisher(ctx, image, machines); err != nil {
			c.untrustedImages[wanted] = err
			continue
		}
		c.addImages(image)
		c.imageWarnings[image.ID] = fmt.Sprintf("image %q is %s, a community or shared image of project %s: "+
			"any project can offer an image of that name, so give the ID to be sure of this one",
			wanted, image.ID, image.ProjectID)
	}
	return nil
}

// checkPublisher lets another project's image stand for its name in this cluster only if no server can have been made
// from that name yet, or one was made from this image or from an earlier one of the same project.
func (p *Provisioner) checkPublisher(ctx context.Context, image openstack.Image, machines []state.Machine) error {
	var inUse []string
	for _, m := range machines {
		if m.Inputs.Image == image.Name && m.Inputs.ImageID != "" && !slices.Contains(inUse, m.Inputs.ImageID) {
			inUse = append(inUse, m.Inputs.ImageID)
		}
	}
	if slices.Contains(inUse, image.ID) {
		return nil
	}
	for _, id := range inUse {
		earlier, err := p.cloud.Image(ctx, id) // One that cannot be read proves nothing.
		if err == nil && earlier.ProjectID == image.ProjectID {
			return nil
		}
	}

	const fix = "if you trust that project, give the ID as the image"
	switch {
	case len(inUse) > 0:
		return fault.
			Errorf("the image %q that the cluster's servers were made from is no longer offered, "+
				"and %s of project %s only has its name", image.Name, image.ID, image.ProjectID).
			WithFix(fix)
	case slices.ContainsFunc(machines, func(m state.Machine) bool { return m.Inputs.Unknown }):
		return fault.
			Errorf("the state does not say which image some servers were made from, "+
				"and %q is %s, a community or shared image of project %s", image.Name, image.ID, image.ProjectID).
			WithFix(fix)
	}
	return nil
}

// addImages adds each image once, though one group may give its ID and another its name.
func (c *capabilities) addImages(images ...openstack.Image) {
	for _, image := range images {
		if !slices.ContainsFunc(c.images, func(known openstack.Image) bool { return known.ID == image.ID }) {
			c.images = append(c.images, image)
		}
	}
}
