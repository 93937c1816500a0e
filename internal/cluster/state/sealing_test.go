package state

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"filippo.io/age"
	"filippo.io/age/armor"
	"github.com/google/go-cmp/cmp"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const specWithSecrets = specText +
	"bootstrap: {proxy: 'http://user:hunter2@proxy', files: [{path: /token, content: hunter3}]}\n"

func folderStore(t *testing.T, passphrase string) *Store {
	t.Helper()
	return must(Open(t.TempDir(), Options{Passphrase: passphrase, WorkFactor: 1}))(t)
}

// created makes a cluster, and returns its files as they are stored.
func created(t *testing.T, store *Store, name string) files {
	t.Helper()
	ok(t, store.Create(t.Context(), []byte(strings.Replace(specWithSecrets, "name: dev", "name: "+name, 1))))
	return storedFiles(t, store, name)
}

func storedFiles(t *testing.T, store *Store, name string) files {
	t.Helper()
	found := files{}
	for _, file := range stateFiles() {
		if data, err := store.read(t.Context(), name+"/"+file); err == nil {
			found[file] = data
		}
	}
	return found
}

// putFiles writes as anyone can who has access to the store.
func putFiles(t *testing.T, store *Store, name string, content files) {
	t.Helper()
	for file, data := range content {
		ok(t, store.write(t.Context(), name+"/"+file, data))
	}
}

// with runs one command's work on a cluster.
func with(t *testing.T, store *Store, name string, do func(*Cluster) error) error {
	t.Helper()
	c, err := store.Load(t.Context(), name)
	if err != nil {
		return err
	}
	err = do(c)
	closeErr := c.Close(t.Context())
	return errors.Join(err, closeErr)
}

func wantSameState(t *testing.T, want, got *Cluster) {
	t.Helper()
	describe := func(c *Cluster) []string {
		record := must(encode(c.Record()))(t)
		secrets := must(encode(must(c.Secrets(t.Context()))(t)))(t)
		return []string{string(c.Text), string(record), string(secrets)}
	}
	if diff := cmp.Diff(describe(want), describe(got)); diff != "" {
		t.Errorf("the state differs (-want +got):\n%s", diff)
	}
}

func wantAllSealed(t *testing.T, stored files) {
	t.Helper()
	for file, data := range stored {
		var sealed sealedFile
		if err := json.Unmarshal(data, &sealed); err != nil || sealed.Version != 2 {
			t.Errorf("%s is not of version 2, at which an older cleat stops", file)
		}
		for _, word := range []string{"hunter", "cleatImage", "PRIVATE KEY", `"id"`} {
			if bytes.Contains(data, []byte(word)) || bytes.Contains(sealed.Data, []byte(word)) {
				t.Errorf("%s shows %s", file, word)
			}
		}
	}
}

func TestANewStateInSwiftNeedsAPassphrase(t *testing.T) {
	store, cloud := swiftStore(t)
	store.options.Passphrase = ""
	cloud.ResetRequests()
	wantError(t, store.Create(t.Context(), []byte(specText)), "set "+PassphraseVariable)
	if writes := cloud.Requests().Writes(); len(writes) > 0 {
		t.Errorf("it wrote %s", writes)
	}
}

func TestAPassphraseHidesAllOfTheState(t *testing.T) {
	store := folderStore(t, passphrase)
	wantAllSealed(t, created(t, store, "dev"))
	ok(t, with(t, store, "dev", func(c *Cluster) error {
		ok(t, c.Change(t.Context(), setRegion("hunter4")))
		return c.Replace(t.Context(), []byte(specWithSecrets+"# hunter5\n"))
	}))
	wantAllSealed(t, storedFiles(t, store, "dev"))

	for given, want := range map[string]string{
		"":      "set " + PassphraseVariable,
		"wrong": "the passphrase does not open it",
	} {
		store.options.Passphrase = given
		wantError(t, errOf(store.Load(t.Context(), "dev")), want)
	}
}

func TestAReplacedFileOfASealedStateIsRefused(t *testing.T) {
	store := folderStore(t, passphrase)
	own := created(t, store, "dev")
	neighbour, namesake := created(t, store, "prod"), created(t, folderStore(t, passphrase), "dev")
	plain := must(store.Load(t.Context(), "dev"))(t).content

	for i, file := range stateFiles() {
		flipped := bytes.Clone(own[file])
		flipped[len(flipped)-20] ^= 1
		other := stateFiles()[(i+1)%len(stateFiles())]
		for forgery, data := range map[string][]byte{
			"a plain one":            plain[file],
			"an empty one":           {},
			"another cluster's":      neighbour[file],
			"a namesake's":           namesake[file],
			"another file":           own[other],
			"another file, renamed":  bytes.Replace(own[other], []byte(`"`+other+`"`), []byte(`"`+file+`"`), 1),
			"one with a flipped bit": flipped,
			"one with a new header":  bytes.Replace(own[file], []byte("{"), []byte(`{"specRevision": 9,`), 1),
		} {
			putFiles(t, store, "dev", files{file: data})
			if _, err := store.Load(t.Context(), "dev"); err == nil {
				t.Errorf("%s is replaced by %s, and the state opens", file, forgery)
			}
		}
		putFiles(t, store, "dev", own)
	}

	ok(t, errOf(store.Load(t.Context(), "dev")))
	putFiles(t, store, "dev", neighbour)
	wantError(t, errOf(store.Load(t.Context(), "dev")), `the state of cluster "prod"`)
}

func TestAWholeStateThatReplacesASealedOneIsRefused(t *testing.T) {
	plain, namesake := created(t, folderStore(t, ""), "dev"), created(t, folderStore(t, passphrase), "dev")
	store := folderStore(t, passphrase)
	creator, reader := t.TempDir(), t.TempDir()
	store.options.Notes = creator
	own := created(t, store, "dev")
	store.options.Notes = reader
	ok(t, errOf(store.Load(t.Context(), "dev")))

	for _, store.options.Notes = range []string{creator, reader} {
		putFiles(t, store, "dev", namesake)
		wantError(t, errOf(store.Load(t.Context(), "dev")), "had the ID")
		putFiles(t, store, "dev", plain)
		wantError(t, errOf(store.Load(t.Context(), "dev")), "was sealed and now is not")
	}
	store.options.Notes, store.options.RequireSealed = t.TempDir(), true
	wantError(t, errOf(store.Load(t.Context(), "dev")), "is not sealed")

	// A delete frees the name.
	store.options.Notes, store.options.RequireSealed = creator, false
	putFiles(t, store, "dev", own)
	ok(t, with(t, store, "dev", func(c *Cluster) error { return c.Forget(t.Context()) }))
	ok(t, os.Mkdir(store.location+"/dev", 0o700))
	putFiles(t, store, "dev", plain)
	ok(t, errOf(store.Load(t.Context(), "dev")))
}

func TestABackupOfTheRecordOpensButAnOlderSpecIsNoticed(t *testing.T) {
	store, ctx := folderStore(t, passphrase), t.Context()
	backup := created(t, store, "dev")
	ok(t, with(t, store, "dev", func(c *Cluster) error { return c.Replace(ctx, []byte(specText)) }))
	latest := storedFiles(t, store, "dev")

	putFiles(t, store, "dev", files{recordFile: backup[recordFile]})
	ok(t, must(store.Load(ctx, "dev"))(t).SpecErr)
	putFiles(t, store, "dev", backup)
	ok(t, must(store.Load(ctx, "dev"))(t).SpecErr)

	putFiles(t, store, "dev", files{recordFile: latest[recordFile]})
	wantError(t, must(store.Load(ctx, "dev"))(t).SpecErr, "put back an older")
	ok(t, with(t, store, "dev", func(c *Cluster) error { return c.Replace(ctx, c.Text) }))
	ok(t, must(store.Load(ctx, "dev"))(t).SpecErr)
}

// crashing is a store whose run dies at one write.
type crashing struct {
	backend
	writesLeft int
}

var errCrash = errors.New("the run has died")

func (c *crashing) write(ctx context.Context, name string, data []byte) error {
	if c.writesLeft == 0 {
		return errCrash
	}
	c.writesLeft--
	return c.backend.write(ctx, name, data)
}

func (c *crashing) create(ctx context.Context, name string, data []byte) error {
	return c.write(ctx, name, data)
}

func crashingAfter(writes int, store *Store) *Store {
	dying := &crashing{backend: store.backend, writesLeft: writes}
	return &Store{backend: dying, options: store.options, location: store.location}
}

func TestVersion1IsSealedWholeThroughACrashAtEachWrite(t *testing.T) {
	// The sample with encrypted secrets would cost a second of scrypt for each look at it.
	secrets := must(os.ReadFile("testdata/v1/sample/secrets"))(t)
	cheap := must(encryptWithPassphrase(secrets, Options{Passphrase: "sample", WorkFactor: 1}))(t)
	seal := func(c *Cluster) error { return c.Seal(t.Context()) }

	for _, changed := range []files{{}, {secretsFile: cheap}} {
		for writes, crashed := 0, true; crashed; writes++ {
			store := sampleStore(t, "sample")
			store.options.Notes = t.TempDir()
			putFiles(t, store, "sample", changed)
			before, plain := must(store.Load(t.Context(), "sample"))(t), storedFiles(t, store, "sample")

			err := with(t, crashingAfter(writes, store), "sample", seal)
			crashed = errors.Is(err, errCrash)
			wantSameState(t, before, must(store.Load(t.Context(), "sample"))(t))
			if halfway := storedFiles(t, store, "sample"); writes > 0 {
				putFiles(t, store, "sample", files{specFile: append(bytes.Clone(plain[specFile]), "# forged\n"...)})
				wantError(t, errOf(store.Load(t.Context(), "sample")), "is not sealed")
				putFiles(t, store, "sample", halfway)
			}

			ok(t, with(t, store, "sample", seal))
			wantSameState(t, before, must(store.Load(t.Context(), "sample"))(t))
			wantAllSealed(t, storedFiles(t, store, "sample"))
			putFiles(t, store, "sample", files{specFile: plain[specFile]})
			wantError(t, errOf(store.Load(t.Context(), "sample")), "is not sealed")
		}
	}
}

func TestAStateIsNotCalledSealedWhileItAdmitsPlainFiles(t *testing.T) {
	const writesBeforeTheLast = 3 // the record, the secrets and the spec
	c := must(crashingAfter(writesBeforeTheLast, sampleStore(t, "sample")).Load(t.Context(), "sample"))(t)
	wantError(t, c.Seal(t.Context()), errCrash.Error())
	if c.Sealed() {
		t.Error("it counts as sealed")
	}
	ok(t, c.Close(t.Context()))
}

func TestEncryptedSecretsOfVersion1AreSealedOnlyWithTheirOwnPassphrase(t *testing.T) {
	store := sampleStore(t, "mistyped")
	plain := storedFiles(t, store, "sealed")
	err := with(t, store, "sealed", func(c *Cluster) error { return c.Seal(t.Context()) })
	wantError(t, err, "the passphrase does not open it")
	if !maps.EqualFunc(plain, storedFiles(t, store, "sealed"), bytes.Equal) {
		t.Error("the state has changed")
	}

	store.options.Passphrase = "sample"
	before := must(store.Load(t.Context(), "sealed"))(t)
	ok(t, before.Replace(t.Context(), before.Text))
	ok(t, before.Close(t.Context()))
	wantAllSealed(t, storedFiles(t, store, "sealed"))
	wantSameState(t, before, must(store.Load(t.Context(), "sealed"))(t))
}

func TestSealingLeavesNoPlainVersionsInSwift(t *testing.T) {
	plain := created(t, folderStore(t, ""), "dev")
	for header, value := range map[string]string{
		"X-Versions-Location": "old",
		"X-History-Location":  "old",
		"X-Versions-Enabled":  "True",
	} {
		synctest.Test(t, func(t *testing.T) {
			store, cloud := swiftStore(t)
			simtest.ByHand(t, cloud, sim.Swift, http.MethodPut, "/v1/AUTH_"+cloud.Seed().ProjectID+"/box", "")
			putFiles(t, store, "dev", plain)
			seal := func(c *Cluster) error { return c.Seal(t.Context()) }

			cloud.SetHook(simtest.Always(simtest.Match(sim.Swift, "", ""), sim.Fault{Header: http.Header{header: {value}}}))
			wantError(t, with(t, store, "dev", seal), "delete the old versions")
			cloud.SetHook(nil)
			ok(t, with(t, store, "dev", seal))
			wantAllSealed(t, storedFiles(t, store, "dev"))
		})
	}
}

// costlyRecipient asks its reader for more work than cleat ever does, and does none itself.
type costlyRecipient struct{}

func (costlyRecipient) Wrap([]byte) ([]*age.Stanza, error) {
	return []*age.Stanza{{Type: "scrypt", Args: []string{strings.Repeat("A", 22), "19"}, Body: make([]byte, 32)}}, nil
}

func TestAFileCannotAskForMoreScrypt(t *testing.T) {
	var costly bytes.Buffer
	text := armor.NewWriter(&costly)
	ok(t, errors.Join(must(age.Encrypt(text, costlyRecipient{}))(t).Close(), text.Close()))

	store := sampleStore(t, passphrase)
	putFiles(t, store, "sample", files{secretsFile: costly.Bytes()})
	wantError(t, errOf(must(store.Load(t.Context(), "sample"))(t).Secrets(t.Context())), "work factor above 18")
	record := must(encode(sealedFile{header: header{Version: 2}, Key: costly.String()}))(t)
	putFiles(t, store, "sample", files{recordFile: record})
	wantError(t, errOf(store.Load(t.Context(), "sample")), "work factor above 18")
}
