package cluster_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
	fakediscovery "k8s.io/client-go/discovery/fake"

	"cleat/internal/cluster/backup"
	"cleat/internal/cluster/backup/writer"
	"cleat/internal/sim"
	"cleat/internal/sleep"
)

// savedObjects are what a snapshot of a cluster in memory holds.
type savedObjects struct {
	Nodes []corev1.Node
	Pods  []corev1.Pod
}

// savedRevision is the one key of such a snapshot.
var savedRevision = []byte("\x00\x00\x00\x00\x00\x00\x00\x07_\x00\x00\x00\x00\x00\x00\x00\x00")

// memoryBackups is the add-on cleat-backup, and the program that receives a backup on a new server.
type memoryBackups struct {
	scene *scene
	// folder stands for the filesystem of the volume with the backups.
	folder string
	// etcdFails makes each snapshot fail.
	etcdFails atomic.Bool
	// waiting is the server that waits for a backup, and received gets the database that is sent to it.
	waiting  atomic.Pointer[sim.Server]
	received chan []byte
}

// startBackups runs the real writer with the arguments of its Deployment, and waits for its first backup.
func (s *scene) startBackups() {
	ctx := s.t.Context()
	secret := must(s.client.CoreV1().Secrets(system).Get(ctx, "cleat-backup", metav1.GetOptions{}))(s.t)
	deployment := must(s.client.AppsV1().Deployments(system).Get(ctx, "cleat-backup", metav1.GetOptions{}))(s.t)
	s.client.Discovery().(*fakediscovery.FakeDiscovery).FakedServerVersion = &version.Info{GitVersion: "v1.34.3"}

	w := &writer.Writer{
		Recipient:     string(secret.Data["recipient"]),
		Interval:      time.Hour,
		RetentionDays: 14,
		Snapshot:      s.backups.snapshot,
		Kube:          s.client,
		Log:           slog.New(slog.DiscardHandler),
	}
	container := deployment.Spec.Template.Spec.Containers[0]
	for _, argument := range slices.Concat(container.Command, container.Args) {
		switch flag, value, _ := strings.Cut(argument, "="); flag {
		case "--container":
			w.Store = backup.Swift{Cloud: s.options.Cloud, Container: value}
		case "--volume-id":
			w.Store = backup.Volume{Cloud: s.options.Cloud, ID: value, Folder: s.backups.folder}
		}
	}

	var running sync.WaitGroup
	running.Go(func() { w.Run(ctx) })
	s.t.Cleanup(running.Wait)
	time.Sleep(time.Minute)
	s.events.clear()
}

func (b *memoryBackups) snapshot(ctx context.Context, out io.Writer) error {
	s := b.scene
	if b.etcdFails.Load() || s.apiDown.Load() {
		return errors.New("etcd has no leader")
	}
	saved := savedObjects{
		Nodes: must(s.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{}))(s.t).Items,
		Pods:  must(s.client.CoreV1().Pods("").List(ctx, metav1.ListOptions{}))(s.t).Items,
	}

	path := filepath.Join(b.folder, "snapshot.db")
	defer os.Remove(path)
	db := must(bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true}))(s.t)
	s.ok(db.Update(func(tx *bbolt.Tx) error {
		must(tx.CreateBucket([]byte("meta")))(s.t)
		return must(tx.CreateBucket([]byte("key")))(s.t).Put(savedRevision, must(json.Marshal(saved))(s.t))
	}))
	s.ok(db.Close())

	content := must(os.ReadFile(path))(s.t)
	checksum := sha256.Sum256(content)
	s.events.add("take a snapshot")
	_, err := out.Write(append(content, checksum[:]...))
	return err
}

// inFrontOf answers in the API's place while a server waits for a backup.
func (b *memoryBackups) inFrontOf(api http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		server := b.waiting.Load()
		file, asksForFile := strings.CutPrefix(r.URL.Path, "/backups/")
		switch {
		case server == nil:
			api.ServeHTTP(w, r)
		case r.URL.Path == "/waiting":
			_, _ = io.WriteString(w, "for a backup")
		case asksForFile && len(b.scene.cloud.ServerVolumes(server.ID)) == 1:
			http.ServeFile(w, r, filepath.Join(b.folder, file))
		case r.URL.Path == "/database":
			b.waiting.Store(nil)
			b.received <- must(io.ReadAll(r.Body))(b.scene.t)
		default:
			http.Error(w, "no API server runs here", http.StatusNotFound)
		}
	})
}

// restoreOn waits for a backup as a new server does, and then has the cluster hold its objects. It gives up if the
// server stops.
func (b *memoryBackups) restoreOn(ctx context.Context, server sim.Server) (restored bool) {
	s := b.scene
	b.waiting.Store(&server)
	runs := func(other sim.Server) bool { return other.ID == server.ID && other.Status == "ACTIVE" }
	for len(b.received) == 0 {
		if sleep.For(ctx, time.Second) != nil || !slices.ContainsFunc(s.cloud.Servers(), runs) {
			b.waiting.CompareAndSwap(&server, nil)
			return false
		}
	}

	for _, other := range s.cloud.Servers() {
		if strings.Contains(other.Name, "control-plane") && other.ID != server.ID && other.Status == "ACTIVE" {
			s.t.Errorf("%s is restored while %s runs", server.Name, other.Name)
		}
	}
	b.replaceObjects(ctx, b.unpack(<-b.received))
	s.etcd.reset()
	s.events.add("restore on %s", server.Name)
	return true
}

func (b *memoryBackups) unpack(packed []byte) (saved savedObjects) {
	s, path := b.scene, filepath.Join(b.folder, "restored.db")
	content := must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(packed)))(s.t)))(s.t)
	s.ok(os.WriteFile(path, content, 0o600))

	db := must(bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true}))(s.t)
	defer db.Close()
	s.ok(db.View(func(tx *bbolt.Tx) error { return json.Unmarshal(tx.Bucket([]byte("key")).Get(savedRevision), &saved) }))
	return saved
}

func (b *memoryBackups) replaceObjects(ctx context.Context, saved savedObjects) {
	t, core := b.scene.t, b.scene.client.CoreV1()
	for _, node := range must(core.Nodes().List(ctx, metav1.ListOptions{}))(t).Items {
		b.scene.ok(core.Nodes().Delete(ctx, node.Name, metav1.DeleteOptions{}))
	}
	for _, pod := range must(core.Pods("").List(ctx, metav1.ListOptions{}))(t).Items {
		b.scene.ok(core.Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{}))
	}

	for _, node := range saved.Nodes {
		must(core.Nodes().Create(ctx, &node, metav1.CreateOptions{}))(t)
	}
	for _, pod := range saved.Pods {
		must(core.Pods(pod.Namespace).Create(ctx, &pod, metav1.CreateOptions{}))(t)
	}
}
