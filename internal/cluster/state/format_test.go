package state

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"cleat/internal/cluster/spec"
)

// The samples in testdata must never change. Their keys were made for them, and open nothing.
func sampleStore(t *testing.T, passphrase string) *Store {
	t.Helper()
	return copiedStore(t, "testdata/v1", passphrase)
}

func copiedStore(t *testing.T, samples, passphrase string) *Store {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "store")
	ok(t, os.CopyFS(dir, os.DirFS(samples)))
	return must(Open(dir, Options{Passphrase: passphrase, WorkFactor: 1}))(t)
}

func TestVersion1OpensWhole(t *testing.T) {
	store := sampleStore(t, "")
	c := must(store.Load(t.Context(), "sample"))(t)
	ok(t, c.SpecErr)
	_, text, _ := strings.Cut(string(c.Text), "\n")
	secrets := must(c.Secrets(t.Context()))(t)
	for what, pair := range map[string][2]string{
		"spec":    {text, string(must(must(spec.AsWritten(c.Text))(t).YAML())(t))},
		"record":  {string(c.stored[recordFile]), string(must(encode(c.Record()))(t))},
		"secrets": {string(c.stored[secretsFile]), string(must(encode(secrets))(t))},
		// Servers that have yet to join hold these.
		"key":   {"ceba00b0f2bb66f222b751cfe8b88e315607ad9276e97c1c97aafc85011fc0e3", secrets.Key("m")},
		"token": {"vuguat.4vk3xqmek2zh4cpu", secrets.Token("m")},
		// Stored Secrets and backups open only with these.
		"encryption": {
			"377d036f40847831fa4ea9e3c359e0e07bee3f0d26ef343cccaacbe397cf9c6f", hex.EncodeToString(secrets.EncryptionKey()),
		},
		"backup": {
			"918eed2a61ea2e6b529018277fdd7ea0c1d3c2ac49306cdeb1abc067a487f056", hex.EncodeToString(secrets.BackupKey()),
		},
	} {
		if diff := cmp.Diff(pair[0], pair[1]); diff != "" {
			t.Errorf("%s (-stored +read):\n%s", what, diff)
		}
	}
	holder, found, err := store.Unlock(t.Context(), "sample")
	want := `"cleat update cluster" (process 7 of "ops" on "laptop", since 2026-01-02T03:04:05Z)`
	if err != nil || !found || holder.String() != want {
		t.Errorf("the lock is %s: %v", holder, err)
	}
}

// This sample has the optional fields of state.json that the first one lacks.
func TestVersion1OfTheRecordOfADeletionOpensWhole(t *testing.T) {
	sample := must(os.ReadFile("testdata/deletion-v1.json"))(t)
	store := sampleStore(t, "")
	ok(t, store.write(t.Context(), "sample/"+recordFile, sample))

	record := must(store.LoadToDelete(t.Context(), "sample", ""))(t).Record()
	if diff := cmp.Diff(string(sample), string(must(encode(record))(t))); diff != "" {
		t.Errorf("(-stored +read):\n%s", diff)
	}
	if !record.MarksKeptAddresses || !record.Machines[0].Inputs.Unknown || !record.Deletion.APIAnswered {
		t.Errorf("it is read as %+v", record)
	}
	wantError(t, errOf(store.Load(t.Context(), "sample")), "was lost")
}

// This sample has the optional fields that the two before it lack.
func TestVersion1OfARecordWithAFixedAddressOpensWhole(t *testing.T) {
	sample := must(os.ReadFile("testdata/fixed-address-v1.json"))(t)
	store := sampleStore(t, "")
	ok(t, store.write(t.Context(), "sample/"+recordFile, sample))

	record := must(store.Load(t.Context(), "sample"))(t).Record()
	if diff := cmp.Diff(string(sample), string(must(encode(record))(t))); diff != "" {
		t.Errorf("(-stored +read):\n%s", diff)
	}
}

func TestVersion3OfTheRecordOpensWholeAndFollowsVersion1(t *testing.T) {
	store := sampleStore(t, "")
	c := must(store.Load(t.Context(), "sample"))(t)
	ok(t, c.Change(t.Context(), func(r *Record) { r.Machines[0].Inputs.Baseline = SecureBaseline }))
	ok(t, c.Close(t.Context()))
	if version := must(store.Load(t.Context(), "sample"))(t).Record().Version; version != 3 {
		t.Errorf("with a server that has the secure defaults, the version is %d", version)
	}

	sample := must(os.ReadFile("testdata/restore-v3.json"))(t)
	ok(t, store.write(t.Context(), "sample/"+recordFile, sample))
	record := must(store.Load(t.Context(), "sample"))(t).Record()
	if diff := cmp.Diff(string(sample), string(must(encode(record))(t))); diff != "" {
		t.Errorf("(-stored +read):\n%s", diff)
	}
}

// The sample of version 2 is that of version 1, sealed.
func TestVersion2OpensWhole(t *testing.T) {
	plain := must(sampleStore(t, "").Load(t.Context(), "sample"))(t)
	sealed := must(copiedStore(t, "testdata/v2", "sample").Load(t.Context(), "sample"))(t)
	wantSameState(t, plain, sealed)
	if !sealed.Sealed() || sealed.identity.ID != plain.Record().ID {
		t.Errorf("it is not sealed, or has the identity %+v", sealed.identity)
	}
}

func TestVersion1OfTheIdentityAndOfTheNoteStillOpen(t *testing.T) {
	store := sampleStore(t, "")
	store.options.Notes = t.TempDir()
	c := must(store.Load(t.Context(), "sample"))(t)
	ok(t, store.write(t.Context(), "sample/"+identityFile, must(os.ReadFile("testdata/identity-v1.json"))(t)))
	ok(t, store.remove(t.Context(), "sample/"+recordFile))
	record := must(store.LoadToDelete(t.Context(), "sample", ""))(t).Record()
	if record.ID != "0123456789ab" || record.ProjectID != "p" || record.Region != "RegionOne" {
		t.Errorf("the identity gives %+v", record)
	}

	note := must(c.notePath(t.Context()))(t)
	ok(t, os.MkdirAll(filepath.Dir(note), 0o700))
	ok(t, os.WriteFile(note, must(os.ReadFile("testdata/note-v1.json"))(t), 0o600))
	wantError(t, errOf(store.LoadToDelete(t.Context(), "sample", "")), "was sealed and now is not")
}

func TestVersion1KeepsItsDefaults(t *testing.T) {
	c := must(sampleStore(t, "").Load(t.Context(), "sealed"))(t).Spec
	network := spec.Network{Subnet: "private-v4", PodCIDR: "10.244.0.0/16", ServiceCIDR: "10.96.0.0/12"}
	group := spec.Group{Name: "nodes", Role: spec.Worker, Count: 2, Flavor: "m1.small", Image: "ubuntu-24.04"}
	api := spec.API{LoadBalancer: spec.Auto, Access: []string{"0.0.0.0/0"}}
	if diff := cmp.Diff(network, c.Network) + cmp.Diff(api, c.API) + cmp.Diff(group, c.Groups[1]); diff != "" {
		t.Error(diff)
	}
}

func TestSealedSecretsNeedTheirPassphrase(t *testing.T) {
	for passphrase, want := range map[string]string{
		"sample": "",
		"":       "set " + PassphraseVariable,
		"wrong":  "the passphrase does not open it",
	} {
		secrets, err := must(sampleStore(t, passphrase).Load(t.Context(), "sealed"))(t).Secrets(t.Context())
		if want != "" {
			wantError(t, err, want)
		} else if err != nil || errOf(secrets.PKI.CA.Pin()) != nil {
			t.Errorf("the passphrase gives no CA: %v", err)
		}
	}
}

func TestStateThatCannotBeReadIsNotTakenForEmpty(t *testing.T) {
	for content, want := range map[string]string{
		"": "damaged", "{}": "damaged", `{"version": 1}`: "damaged", `{"version": 1, "id": "x", "resources": [`: "damaged",
		`{"version": 1, "name": "other", "id": "x"}`: `the state of cluster "other"`,
		`{"version": 4, "id": "x"}`:                  "use a newer cleat",
	} {
		store := sampleStore(t, "")
		ok(t, store.write(t.Context(), "sample/"+recordFile, []byte(content)))
		wantError(t, errOf(store.Load(t.Context(), "sample")), want)
	}
}
