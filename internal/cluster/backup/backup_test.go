package backup

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"cleat/internal/config"
	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

var noon = time.Date(2027, 1, 31, 12, 0, 0, 0, time.UTC)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func testKey(fill byte) Key { return NewKey(bytes.Repeat([]byte{fill}, 32)) }

func encrypted(key Key, b Backup, snapshot string) []byte {
	var stored bytes.Buffer
	must(0, Encrypt(&stored, key.Recipient(), b, func(out io.Writer) error {
		_, err := io.WriteString(out, snapshot)
		return err
	}))
	return stored.Bytes()
}

func TestOnlyTheClustersKeyOpensABackupAndOnlyAsItself(t *testing.T) {
	b := New(noon, Manual, "1.34.3")
	stored := encrypted(testKey(1), b, "the snapshot")
	var opened strings.Builder
	if err := testKey(1).Decrypt(&opened, b, bytes.NewReader(stored)); err != nil || opened.String() != "the snapshot" {
		t.Fatalf("it holds %q: %v", opened.String(), err)
	}

	recipient := must(base64.StdEncoding.DecodeString(strings.Fields(testKey(1).Recipient())[1]))
	if bytes.Contains(stored, []byte(base64.RawStdEncoding.EncodeToString(recipient[len(recipient)-32:]))) {
		t.Error("the backup gives away its recipient")
	}
	later := New(noon.Add(day), Manual, "1.34.3")
	for want, err := range map[string]error{
		"not written for this cluster": testKey(2).Decrypt(io.Discard, b, bytes.NewReader(stored)),
		"it holds the backup":          testKey(1).Decrypt(io.Discard, later, bytes.NewReader(stored)),
		"failed to decrypt":            testKey(1).Decrypt(io.Discard, b, bytes.NewReader(stored[:len(stored)-1])),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestABackupOfVersion1Opens(t *testing.T) {
	listed, ok := ParseName("20270131T120000Z-manual")
	b := must(listed.described(must(os.ReadFile("testdata/v1/backup.json"))))
	stored := must(os.ReadFile("testdata/v1/000001"))
	var opened strings.Builder
	err := testKey(1).Decrypt(&opened, b, bytes.NewReader(stored))
	if !ok || err != nil || opened.String() != "the snapshot" || b.Size != int64(len(stored)) {
		t.Errorf("%+v holds %q: %v", b, opened.String(), err)
	}

	if _, err := listed.described([]byte(`{"version": 2}`)); err == nil || !strings.Contains(err.Error(), "newer cleat") {
		t.Errorf("a later version gives %v", err)
	}
}

func TestRetentionKeepsTheNewestAndOneOfEachDay(t *testing.T) {
	var all []Backup
	for hours := range 20 * 24 {
		all = append(all, New(noon.Add(-time.Duration(hours)*time.Hour), Scheduled, ""))
	}
	manual, oldManual := New(noon.Add(-5*day-time.Minute), Manual, ""), New(noon.Add(-15*day-time.Minute), Manual, "")
	all = append(all, manual, oldManual)
	sortNewestFirst(all)

	staying := func(now time.Time) []Backup {
		expired := Expired(all, now, 14)
		return slices.DeleteFunc(slices.Clone(all), func(b Backup) bool { return slices.Contains(expired, b.Name) })
	}
	kept := staying(noon)
	// The newest 24 include the first of today. The first of each of 13 earlier days is less than 14 days old.
	if len(kept) != 24+13+1 || !slices.Contains(kept, manual) || !slices.Equal(kept[:24], all[:24]) {
		t.Errorf("%d stay: %v", len(kept), kept)
	}
	if kept := staying(noon.AddDate(5, 0, 0)); !slices.Equal(kept, all[:24]) {
		t.Errorf("with a clock that is years ahead, %d stay", len(kept))
	}
}

func TestABackupThatIsDatedAheadIsNotTheNewest(t *testing.T) {
	all := []Backup{New(noon.AddDate(1, 0, 0), Scheduled, ""), New(noon.Add(-time.Hour), Scheduled, "")}
	if got := NewestTime(all, noon); !got.Equal(all[1].Taken) {
		t.Errorf("the newest is of %v", got)
	}
}

func connect(t *testing.T) (*sim.Cloud, *openstack.Client) {
	cloud := sim.New(sim.Options{})
	settings := must(config.Load(config.Source{Path: simtest.ConfigFile(t, cloud.CloudConf(sim.BaseURL))}))
	client := must(openstack.Connect(t.Context(), settings, openstack.Options{Transport: cloud}))
	t.Cleanup(client.Close)
	return cloud, client
}

func names(backups []Backup) (all []string) {
	for _, b := range backups {
		all = append(all, b.Name)
	}
	return all
}

func TestAStoreListsOnlyWholeBackupsAndPrunesTheRest(t *testing.T) {
	cloud, client := connect(t)
	volume := Volume{Cloud: client, ID: cloud.AddVolume(sim.Volume{}).ID, Folder: t.TempDir()}
	swift := Swift{Cloud: client, Container: "backups"}
	for store, test := range map[Store]struct {
		lastWrite func(sim.Request) bool
		pieces    func() int
		each      int
	}{
		swift: {
			simtest.Match(sim.Swift, http.MethodPut, descriptionObject),
			func() int { return len(cloud.Containers()[0].Objects) }, 2,
		},
		volume: {
			simtest.Match(sim.Cinder, http.MethodPost, "/metadata"),
			func() int { return len(must(os.ReadDir(volume.Folder))) }, 1,
		},
	} {
		write := func(age time.Duration) error {
			return store.Write(t.Context(), New(noon.Add(-age), Scheduled, "1.34.3"), strings.NewReader("data"))
		}
		cloud.SetHook(simtest.Always(test.lastWrite, sim.Fault{Status: http.StatusBadRequest}))
		if write(time.Second) == nil || write(2*day) == nil {
			t.Fatalf("%s: a write that is cut short succeeds", store)
		}
		cloud.SetHook(nil)
		for i := range alwaysKept + 1 {
			must(0, write(time.Duration(i)*day+time.Hour))
		}

		must(0, Prune(t.Context(), store, noon, 3))
		left := must(store.List(t.Context()))
		newest := must(store.Describe(t.Context(), left[0]))
		if len(left) != alwaysKept || newest.Name != "20270131T110000Z-scheduled" || newest.Size != 4 {
			t.Errorf("%s has %q, starting with %+v", store, names(left), newest)
		}
		if got, want := test.pieces(), alwaysKept*test.each+1; got != want {
			t.Errorf("%s has %d pieces, want %d with that of the write which may still go on", store, got, want)
		}
	}
}

func TestABackupThatSwiftsListingShowsOnlyInPartIsNotPruned(t *testing.T) {
	cloud, client := connect(t)
	store, b := Swift{Cloud: client, Container: "backups"}, New(noon.Add(-3*day), Scheduled, "")
	must(0, store.Write(t.Context(), b, strings.NewReader("data")))

	cloud.SetHook(func(sim.Request) sim.Fault { return sim.Fault{Omit: []string{descriptionName(b)}} })
	must(0, Prune(t.Context(), store, noon, 1))
	if objects := cloud.Containers()[0].Objects; len(objects) != 2 {
		t.Errorf("the container has %d objects", len(objects))
	}
}

func TestALargeBackupGoesThroughSwiftInParts(t *testing.T) {
	cloud, client := connect(t)
	store, b := Swift{Cloud: client, Container: "backups"}, New(noon, Manual, "")
	data := must(io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), partSize+1)))
	must(0, store.Write(t.Context(), b, bytes.NewReader(data)))

	var read bytes.Buffer
	must(0, store.Read(t.Context(), must(store.Describe(t.Context(), b)), &read))
	if !bytes.Equal(read.Bytes(), data) || len(cloud.Containers()[0].Objects) != 3 {
		t.Errorf("%d bytes of %d came back", read.Len(), len(data))
	}

	if err := store.Remove(t.Context(), false); err == nil {
		t.Error("a container with a backup was removed as empty")
	}
	must(0, store.Remove(t.Context(), true))
	if _, err := store.Describe(t.Context(), b); !errors.Is(err, ErrGone) || len(cloud.Containers()) > 0 {
		t.Errorf("after the removal: %v", err)
	}
}
