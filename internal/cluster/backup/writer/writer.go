// Package writer is the program in a cluster that backs up etcd, on a schedule and on request.
package writer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"cleat/internal/cluster/backup"
)

const (
	// lookInterval is the pause between looks at the mailbox and the clock.
	lookInterval = 3 * time.Second
	// A failed backup is tried again after firstPause, and then after ever longer pauses up to longestPause.
	firstPause   = 10 * time.Second
	longestPause = 5 * time.Minute
	// backupTimeout ends a backup that hangs, so that the next can be tried.
	backupTimeout = 30 * time.Minute
)

// Writer takes a cluster's backups.
type Writer struct {
	Store backup.Store
	// Recipient is the public key.
	Recipient     string
	Interval      time.Duration
	RetentionDays int
	// Snapshot writes a snapshot of etcd.
	Snapshot func(context.Context, io.Writer) error
	// Kube is for the mailbox and the cluster's version. The schedule goes on while it does not answer.
	Kube kubernetes.Interface
	Log  *slog.Logger

	// newest is the Unix time of the newest backup, or 0.
	newest atomic.Int64
	// pause is the last one after a failure, and nextTry is its end.
	pause   time.Duration
	nextTry time.Time
	// answer is what the mailbox is to say. It is kept until that has been written.
	answer *backup.Mailbox
	// answered is the last request that was dealt with.
	answered string
}

// Run works until ctx ends.
func (w *Writer) Run(ctx context.Context) {
	// If the store cannot be listed, a backup is tried at once, and its error tells why.
	if stored, err := w.Store.List(ctx); err == nil {
		if newest := backup.NewestTime(stored, time.Now()); !newest.IsZero() {
			w.newest.Store(newest.Unix())
		}
	}

	// A backup that was asked for holds its own request as open, and a restore brings that back. A command that still
	// waits asks again.
	_ = backup.ChangeMailbox(ctx, w.Kube, func(m *backup.Mailbox) { m.Request = m.Answered })
	wait.UntilWithContext(ctx, w.look, lookInterval)
}

// Newest returns when the newest backup was taken, in Unix time, or 0.
func (w *Writer) Newest() int64 { return w.newest.Load() }

func (w *Writer) age() time.Duration { return time.Since(time.Unix(w.Newest(), 0)) }

// IsCurrent reports whether there is a backup that is not stale.
func (w *Writer) IsCurrent() bool { return w.age() < backup.StaleAfter(w.Interval) }

// look takes a backup if one is asked for or due, and reports on it.
func (w *Writer) look(ctx context.Context) {
	mailbox, _ := backup.ReadMailbox(ctx, w.Kube) // without the API, nothing is asked for
	isAskedFor := mailbox.HasOpenRequest() && mailbox.Request != w.answered
	isDue := w.age() >= w.Interval && time.Now().After(w.nextTry)

	switch {
	case isAskedFor:
		name, failure := w.attempt(ctx, mailbox.Reason)
		w.answered = mailbox.Request
		w.answer = &backup.Mailbox{Answered: mailbox.Request, Backup: name, Failure: failure}
	case isDue:
		_, failure := w.attempt(ctx, backup.Scheduled)
		if w.answer == nil {
			w.answer = &backup.Mailbox{}
		}
		w.answer.Failure = failure
	}
	w.report(ctx)
}

func (w *Writer) report(ctx context.Context) {
	if w.answer == nil {
		return
	}
	err := backup.ChangeMailbox(ctx, w.Kube, func(m *backup.Mailbox) {
		m.Failure = w.answer.Failure
		if w.answer.Answered != "" {
			m.Answered, m.Backup = w.answer.Answered, w.answer.Backup
		}
	})
	if err != nil {
		w.Log.Warn("The result of the last backup is not reported yet", "err", err)
		return
	}
	w.answer = nil
}

// attempt takes one backup. It returns either its name or the words of its failure.
func (w *Writer) attempt(ctx context.Context, reason backup.Reason) (name, failure string) {
	ctx, cancel := context.WithTimeout(ctx, backupTimeout)
	defer cancel()

	b := backup.New(time.Now(), reason, w.kubernetesVersion())
	if err := w.write(ctx, b); err != nil {
		w.pause = min(max(2*w.pause, firstPause), longestPause)
		w.nextTry = time.Now().Add(w.pause)
		w.Log.Error("The backup has failed", "err", err, "retryIn", w.pause)
		return "", err.Error()
	}
	w.newest.Store(b.Taken.Unix())
	w.pause = 0
	w.Log.Info("Took a backup", "name", b.Name, "store", w.Store.String())

	// Old backups go only once there is a new one, and not just before a restore, which may need the oldest.
	if reason == backup.BeforeRestore {
		return b.Name, ""
	}
	if err := backup.Prune(ctx, w.Store, time.Now(), w.RetentionDays); err != nil {
		w.Log.Error("The expired backups stay until the next backup", "err", err)
	}
	return b.Name, ""
}

func (w *Writer) kubernetesVersion() string {
	info, err := w.Kube.Discovery().ServerVersion()
	if err != nil {
		return ""
	}
	parsed, err := version.ParseSemantic(info.GitVersion)
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%d.%d.%d", parsed.Major(), parsed.Minor(), parsed.Patch())
}

// write streams the snapshot into the store, so that neither memory nor a disk holds it as plain text.
func (w *Writer) write(ctx context.Context, b backup.Backup) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	encrypted, pipe := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		err := backup.Encrypt(pipe, w.Recipient, b, func(out io.Writer) error { return w.Snapshot(ctx, out) })
		pipe.CloseWithError(err)
	}()

	err := w.Store.Write(ctx, b, encrypted)
	cancel()
	encrypted.CloseWithError(errors.New("the store has stopped reading"))
	<-done
	return err
}
