package state

import (
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/config"
	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const passphrase = "open sesame"

const specText = `# kept
apiVersion: cleat/v1
kind: Cluster
name: dev
kubernetesVersion: 1.34.3
cleatImage: example.com/cleat:1
image: ubuntu
groups: [{name: cp, role: control-plane, count: 1, flavor: small}]
`

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T { t.Helper(); ok(t, err); return value }
}

func errOf[T any](_ T, err error) error { return err }

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("want an error with %q, got %v", text, err)
	}
}

func swiftStore(t *testing.T) (*Store, *sim.Cloud) {
	t.Helper()
	cloud := sim.New(sim.Options{})
	settings := must(config.Load(config.Source{Path: simtest.ConfigFile(t, cloud.CloudConf(sim.BaseURL))}))(t)
	client := must(openstack.Connect(t.Context(), settings, openstack.Options{Transport: cloud}))(t)
	t.Cleanup(client.Close)
	connect := func(context.Context) (*openstack.Client, error) { return client, nil }
	options := Options{
		Cloud: connect, Passphrase: passphrase, WorkFactor: 1, Holder: Holder{Command: "cleat update cluster"},
	}
	return must(Open("swift://box/a b/%?#", options))(t), cloud
}

// inBubble runs a subtest in which waiting costs nothing.
func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func setRegion(region string) func(*Record) { return func(r *Record) { r.Region = region } }

func TestAClusterIsCreatedLockedChangedAndForgottenInEitherStore(t *testing.T) {
	for name, open := range map[string]func(*testing.T) *Store{
		"swift": func(t *testing.T) *Store { store, _ := swiftStore(t); return store },
		"folder": func(t *testing.T) *Store {
			options := Options{Holder: Holder{Command: "cleat update cluster"}}
			return must(Open("file://"+t.TempDir()+"/new [store]", options))(t)
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			store, ctx := open(t), t.Context()
			wantError(t, errOf(store.Load(ctx, "dev")), "no cluster named dev")
			wantError(t, errOf(store.Load(ctx, "../dev")), "the cluster's name is")
			ok(t, store.Create(ctx, []byte(specText)))
			wantError(t, store.Create(ctx, []byte(specText)), "cluster dev exists")
			wantError(t, errOf(store.Load(ctx, "prod")), "it has dev")

			first, second := must(store.Load(ctx, "dev"))(t), must(store.Load(ctx, "dev"))(t)
			ok(t, first.Change(ctx, setRegion("one")))
			wantError(t, second.Hold(ctx), `held by "cleat update cluster"`)
			ok(t, first.Close(ctx))
			wantError(t, second.Change(ctx, setRegion("two")), "another run changed")

			third := must(store.Load(ctx, "dev"))(t)
			if third.Record().Region != "one" || string(third.Text) != specText {
				t.Errorf("it has %+v and %s", third.Record(), third.Text)
			}
			wantError(t, third.Replace(ctx, []byte(strings.Replace(specText, "dev", "prod", 1))), "the name cannot change")
			ok(t, third.Forget(ctx))
			ok(t, third.Close(ctx))
			if left := must(store.list(ctx))(t); len(left) > 0 {
				t.Errorf("these stay: %q", left)
			}
		})
	}
}

func TestAFolderIsPrivateAndAPassphraseSealsTheKeys(t *testing.T) {
	root := filepath.Join(t.TempDir(), "store")
	store := must(Open(root, Options{Passphrase: passphrase, WorkFactor: 1}))(t)
	ok(t, store.Create(t.Context(), []byte(specText)))
	ok(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if text, _ := os.ReadFile(path); info.Mode().Perm()&0o077 != 0 || strings.Contains(string(text), "PRIVATE KEY") {
			t.Errorf("%s has the mode %s, or a key in the clear", path, info.Mode())
		}
		return err
	}))
	secrets := must(must(store.Load(t.Context(), "dev"))(t).Secrets(t.Context()))(t)
	printed := fmt.Sprintf("%v %+v %#v %s", secrets, *secrets, secrets.PKI, secrets.PKI.CA)
	if strings.Contains(printed, "KEY") || strings.Contains(printed, secrets.Seed) {
		t.Error("printing shows a secret")
	}
}

func TestWhatIsNotCleatsIsNotOverwritten(t *testing.T) {
	const content = `{"version": 1, "name": "dev", "id": "x", "resources": {"network": {"id": "n"}}}`
	for file, want := range map[string]string{kopsFile: "a cluster of kops", recordFile: "may list cloud resources"} {
		root := t.TempDir()
		ok(t, os.Mkdir(filepath.Join(root, "dev"), 0o700))
		ok(t, os.WriteFile(filepath.Join(root, "dev", file), []byte(content), 0o600))
		wantError(t, must(Open(root, Options{}))(t).Create(t.Context(), []byte(specText)), want)
	}
	for _, location := range []string{
		"s3://bucket", "swift:/box", "swift://", "swift:///x", "swift://box/../x", "file://",
	} {
		wantError(t, errOf(Open(location, Options{})), "state store")
	}
}

func TestAPublicContainerGetsNoKeys(t *testing.T) {
	store, cloud := swiftStore(t)
	container := sim.BaseURL + "/object-store/v1/AUTH_" + cloud.Seed().ProjectID + "/box"
	request := must(http.NewRequest(http.MethodPut, container, http.NoBody))(t)
	request.Header = http.Header{"X-Auth-Token": {cloud.Token()}, "X-Container-Read": {".r:*"}}
	cloud.ServeHTTP(httptest.NewRecorder(), request)
	wantError(t, store.Create(t.Context(), []byte(specText)), "anyone can read container box")
	if objects := cloud.Containers()[0].Objects; len(objects) > 0 {
		t.Errorf("it holds %d objects", len(objects))
	}
}

func TestALockInSwiftLastsAsLongAsItsRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, cloud := swiftStore(t)
		ctx := t.Context()
		ok(t, store.Create(ctx, []byte(specText)))
		load := func() *Cluster {
			c := must(store.Load(ctx, "dev"))(t)
			t.Cleanup(func() { ok(t, c.Close(ctx)) })
			return c
		}
		slow, cutOff, last := load(), load(), load()
		ok(t, slow.Hold(ctx))
		time.Sleep(time.Hour + time.Second) // between two renewals
		ok(t, slow.Hold(ctx))
		wantError(t, cutOff.Hold(ctx), "cleat unlock cluster")

		if _, found, err := store.Unlock(ctx, "dev"); !found || err != nil {
			t.Fatal(found, err)
		}
		ok(t, cutOff.Hold(ctx))
		time.Sleep(renewEvery + time.Second)
		wantError(t, slow.Change(ctx, setRegion("stale")), "has lost the cluster's lock")
		ok(t, slow.Close(ctx))
		wantError(t, last.Hold(ctx), "held by") // the one that lost it has not removed its successor's

		cloud.SetHook(simtest.Always(simtest.Match(sim.Swift, "", ""), sim.Fault{Drop: true}))
		time.Sleep(leaseLife - leaseMargin)
		wantError(t, cutOff.Hold(ctx), "has lost the cluster's lock") // before anyone else could have it
		time.Sleep(leaseLife)
		cloud.SetHook(nil)
		ok(t, last.Hold(ctx))
		if names := must(store.Names(ctx))(t); !slices.Equal(names, []string{"dev"}) {
			t.Errorf("the store has %q", names)
		}
	})
}
