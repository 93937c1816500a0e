package state

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

// KeptLocation returns the start of the names of the files that Keep writes.
func (c *Cluster) KeptLocation() string { return c.store.location + "/" + c.Mark() }

// EncryptsKept reports whether Keep uses the passphrase. It does so only with one that has opened this cluster's keys,
// since a mistyped one would lock the files for good. Secrets must have been called.
func (c *Cluster) EncryptsKept() bool { return c.Sealed() || c.secretsWereEncrypted }

// Keep writes files beside the cluster's folder, where Forget leaves them. Each name gets the cluster's mark in front.
// They are age files if EncryptsKept says so.
func (c *Cluster) Keep(ctx context.Context, bySuffix map[string][]byte) error {
	if err := c.Hold(ctx); err != nil {
		return err
	}

	for _, suffix := range slices.Sorted(maps.Keys(bySuffix)) {
		content := bySuffix[suffix]
		var err error
		if c.EncryptsKept() {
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
