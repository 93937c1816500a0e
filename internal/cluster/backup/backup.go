// Package backup is the stored form of etcd's backups: their names, their encryption, the two places that can hold
// them, and which of them are kept. The cluster has only the public key, so it can write a backup but not read one.
//
// A backup is a snapshot of etcd, compressed with gzip and encrypted with age.
package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"cleat/internal/fault"
)

// formatVersion is that of a backup's description, and stands for the layout of its data too.
const formatVersion = 1

// Reason says why a backup was taken.
type Reason string

// The reasons.
const (
	Scheduled     Reason = "scheduled"
	Manual        Reason = "manual"
	BeforeUpgrade Reason = "upgrade"
	BeforeRestore Reason = "restore"
)

// IsKnown reports whether a reason is one of the four.
func (r Reason) IsKnown() bool {
	return slices.Contains([]Reason{Scheduled, Manual, BeforeUpgrade, BeforeRestore}, r)
}

// timeLayout makes names sort by time.
const timeLayout = "20060102T150405Z"

// Backup describes one backup.
type Backup struct {
	// Name is like 20270131T120000Z-scheduled, and holds the next two fields.
	Name   string    `json:"name"`
	Taken  time.Time `json:"taken"`
	Reason Reason    `json:"reason"`
	// KubernetesVersion is empty if the API did not answer at the time.
	KubernetesVersion string `json:"kubernetesVersion"`
	// Size is that of the stored bytes.
	Size int64 `json:"size"`
}

// New returns a backup that has yet to be written.
func New(taken time.Time, reason Reason, kubernetesVersion string) Backup {
	taken = taken.UTC().Truncate(time.Second)
	name := taken.Format(timeLayout) + "-" + string(reason)
	return Backup{Name: name, Taken: taken, Reason: reason, KubernetesVersion: kubernetesVersion}
}

// ParseName returns as much of a backup as its name tells.
func ParseName(name string) (b Backup, ok bool) {
	stamp, reason, _ := strings.Cut(name, "-")
	taken, err := time.Parse(timeLayout, stamp)
	b = New(taken, Reason(reason), "")
	return b, err == nil && b.Reason.IsKnown() && b.Name == name
}

func sortNewestFirst(backups []Backup) {
	slices.SortFunc(backups, func(a, b Backup) int { return strings.Compare(b.Name, a.Name) })
}

// description is what is stored beside a backup's data, once all of that is there.
type description struct {
	Version           int    `json:"version"`
	KubernetesVersion string `json:"kubernetesVersion"`
	Size              int64  `json:"size"`
}

func (b Backup) description() []byte {
	text, _ := json.Marshal(description{Version: formatVersion, KubernetesVersion: b.KubernetesVersion, Size: b.Size})
	return text
}

// described completes a backup from its stored description.
func (b Backup) described(text []byte) (Backup, error) {
	var d description
	if err := json.Unmarshal(text, &d); err != nil || d.Version < 1 {
		return b, fmt.Errorf("the description of backup %s is damaged", b.Name)
	}
	if d.Version > formatVersion {
		return b, fault.Errorf("backup %s has format version %d, which this cleat does not read", b.Name, d.Version).
			WithFix("use a newer cleat")
	}
	b.KubernetesVersion, b.Size = d.KubernetesVersion, d.Size
	return b, nil
}

// ErrGone is the cause for a backup that was listed and is no longer there.
var ErrGone = errors.New("it is gone")

// Store is a place for one cluster's backups.
type Store interface {
	fmt.Stringer
	// List returns the backups that are whole, newest first, with only what their names tell.
	List(ctx context.Context) ([]Backup, error)
	// Describe completes a backup of the list.
	Describe(ctx context.Context, b Backup) (Backup, error)
	// Write stores a backup. It is listed only once all of it is there.
	Write(ctx context.Context, b Backup, data io.Reader) error
	// Delete removes the backups that match, with whatever a write that was cut short has left of them.
	Delete(ctx context.Context, match func(b Backup, isWhole bool) bool) error
}
