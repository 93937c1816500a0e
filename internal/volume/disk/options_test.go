package disk_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"cleat/internal/volume/disk"
	"cleat/internal/volume/disk/fakehost"
)

// quotingHost refuses every mount and quotes its options, as mount and the kernel may.
type quotingHost struct{ *fakehost.Host }

func (quotingHost) Mount(_, _, _ string, flags []string) error {
	return fmt.Errorf("mount: bad option in %s; unknown value 'hush-2'", strings.Join(flags, ","))
}

func TestValuesOfMountOptionsStayOutOfErrors(t *testing.T) {
	r := newRig(t)
	r.attach(volumeA, gib)
	manager := disk.NewManager(quotingHost{r.Host}, slog.New(slog.DiscardHandler))

	err := manager.Stage(t.Context(), disk.Staging{
		VolumeID: volumeA,
		Path:     r.path("staging"),
		Flags:    []string{"noatime,password=hush-1", `key="hush-2"`, `pass="a,hush-3"`},
	})

	text := fmt.Sprint(err)
	if strings.Contains(text, "hush") || !strings.Contains(text, "bad option in noatime,password=") {
		t.Errorf("got %v", err)
	}
}
