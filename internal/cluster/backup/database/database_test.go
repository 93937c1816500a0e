package database

import (
	"compress/gzip"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"cleat/internal/localkube/child"
	"cleat/internal/localkube/kubetest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// member is a real etcd of one member.
type member struct {
	*grpc.ClientConn
	process *child.Process
}

func startEtcd(t *testing.T, name, folder string) member {
	t.Helper()
	ports := must(child.FreePorts(2))
	client, peer := "http://127.0.0.1:"+ports[0], "http://127.0.0.1:"+ports[1]
	process := must(child.Start(exec.Command(kubetest.Programs(t).Etcd, "--name="+name, "--data-dir="+folder,
		"--listen-client-urls="+client, "--advertise-client-urls="+client, "--listen-peer-urls="+peer,
		"--initial-advertise-peer-urls="+peer, "--initial-cluster="+name+"="+peer), filepath.Join(t.TempDir(), "log")))
	t.Cleanup(process.Kill)

	conn := must(grpc.NewClient("127.0.0.1:"+ports[0], grpc.WithTransportCredentials(insecure.NewCredentials())))
	t.Cleanup(func() { conn.Close() })
	m := member{ClientConn: conn, process: process}
	kubetest.Eventually(t, "etcd", func(ctx context.Context) error {
		if isDone(process) {
			t.Fatalf("etcd has ended: %s", process.Log())
		}
		conn.ResetConnectBackoff()
		_, err := m.kv().Range(ctx, &etcdserverpb.RangeRequest{Key: []byte("health")})
		return err
	})
	return m
}

func isDone(process *child.Process) bool {
	select {
	case <-process.Done():
		return true
	default:
		return false
	}
}

func (m member) kv() etcdserverpb.KVClient { return etcdserverpb.NewKVClient(m) }

func (m member) put(t *testing.T, key, value string) (revision int64) {
	return must(m.kv().Put(t.Context(), &etcdserverpb.PutRequest{Key: []byte(key), Value: []byte(value)})).Header.Revision
}

func (m member) get(t *testing.T, key string) string {
	for _, pair := range must(m.kv().Range(t.Context(), &etcdserverpb.RangeRequest{Key: []byte(key)})).Kvs {
		return string(pair.Value)
	}
	return ""
}

func (m member) snapshot(t *testing.T) (content []byte) {
	stream := must(etcdserverpb.NewMaintenanceClient(m).Snapshot(t.Context(), &etcdserverpb.SnapshotRequest{}))
	for block, err := stream.Recv(); err == nil; block, err = stream.Recv() {
		content = append(content, block.Blob...)
	}
	return content
}

func load(t *testing.T, snapshot []byte) (*File, error) {
	file := must(NewFile())
	t.Cleanup(func() { file.Close() })
	return file, file.Load(
		func(stored io.Writer) error { _, err := stored.Write(snapshot); return err },
		func(out io.Writer, stored io.Reader) error { _, err := io.Copy(out, stored); return err })
}

// restored returns a data folder with a snapshot's database.
func restored(t *testing.T, snapshot []byte) string {
	folder := t.TempDir()
	must(0, os.MkdirAll(folder+"/member/snap", 0o700))
	content := must(io.ReadAll(must(gzip.NewReader(must(load(t, snapshot)).Packed()))))
	must(0, os.WriteFile(folder+"/member/snap/db", content, 0o600))
	return folder
}

func TestARealEtcdStartsAloneWithTheDataAndEndsOldWatches(t *testing.T) {
	old := startEtcd(t, "old", t.TempDir())
	for range 50 { // the old log must be longer than the new one will be
		old.put(t, "kept", "before")
	}
	must(etcdserverpb.NewClusterClient(old).MemberAdd(t.Context(), &etcdserverpb.MemberAddRequest{
		PeerURLs: []string{"http://127.0.0.1:1"}, IsLearner: true,
	}))
	snapshot := old.snapshot(t)
	lastSeen := old.put(t, "later", "lost")
	old.process.Kill()

	folder := restored(t, snapshot)
	fresh := startEtcd(t, "new", folder)
	if fresh.get(t, "kept") != "before" || fresh.get(t, "later") != "" {
		t.Errorf("it has %q and %q", fresh.get(t, "kept"), fresh.get(t, "later"))
	}
	cluster := etcdserverpb.NewClusterClient(fresh)
	members := must(cluster.MemberList(t.Context(), &etcdserverpb.MemberListRequest{})).Members
	if len(members) != 1 || members[0].Name != "new" {
		t.Errorf("the members are %v", members)
	}
	_, err := fresh.kv().Range(t.Context(), &etcdserverpb.RangeRequest{Key: []byte("kept"), Revision: lastSeen})
	if err == nil || !strings.Contains(err.Error(), "compacted") {
		t.Errorf("a revision that a client has seen gives %v", err)
	}

	// A write survives a crash, and a second restore from the same snapshot passes its revision too.
	lastSeen = fresh.put(t, "kept", "after")
	time.Sleep(200 * time.Millisecond)
	fresh.process.Kill()
	if got := startEtcd(t, "new", folder).get(t, "kept"); got != "after" {
		t.Errorf("after a crash it has %q", got)
	}
	if revision := startEtcd(t, "third", restored(t, snapshot)).put(t, "kept", "again"); revision <= lastSeen {
		t.Errorf("the revision went back from %d to %d", lastSeen, revision)
	}

	snapshot[len(snapshot)/2] ^= 1
	if _, err := load(t, snapshot); err == nil || !strings.Contains(err.Error(), "checksum") {
		t.Errorf("a damaged snapshot gives %v", err)
	}
}
