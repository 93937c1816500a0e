package state

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

// KeptLocation returns the start of the names of the files that Keep writes.
func (c *Cluster) KeptLocation() string { return c.store.location + "/" + c.Mark() }

// Keep writes files beside the cluster's folder, where Forget leaves them. Each name gets the cluster's mark in front.
// If the store has a passphrase, they are age files that it opens.
func (c *Cluster) Keep(ctx context.Context, bySuffix map[string][]byte) error {
	if err := c.Hold(ctx); err != nil {
		return err
	}

	for _, suffix := range slices.Sorted(maps.Keys(bySuffix)) {
		content := bySuffix[suffix]
		var err error
		if c.store.HasPassphrase() {
			content, err = encryptWithPassphrase(content, c.store.options)
		}
		if err == nil {
			err = c.store.write(ctx, c.Mark()+suffix, content)
		}
		if err != nil {
			return fmt.Errorf("write %s%s: %w", c.KeptLocation(), suffix, err)
		}
	}
	return nil
}
