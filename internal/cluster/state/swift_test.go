package state

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// storeIgnoringIfNoneMatch is a Swift that ignores If-None-Match, with the cluster dev.
func storeIgnoringIfNoneMatch(t *testing.T) (*Store, *sim.Cloud) {
	t.Helper()
	store, cloud := swiftStore(t)
	cloud.Configure(func(o *sim.Options) { o.SwiftIgnoresIfNoneMatch = true })
	ok(t, store.Create(t.Context(), []byte(specText)))
	return store, cloud
}

func lagBy(cloud *sim.Cloud, lag time.Duration) {
	cloud.Configure(func(o *sim.Options) { o.ReadLag = map[sim.Service]time.Duration{sim.Swift: lag} })
}

func loaded(t *testing.T, store *Store) *Cluster {
	t.Helper()
	c := must(store.Load(t.Context(), "dev"))(t)
	t.Cleanup(func() { ok(t, c.Close(context.Background())) })
	return c
}

func readOf(file string) func(sim.Request) bool {
	return simtest.Match(sim.Swift, http.MethodGet, "/dev/"+file)
}

// hiding denies every read of some files. If unlisted, the container's listing is empty too.
func hiding(unlisted bool, hidden ...string) sim.Hook {
	return func(r sim.Request) sim.Fault {
		for _, file := range hidden {
			if readOf(file)(r) {
				return sim.Fault{Deny: true}
			}
		}
		return sim.Fault{EmptyList: unlisted && r.Service == sim.Swift}
	}
}

func TestALiveLockIsRefusedWhereIfNoneMatchIsIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, cloud := storeIgnoringIfNoneMatch(t)
		first, second := loaded(t, store), loaded(t, store)
		ok(t, first.Hold(t.Context()))
		wantError(t, second.Change(t.Context(), setRegion("two")), "held by")

		cloud.SetHook(simtest.Nth(1, readOf(lockFile), sim.Fault{Deny: true}))
		wantError(t, second.Hold(t.Context()), "held by")
		cloud.SetHook(simtest.Nth(1, readOf(lockFile), sim.Fault{Deny: true}))
		ok(t, first.Change(t.Context(), setRegion("one")))
	})
}

// countHolders has each run try to take the lock, one headStart after the other, and counts those that get it.
func countHolders(ctx context.Context, runs []*Cluster, headStart time.Duration) int32 {
	var holders atomic.Int32
	var group sync.WaitGroup
	for _, run := range runs {
		group.Go(func() {
			if err := run.Hold(ctx); err == nil {
				holders.Add(1)
			}
		})
		time.Sleep(headStart)
	}
	group.Wait()
	return holders.Load()
}

func TestOfTwoRunsThatStartTogetherOneGetsTheLock(t *testing.T) {
	for _, lag := range []time.Duration{0, 3 * time.Second} {
		for _, headStart := range []time.Duration{0, 150 * time.Millisecond, 2900 * time.Millisecond} {
			inBubble(t, fmt.Sprint(lag, headStart), func(t *testing.T) {
				store, cloud := storeIgnoringIfNoneMatch(t)
				runs := []*Cluster{loaded(t, store), loaded(t, store)}
				lagBy(cloud, lag)
				slowWrite := sim.Fault{Delay: 400 * time.Millisecond}
				cloud.SetHook(simtest.Always(simtest.Match(sim.Swift, http.MethodPut, ""), slowWrite))

				if holders := countHolders(t.Context(), runs, headStart); holders != 1 {
					t.Errorf("%d runs hold the lock", holders)
				}
			})
		}
	}
}

func TestARunThatHasLostItsLockWritesNothingMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, cloud := storeIgnoringIfNoneMatch(t)
		c := loaded(t, store)
		ok(t, c.Hold(t.Context()))
		putFiles(t, store, "dev", files{lockFile: must(encode(Holder{Run: "another"}))(t)})

		cloud.ResetRequests()
		wantError(t, c.Change(t.Context(), setRegion("stale")), "has lost the cluster's lock")
		wantError(t, c.Hold(t.Context()), "has lost the cluster's lock")
		ok(t, c.Close(t.Context()))
		if writes := cloud.Requests().Writes(); len(writes) > 0 {
			t.Errorf("it wrote %s", writes)
		}
	})
}

func TestOneRunFollowsAnotherWhereReadsAreBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, cloud := swiftStore(t)
		lagBy(cloud, 5*time.Second)
		ok(t, store.Create(t.Context(), []byte(specText)))
		wantError(t, store.Create(t.Context(), []byte(specText)), "cluster dev exists")
		ok(t, with(t, store, "dev", func(c *Cluster) error { return c.Change(t.Context(), setRegion("one")) }))
		ok(t, with(t, store, "dev", func(c *Cluster) error { return c.Forget(t.Context()) }))
		wantError(t, errOf(store.Load(t.Context(), "dev")), "no cluster named dev")
	})
}

func TestCreateNeverReplacesAClustersKeys(t *testing.T) {
	for name, test := range map[string]struct {
		hook    sim.Hook
		honours bool
	}{
		"one denial":                      {hook: simtest.Nth(1, readOf(specFile), sim.Fault{Deny: true})},
		"the spec is denied and unlisted": {hook: hiding(true, specFile)},
		"only the keys show":              {hook: hiding(true, specFile, recordFile, identityFile)},
		"all is denied":                   {hook: hiding(false, stateFiles()...)},
		"all is denied and unlisted":      {hook: hiding(true, stateFiles()...), honours: true},
		"the lock is denied too":          {hook: hiding(true, "")},
	} {
		inBubble(t, name, func(t *testing.T) {
			store, cloud := storeIgnoringIfNoneMatch(t)
			cloud.Configure(func(o *sim.Options) { o.SwiftIgnoresIfNoneMatch = !test.honours })
			before := storedFiles(t, store, "dev")

			cloud.SetHook(test.hook)
			err := store.Create(t.Context(), []byte(specText))
			cloud.SetHook(nil)
			if err == nil || !maps.EqualFunc(before, storedFiles(t, store, "dev"), bytes.Equal) {
				t.Errorf("the state is replaced: %v", err)
			}
		})
	}
}

func TestACreateThatIsCutShortCanBeFinished(t *testing.T) {
	for writes := range len(stateFiles()) {
		store, text := folderStore(t, passphrase), []byte(specText)
		wantError(t, crashingAfter(writes, store).Create(t.Context(), text), errCrash.Error())
		if err := store.Create(t.Context(), text); err != nil {
			wantError(t, err, "cleat replace -f")
			ok(t, with(t, store, "dev", func(c *Cluster) error { return c.Replace(t.Context(), text) }))
		}
		c := loaded(t, store)
		ok(t, errors.Join(c.SpecErr, errOf(c.Secrets(t.Context()))))
	}
}

func TestADeniedRecordIsNotTakenForLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, cloud := storeIgnoringIfNoneMatch(t)
		cloud.SetHook(simtest.Nth(1, readOf(recordFile), sim.Fault{Deny: true}))
		ok(t, errOf(store.Load(t.Context(), "dev")))
		cloud.SetHook(hiding(false, recordFile))
		wantError(t, errOf(store.LoadToDelete(t.Context(), "dev", "")), "lists this object but denies")
	})
}

func TestOneEmptyListingHidesNoCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, cloud := storeIgnoringIfNoneMatch(t)
		cloud.SetHook(simtest.Nth(1, simtest.Match(sim.Swift, http.MethodGet, ""), sim.Fault{EmptyList: true}))
		if names := must(store.Names(t.Context()))(t); len(names) != 1 {
			t.Errorf("it lists %q", names)
		}
	})
}

func TestOneDenialOfTheIdentityFileStopsNoRun(t *testing.T) {
	for read := 1; read <= 2; read++ {
		inBubble(t, fmt.Sprint("read ", read), func(t *testing.T) {
			store, cloud := storeIgnoringIfNoneMatch(t)
			cloud.SetHook(simtest.Nth(read, readOf(identityFile), sim.Fault{Deny: true}))
			ok(t, with(t, store, "dev", func(c *Cluster) error { return c.Change(t.Context(), setRegion("one")) }))
		})
	}
}

func TestAStateWhoseDeleteIsDeniedIsNotCalledDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, cloud := storeIgnoringIfNoneMatch(t)
		forget := func(c *Cluster) error { return c.Forget(t.Context()) }
		cloud.SetHook(simtest.Always(simtest.Match(sim.Swift, http.MethodDelete, secretsFile), sim.Fault{Deny: true}))
		wantError(t, with(t, store, "dev", forget), "still serves it")
		cloud.SetHook(nil)
		ok(t, with(t, store, "dev", forget))
	})
}

func TestAClusterWhoseRecordIsLostOpensOnlyToBeDeleted(t *testing.T) {
	for _, given := range []string{"", passphrase} {
		store, ctx := folderStore(t, given), t.Context()
		created(t, store, "dev")
		id := loaded(t, store).Record().ID
		ok(t, with(t, store, "dev", func(c *Cluster) error {
			return c.Change(ctx, func(r *Record) { r.ProjectID, r.Region = "p", "r" })
		}))
		ok(t, store.remove(ctx, "dev/"+recordFile))

		wantError(t, errOf(store.Load(ctx, "dev")), ErrRecordLost.Error())
		wantError(t, store.Create(ctx, []byte(specText)), "exists")
		c := must(store.LoadToDelete(ctx, "dev", "mistyped"))(t)
		if r := c.Record(); r.ID != id || r.ProjectID != "p" || r.Region != "r" || !r.Lost || !c.MayHaveResources() {
			t.Errorf("it has %+v", r)
		}
		ok(t, c.Forget(ctx))
		ok(t, c.Close(ctx))
		if left := must(store.list(ctx))(t); len(left) > 0 {
			t.Errorf("these stay: %q", left)
		}
	}
}

func TestVersion1GetsACopyOfItsIDAtItsNextWrite(t *testing.T) {
	store, ctx := sampleStore(t, ""), t.Context()
	record := storedFiles(t, store, "sample")[recordFile]
	id := must(store.Load(ctx, "sample"))(t).Record().ID
	ok(t, store.remove(ctx, "sample/"+recordFile))
	wantError(t, errOf(store.LoadToDelete(ctx, "sample", "")), ErrIDUnknown.Error())
	ok(t, errOf(store.LoadToDelete(ctx, "sample", id)))

	putFiles(t, store, "sample", files{recordFile: record})
	ok(t, with(t, store, "sample", func(c *Cluster) error { return c.Change(ctx, setRegion("other")) }))
	ok(t, store.remove(ctx, "sample/"+recordFile))
	if got := must(store.LoadToDelete(ctx, "sample", ""))(t).Record().ID; got != id {
		t.Errorf("the ID is %s, not %s", got, id)
	}
}

func TestAStoredFilePastALimitIsRefused(t *testing.T) {
	store, cloud := swiftStore(t)
	tooLarge := sim.Fault{Status: http.StatusOK, Body: strings.Repeat("x", maxFileSize+1)}
	cloud.SetHook(simtest.Always(readOf(specFile), tooLarge))
	wantError(t, errOf(store.Load(t.Context(), "dev")), "larger than 32 MiB")

	store = sampleStore(t, "")
	for _, machines := range []int{maxMachines, maxValues} {
		record := `{"version": 1, "machines": [` + strings.Repeat("{},", machines) + "{}]}"
		putFiles(t, store, "sample", files{recordFile: []byte(record)})
		wantError(t, errOf(store.Load(t.Context(), "sample")), "the limits of a state's file")
	}
	ok(t, store.remove(t.Context(), "sample/"+recordFile))
	ok(t, os.Symlink(os.DevNull, store.location+"/sample/"+recordFile))
	wantError(t, errOf(store.Load(t.Context(), "sample")), "not a regular file")
}
