package metadata

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"cleat/internal/config"
)

// devices makes a folder that stands in for /dev. The links are those of udev, from a label to a device.
func devices(t *testing.T, disks map[string][]byte, links map[string]string) string {
	t.Helper()
	dev := t.TempDir()
	for name, disk := range disks {
		save(t, dev, name, disk)
	}
	check(t, os.MkdirAll(filepath.Join(dev, "disk/by-label"), 0o755))
	for label, device := range links {
		check(t, os.Symlink("../../"+device, filepath.Join(dev, "disk/by-label", label)))
	}
	return dev
}

func TestTheSearchFindsOnlyAnUnambiguousDrive(t *testing.T) {
	own, other := novaISO(t, "config-2", usual()), novaISO(t, "config-2", files{latest: document(otherID)})
	upper, unlabelled := fatOf(t, 12, "CONFIG-2", usual()), novaISO(t, "data", files{latest: document(otherID)})
	type disks = map[string][]byte
	type links = map[string]string
	for name, c := range map[string]struct {
		disks disks
		links links
		want  []string // in the error
	}{
		"link":                     {disks: disks{"sr0": own, "vdb": unlabelled}, links: links{"config-2": "sr0"}},
		"link in capitals":         {disks: disks{"vdc": upper, "vdb": unlabelled}, links: links{"CONFIG-2": "vdc"}},
		"no link":                  {disks: disks{"vda": make([]byte, mib), "vdb": unlabelled, "vdc": upper, "sr1": nil}},
		"link to nothing":          {disks: disks{"sr1": own}, links: links{"config-2": "sr0"}},
		"link to a reused device":  {disks: disks{"sr1": own, "vdb": unlabelled}, links: links{"config-2": "vdb"}},
		"a disk and its partition": {disks: disks{"sda": partitioned(t, 512, nil, own), "sda2": own}},
		"network disks are spared": {disks: disks{"sr0": own, "nbd0": other}},
		"none": {
			disks: disks{"vda": partitioned(t, 512, nil, nil)[:slotSize], "vdb": unlabelled},
			want:  []string{"none of the 2 disks", "config-2", "[Metadata] config-drive"},
		},
		"damaged": {disks: disks{"sr0": own[:20*2048]}, want: []string{"sr0", "damaged"}},
		"two servers' drives": {
			disks: disks{"sr0": own, "vdb": other},
			want:  []string{"sr0", ownID, "vdb", otherID, "[Metadata] config-drive"},
		},
		"a volume has taken the link": {
			disks: disks{"sr0": own, "vdb": other}, links: links{"config-2": "vdb"},
			want: []string{"sr0", ownID, otherID, "[Metadata] config-drive"},
		},
		"two servers' partitions": {
			disks: disks{"sda": partitioned(t, 512, other, own), "sr0": own},
			want:  []string{"sda", "partition 1", otherID, "partition 2", ownID},
		},
	} {
		t.Run(name, func(t *testing.T) {
			dev := devices(t, c.disks, c.links)
			got, err := read(t.Context(), config.Metadata{SearchOrder: SourceConfigDrive}, dev)
			if c.want == nil {
				wantIdentity(t, SourceConfigDrive, got, err)
			} else {
				wantError(t, got, err, c.want...)
			}
		})
	}
}

func TestADiskThatNeverAnswersIsPassedOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		read := func(name string) (Identity, error) {
			if name == "stuck" {
				<-release
			}
			return identityFrom(""), nil
		}
		got, err := commonIdentity(readConcurrently(t.Context(), []string{"stuck", "sound"}, read))
		wantIdentity(t, "", got, err)
		got, err = commonIdentity(readConcurrently(t.Context(), []string{"stuck"}, read))
		wantError(t, got, err, "stuck: no answer within 10s")
	})
}
