package state

import (
	"context"

	"cleat/internal/fault"
)

// identity is the stored format of the file of that name: enough to find the cluster's resources in the cloud when
// state.json is lost. A state gets one at its next write if it has none.
type identity struct {
	Version   int    `json:"version"`
	Name      string `json:"name"`
	ID        string `json:"id"`
	ProjectID string `json:"projectID,omitempty"`
	Region    string `json:"region,omitempty"`
}

// readIdentity fills in c.identity. Without an identity file, only a sealed state's key tells the ID.
func (c *Cluster) readIdentity() error {
	if !c.content.has(identityFile) {
		if c.key != nil {
			c.identity.ID = c.key.id
		}
		return nil
	}

	if err := decode(c.content[identityFile], &c.identity); err != nil {
		return fault.Errorf("read %s: %w", c.where(identityFile), err).WithFix("or remove it")
	}
	if c.identity.Name != c.Name {
		return c.errCopyOf(identityFile, c.identity.Name)
	}
	return nil
}

// saveIdentity brings the identity file up to date with a record.
func (c *Cluster) saveIdentity(ctx context.Context, record *Record) error {
	wanted := identity{
		Version: formatVersion, Name: c.Name, ID: record.ID, ProjectID: record.ProjectID, Region: record.Region,
	}
	if record.ProjectID == "" {
		wanted.ProjectID, wanted.Region = c.identity.ProjectID, c.identity.Region
	}
	// An ID that stands in for a lost one may be mistyped, and must not become the stored truth.
	if wanted == c.identity || record.Lost {
		return nil
	}

	text, err := encode(wanted)
	if err != nil {
		return err
	}
	if err := c.put(ctx, identityFile, text); err != nil {
		return err
	}
	c.identity = wanted
	return nil
}

// MayHaveResources is false only if the cluster was never built, whatever has happened to its state.json.
func (c *Cluster) MayHaveResources() bool {
	c.writing <- struct{}{}
	defer func() { <-c.writing }()
	record := c.Record()
	return record.Lost || record.ProjectID != "" || len(record.Resources) > 0 || c.identity.ProjectID != ""
}
