package spec

import (
	"cmp"
	"slices"
	"time"

	"cleat/internal/fault"
)

// Store is where etcd's backups are kept.
type Store string

// The values of backup.store.
const (
	AutoStore   Store = "auto" // SwiftStore if the login may use Swift, or else VolumeStore
	SwiftStore  Store = "swift"
	VolumeStore Store = "volume"
	NoStore     Store = "none"
)

const (
	defaultBackupInterval = "1h"
	defaultRetentionDays  = 14
	defaultBackupVolumeGB = 10

	shortestBackupInterval = time.Minute
	longestBackupInterval  = 24 * time.Hour
	maxRetentionDays       = 3650
)

// Backup says how etcd is saved.
type Backup struct {
	Store Store `yaml:"store,omitempty" json:"store,omitempty"`
	// Interval is a duration, like 30m.
	Interval string `yaml:"interval,omitempty" json:"interval,omitempty"`
	// RetentionDays is how long one backup of each day is kept.
	RetentionDays int `yaml:"retentionDays,omitempty" json:"retentionDays,omitempty"`
	// VolumeSizeGB is the size with which the volume of a VolumeStore is created.
	VolumeSizeGB int `yaml:"volumeSizeGB,omitempty" json:"volumeSizeGB,omitempty"`
}

// Every returns the interval of a spec that Parse has accepted.
func (b Backup) Every() time.Duration {
	interval, _ := time.ParseDuration(b.Interval)
	return interval
}

func (b *Backup) fillDefaults() {
	b.Store = cmp.Or(b.Store, AutoStore)
	b.Interval = cmp.Or(b.Interval, defaultBackupInterval)
	b.RetentionDays = cmp.Or(b.RetentionDays, defaultRetentionDays)
	b.VolumeSizeGB = cmp.Or(b.VolumeSizeGB, defaultBackupVolumeGB)
}

func (b *Backup) check(p *Problems) {
	if !slices.Contains([]Store{AutoStore, SwiftStore, VolumeStore, NoStore}, b.Store) {
		p.Add(fault.Errorf("backup.store is %q", b.Store).WithSetting("backup.store").
			WithFix("use auto, swift, volume or none"))
	}
	if b.Every() < shortestBackupInterval || b.Every() > longestBackupInterval {
		p.Add(fault.Errorf("backup.interval is %q", b.Interval).WithSetting("backup.interval").
			WithFix("write a time from 1m to 24h, with its unit"))
	}
	if b.RetentionDays < 1 || b.RetentionDays > maxRetentionDays {
		p.Add(fault.Errorf("backup.retentionDays is %d", b.RetentionDays).WithSetting("backup.retentionDays").
			WithFix("use 1 to %d", maxRetentionDays))
	}
	if b.VolumeSizeGB < 1 {
		p.Add(fault.Errorf("backup.volumeSizeGB is %d", b.VolumeSizeGB).WithSetting("backup.volumeSizeGB").
			WithFix("use 1 or more"))
	}
}
